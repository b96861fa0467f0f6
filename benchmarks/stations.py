"""Optimal interpolation through many steps, and cross-validation, on one core.

python -m benchmarks.stations
"""

import tracemalloc
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

import mammoth_dask as md
from benchmarks.timing import best, computed, cores, versus

SETTINGS = {"radius": 22, "length_scale": 6, "background_error": 1, "error": 0.7}
"""About 19 of 500 stations reach each of 200 × 200 points."""


def series(steps, missing=0.0):
    rng = np.random.default_rng(0)
    times = pd.date_range("2024-01-01", periods=steps, freq="h")
    ds = xr.Dataset({"t": (("time", "y", "x"), da.zeros((steps, 200, 200), chunks=(1, -1, -1)))}, {"time": times})
    stations = pd.DataFrame(rng.uniform(0, 199, (500, 2)), columns=["y", "x"])
    table = pd.DataFrame({"time": times}).merge(stations, how="cross").assign(value=rng.normal(size=steps * 500))
    return ds, table[rng.random(len(table)) >= missing]


def streamed(ds, table):
    return md.optimal_interpolation(ds, table, **SETTINGS).t.sum().compute()


def many_steps(steps=1000):
    for missing in (0, 0.02):
        ds, table = series(steps, missing)
        first = ds.isel(time=0).compute()
        rows = table[table.time == table.time.min()]
        (one,), _ = best(computed(md.optimal_interpolation, first, rows, **SETTINGS), repeat=5)
        (whole,), _ = best(partial(streamed, ds, table), repeat=1)
        name = f"a step of {steps:,}, {missing:.0%} of reports missing"
        versus(name, whole / steps, one, "a call for one", aim="none" if missing else "4x")

    for count in (steps // 4, steps):
        analysis = md.optimal_interpolation(*series(count), **SETTINGS).t.sum()
        tracemalloc.start()
        analysis.compute()
        print(f"computing {count:,} steps holds at most {tracemalloc.get_traced_memory()[1] / 2**20:.0f} MiB")
        tracemalloc.stop()


def validation():
    rng = np.random.default_rng(0)
    ds = xr.Dataset({"t": (("y", "x"), rng.normal(size=(200, 200)))})
    for count, radius in ((500, 22), (8400, 10)):
        table = pd.DataFrame(rng.uniform(0, 199, (count, 2)), columns=["y", "x"]).assign(value=0.0)
        keywords = SETTINGS | {"radius": radius}
        validate = partial(md.cross_validate, md.optimal_interpolation, ds, table, **keywords)
        times, _ = best(validate, computed(md.optimal_interpolation, ds, table, **keywords))
        versus(f"cross-validating {count:,} stations", *times, "one analysis", "0.5x")


if __name__ == "__main__":
    with cores(1):
        many_steps()
        validation()
