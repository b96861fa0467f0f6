"""`write_members` adds a parameter that its templates lack, since its estimate would be lost."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md

RNG = np.random.default_rng(0)
FIELDS = xr.Dataset({"t": (("member", "x"), RNG.normal(size=(3, 6)))}, {"x": np.arange(6.0)})
PARAMETERS = xr.Dataset(
    {
        "drag": ("member", RNG.normal(size=3), {"units": "1/s", "long_name": "bottom drag"}),
        "bias": (("channel", "member"), RNG.normal(size=(8, 3))),
    },
    {"channel": list("abcdefgh")},
)
ROWS = pd.DataFrame({"x": [1, 4], "value": [0.5, -0.5], "error": 1.0})


def templates(folder, **keywords):
    for number in range(3):
        FIELDS.isel(member=number).to_netcdf(folder / f"mem{number + 1}.nc", **keywords)
    return folder / "mem*.nc"


@pytest.mark.parametrize("keywords", [{}, {"format": "NETCDF3_64BIT"}, {"group": "ocean"}])
def test_each_member_gets_its_own_estimate_and_no_new_field(tmp_path, keywords):
    files = templates(tmp_path, **keywords)
    ds = md.open_state(files).assign(PARAMETERS)
    analysis = md.letkf(ds, ROWS, radius=3, update=["t", "drag", "bias"])
    md.io.write_members(analysis.assign(increment=analysis.t - ds.t), files, tmp_path / "next{member}.nc")

    again = md.open_state(tmp_path / "next*.nc")
    assert set(again.data_vars) == {"t", "drag", "bias"}
    xr.testing.assert_equal(again, analysis.transpose("member", ...))
    assert again.drag.attrs.items() >= PARAMETERS.drag.attrs.items()


def test_a_dimension_that_the_template_has_with_another_size_is_refused(tmp_path):
    for number in range(3):
        FIELDS.isel(member=number).assign(gain=("channel", [1, 2])).to_netcdf(tmp_path / f"mem{number}.nc")
    with pytest.raises(ValueError, match="lacks the parameter 'bias', which cannot be added"):
        md.io.write_members(FIELDS.assign(bias=PARAMETERS.bias.variable), tmp_path / "mem*.nc", tmp_path / "n{member}")
