"""The ellipse on the sphere, against PROJ's geodesics."""

import dask.dataframe as dd
import numba
import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr

import mammoth_dask as md

WIDE = {"east": "3000 km", "north": "1200 km"}
TALL = {"east": "1200 km", "north": "3000000 m"}
SIZES = [(WIDE, 3000, 1200), (TALL, 1200, 3000)]
ROWS = pd.DataFrame(
    {
        "lat": [90, -90, 88, -80, 0, 5, 61, 45, 47],
        "lon": [30, 0, -100, 170, 180, -178, 359, 10, 16],
        "value": np.arange(1.0, 10),
    }
)


def regular():
    return xr.Dataset(coords={"lat": np.arange(-90.0, 91, 5), "lon": np.arange(0.0, 360, 6)})


def curvilinear():
    lat, lon = np.meshgrid(np.arange(-85.0, 86, 5), np.arange(0.0, 360, 6), indexing="ij")
    return xr.Dataset(coords={"lat": (("j", "i"), lat + np.sin(lon)), "lon": (("j", "i"), lon + lat / 9)})


def mesh():
    return xr.Dataset(coords={name: ("cell", each.values.ravel()) for name, each in curvilinear().coords.items()})


def polar_map():
    axes = {name: (name, np.arange(-3000.0, 3001, 250), {"units": "km"}) for name in "yx"}
    return xr.Dataset(coords=axes | {"crs": ((), 0, pyproj.CRS("EPSG:3413").to_cf())})


def scaled(ds, east, north, rows=ROWS):
    """Return the scaled distance and the great circle from each row, along the last axis, to each point."""
    if "crs" in ds:
        lat, lon = pyproj.Transformer.from_crs("EPSG:3413", "EPSG:4326").transform(*np.meshgrid(ds.x * 1e3, ds.y * 1e3))
    else:
        lat, lon = (each.values for each in xr.broadcast(ds.lat, ds.lon))
    ends = np.broadcast_arrays(rows.lon.values, rows.lat.values, lon[..., None], lat[..., None])
    azimuth, _, km = pyproj.Geod(a=6371, b=6371).inv(*ends)
    return km * np.hypot(np.sin(np.radians(azimuth)) / east, np.cos(np.radians(azimuth)) / north), km


def trigger(state, obs):
    return {"value": obs.value}


def trigger_by_reach(state, obs, reach):
    return {"value": obs.value + 0 * reach.distance}


def aggregate(transitions, state):
    return {"near": (transitions.value * transitions.scaled_distance).sum(), "far": transitions.distance.sum()}


@md.batched
def aggregate_many(transitions, state):
    first = transitions.starts[:-1]
    near = np.add.reduceat(transitions.value * transitions.scaled_distance, first)
    return {"near": near, "far": np.add.reduceat(transitions.distance, first)}


def run(ds, radius, functions=(trigger, aggregate_many), rows=ROWS, **keywords):
    outputs = {"near": float, "far": float}
    return md.run(ds, *functions, radius=radius, observations=rows, outputs=outputs, **keywords).compute().fillna(0)


def check(result, reach, first):
    np.testing.assert_allclose(result.near, np.where(reach <= 1, reach * ROWS.value.values, 0).sum(axis=-1), atol=1e-9)
    np.testing.assert_allclose(result.far, np.where(reach <= 1, reach * first, 0).sum(axis=-1), atol=1e-6)


@pytest.mark.parametrize(("radius", "east", "north"), SIZES)
@pytest.mark.parametrize("grid", [regular, curvilinear, mesh, polar_map])
def test_every_grid_at_the_poles_and_the_date_line(grid, radius, east, north):
    ds = grid()
    whole = run(ds, radius)
    check(whole, scaled(ds, east, north)[0], east)
    blocks = {dim: size // 3 for dim, size in ds.sizes.items()}
    xr.testing.assert_identical(run(ds, radius, blocks=blocks), whole)


@pytest.mark.parametrize(
    "functions",
    [
        (trigger, aggregate),
        (trigger_by_reach, aggregate_many),
        pytest.param((numba.njit(trigger), numba.njit(aggregate)), marks=pytest.mark.slow),
    ],
)
def test_every_speed_and_reach(functions):
    check(run(regular(), TALL, functions, blocks={"lat": 13}), scaled(regular(), 1200, 3000)[0], 1200)


def test_a_lazy_table_and_layers():
    ds = regular().assign_coords(band=["a", "b"])
    rows = dd.from_pandas(ROWS.assign(band="b"), npartitions=2)
    result = run(ds, WIDE, rows=rows, blocks={"lon": 25})
    xr.testing.assert_equal(result.sel(band="b", drop=True), run(regular(), WIDE))
    assert not result.near.sel(band="a").any()


def test_a_vertical_entry_and_a_rows_own_radius():
    ds = regular().assign_coords(level=[100.0])
    rows = ROWS.assign(level=130.0, radius=1500.0)
    reach = np.hypot(scaled(ds, 1500, 600)[0], 30 / 50)
    result = run(ds, WIDE | {"level": 50}, rows=rows).isel(level=0)
    np.testing.assert_allclose(result.near, np.where(reach <= 1, reach * ROWS.value.values, 0).sum(axis=-1), atol=1e-9)


@pytest.mark.slow
def test_the_built_in_methods():
    ds = regular()
    reach, km = scaled(ds, 1200, 3000)
    inside = reach <= 1

    def mean(weights):
        with np.errstate(invalid="ignore"):
            return (weights * inside) @ ROWS.value.values / (weights * inside).sum(axis=-1)

    np.testing.assert_allclose(md.cressman(ds, ROWS, radius=TALL).value, mean((1 - reach**2) / (1 + reach**2)))
    barnes = md.barnes(ds, ROWS, radius=TALL, length_scale="600 km")
    np.testing.assert_allclose(barnes.value, mean(np.exp(-0.5 * (2 * reach) ** 2)))

    ds["t"] = 0 * ds.lat * ds.lon
    ensemble = ds + xr.DataArray([-1.0, 0, 1], dims="member")
    analysis = md.letkf(ensemble, ROWS, radius=TALL, error=1, taper="box").t.mean("member")
    np.testing.assert_allclose(analysis, inside @ ROWS.value.values / (1 + inside.sum(axis=-1)), atol=1e-9)

    # The ellipse chooses the rows, and the correlations follow great circles.
    settings = {"radius": TALL, "length_scale": "900 km", "error": 1, "background_error": 1}
    found = md.optimal_interpolation(ds, ROWS, **settings).t.values
    np.testing.assert_array_equal(md.optimal_interpolation(ds, ROWS, blocks={"lon": 7}, **settings).t, found)
    stations = xr.Dataset(coords={name: ("row", ROWS[name]) for name in ("lat", "lon")})
    between = np.exp(-0.5 * (scaled(stations, 1, 1)[1] / 900) ** 2) + np.eye(len(ROWS))
    for point in np.ndindex(found.shape):
        own = inside[point]
        weights = np.linalg.solve(between[own][:, own], np.exp(-0.5 * (km[point][own] / 900) ** 2))
        assert abs(found[point] - weights @ ROWS.value.values[own]) < 1e-9


@pytest.mark.slow
def test_kriging_follows_great_circles_among_the_rows_in_the_ellipse():
    def covariance(distance):
        return np.exp(-distance / 900)

    point = xr.Dataset(coords={"lat": [50.0], "lon": [8.0]})
    chosen = ROWS[scaled(point, 1200, 3000)[0][0, 0] <= 1]
    found = md.kriging(point, ROWS, radius=TALL, covariance=covariance, error=0.1)
    expected = md.kriging(point, chosen, radius="9000 km", covariance=covariance, error=0.1)
    assert len(chosen) == 3
    xr.testing.assert_allclose(found, expected, rtol=1e-10)


def test_dimensions_called_east_and_north_keep_their_meaning_and_mistakes_are_named():
    ds = xr.Dataset(coords={"north": np.arange(5.0), "east": np.arange(5.0)})
    result = md.cressman(ds, {"north": [2], "east": [2], "value": [1.0]}, radius={"east": 1.5, "north": 0.5})
    assert result.value.count() == 3

    for radius in ({"east": "600 km"}, {"east": 600, "north": 240}):
        with pytest.raises(ValueError, match="needs both 'east' and 'north'"):
            run(regular(), radius)
    with pytest.raises(ValueError, match="name its own axes"):
        run(ds.rename(north="y", east="x"), WIDE)
    with pytest.raises(ValueError, match="same shape"):
        run(regular(), WIDE, rows=ROWS.assign(radius_north=100.0))
