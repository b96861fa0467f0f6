import dask
import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md

MANY = 8000
"""With so many members, a correlation is known to 0.011 at worst."""


def globe(step=10):
    lat = np.arange(-90, 90.1, step)
    lon = np.arange(0, 360.0, step)
    values = np.full((len(lat), len(lon)), 280.0)
    return xr.Dataset({"t": (("lat", "lon"), values, {"units": "K"})}, {"lat": lat, "lon": lon})


def arcs(lat, lon):
    lat, lon = np.radians(lat), np.radians(lon)
    cosines = np.sin(lat) * np.sin(lat[:, None]) + np.cos(lat) * np.cos(lat[:, None]) * np.cos(lon - lon[:, None])
    return 6371 * np.arccos(cosines.clip(-1, 1))


def assert_statistics(values, distances, spread=1.0, tolerance=0.045):
    """Compare all pairs of points with the formula. `distances` are in length scales."""
    values = np.asarray(values).reshape(len(values), -1)
    np.testing.assert_allclose(values.std(axis=0, ddof=1), spread, rtol=0.03)
    np.testing.assert_allclose(np.corrcoef(values.T), np.exp(-(distances**2) / 2), atol=tolerance)


def gaps(positions, period=np.inf):
    apart = abs(positions.ravel() - positions.ravel()[:, None])
    return np.minimum(apart, period - apart)


@pytest.mark.parametrize("length", [300, 1500, 1700, 5000])
@pytest.mark.parametrize("centre", [(0, 180), (90, 0), (-40, 0)])
def test_the_sphere_has_the_formulas_correlation_across_poles_and_seams(length, centre):
    rng = np.random.default_rng(0)
    reach = min(2 * length / 111, 90)
    lat = centre[0] + rng.uniform(-reach, reach, 12)
    lat = np.where(abs(lat) > 90, np.sign(lat) * 180 - lat, lat)
    lon = centre[1] + rng.uniform(-1, 1, 12) * (180 if centre[0] == 90 else reach)
    mesh = xr.Dataset({"t": ("cell", np.ones(12))}, {"lat": ("cell", lat), "lon": ("cell", (lon + 180) % 360 - 180)})
    ensemble = md.perturb(mesh, {"t": 2}, f"{length} km", members=MANY)
    assert_statistics(ensemble.t, arcs(lat, lon) / length, spread=2)


@pytest.mark.parametrize("length", [0.2, 1.3, 2.4, 3])
def test_a_ring_has_no_seam(length):
    ring = xr.DataArray(np.zeros(20), dims="x")
    ensemble = md.perturb(ring, 1, length, members=MANY, periodic={"x": 20})
    assert isinstance(ensemble, xr.DataArray) and ensemble.name is None
    assert_statistics(ensemble, gaps(np.arange(20), 20) / length)


def test_each_axis_has_its_own_length_scale():
    coords = {
        "time": np.array(["2020-01-01T00", "2020-01-01T05"], "M8[ns]"),
        "depth": ("depth", [5.0, 30, 100], {"units": "m", "positive": "down"}),
        "y": ("y", [0.0, 900], {"units": "m"}),
        "x": ("x", [0.0, 700], {"units": "m"}),
    }
    ds = xr.Dataset({"t": (list(coords), np.ones((2, 3, 2, 2))), "ssh": (("y", "x"), np.ones((2, 2)))}, coords)
    scale = {"horizontal": "1 km", "depth": 50, "time": "6 h"}
    ensemble = md.perturb(ds, {"t": 1, "ssh": 1}, scale, members=MANY).compute()
    axes = np.meshgrid([0, 5 / 6], ds.depth / 50, ds.y / 1000, ds.x / 1000, indexing="ij")
    distances = np.sqrt(sum(gaps(axis) ** 2 for axis in axes))
    assert_statistics(ensemble.t, distances)
    assert_statistics(ensemble.ssh, distances[:4, :4])
    assert abs(xr.corr(ensemble.t, ensemble.ssh, "member")).max() < 0.045


def test_levels_may_follow_the_terrain_and_count_scale_heights():
    pressure = np.array([[1000.0, 700, 850], [800, 500, 600], [400, 300, 350]])
    coords = {"x": [0.0, 1, 2], "pressure": (("level", "x"), pressure, {"units": "hPa"})}
    ds = xr.Dataset({"t": (("level", "x"), np.ones((3, 3)))}, coords)
    ensemble = md.perturb(ds, 1, {"horizontal": 2, "pressure": "0.5 scale heights"}, members=MANY)
    across = np.broadcast_to(ds.x, (3, 3)) / 2
    assert_statistics(ensemble.t, np.hypot(gaps(across), gaps(np.log(pressure) / 0.5)))


def test_points_are_halved_if_their_levels_need_too_many_sheets(monkeypatch):
    pressure = np.random.default_rng(0).uniform(100, 1000, (3, 40))
    ds = xr.Dataset({"t": (("level", "x"), np.ones((3, 40)))}, {"pressure": (("level", "x"), pressure)})
    ensemble = md.perturb(ds, 1, {"horizontal": 2, "pressure": 0.01}, members=3)
    whole = ensemble.compute()
    monkeypatch.setattr("mammoth_dask.methods.perturbing.noise._TILE_VALUES", 500)
    xr.testing.assert_identical(ensemble.compute(), whole)


def test_an_ensemble_goes_from_files_to_files_and_into_a_filter(tmp_path):
    first = ocean()[["t", "wet"]].isel(member=0)
    first.to_netcdf(tmp_path / "first.nc", encoding={"t": {"chunksizes": (1, 7, 8)}})
    ensemble = md.perturb(md.open_state(tmp_path / "first.nc"), {"t": 1}, "300 km", members=3, mask="wet")
    expected = md.perturb(first, {"t": 1}, "300 km", members=3, mask="wet").compute()
    ensemble.to_netcdf(tmp_path / "ensemble.nc")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "ensemble.nc"), expected)

    table = {"lat": [8], "lon": [180], "depth": [5], "value": [13], "error": [0.5], "variable": ["t"]}
    analyses = [md.letkf(each, table, radius="500 km", mask="wet") for each in (ensemble, expected)]
    xr.testing.assert_equal(*analyses)


@pytest.mark.parametrize("members", [2, 3, 7])
def test_a_small_ensemble_keeps_its_mean_and_has_the_whole_spread(members):
    line = xr.DataArray(np.linspace(1, 2, 20_000), dims="x")
    ensemble = md.perturb(line, 0.5, 0.3, members=members).compute()
    np.testing.assert_allclose(ensemble.mean("member"), line, rtol=0, atol=1e-14)
    noise = (ensemble - line).values / 0.5
    np.testing.assert_allclose(np.cov(noise), np.eye(members) - 1 / members, atol=0.03)
    np.testing.assert_allclose(np.mean(noise**4) / np.mean(noise**2) ** 2, 3, atol=0.1)


def ocean(dtype="f4"):
    """Deep, staggered and masked, with a ride-along dimension and parameters."""
    rng = np.random.default_rng(0)
    wet = np.ones((3, 14, 16), bool)
    wet[:, :4, :5] = False
    variables = {
        "t": (("member", "depth", "lat", "lon"), (rng.normal(12, 1, (7, 3, 14, 16)) * wet).astype(dtype)),
        "u": (("depth", "lat", "lon_u", "member"), rng.normal(size=(3, 14, 17, 7)).astype(dtype)),
        "ice": (("member", "category", "lat", "lon"), rng.normal(size=(7, 2, 14, 16)).astype(dtype)),
        "drag": (("member", "zone"), rng.normal(size=(7, 4))),
        "wet": (("depth", "lat", "lon"), wet),
    }
    coords = {
        "depth": ("depth", [5.0, 50, 200], {"units": "m", "positive": "down"}),
        "lat": np.arange(14.0),
        "lon": np.arange(172.0, 188),
        "lon_u": ("lon_u", np.arange(172, 189) - 0.5, {"units": "degrees_east"}),
    }
    return xr.Dataset(variables, coords)


@pytest.mark.parametrize("length", ["150 km", "4000 km"])
def test_chunks_and_the_order_of_dimensions_change_no_bit(length):
    ds = ocean()
    keywords = {
        "spread": {"t": 1 + ds.depth / 100, "u": 0.1, "ice": 1, "drag": 2},
        "length_scale": {"horizontal": length, "depth": 80},
        "mask": "wet",
    }
    whole = md.perturb(ds, **keywords).compute()
    assert whole.t.dtype == "f4" and whole.u.dims == ds.u.dims
    for other in (ds.chunk(member=3, lat=9, zone=3), ds.chunk(member=1), ds.transpose().chunk(depth=2, lon=(1, 15))):
        result = md.perturb(other, **keywords)
        assert result.t.chunks == other.t.chunks
        xr.testing.assert_identical(result.compute(), laid_like(whole, other))

    np.testing.assert_allclose(whole.t.mean("member"), ds.t.mean("member"), atol=1e-5)
    assert ((whole.t != ds.t) == ds.wet).all()
    assert (whole.u == ds.u).isel(lat=slice(4), lon_u=slice(6)).all()


def laid_like(ds, other):
    return ds.assign({name: ds[name].transpose(*other[name].dims) for name in ds.data_vars})


def test_the_noise_belongs_to_the_place_the_name_and_the_seed():
    ds = globe()
    whole = md.perturb(ds, 1, "900 km", members=4).t.compute()
    part = {"lat": slice(3, 9), "lon": slice(30, 10, -1)}
    xr.testing.assert_identical(md.perturb(ds.isel(part), 1, "900 km", members=4).t, whole.isel(part))
    np.testing.assert_allclose(whole.isel(lat=-1).std("lon"), 0, atol=1e-12)
    for seed in (1, (0, 0), (0, 1)):
        assert abs(xr.corr(md.perturb(ds, 1, "900 km", members=4, seed=seed).t, whole)) < 0.15


def test_an_unspanned_dimension_shares_its_noise_and_parameters_do_not():
    ds = ocean("f8").isel(member=0)
    noise = (md.perturb(ds, {"ice": 1, "u": 1, "drag": 3}, "200 km", members=400) - ds[["ice", "u", "drag"]]).compute()
    np.testing.assert_allclose(noise.ice.std("category"), 0, atol=1e-12)
    np.testing.assert_allclose(noise.u.std("depth"), 0, atol=1e-12)
    np.testing.assert_allclose(np.cov(noise.drag.T), 9 * np.eye(4), atol=2)
    alone = md.perturb(xr.Dataset({"k": 3.0, "n": 1.0}), {"k": 0.5}, members=MANY)
    assert alone.n.dims == () and float(alone.k.std()) == pytest.approx(0.5, rel=0.02)


@pytest.mark.parametrize("length", [np.inf, {"horizontal": np.inf, "depth": "inf"}, {"lat": np.inf, "lon": np.inf}])
def test_an_infinite_length_scale_shifts_each_member_as_a_whole(length):
    ds = ocean("f8")[["ice", "depth"]].isel(member=0) * 0
    noise = md.perturb(ds, 2, length, members=1000).ice.compute()
    np.testing.assert_allclose(noise.std(["lat", "lon"]), 0, atol=1e-12)
    np.testing.assert_allclose(noise.std("member"), 2, rtol=0.1)


def test_a_spread_may_have_a_unit_or_be_a_field_with_other_labels():
    ds = globe(30).t.assign_attrs(units="Pa").to_dataset(name="p")
    plain = md.perturb(ds, 50, "2000 km", members=3)
    xr.testing.assert_allclose(md.perturb(ds, "0.5 hPa", "2000 km", members=3), plain)
    field = xr.DataArray(ds.lat.values + 90, {"lat": ds.lat}, attrs={"units": "hPa"})[::-1]
    scaled = md.perturb(ds, field.to_dataset(name="p").chunk(), "2000 km", members=3)
    xr.testing.assert_allclose(scaled - ds, (plain - ds) * 2 * (ds.lat + 90))
    assert scaled.p.attrs == {"units": "Pa"}


def test_the_call_computes_nothing_and_a_large_ensemble_comes_in_small_chunks():
    def refuse(*args, **keywords):
        raise AssertionError("computed")

    ds = globe(0.25).chunk().expand_dims(level=50)
    with dask.config.set(scheduler=refuse):
        ensemble = md.perturb(ds, 1, "300 km", members=100)
    assert ensemble.t.data.blocks[0, 0, 0, 0].nbytes <= 2**26
    assert ensemble.t.chunksizes["member"] == (100,) and ensemble.t.chunksizes["level"] == (50,)


def test_land_without_a_mask_is_kept_if_nan_and_refused_if_zero():
    sea = globe(30).t.assign_attrs(standard_name="sea_surface_temperature")
    is_wet = sea.lon > 90
    ensemble = md.perturb(sea.where(is_wet), is_wet.where(is_wet), "2000 km", members=3)
    assert (ensemble.notnull() == is_wet).all()
    for land in (0, -999):
        with pytest.raises(ValueError, match="mask="):
            md.perturb(sea.where(is_wet, land), 1, "2000 km", members=3).compute()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"members": 5}, "leave members= out"),
        ({"members": 1}, "at least 2"),
        ({"spread": 1.0}, "give a mapping"),
        ({"spread": {"T": 1.0}}, r"names \['T'\]"),
        ({"spread": {"wet": 1.0}}, "float variables"),
        ({"spread": {"u": -1}}, "not negative"),
        ({"spread": {"u": "1 m/s"}}, "declares no unit"),
        ({"spread": {"u": "5%"}}, "share of its values"),
        ({"spread": {"u": ocean().u}}, "All members have the same"),
        ({"spread": {"u": ocean().lat[:3]}}, "labels"),
        ({"spread": {"u": ocean().lat - 1}}, "holds -1.0 at a valid point"),
        ({"length_scale": None}, "needs length_scale="),
        ({"length_scale": 300}, "length_scale='300 km'"),
        ({"length_scale": "cell"}, "length_scale='cell' is no distance"),
        ({"length_scale": "1e-20 km"}, "precision"),
        ({"length_scale": {"horizontal": "9 km", "z_w": 3}}, "length_scale names 'z_w'"),
        ({"length_scale": {"east": "9 km", "north": "3 km"}}, "poles"),
        ({"periodic": {"zone": 4}}, "does not span"),
        ({"mask": {"t": "wet"}}, "no entry for 'u'"),
        ({"spread": {"zonal": 1}}, "no position"),
        ({"spread": {"floor": 1}}, "expand_dims"),
        ({"seed": None}, "whole number"),
    ],
)
def test_what_is_ambiguous_is_refused(keywords, message):
    ds = ocean()
    ds = ds.assign(zonal=ds.t.mean("lon"), floor=ds.t[0, 0])
    with pytest.raises((ValueError, TypeError), match=message):
        md.perturb(ds, **{"spread": {"u": 1}, "length_scale": "200 km"} | keywords).compute()


def test_one_state_needs_members():
    with pytest.raises(ValueError, match="members=20"):
        md.perturb(globe(), 1, "900 km")


def test_a_seed_may_be_an_array_of_the_state():
    ds = globe(30).assign_coords(step=3)
    expected = md.perturb(ds, 1, "2000 km", members=3, seed=(7, 3))
    for seed in ((7, ds.step), np.array([7, 3])):
        xr.testing.assert_identical(md.perturb(ds, 1, "2000 km", members=3, seed=seed), expected)


def test_integers_are_refused_with_the_fix():
    with pytest.raises(ValueError, match=r"astype\(float\)"):
        md.perturb(globe(30).astype(int), {"t": 1}, "2000 km", members=3)


def test_noise_does_not_wrap_around_in_a_packed_variable(tmp_path):
    ds = globe(30)
    ds.t.encoding = {"dtype": "int16", "scale_factor": 1e-5, "add_offset": 280.0, "_FillValue": -32768}
    ensemble = md.perturb(ds, 1, "2000 km", members=3).compute()
    ensemble.to_netcdf(tmp_path / "ensemble.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "ensemble.nc"), ensemble)
    assert ds.t.encoding["dtype"] == "int16"
