"""The command and job files, from members' files to members' files."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import mammoth_dask as md
from mammoth_dask.cli import main
from mammoth_dask.cycling.job import Job
from mammoth_dask.dask_tools.windows import windows_of
from mammoth_dask.io.writing import spilling
from tests.io.test_windows import ROWS, write_members

MODEL = """
import sys, netCDF4
with netCDF4.Dataset(sys.argv[1], "r+") as file:
    file["u"][:] = file["u"][:] * 1.5 + file["sst"][:]
"""
JOB = f"""
members = "mem*.nc"
observations = ["rows.csv", "rows.csv"]
store = "cycles.zarr"
diagnostics = "diagnostics"
method = {{name = "letkf", radius = 4, inflation = {{sd = 0.5}}, update = ["t", "u", "sst"], blocks = {{y = 4}}}}
forecast = {{command = {json.dumps([sys.executable, "model.py", "{input}"])}, parallel = 3}}
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "job"
    folder.mkdir()
    monkeypatch.chdir(folder)
    write_members(folder, "classic")
    pd.DataFrame(ROWS).to_csv("rows.csv", index=False)
    return folder


def analyse(options):
    return CliRunner().invoke(main, f"analyse mem*.nc rows.csv --method letkf --radius 4 --quiet {options}".split())


def test_the_command_writes_restart_files(folder):
    expected = md.letkf(md.open_state("mem*.nc").isel(time=0), ROWS, radius=4)
    md.io.write_members(expected, "mem*.nc", "expected{member}.nc")
    result = analyse("--select time=0 -o next{member:02}.nc")
    assert result.exit_code == 0, result.output
    assert (folder / "next03.nc").read_bytes() == (folder / "expected3.nc").read_bytes()

    assert "exists" in analyse("-o mem{member}.nc").output
    assert "leave out {member}" in analyse("-o next{member}.zarr").output
    assert analyse("--overwrite -o mem{member}.nc").exit_code == 0
    assert (folder / "mem3.nc").read_bytes() == (folder / "expected3.nc").read_bytes()


def test_a_spilled_state_is_computed_once_and_has_the_same_values(tmp_path, monkeypatch):
    monkeypatch.setattr(spilling, "_SMALL_VARIABLE", 100)
    calls = []
    ds = xr.Dataset({"t": (("y", "x"), np.arange(60.0).reshape(6, 10)), "n": ("y", np.arange(6))}).chunk(y=4)
    counted = ds.t.data.map_blocks(lambda chunk: calls.append(1) or chunk, meta=ds.t.data._meta)
    ds["t"] = ds.t.copy(data=counted)
    ds["u"] = -ds.t.astype("f4")
    ds["top"] = ds.t.max()
    kept = spilling.spilled(ds, tmp_path)
    assert kept.n.chunks is None and kept.t.chunks == ds.t.chunks and not list(tmp_path.iterdir())
    values = kept.compute()
    assert len(calls) == 2 and values.identical(ds.compute())


@pytest.mark.slow
def test_a_job_that_streams_and_resumes_stores_what_one_in_memory_does(folder, monkeypatch):
    (folder / "model.py").write_text(MODEL)
    (folder / "job.toml").write_text(JOB)
    streamed = shutil.copytree(folder, folder.with_name("streamed"))
    assert all(each.u.chunks is None for each in Job.read(folder / "job.toml").cycles(allow_changes=False))

    monkeypatch.setattr(spilling, "_SMALL_STATE", 0)
    monkeypatch.setattr(spilling, "_SMALL_VARIABLE", 100)
    for _ in range(2):
        cycles = Job.read(streamed / "job.toml").cycles(allow_changes=False)
        assert windows_of(next(cycles).u.variable)
        cycles.close()
    xr.testing.assert_equal(xr.open_zarr(streamed / "cycles.zarr"), xr.open_zarr(folder / "cycles.zarr"))
    table = "diagnostics/cycle-000001.csv"
    assert (streamed / table).read_text() == (folder / table).read_text()
