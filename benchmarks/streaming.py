"""One full-size layer of the paper's dataset 1, from Zarr to Zarr, in far less memory than it takes."""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import xarray as xr

import mammoth_dask as md
from benchmarks.paper.workloads import RADIUS, SHAPES, observe
from benchmarks.timing import cluster, cores, sampling, timed

FIELDS = 37
MEMBERS = 35
CHUNK = 32


@md.batched
def first_field(state, obs):
    return state.t[:, 0]


def analysis(ds, observed):
    return md.letkf(ds, observed, radius=RADIUS, error=1, operator=first_field)


def save(ds, path):
    """Write an uncompressed store, and return the seconds that it took."""
    shutil.rmtree(path, ignore_errors=True)
    encoding = {"t": {"compressors": None}}
    seconds, _ = timed(lambda: ds.drop_encoding().to_zarr(path, encoding=encoding, consolidated=False))
    return seconds


def sample_of(path):
    return xr.open_zarr(path, consolidated=False).t[::150, ::150].load()


def watch_memory(processes):
    return sampling(lambda: sum(process.memory_info().rss for process in processes), interval=0.1)


def describe_memory(samples, plan):
    return f"memory rose by {(max(samples) - samples[0]) / 1e6:.0f} MB, {plan.memory / 1e6:.0f} planned"


def spilled_bytes(dask_worker):
    return dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0)


def on_threads(ds, observed, output):
    analysis(ds.isel(y=slice(40), x=slice(40)).load(), observed[:40, :40]).compute()  # to compile
    with cores(2), watch_memory([psutil.Process()]) as samples:
        plan = md.plan(ds, radius=RADIUS, observations=observed)
        seconds = save(analysis(ds, observed), output)
    print(f"{ds.nbytes / 1e9:.1f} GB on two threads: {seconds:.0f} s; {describe_memory(samples, plan)}")


def on_workers(ds, observed, output):
    with cluster(2, memory_limit="1.5 GB") as client:
        workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
        analysis(ds.isel(y=slice(128), x=slice(128)), observed[:128, :128]).t.sum().compute()  # to load the kernels
        copying = save(ds, output)
        shutil.rmtree(output)

        with watch_memory(workers) as samples, md.monitor(progress=False) as report:
            plan = md.plan(ds, radius=RADIUS, observations=observed)
            save(analysis(ds, observed), output)
        spilled = sum(client.run(spilled_bytes).values())
        lost = [worker for worker in workers if not worker.is_running()]

    kernel = report.tasks.seconds.sum() / 2
    print(
        f"on two workers of 1.5 GB: {report.seconds:.0f} s, {report.seconds / (copying + kernel):.2f}x copying "
        f"({copying:.0f} s) plus the kernel ({kernel:.0f} s) (aim 1.5x); {len(lost)} workers lost; "
        f"{spilled / ds.nbytes:.1%} spilled (aim 5%); {describe_memory(samples, plan)}"
    )


def main(folder, fields):
    shape = (*SHAPES[1], fields, MEMBERS)
    needed = 2.3 * 8 * np.prod(shape)
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise SystemExit(f"{folder} has {free / 1e9:.0f} GB free, and this needs {needed / 1e9:.0f}: use --scratch")

    values = da.random.default_rng(0).random(shape, chunks=(CHUNK, CHUNK, -1, -1))
    save(xr.Dataset({"t": (("y", "x", "field", "member"), values)}), folder / "in.zarr")
    ds = xr.open_zarr(folder / "in.zarr", consolidated=False)
    observed = xr.DataArray(observe(SHAPES[1], "hot spot", layer=0), dims=("y", "x"))

    output = folder / "out.zarr"
    on_threads(ds, observed, output)
    from_threads = sample_of(output)
    on_workers(ds, observed, output)
    xr.testing.assert_identical(sample_of(output), from_threads)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fields", type=int, default=FIELDS, help="of 35 members each; 37 make the paper's 13.2 GB")
    parser.add_argument("--scratch", help="where the two stores go")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        main(Path(scratch), options.fields)
