"""Cycle both filters on the Lorenz-96 model, in the set-up for which DAPPER publishes its scores."""

import numpy as np
import xarray as xr

import mammoth_dask as md

SIZE, MEMBERS, FORCING, STEP, BURN_IN = 40, 7, 8, 0.05, 400


def advance(x, forcing=FORCING):
    """Take one step of the model, by the fourth-order Runge-Kutta method."""

    def slope(x):
        return (np.roll(x, -1, -1) - np.roll(x, 2, -1)) * np.roll(x, 1, -1) - x + forcing

    k1 = slope(x)
    k2 = slope(x + STEP / 2 * k1)
    k3 = slope(x + STEP / 2 * k2)
    return x + STEP / 6 * (k1 + 2 * k2 + 2 * k3 + slope(x + STEP * k3))


def score(method, radius, factor, seed, cycles=1000):
    """Return the mean RMS error of the analyses after the burn-in. `factor` multiplies their perturbations."""
    rng = np.random.default_rng(seed)
    truth, *members = np.eye(SIZE)[0] + 0.001**0.5 * rng.normal(size=(MEMBERS + 1, SIZE))
    truths = [truth := advance(truth) for _ in range(cycles)]
    sets = ({"x": np.arange(SIZE), "value": each + rng.normal(size=SIZE)} for each in truths)

    def forecast(ds):
        mean = ds.u.values.mean(axis=0)
        return ds.copy(data={"u": advance(mean + factor * (ds.u.values - mean))})

    def analysis(ds, observations):
        return method(ds, observations, radius=radius, periodic={"x": SIZE}, error=1)

    analyses = md.cycle(xr.Dataset({"u": (("member", "x"), members)}), sets, analysis, forecast)
    errors = [np.sqrt(np.mean((ds.u.values.mean(axis=0) - each) ** 2)) for ds, each in zip(analyses, truths)]
    return np.mean(errors[min(BURN_IN, cycles // 2) :])


if __name__ == "__main__":
    print(f"LETKF: {score(md.letkf, 14.56, 1.04, seed=0):.3f} (DAPPER: 0.22)")
    print(f"EnSRF: {score(md.ensrf, 21.84, 1.07, seed=0):.3f} (DAPPER: 0.23)")
