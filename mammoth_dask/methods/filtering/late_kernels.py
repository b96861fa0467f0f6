"""The kernels that an LETKF needs last, which a second process compiles while the first is busy with the others.

They are about half of its compilation. This module imports little, so that the second process starts soon.
"""

import numpy as np

from ...simd.lanes import WIDTH, zeros
from . import updating
from .transform.forming import Scaled, new_workspace
from .transform.quadrature import quadrature
from .transform.vectors import transform_lanes

KERNELS = (transform_lanes, updating.replace)
_MEMBERS = 2


def exercise() -> None:
    """Call each kernel on no points, with the types that an analysis gives it."""
    no_integers = np.zeros(0, np.int64)
    no_numbers = np.zeros(0)
    no_members = np.zeros((0, 1, _MEMBERS, WIDTH))

    scaled = Scaled(np.zeros(1, np.int64), no_integers, no_numbers, np.zeros((0, WIDTH)), no_numbers, _MEMBERS)
    workspace = new_workspace(_MEMBERS)
    transform_lanes(scaled, quadrature(), no_integers, no_numbers, no_integers, True, no_members, workspace)

    adjustments = updating.Adjustments(
        factors=no_numbers, rtps=0.0, rtpp=0.0, lowest=no_numbers, highest=no_numbers, largest=np.zeros(WIDTH)
    )
    updating.replace(no_members, _MEMBERS, no_members, adjustments, zeros(1, _MEMBERS))
