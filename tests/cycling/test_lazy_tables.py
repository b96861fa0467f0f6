"""Cycles and the command, with observations that the caller never collects."""

from functools import partial

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import mammoth_dask as md
from mammoth_dask.cli import main

dd = pytest.importorskip("dask.dataframe")

ANALYSIS = partial(md.letkf, radius=4, outlier=3)
FIRST = xr.Dataset({"t": (("member", "x"), np.random.default_rng(0).normal(size=(4, 12)))}, {"x": np.arange(12.0)})


def table(seed):
    """The last two rows are an outlier and out of reach."""
    rng = np.random.default_rng(seed)
    x, value = [*rng.uniform(0, 11, 7), 99], [*rng.normal(size=6), 9, 0]
    return pd.DataFrame({"x": x, "value": value, "error": 1.0, "station": [f"0{n}" for n in range(8)]})


def folder_of(rows, folder):
    folder.mkdir(parents=True)
    for number, part in enumerate((rows[:3], rows[3:])):
        part.to_parquet(folder / f"{number}.parquet", index=False)
    return folder


def recorded(folder):
    return pd.concat([pd.read_csv(file) for file in sorted(folder.rglob("*.csv"))], ignore_index=True)


@pytest.mark.filterwarnings("ignore:.*observations within the grid's extent")
def test_lazy_sets_give_the_bits_and_the_diagnostics_of_tables_in_memory(tmp_path):
    def run(sets, name):
        return list(md.cycle(FIRST, sets, ANALYSIS, None, tmp_path / name, diagnostics=tmp_path / f"{name}-seen"))

    expected = run([table(0), table(1)], "memory")
    with dask.config.set({"mammoth.rows-per-task": 4}):
        (first,) = run([folder_of(table(0), tmp_path / "0")], "lazy")
        # A store knows a lazy set however it is partitioned, and in memory too.
        (second,) = run([dd.from_pandas(table(0), npartitions=3), dd.from_pandas(table(1), npartitions=2)], "lazy")
    assert run([table(0), table(1)], "lazy") == []
    with pytest.raises(ValueError, match="cycle 0 had other observations"):
        run([dd.from_pandas(table(0)[::-1].reset_index(drop=True), npartitions=2)], "lazy")
    for ours, theirs in zip((first, second), expected):
        xr.testing.assert_identical(ours, theirs)
    assert len(list((tmp_path / "lazy-seen").rglob("*.csv"))) == 4
    pd.testing.assert_frame_equal(recorded(tmp_path / "lazy-seen"), recorded(tmp_path / "memory-seen"), rtol=1e-12)
    ours, theirs = (md.statistics(tmp_path / f"{name}-seen").table() for name in ("lazy", "memory"))
    pd.testing.assert_frame_equal(ours, theirs)


def test_the_command_takes_parquet_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = table(0)[:6]
    FIRST.to_netcdf("first.nc")
    folder_of(rows, tmp_path / "all")
    folder_of(rows[:4], tmp_path / "some")
    rows[4:].to_parquet("others.parquet", index=False)
    job = 'members = "first.nc"\nobservations = ["all", ["some", "others.parquet"]]\nstore = "run.zarr"\n'
    (tmp_path / "job.toml").write_text(job + '[method]\nname = "letkf"\nradius = 4\n')
    for line, said in [
        ("plan first.nc all --radius 4", "observations"),
        ("analyse first.nc all --radius 4 --method letkf -o out.nc --quiet", "Wrote"),
        ("cycle job.toml --quiet", "of which 2 are new"),
        ("cycle job.toml --quiet", "of which 0 are new"),
    ]:
        result = CliRunner().invoke(main, line.split())
        assert result.exit_code == 0 and said in result.output, result.output
    expected = list(md.cycle(FIRST, [rows, rows], partial(md.letkf, radius=4)))
    np.testing.assert_array_equal(xr.load_dataset("out.nc").t, expected[0].t)
    np.testing.assert_array_equal(xr.open_zarr("run.zarr").t, [each.t for each in expected])
