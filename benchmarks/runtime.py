"""What placement and splitting gain and cost on a cluster. Where it says so, sleep stands in for work."""

import sys

import numpy as np
import pandas as pd

import mammoth_dask as md
from benchmarks import ensemble
from benchmarks.timing import best, cluster, timed
from tests.runtime import scenes

WORKERS = 8
PLAIN = {"placement": False, "split": False}


def sleeping(ds, table, **keywords):
    return scenes.run(ds, table, scenes.BATCHED, **keywords).t.compute()


def with_sleep(total=64.0):
    with cluster(WORKERS) as client:
        client.run(lambda: scenes.answer(*scenes.scene(), scenes.BATCHED).size)
        sleeping(*scenes.scene(seconds=0, others=0, blocks=8))
        even = scenes.scene("aggregate", total / 144, blocks=12, others=total / 144)
        on, off = (min(timed(lambda k=k: sleeping(*even, **k))[0] for _ in range(2)) for k in ({}, PLAIN))
        print(f"sleep, even work: {on:.2f} s against {off:.2f} s for the plain graph: {on / off - 1:+.1%} (aim +5%)")


def with_arithmetic():
    ds, even = ensemble.workload(size=600, count=36_000)
    ds, rng = ds.chunk(y=150, x=150), np.random.default_rng(0)
    hot = pd.concat([even[:9000], even.assign(y=rng.uniform(160, 290, 36_000), x=rng.uniform(160, 290, 36_000))])
    hot = pd.concat([hot, hot[9000:]])
    with cluster(2) as client:
        ds = client.persist(ds)

        def letkf(table, **keywords):
            return lambda: (
                md.letkf(ds, table, radius=10, blocks={"y": 150, "x": 150}, **keywords).v0.data.sum().compute()
            )

        (on, off), _ = best(letkf(hot), letkf(hot, split=False), repeat=1)
        with md.monitor(progress=False) as report:
            letkf(hot, split=False)()
        share = report.tasks.groupby("block").seconds.sum().max() / report.tasks.seconds.sum()
        print(f"LETKF, {share:.0%} in one block: {on:.2f} s, {off / on:.2f}x as fast as split=False (aim 1.5x)")
        (on, off), _ = best(letkf(even), letkf(even, **PLAIN), repeat=2)
        print(f"LETKF, even work: {on:.2f} s against {off:.2f} s for the plain graph: {on / off - 1:+.1%} (aim +5%)")


if __name__ == "__main__":
    for part in (with_sleep, with_arithmetic):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
