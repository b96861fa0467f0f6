"""What adaptive inflation adds to an analysis, and how near it comes to the best fixed factor."""

import sys
from functools import cache, partial

import numpy as np
import xarray as xr

import mammoth_dask as md
from benchmarks import ensemble
from benchmarks.timing import best, computed, cores, run_chosen
from examples.lorenz96 import SIZE, advance, mean_error, trajectory


def cost():
    for name, variables in (("one field", 1), ("five fields", 5)):
        ds, table = ensemble.workload(variables)
        for method in (md.letkf, md.ensrf):
            inflations = (1.1, md.AdaptiveInflation())
            calls = [computed(method, ds, table, radius=10, inflation=inflation) for inflation in inflations]
            with cores(1):
                (fixed, adaptive), _ = best(*calls, repeat=3)
            print(f"{method.__name__}, {name}: {adaptive / fixed:.2f} times the time of a fixed factor (aim 1.5)")


@cache
def error(method, inflation, cycles=500, seed=0):
    """Of 20 members on Lorenz-96, whose forcing is 7 where the truth's is 8."""
    rng = np.random.default_rng(seed)
    first, *truths = trajectory(rng.normal(size=SIZE), 100 + cycles)[99:]
    state = xr.Dataset({"u": (("member", "x"), first + rng.normal(size=(20, SIZE)))})
    sets = ({"x": np.arange(SIZE), "value": truth + rng.normal(size=SIZE)} for truth in truths)
    analyse = partial(method, radius=12, periodic={"x": SIZE}, error=1, inflation=inflation)

    def forecast(ds):
        return ds.assign(u=ds.u.copy(data=advance(ds.u.values, forcing=7)))

    return mean_error(md.cycle(state, sets, analyse, forecast), truths, burn_in=cycles // 5)


def skill(seeds=(0, 1, 2)):
    for method in (md.letkf, md.ensrf):
        factor = min((1.2, 1.3, 1.45), key=partial(error, method, seed=seeds[0]))
        inflations = {
            f"the best fixed factor, {factor}": factor,
            "the defaults (aim: within a fifth of that)": md.AdaptiveInflation(),
            "DART's rule": md.AdaptiveInflation(like_dart=True),
        }
        for name, inflation in inflations.items():
            errors = ", ".join(f"{error(method, inflation, seed=seed):.3f}" for seed in seeds)
            print(f"{method.__name__}: errors {errors} with {name}", flush=True)


if __name__ == "__main__":
    run_chosen([cost, skill], sys.argv[1:])
