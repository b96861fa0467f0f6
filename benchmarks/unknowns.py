"""A global analysis of a million unknowns beside its bare matrix product, and what a parameter adds, on one core."""

import time
import tracemalloc

import numpy as np
import pandas as pd
import xarray as xr

import mammoth_dask as md

from .timing import cores

MEMBERS = 100
SIDE = 1000
ROWS = 10_000


def workload(side, members, rows):
    rng = np.random.default_rng(0)
    field = rng.standard_normal((members, side, side))
    ds = xr.Dataset({"k": (("member", "y", "x"), field), "rate": ("member", rng.normal(size=members))})
    y, x = rng.uniform(0, side - 1, (2, rows))
    return ds, pd.DataFrame({"y": y, "x": x, "value": rng.normal(size=rows), "error": 1.0})


def seconds(function):
    """The least processor time of three calls. The first also compiles."""
    times = []
    for _ in range(3):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def peak(function):
    tracemalloc.start()
    function()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most


def updated_in_numpy(members, matrix):
    mean = members.mean(axis=0)
    return mean + matrix @ (members - mean)


def globally():
    ds, table = workload(SIDE, MEMBERS, ROWS)
    matrix = np.random.default_rng(1).normal(size=(MEMBERS, MEMBERS))
    members = ds.k.values.reshape(MEMBERS, -1)
    product = seconds(lambda: matrix @ members)
    in_numpy = seconds(lambda: updated_in_numpy(members, matrix))
    ours = seconds(lambda: md.letkf(ds, table, radius=np.inf).compute())
    print(f"{SIDE**2:,} unknowns, {MEMBERS} members, {ROWS:,} rows: {ours:.2f} s")
    print(f"  the bare product takes {product:.2f} s, and NumPy's update with a given matrix {in_numpy:.2f} s")

    lazy = ds.assign(k=ds.k.chunk(y=SIDE // 50))
    streamed = peak(lambda: md.letkf(lazy, table, radius=np.inf).k.sum().compute())
    print(f"  streamed, it holds {streamed / members.nbytes:.2f} times the ensemble")


def with_a_parameter():
    ds, table = workload(300, 40, 100_000)
    without = seconds(lambda: md.letkf(ds, table, radius=3).compute())
    both = seconds(lambda: md.letkf(ds, table, radius=3, update=["k", "rate"]).compute())
    print(f"90,000 points, 40 members, 100,000 rows: {without:.2f} s, and {both:.2f} s with a parameter")


def in_columns():
    ds, table = workload(60, 40, 2000)
    ds = xr.concat([ds[["k"]]] * 30, "depth").transpose("member", ...).assign_coords(depth=np.arange(30.0))
    table["depth"] = 7.5
    huge = seconds(lambda: md.letkf(ds, table, radius={"horizontal": 5, "depth": 1e9}).compute())
    endless = seconds(lambda: md.letkf(ds, table, radius={"horizontal": 5, "depth": np.inf}).compute())
    print(f"30 levels: {endless:.2f} s with an infinite vertical radius, and {huge:.2f} s with a huge one")


if __name__ == "__main__":
    with cores(1):
        globally()
        with_a_parameter()
        in_columns()
