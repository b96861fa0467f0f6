"""The observations that reach each point of a batch, in the forms that the transforms take."""

from typing import NamedTuple

import numpy as np

from ...functions.arguments import Fields
from ...kernels.block import PointState
from ...simd.lanes import WIDTH, groups
from .scratch import Scratch
from .transform.forming import Scaled, scale


class Local(NamedTuple):
    """The local observations of a batch of points.

    An entry is one observation at one point. Point p has the entries `starts[p]:starts[p + 1]`, in the table's order.
    """

    starts: np.ndarray
    index: np.ndarray  # type: ignore[assignment]
    """Each entry's row in `fields`."""
    weights: np.ndarray
    """Each entry's localisation weight."""
    fields: Fields
    covered: np.ndarray
    """The numbers of the points that have at least one entry."""
    state: PointState
    """The state at the covered points."""
    depth: int = 0
    """How many fields each point updates directly, by which a transform may choose its way.

    It counts the surface fields that this batch lacks, since the choice must not depend on the batch.
    """

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of points, covered or not."""
        return len(self.starts) - 1


def padded(perturbations: np.ndarray, scratch: Scratch) -> np.ndarray:
    """Return a copy of the perturbations, with each row padded by zeros to a whole number of vectors.

    Consecutive batches often have the same transitions, and then share one copy.
    """
    count, size = perturbations.shape
    copy = scratch.lanes("padded", count, groups(size)).reshape(count, groups(size) * WIDTH)
    if scratch.padded_from is not perturbations:
        copy[:, :size] = perturbations
        copy[:, size:] = 0
        scratch.padded_from = perturbations
    return copy


def scaled_rows(local: Local, scratch: Scratch) -> tuple[Scaled, np.ndarray, np.ndarray]:
    """Return S and δ, and for each point a bound on its eigenvalues and its number of rows.

    This overwrites `local.weights`.
    """
    fields = local.fields
    innovations = np.array(fields["innovation"], float)
    seen = padded(fields["perturbations"], scratch)
    scaled = Scaled(local.starts, local.index, local.weights, seen, innovations, fields["perturbations"].shape[1])
    bounds, sizes = scale(scaled, np.array(fields["error"], float))
    return scaled, bounds, sizes
