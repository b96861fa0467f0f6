"""Distance on the sphere, against brute force."""

import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.geometry.boxes import bound, near_boxes
from mammoth_dask.geometry.cover import Cover
from mammoth_dask.geometry.metric import LAYER_RADIUS, Axis, Metric
from mammoth_dask.geometry.space import covers
from tests.geometry.cases import census, distances_on, expected_census, globe, scattered


@pytest.mark.parametrize("radius", [300, 1500, 9000, 25000])
@pytest.mark.parametrize("lon", [np.arange(0, 360, 4.0), np.arange(-180, 181, 4.0), np.arange(-300, 60, 4.0)])
def test_global_grids_with_date_line_and_poles(radius, lon):
    ds, table = globe(np.arange(89.5, -90, -3.0), lon), scattered(40)
    result = census(ds, table, radius=f"{radius} km", blocks={"lat": 13, "lon": 17})
    lats, lons = np.meshgrid(ds.lat, ds.lon, indexing="ij")
    np.testing.assert_allclose(result, expected_census(distances_on(lats, lons, table), radius), rtol=1e-10)


def test_longitudes_in_any_spelling_give_one_result():
    results = [
        md.cressman(
            globe(np.arange(-60, 61, 5.0), lon), {"LAT": [11], "Longitude": [at], "value": [3]}, radius="900 km"
        )
        for lon in (np.arange(0, 360, 5), np.arange(-180, 180, 5), np.arange(-300, 60, 5))
        for at in (-100.5, 259.5, -460.5)
    ]
    assert results[-1].lon[0] == -300
    for result in results:
        np.testing.assert_array_equal(result.assign_coords(lon=result.lon % 360).sortby("lon").t, results[0].t)


def test_points_exactly_on_a_great_circle_cut_off_are_covered():
    result = census(globe(np.arange(-30, 31, 3), np.arange(0, 60, 3)), {"lat": [0], "lon": [21]}, radius="3 deg")
    np.testing.assert_allclose(result[result > 0], [1003, 1003, 1000, 1003, 1003])


def test_offsets_on_the_sphere_are_north_and_east():
    ds = globe([59.0, 60.0, 61.0], [359.0, 0.0, 1.0]).assign(east=lambda ds: ds.t)
    trigger = lambda s, o, reach: {"north": reach.offset.north, "east": reach.offset.east}
    aggregate = lambda t, s: {"t": t.north[0], "east": t.east[0]}
    result = md.run(ds, trigger, aggregate, radius="200 km", observations={"lat": [60], "lon": [0]})
    np.testing.assert_allclose(result.t[:, 1], [-111.195, 0, 111.195], atol=1e-3)
    np.testing.assert_allclose(result.east[1], [-55.6, 0, 55.6], atol=1e-2)


@pytest.mark.parametrize(
    ("file", "name", "lat", "lon", "blocks"),
    [
        ("ocean-curvilinear/orca2_votemper.nc", "votemper", "nav_lat", "nav_lon", {"dim0": 40, "dim1": 33}),
        ("pair-t2m-synop/t2m_fc_native_O160.nc", "t2m", "latitude", "longitude", {"values": 9000}),
        ("clim-sst-str/sstdata_netcdf.nc", "sst", "lat", "lon", {"latitude": 30}),
    ],
)
def test_real_global_grids(data, file, name, lat, lon, blocks):
    ds, table = xr.open_dataset(data / file).isel(time=0, missing_dims="ignore"), scattered(60)
    lats, lons = xr.broadcast(ds[lat], ds[lon])
    result = census(ds, table, name, radius="700 km", blocks=blocks)
    np.testing.assert_allclose(result, expected_census(distances_on(lats, lons, table), 700), rtol=1e-10)


@pytest.mark.parametrize("period", [np.inf, 30.0])
def test_a_site_with_a_cutoff_of_its_own_reaches_an_ellipsoid(period):
    rng = np.random.default_rng(0)
    axes = Axis("x", 6.0), Axis("z", 12.0, period), Axis("layer", LAYER_RADIUS, layer=True)
    metric = Metric(6.0, axes, shaped=(1,))
    x, z, layer = rng.uniform(0, 30, 500), rng.uniform(0, 30, 500), rng.integers(0, 2, 500).astype(float)
    radii, cutoffs = rng.uniform(1, 6, 60), rng.uniform(1, 12, 60)
    points = np.stack(np.broadcast_arrays(*metric.embed([x[60:], z[60:], layer[60:]])))
    sites = metric.sites([x[:60], z[:60], layer[:60]], radii, {1: cutoffs})

    dx, dz = x[60:, None] - x[:60], abs(z[60:, None] - z[:60])
    dz = np.minimum(dz, period - dz)
    scaled = np.hypot(dx / radii, dz / cutoffs)
    inside = (scaled <= 1) & (layer[60:, None] == layer[:60])
    point, site = np.nonzero(inside)

    cover = Cover(metric.space, points, sites)
    assert cover.covered.tolist() == np.unique(point).tolist()
    assert cover.pairs.index.tolist() == site.tolist()
    assert cover.counts()[:440].tolist() == inside.sum(axis=1).tolist()
    assert cover.reaching().tolist() == inside.any(axis=0).tolist()
    np.testing.assert_allclose(cover.pairs.scaled_distance, scaled[inside])
    np.testing.assert_allclose(cover.pairs.distance, np.hypot(dx, dz / 2)[inside])
    np.testing.assert_allclose(metric.scaled_distance(points[:, point], sites[site]), scaled[inside])
    for own in range(60):
        assert covers(metric.space, sites[[own] * 440], points).tolist() == inside[:, own].tolist()
        assert set(point[site == own]) <= set(near_boxes(metric.space, bound(points, 1), sites[[own]]))
