"""A user's operator or taper, run at its own speed from inside a built-in method."""

import inspect
from typing import Any

import numpy as np
from numba import njit
from numba.extending import is_jitted

from ..compiler.functions import Function, prepare
from ..compiler.inspection import accepts
from ..compiler.snapshot import snapshot
from ..kernels.records import Batch
from ..kernels.speeds import batched

_FORMS = {"operator": "operator(state, obs) or operator(state)", "taper": "taper(transitions, state)"}


def callback(function: Any, role: str) -> Function:
    """It returns a bare array, which is given a name so that the three speeds can stack it."""
    if not callable(function):
        raise TypeError(f"{role}={function!r} must be a function: {_FORMS[role]}")
    is_batched = isinstance(function, batched)
    inner = snapshot(function.function if is_batched else function)
    signature = inspect.signature(getattr(inner, "py_func", inner))
    takes_two = accepts(signature, 2)
    if not (takes_two or (role == "operator" and accepts(signature, 1))):
        raise TypeError(f"{role} takes ({', '.join(signature.parameters)}); expected {_FORMS[role]}")
    named = (lambda a, b: {"result": inner(a, b)}) if takes_two else lambda a, b: {"result": inner(a)}
    return prepare(batched(named) if is_batched else njit(named) if is_jitted(inner) else named, "trigger")


def call(function: Function, batch: Batch, shape: tuple[int, ...], why: str) -> np.ndarray:
    result = function.speed(batch).fields["result"]
    if result.shape[1:] != shape:
        raise ValueError(f"{batch.role} returned the shape {result.shape[1:]} for each entry; expected {shape}, {why}")
    return np.ascontiguousarray(result, float)
