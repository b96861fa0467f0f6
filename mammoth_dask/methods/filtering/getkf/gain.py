"""The step *weigh* of the GETKF: from the local observations of some columns to their weights."""

from typing import NamedTuple

import numpy as np

from ....kernels.work import cumulative
from ....simd.lanes import WIDTH, zeros
from ..local import Local
from ..scratch import Scratch
from ..transform.quadrature import OCTAVES, quadrature
from .products import add_product
from .rotating import orthogonalise
from .solving import Rows, Workspace, solve_columns

MODULATED = "modulated"
"""The field of a transition that holds the perturbations of its modulated priors, one mode after another."""

_MOST_SHARED = 2048
"""The most rows whose products are held at once for more than a group of columns."""


class Gains(NamedTuple):
    """What the GETKF makes of the observations of some columns."""

    weights: np.ndarray
    """For each column, the matrix that gives its increments from its modulated perturbations, padded with zeros."""
    freedom: np.ndarray
    """Each column's degrees of freedom for signal."""


def padded_length(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def gains_of(local: Local, scratch: Scratch) -> Gains:
    """Solve for each column. The weights lie in `scratch`, and last until the next call."""
    rows = _scaled_rows(local)
    shape = (local.count, padded_length(rows.modulated), padded_length(rows.size))
    weights = scratch.lanes("weights", *shape[:2], shape[2] // WIDTH).reshape(shape)
    weights[...] = 0
    gains = Gains(weights, np.zeros(local.count))

    counts = np.diff(rows.starts)
    with np.errstate(over="ignore", invalid="ignore"):
        squares = (rows.values[:, : shape[1]] ** 2).sum(axis=1)
        traces = np.bincount(_points_of(rows.starts), rows.roots**2 * squares[rows.index], minlength=local.count)
    bounds = 1.0 + traces

    # A column's path depends on its own rows alone, so that its neighbours cannot change its bits.
    is_ordinary = bounds < 2.0**OCTAVES
    few = np.flatnonzero(is_ordinary & (counts > 0) & (counts <= rows.modulated))
    many = np.flatnonzero(is_ordinary & (counts > rows.modulated))
    if len(few):
        _among_rows(rows, few, bounds, gains, scratch)
    if len(many):
        work = _workspace(rows.modulated, rows.size, scratch)
        solve_columns(rows, np.empty((0, 0)), quadrature(), many, bounds, work, *gains)
    for point in np.flatnonzero(~is_ordinary).tolist():
        _precisely(rows, point, gains)
    return gains


def _points_of(starts: np.ndarray) -> np.ndarray:
    """Return the column of each entry."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def _scaled_rows(local: Local) -> Rows:
    """Keep the entries that have a weight, and divide the rows that they need by √(N - 1) times the error."""
    has_weight = local.weights > 0
    needed, index = np.unique(local.index[has_weight], return_inverse=True)
    starts = cumulative(has_weight)[local.starts]

    fields = local.fields
    size = fields["perturbations"].shape[1]
    modulated = fields[MODULATED].shape[1]
    offset = padded_length(modulated)
    values = zeros(len(needed), (offset + padded_length(1 + size)) // WIDTH)
    values = values.reshape(len(needed), values.shape[1] * WIDTH)
    values[:, :modulated] = fields[MODULATED][needed]
    values[:, offset] = fields["innovation"][needed]
    values[:, offset + 1 : offset + 1 + size] = fields["perturbations"][needed]
    values[~values[:, :modulated].any(axis=1)] = 0  # without spread a row says nothing, however small its error
    values /= np.sqrt(size - 1) * fields["error"][needed, None]
    return Rows(starts, index.astype(np.int64), np.sqrt(local.weights[has_weight]), values, size, modulated)


def _among_rows(rows: Rows, points: np.ndarray, bounds: np.ndarray, gains: Gains, scratch: Scratch) -> None:
    """Solve in the space of the observations. Neighbours share most rows, so those are multiplied once for all."""
    counts = np.diff(rows.starts)[points]
    is_chosen = np.isin(_points_of(rows.starts), points)
    needed = np.unique(rows.index[is_chosen])
    is_wasteful = len(needed) > _MOST_SHARED or len(needed) ** 2 > 2 * (counts**2).sum()
    if is_wasteful and len(points) > WIDTH and len(needed) > 8 * WIDTH:
        half = padded_length(len(points) // 2)
        _among_rows(rows, points[:half], bounds, gains, scratch)
        _among_rows(rows, points[half:], bounds, gains, scratch)
        return

    own = rows._replace(index=np.searchsorted(needed, rows.index), values=rows.values[needed])
    width = padded_length(len(needed))
    transposed = scratch.lanes("transposed", rows.modulated, width // WIDTH).reshape(rows.modulated, width)
    transposed[:, : len(needed)] = own.values[:, : rows.modulated].T
    transposed[:, len(needed) :] = 0
    gram = scratch.lanes("gram", width, width // WIDTH).reshape(width, width)
    gram[...] = 0
    add_product(gram, transposed, 1, width, transposed, len(needed), rows.modulated, width)

    work = _workspace(int(counts.max()), rows.size, scratch)
    solve_columns(own, gram, quadrature(), points[np.argsort(counts, kind="stable")], bounds, work, *gains)


def _workspace(order: int, size: int, scratch: Scratch) -> Workspace:
    terms = 1 + quadrature().shifts.shape[1]
    return Workspace(
        a=scratch.lanes("matrix", (order + 1) * (padded_length(order) + 1)),
        sides=scratch.lanes("sides", size // 4 + 1, 4 * order),
        factors=scratch.lanes("factors", 2 * terms * order),
        rule=scratch.lanes("rule", 4, terms),
        vectors=scratch.lanes("vectors", 3, 4 * order + 1),
    )


def _precisely(rows: Rows, point: int, gains: Gains) -> None:
    """Solve for a column whose observations are so precise that forming SSᵀ would lose too many digits."""
    entries = slice(rows.starts[point], rows.starts[point + 1])
    scaled = rows.roots[entries, None] * rows.values[rows.index[entries]]
    lengths = abs(scaled[:, : rows.modulated]).max(axis=1)
    scaled = scaled[np.argsort(-lengths, kind="stable")]  # the longest first, which keeps the short ones accurate
    offset = padded_length(rows.modulated)
    longest = lengths.max()
    scaled[:, :offset] /= longest

    singular = orthogonalise(scaled, rows.modulated)
    kept = np.flatnonzero(singular)
    right = scaled[kept, : rows.modulated] / singular[kept, None]
    sides = scaled[kept, offset : offset + 1 + rows.size]
    singular = longest * singular[kept, None]

    root = np.hypot(1, singular)
    share = singular / root
    solved = share * (sides[:, :1] / root - sides[:, 1:] / (1 + root))
    gains.weights[point, : rows.modulated, : rows.size] = np.einsum("ki,kj->ij", right, solved)
    gains.freedom[point] = (share**2).sum()
