"""What placement and splitting gain and cost on a cluster. Where it says so, sleep stands in for work."""

import sys

import numpy as np
import pandas as pd

import mammoth_dask as md
from benchmarks import ensemble
from benchmarks.timing import best, cluster, run_chosen, timed
from tests.runtime import scenes

WORKERS = 8
PLAIN = {"placement": False, "split": False}


def sleeping(ds, table, **keywords):
    return scenes.run(ds, table, scenes.BATCHED, **keywords).t.compute()


def warm_up(client):
    """Import and compile on every worker."""
    client.run(lambda: scenes.answer(*scenes.scene(), scenes.BATCHED).size)
    sleeping(*scenes.scene(seconds=0, others=0, blocks=8))


def with_sleep(total=64.0):
    with cluster(WORKERS) as client:
        warm_up(client)
        each_block = total / 12**2
        even = scenes.scene("aggregate", seconds=each_block, blocks=12, others=each_block)

        def least_seconds(**keywords):
            first, _ = timed(lambda: sleeping(*even, **keywords))
            second, _ = timed(lambda: sleeping(*even, **keywords))
            return min(first, second)

        on = least_seconds()
        off = least_seconds(**PLAIN)
        print(f"sleep, even work: {on:.2f} s against {off:.2f} s for the plain graph: {on / off - 1:+.1%} (aim +5%)")


def with_arithmetic():
    ds, even = ensemble.workload(size=600, count=36_000)
    ds = ds.chunk(y=150, x=150)
    rng = np.random.default_rng(0)
    crowded = even.assign(y=rng.uniform(160, 290, len(even)), x=rng.uniform(160, 290, len(even)))
    hot = pd.concat([even[:9000], crowded, crowded])
    with cluster(2) as client:
        ds = client.persist(ds)

        def letkf(table, **keywords):
            def call():
                analysis = md.letkf(ds, table, radius=10, blocks={"y": 150, "x": 150}, **keywords)
                return analysis.v0.data.sum().compute()

            return call

        (on, off), _ = best(letkf(hot), letkf(hot, split=False), repeat=1)
        with md.monitor(progress=False) as report:
            letkf(hot, split=False)()
        share = report.tasks.groupby("block").seconds.sum().max() / report.tasks.seconds.sum()
        print(f"LETKF, {share:.0%} in one block: {on:.2f} s, {off / on:.2f}x as fast as split=False (aim 1.5x)")

        (on, off), _ = best(letkf(even), letkf(even, **PLAIN), repeat=2)
        print(f"LETKF, even work: {on:.2f} s against {off:.2f} s for the plain graph: {on / off - 1:+.1%} (aim +5%)")


if __name__ == "__main__":
    run_chosen([with_sleep, with_arithmetic], sys.argv[1:])
