"""Run the DEnKF's arithmetic on a batch of points. The degrees of freedom of any filter come from it too."""

import numpy as np

from .local import Local, scaled_rows
from .matrices import set_identity
from .scratch import Scratch
from .transform.forming import new_workspace
from .transform.inverse import new_rows, transform_by_inverse
from .transform.paths import choose_paths, most_for_inverse
from .transform.precise import transform_precisely
from .transform.quadrature import OCTAVES


def by_half_gain(local: Local, out: np.ndarray, scratch: Scratch, as_matrices: bool) -> np.ndarray:
    """Update the perturbations in `out`, or store the matrices there. Return each point's degrees of freedom.

    Each point is done in the space of its observations or of the members, whichever is cheaper. Points with very
    precise observations take a slower, more accurate path. This overwrites `local.weights`.
    """
    scaled, bounds, sizes = scaled_rows(local, scratch)
    work = scratch.once(new_workspace, scaled.size)
    room = scratch.once(new_rows, scaled.size)
    most = most_for_inverse(scaled.size, local.depth, as_matrices)
    few, many, precise = choose_paths(bounds, 2.0**OCTAVES, sizes, most)
    if as_matrices:  # the points of the first two ways are filled whole
        set_identity(out if len(few) + len(many) < local.count else out[-1:])

    freedom = np.zeros(local.count)
    if len(few):
        transform_by_inverse(scaled, few, sizes, True, as_matrices, out, freedom, work, room)
    if len(many):
        transform_by_inverse(scaled, many, sizes, False, as_matrices, out, freedom, work, room)
    if len(precise):
        transform_precisely(scaled, precise, out, True, freedom)
    return freedom
