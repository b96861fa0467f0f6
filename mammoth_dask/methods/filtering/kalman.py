"""The ensemble transform of the Kalman filter, which the LETKF and the buddy check share."""

from dataclasses import dataclass

import numpy as np
from dask.system import CPU_COUNT

from ...functions.arguments import Fields
from ...kernels.block import PointState
from ...runtime.cluster import active_client
from ...simd import ahead
from .matrices import set_identity
from .members import pitch_of
from .scratch import Scratch
from .transform.forming import Scaled, new_workspace, scale
from .transform.matrix import transform_matrices
from .transform.paths import choose_paths
from .transform.precise import transform_precisely
from .transform.quadrature import OCTAVES, quadrature
from .transform.vectors import transform_lanes
from .weighing import BuiltIn, Local, padded


@dataclass(frozen=True)
class Kalman(BuiltIn):
    """The symmetric square root. It either updates perturbations in place or forms each point's matrix."""

    def update(self, local: Local, perturbations: np.ndarray, scratch: Scratch) -> None:
        _transform(local, perturbations, scratch, as_matrices=False)

    def matrices(self, local: Local, matrices: np.ndarray, scratch: Scratch) -> Fields:
        _transform(local, matrices, scratch, as_matrices=True)
        return {}


def expect_kernels() -> None:
    """Have the transform's kernels compiled on a second core, if this process turns out to need a compilation."""
    if CPU_COUNT > 1 and active_client() is None:
        ahead.expect(exercise_kernels, [scale, choose_paths, transform_lanes])


def exercise_kernels() -> None:
    """Transform two members at one point, which calls the kernels with the types that an analysis gives them."""
    point = np.zeros(1, np.int64)
    state = PointState(points=point, views={}, shape=(1,), slots=point, located_by=())
    fields = {"innovation": np.ones(1), "perturbations": np.array([[-1.0, 1.0]]), "error": np.ones(1)}
    local = Local(starts=np.arange(2), index=point, weights=np.ones(1), fields=fields, covered=point, state=state)
    scratch = Scratch()
    Kalman().update(local, scratch.lanes("new", 1, 1, pitch_of(2)), scratch)


def _transform(local: Local, out: np.ndarray, scratch: Scratch, as_matrices: bool) -> None:
    """Transform each point in the space of its observations or of the members, whichever is cheaper.

    Points with very precise observations take a slower, more accurate path.
    """
    fields = local.fields
    size = local.fields["perturbations"].shape[1]
    vectors = out.shape[1]
    innovations = np.array(fields["innovation"], float)
    errors = np.array(fields["error"], float)
    seen = padded(fields["perturbations"], scratch)
    scaled = Scaled(local.starts, local.index, local.weights, seen, innovations, size)
    bounds, sizes = scale(scaled, errors)  # for each point: a bound on its eigenvalues, and its number of observations
    room = scratch.once(new_workspace, size)
    few, many, precise = choose_paths(bounds, 2.0**OCTAVES, sizes, size, vectors, as_matrices)
    if as_matrices:  # `transform_matrices` fills its points whole
        set_identity(out if len(many) < local.count else out[-1:])
    if len(few):
        transform_lanes(scaled, quadrature(), few, bounds, sizes, True, out, room)
    if len(many) and as_matrices:
        transform_matrices(scaled, quadrature(), many, bounds, out, room)
    elif len(many):
        transform_lanes(scaled, quadrature(), many, bounds, sizes, False, out, room)
    if len(precise):
        transform_precisely(scaled, precise, out)
