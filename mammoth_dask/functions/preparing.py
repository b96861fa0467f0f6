"""Checking a user's function, and choosing the speed at which it runs."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import CodeType
from typing import Any

from numba.extending import is_jitted

from ..warning import warn
from .capture import snapshot
from .compiled import Compiled, chosen_options
from .fingerprint import fingerprint
from .inspection import accepts, given_to_len, mentioned, returns_nothing
from .literals import literal_names
from .speeds import Batched, Plain, Speed, batched

_FORMS = {
    "trigger": "trigger(state, obs) or trigger(state, obs, reach)",
    "aggregate": "aggregate(transitions, state)",
    "operator": "operator(state, obs) or operator(state)",
    "taper": "taper(transitions, state)",
    "transform": "transform(local)",
}
_ARGUMENTS = {"trigger": (2,), "aggregate": (2,), "operator": (2, 1), "taper": (2,), "transform": (1,)}
_SWAPPED = {"trigger": ("transitions", "obs"), "aggregate": ("state",)}
_RESULTS = {"trigger": "{'name': value}", "aggregate": "{'name': value}", "transform": "and the matrix"}


@dataclass(frozen=True)
class Function:
    speed: Speed
    token: str
    arguments: int = 2
    steady: bool = False
    """Whether its time follows the amount of its input, so that a task can run it in large batches."""

    @property
    def per_point(self) -> bool:
        """Whether it is a trigger that takes `reach`."""
        return self.arguments == 3

    def __dask_tokenize__(self) -> str:
        return self.token


def vectorised(trigger: Callable[..., Any]) -> Function:
    """Wrap a batched trigger of the package's own, which needs no checks and no snapshot."""
    return Function(Batched(trigger), fingerprint(trigger), steady=True)


def prepare(function: Callable[..., Any], role: str) -> Function:
    """Check a user's function, and return a snapshot of it that can be called for a batch."""
    if not callable(function):
        raise TypeError(f"{role}={function!r:.60} must be a function: {_FORMS[role]}")
    inner = function.function if isinstance(function, batched) else function
    if isinstance(inner, partial) and is_jitted(inner.func) and role in _RESULTS:
        raise TypeError(f"{role} is a partial of a numba.njit function, which Numba cannot call: use a closure instead")
    plain = getattr(inner, "py_func", inner)
    arguments = _count_arguments(plain, role)
    token = fingerprint(function)
    if inspect.isfunction(plain):
        _refuse_len(plain.__code__, arguments, role)
    if role in _RESULTS and inspect.isfunction(plain) and returns_nothing(plain.__code__):
        warn(f"{role} returns nothing, so the state will not change: end it with return {_RESULTS[role]}")
    inner, logs = snapshot(inner)
    if isinstance(function, batched):
        if is_jitted(inner):
            raise TypeError(
                f"{role} is both batched and numba.njit: keep one, or call a Numba function on arrays "
                f"from inside the batched one"
            )
        return Function(Batched(inner, logs), token, arguments)
    if not is_jitted(inner):
        return Function(Plain(inner, logs), token, arguments)
    speed = Compiled(token, inner.py_func, mentioned(inner), literal_names(inner.py_func, role), chosen_options(inner))
    return Function(speed, token, arguments, steady=True)


def _refuse_len(code: CodeType, arguments: int, role: str) -> None:
    """Refuse `len(transitions)` and the like. Under Numba it would not fail, but give the number of fields."""
    for name in given_to_len(code):
        if name in code.co_varnames[:arguments]:
            raise TypeError(
                f"{role} calls len({name}), but {name} holds several named arrays and has no length of its own. Take "
                f"the length of one of them: len(transitions.distance) counts the transitions that reach a point. "
                f"In a batched function, use numpy.diff(transitions.starts)"
            )


def _count_arguments(function: Callable[..., Any], role: str) -> int:
    signature = inspect.signature(function)
    names = list(signature.parameters)
    counts = (3,) if role == "trigger" and names[2:3] == ["reach"] else _ARGUMENTS[role]
    described = f"{role} is {getattr(function, '__name__', 'a function')}({', '.join(names)}); expected {_FORMS[role]}"
    accepted = [count for count in counts if accepts(signature, count)]
    if not accepted:
        raise TypeError(described + ". A third parameter must be named 'reach'" * (role == "trigger"))
    if names[0] in _SWAPPED.get(role, ()):
        raise TypeError(f"{described}. Are the functions, or their parameters, swapped?")
    return accepted[0]
