"""What a variable is taken to be: part of a vector, a direction, or a difference."""

import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.conventions.quantities import Velocity, is_difference, period_of, velocity_of

SPEED = {"units": "m s-1"}


def kind(name, attrs, *others, observed_unit=None):
    ds = xr.Dataset({each: ("x", np.zeros(2), attrs) for each in (name, *others)})
    return velocity_of(ds, name, observed_unit).name


@pytest.mark.parametrize(
    ("name", "attrs", "expected"),
    [
        ("a", {"standard_name": "sea_ice_x_velocity"}, "GRID"),
        ("a", {"standard_name": "surface_downward_y_stress", "units": "Pa"}, "GRID"),
        ("a", {"standard_name": "grid_eastward_wind"}, "GRID"),
        ("a", {"standard_name": "surface_downward_eastward_stress"}, "EARTH"),
        ("v", {"standard_name": "Northward_sea_water_velocity"}, "EARTH"),
        ("uwind_speed", {"standard_name": "eastward wind"} | SPEED, "EARTH"),
        ("u_eastward", SPEED, "EARTH"),
        ("a", {"standard_name": "upward_air_velocity"} | SPEED, "VERTICAL"),
        ("W", {"description": "z-wind component"} | SPEED, "VERTICAL"),
        ("w", SPEED, "VERTICAL"),
        ("a", {"standard_name": "wind_speed_of_gust"} | SPEED, "SPEED"),
        ("si10", {"standard_name": "unknown", "long_name": "10 metre wind speed"} | SPEED, "SPEED"),
        ("wspd", SPEED, "SPEED"),
        ("vn", {"standard_name": "normal_velocity"} | SPEED, "NORMAL"),
        ("anything", SPEED, "UNDECLARED"),
        ("anything", {"units": "centimeter/s"}, "UNDECLARED"),
        ("anything", {"units": "km/day"}, "UNDECLARED"),
        ("anything", {"units": "N/m2"}, "UNDECLARED"),
        ("anything", {"units": "Pa", "long_name": "Wind stress along i"}, "UNDECLARED"),
        ("anything", {"long_name": "Zonal velocity"} | SPEED, "UNDECLARED"),
        ("u_speed", SPEED, "UNDECLARED"),
        ("vos", {}, "UNDECLARED"),
        ("VVEL_CUR", {}, "UNDECLARED"),
        ("u", {"standard_name": "eastward_wind", "GRIB_uvRelativeToGrid": 1}, "GRID"),
        ("v10", {"standard_name": "unknown", "GRIB_uvRelativeToGrid": 0} | SPEED, "EARTH"),
        ("t", {"units": "K", "GRIB_uvRelativeToGrid": 1}, "NONE"),
        ("a", {"standard_name": "lwe_precipitation_rate"} | SPEED, "NONE"),
        ("PRECT", {"long_name": "Total precipitation rate"} | SPEED, "NONE"),
        ("anything", {"units": "mm/h"}, "NONE"),
        ("PSFC", {"units": "Pa"}, "NONE"),
        ("vo", {"units": "s-1", "long_name": "Vorticity"}, "NONE"),
        ("dd", {"standard_name": "wind_from_direction"}, "NONE"),
        *[(name, {}, "NONE") for name in ("value", "vicen", "votemper", "vapour", "tn", "sn", "wind_direction")],
    ],
)
def test_velocities(name, attrs, expected):
    assert kind(name, attrs) == expected


def test_a_partner_or_the_rows_unit_shows_a_vector():
    assert kind("strairx", {}) == "NONE"
    assert kind("strairx", {}, "strairy") == "UNDECLARED"
    assert kind("flow_u", {"units": "m/yr"}, "flow_v") == "UNDECLARED"
    assert kind("anything", {}, observed_unit="knots") == "UNDECLARED"


def test_a_declaration_beats_the_models_habit():
    assert kind("U", {}, "XLAT") == "GRID"
    assert kind("U", {"standard_name": "eastward_wind"}, "XLAT") == "EARTH"
    assert kind("u", SPEED, "latEdge") == "NORMAL"


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("wrf-katrina/wrfout_katrina.nc", {"U", "V", "U10", "V10"}),
        ("grids/WCOFS_subset.nc", {"u_sur", "v_sur"}),
        ("grids/tri_grid_example-FVCOM.nc", set()),
    ],
)
def test_real_files(data, file, expected):
    ds = md.open_state(data / file)
    fields = [name for name in ds.data_vars if not name.startswith(("MAPFAC", "mask", "lat_", "lon_"))]
    assert {name for name in fields if velocity_of(ds, name).may_follow_grid} == expected
    assert all(velocity_of(ds, name) is not Velocity.NORMAL for name in fields)


@pytest.mark.parametrize(
    ("name", "attrs", "expected"),
    [
        ("a", {"standard_name": "wind_from_direction", "units": "degree"}, 360),
        ("a", {"standard_name": "sea_surface_wave_to_direction", "units": "rad"}, 2 * np.pi),
        ("a", {"standard_name": "wind_from_direction"}, 360),
        ("mwd", {"units": "Degree true"}, 360),
        ("WDIR", {"units": "degT"}, 360),
        ("dd", {"units": "degrees"}, 360),
        ("a", {"units": "degrees clockwise from north"}, 360),
        ("windDirection", {}, 360),
        ("a", {"standard_name": "solar_zenith_angle", "units": "degree"}, None),
        ("a", {"standard_name": "sea_surface_wave_directional_spread", "units": "degree"}, None),
        ("wind_angle", {"units": "degrees"}, 360),
        ("angle", {"long_name": "angle between XI-axis and EAST", "units": "radians"}, None),
        ("angleEdge", {"units": "rad"}, None),
        ("a", {"units": "degrees_east"}, None),
        ("a", {"units": "degrees C"}, None),
        ("sst", {"units": "degrees"}, None),
        ("a", {"long_name": "Wind in the x direction"}, None),
        ("a", {"long_name": "Wind in this direction"} | SPEED, None),
    ],
)
def test_directions(name, attrs, expected):
    assert period_of(name, attrs) == expected


@pytest.mark.parametrize(
    ("name", "attrs", "expected"),
    [
        ("a", {"units_metadata": "temperature: difference"}, True),
        ("anomaly", {"units_metadata": "temperature: on_scale"}, False),
        ("a", {"standard_name": "surface_temperature_anomaly"}, True),
        ("a", {"standard_name": "dew_point_depression"}, True),
        ("a", {"standard_name": "air_temperature standard_error"}, True),
        ("a", {"standard_name": "air_temperature", "cell_methods": "time: standard_deviation"}, True),
        ("a", {"standard_name": "air_temperature", "long_name": "Monthly anomalies"}, True),
        ("t_increment", {}, True),
        ("dtr", {"long_name": "diurnal temperature range"}, True),
        ("t2m", {"standard_name": "air_temperature"}, False),
        ("bias_corrected_temperature", {}, False),
    ],
)
def test_differences(name, attrs, expected):
    assert is_difference(name, attrs) == expected
