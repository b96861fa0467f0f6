"""100,000 rows of columns and of footprints, against as many rows of points, on one core."""

import time

import dask
import numba
import numpy as np
import pandas as pd
import xarray as xr

import mammoth_dask as md

ROWS = 100_000
MEMBERS = 40
LEVELS = 30
SIZE = 100
RADIUS = {"horizontal": 2, "level": 4}


def workload(rows):
    rng = np.random.default_rng(0)
    humidity = rng.normal(size=(MEMBERS, LEVELS, SIZE, SIZE)).astype(np.float32)
    ds = xr.Dataset({"q": (("member", "level", "y", "x"), humidity)}, {"level": np.arange(float(LEVELS))})
    y, x = rng.uniform(0, SIZE - 1, (2, rows))
    level = rng.uniform(0, LEVELS - 1, rows)
    return ds, pd.DataFrame({"y": y, "x": x, "level": level, "value": rng.normal(size=rows), "error": 1.0})


def at_a_point(state):
    return state.q


def column_mean(state):
    return state.q.sum(axis=-1) / LEVELS


@numba.njit
def compiled_column_mean(state):
    means = np.empty(len(state.q))
    for member in range(len(means)):
        means[member] = state.q[member].sum() / LEVELS
    return means


def seconds(function, ds, table, operator):
    """The processor time of one call, after a small one that compiles."""
    for rows in (table[:100], table):
        start = time.process_time()
        dask.compute(function(ds, rows, radius=RADIUS, operator=operator))
    return time.process_time() - start


def main():
    ds, table = workload(ROWS)
    columns = md.Operator(md.batched(column_mean), column=True)
    cases = {
        "columns, batched": (table, columns),
        "columns, Numba": (table, md.Operator(compiled_column_mean, column=True)),
        "columns, plain": (table, md.Operator(column_mean, column=True)),
        "columns with no level, batched": (table.drop(columns="level"), columns),
        "footprints of 28 points, batched": (table, md.Operator(md.batched(at_a_point), footprint=3)),
    }
    print(f"{ROWS:,} rows, {MEMBERS} members, {LEVELS} x {SIZE} x {SIZE} points; seconds, and their ratio to points")
    print(f"{'':34}{'md.letkf':>16}{'md.observe':>16}")
    with dask.config.set(scheduler="synchronous"):
        points = [seconds(function, ds, table, None) for function in (md.letkf, md.observe)]
        print(f"{'points, with no operator':34}" + "".join(f"{each:9.2f}{'':7}" for each in points))
        for name, (rows, operator) in cases.items():
            taken = [seconds(function, ds, rows, operator) for function in (md.letkf, md.observe)]
            print(f"{name:34}" + "".join(f"{each:9.2f}{each / base:6.1f}x" for each, base in zip(taken, points)))


if __name__ == "__main__":
    main()
