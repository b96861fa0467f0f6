"""Inspect a user's function: what it accepts, which names it uses, and what it reads outside itself."""

import dis
import gc
import inspect
import sys
import sysconfig
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import distributions
from itertools import pairwise
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from numba.extending import is_jitted

from ..warning import PACKAGE

ATOMS = (str, int, float, bool, bytes, type(None))
_LIBRARIES = (sysconfig.get_path("stdlib"), PACKAGE, "<frozen")
_MOST_STEPS = 6
_MOST_PARTS = 1000
"""How deep and how wide a library's object is searched for the user's code."""
_LOADS = ("LOAD_FAST", "LOAD_DEREF")
_ADDERS = ("append", "appendleft", "extend")
_SPECIAL_METHODS = ("__del__", "__getstate__", "__reduce__", "__reduce_ex__", "__dask_tokenize__")
"""A class with one of these holds a resource, or has its own way to copy or hash an object."""


def is_users(value: CodeType | ModuleType | type) -> bool:
    """Tell whether this is the user's own code, which may be edited, and not an installed library's."""
    if isinstance(value, type):
        module = sys.modules.get(value.__module__)
        return value.__module__ == "__main__" or (module is not None and is_users(module))
    path = value.co_filename if isinstance(value, CodeType) else getattr(value, "__file__", None)
    return path is not None and not _is_installed(path)


@lru_cache(maxsize=4096)
def _is_installed(path: str) -> bool:
    """Tell whether a file belongs to Python, to this package, or to a library that was installed anywhere."""
    if path.startswith(_LIBRARIES):
        return True
    file = Path(path)
    if not {"site-packages", "dist-packages"}.isdisjoint(file.parts):
        return True
    return any(inner.name in _installed_in(inner.parent) for inner in (file, *file.parents))


@lru_cache(maxsize=256)
def _installed_in(folder: Path) -> frozenset[str]:
    """Return the files and folders that an installer has put into a folder, as `pip install --target` does."""
    names = set[str]()
    for distribution in distributions(path=[str(folder)]):
        if distribution.read_text("RECORD"):  # a project's own egg-info has none
            names.update(file.parts[0] for file in distribution.files or ())
    return frozenset(names)


def is_plain_object(value: Any) -> bool:
    """Tell whether this is an object of a user's class that its attributes describe in full."""
    kind = type(value)
    if kind.__new__ is not object.__new__ or not is_users(kind):
        return False
    return not any(name in vars(base) for base in kind.__mro__[:-1] for name in _SPECIAL_METHODS)


def attributes_of(value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a plain object's attributes as two mappings: those in its `__dict__`, and those in its slots."""
    state: Any = object.__getstate__(value)
    if not isinstance(state, tuple):
        return state or {}, {}
    attributes, slots = state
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


def words_in(code: CodeType) -> set[str]:
    """Return every name and every string in the code, since `getattr` and `state["t"]` take names as strings."""
    words = set(names_in(code))
    for each in _nested(code):
        words.update(constant for constant in each.co_consts if isinstance(constant, str))
    return words


def wrapped_by(wrapper: Any) -> list[Any]:
    """Return the user's functions and objects that a library's object holds, as `numpy.vectorize` holds one.

    A callable or a mapping may keep them some way down. Of other objects, such as queues, only the attributes count.
    """
    found = []
    seen = {id(wrapper)}
    holders = [wrapper]
    for _ in range(_MOST_STEPS if callable(wrapper) or isinstance(wrapper, Mapping) else 1):
        parts = [part for holder in holders for part in _parts(holder)[:_MOST_PARTS]]
        holders = []
        for part in parts[:_MOST_PARTS]:
            if id(part) in seen:
                continue
            seen.add(id(part))
            is_users_function = isinstance(part, FunctionType) and is_users(part.__code__)
            if is_users_function or is_plain_object(part):
                found.append(part)
            else:
                holders.append(part)
    return found


def _parts(value: Any) -> list[Any]:
    """Return what an object holds of its own. What modules, classes and a function's globals hold is everybody's."""
    if isinstance(value, FunctionType):
        return [*(value.__closure__ or ()), *vars(value).values()]
    if isinstance(value, type | ModuleType | FrameType):
        return []
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        attributes = {}
    return [*attributes.values(), *(part for part in gc.get_referents(value) if part is not attributes)]


def only_added_to(code: CodeType) -> set[str]:
    """Return the outer names that the code only appends to or extends, and so cannot read."""
    added_to = set[str]()
    read = set[str]()
    for each in _nested(code):
        for step, after in pairwise(dis.get_instructions(each)):
            if step.opname not in ("LOAD_GLOBAL", "LOAD_DEREF"):
                continue
            if after.opname in ("LOAD_ATTR", "LOAD_METHOD") and after.argval in _ADDERS:
                added_to.add(step.argval)
            else:
                read.add(step.argval)
    return added_to - read


def _unassigned(names: Iterable[str], steps: Iterable[dis.Instruction]) -> list[str]:
    """Return those of the names that no step assigns to."""
    assigned = set[str]()
    for step in steps:
        if step.opname.startswith(("STORE_FAST", "STORE_DEREF")):
            # Since Python 3.13, one step may have two names.
            assigned.update([step.argval] if isinstance(step.argval, str) else step.argval)
    return [name for name in names if name not in assigned]


def given_to_len(code: CodeType, functions: Container[str] = ("len",)) -> list[str]:
    """Return the names that the code passes whole to `len`, or to other `functions`, and never assigns to."""
    steps = list(dis.get_instructions(code))
    names = []
    for function, argument, call in zip(steps, steps[1:], steps[2:]):
        is_wanted = function.opname == "LOAD_GLOBAL" and function.argval in functions
        if is_wanted and argument.opname in _LOADS and call.opname in ("PRECALL", "CALL"):
            names.append(argument.argval)
    return _unassigned(names, steps)


def used_as_sequences(code: CodeType) -> list[str]:
    """Return the names that the code loops over or indexes by a number, and never assigns to."""
    steps = list(dis.get_instructions(code))
    names = given_to_len(code, ("enumerate", "iter", "list", "max", "min", "sorted", "sum"))
    for load, first, second in zip(steps, steps[1:], steps[2:]):
        is_numbered = first.opname == "LOAD_CONST" and isinstance(first.argval, int)
        is_indexed = is_numbered and second.opname == "BINARY_SUBSCR"
        if load.opname in _LOADS and (is_indexed or first.opname in ("GET_ITER", "UNPACK_SEQUENCE")):
            names.append(load.argval)
    return _unassigned(names, steps)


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
    found = {}
    for name in names:
        if name not in vars(module):
            continue
        value = vars(module)[name]
        if not isinstance(value, ModuleType) or value.__name__.startswith(module.__name__ + "."):
            found[name] = value
    return found


def mentioned(function: Any, seen: set[int] | None = None) -> frozenset[str]:
    """Return every name and string in the code of a Numba function, and of the functions that it calls."""
    if seen is None:
        seen = set()
    seen.add(id(function))
    plain = getattr(function, "py_func", function)
    names = words_in(plain.__code__)

    used = list(surroundings(plain).values())
    for value in used:  # it grows by the members of modules
        if isinstance(value, str):
            names.add(value)
        elif isinstance(value, ModuleType):
            used.extend(contents(value, names_in(plain.__code__)).values())
        elif (is_jitted(value) or isinstance(value, FunctionType)) and id(value) not in seen:
            names |= mentioned(value, seen)
    return frozenset(names)
