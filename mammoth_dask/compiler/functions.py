"""Checking a user's trigger or aggregate, and choosing the speed at which it runs."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from numba.extending import is_jitted

from ..kernels.compiled import Compiled, chosen_options
from ..kernels.literals import literal_names
from ..kernels.speeds import Batched, Plain, Speed, batched
from .identity import fingerprint
from .inspection import accepts, mentioned, returns_nothing
from .snapshot import snapshot
from .table import warn

_FORMS = {"trigger": "trigger(state, obs) or trigger(state, obs, reach)", "aggregate": "aggregate(transitions, state)"}
_SWAPPED = {"trigger": ("transitions", "obs"), "aggregate": ("state",)}


@dataclass(frozen=True)
class Function:
    speed: Speed
    token: str
    per_point: bool

    def __dask_tokenize__(self) -> str:
        return self.token


def prepare(function: Callable[..., Any], role: str) -> Function:
    if not callable(function):
        raise TypeError(f"{role}={function!r} must be a function: {_FORMS[role]}")
    inner = function.function if isinstance(function, batched) else function
    if isinstance(inner, partial) and is_jitted(inner.func):
        raise TypeError(f"{role} is a partial of a numba.njit function, which Numba cannot call: use a closure instead")
    plain = getattr(inner, "py_func", inner)
    per_point, token = _takes_reach(plain, role), fingerprint(function)
    if inspect.isfunction(plain) and returns_nothing(plain.__code__):
        warn(f"{role} returns nothing, so the state will not change: end it with return {{'name': value}}")
    inner = snapshot(inner)
    if isinstance(function, batched):
        if is_jitted(inner):
            raise TypeError(
                f"{role} is both batched and numba.njit: keep one, or call a Numba function on arrays "
                f"from inside the batched one"
            )
        return Function(Batched(inner), token, per_point)
    if not is_jitted(inner):
        return Function(Plain(inner), token, per_point)
    speed = Compiled(token, inner.py_func, mentioned(inner), literal_names(inner.py_func, role), chosen_options(inner))
    return Function(speed, token, per_point)


def _takes_reach(function: Callable[..., Any], role: str) -> bool:
    signature = inspect.signature(function)
    names = list(signature.parameters)
    per_point = role == "trigger" and names[2:3] == ["reach"]
    described = f"{role} is {getattr(function, '__name__', 'a function')}({', '.join(names)}); expected {_FORMS[role]}"
    if not accepts(signature, 2 + per_point):
        raise TypeError(described + ". A third parameter must be named 'reach'" * (role == "trigger"))
    if names[0] in _SWAPPED[role]:
        raise TypeError(f"{described}. Are the functions, or their parameters, swapped?")
    return per_point
