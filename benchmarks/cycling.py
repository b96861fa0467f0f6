"""What a small cycle costs, and whether memory grows over many on a cluster."""

import gc
from functools import partial

import psutil

import mammoth_dask as md
from benchmarks import ensemble
from benchmarks.timing import best, cluster
from examples.lorenz96 import score


def small_cycles(cycles=300):
    calls = [
        partial(score, method, radius=14.56, factor=1.04, seed=0, cycles=cycles) for method in (md.letkf, md.ensrf)
    ]
    times, _ = best(*calls, repeat=1)
    letkf, ensrf = (1e3 * seconds / cycles for seconds in times)
    print(f"a Lorenz-96 cycle: LETKF {letkf:.1f} ms, EnSRF {ensrf:.1f} ms (aim 10 ms)")


def resident():
    gc.collect()
    return psutil.Process().memory_info().rss // 2**20


def many_cycles(cycles=300):
    ds, table = ensemble.workload(size=200, members=10, count=100_000)
    analysis = partial(md.letkf, radius=2, inflation=1.05, blocks={"y": 100, "x": 100})
    sets = (table.assign(value=table.value + number / cycles) for number in range(cycles))
    with cluster(2) as client:
        for number, _ in enumerate(md.cycle(ds, sets, analysis, lambda state: state * 0.99), 1):
            if number % 50 == 0:
                workers = list(client.run(resident).values())
                tasks = len(client.cluster.scheduler.tasks)
                print(f"cycle {number}: {tasks} tasks; scheduler and client {resident()} MiB, workers {workers} MiB")


if __name__ == "__main__":
    small_cycles()
    many_cycles()
