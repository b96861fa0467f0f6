"""Mammoth against a shuffle, MPI and map_overlap, and with each optimisation on and off."""

import argparse
import os
import shutil
import tempfile
import time
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
import zarr
from distributed.diagnostics import MemorySampler

import mammoth_dask as md
from benchmarks.paper import dask_baselines, mpi
from benchmarks.paper.workloads import MEMBERS, RADIUS, SHAPES, VALUES, Workload, block_of, observe
from benchmarks.timing import cluster, cores, timed

PATTERNS = {1: "hot spot", 2: "broad"}
VARIANTS = {
    "all on": {},
    "placement off": {"placement": False},
    "splitting off": {"split": False},
    "scan": {"order": "scan"},
    "max_outdegree": {"order": "max_outdegree"},
    "random": {"order": "random"},
}


def jobs(folder, size, layers):
    for dataset, pattern in PATTERNS.items():
        yield Workload(folder, dataset, pattern, layers, round(VALUES[dataset] * size), "per-point").write()
    yield Workload(folder, 2, PATTERNS[2], layers, MEMBERS, "LETKF").write()


def same(first, second):
    ours = zarr.open_array(first)
    theirs = zarr.open_array(second)
    for layer in range(ours.shape[0]):
        assert np.abs(ours[layer] - theirs[layer]).max() < 1e-10, "the answers differ"


def cleared(output):
    """So that nobody is timed while an earlier result is deleted or flushed."""
    shutil.rmtree(output, ignore_errors=True)
    os.sync()
    return output


def warm_seconds(contender, job, output):
    """One layer first, untimed, to compile and import on every worker."""
    contender(replace(job, layers=1), output)
    return timed(partial(contender, job, cleared(output)))[0]


def against_dask(folder, size=1 / 32, layers=12):
    with cluster(2):
        for job in jobs(folder, size, layers):
            ours = warm_seconds(Workload.mammoth, job, folder / "ours")
            print(f"{job}: {ours:.1f} s", flush=True)
            for baseline in (dask_baselines.shuffle, dask_baselines.overlap):
                theirs = warm_seconds(baseline, job, folder / "theirs")
                same(folder / "ours", folder / "theirs")
                print(f"  {baseline.__name__}: {theirs:.1f} s; ours takes {ours / theirs:.2f} of that", flush=True)


def race(job, folder, runs=3):
    """Return MPI's times and ours. The two take turns, so that a drift in the machine's speed affects both alike."""
    theirs = []
    ours = []
    with cores(2):
        replace(job, layers=1).mammoth(folder / "ours")  # untimed, to compile; each MPI run warms itself
        for _ in range(runs):
            theirs.append(mpi.run(job, cleared(folder / "theirs")))
            ours.append(timed(partial(job.mammoth, cleared(folder / "ours")))[0])
    same(folder / "ours", folder / "theirs")
    return theirs, ours


def summary(seconds):
    return f"{np.median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"


def against_mpi(folder, size=1 / 8, layers=12):
    per_point = Workload(
        folder, dataset=2, pattern="", layers=layers, values=round(VALUES[2] * size), method="per-point"
    )
    letkf = Workload(folder, dataset=1, pattern="", layers=layers, values=MEMBERS, method="LETKF")
    for each in (per_point, letkf):
        for pattern in ("broad", "one-sided"):
            job = replace(each, pattern=pattern).write()
            theirs, ours = race(job, folder)
            ratio = np.median(ours) / np.median(theirs)
            print(f"{job}: Mammoth {summary(ours)}; MPI {summary(theirs)}; ratio of medians {ratio:.2f}", flush=True)
        for path in folder.glob("*.hdf"):
            path.unlink()


def optimisations(folder, size=1 / 32, layers=1):
    with cluster(8):
        for job in jobs(folder, size, layers):
            job.mammoth(folder / "ours")
            shuffled = dask_baselines.shuffle(job, folder / "theirs")
            print(f"{job}: the shuffle moves {shuffled / 1e6:,.0f} MB")
            variants = {"all on": {}} if job.method == "LETKF" else VARIANTS
            for name, keywords in variants.items():
                sampler = MemorySampler()
                output = cleared(folder / "ours")
                with sampler.sample(name, measure="managed", interval=0.1), md.monitor(progress=False) as report:
                    job.mammoth(output, **keywords)
                same(folder / "ours", folder / "theirs")
                tasks = report.tasks
                both = tasks.query("role == 'trigger'").stop.max() - tasks.query("role == 'aggregate'").start.min()
                print(
                    f"  {name}: {report.seconds:.1f} s; {report.bytes_moved / 1e6:,.0f} MB moved, "
                    f"{1 - report.bytes_moved / shuffled:.1%} less; phases overlap {both / tasks.stop.max():.0%}; "
                    f"peak {sampler.to_pandas()[name].max() / 1e6:,.0f} MB; {report.splits} splits",
                    flush=True,
                )


def sleeping(dataset, layers, split):
    """Sleep stands in for work: 1.2 s for the mean block's trigger, and 0.3 s for each aggregate."""
    shape = SHAPES[dataset]
    observed = np.array([observe(shape, PATTERNS[dataset], layer) for layer in range(layers)])
    z, y, x = np.nonzero(~np.isnan(observed))
    block = block_of(shape)
    each_observation = 1.2 * 100 * layers / len(z)
    each_point = 0.3 / np.prod(block)

    @md.batched
    def trigger(state, obs):
        time.sleep(each_observation * len(obs.x))
        return {}

    @md.batched
    def aggregate(transitions, state):
        time.sleep(each_point * len(state.t))
        return {}

    ds = xr.Dataset({"t": (("z", "y", "x"), da.zeros((layers, *shape), chunks=(1, *block)))})
    keywords = {"observations": {"z": z, "y": y, "x": x}, "blocks": dict(zip("zyx", (1, *block))), "split": split}
    with md.monitor(progress=False) as report:
        md.run(ds, trigger, aggregate, radius=RADIUS, **keywords).t.data.sum().compute()
    return report


def utilisation(folder, size=None, layers=12, picture=Path("paper-tasks.png")):
    """The picture is of one layer, since a hot block is left whole while later layers would hide it."""
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
    with cluster(20):
        sleeping(dataset=2, layers=1, split=True)  # to import and compile
        for dataset, ax in zip(PATTERNS, axes):
            for count, split in product(sorted({1, layers}), (False, True)):
                report = sleeping(dataset, count, split)
                seconds = report.tasks.query("role == 'trigger'").seconds
                if count == 1:
                    ax.ecdf(seconds, label=f"split={split}", color="#0072b2" if split else "#e69f00")
                print(
                    f"dataset {dataset}, {count} layers, split={split}: "
                    f"{report.seconds:.1f} s, {report.utilisation:.0%} utilisation; "
                    f"trigger median {seconds.median():.2f} s, longest {seconds.max():.2f} s",
                    flush=True,
                )
            ax.set(title=f"Dataset {dataset}", xlabel="seconds of a trigger or a part (sleep)", xlim=(0, None))
    axes[0].set_ylabel("share of tasks")
    axes[0].legend(frameon=False, loc="lower right")
    figure.savefig(picture, dpi=90)


def main():
    parts = {part.__name__: part for part in (against_dask, against_mpi, optimisations, utilisation)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paper", description=__doc__)
    parser.add_argument("--size", type=float, help="share of the paper's values a point (1/32; against MPI 1/8)")
    parser.add_argument("--layers", type=int, help="12, as in the paper; for the optimisations, 1")
    parser.add_argument("--only", choices=parts, action="append", help="run just this part")
    parser.add_argument("--scratch", help="where the files go")
    options = parser.parse_args()
    given = {name: getattr(options, name) for name in ("size", "layers") if getattr(options, name)}
    for name in options.only or parts:
        print(f"== {name}", flush=True)
        with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
            parts[name](Path(folder), **given)


if __name__ == "__main__":
    main()
