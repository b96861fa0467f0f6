"""What operators read beside the variables: vertical coordinates, their systems' rows, and grids that move."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md

from .test_instruments import RADIUS, ocean, priors_of, rows_in

A = np.array([20.0, 150, 100, 0])
B = np.array([0.0, 0.3, 0.7, 0.99])
TOTAL = md.Operator(lambda state: np.nansum(state.t, axis=-1), column=True)


def hybrid():
    """Hybrid levels in hPa, over a surface pressure that differs between members."""
    rng = np.random.default_rng(0)
    terms = {"standard_name": "atmosphere_hybrid_sigma_pressure_coordinate", "formula_terms": "ap: ap b: b ps: ps"}
    variables = {
        "q": (("member", "lev", "y", "x"), rng.uniform(0, 0.01, (3, 4, 5, 6))),
        "ps": (("member", "y", "x"), rng.normal(1000, 10, (3, 5, 6)), {"units": "hPa"}),
        "ap": (("member", "lev"), np.tile(A, (3, 1)), {"units": "hPa"}),
        "b": ("lev", B),
    }
    return xr.Dataset(variables, {"lev": ("lev", A / 1000 + B, terms), "y": np.arange(5.0), "x": np.arange(6.0)})


def at_rows(field, table):
    return field.interp(x=("row", table.x), y=("row", table.y)).transpose("row", "member", ...).values


@pytest.mark.parametrize("radius", [2, {"horizontal": 2, "pressure": "300 hPa"}])
def test_a_column_has_the_pressures_that_a_formula_gives_each_member(radius):
    ds = hybrid()
    table = rows_in(ds, 7)
    pressure = 100 * (A + B * at_rows(ds.ps, table)[..., None])
    water = np.trapezoid(at_rows(ds.q, table), pressure) / 9.80665

    ready = md.operators.column_integral("q", pressure="pressure")
    own = md.Operator(lambda state: np.trapezoid(state.q, state.pressure) / 9.80665, column=True)
    for operator in (ready, own):
        assert np.allclose(priors_of(ds.chunk(x=2), table, radius=radius, operator=operator), water)


def test_a_posterior_is_on_the_analysis_own_levels():
    ds = hybrid()
    table = rows_in(ds, 3, value=99000.0, error=300.0)
    keywords = {"radius": 3, "operator": md.Operator(lambda state: state.pressure[:, -1], column=True)}
    analysis = md.letkf(ds, table, update=["ps"], **keywords).compute()
    rows = md.diagnose(ds, analysis, table, **keywords).observations
    assert np.allclose(rows.posterior, 99 * at_rows(analysis.ps, table).mean(axis=1))


def test_a_column_of_roms_has_its_depths(data):
    ds = md.open_state(data / "grids/ocean_his_0001.nc").isel(ocean_time=[0]).load()
    point = ds.isel(ocean_time=0, eta_rho=3, xi_rho=4)
    stretched = (ds.hc * ds.s_rho + point.h * ds.Cs_r) / (ds.hc + point.h)
    depths = -(point.zeta + (point.zeta + point.h) * stretched).values
    row = {"lat": [float(point.lat_rho)], "lon": [float(point.lon_rho)], "value": 0.0, "error": 1.0}
    operator = md.Operator(lambda state: state.temp @ state.depth, column=True)
    assert np.allclose(priors_of(ds, row, radius="30 km", operator=operator), point.temp.values @ depths)


def test_a_coordinate_has_its_plain_name_whatever_the_radius():
    ds = ocean().rename(depth="deptht")
    operator = md.Operator(lambda state: state.depth.sum() + 0 * state.ssh, column=True)
    assert (priors_of(ds, rows_in(ds, 1), radius=25, operator=operator) == 195).all()


def test_at_a_point_the_vertical_coordinate_is_the_rows_own():
    ds = hybrid()
    ds["gh"] = (8000 * np.log(1000 / (ds.ap + ds.b * ds.ps.mean()))).mean("member") + 0 * ds.ps.mean("member")
    ds.gh.attrs["units"] = "gpm"
    table = rows_in(ds, 2, pressure=[700, np.nan], altitude=[np.nan, 2000])
    radius = {"horizontal": 2, "pressure": "0.5 scale heights"}
    found = priors_of(ds, table, radius=radius, operator=lambda state: state.pressure + 0 * state.q)
    assert np.allclose(found[0], 70000)
    assert np.allclose(found[1], 1e5 * np.exp(-0.25), rtol=0.02)


@pytest.mark.parametrize("radius", [25, RADIUS])
def test_a_point_on_fixed_levels_has_their_coordinate_in_any_unit(radius):
    ds = ocean()
    operator = md.Operator(lambda state: state.depth + 0 * state.ssh, reads={"ssh": None, "depth": "km"})
    assert np.allclose(priors_of(ds, rows_in(ds, 1, depth=30.0), radius=radius, operator=operator), 0.03)


def test_levels_that_only_the_table_selects_are_refused_for_a_column():
    ds = xr.Dataset({"t": (("member", "nz", "y", "x"), ocean().t.values)}, {"nz": range(4)})
    row = {"x": [1], "y": [4], "nz": [1], "value": 0.0, "error": 1.0}
    with pytest.raises(ValueError, match="nothing says that 'nz' is vertical"):
        md.observe(ds, row, radius=2, operator=TOTAL)
    ds["nz"].attrs["axis"] = "Z"
    assert np.allclose(priors_of(ds, row, radius=2, operator=TOTAL), ds.t[:, :, 4, 1].sum("nz"))


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_key_of_the_operators_may_be_a_system(is_lazy):
    ds = ocean()
    table = rows_in(ds, 6, variable="ssh", system=["gauge", "swath"] * 3)
    swath = md.Operator(lambda state: state.ssh, footprint=20)
    given = dd.from_pandas(table, npartitions=3) if is_lazy else table
    found = priors_of(ds, given, radius=25, operator={"swath": swath})
    assert np.array_equal(found[::2], priors_of(ds, table[::2], radius=25))
    assert np.array_equal(found[1::2], priors_of(ds, table[1::2], radius=25, operator=swath))
    with pytest.raises(ValueError, match="names the system 'swath'"):
        md.cressman(ds.isel(member=0), table, radius=25, operator={"swath": swath})


def test_a_footprint_of_a_surface_variable_lies_at_the_surface():
    ds = ocean()
    table = rows_in(ds, 3)
    operator = md.Operator(lambda state: state.ssh, footprint=20)
    expected = md.letkf(ds, table.assign(depth=5.0), radius=RADIUS, operator=operator)
    xr.testing.assert_identical(md.letkf(ds, table, radius=RADIUS, operator=operator), expected)


@pytest.mark.parametrize("angles", ["degrees", None])
def test_stations_and_a_radar_each_have_their_own_elevation(angles):
    ds = ocean().assign(elevation=(("y", "x"), np.zeros((9, 11)), {"units": "m"}))
    stations = rows_in(ds, 2, variable="ssh", elevation=0.2, elevation_units="km")
    gates = rows_in(ds, 2, variable="beam", elevation=30.0, elevation_units=angles)
    table = pd.concat([stations, gates], ignore_index=True).astype({"elevation_units": "category"})
    beam = md.Operator(lambda state, obs: obs.elevation + 0 * state.ssh, columns={"elevation": "degrees"})
    keywords = {"radius": 25, "operator": {"beam": beam}}

    found = priors_of(ds, table, lapse_rate={"ssh": 0.01}, **keywords)
    assert np.allclose(found[:2], priors_of(ds, stations, radius=25) + 2)
    assert (found[2:] == 30).all()
    with pytest.raises(ValueError, match="its rows differ in their unit, which is km or"):
        md.observe(ds, table.assign(variable="beam"), **keywords)


@pytest.mark.parametrize("radius", [25, RADIUS])
@pytest.mark.parametrize(
    ("method", "keywords"),
    [
        (md.optimal_interpolation, {"length_scale": 15, "background_error": 1}),
        (md.kriging, {"covariance": lambda distance: np.exp(-distance / 15)}),
    ],
)
def test_covariances_take_columns_without_a_level_unless_others_have_one(method, keywords, radius):
    ds = ocean().isel(member=0)[["t"]]
    table = rows_in(ds, 8, value=30.0)
    keywords = keywords | {"operator": TOTAL, "outlier": np.inf}
    expected = method(ds, table, radius=25, **keywords)
    found = method(ds, table.assign(depth=np.nan), radius=radius, blocks={"x": 4}, **keywords)
    xr.testing.assert_allclose(found, expected)
    with pytest.raises(ValueError, match="others have none and act on all levels"):
        method(ds, table.assign(depth=[20, np.nan] * 4), radius=radius, **keywords)


def nest():
    """A grid that moves three cells east in each hour."""
    times = pd.date_range("2020", periods=3, freq="h")
    hours, rows, columns = np.indices((3, 12, 14))
    lat = 0.1 * rows
    lon = 0.1 * (columns + 3 * hours)
    noise = np.random.default_rng(0).normal(size=(2, *lat.shape))
    dims = ("time", "j", "i")
    variables = {"east": (("member", *dims), np.stack([lon, lon])), "noise": (("member", *dims), noise)}
    return xr.Dataset(variables, {"time": times, "lat": (dims, lat), "lon": (dims, lon)})


def rows_on_the_nest(minutes):
    times = pd.Timestamp("2020") + pd.to_timedelta(minutes, "min")
    return pd.DataFrame({"lat": 0.52, "lon": 0.93, "time": times, "value": 0.0, "error": 1.0})


@pytest.mark.parametrize(("sample", "margin"), [("linear", 1e-5), (None, 0.05)])
def test_between_two_times_a_moving_nest_is_sampled_at_the_rows_place(sample, margin):
    table = rows_on_the_nest([0, 10, 30, 59, 60, 100])
    found = priors_of(nest(), table, radius="50 km", at="2020", variable="east", sample=sample)
    assert abs(found - 0.93).max() < margin


@pytest.mark.parametrize("column", [False, True])
def test_a_footprint_on_a_moving_nest_has_each_times_own_points(column):
    ds = nest()
    inside = 111.195 * np.hypot(ds.lat - 0.52, ds.lon - 0.93) <= 25
    means = ds.noise.where(inside).weighted(np.cos(np.radians(ds.lat))).mean(["j", "i"])
    keywords = {"radius": "50 km", "operator": md.Operator(lambda state: state.noise, column=column, footprint="25 km")}

    table = rows_on_the_nest([0, 10, 60, 100, 120])
    found = priors_of(ds, table, at="2020", **keywords)
    assert np.allclose(found, means.interp(time=table.time.values).T, atol=1e-6)
    assert np.array_equal(priors_of(ds.chunk(time=1, i=4), table, at="2020", blocks={"j": 5}, **keywords), found)
    assert np.array_equal(priors_of(ds, table[::2], **keywords), found[::2])


def with_heights():
    """Hybrid heights over hills, which go by "height" and by "altitude"."""
    ds = hybrid()
    terms = {"standard_name": "atmosphere_hybrid_height_coordinate", "formula_terms": "a: lev b: b orog: orog"}
    ds = ds.assign_coords(lev=("lev", [9000.0, 5000, 2000, 10], terms | {"units": "m"}))
    return ds.assign(orog=(("y", "x"), np.full((5, 6), 100.0), {"units": "m"})).drop_vars("ap")


@pytest.mark.parametrize("entry", ["height", "altitude"])
def test_one_system_may_give_a_height_and_another_an_altitude(entry):
    ds = with_heights()
    table = rows_in(ds, 2, variable=["sonde", "radar"])
    operators = dict.fromkeys(table.variable, lambda state: state.q)
    keywords = {"radius": {"horizontal": 2, entry: "3 km"}, "operator": operators}
    expected = priors_of(ds, table.assign(height=[3000, 4000]), **keywords)
    assert np.allclose(priors_of(ds, table.assign(height=[3000, np.nan], alt_km=[np.nan, 4]), **keywords), expected)
    with pytest.raises(ValueError, match="counts from the ground"):
        md.observe(ds, table.assign(height=[3000, np.nan], height_agl=[np.nan, 4000]), **keywords)


def test_an_altitude_does_not_stand_in_for_levels_that_may_count_from_the_ground():
    ds = hybrid()[["q"]].assign_coords(lev=("lev", [9000.0, 5000, 2000, 10], {"units": "m"})).rename(lev="height")
    table = rows_in(ds, 2, height=[3000, np.nan], altitude=[np.nan, 4000])
    with pytest.raises(ValueError, match="may count from another zero"):
        md.observe(ds, table, radius={"horizontal": 2, "height": 3000})


def test_an_operator_that_reads_only_the_surface_stays_there():
    ds = with_heights()
    stations = rows_in(ds, 2, value=1000.0)
    radius = {"horizontal": 2, "height": "3 km"}
    expected = md.letkf(ds, stations, radius=radius, variable="ps")
    xr.testing.assert_identical(md.letkf(ds, stations, radius=radius, operator=lambda state: state.ps), expected)


def test_a_footprint_of_a_wind_on_a_turned_grid_needs_its_pair():
    ds = nest().isel(time=0).drop_vars("time").rename(noise="u")
    ds = ds.assign_coords(lat=ds.lat + 0.3 * ds.lon, lon=ds.lon - 0.3 * ds.lat)
    ds.u.attrs["units"] = "m s-1"
    row = {"lat": [0.7], "lon": [0.5], "variable": "u", "value": 0.0, "error": 1.0}
    with pytest.raises(ValueError, match="name each pair"):
        md.observe(ds, row, radius="50 km", operator={"u": md.Operator(lambda state: state.u, footprint="25 km")})


@pytest.mark.parametrize("footprint", [None, 3])
def test_a_column_on_land_or_outside_the_grid_has_no_prior(footprint):
    ds = ocean().assign(bias=("member", np.arange(5.0))).isel(depth=slice(None, None, -1))
    island, shelf = ds.x.values[[6, 0]]
    table = {"x": [island, shelf, shelf], "y": [50, -5, 0], "value": 20.0, "error": 1.0}
    operator = md.Operator(lambda state: np.nansum(state.t, axis=-1) + state.bias, column=True, footprint=footprint)
    assert md.observe(ds, table, radius=RADIUS, operator=operator).rejected.tolist() == ["no prior", "no prior", ""]


def test_a_column_of_footprints_may_have_its_unit_in_its_name():
    ds = ocean()
    table = rows_in(ds, 3, width_m=20000.0)
    named, given = (md.Operator(lambda state: state.ssh, footprint=size) for size in ("width_m", "20 km"))
    assert np.allclose(priors_of(ds, table, radius=25, operator=named), priors_of(ds, table, radius=25, operator=given))


def test_levels_without_a_unit_are_not_taken_for_pascals():
    ds = hybrid()[["q"]].assign_coords(lev=[300.0, 500, 850, 1000])
    with pytest.raises(ValueError, match="could be in hPa"):
        md.observe(ds, rows_in(ds, 1), radius=2, operator=md.operators.column_integral("q", pressure="lev"))


def test_argos_pressure_is_converted_though_its_own_name_stands_beside_it():
    ds = ocean()[["t"]].fillna(10).rename(x="lon", y="lat").assign_coords(lon=np.arange(11.0), lat=np.arange(9.0))
    table = pd.DataFrame({"lat": [4], "lon": 4, "PRES": 30.0, "pressure": 30.0, "value": 10.0, "error": 1.0})
    table.attrs["units"] = {"PRES": "dbar", "pressure": "10000.0 Pa"}
    radius = {"horizontal": "300 km", "depth": 60}
    assert np.array_equal(priors_of(ds, table, radius=radius), priors_of(ds, table.drop(columns="PRES"), radius=radius))
