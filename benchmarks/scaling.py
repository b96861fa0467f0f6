"""How time grows with cores, size, blocks and the kind of grid."""

import sys
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

import mammoth_dask as md
from benchmarks import ensemble, gridding
from benchmarks.timing import best, cores


def two_cores():
    ds, table = ensemble.workload(size=700, count=49_000)
    grid, gates = gridding.workload(2500, 1_250_000)
    grid["value"] = ("y", "x"), np.zeros((2500, 2500))
    for name, call in {
        "LETKF": lambda: md.letkf(ds, table, radius=10).compute(),
        "a user's njit functions": lambda: md.run(
            grid, gridding.trigger, gridding.aggregate, radius=10, observations=gates
        ).compute(),
    }.items():

        def on(count, call=call):
            with cores(count):
                call()

        (one, two), _ = best(lambda: on(1), lambda: on(2), repeat=1)
        print(f"{name}: {one:.2f} s on one core, {one / two:.2f}x as fast on two (aim 1.7x)")


def ten_times():
    for name, call, (small, large) in (
        ("Cressman", md.cressman, (gridding.workload(1000, 200_000), gridding.workload(3162, 2_000_000))),
        ("LETKF", md.letkf, (ensemble.workload(), ensemble.workload(size=632, count=40_000))),
    ):
        with cores(1):
            times, _ = best(
                *(lambda each=each, call=call: call(*each, radius=10).compute() for each in (small, large)), repeat=2
            )
            tracemalloc.start()
            call(*large, radius=10).compute()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        pairs = len(large[1]) * np.pi * 100
        print(
            f"{name}, ten times the size: {times[1] / times[0]:.1f}x the time (aim 12x); "
            f"peak {peak / 1e6:.0f} MB for {pairs / 1e6:.0f} million pairs"
        )


def curvilinear():
    """The same points, given as two axes or as two arrays."""
    for name, method, (ds, table), keywords in (
        ("LETKF", md.letkf, ensemble.workload(), {}),
        ("Cressman", md.cressman, gridding.workload(), {"variable": "t"}),
    ):
        ds = ds if len(ds) else ds.assign(t=(("y", "x"), np.zeros((1000, 1000))))
        axes = {"lat": ds.y / 100 + 10, "lon": ds.x / 100}
        table = table.assign(lat=table.y / 100 + 10, lon=table.x / 100)
        grids = ds.assign_coords(axes), ds.assign_coords(dict(zip(axes, xr.broadcast(*axes.values()))))
        with cores(1):
            calls = (lambda g=g, m=method, t=table, k=keywords: m(g, t, radius="0.1 deg", **k).compute() for g in grids)
            (straight, curved), _ = best(*calls, repeat=3)
        print(f"{name}: curvilinear {curved:.2f} s, {curved / straight:.2f}x the rectilinear time (aim 1.5x)")


def lazy(blocks, count, side=64):
    rows, columns = (100, 100) if blocks == 10_000 else (40, 25)
    ds = xr.Dataset({"t": (("y", "x"), da.zeros((rows * side, columns * side), chunks=side))})
    y, x = np.random.default_rng(0).uniform(0, [[rows * side - 1], [columns * side - 1]], (2, count))
    return ds, {
        "observations": pd.DataFrame({"y": y, "x": x, "value": 1.0}),
        "radius": 5,
        "blocks": {"y": side, "x": side},
    }


def planning():
    small, large = lazy(1000, 10**6), lazy(10_000, 10**7)
    for name, call in (("planning", md.plan), ("planning and building", md.cressman)):
        with cores(1):
            times, _ = best(
                *(lambda each=each, call=call: bool(call(each[0], **each[1])) for each in (small, large)), repeat=4
            )
        print(
            f"{name}, 10 million observations in 10,000 blocks: "
            f"{times[1]:.1f} s, {times[1] / times[0]:.1f}x a tenth of that (aim 12x)"
        )


if __name__ == "__main__":
    for part in (two_cores, ten_times, curvilinear, planning):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
