"""The skill of the DEnKF and of sampling correction on Lorenz-96, in the set-up for which DAPPER publishes its scores.

All 40 variables are observed at each step, with an error of 1. As in DAPPER, the perturbations are multiplied by a
factor after each analysis. The trials, one for each seed and factor, are the layers of one state.

python -m benchmarks.skill_filters [denkf] [sampling_correction]
"""

import sys

import numpy as np
import xarray as xr

import mammoth_dask as md
from benchmarks.timing import cores, run_chosen
from examples.lorenz96 import BURN_IN, SIZE, advance

SEEDS = 5


def errors(method, members, radius, factors, seeds=SEEDS, cycles=1000, **keywords):
    """The analyses' mean RMS error after the burn-in, by factor and seed. All factors share the noise."""
    rng = np.random.default_rng(0)
    start = np.eye(SIZE)[0] + 0.001**0.5 * rng.normal(size=(members + 1, seeds, SIZE))
    start = np.tile(start, (1, len(factors), 1))
    truth = start[0]
    ensemble = start[1:]
    growth = np.repeat(factors, seeds)[:, None]
    trial, x = np.indices(truth.shape).reshape(2, -1)

    history = []
    for _ in range(cycles):
        truth = advance(truth)
        ds = xr.Dataset({"u": (("member", "trial", "x"), advance(ensemble))}, {"trial": np.arange(len(truth))})
        noise = np.tile(rng.normal(size=(seeds, SIZE)), (len(factors), 1))
        table = {"trial": trial, "x": x, "value": (truth + noise).ravel()}
        analysis = method(ds, table, radius={"x": radius}, periodic={"x": SIZE}, error=1, outlier=np.inf, **keywords)
        ensemble = analysis.u.values
        mean = ensemble.mean(axis=0)
        ensemble = mean + growth * (ensemble - mean)
        history.append(np.sqrt(np.mean((mean - truth) ** 2, axis=1)))
    return np.mean(history[min(BURN_IN, cycles // 2) :], axis=0).reshape(len(factors), seeds)


def described(scores):
    return f"{scores.mean():.3f} ({scores.min():.3f} to {scores.max():.3f})"


def denkf():
    (scores,) = errors(md.denkf, members=40, radius=SIZE, factors=[1.01], taper="box")
    print(f"DEnKF, 40 members, no localisation, times 1.01: {described(scores)}; DAPPER 0.18", flush=True)


def sampling_correction():
    factors = [1.01, 1.02, 1.04, 1.07, 1.1]
    for radius in (16, 40, 80):
        for is_corrected in (False, True):
            scores = errors(md.ensrf, 10, radius, factors, cycles=500, sampling_correction=is_corrected)
            best = scores.mean(axis=1).argmin()
            name = "with sampling correction" if is_corrected else "without"
            print(f"EnSRF, 10 members, radius {radius}, {name}: {described(scores[best])}, times {factors[best]}")


if __name__ == "__main__":
    with cores(1):
        run_chosen([denkf, sampling_correction], sys.argv[1:])
