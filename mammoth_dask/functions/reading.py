"""Find which fields of its first argument a user's function can read, where its code settles that."""

import dis
import inspect
from itertools import pairwise
from typing import Any

from .inspection import surroundings
from .speeds import batched

_INTROSPECTION = {"locals", "vars", "eval", "exec", "_getframe", "currentframe"}


def names_read(function: Any) -> frozenset[str] | None:
    """Return the fields that a function takes from its first argument, as in `state.t` or `state["t"]`.

    Return None if it uses that argument in any other way, such as by handing it to another function.
    """
    if isinstance(function, batched):
        function = function.function
    function = getattr(function, "py_func", function)
    if not inspect.isfunction(function) or not function.__code__.co_argcount:
        return None
    code = function.__code__
    first = code.co_varnames[0]
    if first in code.co_cellvars or _INTROSPECTION.intersection(code.co_names):
        return None

    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    names = set()
    for number, (step, following) in enumerate(pairwise(steps)):
        used = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if "FAST" not in step.opname or first not in used:
            continue
        if "STORE" in step.opname or first in used[:-1]:
            return None
        name = following.argval if following.opname == "LOAD_ATTR" else None
        if number + 2 < len(steps) and _is_subscript(steps[number + 2]):
            name = name or _text(following, function)
        if name is None:
            return None
        names.add(name)
    return frozenset(names)


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or (step.opname == "BINARY_OP" and step.argrepr == "[]")


def _text(step: dis.Instruction, function: Any) -> str | None:
    """Return the text that an instruction loads, if that is a constant or a name that the function never assigns."""
    value = None
    if step.opname == "LOAD_CONST":
        value = step.argval
    elif step.opname in ("LOAD_DEREF", "LOAD_GLOBAL") and step.argval not in function.__code__.co_cellvars:
        stores = (each for each in dis.get_instructions(function) if each.opname in ("STORE_DEREF", "STORE_GLOBAL"))
        value = None if any(stores) else surroundings(function).get(step.argval)
    return value if isinstance(value, str) else None
