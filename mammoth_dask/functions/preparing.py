"""Check a user's function, and choose the speed at which it runs."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import CodeType
from typing import Any

from numba.extending import is_jitted

from .arguments import NO_SEQUENCE
from .capture import snapshot
from .compiled import Compiled, chosen_options
from .fingerprint import fingerprint
from .inspection import accepts, given_to_len, is_users, mentioned, returns_nothing, used_as_sequences
from .literals import literal_names
from .mixing import Trials
from .plain import Plain
from .speeds import Batched, Speed, batched

_FORMS = {
    "trigger": "trigger(state, obs) or trigger(state, obs, reach)",
    "aggregate": "aggregate(transitions, state)",
    "operator": "operator(state, obs) or operator(state)",
    "taper": "taper(transitions, state)",
    "transform": "transform(local)",
}
_ARGUMENTS = {"trigger": (2,), "aggregate": (2,), "operator": (2, 1), "taper": (2,), "transform": (1,)}
_SWAPPED = {"trigger": ("transitions", "obs"), "aggregate": ("state",)}
"""The names of a first parameter that belong to another function, or to the second."""
_RESULTS = {"trigger": "{'name': value}", "aggregate": "{'name': value}", "transform": "and the matrix"}


@dataclass(frozen=True)
class Function:
    """A function that is ready to be called for batches, with the `token` that names it in Dask's keys."""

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


def check_function(function: Callable[..., Any], role: str) -> int:
    """Refuse a function that does not fit its role. Return the number of arguments that it is called with."""
    if not callable(function):
        raise TypeError(f"{role}={function!r:.60} must be a function: {_FORMS[role]}")
    is_batched = isinstance(function, batched)
    inner = function.function if isinstance(function, batched) else function
    _refuse_numba_misuse(inner, is_batched, role)

    plain = getattr(inner, "py_func", inner)
    arguments = _count_arguments(plain, role)
    if inspect.isfunction(plain):
        _refuse_len(plain.__code__, arguments, role)
        _refuse_loops(plain.__code__, arguments, role)
        _refuse_missing_return(plain.__code__, role)
    return arguments


def prepare(function: Callable[..., Any], role: str) -> Function:
    """Check a user's function, and return a snapshot of it that can be called for a batch."""
    arguments = check_function(function, role)
    inner = function.function if isinstance(function, batched) else function
    token = fingerprint(function)
    copy = snapshot(inner)
    if isinstance(function, batched):
        return Function(Batched(copy, Trials()), token, arguments)
    if not is_jitted(copy):
        return Function(Plain(copy), token, arguments)
    speed = Compiled(
        token,
        function=copy.py_func,
        mentioned=mentioned(copy),
        literal=literal_names(copy.py_func, role),
        options=chosen_options(copy),
    )
    return Function(speed, token, arguments, steady=True)


def _refuse_numba_misuse(function: Callable[..., Any], is_batched: bool, role: str) -> None:
    if isinstance(function, partial) and is_jitted(function.func) and role in _RESULTS:
        raise TypeError(f"{role} is a partial of a numba.njit function, which Numba cannot call: use a closure instead")
    if is_batched and is_jitted(function):
        raise TypeError(
            f"{role} is both batched and numba.njit: keep one, or call a Numba function on arrays "
            f"from inside the batched one"
        )


def _refuse_missing_return(code: CodeType, role: str) -> None:
    """Refuse a function that forgets to return its result. A lambda cannot forget, so its None is meant."""
    if role in _RESULTS and code.co_name != "<lambda>" and returns_nothing(code):
        raise TypeError(
            f"{role} returns nothing, so the state would not change: end it with return {_RESULTS[role]}. "
            f"Changing its arguments has no effect"
        )


def _refuse_len(code: CodeType, arguments: int, role: str) -> None:
    """Refuse `len(transitions)` and the like. Under Numba it would not fail, but give the number of fields."""
    for name in given_to_len(code):
        if name in code.co_varnames[:arguments]:
            raise TypeError(
                f"{role} calls len({name}), but {name} holds several named arrays and has no length of its own. Take "
                f"the length of one of them: len(transitions.distance) counts the transitions that reach a point. "
                f"In a batched function, use numpy.diff(transitions.starts)"
            )


def _refuse_loops(code: CodeType, arguments: int, role: str) -> None:
    """Refuse `for t in transitions` and the like. Under Numba it might not fail, but go through the fields."""
    parameters = code.co_varnames[: min(arguments, code.co_argcount)]
    for name in used_as_sequences(code):
        if name in parameters:
            raise TypeError(f"{role} takes {name} for a sequence, but {name} {NO_SEQUENCE}")


def may_read(function: Any, name: str) -> bool:
    """Tell whether a user's function may read a field: its code names it, or cannot be inspected."""
    while isinstance(function, batched | partial):
        function = function.function if isinstance(function, batched) else function.func
    if is_jitted(function) or (inspect.isfunction(function) and is_users(function.__code__)):
        return name in mentioned(function)
    return True


def _count_arguments(function: Callable[..., Any], role: str) -> int:
    """Return the number of arguments to call a function with. Refuse one whose parameters do not fit its role."""
    signature = inspect.signature(function)
    names = list(signature.parameters)
    takes_reach = role == "trigger" and names[2:3] == ["reach"]
    counts = (3,) if takes_reach else _ARGUMENTS[role]
    accepted = [count for count in counts if accepts(signature, count)]

    described = f"{role} is {getattr(function, '__name__', 'a function')}({', '.join(names)}); expected {_FORMS[role]}"
    if not accepted and role == "trigger":
        raise TypeError(f"{described}. A third parameter must be named 'reach'")
    if not accepted:
        raise TypeError(described)
    if names[0] in _SWAPPED.get(role, ()):
        raise TypeError(f"{described}. Are the functions, or their parameters, swapped?")
    return accepted[0]
