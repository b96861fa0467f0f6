"""Call a user's operator or taper from inside a built-in method, whether it is plain, njit or batched."""

import numpy as np

from .arguments import Batch
from .preparing import Function


def call(function: Function, batch: Batch, shape: tuple[int, ...], why: str) -> np.ndarray:
    """Call the function on a batch and return its results as float64.

    The result for each entry must have `shape`. If it has not, the error gives `why` as the reason.
    """
    outcome = function.speed(batch._replace(arguments=batch.arguments[: function.arguments]))
    fields = outcome.fields
    if fields.keys() != {batch.role} or any(mask.any() for mask in outcome.dropped.values()):
        came = f"the names {list(fields)}" if fields.keys() - {batch.role} else "None"
        raise TypeError(f"{batch.role} returned {came}; expected a number or an array of numbers: {why}")

    result = fields[batch.role]
    if _without_ones(result.shape[1:]) != _without_ones(shape):
        raise ValueError(f"{batch.role} returned the shape {result.shape[1:]} for each entry; expected {shape}, {why}")
    return np.ascontiguousarray(result, float).reshape(len(result), *shape)


def _without_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Drop the dimensions of length one, such as a single time, that a result can inherit from the state."""
    return tuple(size for size in shape if size != 1)
