"""Counting a million rows in the cells of a one-degree grid, against `np.histogram2d`, on one core.

python -m benchmarks.cells
"""

import numpy as np
import pandas as pd
import xarray as xr

import mammoth_dask as md

from .timing import best, cores

ROWS = 1_000_000


@md.batched
def trigger(state, obs):
    return {"value": obs.value}


@md.batched
def count(transitions, state):
    return {"n": np.diff(transitions.starts)}


def workload():
    """Return a function that counts with this library, and one that counts with NumPy."""
    rng = np.random.default_rng(0)
    lat = np.degrees(np.arcsin(rng.uniform(-1, 1, ROWS)))
    table = pd.DataFrame({"lat": lat, "lon": rng.uniform(-180, 180, ROWS), "value": rng.normal(size=ROWS)})
    edges = np.arange(-90.0, 91), np.arange(-180.0, 181)
    grid = xr.Dataset(coords={"lat": edges[0][:-1] + 0.5, "lon": edges[1][:-1] + 0.5})

    def ours():
        return md.run(grid, trigger, count, radius="cell", observations=table, outputs={"n": int}).n.values

    def theirs():
        return np.histogram2d(table.lat, table.lon, edges)[0]

    return ours, theirs


def main():
    with cores(1):
        (ours, theirs), (counted, expected) = best(*workload())
    np.testing.assert_array_equal(counted, expected)
    print(f"{ROWS:,} rows in cells: {ours:.3f} s; np.histogram2d {theirs:.3f} s; {ours / theirs:.2f} times its time")


if __name__ == "__main__":
    main()
