"""The demo: a seeded storm, an ensemble that misplaces it, and an LETKF that puts it back."""

import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter

from .methods.filtering.letkf import letkf


class Storm(NamedTuple):
    """A made-up case: the true field, a forecast ensemble, and observations of the truth."""

    truth: xr.Dataset
    ensemble: xr.Dataset
    observations: pd.DataFrame


def storm(size: int = 200, members: int = 40, observations: int = 2000, seed: int = 0) -> Storm:
    """Make a low in sea-level pressure on a square 1,000 km wide, with an ensemble that misplaces it.

    Parameters
    ----------
    size : int
        The number of points along each side.
    members : int
        The size of the ensemble.
    observations : int
        The number of observations. Most crowd around the low, and each has an error of 1 hPa.
    seed : int
        The seed of the random numbers.

    Returns
    -------
    Storm
        A named tuple of `truth`, `ensemble` and `observations`.
    """
    rng = np.random.default_rng(seed)
    axis = np.linspace(0, 1000, size)

    def pressure(x: float, y: float, depth: float, width: float) -> np.ndarray:
        weather = gaussian_filter(rng.normal(size=(size, size)), size / 14, mode="wrap")
        low = depth * np.exp(-((axis - x) ** 2 + (axis[:, None] - y) ** 2) / (2 * width**2))
        return np.asarray(1012 - low + 1.5 * weather / weather.std())

    def dataset(dims: tuple[str, ...], values: np.ndarray) -> xr.Dataset:
        coordinates = {name: (name, axis, {"units": "km"}) for name in "yx"}
        return xr.Dataset({"pressure": (dims, values, {"units": "hPa"})}, coordinates)

    truth = dataset(("y", "x"), pressure(560, 540, 36, 95))
    guesses = rng.normal([470, 470, 30, 105], [65, 65, 5, 12], (members, 4))
    ensemble = dataset(("member", "y", "x"), np.stack([pressure(*guess) for guess in guesses]))
    crowded = rng.random((observations, 1)) < 0.7
    near = rng.normal([560, 540], 90, (observations, 2))
    anywhere = rng.uniform(0, 1000, (observations, 2))
    x, y = np.where(crowded, near, anywhere).clip(0, 1000).T
    values = truth.pressure.interp(x=("row", x), y=("row", y)).values + rng.normal(size=observations)
    return Storm(truth, ensemble, pd.DataFrame({"x": x, "y": y, "value": values, "error": 1.0}))


def main(picture: Path) -> None:
    """Run the demo: print the error before and after the analysis, and save a `picture` if matplotlib is installed."""
    truth, ensemble, observations = storm()
    members, rows, columns = ensemble.pressure.shape
    print(f"A storm on {rows} x {columns} points: {members} members, {len(observations):,} observations.")
    letkf(ensemble, observations[:50], radius="120 km").compute()  # so that compiling is not timed
    began = time.perf_counter()
    analysis = letkf(ensemble, observations, radius="120 km").compute()
    print(f"The LETKF took {time.perf_counter() - began:.2f} s.")
    before = _rms_error(ensemble, truth)
    after = _rms_error(analysis, truth)
    print(f"RMS error before: {before:.2f} hPa\nRMS error after:  {after:.2f} hPa")
    if find_spec("matplotlib"):
        fields = {
            f"Forecast: error {before:.2f} hPa": ensemble.mean("member"),
            f"Analysis: error {after:.2f} hPa": analysis.mean("member"),
        }
        _draw({"Truth and observations": truth} | fields, observations, picture)
        print(f"The picture is in {picture}.")
    else:
        print("Install matplotlib to get a picture too.")


def _rms_error(ensemble: xr.Dataset, truth: xr.Dataset) -> float:
    errors = ensemble.pressure.mean("member") - truth.pressure
    return float((errors**2).mean() ** 0.5)


def _draw(fields: dict[str, xr.Dataset], observations: pd.DataFrame, picture: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.7), layout="constrained")
    axes = figure.subplots(1, len(fields), sharey=True)
    for ax, (title, ds) in zip(axes, fields.items()):
        filled = ax.contourf(ds.x, ds.y, ds.pressure, np.arange(976, 1019, 3), cmap="YlGnBu_r", extend="both")
        ax.set(title=title, xlabel="km", aspect="equal")
    axes[0].plot(observations.x, observations.y, ".", color="#cc3311", markersize=2.4, markeredgewidth=0)
    axes[0].set_ylabel("km")
    figure.colorbar(filled, ax=axes, label="pressure (hPa)")
    figure.savefig(picture, dpi=100)
