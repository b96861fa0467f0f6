"""A copy of a user's function that keeps what it reads as it is now, since it runs later and elsewhere.

A copy is pickled by value, so workers need not import the function's module, nor hold its latest edit. What a
function may write to stays its author's own, who expects to see the change.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from itertools import chain
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numba.extending import is_jitted

from ..kernels.compiled import chosen_options, safely
from ..kernels.speeds import batched
from .inspection import (
    ATOMS,
    attributes_of,
    contents,
    is_plain_object,
    is_users,
    names_in,
    rebinds,
    surroundings,
    writes,
)

_Copies = dict[int, Any]
"""By the id of the original, so that what was shared or circular stays so."""


def snapshot(function: Any) -> Any:
    return _callable(_as_method(function), {})


def _as_method(function: Any) -> Any:
    """An object that is called, as its `__call__`."""
    return function.__call__ if callable(function) and is_plain_object(function) else function


def _callable(value: Any, copies: _Copies) -> Any:
    """A copy of a user's callable. Anything else is returned as it is."""
    if isinstance(value, batched):
        return batched(_callable(_as_method(value.function), copies))
    if isinstance(value, MethodType) and (code := _code(value)) and is_users(code):
        value = partial(value.__func__, value.__self__)
    if isinstance(value, partial):
        function = _as_method(value.func)
        keep = _keeper(function, copies)
        keywords = {name: keep(each) for name, each in value.keywords.items()}
        return partial(_callable(function, copies), *map(keep, value.args), **keywords)
    if is_jitted(value) or isinstance(value, FunctionType):
        return copies[id(value)] if id(value) in copies else _function(value, copies)
    return value


def _code(function: Any) -> CodeType | None:
    """That of a function, a Numba function or a method."""
    code = getattr(function.py_func if is_jitted(function) else function, "__code__", None)
    return code if isinstance(code, CodeType) else None


def _keeper(function: Any, copies: _Copies) -> Callable[[Any], Any]:
    """How to keep what a function is given: all of it if it only reads, as Numba must, and else only the callables."""
    if (code := _code(function)) and is_users(code) and (is_jitted(function) or not writes(code)):
        return partial(_data, names=names_in(code), copies=copies)
    return partial(_callable, copies=copies)


def _function(value: Any, copies: _Copies) -> Any:
    function = value.py_func if is_jitted(value) else value
    code, keep = function.__code__, _keeper(value, copies)
    if not is_users(code) or rebinds(code) or (vars(function) and writes(code)):
        return value
    scope = {name: function.__globals__.get(name) for name in ("__name__", "__builtins__", "__package__", "__file__")}
    cells = {name: CellType() for name in code.co_freevars}
    copy = FunctionType(code, scope, function.__name__, function.__defaults__, tuple(cells.values()))
    copies[id(value)] = safely(copy, chosen_options(value)) if is_jitted(value) else copy
    copy.__defaults__ = function.__defaults__ and tuple(map(keep, function.__defaults__))
    copy.__kwdefaults__ = {name: keep(each) for name, each in (function.__kwdefaults__ or {}).items()}
    copy.__qualname__ = function.__qualname__
    vars(copy).update({name: keep(each) for name, each in vars(function).items()})
    for name, used in surroundings(function).items():
        if name in cells:
            cells[name].cell_contents = keep(used)
        else:
            scope[name] = keep(used)
    return copies[id(value)]


def _data(value: Any, names: tuple[str, ...], copies: _Copies) -> Any:
    """A copy of what could change before the function runs. `names` are those in the code that reads it."""
    if type(value) in ATOMS:
        return value
    keep = partial(_data, names=names, copies=copies)
    if isinstance(value, np.ndarray):
        return value.copy() if value.flags.writeable else value
    if type(value) is dict and value:  # an empty container is there to be filled
        return {keep(key): keep(each) for key, each in value.items()}
    if type(value) in (list, tuple, set, frozenset) and value:
        return type(value)(map(keep, value))
    if type(value) is SimpleNamespace:
        return SimpleNamespace(**keep(vars(value)))
    if isinstance(value, ModuleType) and is_users(value):
        return _module(value, keep(contents(value, names)))
    if is_plain_object(value):
        return _object(value, names, copies)
    return _callable(value, copies)


def _module(module: ModuleType, kept: dict[str, Any]) -> ModuleType:
    copy = ModuleType(f"snapshot_of_{module.__name__}")  # under another name, so that it is pickled by value
    vars(copy).update(kept, __file__=module.__file__, __getattr__=partial(_attribute_of, module.__name__))
    return copy


def _attribute_of(module: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(import_module(module), name)


def _object(value: Any, names: tuple[str, ...], copies: _Copies) -> Any:
    """A copy with the same class, unless the methods that `names` lead to may write to it."""
    methods = _methods(type(value), ("__call__", *names))
    if any(map(writes, methods)):
        return value
    if id(value) not in copies:
        copy = copies[id(value)] = object.__new__(type(value))
        names = tuple(dict.fromkeys(chain(names, *map(names_in, methods))))
        attributes, slots = attributes_of(value)
        for name, each in attributes.items():
            vars(copy)[name] = _data(each, names, copies)
        for name, each in slots.items():
            object.__setattr__(copy, name, _data(each, names, copies))
    return copies[id(value)]


def _methods(kind: type, names: tuple[str, ...]) -> list[CodeType]:
    """The code of the methods and properties with these names, and of those that they name in turn."""
    found, waiting = [], list(dict.fromkeys(names))
    for name in waiting:
        for member in (vars(base)[name] for base in kind.__mro__ if name in vars(base)):
            if code := _code(member.fget if isinstance(member, property) else member):
                found.append(code)
                waiting.extend(set(names_in(code)) - set(waiting))
    return found
