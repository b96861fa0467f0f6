"""The ensemble smoother with multiple data assimilation: the LETKF, repeated around a user's model.

Begin at `steps.py`. `forward.py` runs the model and names a member that fails. What it returns becomes the rows' priors
in `arrays.py` or, if it is a state to observe, in `fields.py`, with the keywords that `fitting.py` leaves it.
`holding.py` computes the state between the steps.
"""

from .solver import esmda

__all__ = ["esmda"]
