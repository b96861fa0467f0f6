"""radius="cell", against NumPy's histograms and brute force."""

import dask.dataframe as dd
import numba
import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from matplotlib.path import Path
from scipy.spatial import SphericalVoronoi

import mammoth_dask as md
from mammoth_dask.conventions.angles import unit_vectors

pytestmark = pytest.mark.filterwarnings("ignore:dropped")


@md.batched
def passing(state, obs):
    return {"value": obs.value}


@md.batched
def summing(transitions, state):
    return {"n": np.diff(transitions.starts), "total": np.add.reduceat(transitions.value, transitions.starts[:-1])}


def binned(ds, table, trigger=passing, aggregate=summing, **keywords):
    outputs = {"n": int, "total": float}
    return md.run(ds, trigger, aggregate, radius="cell", observations=table, outputs=outputs, **keywords).compute()


def grid_of(bounded=True, **edges):
    ds = xr.Dataset(coords={name: (each[1:] + each[:-1]) / 2 for name, each in edges.items()})
    for name, each in edges.items() if bounded else ():
        ds[f"{name}_bnds"] = (name, "nv"), np.stack([each[:-1], each[1:]], axis=1)
        ds[name].attrs["bounds"] = f"{name}_bnds"
    return ds


def rows_among(count=600, **edges):
    """Rows of which half lie on an edge along each axis, and some outside."""
    rng = np.random.default_rng(1)
    table = {"value": rng.normal(size=count)}
    for name, each in edges.items():
        margin = 0 if name in ("lat", "lon") else 0.1 * np.ptp(each)
        anywhere = rng.uniform(each.min() - margin, each.max() + margin, count)
        table[name] = np.where(rng.random(count) < 0.5, rng.choice(each, count), anywhere)
    return pd.DataFrame(table)


def histogram(table, **edges):
    return np.histogramdd(table[list(edges)].values, list(edges.values()))[0]


def on_globe(count, seed=0):
    rng = np.random.default_rng(seed)
    lat = np.degrees(np.arcsin(rng.uniform(-1, 1, count)))
    return pd.DataFrame({"lat": lat, "lon": rng.uniform(-180, 180, count), "value": rng.normal(size=count)})


UNEVEN = {"y": np.array([0, 0.3, 1, 1.1, 4]), "x": np.array([-5, -1, 0, 0.1, 0.7, 9])}
GLOBAL = {"lat": np.arange(-90.0, 91, 30), "lon": np.arange(-180.0, 181, 45)}
TENTHS = {"y": np.linspace(0, 1, 11), "x": np.linspace(-0.7, 1.3, 21)}


@pytest.mark.parametrize(
    ("edges", "bounded"),
    [(UNEVEN, True), (GLOBAL, True), (GLOBAL, False), (TENTHS, True), (TENTHS, False), ({"x": UNEVEN["x"]}, True)],
)
def test_counts_equal_a_histogram_also_on_the_edges(edges, bounded):
    table = rows_among(**edges)
    ds = grid_of(bounded, **edges)
    whole = binned(ds, table)
    np.testing.assert_array_equal(whole.n, histogram(table, **edges))

    backwards = dict.fromkeys(edges, slice(None, None, -1))
    cut = binned(ds.isel(backwards), table, blocks=dict.fromkeys(edges, 3))
    xr.testing.assert_identical(cut.isel(backwards), whole)


@pytest.mark.parametrize("bounded", [True, False])
@pytest.mark.parametrize("centres", [[0, 90, 180, 270], [0, 90, 180, 270, 360], [180, -90, 0, 90], [90, 180, -90]])
def test_longitudes_wrap(centres, bounded):
    ds = grid_of(lat=GLOBAL["lat"]).assign_coords(lon=np.array(centres, float))
    if bounded:
        ds["lon_bnds"] = ("lon", "nv"), (ds.lon.values[:, None] + [-45, 45]) % 360
        ds.lon.attrs["bounds"] = "lon_bnds"
    table = on_globe(300)
    expected = [((table.lon - centre + 45) % 360 < 90).sum() * (centre != 360) for centre in centres]
    assert binned(ds, table).n.sum("lat").values.tolist() == expected


def test_a_period_a_gap_and_a_gaussian_pole():
    ring = xr.Dataset(coords={"x": np.arange(4.0)})
    assert binned(ring, {"x": [3.6, -0.6, 9], "value": 1.0}, periodic={"x": 4}).n.values.tolist() == [1, 1, 0, 1]

    gappy = grid_of(x=np.arange(5.0)).isel(x=[0, 3])
    with md.monitor(progress=False) as report:
        assert binned(gappy, {"x": [0, 1, 2, 3, 4], "value": 1.0}).n.values.tolist() == [1, 2]
    assert report.dropped == {"out of reach": 2}

    lat = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(16)[0]))
    gaussian = xr.Dataset(coords={"lat": lat, "lon": np.arange(0.0, 360, 90)})
    assert binned(gaussian, {"lat": [90, -90], "lon": 0, "value": 1.0}).n.sum() == 2


def test_levels_follow_their_bounds_and_times_their_cells():
    edges = {"depth": np.array([0.0, 10, 15, 100]), **UNEVEN}
    table = rows_among(**edges).assign(hours=np.arange(600) % 47 + 0.5)
    start = np.datetime64("2020-01-01", "ns")
    ds = grid_of(**edges).assign_coords(time=start + np.array([0, 24], "m8[h]"))
    timed = table.assign(time=start + pd.to_timedelta(table.hours, "h")).drop(columns="hours")
    result = binned(ds, timed, window="starting", blocks={"time": 1, "depth": 2, "x": 2})
    expected = histogram(table, hours=np.array([0, 24, 48]), **edges)
    np.testing.assert_array_equal(result.n.transpose("time", *edges), expected)


def innovation(state, obs):
    return {"value": obs.value - state.t}


def plain_sum(transitions, state):
    return {"n": float(len(transitions.value)), "total": (transitions.value * transitions.distance).sum()}


def innovation_by_reach(state, obs, reach):
    return {"value": obs.value - state.t + 0 * reach.distance}


@pytest.mark.parametrize(
    "speed",
    [
        lambda: (innovation, plain_sum),
        lambda: (innovation_by_reach, plain_sum),
        pytest.param(lambda: (numba.njit(innovation), numba.njit(plain_sum)), marks=pytest.mark.slow),
    ],
)
def test_the_state_is_sampled_and_distances_are_true(speed):
    ds = grid_of(**GLOBAL)
    ds["t"] = ds.lat + 0 * ds.lon
    table = on_globe(300)
    whole = binned(ds, table, *speed())
    xr.testing.assert_identical(binned(ds, table, *speed(), blocks={"lat": 2, "lon": 3}), whole)

    j = ((table.lat + 90) // 30).astype(int)
    i = ((table.lon + 180) // 45).astype(int)
    cosines = (unit_vectors(table.lat, table.lon) * unit_vectors(ds.lat.values[j], ds.lon.values[i])).sum(axis=0)
    expected = np.zeros((6, 8))
    np.add.at(expected, (j, i), (table.value - table.lat.clip(-75, 75)) * 6371 * np.arccos(cosines))
    np.testing.assert_allclose(whole.total.fillna(0), expected, rtol=1e-9)


@pytest.mark.parametrize("trigger", [innovation, innovation_by_reach])
def test_the_nearest_row_of_a_cell_and_its_offset(trigger):
    def offset(transitions, state):
        return {"n": len(transitions.value), "total": transitions.offset.x[0]}

    ds = xr.Dataset({"t": ("x", np.zeros(3))}, {"x": [0.0, 10, 20]})
    result = binned(ds, {"x": [4, -1, 2, 23], "value": 1.0}, trigger, offset, max_observations=1)
    assert result.n.values.tolist() == [1, 0, 1]
    np.testing.assert_array_equal(result.total, [1, np.nan, -3])


def test_a_lazy_table_gives_the_same_bits_and_its_keys_follow_the_bounds():
    ds = grid_of(**UNEVEN).assign(t=(("y", "x"), np.arange(20.0).reshape(4, 5)))
    table = rows_among(**UNEVEN)
    lazy = dd.from_pandas(table, npartitions=3)
    trigger = md.batched(innovation)
    xr.testing.assert_identical(binned(ds, lazy, trigger, blocks={"x": 2, "y": 2}), binned(ds, table, trigger))

    keywords = {"radius": "cell", "observations": lazy, "outputs": {"n": int, "total": float}}
    shifted = ds.assign(x_bnds=ds.x_bnds.where(ds.x_bnds != -1, -2))
    assert len({md.run(each, passing, summing, **keywords).n.data.name for each in (ds, shifted)}) == 2


@pytest.mark.parametrize("has_angles", [False, True])
@pytest.mark.parametrize("crs", ["EPSG:32631", "EPSG:3413"])
def test_a_map_has_its_own_cells(crs, has_angles):
    edges = {"y": np.arange(5e6, 5.6e6, 1e5), "x": np.arange(2e5, 9e5, 1e5)}
    ds = grid_of(False, **edges).assign_coords(crs=((), 0, pyproj.CRS(crs).to_cf()))
    ds.x.attrs["units"] = ds.y.attrs["units"] = "m"
    inverse = pyproj.Transformer.from_crs(crs, "EPSG:4326").transform
    if has_angles:
        lat, lon = inverse(*np.meshgrid(ds.x, ds.y))
        ds = ds.assign_coords(lat=(("y", "x"), lat), lon=(("y", "x"), lon))
    rng = np.random.default_rng(0)
    flat = pd.DataFrame({"y": rng.uniform(4.9e6, 5.6e6, 400), "x": rng.uniform(1e5, 9e5, 400), "value": 1.0})
    lat, lon = inverse(flat.x, flat.y)
    for table in (flat, {"lat": lat, "lon": lon, "value": 1.0}):
        np.testing.assert_array_equal(binned(ds, table).n, histogram(flat, **edges))


def nearest_counts(ds, table):
    points = unit_vectors(ds.lat.values.ravel(), ds.lon.values.ravel())
    nearest = (unit_vectors(table.lat, table.lon).T @ points).argmax(axis=1)
    return np.bincount(nearest, minlength=ds.lat.size).reshape(ds.lat.shape)


@pytest.mark.parametrize("bounded", [False, True])
def test_a_mesh_takes_its_polygons_or_the_nearest_point(bounded):
    cells = on_globe(60, seed=3)
    ds = xr.Dataset(coords={"lat": ("cell", cells.lat), "lon": ("cell", cells.lon)})
    table = pd.concat([on_globe(2000), pd.DataFrame({"lat": [90, -90, 0], "lon": [10, 20, 180], "value": 1.0})])
    expected = nearest_counts(ds, table)
    if bounded:  # Voronoi's cells, but around points that are moved, so that the nearest would be wrong
        voronoi = SphericalVoronoi(unit_vectors(cells.lat, cells.lon).T)
        voronoi.sort_vertices_of_regions()
        corners = np.full((60, 12, 3), np.nan)
        for cell, region in enumerate(voronoi.regions):
            corners[cell, : len(region)] = voronoi.vertices[region]
        x, y, z = corners.T
        ds = ds.assign_coords(lon=ds.lon + 5)
        ds["lat_bnds"] = ("nv", "cell"), np.degrees(np.arcsin(z))
        ds["lon_bnds"] = ("nv", "cell"), np.degrees(np.arctan2(y, x))
        ds.lat.attrs["bounds"] = "lat_bnds"
        ds.lon.attrs["bounds"] = "lon_bnds"
    whole = binned(ds, table)
    np.testing.assert_array_equal(whole.n, expected)
    xr.testing.assert_identical(binned(ds, table, blocks={"cell": 17}), whole)


def curvilinear(**corners):
    ds = xr.Dataset()
    for name, each in corners.items():
        bounds = np.stack([each[:-1, :-1], each[:-1, 1:], each[1:, 1:], each[1:, :-1]], axis=-1)
        ds.coords[name] = ("j", "i"), bounds.mean(axis=-1), {"bounds": f"{name}_bnds"}
        ds[f"{name}_bnds"] = ("j", "i", "nv"), bounds
    return ds


def test_a_curvilinear_grid_takes_its_polygons_or_the_nearest_point():
    j, i = np.mgrid[:7, :9].astype(float)
    ds = curvilinear(y=j + 0.4 * i + 0.05 * j**2, x=i - 0.3 * j)
    table = rows_among(y=np.array([0.01, 11.1]), x=np.array([-2.01, 8.01]))
    outlines = np.stack([ds.x_bnds, ds.y_bnds], axis=-1).reshape(-1, 4, 2)
    expected = [Path(each).contains_points(table[["x", "y"]]).sum() for each in outlines]
    assert binned(ds, table, blocks={"j": 4, "i": 3}).n.values.ravel().tolist() == expected

    ds = curvilinear(lat=40 + j + 0.4 * i, lon=176 + i - 0.3 * j).drop_vars(["lat_bnds", "lon_bnds"])
    inner = rows_among(lat=np.array([43.51, 45.52]), lon=np.array([177.53, 180.54]))
    np.testing.assert_array_equal(binned(ds, inner, blocks={"j": 4, "i": 3}).n, nearest_counts(ds, inner))


def test_polygons_along_parallels_have_their_lower_edges():
    lon, lat = np.meshgrid(GLOBAL["lon"], GLOBAL["lat"])
    table = rows_among(**GLOBAL).query("lon < 180")
    np.testing.assert_array_equal(binned(curvilinear(lat=lat, lon=lon), table).n, histogram(table, **GLOBAL))


def test_cressman_gives_the_mean_and_the_letkf_updates_only_that_cell():
    table = rows_among(**UNEVEN)
    sums = binned(grid_of(**UNEVEN), table)
    means = md.cressman(grid_of(**UNEVEN), table, radius="cell", outputs=["count"], blocks={"x": 2})
    np.testing.assert_allclose(means.value, sums.total / sums.n)
    np.testing.assert_array_equal(means.observation_count, sums.n)

    ensemble = xr.Dataset({"t": (("member", "x"), np.array([[-1.0], [0], [1]]) * np.ones(3))})
    analysis = md.letkf(ensemble, {"x": [1.4], "value": [2.0]}, radius="cell", error=1)
    np.testing.assert_allclose(analysis.t.mean("member"), [0, 1, 0], atol=1e-12)


def test_what_has_no_meaning_is_refused():
    ds = grid_of(x=np.arange(4.0))
    rows = {"x": [1.0], "value": [1.0]}
    with pytest.raises(ValueError, match="no distances"):
        md.barnes(ds, rows, radius="cell", length_scale=1)
    with pytest.raises(ValueError, match="no distances"):
        md.optimal_interpolation(ds, rows, radius="cell", length_scale=1, error=1, background_error=1)
    with pytest.raises(ValueError, match="no distances"):
        md.kriging(ds, rows, radius="cell", covariance=np.exp, error=1)
    with pytest.raises(ValueError, match="stride="):
        md.letkf(ds, rows, radius="cell", error=1, stride=2)
    with pytest.raises(ValueError, match="stands alone"):
        md.cressman(ds, rows, radius={"horizontal": "cell", "time": "3 h"})
    with pytest.raises(ValueError, match="overlap"):
        binned(ds.assign(x_bnds=ds.x_bnds + np.array([0, 0.5])), rows)
    with pytest.raises(ValueError, match="one point and no bounds"):
        binned(xr.Dataset(coords={"x": [1.0]}), rows)


def test_cross_validation_takes_the_other_rows_of_the_cell():
    def mean(transitions, state):
        return {"total": transitions.value.mean()}

    ds = grid_of(**UNEVEN)
    rows = {"x": [1, 2, 3, -3], "y": 2, "value": [1.0, 2, 6, 9]}
    own = md.cross_validate(md.run, ds, rows, trigger=passing, aggregate=mean, radius="cell", outputs={"total": float})
    np.testing.assert_array_equal(own.total_estimate, [4, 3.5, 1.5, np.nan])
    np.testing.assert_array_equal(md.cross_validate(md.cressman, ds, rows, radius="cell").estimate, own.total_estimate)


def test_the_real_orca_grid_holds_rows_all_over_its_sea(data):
    ds = md.open_state(data / "ocean-curvilinear/orca2_votemper.nc")
    sea = ds.votemper.notnull().values
    rng = np.random.default_rng(0)
    lat, lon = (each.values[sea] + rng.uniform(-0.3, 0.3, sea.sum()) for each in (ds.nav_lat, ds.nav_lon))
    assert binned(ds, {"lat": lat.clip(max=90), "lon": lon, "value": 1.0}).n.sum() == sea.sum()
