"""What a small cycle costs, and whether memory grows over many on a cluster."""

import gc
from functools import partial

import psutil

import mammoth_dask as md
from benchmarks import ensemble
from benchmarks.timing import best, cluster
from examples.lorenz96 import score


def small_cycles(cycles=300):
    times, _ = best(*(partial(score, method, 14.56, 1.04, 0, cycles) for method in (md.letkf, md.ensrf)), repeat=1)
    print(
        "a Lorenz-96 cycle: LETKF {:.1f} ms, EnSRF {:.1f} ms (aim 10 ms)".format(
            *(each / cycles * 1e3 for each in times)
        )
    )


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
                workers, tasks = list(client.run(resident).values()), len(client.cluster.scheduler.tasks)
                print(f"cycle {number}: {tasks} tasks; scheduler and client {resident()} MiB, workers {workers} MiB")


if __name__ == "__main__":
    small_cycles()
    many_cycles()
