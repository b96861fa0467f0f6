"""The ensemble transform of the Kalman filter, which the LETKF and the buddy check share."""

from dataclasses import dataclass

import numpy as np

from ...functions.arguments import Fields
from .local import Local, scaled_rows
from .matrices import set_identity
from .scratch import Scratch
from .transform.forming import new_workspace
from .transform.matrix import transform_matrices
from .transform.paths import choose_paths, most_for_root
from .transform.precise import transform_precisely
from .transform.quadrature import OCTAVES, quadrature
from .transform.vectors import transform_lanes
from .weighing import BuiltIn


@dataclass(frozen=True)
class Kalman(BuiltIn):
    """The symmetric square root. It either updates perturbations in place or forms each point's matrix."""

    def update(self, local: Local, perturbations: np.ndarray, scratch: Scratch) -> None:
        _transform(local, perturbations, scratch, as_matrices=False)

    def matrices(self, local: Local, matrices: np.ndarray, scratch: Scratch) -> Fields:
        _transform(local, matrices, scratch, as_matrices=True)
        return {}


def _transform(local: Local, out: np.ndarray, scratch: Scratch, as_matrices: bool) -> None:
    """Transform each point in the space of its observations or of the members, whichever is cheaper.

    Points with very precise observations take a slower, more accurate path.
    """
    scaled, bounds, sizes = scaled_rows(local, scratch)
    room = scratch.once(new_workspace, scaled.size)
    most = most_for_root(scaled.size, scaled.size if as_matrices else local.depth, as_matrices)
    few, many, precise = choose_paths(bounds, 2.0**OCTAVES, sizes, most)
    if as_matrices:  # `transform_matrices` fills its points whole
        set_identity(out if len(many) < local.count else out[-1:])
    if len(few):
        transform_lanes(scaled, quadrature(), few, bounds, sizes, True, out, room)
    if len(many) and as_matrices:
        transform_matrices(scaled, quadrature(), many, bounds, out, room)
    elif len(many):
        transform_lanes(scaled, quadrature(), many, bounds, sizes, False, out, room)
    if len(precise):
        transform_precisely(scaled, precise, out, False, np.zeros(local.count))
