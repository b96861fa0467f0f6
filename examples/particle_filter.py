"""Write a local particle filter with `md.ensemble_filter`, and try it on a real ensemble.

Each point weighs the members by the nearby observations, and resamples them. The effective sample size, which
says how many members carry weight there, is returned as the variable "ess". The last member serves as the truth.

python examples/particle_filter.py ENSEMBLE.nc
"""

import sys

import numba
import numpy as np

import mammoth_dask as md


@numba.njit
def resample(local):
    size = local.perturbations.shape[1]
    departures = local.innovation.reshape(-1, 1) - local.perturbations  # each observation minus each member
    misfits = (local.weight / local.error**2) @ departures**2
    weights = np.exp(-0.5 * (misfits - misfits.min()))
    weights /= weights.sum()
    # Systematic resampling. Every point takes the same draws, so that neighbours tend to keep the same members.
    parents = np.searchsorted(np.cumsum(weights), (np.arange(size) + 0.5) / size)
    return {"transform": np.eye(size)[:, parents], "ess": 1 / (weights**2).sum()}


def rms(differences):
    return float((differences**2).mean() ** 0.5)


def main(path):
    ds = md.open_state(path)
    rng = np.random.default_rng(0)
    truth = ds.z.isel(number=-1, drop=True).compute()
    ensemble = ds.isel(number=slice(-1))
    observations = (truth + rng.normal(0, 100, truth.shape)).to_dataframe("value").sample(300, random_state=0)

    analysis = md.ensemble_filter(ensemble, observations, resample, radius="700 km", error=100, outputs={"ess": float})
    analysis = analysis.compute()

    before = rms(ensemble.z.mean("number") - truth)
    after = rms(analysis.z.mean("number") - truth)
    print(f"RMS error of the mean: {before:.0f} before, {after:.0f} after")
    print(f"Effective sample size: {analysis.ess.median():.0f} of {ensemble.sizes['number']} in the median")
    return before, after


if __name__ == "__main__":
    main(*sys.argv[1:])
