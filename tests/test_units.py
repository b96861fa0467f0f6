import subprocess
import sys

import numpy as np
import pytest

from mammoth_dask.units import convert, is_pressure

CELSIUS = ["deg_C", "degC", "degree_Celsius", "celsius", "°C", "Degree Celsius", "degrees C", "C"]


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        *[(name, "K", 275.15) for name in CELSIUS],
        *[(name, "Pa", 200) for name in ["hectopascals", "hPa", "mb", "millibar"]],
        *[(name, "degrees", 2) for name in ["degrees_north", "degrees_N", "degree_north", "Degrees_east"]],
        ("K", "degC", -271.15),
        ("degF", "degC", -50 / 3),
        ("0.01 Degree Celsius", "K", 273.17),
        ("decibar", "hPa", 200),
        ("10000.0 Pa", "decibar", 2),
        ("Pa", "10000.0 Pa", 2e-4),
        ("m**2 s**-2", "J kg-1", 2),
        ("m**2 s**-2", "m2 s-2", 2),
        ("meters/second", "m s-1", 2),
        ("knots", "m/s", 2 * 1852 / 3600),
        ("mS.cm-1", "S m-1", 0.2),
        ("psu", "1e-3", 2),
        ("PSU", "1", 2),
        ("psu", "kg kg-1", 0.002),
        ("g/kg", "kg kg-1", 0.002),
        ("%", "1", 0.02),
        ("dBZ", "dbz", 2),
        ("radians", "degrees_east", np.degrees(2)),
        ("1 / s", "s-1", 2),
        *[
            (name, "knot", 2 * 3600 / 1852)
            for name in ["M/S", "ms-1", "meters_per_second", "Metres per Second", "m s**-1"]
        ],
        ("mm", "kg m-2", 2),
        ("kg m**-2", "m", 0.002),
        ("mm/h", "kg m-2 s-1", 2 / 3600),
        ("kg/m2/s", "mm/day", 2 * 86400),
        ("ppmv", "mol mol-1", 2e-6),
        ("ppb", "ppm", 0.002),
        ("ppb", "1", 2e-9),
        ("DU", "mol m-2", 8.923e-4),
        ("m+2 s-2", "m2 s-2", 2),
        ("10^-3", "psu", 2),
        ("10^-3", "kg kg-1", 0.002),
        ("oC", "K", 275.15),
        ("m of water equivalent", "MM", 2000),
        ("gkg-1", "KG/KG", 0.002),
        ("KPA", "db", 0.2),
        ("psu", "PPT", 2),
        ("1e-3", "ppt", 2),
        *[(name, "mm h-1", 2 / 3) for name in ["mm/3h", "mm / 3 hr", "MM/3HRS", "mm per 3 hours", "mm (3 h)-1"]],
        ("mm/10min", "mm/h", 12),
        ("mm/24h", "mm/day", 2),
        ("mm/h", "mm/6h", 12),
        ("0.1 mm/12h", "mm/day", 0.4),
        ("kg m-2/6h", "kg m-2 s-1", 2 / 21600),
        ("kg/m2/3h", "mm/h", 2 / 3),
        ("in/24h", "mm/day", 50.8),
        ("hPa/3h", "Pa s-1", 200 / 10800),
        ("degC/100m", "K/km", 20),
    ],
)
def test_spellings(source, target, expected):
    values = np.array([2.0, np.nan])
    np.testing.assert_allclose(convert(values, source, target, what="x"), [expected, np.nan], rtol=1e-12)
    assert values[0] == 2


@pytest.mark.parametrize(
    ("source", "target", "expected"), [("degC", "K", 2), ("K", "degC", 2), ("degF", "K", 10 / 9), ("hPa", "Pa", 200)]
)
def test_differences_are_not_offset(source, target, expected):
    assert convert(2, source, target, what="error", difference=True) == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("K", "Pa"),
        ("m", "m2 s-2"),
        ("WMO table 4677", "K"),
        ("dBZ", "mm6 m-3"),
        ("degrees", "%"),
        ("1e-3", "1"),
        ("mol mol-1", "kg kg-1"),
        ("g/kg", "ppmv"),
        ("ppm", "kg kg-1"),
        ("1", "gram/kilogram"),
        ("gram/kilogram", "1"),
        ("kg m-3", "m"),
        ("mm/3h", "mm"),
        ("PPT", "mol mol-1"),
    ],
)
def test_refusal_names_the_values_and_both_units(source, target):
    with pytest.raises(ValueError, match=f"column 't' from '{source}' to '{target}'.*Correct the unit"):
        convert([35.0], source, target, what="column 't'")


def test_pressure():
    assert all(map(is_pressure, ["Pa", "hPa", "mb", "decibar", "10000.0 Pa", "kPa", "atm"]))
    assert not any(map(is_pressure, [None, "", "m", "K", "1", "level", "sigma ("]))


def test_pint_is_not_imported_without_arithmetic():
    code = """
import sys
from mammoth_dask.units import convert, is_pressure
for pair in [(None, "K"), ("K", ""), ("odd", "odd"), ("degC", "celsius"), ("n/a", "K")]:
    assert convert(3, *pair, what="x") == 3
assert is_pressure("hPa") and not is_pressure("m")
assert "pint" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_pints_shared_registry_is_left_alone():
    """MetPy and pint-xarray keep their units in it."""
    script = """
import sys
import pint
from mammoth_dask.units import convert
before = pint.get_application_registry().get()
assert round(convert(1.0, "ft2 h-1", "in2 min-1", what="").item(), 9) == 2.4
assert pint.get_application_registry().get() is before and "matplotlib" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
