"""The DEnKF and the filters' newer keywords, in the command, with parameters and with lazy inputs."""

import dask.dataframe as dd
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import mammoth_dask as md
from mammoth_dask.cli import main
from tests.methods.cases import case

CALLS = [
    (md.denkf, {"k_factor": 1.5, "outputs": ["dfs"]}, "--k-factor 1.5 --outputs dfs"),
    (md.ensrf, {"k_factor": 2, "sampling_correction": True}, "--k-factor 2 --sampling-correction"),
]


@pytest.mark.parametrize(("method", "keywords", "options"), CALLS)
def test_the_command_takes_them(tmp_path, monkeypatch, method, keywords, options):
    monkeypatch.chdir(tmp_path)
    ds, table = case()
    ds.to_netcdf("in.nc")
    table.to_parquet("obs.parquet")
    expected = method(ds, table, radius=3, **keywords).compute()

    line = f"analyse --method {method.__name__} {options} in.nc obs.parquet --radius 3 --quiet -o out.nc"
    result = CliRunner().invoke(main, line.split())
    assert result.exit_code == 0, result.output
    xr.testing.assert_equal(xr.load_dataset("out.nc"), expected)


@pytest.mark.parametrize(("method", "keywords", "options"), CALLS)
def test_lazy_inputs_change_no_bit(method, keywords, options):
    ds, table = case()
    keywords = {"radius": 3, "inflation": md.AdaptiveInflation(), **keywords}
    ds["t_inflation"] = 1 + ds.u.isel(level=0, member=0) ** 2
    lazy = method(ds.chunk(x=4, member=2), dd.from_pandas(table, npartitions=2), **keywords)
    xr.testing.assert_identical(lazy, method(ds, table, **keywords))


def test_a_global_analysis_and_a_parameter_have_the_local_ones_result():
    ds, table = case()
    ds["drag"] = "member", ds.t.values[0, 0]
    keywords = {"k_factor": 1, "outputs": "dfs", "inflation": 1.1, "update": ["t", "drag"]}
    result = md.denkf(ds, table, radius=np.inf, **keywords).compute()
    xr.testing.assert_allclose(result, md.denkf(ds, table, radius=99, taper="box", **keywords), atol=1e-12)
    np.testing.assert_allclose(result.drag, result.t[0, 0], atol=1e-12)
