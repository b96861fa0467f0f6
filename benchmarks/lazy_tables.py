"""100 million observations from Parquet against 10 million, on two workers of 4 GB.

The rows are in random order, so every file has rows for every block: the worst case for the shuffle. The grid grows
with the table. Each run is a whole call, from the Parquet folder and a Zarr state to a Zarr analysis. The files take
4 GB of disk. Options: the larger number of millions, and the number of runs.
"""

import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import psutil
import xarray as xr

import mammoth_dask as md
from benchmarks.timing import cluster, sampling, timed

ROWS_A_FILE = 1_000_000
ROWS_A_POINT = 2.5
RADIUS = 4
CORNER = 40
"""The side of the corner of the grid whose result is checked."""


def write(folder, millions):
    side = round((millions * ROWS_A_FILE / ROWS_A_POINT) ** 0.5)
    state = xr.Dataset({"t": (("y", "x"), da.zeros((side, side), "float32", chunks=500))})
    state.to_zarr(folder / "state.zarr", consolidated=False)

    (folder / "observations").mkdir()
    corner = []
    for number in range(millions):
        rng = np.random.default_rng(number)
        y, x = rng.uniform(0, side - 1, (2, ROWS_A_FILE))
        table = pd.DataFrame({"y": y, "x": x, "value": rng.normal(size=ROWS_A_FILE)})
        table.to_parquet(folder / "observations" / f"{number}.parquet", use_dictionary=False)
        corner.append(table[(y < CORNER + RADIUS) & (x < CORNER + RADIUS)])
    pd.concat(corner).to_parquet(folder / "corner.parquet")


def analyse(folder):
    analysis = md.cressman(md.open_state(folder / "state.zarr"), folder / "observations", radius=RADIUS)
    md.io.write(analysis, folder / "analysis.zarr", overwrite=True)


def check(folder):
    """A corner has the bits that its own rows give in memory."""
    state = md.open_state(folder / "state.zarr").isel(y=slice(2 * CORNER), x=slice(2 * CORNER)).compute()
    expected = md.cressman(state, folder / "corner.parquet", radius=RADIUS).t[:CORNER, :CORNER]
    np.testing.assert_array_equal(md.open_state(folder / "analysis.zarr").t[:CORNER, :CORNER], expected)
    assert expected.all()


def resident_bytes():
    """Of this process, which holds the scheduler too."""
    return psutil.Process().memory_info().rss


def main(millions=100, runs=3):
    with tempfile.TemporaryDirectory() as root:
        folders = {count: Path(root, str(count)) for count in (1, millions // 10, millions)}
        with ProcessPoolExecutor(2) as pool:  # so that writing adds nothing to this process's memory
            list(pool.map(write, folders.values(), folders))
        seconds = {millions // 10: [], millions: []}
        with cluster(2, memory_limit="4 GB") as client, sampling(resident_bytes, interval=0.02) as samples:
            workers = set(client.nthreads())
            analyse(folders[1])
            for _ in range(runs):
                for count, times in seconds.items():
                    elapsed, _ = timed(partial(analyse, folders[count]))
                    times.append(elapsed)
                    print(f"{count} million: {elapsed:.1f} s", flush=True)
            check(folders[millions])
            lost = len(workers - set(client.nthreads()))
    small, large = map(statistics.median, seconds.values())
    print(
        f"{millions} million observations: {large:.1f} s, {large / small:.1f}x the time of a tenth (aim 12x); the "
        f"caller's peak is {max(samples) / 1e6:.0f} MB (aim 1,000); {lost} workers lost"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
