"""Move a field, such as a mask or the pressure, from its own horizontal grid to another."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.spatial import cKDTree

from .angles import unit_vectors
from .place import Place

_TIE = 1.2
"""Points up to this many times as far as the nearest count too: an edge lies between two cells."""
_MOST_NEIGHBOURS = 4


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
    def between(
        cls, source: Place, source_dims: Sequence[Hashable], target: Place, target_dims: Sequence[Hashable]
    ) -> "Move":
        """Find the nearest points between two grids that have these horizontal dimensions."""
        points = _points(source, source_dims)
        placed = np.flatnonzero(np.isfinite(points).all(axis=1))
        wanted = np.nan_to_num(_points(target, target_dims))

        ranks = range(1, min(_MOST_NEIGHBOURS, len(placed)) + 1)
        distance, found = cKDTree(points[placed]).query(wanted, ranks)
        used = distance <= _TIE * distance[:, :1]
        return cls(tuple(source_dims), _sizes(target, target_dims), nearest=placed[found], used=used)

    def __call__(self, values: xr.Variable) -> xr.Variable:
        values = values.transpose(..., *self.source)
        other_dims = values.dims[: values.ndim - len(self.source)]
        other_shape = values.shape[: len(other_dims)]
        flat = values.values.reshape(*other_shape, -1)

        sums = np.zeros((*other_shape, len(self.nearest)))
        counts = np.zeros_like(sums)
        for nearest, used in zip(self.nearest.T, self.used.T):
            taken = flat[..., nearest]
            is_known = used & np.isfinite(taken)
            sums += np.where(is_known, taken, 0)
            counts[is_known] += 1

        with np.errstate(invalid="ignore"):
            means = np.reshape(sums / counts, (*other_shape, *self.target.values()))
        return xr.Variable((*other_dims, *self.target), means, values.attrs)


def _sizes(place: Place, dims: Sequence[Hashable]) -> dict[Hashable, int]:
    sizes = {**place.latitude.values.sizes, **place.longitude.values.sizes}
    return {dim: sizes[dim] for dim in dims}


def _points(place: Place, dims: Sequence[Hashable]) -> np.ndarray:
    """Return a grid's points as rows of unit vectors. A moving nest is taken at its first time."""
    flat = []
    for angle in place.angles:
        first = angle.degrees.isel({dim: 0 for dim in angle.values.dims if dim not in dims})
        flat.append(first.set_dims(_sizes(place, dims)).values.ravel())
    return unit_vectors(*flat).T
