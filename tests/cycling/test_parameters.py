"""Parameters go on from cycle to cycle, through the store and through another program's files."""

import json
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import mammoth_dask as md
from mammoth_dask.cli import main
from mammoth_dask.cycling import setup

RNG = np.random.default_rng(0)
FIRST = xr.Dataset(
    {
        "u": (("member", "x"), RNG.normal(size=(4, 12))),
        "forcing": ("member", RNG.normal(size=4)),
        "bias": (("member", "channel"), RNG.normal(size=(4, 2))),
    },
    {"x": np.arange(12.0), "member": np.arange(4), "channel": [7, 9]},
)
SETS = [pd.DataFrame({"x": [1, 5, 9], "value": RNG.normal(size=3).round(3), "error": 0.5}) for _ in range(3)]
ANALYSIS = partial(md.letkf, radius=5, variable="u", update=["u", "forcing", "bias"])


def whole(ds):
    return ds.assign(u=ds.u.roll(x=1) + ds.forcing)


def only_fields(ds):
    return whole(ds)[["u"]]


def taking_out(ds):
    ds["u"] = whole(ds).u
    del ds["forcing"], ds["bias"]
    return ds


def last(forecast, analysis=ANALYSIS, sets=SETS, store=None):
    return list(md.cycle(FIRST.copy(), sets, analysis, forecast, store))[-1]


@pytest.mark.parametrize("forecast", [only_fields, taking_out, lambda ds: whole(ds).u])
def test_a_forecast_may_return_only_the_fields(forecast):
    analysis = partial(ANALYSIS, inflation=md.AdaptiveInflation())
    expected = last(whole, analysis)
    assert (expected.forcing != FIRST.forcing).all() and "forcing_inflation" in expected
    xr.testing.assert_identical(last(forecast, analysis), expected)


def test_parameters_follow_their_members_or_are_refused():
    backwards = {"member": slice(None, None, -1)}
    xr.testing.assert_identical(
        last(lambda ds: only_fields(ds).isel(backwards)), last(lambda ds: whole(ds).isel(backwards))
    )
    with pytest.raises(ValueError, match="lacks the parameter 'forcing', and its members cannot be matched"):
        last(lambda ds: only_fields(ds).drop_vars("member").isel(member=[0, 1, 3]))


def test_a_field_that_the_forecast_drops_is_no_parameter():
    first = FIRST.assign(rain=FIRST.u, flux=(("member", "x_stag"), np.ones((4, 13))))
    (result,) = md.cycle(first, SETS[:1], ANALYSIS, only_fields)
    assert set(result.data_vars) == {"u", "forcing", "bias"}


def test_a_parameter_may_be_larger_than_the_fields():
    first = FIRST.assign({name: (("member", "zone"), np.ones((4, 30))) for name in ("kept", "dropped")})
    (result,) = md.cycle(first, SETS[:1], ANALYSIS, lambda ds: ds[["u", "kept"]])
    assert "dropped" in result


def test_a_resumed_run_has_the_same_bits(tmp_path):
    last(only_fields, sets=SETS[:2], store=tmp_path / "store")
    xr.testing.assert_identical(last(only_fields, store=tmp_path / "store"), last(whole))


def test_a_store_whose_parameters_were_dropped_resumes_without_them(tmp_path, monkeypatch):
    analysis = partial(md.letkf, radius=5, variable="u")
    with monkeypatch.context() as patch:
        patch.setattr(setup, "carried_on", lambda forecast, *_: forecast)  # as the first release did
        last(lambda ds: ds[["u"]], analysis, SETS[:1], tmp_path / "store")
    assert list(last(lambda state: state[["u"]], analysis, store=tmp_path / "store").data_vars) == ["u"]


DESCRIBE = """
import functools, numpy as np, xarray as xr, mammoth_dask as md
from mammoth_dask.cycling.setup import Setup

def describe(scale=2, footprint="25 km", steps=3, radius=np.inf):
    operators = {"a": md.Operator(lambda state: scale * state.u, "K", footprint=footprint)}
    operators["b"] = md.operators.radial_wind("u", "v")
    analysis = functools.partial(
        md.esmda, forward=lambda ds: ds, steps=steps, radius=radius, operator=operators, k_factor=2, outputs=["dfs"]
    )
    return Setup(xr.Dataset(), analysis, None, None, None).describe()["functions"]

print(describe(), describe(scale=3), describe(footprint="30 km"), describe(steps=4), describe(radius=5))
"""


@pytest.mark.slow
def test_a_store_knows_the_new_keywords_in_any_process():
    first, second = (subprocess.check_output([sys.executable, "-c", DESCRIBE], text=True) for _ in range(2))
    assert first == second and len(set(first.split())) == 5


MODEL = """
import sys
import netCDF4, numpy as np

with netCDF4.Dataset(sys.argv[1]) as source, netCDF4.Dataset(sys.argv[2], "w") as target:
    target.createDimension("x", 12)
    target.createVariable("x", "f8", "x")[:] = source["x"][:]
    target.createVariable("u", "f8", "x")[:] = np.roll(source["u"][:], 1) + source["forcing"][:]
    if sys.argv[3] == "keeps":
        target.createVariable("forcing", "f8")[:] = source["forcing"][:]
"""
JOB = """
members = "mem*.nc"
observations = "obs*.csv"
store = "cycles.zarr"

[method]
name = "letkf"
radius = 5
variable = "u"
update = ["u", "forcing", "bias"]

[forecast]
command = {command}
"""


@pytest.mark.slow
@pytest.mark.parametrize("model", ["keeps", "drops"])
def test_another_program_gets_each_members_own_parameter_also_after_a_resume(tmp_path, model):
    for number in range(4):
        FIRST.isel(member=number, drop=True).to_netcdf(tmp_path / f"mem{number}.nc")
    (tmp_path / "model.py").write_text(MODEL)
    command = [sys.executable, "model.py", "{input}", "{output}", model]
    (tmp_path / "job.toml").write_text(JOB.format(command=json.dumps(command)))

    for count in (2, 3):
        for number, rows in enumerate(SETS[:count]):
            rows.to_csv(tmp_path / f"obs{number}.csv", index=False)
        result = CliRunner().invoke(main, ["cycle", str(tmp_path / "job.toml")])
        assert result.exit_code == 0, result.output

    stored = xr.open_zarr(tmp_path / "cycles.zarr").isel(cycle=-1)
    for name, values in last(whole).items():
        np.testing.assert_array_equal(stored[name], values)


def test_a_job_may_name_the_model_of_esmda(tmp_path):
    FIRST.to_netcdf(tmp_path / "mem.nc")
    SETS[0].to_csv(tmp_path / "obs.csv", index=False)
    (tmp_path / "model.py").write_text("def forward(ds):\n    return ds.assign(u=ds.u + ds.forcing)")
    method = JOB.partition("[forecast]")[0].replace("letkf", "esmda")
    (tmp_path / "job.toml").write_text(f'{method}steps = 2\nforward = "model.py:forward"')
    result = CliRunner().invoke(main, ["cycle", str(tmp_path / "job.toml")])
    assert result.exit_code == 0, result.output

    expected = md.esmda(FIRST, SETS[0], lambda ds: ds.assign(u=ds.u + ds.forcing), steps=2, **ANALYSIS.keywords)
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "cycles.zarr").forcing[0], expected.forcing)
