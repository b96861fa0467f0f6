"""Find which fields of its first argument a user's function can read, where its code settles that."""

import dis
import inspect
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import Any

from .inspection import surroundings
from .speeds import batched

_INTROSPECTION = {"locals", "vars", "eval", "exec", "_getframe", "currentframe"}
_DEEPEST = 8
_PLAIN_LOADS = ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_CONST", "LOAD_DEREF")


def names_read(function: Any, depth: int = 0) -> frozenset[str] | None:
    """Return the fields that a function takes from its first argument, as in `state.t` or `state["t"]`.

    A call such as `helper(state)` is followed. Return None if it uses that argument in any other way.
    """
    if isinstance(function, batched):
        function = function.function
    function = getattr(function, "py_func", function)
    if not inspect.isfunction(function) or not function.__code__.co_argcount or depth > _DEEPEST:
        return None
    code = function.__code__
    first = code.co_varnames[0]
    if first in code.co_cellvars or _INTROSPECTION.intersection(code.co_names):
        return None

    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    names: set[str] = set()
    for number, (step, following) in enumerate(pairwise(steps)):
        used = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if "FAST" not in step.opname or first not in used:
            continue
        if "STORE" in step.opname or first in used[:-1]:
            return None

        found = None
        if following.opname == "LOAD_ATTR":
            found = frozenset([following.argval])
        elif any(map(_is_subscript, steps[number + 2 : number + 3])):
            key = _loaded(following, function)
            found = frozenset([key]) if isinstance(key, str) else None
        elif _is_first_argument(steps, number):
            loads = [each for each in steps[max(number - 2, 0) : number] if each.opname != "PUSH_NULL"]
            found = names_read(_loaded(loads[-1], function), depth + 1)
        if found is None:
            return None
        names |= found
    return frozenset(names)


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or (step.opname == "BINARY_OP" and step.argrepr == "[]")


def _is_first_argument(steps: Sequence[dis.Instruction], number: int) -> bool:
    """Tell whether a step loads the first argument of a call such as `f(state)` or `f(state, obs)`."""
    before = steps[max(number - 2, 0) : number]
    opens_a_call = any(each.opname == "PUSH_NULL" for each in before) or "NULL" in steps[number - 1].argrepr
    if not opens_a_call or steps[number].is_jump_target or isinstance(steps[number].argval, tuple):
        return False
    others = list(takewhile(lambda each: each.opname in _PLAIN_LOADS, steps[number + 1 :]))
    call = steps[number + 1 + len(others)]
    return call.opname in ("PRECALL", "CALL") and call.arg == 1 + len(others)


def _loaded(step: dis.Instruction, function: Any) -> Any:
    """Return what an instruction loads, if that is a constant or a name that the function never assigns."""
    if step.opname == "LOAD_CONST":
        return step.argval
    if step.opname not in ("LOAD_DEREF", "LOAD_GLOBAL") or step.argval in function.__code__.co_cellvars:
        return None
    if any(each.opname in ("STORE_DEREF", "STORE_GLOBAL") for each in dis.get_instructions(function)):
        return None
    return surroundings(function).get(step.argval)
