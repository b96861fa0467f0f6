"""Move a field, such as a mask or the pressure, from its own horizontal grid to another."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.spatial import cKDTree

from .meshes import unit_vectors
from .sphere import Place

_TIE = 1.2
"""Points up to this many times as far as the nearest count too: an edge lies between two cells."""


class Move(NamedTuple):
    """An interpolation between two grids. Each target point takes the mean of its nearest source points.

    `source` and `target` are the grids' dimensions. `nearest` has up to four source points for each target point, and
    `used` marks those that count.
    """

    source: tuple[Hashable, ...]
    target: dict[Hashable, int]
    nearest: np.ndarray
    used: np.ndarray

    @classmethod
    def between(cls, source: Place, target: Place, spans: Sequence[Sequence[Hashable]]) -> "Move":
        """Find the nearest points. `spans` has the horizontal dimensions of the source and of the target."""
        (points, _), (wanted, sizes) = (_points(*each) for each in zip((source, target), spans))
        placed = np.flatnonzero(np.isfinite(points).all(axis=1))
        distance, found = cKDTree(points[placed]).query(np.nan_to_num(wanted), range(1, min(4, len(placed)) + 1))
        return cls(tuple(spans[0]), sizes, placed[found], distance <= _TIE * distance[:, :1])

    def __call__(self, values: xr.Variable) -> xr.Variable:
        values = values.transpose(..., *self.source)
        others = values.dims[: values.ndim - len(self.source)]
        flat = values.values.reshape(*values.shape[: len(others)], -1)
        sums, counts = np.zeros((2, *flat.shape[:-1], len(self.nearest)))
        for nearest, used in zip(self.nearest.T, self.used.T):
            taken = flat[..., nearest]
            known = used & np.isfinite(taken)
            sums = sums + np.where(known, taken, 0)
            counts = counts + known
        with np.errstate(invalid="ignore"):
            means = np.reshape(sums / counts, (*flat.shape[:-1], *self.target.values()))
        return xr.Variable((*others, *self.target), means, values.attrs)


def _points(place: Place, span: Sequence[Hashable]) -> tuple[np.ndarray, dict[Hashable, int]]:
    """Return a grid's points as unit vectors, and its sizes. A moving nest is taken at its first time."""
    angles = [each.degrees for each in place[:2]]
    angles = [each.isel({dim: 0 for dim in each.dims if dim not in span}) for each in angles]
    sizes = {dim: size for dim in span for each in angles if (size := each.sizes.get(dim))}
    return unit_vectors(*(each.set_dims(sizes).values.ravel() for each in angles)).T, sizes
