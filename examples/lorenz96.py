"""Cycle both filters on the Lorenz-96 model, in the set-up for which DAPPER publishes its scores."""

import numpy as np
import xarray as xr

import mammoth_dask as md

SIZE = 40
MEMBERS = 7
FORCING = 8
STEP = 0.05
BURN_IN = 400


def advance(x, forcing=FORCING):
    """Take one step of the model, by the fourth-order Runge-Kutta method."""

    def slope(x):
        return (np.roll(x, -1, -1) - np.roll(x, 2, -1)) * np.roll(x, 1, -1) - x + forcing

    k1 = slope(x)
    k2 = slope(x + STEP / 2 * k1)
    k3 = slope(x + STEP / 2 * k2)
    k4 = slope(x + STEP * k3)
    return x + STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def trajectory(x, steps):
    """Return the state after each of the next steps."""
    states = []
    for _ in range(steps):
        x = advance(x)
        states.append(x)
    return states


def mean_error(analyses, truths, burn_in):
    """Return the RMS error of the ensemble's mean, averaged over the cycles after the first `burn_in`."""
    errors = []
    for ds, truth in zip(analyses, truths):
        differences = ds.u.values.mean(axis=0) - truth
        errors.append(np.sqrt(np.mean(differences**2)))
    return np.mean(errors[burn_in:])


def score(method, radius, factor, seed, cycles=1000):
    """Return the mean RMS error of the analyses after the burn-in. `factor` multiplies their perturbations."""
    rng = np.random.default_rng(seed)
    truth, *members = np.eye(SIZE)[0] + 0.001**0.5 * rng.normal(size=(MEMBERS + 1, SIZE))
    truths = trajectory(truth, cycles)
    sets = ({"x": np.arange(SIZE), "value": each + rng.normal(size=SIZE)} for each in truths)

    def forecast(ds):
        mean = ds.u.values.mean(axis=0)
        return ds.copy(data={"u": advance(mean + factor * (ds.u.values - mean))})

    def analysis(ds, observations):
        return method(ds, observations, radius=radius, periodic={"x": SIZE}, error=1)

    analyses = md.cycle(xr.Dataset({"u": (("member", "x"), members)}), sets, analysis, forecast)
    return mean_error(analyses, truths, burn_in=min(BURN_IN, cycles // 2))


if __name__ == "__main__":
    print(f"LETKF: {score(md.letkf, radius=14.56, factor=1.04, seed=0):.3f} (DAPPER: 0.22)")
    print(f"EnSRF: {score(md.ensrf, radius=21.84, factor=1.07, seed=0):.3f} (DAPPER: 0.23)")
