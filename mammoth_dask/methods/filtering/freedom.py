"""The output "dfs": the degrees of freedom for signal, which say how much the observations tell each point."""

import numpy as np

from ...simd.lanes import WIDTH, groups
from .half_gain import by_half_gain
from .local import Local
from .scratch import Scratch

FREEDOM = "degrees_of_freedom"
FREEDOM_ATTRS = {"long_name": "degrees of freedom for signal", "units": "1"}


def degrees_of_freedom(local: Local, scratch: Scratch) -> np.ndarray:
    """Return each point's Σ γ / (1 + γ), over the eigenvalues γ of SᵀS."""
    no_fields = np.zeros((groups(local.count), 0, 1, WIDTH))
    return by_half_gain(local._replace(weights=local.weights.copy()), no_fields, scratch, as_matrices=False)
