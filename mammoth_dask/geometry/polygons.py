"""The cells of a curvilinear grid or a mesh, as polygons, and which of them holds each observation.

A ray runs from the observation towards larger y, or to the North Pole. It crosses the outline of a polygon that holds
the observation an odd number of times. Two cells compute the same crossing for the side that they share, so an
observation on it lies in exactly one: that of which it is the lower or the western side.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from .unlocked import cached_property

_TRIED = (1, 8, 64, 512)
"""The numbers of nearest cells that are tried, in turn, for the observations that are still in none."""
_PAIRS = 2**16
"""The most pairs of an observation and a cell that are tested at once."""


@dataclass(frozen=True)
class Polygons:
    """Cells by their corners in order, with a row for each. A cell with fewer corners repeats its last.

    On a sphere, y and x are latitude and longitude. A side is then a great circle, unless it follows a parallel.
    """

    y: np.ndarray
    x: np.ndarray
    points: np.ndarray
    """The flat index of each cell's point."""
    is_spherical: bool

    @classmethod
    def of(cls, y: np.ndarray, x: np.ndarray, is_spherical: bool) -> "Polygons":
        """Return the polygons of corners in which NaN pads the rows. A cell without a first corner is left out."""
        is_given = np.isfinite(y) & np.isfinite(x)
        points = np.flatnonzero(is_given[:, 0])
        latest = np.maximum.accumulate(np.where(is_given, np.arange(y.shape[1]), 0), axis=1)[points]
        return cls(y[points[:, None], latest], x[points[:, None], latest], points, is_spherical)

    def _in_space(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        if not self.is_spherical:
            return np.stack([y, x], axis=-1)
        y, x = np.radians([y, x])
        return np.stack([np.cos(y) * np.cos(x), np.cos(y) * np.sin(x), np.sin(y)], axis=-1)

    @cached_property
    def _search(self) -> tuple[cKDTree, np.ndarray]:
        """A tree of the cells' middles, and how far from its middle each cell reaches."""
        corners = self._in_space(self.y, self.x)
        middles = corners.mean(axis=1)
        sizes = 1.5 * np.linalg.norm(corners - middles[:, None], axis=2).max(axis=1)  # sides bulge on a sphere
        return cKDTree(middles, balanced_tree=False, compact_nodes=False), sizes

    def holding(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the point whose cell holds each observation, or -1. Of cells that overlap, the nearest wins."""
        found = np.full(len(y), -1)
        undecided = np.arange(len(y))
        for count in _TRIED:
            parts = np.array_split(undecided, len(undecided) * count // _PAIRS + 1)
            undecided = np.concatenate([self._try(count, y, x, rows, found) for rows in parts])
        return found

    def _try(self, count: int, y: np.ndarray, x: np.ndarray, rows: np.ndarray, found: np.ndarray) -> np.ndarray:
        """Fill in `found` for the rows that lie in one of their nearest cells. Return those that a further may hold."""
        tree, sizes = self._search
        ranks = list(range(1, count + 1))
        distance, cells = tree.query(self._in_space(y[rows], x[rows]), ranks, distance_upper_bound=sizes.max())
        is_near = distance <= sizes.take(cells, mode="clip")

        paired = rows[np.nonzero(is_near)[0]]
        holds = np.zeros(cells.shape, bool)
        holds[is_near] = self._hold(cells[is_near], y[paired, None], x[paired, None])
        is_held = holds.any(axis=1)
        found[rows[is_held]] = self.points[cells[is_held, holds[is_held].argmax(axis=1)]]
        return np.asarray(rows[~is_held & np.isfinite(distance[:, -1])])

    def _hold(self, cells: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Tell whether each of the cells holds the observation that it is paired with."""
        start_y = self.y[cells]
        start_x = self.x[cells] - x
        if self.is_spherical:
            start_x -= 360 * np.round(start_x / 360)
            y = np.minimum(y, 90 - 1e-9)  # the ray needs a length
        end_y = np.roll(start_y, -1, axis=1)
        end_x = np.roll(start_x, -1, axis=1)
        widths = end_x - start_x

        # Take each side from its left end, whichever way the outline runs.
        left_y, left = np.where(widths > 0, [start_y, start_x], [end_y, end_x])
        right_y, right = np.where(widths > 0, [end_y, end_x], [start_y, start_x])
        is_crossed = (left <= 0) & (right > 0)
        with np.errstate(invalid="ignore", divide="ignore"):
            heights = (_on_great_circle if self.is_spherical else _on_line)(left_y, left, right_y, right)
        heights = np.where((left_y == right_y) | (left == 0), left_y, heights)

        crossings = is_crossed & (heights > y)
        if not self.is_spherical:
            return np.asarray(crossings.sum(axis=1) % 2 == 1)
        is_opposite = abs(widths) > 180  # such a side crosses the meridian beyond the pole
        has_north_pole = (is_opposite.sum(axis=1) % 2 == 1) & (start_y.mean(axis=1) > 0)
        return np.asarray(((crossings & ~is_opposite).sum(axis=1) % 2 == 1) != has_north_pole)


def _on_line(left_y: np.ndarray, left: np.ndarray, right_y: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the y at which each side has the x zero."""
    return np.asarray((left_y * right - right_y * left) / (right - left))


def _on_great_circle(left_y: np.ndarray, left: np.ndarray, right_y: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the latitude at which each side has the longitude zero."""
    left_y, left, right_y, right = np.radians([left_y, left, right_y, right])
    slope = (np.tan(left_y) * np.sin(right) - np.tan(right_y) * np.sin(left)) / np.sin(right - left)
    return np.asarray(np.degrees(np.arctan(slope)))
