"""How time grows with cores, size, blocks and the kind of grid."""

import sys
import tracemalloc
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

import mammoth_dask as md
from benchmarks import ensemble, gridding
from benchmarks.timing import best, computed, cores, run_chosen


def on_cores(count, call):
    with cores(count):
        call()


def two_cores():
    ds, table = ensemble.workload(size=700, count=49_000)
    grid, gates = gridding.workload(size=2500, count=1_250_000)
    grid["value"] = ("y", "x"), np.zeros((2500, 2500))
    calls = {
        "LETKF": computed(md.letkf, ds, table, radius=10),
        "a user's njit functions": computed(
            md.run, grid, gridding.trigger, gridding.aggregate, radius=10, observations=gates
        ),
    }
    for name, call in calls.items():
        (one, two), _ = best(partial(on_cores, 1, call), partial(on_cores, 2, call), repeat=1)
        print(f"{name}: {one:.2f} s on one core, {one / two:.2f}x as fast on two (aim 1.7x)")


def ten_times():
    compare_sizes("Cressman", md.cressman, gridding.workload(), gridding.workload(size=3162, count=2_000_000))
    compare_sizes("LETKF", md.letkf, ensemble.workload(), ensemble.workload(size=632, count=40_000))


def compare_sizes(name, method, small, large, radius=10):
    on_large = computed(method, *large, radius=radius)
    with cores(1):
        (short, long), _ = best(computed(method, *small, radius=radius), on_large, repeat=2)
        tracemalloc.start()
        on_large()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()

    _, table = large
    pairs = len(table) * np.pi * radius**2
    print(
        f"{name}, ten times the size: {long / short:.1f}x the time (aim 12x); "
        f"peak {peak / 1e6:.0f} MB for {pairs / 1e6:.0f} million pairs"
    )


def curvilinear():
    compare_grids("LETKF", md.letkf, *ensemble.workload())
    grid, table = gridding.workload()
    grid["t"] = ("y", "x"), np.zeros((1000, 1000))
    compare_grids("Cressman", md.cressman, grid, table, variable="t")


def compare_grids(name, method, ds, table, **keywords):
    """The same points, given as two axes or as two arrays."""
    lat = ds.y / 100 + 10
    lon = ds.x / 100
    lat_2d, lon_2d = xr.broadcast(lat, lon)
    grids = ds.assign_coords(lat=lat, lon=lon), ds.assign_coords(lat=lat_2d, lon=lon_2d)
    table = table.assign(lat=table.y / 100 + 10, lon=table.x / 100)

    calls = [computed(method, grid, table, radius="0.1 deg", **keywords) for grid in grids]
    with cores(1):
        (straight, curved), _ = best(*calls, repeat=3)
    print(f"{name}: curvilinear {curved:.2f} s, {curved / straight:.2f}x the rectilinear time (aim 1.5x)")


def lazy(blocks, count, side=64):
    """A state of 1,000 or 10,000 blocks that takes no memory, and the keywords of a call on it."""
    rows, columns = {1000: (40, 25), 10_000: (100, 100)}[blocks]
    ds = xr.Dataset({"t": (("y", "x"), da.zeros((rows * side, columns * side), chunks=side))})
    rng = np.random.default_rng(0)
    y = rng.uniform(0, rows * side - 1, count)
    x = rng.uniform(0, columns * side - 1, count)
    table = pd.DataFrame({"y": y, "x": x, "value": 1.0})
    return ds, {"observations": table, "radius": 5, "blocks": {"y": side, "x": side}}


def call_and_discard(function, ds, keywords):
    function(ds, **keywords)


def planning():
    cases = lazy(blocks=1000, count=10**6), lazy(blocks=10_000, count=10**7)
    for name, function in (("planning", md.plan), ("planning and building", md.cressman)):
        calls = [partial(call_and_discard, function, ds, keywords) for ds, keywords in cases]
        with cores(1):
            (small, large), _ = best(*calls, repeat=4)
        print(
            f"{name}, 10 million observations in 10,000 blocks: "
            f"{large:.1f} s, {large / small:.1f}x a tenth of that (aim 12x)"
        )


if __name__ == "__main__":
    run_chosen([two_cores, ten_times, curvilinear, planning], sys.argv[1:])
