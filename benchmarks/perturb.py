"""The time of md.perturb on a global state, against white noise that SciPy smooths, which is wrong on a sphere."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

import mammoth_dask as md
from benchmarks.timing import best, cores

MEMBERS = 20
STEP = 1.0  # degrees
LEVELS = 20
VERTICAL = 3  # levels


def state():
    coords = {"level": np.arange(LEVELS), "lat": np.arange(-90 + STEP / 2, 90, STEP), "lon": np.arange(0, 360, STEP)}
    shape = [len(values) for values in coords.values()]
    return xr.DataArray(np.full(shape, 280, np.float32), coords)


def smoothed(field, cells):
    """Treat the cells as squares, and the poles as edges."""
    white = np.random.default_rng(0).standard_normal((MEMBERS, *field.shape), np.float32)
    widths = np.array([0, VERTICAL, cells, cells]) / 2**0.5
    noise = gaussian_filter(white, widths, mode=["nearest", "reflect", "reflect", "wrap"], truncate=3)
    noise -= noise.mean(axis=0)
    return field.values + noise / noise.std()


if __name__ == "__main__":
    field = state()
    for cells in (2, 10, 45):
        scale = {"horizontal": f"{cells * STEP} deg", "level": VERTICAL}
        with cores(1):
            (ours, theirs), _ = best(
                lambda scale=scale: md.perturb(field, 1, scale, MEMBERS).compute(),
                lambda cells=cells: smoothed(field, cells),
                repeat=2,
            )
        each = ours / (MEMBERS * field.size) * 1e9
        print(f"L of {cells} cells: {each:.0f} ns a value, {theirs / ours:.1f} times as fast as SciPy's filter")
