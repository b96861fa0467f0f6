"""Hash a user's function by its code, its closure and the globals that it uses.

Dask's `tokenize` knows a function of a module only by name, so it misses an edit and a reload.
"""

from abc import ABC, abstractmethod
from contextlib import suppress
from functools import _lru_cache_wrapper, partial
from importlib import import_module
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import xxhash
from dask.tokenize import tokenize
from numba.extending import is_jitted

from ..version import __version__
from ..warning import PACKAGE
from .compiled import chosen_options
from .inspection import (
    ATOMS,
    attributes_of,
    contents,
    is_plain_object,
    is_users,
    names_in,
    only_added_to,
    operands,
    surroundings,
    wrapped_by,
)
from .speeds import batched


class Described(ABC):
    """One of the package's own objects that holds a user's function, and says what its hash is made from."""

    @abstractmethod
    def description(self) -> tuple[Any, ...]: ...


def fingerprint(function: Any, *, logs: bool = True) -> str:
    """Return a hash of a function.

    With `logs=False`, it ignores the lists that the function only appends to. They cannot change its result.
    """
    return xxhash.xxh3_128_hexdigest(description(function, logs=logs).encode())


def description(function: Any, *, logs: bool = False) -> str:
    """Return the text that is hashed. It holds every name that the function's code and its helpers' code use."""
    return repr(_describe(function, seen={}, attributes=(), logs=logs))


def _describe(value: Any, seen: dict[int, int], attributes: tuple[str, ...], logs: bool) -> Any:
    """Return a stand-in whose `repr` changes whenever the value does.

    Of a user's module, only the `attributes` that the code names count. `seen` guards against circular references.
    """
    if type(value) in ATOMS:
        return value
    if isinstance(value, FunctionType | type) or is_plain_object(value):
        if id(value) in seen:
            return seen[id(value)]
        seen[id(value)] = len(seen)

    def describe(part: Any) -> Any:
        return _describe(part, seen, attributes, logs)

    if is_jitted(value):
        return "jitted", repr(chosen_options(value)), describe(value.py_func)
    match value:
        case FunctionType() if value.__code__.co_filename.startswith(PACKAGE) and not value.__closure__:
            return value.__module__, value.__qualname__, __version__
        case FunctionType():
            parts = value.__code__, value.__defaults__, value.__kwdefaults__, _used(value, logs)
            return _describe(parts, seen, names_in(value.__code__), logs)
        case CodeType():
            constants = [describe(each) if isinstance(each, CodeType) else _constant(each) for each in value.co_consts]
            return value.co_code, value.co_names, value.co_varnames, value.co_exceptiontable, constants
        case batched():
            return "batched", describe(value.function)
        case Described():
            return type(value).__name__, describe(value.description())
        case partial():
            return describe((value.func, value.args, value.keywords))
        case MethodType():
            return describe((value.__func__, value.__self__))
        case staticmethod() | classmethod():
            return describe(value.__func__)
        case property():
            return describe(value.fget)
        case ModuleType() if is_users(value):
            return value.__name__, describe(contents(value, attributes))
        case ModuleType():
            return value.__name__
        case type() if is_users(value):
            return value.__qualname__, getattr(value, "_fields", ()), describe((_members(value), value.__bases__))
        case _lru_cache_wrapper():
            return describe(value.__wrapped__)
        case dict() if type(value) is dict:
            return [(repr(key), describe(each)) for key, each in value.items()]
        case list() | tuple() if type(value) in (list, tuple):
            return type(value).__name__, [describe(each) for each in value]
        case _ if is_plain_object(value):
            # `tokenize` pickles and loads it, which cuts the methods of a class in __main__ off from their globals.
            return describe((type(value), attributes_of(value)))

    # `tokenize` knows the user's code only by name, in a class of theirs as in a wrapper such as `numpy.vectorize`.
    own_class = describe(type(value)) if is_users(type(value)) else False
    wrapped = wrapped_by(value)
    if wrapped:
        return tokenize(value), own_class, describe(wrapped)
    return tokenize(value), own_class


def _used(function: FunctionType, logs: bool) -> dict[str, Any]:
    """Return a function's closure and globals, the modules that it imports, and its own attributes that it names."""
    code = function.__code__
    skipped = () if logs else only_added_to(code)
    used = {name: each for name, each in surroundings(function).items() if name not in skipped}
    imported = operands(code, "IMPORT_NAME") if is_users(code) else ()
    for name in imported:
        with suppress(ImportError, ValueError):  # it may be only on the workers, or relative
            used[f"import {name}"] = import_module(name)
    return used | {name: each for name, each in vars(function).items() if name in names_in(code)}


def _members(kind: type) -> dict[str, Any]:
    """Return a class's methods, properties and public constants. Slots and a NamedTuple's fields are left out."""
    members = {}
    for name, member in vars(kind).items():
        is_field = hasattr(member, "__set__") and not isinstance(member, property)
        if not is_field and (callable(member) or not name.startswith("_")):
            members[name] = member
    return members


def _constant(value: Any) -> str:
    if isinstance(value, frozenset):  # its order differs between processes
        value = sorted(map(repr, value))
    return repr(value)
