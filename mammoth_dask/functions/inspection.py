"""Inspect a user's function: what it accepts, which names it uses, and what it reads and writes outside itself."""

import dis
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any

from numba.extending import is_jitted

from ..warning import PACKAGE

ATOMS = (str, int, float, bool, bytes, type(None))
_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), PACKAGE, "<frozen")
_WRITERS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear"}
_ADDERS = ("append", "appendleft", "extend")
_SPECIAL_METHODS = ("__del__", "__getstate__", "__reduce__", "__reduce_ex__", "__dask_tokenize__")
"""A class with one of these holds a resource, or has its own way to copy or hash an object."""


def is_users(value: CodeType | ModuleType | type) -> bool:
    """Tell whether this is the user's own code, which may be edited, and not an installed library's."""
    if isinstance(value, type):
        module = sys.modules.get(value.__module__)
        return value.__module__ == "__main__" or (module is not None and is_users(module))
    path = value.co_filename if isinstance(value, CodeType) else getattr(value, "__file__", None)
    return path is not None and not path.startswith(_LIBRARIES)


def is_plain_object(value: Any) -> bool:
    """Tell whether this is an object of a user's class that its attributes describe in full."""
    return is_plain_class(type(value))


def is_plain_class(kind: type) -> bool:
    if kind.__new__ is not object.__new__ or not is_users(kind):
        return False
    return not any(name in vars(base) for base in kind.__mro__[:-1] for name in _SPECIAL_METHODS)


def attributes_of(value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a plain object's attributes as two mappings: those in its `__dict__`, and those in its slots."""
    state: Any = object.__getstate__(value)
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    return attributes or {}, slots


def accepts(signature: inspect.Signature, count: int) -> bool:
    """Tell whether a function can be called with this many positional arguments."""
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@lru_cache(maxsize=1024)
def operands(code: CodeType, operation: str) -> tuple[str, ...]:
    """Return the names that the code, and the functions nested in it, use with one bytecode operation."""
    steps = (step for each in _nested(code) for step in dis.get_instructions(each))
    return tuple(dict.fromkeys(step.argval for step in steps if step.opname == operation))


def names_in(code: CodeType) -> tuple[str, ...]:
    """Return the names of all globals and attributes that the code uses."""
    return tuple(name for each in _nested(code) for name in each.co_names)


def writes(code: CodeType) -> bool:
    """Guess whether the code keeps a log or a count outside itself. The guess must never decide what it reads."""
    stores = any(operands(code, operation) for operation in ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR"))
    rebinds = operands(code, "STORE_GLOBAL") or set(operands(code, "STORE_DEREF")) & set(code.co_freevars)
    return stores or bool(rebinds) or not _WRITERS.isdisjoint(names_in(code))


def only_added_to(code: CodeType) -> set[str]:
    """Return the outer names that the code only appends to or extends, and so cannot read."""
    adding = set[str]()
    other = set[str]()
    for each in _nested(code):
        for step, after in pairwise(dis.get_instructions(each)):
            if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
                is_adding = after.opname in ("LOAD_ATTR", "LOAD_METHOD") and after.argval in _ADDERS
                (adding if is_adding else other).add(step.argval)
    return adding - other


def given_to_len(code: CodeType) -> list[str]:
    """Return the names that the code passes whole to `len`, and never assigns to."""
    steps = list(dis.get_instructions(code))
    stored = [step.argval for step in steps if step.opname.startswith(("STORE_FAST", "STORE_DEREF"))]
    assigned = {name for names in stored for name in ([names] if isinstance(names, str) else names)}
    return [
        argument.argval
        for function, argument, call in zip(steps, steps[1:], steps[2:])
        if (function.opname, function.argval) == ("LOAD_GLOBAL", "len")
        and argument.opname in ("LOAD_FAST", "LOAD_DEREF")
        and call.opname in ("PRECALL", "CALL")
        and argument.argval not in assigned
    ]


def returns_nothing(code: CodeType) -> bool:
    """Tell whether the code has a return, and every return gives None."""
    nothing = []
    for before, step in pairwise(dis.get_instructions(code)):
        if step.opname == "RETURN_CONST":  # since Python 3.12
            nothing.append(step.argval is None)
        elif step.opname == "RETURN_VALUE":
            nothing.append(before.opname == "LOAD_CONST" and before.argval is None and not step.is_jump_target)
    return bool(nothing) and all(nothing)


def surroundings(function: FunctionType) -> dict[str, Any]:
    """Return the values that a function takes from outside: its closure, and its globals if it is the user's."""
    code = function.__code__
    used = operands(code, "LOAD_GLOBAL") if is_users(code) else ()
    values = {name: function.__globals__[name] for name in used if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return values


def contents(module: ModuleType, names: Iterable[str]) -> dict[str, Any]:
    """Return a module's attributes of these names. Other packages' modules are left out, as imports can be circular."""
    found = {name: vars(module)[name] for name in names if name in vars(module)}
    prefix = module.__name__ + "."
    return {k: v for k, v in found.items() if not isinstance(v, ModuleType) or v.__name__.startswith(prefix)}


def mentioned(function: Any, seen: set[int] | None = None) -> frozenset[str]:
    """Return every name and string in the code of a Numba function, and of the functions that it calls."""
    seen = set() if seen is None else seen
    seen.add(id(function))
    plain = getattr(function, "py_func", function)
    names = {
        name for code in _nested(plain.__code__) for name in (*code.co_names, *code.co_consts) if isinstance(name, str)
    }
    used = list(surroundings(plain).values())
    for value in used:
        if isinstance(value, str):
            names.add(value)
        elif isinstance(value, ModuleType):
            used.extend(contents(value, names_in(plain.__code__)).values())
        elif (is_jitted(value) or isinstance(value, FunctionType)) and id(value) not in seen:
            names |= mentioned(value, seen)
    return frozenset(names)
