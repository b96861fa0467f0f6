"""One step of ES-MDA with a million unknowns, 100 members and 10,000 rows, beside `iterative_ensemble_smoother`.

That package is under the GPL, and only this script imports it. Its gain would take 80 GB, so it works in batches of
twice as many parameters as rows, as its manual advises. All batches cost the same, so a few are timed. Making its taper
is left out of its time. Both sides have one thread, and are timed by the processor's clock.
"""

import argparse
import time

import dask.array as da
import numpy as np
import pandas as pd
import psutil
import xarray as xr
from iterative_ensemble_smoother import LocalizedESMDA

import mammoth_dask as md
from benchmarks.timing import cores, sampling, versus
from mammoth_dask.methods.filtering.tapers import gaspari_cohn

MEMBERS = 100
ROWS = 10_000
BATCH = 2 * ROWS
BATCHES_TIMED = 2
CASES = {
    "reservoir": ({"layer": 25, "y": 200, "x": 200}, 20),
    "aquifer": ({"y": 1000, "x": 1000}, 40),
}
"""The sizes of each grid, and its horizontal radius in cells."""


def problem(sizes, rows=ROWS):
    """Return a lazy ensemble, a table, and the priors that a run of the model would give."""
    rng = np.random.default_rng(0)
    chunks = [MEMBERS, *({"y": size // 8, "x": size // 4}.get(dim, size) for dim, size in sizes.items())]
    values = da.random.default_rng(0).random((MEMBERS, *sizes.values()), chunks=chunks)
    places = {dim: rng.uniform(0, sizes[dim] - 1, rows) for dim in "xy"}
    table = pd.DataFrame(places | {"value": rng.normal(size=rows), "error": 1.0})
    return xr.Dataset({"log_k": (("member", *sizes), values)}), table, rng.normal(size=(rows, MEMBERS))


def ours(ds, table, priors, radius):
    """Return the seconds of one step, and by how many ensembles it raised the memory in use at its peak."""
    process = psutil.Process()
    with sampling(lambda: process.memory_info().rss, interval=0.02) as samples:
        began = time.process_time()
        md.esmda(ds, table, lambda ds: priors, radius=radius, steps=1)
        seconds = time.process_time() - began
    return seconds, (max(samples) - samples[0]) / ds.log_k.nbytes


def theirs(ds, table, priors, radius):
    """Return the seconds that the peer would take for all batches."""
    began = time.process_time()
    smoother = LocalizedESMDA(table.error.to_numpy() ** 2, table.value.to_numpy(), alpha=1, seed=0)
    smoother.prepare_assimilation(Y=priors)
    preparing = time.process_time() - began

    by_member = ds.log_k.values.reshape(MEMBERS, -1)
    y, x = np.unravel_index(np.arange(BATCH) % (ds.sizes["y"] * ds.sizes["x"]), (ds.sizes["y"], ds.sizes["x"]))
    taper = np.empty((BATCH, len(table)))
    for point in range(BATCH):
        distances = np.hypot(x[point] - table.x.to_numpy(), y[point] - table.y.to_numpy())
        taper[point] = gaspari_cohn(np.minimum(distances / radius, 1))

    times = []
    for _ in range(BATCHES_TIMED):
        batch = np.ascontiguousarray(by_member[:, :BATCH].T)
        began = time.process_time()
        smoother.assimilate_batch(X=batch, localization_callback=lambda gain: np.multiply(gain, taper, out=gain))
        times.append(time.process_time() - began)
    return preparing + min(times) * by_member.shape[1] / BATCH


def compare(name, from_lazy):
    sizes, radius = CASES[name]
    small, *rest = problem({dim: min(size, 32) for dim, size in sizes.items()}, rows=200)
    ours(small, *rest, radius)  # to compile

    lazy, table, priors = problem(sizes)
    if from_lazy:
        _, peak = ours(lazy, table, priors, radius)
        print(f"{name}, from a lazy ensemble: the peak is {peak:.2f} ensembles in all (aim under 2)", flush=True)
    ds = lazy.compute()
    seconds, peak = ours(ds, table, priors, radius)
    print(f"{name}, in memory: the peak is {peak:.2f} ensembles beside the caller's own (aim under 2)", flush=True)
    versus(name, seconds, theirs(ds, table, priors, radius), "iterative_ensemble_smoother", "5x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"some of {list(CASES)}")
    with cores(1):
        for number, case in enumerate(parser.parse_args().cases):
            compare(case, from_lazy=number == 0)
