"""The vertical localisation of the GETKF, as the leading modes of a correlation between the levels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....grids.axes import Spatial
from ....grids.grids import Grids
from ..tapers import gaspari_cohn
from .gain import padded_length
from .rotating import orthogonalise

_TIE = 1e-9
"""Eigenvalues that differ by less than this share are equal, so that neither mode leads the other."""


class Column(NamedTuple):
    """Where a variable lies in the vertical."""

    dim: str | None
    """The dimension of its levels, or None if it lies at the surface."""
    positions: np.ndarray
    """The domain's mean of each level's coordinate. NaN marks a level that has none."""
    doubt: str = ""
    """Why its place is unknown, if it is."""


@dataclass(frozen=True)
class Modes:
    """The modes at the distinct levels of all variables."""

    columns: Mapping[str, Column]
    positions: np.ndarray
    """Those levels, in ascending order."""
    values: np.ndarray
    """A row for each level, and a column for each mode."""

    @classmethod
    def of(cls, grids: Grids, names: Sequence[str], share: float) -> "Modes":
        """Find the modes for these variables. `grids` are those of the whole radius."""
        axes = vertical_axes(grids, names)
        columns = _columns(grids, axes)
        positions = np.unique(np.concatenate([column.positions for column in columns.values()]))
        positions = positions[np.isfinite(positions)]
        axis = next(iter(axes.values()))
        if not len(positions):
            raise ValueError(
                f"the coordinate {axis.name!r} of ds holds no finite number: give it the levels' positions"
            )
        return cls(columns, positions, leading_modes(_correlation(positions, axis), share))

    @property
    def count(self) -> int:
        return self.values.shape[1]

    @property
    def variances(self) -> np.ndarray:
        """The share of each level's variance that the modulated ensemble has."""
        return np.asarray((self.values**2).sum(axis=1))

    def at_levels(self, name: str) -> np.ndarray:
        """Return the modes at a variable's own levels. They are zero at a level that has no position."""
        own = self.columns[name].positions
        has_position = np.isfinite(own)
        values = np.zeros((len(own), self.count))
        values[has_position] = self.values[np.searchsorted(self.positions, own[has_position])]
        return values

    def described(self) -> str:
        """Say, for the plan, how many modes there are, and what leaving out the others does to the variance."""
        variances = self.variances
        return (
            f"{self.count} of {len(self.positions)}, which give the levels {variances.min():.0%} to "
            f"{variances.max():.0%} of their variance"
        )


def vertical_axes(grids: Grids, names: Sequence[str]) -> dict[str, Spatial]:
    """Return the vertical axis of each of these variables that has one, those of the main grid first."""
    axes = {}
    for group in grids.split(names):
        for name in group:
            frame = grids.frame_of(name)
            if frame and frame.axes[-1].kind == "vertical":
                axes[name] = frame.axes[-1]
    return axes


def _columns(grids: Grids, axes: Mapping[str, Spatial]) -> dict[str, Column]:
    """Place each variable. Those that are staggered only in the horizontal share the main grid's levels."""
    profiles: dict[tuple[str, str], np.ndarray] = {}
    columns = {}
    for name, axis in axes.items():
        assert axis.levels
        (dim,) = axis.span
        key = (axis.levels.name, dim)
        if key not in profiles:
            profiles[key] = _mean_profile(axis)
        if dim in grids.ds.variables[name].dims:
            columns[name] = Column(dim, profiles[key])
        else:
            level, doubt = grids.meaning.surface(axis.levels, dim)
            columns[name] = Column(None, profiles[key][[level]], doubt)
    return columns


def _mean_profile(axis: Spatial) -> np.ndarray:
    """Return each level's mean coordinate. It is summed in one order, whatever the layout in memory.

    A value that two levels of a column share is no position but a filler, such as 0 or -999 on land, and is left out.
    """
    levels = axis.values.transpose(axis.span[0], ...).values
    fillers = np.unique(levels[1:][levels[1:] == levels[:-1]])
    means = []
    for level in levels:
        known = np.asarray(level[np.isfinite(level)], float)
        is_filler = np.isin(known, fillers)
        if not is_filler.all():  # the surface itself may lie at 0
            known = known[~is_filler]
        means.append(known.mean() if len(known) else math.nan)
    return np.array(means)


def _correlation(positions: np.ndarray, axis: Spatial) -> np.ndarray:
    if axis.log and positions[0] <= 0:
        raise ValueError(f"{axis.name!r} has the value {positions[0]:g}: scale heights need a positive pressure")
    along = np.log(positions) if axis.log else positions
    distances = abs(along[:, None] - along)
    if axis.period < math.inf:
        distances = np.minimum(distances, axis.period - distances)
    scaled = np.minimum(distances / axis.radius, 1.0)
    return np.reshape(gaspari_cohn(scaled.ravel()), scaled.shape)


def _eigenpairs(correlation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positive eigenvalues from the largest down, and their vectors as columns."""
    size = len(correlation)
    rows = np.zeros((size, padded_length(size)))
    rows[:, :size] = correlation
    values = orthogonalise(rows, size)
    kept = np.argsort(-values, kind="stable")[: np.count_nonzero(values)]
    vectors = rows[kept, :size].T / values[kept]

    # On a ring, a radius of over half its length gives some negative eigenvalues.
    is_positive = (np.einsum("ij,jk->ik", correlation, vectors) * vectors).sum(axis=0) > 0
    return values[kept][is_positive], vectors[:, is_positive]


def leading_modes(correlation: np.ndarray, share: float) -> np.ndarray:
    """Return the fewest leading modes that hold this share of the trace, scaled to all of it.

    Examples
    --------
    >>> leading_modes(np.array([[1.0, 0.9], [0.9, 1.0]]), share=0.9)
    array([[1.],
           [1.]])
    """
    values, vectors = _eigenpairs(correlation)
    last = min(int(np.searchsorted(np.cumsum(values), share * values.sum())), len(values) - 1)
    values = values[values >= values[last] * (1 - _TIE)]
    modes = vectors[:, : len(values)] * np.sqrt(values * len(correlation) / values.sum())

    # A mode's sign matters to a nonlinear operator, so it is fixed: its first large entry is positive.
    first_large = (abs(modes) > 0.6 * abs(modes).max(axis=0)).argmax(axis=0)
    return np.asarray(modes * np.sign(modes[first_large, np.arange(len(values))]))
