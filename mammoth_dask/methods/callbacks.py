"""Calling a user's operator or taper, at its own speed, from inside a built-in method."""

import numpy as np

from ..compiler.functions import Function
from ..kernels.records import Batch


def call(function: Function, batch: Batch, shape: tuple[int, ...], why: str) -> np.ndarray:
    """What the function returns for a batch, as float64. Each entry must have `shape`, for the reason `why`."""
    fields, silent, _ = function.speed(batch._replace(arguments=batch.arguments[: function.arguments]))
    if fields.keys() != {batch.role} or any(mask.any() for mask in silent.values()):
        came = f"the names {list(fields)}" if fields.keys() - {batch.role} else "None"
        raise TypeError(f"{batch.role} returned {came}; expected a number or an array of numbers: {why}")
    if (result := fields[batch.role]).shape[1:] != shape and _without_ones(result.shape[1:]) != shape:
        raise ValueError(f"{batch.role} returned the shape {result.shape[1:]} for each entry; expected {shape}, {why}")
    return np.ascontiguousarray(result, float).reshape(len(result), *shape)


def _without_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The state can have a dimension of length one, such as a time, which the result then has too."""
    return tuple(size for size in shape if size != 1)
