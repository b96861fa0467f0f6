"""Labels are sampled at the nearest point, and amounts are interpolated."""

import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from tests.geometry.cases import sampled


def line(dtype, encoding=None, **attrs):
    return xr.Dataset({"t": xr.Variable("x", np.array([0, 0, 12, 12], dtype), attrs, encoding)})


@pytest.mark.parametrize("blocks", [4, 2])
@pytest.mark.parametrize(
    "ds",
    [
        line("i1", flag_values=[0, 12], flag_meanings="water crop"),
        line("f4", flag_masks=[4, 8]),
        line("u2"),
        line("i4", units="1"),
        line("f4", {"dtype": "i2", "_FillValue": -1}),
        line("f8", standard_name="soil_type"),
        line("f4", units="(Code table 4.213)"),
        line("f4", units="", description="LAND USE CATEGORY"),
    ],
)
def test_classes_take_the_nearest_value(ds, blocks):
    seen = sampled(ds, {"x": [1.25, 1.5, 1.75, 3.2]}, radius=1, blocks={"x": blocks})
    np.testing.assert_array_equal(seen, [0, 0, 12, np.nan])


@pytest.mark.parametrize(
    "ds",
    [
        line("f8"),
        line("i2", units="m"),
        line("i2", scale_factor=0.01),
        line("i4", standard_name="surface_altitude"),
        line("f4", {"dtype": "u1", "scale_factor": 0.004}, flag_values=[253, 254], units="1"),
        line("f8", units="1", long_name="ice area by category"),
    ],
)
def test_amounts_are_interpolated(ds):
    assert sampled(ds, {"x": [1.25]}, radius=1).tolist() == [3]


def test_a_boolean_is_one_or_zero():
    assert sampled(line(bool), {"x": [1.25, 1.75]}, radius=1).tolist() == [0, 1]


def test_a_class_is_nearest_between_levels_and_skips_missing_points():
    classes = np.array([[[1, 2], [3, 4]], [[5, 6], [7, np.nan]]])
    ds = xr.Dataset(
        {"t": (("z", "y", "x"), classes, {"flag_values": np.arange(8)})}, {"z": ("z", [0.0, 1], {"positive": "up"})}
    )
    table = {"z": [0.4, 0.6, 0.9], "y": [0.7, 0.2, 0.9], "x": [0.2, 0.7, 0.6]}
    assert sampled(ds, table, radius={"horizontal": 1, "z": 1}).tolist() == [3, 6, 7]


def test_an_operator_reads_a_class():
    ds = line("i1").rename(t="cover").assign(t=(("member", "x"), np.repeat([[-1.0], [1.0]], 4, axis=1)))
    row = {"x": [1.75], "value": [12.0], "error": 1.0}
    assert md.observe(ds, row, radius=1, operator=lambda state: state.t + state.cover).prior_1.tolist() == [11]
