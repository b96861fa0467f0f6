"""The ready operators, against geometry, numerical integrals, MetPy and wrf-python."""

import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from scipy.integrate import quad

import mammoth_dask as md
from mammoth_dask.operators import column_integral, radial_wind, reflectivity, refractivity
from tests.methods.test_winds import westerly

LEVELS = np.array([1000.0, 850, 700, 500, 300])
ROW = {"x": [0.5], "value": [1.0], "error": 1}


def priors(ds, table, operator, radius=2, **keywords):
    seen = md.observe(ds, table, radius=radius, operator=operator, outlier=np.inf, **keywords)
    return seen.filter(regex=r"^prior_\d+$").to_numpy()


def uniform(**fields):
    """Two like members of a state that is the same everywhere. A field is a value or a profile, and its unit."""
    ds = xr.Dataset(coords={"x": [0.0, 1], "member": [0, 1]})
    for name, (values, unit) in fields.items():
        levels = [f"level{np.size(values)}"] * np.ndim(values)
        ds[name] = xr.Variable(levels, values, {"units": unit}).set_dims(
            {"member": 2, "x": 2} | dict.fromkeys(levels, np.size(values))
        )
    return ds.copy(deep=True)


def gates(latitude):
    """Gates of a radar, and the beam's true direction at each, from the positions of two gates a metre apart."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"azimuth": rng.uniform(0, 360, 30), "elevation": rng.uniform(0, 8, 30)})
    table["range"] = rng.uniform(1e3, 2.4e5, 30)
    sphere = pyproj.Geod(a=6371e3, f=0)
    effective = 4 / 3 * sphere.a
    angle = np.radians(table.elevation)

    def place(slant):
        height = np.sqrt(slant**2 + effective**2 + 2 * slant * effective * np.sin(angle)) - effective
        return height, effective * np.arcsin(slant * np.cos(angle) / (effective + height))

    height, ground = place(table.range)
    lon, lat, back = sphere.fwd(np.zeros(30), np.full(30, latitude), table.azimuth, ground)
    up = place(table.range + 1)[0] - height
    bearing = np.radians(back + 180)
    direction = np.sqrt(1 - up**2) * np.sin(bearing), np.sqrt(1 - up**2) * np.cos(bearing), up
    return table.assign(lat=lat, lon=lon, value=0.0, error=1.0), np.array(direction)


@pytest.mark.parametrize("latitude", [-60, 0, 78])
def test_a_radial_wind_follows_the_beam_round_the_earth(latitude):
    table, direction = gates(latitude)
    ds = uniform(u=(30.0, "m/s"), v=(-72.0, "km/h"), w=(3.0, "m/s")).isel(x=0, drop=True)
    ds = ds.expand_dims(lat=latitude + np.arange(-3.0, 4), lon=np.arange(-12.0, 13))
    operator = radial_wind("u", "v", "w", fall_speed=lambda state: 2 * state.w)
    found = priors(ds, table, operator, radius="100 km")
    assert found[:, 0] == pytest.approx([30, -20, -3] @ direction, abs=1e-4)

    table["range"] /= 1000
    table.attrs["units"] = {"range": "km"}
    assert priors(ds, table, operator, radius="100 km") == pytest.approx(found)


def test_a_radial_wind_on_a_plane_needs_only_the_angles():
    ds = uniform(u=(3.0, "m/s"), v=(4.0, "m/s"))
    table = {"x": [0.5, 0.5], "azimuth": [90, 180], "elevation": [0, 60], "value": 0.0, "error": 1}
    assert priors(ds, table, radial_wind("u", "v", flat=True))[:, 0] == pytest.approx([3, -2])
    with pytest.raises((ValueError, KeyError), match="range"):
        priors(ds, table, radial_wind("u", "v"))


def test_a_radial_wind_on_a_turned_grid_is_right_or_refused():
    ds = westerly().expand_dims(member=2)
    table = {"lat": 0.01, "lon": 0.02, "azimuth": [90, 0], "elevation": 0, "range": 0, "value": 0.0, "error": 1}
    with pytest.raises(ValueError, match="winds="):
        priors(ds, table, radial_wind("U", "V"), radius="50 km")
    with pytest.raises(ValueError, match="winds="):
        priors(ds, table, radial_wind(lambda state: state.U, lambda state: state.V), radius="50 km")
    found = priors(ds, table, radial_wind("U", "V"), radius="50 km", winds=("U", "V"))
    assert found[:, 0] == pytest.approx([20, 0], abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "density", "intercept", "dielectric"), [(0, 1000, 8e6, 1), (1, 100, 2e7, 0.224), (2, 400, 4e6, 0.224)]
)
def test_reflectivity_is_the_sixth_moment_of_the_melted_sizes(kind, density, intercept, dielectric):
    slope = 2000

    def moment(power):
        return quad(lambda mm: intercept * np.exp(-slope * mm / 1000) * mm**power / 1000, 0, 60)[0]

    air = 70000 / (287.05 * 270)
    ratios = [0.0, -1e-3, 0.0]
    ratios[kind] = 1000 * np.pi / 6 * density * moment(3) * 1e-9 / air
    fields = {name: (ratio, "g/kg") for name, ratio in zip("rsg", ratios)}
    ds = uniform(**fields, p=(700.0, "hPa"), t=(-3.15, "degC"))
    found = priors(ds, ROW, reflectivity("r", "s", "g", pressure="p", temperature="t"))
    assert found == pytest.approx(10 * np.log10(dielectric * (density / 1000) ** 2 * moment(6)))


def test_reflectivity_has_a_floor_and_refuses_air_that_cannot_be():
    ds = uniform(r=(0.0, "kg/kg"), p=(900.0, "Pa"), t=(280.0, "K"))
    operator = reflectivity("r", pressure="p", temperature="t", floor=5)
    assert priors(ds, ROW, operator) == pytest.approx(5)
    with pytest.raises(ValueError, match="system 'radar'.*density 0.0112"):
        priors(ds.assign(r=ds.r + 1e-3), ROW | {"system": "radar"}, operator)


def test_a_function_sees_a_variable_as_it_is_though_another_input_converts_it():
    ds = uniform(p=(1000.0, "hPa"), theta=(300.0, "K"), q=(0.0, "1"))
    operator = refractivity(pressure="p", temperature=lambda state: state.theta * state.p / 1000, vapour="q")
    assert priors(ds, ROW, operator) == pytest.approx(77.6 * 1000 / 300)


def test_refractivity_from_either_humidity():
    vapour = 22.3720  # hPa, by MetPy's vapor_pressure
    ds = uniform(p=(950.0, "hPa"), t=(25.0, "degC"), r=(15.0, "g/kg"), q=(0.015 / 1.015, "kg/kg"))
    expected = 77.6 * 950 / 298.15 + 3.73e5 * vapour / 298.15**2
    for humidity in ({"vapour": "r"}, {"specific_humidity": "q"}):
        found = priors(ds, ROW, refractivity(pressure="p", temperature="t", **humidity))
        assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_columns_by_levels_edges_and_surface(order):
    q = np.array([12.0, 8, 5, 2, 0.3])
    edges = np.array([1010.0, 900, 800, 600, 400, 0])
    ds = uniform(q=(q[order], "g/kg"), edges=(edges[order], "hPa"), ps=(101000.0, "Pa"), hill=(800.0, "hPa"))
    ds = ds.assign_coords(p=("level5", LEVELS[order], {"units": "hPa"}))

    def water(**keywords):
        return priors(ds, ROW, column_integral("q", **keywords))[0, 0] * 9.80665 * 10

    assert water(pressure="p") == pytest.approx(-np.trapezoid(q, LEVELS))
    assert water(pressure="edges") == pytest.approx(q @ -np.diff(edges))
    assert water(pressure="p", surface_pressure="ps") == pytest.approx(water(pressure="p") + 10 * 12)
    assert water(pressure="p", surface_pressure="hill") == pytest.approx(q @ [0, 25, 175, 200, 100])


def test_a_column_of_the_sea_ends_at_the_floor():
    ds = uniform(t=([10.0, 6, np.nan], "degC")).assign_coords(z=("level3", [0.0, -0.1, -0.3], {"units": "km"}))
    table = ROW | {"value": [1.4], "units": "K km"}
    seen = md.observe(ds, table, radius=2, operator=column_integral("t", height="z", units="degC"))
    assert seen.prior_1[0] == pytest.approx(10 * 50 + 6 * 150) == seen.value[0]
    assert priors(ds, ROW, column_integral("t", height="z", units="K", average=True)) == pytest.approx(280.15)


def test_an_averaging_kernel_of_each_row():
    co2 = np.array([420.0, 418, 416, 414, 410])
    ds = uniform(co2=(co2, "ppm"), p=(LEVELS, "hPa"))
    kernels = np.random.default_rng(0).uniform(0, 1.2, (3, 5))
    table = pd.DataFrame({"x": 0.5, "system": "OCO", "kernel": list(kernels), "value": 415.0, "error": 1})
    settings = {"pressure": "p", "units": "ppm", "average": True, "a_priori": np.full(5, 400.0)}
    weights = np.array([75, 150, 175, 200, 100]) / 700
    found = priors(ds, table, column_integral("co2", kernel="kernel", **settings))
    assert found[:, 0] == pytest.approx(400 + kernels @ (weights * (co2 - 400)))

    for kernel, rows in (("kernel", table.assign(kernel=list(kernels[:, :4]))), ([1.0] * 6, table)):
        with pytest.raises(ValueError, match=r"system 'OCO'.*kernel= has the shape \([46],\).*5 levels"):
            priors(ds, rows, column_integral("co2", kernel=kernel, **settings))


def test_columns_that_cannot_be_integrated_are_refused():
    ds = uniform(q=(np.ones(5), "g/kg"), bumpy=([5.0, 9, 7, 3, 1], "Pa"), short=([9.0, 5, 1], "Pa"))
    ds = ds.assign(uniform(p=(LEVELS, None), ps=(1e5, "Pa")))
    refusals = {
        "rises and falls": {"pressure": "bumpy"},
        "5 levels.*has 3": {"pressure": "short"},
        "declare the units": {"pressure": "p", "surface_pressure": "ps"},
        "either pressure= or height=": {},
    }
    for message, keywords in refusals.items():
        with pytest.raises(ValueError, match=message):
            priors(ds, ROW, column_integral("q", **keywords))


def wrf_pressure(state):
    return state.P + state.PB


def wrf_temperature(state):
    return (state.T + 300) * (wrf_pressure(state) / 1e5) ** (2 / 7)


@pytest.fixture(scope="module")
def katrina(data):
    return md.open_state(data / "wrf-katrina/wrfout_katrina.nc").isel(Time=0).load()


def test_precipitable_water_is_metpys_on_a_real_hurricane(katrina):
    # precipitable_water of MetPy 1.7.1, by row and column. Its way through the dew point costs it about 0.1%.
    expected = {(40, 3): 46.95, (30, 0): 49.72, (24, 8): 48.0, (12, 39): 50.07, (14, 31): 47.81, (1, 43): 55.16}
    j, i = np.array(list(expected)).T
    table = {"lat": katrina.XLAT.values[j, i], "lon": katrina.XLONG.values[j, i], "value": 50.0, "error": 1}
    found = priors(katrina.expand_dims(member=2), table, column_integral("QVAPOR", pressure=wrf_pressure), "50 km")
    assert found[:, 0] == pytest.approx(list(expected.values()), rel=3e-3)


def test_reflectivity_is_wrf_pythons_on_a_real_hurricane(katrina):
    # getvar(file, "dbz") of wrf-python 1.4.2, by level, row and column
    expected = {
        (0, 44, 38): 50.85,
        (0, 38, 37): 32.024,
        (5, 38, 46): 43.114,
        (11, 43, 33): 39.574,
        (13, 46, 40): 13.423,
        (13, 27, 40): 6.25,
        (3, 2, 2): -28.367,
    }
    k, j, i = np.array(list(expected)).T
    table = {"lat": katrina.XLAT.values[j, i], "lon": katrina.XLONG.values[j, i], "value": 30.0, "error": 1}
    table["pressure"] = wrf_pressure(katrina).values[k, j, i]
    operator = reflectivity(  # this scheme keeps its snow in QRAIN
        rain=lambda state: state.QRAIN * (wrf_temperature(state) >= 273.15),
        snow=lambda state: state.QRAIN * (wrf_temperature(state) < 273.15),
        pressure=wrf_pressure,
        temperature=wrf_temperature,
        vapour="QVAPOR",
        floor=-30,
    )
    radius = {"horizontal": "50 km", "pressure": "0.3 scale heights"}
    found = priors(katrina.expand_dims(member=2), table, operator, radius)
    assert found[:, 0] == pytest.approx(list(expected.values()), abs=0.005)
