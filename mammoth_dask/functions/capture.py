"""Copy a user's function with the values that it reads now, since it will run later and elsewhere.

Everything that the function can reach is copied, whatever it does with it. What it stores in the copies is carried
back by `Logs`. A copy is pickled by value, so workers need not import the function's module, nor hold its latest edit.
"""

import copy as copying
from abc import ABCMeta
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, deque
from functools import partial
from importlib import import_module
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from numba.extending import is_jitted

from .compiled import chosen_options, safely
from .inspection import (
    ATOMS,
    attributes_of,
    contents,
    is_plain_class,
    is_plain_object,
    is_users,
    names_in,
    surroundings,
    writes,
)
from .logs import Attributes, Logs
from .speeds import batched

_Copy = TypeVar("_Copy")
_Names = tuple[str, ...]
"""The names in the code that reads a value. Of a module or a class, only these members are copied."""


def snapshot(function: Any) -> tuple[Any, Logs]:
    """Return a copy of a function, and the `Logs` that carry what the copy stores back to the original."""
    copier = _Copier()
    copy = copier.copy(function, ("__call__",))
    return copy, Logs(copier.containers if copier.may_write else ())


class _CopiedClass(ABCMeta):
    """The type of a class's copy, which `isinstance` takes for the original."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return cls.__base__ in type(instance).__mro__

    def __subclasscheck__(cls, subclass: type) -> bool:
        return cls.__base__ in subclass.__mro__


class _Copier:
    """Copies a function and all that it can reach, and keeps each container beside its copy."""

    def __init__(self) -> None:
        self.copies: dict[int, tuple[Any, Any]] = {}
        """Originals and their copies by the original's id, so that what was shared or circular stays so."""
        self.containers: list[tuple[Any, Any]] = []
        self.visited: set[tuple[int, _Names]] = set()
        self.may_write = False

    def copy(self, value: Any, names: _Names) -> Any:
        if type(value) in ATOMS:
            return value
        keep = partial(self.copy, names=names)
        if isinstance(value, ModuleType):
            return self._module(value, names) if is_users(value) else value
        if isinstance(value, type):
            return self._class(value, names)
        if is_plain_object(value):
            return self._object(value, names)
        if id(value) in self.copies:
            return self.copies[id(value)][1]
        if is_jitted(value) or isinstance(value, FunctionType):
            return self._function(value)
        match value:
            case batched():
                return batched(keep(value.function))
            case partial():
                given = partial(self.copy, names=(*names, *_names_of(value.func)))
                keywords = {name: given(each) for name, each in value.keywords.items()}
                return partial(self.copy(value.func, ("__call__",)), *map(given, value.args), **keywords)
            case MethodType() if (code := _code(value)) and is_users(code):
                return partial(keep(value.__func__), self.copy(value.__self__, names_in(code)))
            case staticmethod() | classmethod():
                return type(value)(keep(value.__func__))
            case property():
                return property(keep(value.fget), keep(value.fset), keep(value.fdel))
        return self._data(value, keep)

    def _data(self, value: Any, keep: Any) -> Any:
        """Copy a container, calling `keep` on its items. Other objects, such as locks and open files, are shared."""
        kind = type(value)
        if isinstance(value, np.ndarray):
            return self._container(value, value.copy()) if value.flags.writeable else value
        if kind in (dict, defaultdict, OrderedDict, Counter):
            copy = self._container(value, copying.copy(value))
            copy.clear()
            for key, each in value.items():
                copy[keep(key)] = keep(each)
            return copy
        if kind in (list, deque):
            copy = self._container(value, copying.copy(value))
            copy.clear()
            copy.extend(map(keep, value))
            return copy
        if kind is set:
            return self._container(value, set(map(keep, value)))
        if kind in (tuple, frozenset):
            return kind(map(keep, value))
        if isinstance(value, tuple) and hasattr(value, "_make"):
            return value._make(map(keep, value))
        if kind in (SimpleNamespace, Namespace):
            copy = self._remember(value, kind())
            self._container(vars(value), vars(copy)).update({name: keep(each) for name, each in vars(value).items()})
            return copy
        if kind in (xr.DataArray, xr.Dataset):
            copy = self._remember(value, value.copy(deep=False))
            for name in [None] if kind is xr.DataArray else value.data_vars:
                variable = (copy if name is None else copy[name]).variable
                if variable._in_memory:
                    variable.data = keep(variable.data)
            return copy
        return self._remember(value, value.copy()) if kind in (pd.Series, pd.DataFrame) else value

    def _remember(self, value: Any, copy: _Copy) -> _Copy:
        self.copies[id(value)] = value, copy
        return copy

    def _container(self, value: Any, copy: _Copy) -> _Copy:
        self.containers.append((value, copy))
        return self._remember(value, copy)

    def _is_new(self, value: Any, names: _Names) -> bool:
        """Tell whether these members of a module, class or object are still to be copied, and mark them as done."""
        new = (id(value), names) not in self.visited
        self.visited.add((id(value), names))
        return new

    def _function(self, value: Any) -> Any:
        function = value.py_func if is_jitted(value) else value
        code = function.__code__
        if not is_users(code):
            return value
        self.may_write |= writes(code) and not is_jitted(value)
        keep = partial(self.copy, names=names_in(code))
        scope = self._scope(function.__globals__)
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        cells = {name: self._cell(cell) for name, cell in cells.items()}
        copy = FunctionType(code, scope, function.__name__, function.__defaults__, tuple(cells.values()))
        kept = self._remember(value, safely(copy, chosen_options(value)) if is_jitted(value) else copy)
        copy.__defaults__ = function.__defaults__ and tuple(map(keep, function.__defaults__))
        copy.__kwdefaults__ = {name: keep(each) for name, each in (function.__kwdefaults__ or {}).items()}
        copy.__qualname__ = function.__qualname__
        self._container(vars(function), vars(copy)).update({k: keep(v) for k, v in vars(function).items()})
        for name, used in surroundings(function).items():
            if name in cells:
                cells[name].cell_contents = used if name == "__class__" else keep(used)
            else:
                scope[name] = keep(used)
        return kept

    def _scope(self, scope: dict[str, Any]) -> dict[str, Any]:
        """Return the globals that the copies of one module's functions share."""
        if id(scope) not in self.copies:
            self._container(scope, {k: scope.get(k) for k in ("__name__", "__builtins__", "__package__", "__file__")})
        return self.copies[id(scope)][1]  # type: ignore[no-any-return]

    def _cell(self, cell: CellType) -> CellType:
        if id(cell) not in self.copies:
            copy = self._remember(cell, CellType())
            self.containers.append((Attributes(cell, ["cell_contents"]), Attributes(copy, ["cell_contents"])))
        return self.copies[id(cell)][1]  # type: ignore[no-any-return]

    def _module(self, module: ModuleType, names: _Names) -> ModuleType:
        if id(module) not in self.copies:
            copy = self._remember(module, ModuleType(f"snapshot_of_{module.__name__}"))  # so it is pickled by value
            vars(copy).update(__file__=module.__file__, __getattr__=partial(_attribute_of, module.__name__))
            self.containers.append((vars(module), vars(copy)))
        copy = self.copies[id(module)][1]
        if self._is_new(module, names):
            vars(copy).update({name: self.copy(each, names) for name, each in contents(module, names).items()})
        return copy

    def _class(self, kind: type, names: _Names) -> type:
        """Return a subclass with its own copies of the attributes and methods that `names` lead to."""
        hooked = any("__init_subclass__" in vars(base) for base in kind.__mro__[:-1])
        if hooked or type(kind) not in (type, ABCMeta) or not is_plain_class(kind):
            return kind
        if id(kind) not in self.copies:
            self._remember(kind, _CopiedClass(kind.__name__, (kind,), {"__slots__": (), "__module__": kind.__module__}))
        copy = self.copies[id(kind)][1]
        if self._is_new(kind, names):
            members, names = _members(kind, names)
            # `super(Class, self)` in a copy would find the method that it was copied from, and run it again.
            members = {k: v for k, v in members.items() if k not in vars(copy) and "super" not in _names_of(v)}
            for name, member in members.items():
                setattr(copy, name, self.copy(member, names))
            data = [name for name, member in members.items() if not hasattr(member, "__get__")]
            self.containers.append((Attributes(kind, data), Attributes(copy, data)))
        return copy  # type: ignore[no-any-return]

    def _object(self, value: Any, names: _Names) -> Any:
        members, names = _members(type(value), ("__call__", "__getitem__", *names))
        self.may_write |= any(writes(code) for member in members.values() if (code := _code(member)))
        kind = self._class(type(value), names)
        attributes, slots = attributes_of(value)
        if id(value) not in self.copies:
            copy: Any = self._remember(value, object.__new__(kind))
            self.containers.append((Attributes(value, slots), Attributes(copy, slots)))
            self.containers += [(vars(value), vars(copy))] if hasattr(value, "__dict__") else []
        copy = self.copies[id(value)][1]
        if self._is_new(value, names):
            for name, each in attributes.items():
                vars(copy)[name] = self.copy(each, names)
            for name, each in slots.items():
                object.__setattr__(copy, name, self.copy(each, names))
        return copy


def _code(member: Any) -> CodeType | None:
    """Return the code of a function, Numba function, method or property. Return None for anything else."""
    if isinstance(member, MethodType | staticmethod | classmethod):
        member = member.__func__
    member = member.fget if isinstance(member, property) else member.py_func if is_jitted(member) else member
    return member.__code__ if isinstance(member, FunctionType) else None


def _names_of(member: Any) -> _Names:
    code = _code(member)
    return names_in(code) if code else ()


def _members(kind: type, names: _Names) -> tuple[dict[str, Any], _Names]:
    """Return a class's members of these names and those that their code names in turn, with all the names found."""
    members = {}
    waiting = list(dict.fromkeys(names))
    for name in waiting:
        found = [vars(base)[name] for base in kind.__mro__[:-1] if name in vars(base)]
        if found and (_code(found[0]) or not (name.startswith("__") or hasattr(found[0], "__get__"))):
            members[name] = found[0]
        waiting += [new for member in found for new in dict.fromkeys(_names_of(member)) if new not in waiting]
    return members, tuple(sorted(set(waiting)))


def _attribute_of(module: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(import_module(module), name)
