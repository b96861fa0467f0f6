"""What a user's function is: a snapshot of it, and a hash of its code, its closure and the globals that it uses.

Dask's `tokenize` knows a function of a module only by name, so it misses an edit and a reload.
"""

import dis
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import _lru_cache_wrapper, lru_cache, partial
from importlib import import_module
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import xxhash
from dask.tokenize import tokenize
from numba.extending import is_jitted

from ..kernels.compiled import chosen_options, safely
from ..kernels.speeds import batched
from ..version import __version__

_PACKAGE = str(Path(__file__).parents[1]) + os.sep
_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), _PACKAGE)
_WRITERS = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "remove"}


def _is_library(path: str | None) -> bool:
    return path is None or path.startswith(_LIBRARIES) or path.startswith("<frozen")


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@lru_cache(maxsize=1024)
def _operands(code: CodeType, operation: str) -> tuple[str, ...]:
    steps = (step for each in _nested(code) for step in dis.get_instructions(each))
    return tuple(dict.fromkeys(step.argval for step in steps if step.opname == operation))


def _surroundings(function: FunctionType) -> dict[str, Any]:
    """The values that a function takes from outside: its closure and, unless it is a library's, its globals."""
    code = function.__code__
    used = () if _is_library(code.co_filename) else _operands(code, "LOAD_GLOBAL")
    values = {name: function.__globals__[name] for name in used if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return values


def _imported(code: CodeType) -> dict[str, ModuleType]:
    """The user's own modules that a function imports in its body."""
    modules = {}
    for name in () if _is_library(code.co_filename) else _operands(code, "IMPORT_NAME"):
        with suppress(ImportError, ValueError):  # it may be only on the workers, or relative
            modules[f"import {name}"] = import_module(name)
    return modules


def fingerprint(function: Any, *, logs: bool = True) -> str:
    """Without `logs`, containers that a function appears to write to are left out."""
    return xxhash.xxh3_128_hexdigest(repr(_describe(function, {}, (), logs)).encode())


def _names(code: CodeType) -> tuple[str, ...]:
    return tuple(name for each in _nested(code) for name in each.co_names)


def _writes(code: CodeType) -> bool:
    """Whether it may keep a log or a count in something that it was given."""
    stores = any(_operands(code, operation) for operation in ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR"))
    return stores or not _WRITERS.isdisjoint(_names(code))


def _describe(value: Any, seen: dict[int, int], attributes: tuple[str, ...], logs: bool) -> Any:
    """A stand-in whose `repr` says all of the value. Of a user's module it takes the `attributes` that code names."""
    if type(value) in (str, int, float, bool, bytes, type(None)):
        return value
    if isinstance(value, FunctionType | type):
        if id(value) in seen:
            return seen[id(value)]
        seen[id(value)] = len(seen)

    def describe(part: Any) -> Any:
        return _describe(part, seen, attributes, logs)

    if is_jitted(value):
        return "jitted", repr(chosen_options(value)), describe(value.py_func)
    match value:
        case FunctionType() if value.__code__.co_filename.startswith(_PACKAGE) and not value.__closure__:
            return value.__module__, value.__qualname__, __version__
        case FunctionType():
            attributes = _names(value.__code__)
            skipped = (list, set, dict) if not logs and _writes(value.__code__) else ()
            used = {name: each for name, each in _surroundings(value).items() if not isinstance(each, skipped)}
            used |= _imported(value.__code__)
            own = {name: each for name, each in vars(value).items() if name in attributes}
            return describe((value.__code__, value.__defaults__, value.__kwdefaults__, used | own))
        case CodeType():
            constants = [describe(each) if isinstance(each, CodeType) else _constant(each) for each in value.co_consts]
            return value.co_code, value.co_names, value.co_varnames, value.co_exceptiontable, constants
        case batched():
            return "batched", describe(value.function)
        case partial():
            return describe((value.func, value.args, value.keywords))
        case MethodType():
            return describe((value.__func__, value.__self__))
        case staticmethod() | classmethod():
            return describe(value.__func__)
        case property():
            return describe(value.fget)
        case ModuleType() if not _is_library(getattr(value, "__file__", None)):
            named = {name: vars(value)[name] for name in attributes if name in vars(value)}
            return value.__name__, describe({k: v for k, v in named.items() if not isinstance(v, ModuleType)})
        case ModuleType():
            return value.__name__
        case type() if _is_users(value):
            members = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith("_")}
            members = {k: v for k, v in members.items() if not hasattr(v, "__set__") or isinstance(v, property)}
            return value.__qualname__, getattr(value, "_fields", ()), describe((members, value.__bases__))
        case _lru_cache_wrapper():
            return describe(value.__wrapped__)
        case dict() if type(value) is dict:
            return [(repr(key), describe(each)) for key, each in value.items()]
        case list() | tuple() if type(value) in (list, tuple):
            return type(value).__name__, [describe(each) for each in value]
    return tokenize(value), _is_users(type(value)) and describe(type(value))


def _constant(value: Any) -> str:
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)


def _is_users(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return kind.__module__ == "__main__" or not _is_library(getattr(module, "__file__", None))


def snapshot(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """A copy of a function that keeps the globals and closure it has now, since it runs later and elsewhere.

    A copy is pickled by value, so workers need not import the user's module, nor hold its latest edit.
    """
    copies = {} if copies is None else copies
    if id(value) in copies:
        return copies[id(value)]
    inner: Any = value.func if isinstance(value, partial) else value
    function = inner.py_func if is_jitted(inner) else inner
    if not isinstance(function, FunctionType):
        return value
    code = function.__code__
    # What a function writes to stays the author's own, who expects to see the change. Numba can write to none of it.
    reads_only = not _is_library(code.co_filename) and (is_jitted(value) or not _writes(code))
    keep = partial(_frozen, names=_names(code), copies=copies) if reads_only else partial(snapshot, copies=copies)
    if isinstance(value, partial):
        keywords = {name: keep(each) for name, each in value.keywords.items()}
        return partial(snapshot(value.func, copies), *map(keep, value.args), **keywords)
    rebinds = _operands(code, "STORE_GLOBAL") or set(_operands(code, "STORE_DEREF")) & set(code.co_freevars)
    if rebinds or _is_library(code.co_filename) or (vars(function) and _writes(code)):
        return value
    scope = {name: function.__globals__.get(name) for name in ("__name__", "__builtins__", "__package__", "__file__")}
    cells = {name: CellType() for name in code.co_freevars}
    copy = FunctionType(code, scope, function.__name__, function.__defaults__, tuple(cells.values()))
    copies[id(value)] = safely(copy, chosen_options(value)) if is_jitted(value) else copy
    copy.__defaults__ = function.__defaults__ and tuple(map(keep, function.__defaults__))
    copy.__kwdefaults__ = {name: keep(each) for name, each in (function.__kwdefaults__ or {}).items()}
    copy.__qualname__ = function.__qualname__
    vars(copy).update({name: keep(each) for name, each in vars(function).items()})
    for name, used in _surroundings(function).items():
        if name in cells:
            cells[name].cell_contents = keep(used)
        else:
            scope[name] = keep(used)
    return copies[id(value)]


def _frozen(value: Any, names: tuple[str, ...], copies: dict[int, Any]) -> Any:
    """A copy of data that could change before the function runs. Of a user's module it takes the `names`."""
    inner = partial(_frozen, names=names, copies=copies)
    if isinstance(value, np.ndarray):
        return value.copy() if value.flags.writeable else value
    if type(value) is dict and value:  # an empty container is there to be filled
        return {key: inner(each) for key, each in value.items()}
    if type(value) in (list, tuple) and value:
        return type(value)(map(inner, value))
    if type(value) is SimpleNamespace:
        return SimpleNamespace(**inner(vars(value)))
    if isinstance(value, ModuleType) and not _is_library(getattr(value, "__file__", None)):
        # Under another name, so that it is pickled by value.
        module = ModuleType(f"{value.__name__}_snapshot")
        named = {name: vars(value)[name] for name in names if name in vars(value)}
        vars(module).update({k: v if isinstance(v, ModuleType) else inner(v) for k, v in named.items()})
        vars(module).update(__file__=value.__file__, __getattr__=partial(_attribute_of, value.__name__))
        return module
    return snapshot(value, copies)


def _attribute_of(module: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(import_module(module), name)


def mentioned(function: Any, seen: set[int] | None = None) -> frozenset[str]:
    """Every name and string in the code of a Numba function and of the Numba functions that it calls."""
    seen = set() if seen is None else seen
    seen.add(id(function))
    plain = getattr(function, "py_func", function)
    names = {
        name for code in _nested(plain.__code__) for name in (*code.co_names, *code.co_consts) if isinstance(name, str)
    }
    used = list(_surroundings(plain).values())
    used += [
        vars(module)[name] for module in used if isinstance(module, ModuleType) for name in names & vars(module).keys()
    ]
    for value in used:
        if isinstance(value, str):
            names.add(value)
        elif (is_jitted(value) or isinstance(value, FunctionType)) and id(value) not in seen:
            names |= mentioned(value, seen)
    return frozenset(names)
