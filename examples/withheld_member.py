"""Call one member of a real ensemble the truth, observe it, and let the LETKF move the others towards it.

python examples/withheld_member.py ENSEMBLE.nc [VARIABLE]
"""

import sys

import numpy as np

import mammoth_dask as md


def rms(differences):
    return float((differences**2).mean() ** 0.5)


def main(path, variable="z"):
    ds = md.open_state(path)
    truth = ds[variable].isel(number=-1, drop=True).compute()
    ensemble = ds.isel(number=slice(-1))
    rng = np.random.default_rng(0)
    error = 0.2 * float(ensemble[variable].std("number").mean())

    # The observations are a grid in which NaN means "not observed". Each level and time is analysed separately.
    noisy = truth + rng.normal(0, error, truth.shape)
    observations = noisy.where(rng.random(truth.shape) < 0.2)

    analysis = md.letkf(ensemble, observations, variable=variable, error=error, radius="1000 km")
    before = rms(ensemble[variable].mean("number") - truth)
    after = rms(analysis[variable].mean("number") - truth)
    print(f"RMS error of the mean of {variable}: {before:.4g} before, {after:.4g} after")
    return before, after


if __name__ == "__main__":
    main(*sys.argv[1:])
