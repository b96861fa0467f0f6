"""Copy a user's function with the values that it reads now, since it will run later and elsewhere.

The copy is one round trip through cloudpickle, with two changes. The user's own functions, classes and modules go by
value even if they can be imported, so workers need neither import them nor hold their latest edit. And what cannot be
pickled or need not be, such as a lock or a library's function, does not make the trip: the copy shares it.
"""

import copy
import functools
import io
import pickle
from abc import ABCMeta
from argparse import Namespace
from collections import deque
from contextlib import nullcontext
from importlib import import_module
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, Generic, Protocol

import cloudpickle
import numba
import numpy as np
import pandas as pd
import xarray as xr
from numba.extending import is_jitted
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from .compiled import chosen_options, safely
from .inspection import ATOMS, attributes_of, is_users, words_in, wrapped_by

_CONTAINERS = (dict, list, set, frozenset, deque, bytearray, SimpleNamespace, Namespace, MappingProxyType)
_LABELLED = (pd.Series, pd.DataFrame, xr.DataArray, xr.Dataset, xr.Variable)
_BINDINGS = (functools.partial, MethodType, staticmethod, classmethod, property, CellType)


def snapshot(function: Any) -> Any:
    """Return a copy of a function, and of all that it can reach. What the copy stores stays in the copy."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(function)

    # Of a module, only what the copied code names is copied. That can bring more code, which names more.
    rounds = 0
    while members := pickler.named_members():
        pickler.dump(members)
        rounds += 1

    file.seek(0)
    unpickler = _Unpickler(file, pickler.kept)
    copied = unpickler.load()
    for _ in range(rounds):
        for module, name, value in unpickler.load():
            setattr(module, name, value)
    return copied


class _Pickler(cloudpickle.Pickler):
    """Pickles the user's own code by value, and hands some objects to the unpickler directly, in `kept`."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.kept: dict[int, tuple[Any, Any]] = {}
        """Each object that is not pickled and what stands for it in the copy, by the object's id."""
        self._words: set[str] = set()
        self._modules: list[tuple[ModuleType, set[str]]] = []
        """The user's modules, each with the names of the members that are copied so far."""

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in ATOMS:
            return None
        if id(value) not in self.kept:
            if _is_pickled(value):
                return None
            self.kept[id(value)] = (value, self._stand_in(value))
        return id(value)

    def _stand_in(self, value: Any) -> Any:
        """Return a copy of an object that has a quicker way than pickle's, or else the object itself."""
        if isinstance(value, np.ndarray) and value.flags.writeable:
            return value.copy()
        if isinstance(value, _LABELLED):
            return copy.deepcopy(value)
        if isinstance(value, ModuleType) and is_users(value):
            self._modules.append((value, set()))
            return _empty_module(value)
        return value

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            self._words.update(words_in(value.__code__))
            return self._dynamic_function_reduce(value)
        if isinstance(value, type):
            return _reduced_class(value)
        if _is_users_object(value):
            return object.__new__, (type(value),), attributes_of(value), None, None, _set_attributes

        # These wrappers would be pickled by name, or with what they have already computed from the original.
        if is_jitted(value):
            return safely, (value.py_func, chosen_options(value))
        if isinstance(value, DUFunc):
            return numba.vectorize(**value.targetoptions), (value.__wrapped__,)
        if isinstance(value, np.ufunc):
            return np.frompyfunc, (wrapped_by(value)[0], value.nin, value.nout)
        if isinstance(value, functools._lru_cache_wrapper):
            return _Cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, functools.cached_property):
            return _cached_property, (value.func, value.attrname)
        return NotImplemented

    def named_members(self) -> list[tuple[ModuleType, str, Any]]:
        """List the members of the user's modules that the pickled code names, and that are not yet pickled."""
        members = []
        for module, done in self._modules:
            for name in sorted(self._words.intersection(vars(module)) - done):
                done.add(name)
                if not name.startswith("__"):
                    members.append((module, name, vars(module)[name]))
        return members


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, kept: dict[int, tuple[Any, Any]]) -> None:
        super().__init__(file)
        self.kept = kept

    def persistent_load(self, key: int) -> Any:
        _, stand_in = self.kept[key]
        return stand_in


def _is_pickled(value: Any) -> bool:
    """Tell whether an object makes the round trip."""
    if type(value) is tuple or isinstance(value, _CONTAINERS + _BINDINGS):
        return True
    if isinstance(value, tuple):
        return hasattr(value, "_fields")
    if isinstance(value, np.ndarray):
        return value.dtype.hasobject
    if isinstance(value, type):
        return _can_copy_class(value)
    if isinstance(value, BuiltinMethodType):  # such as `settings.get`
        return isinstance(value.__self__, _CONTAINERS)
    if isinstance(value, FunctionType) and is_users(value.__code__):
        return True
    if isinstance(value, DUFunc | GUFunc) and value._frozen:  # it is compiled for good
        return False
    if _is_users_object(value):
        return True
    return bool(wrapped_by(value)) and _can_be_rebuilt(value)


def _can_be_rebuilt(wrapper: Any) -> bool:
    """Tell whether `_Pickler` can make another one of a library's object that holds some of the user's code."""
    if isinstance(wrapper, FunctionType | np.ufunc | functools._lru_cache_wrapper):
        return True
    if hasattr(type(wrapper), "__del__") or isinstance(wrapper, _LABELLED):
        return False
    try:
        return not isinstance(wrapper.__reduce_ex__(pickle.HIGHEST_PROTOCOL), str)
    except Exception:  # its own code decides, and may raise anything
        return False


def _is_users_object(value: Any) -> bool:
    """Tell whether this is an object of a user's class that holds nothing but its attributes."""
    kind = type(value)
    return is_users(kind) and _built_in_base(kind) is object and not hasattr(kind, "__del__")


def _built_in_base(kind: type) -> type:
    """Return the first of a class's bases that makes its objects in C, such as `dict`, or else `object`."""
    return next(base for base in kind.__mro__ if isinstance(vars(base).get("__new__"), BuiltinMethodType))


def _can_copy_class(kind: type) -> bool:
    """Tell whether a new class can take the place of this one, which needs all of its objects to be copied too."""
    if type(kind) not in (type, ABCMeta, type(Protocol)) or Protocol in kind.__bases__ or not is_users(kind):
        return False
    if any("__init_subclass__" in vars(base) for base in kind.__mro__ if base not in (object, Generic, Protocol)):
        return False

    if hasattr(kind, "_fields") and issubclass(kind, tuple):
        # Numba knows a NamedTuple by its class, so it is copied only for the sake of methods that the user wrote.
        return any(isinstance(member, FunctionType | property) for name, member in vars(kind).items() if name[0] != "_")
    if _built_in_base(kind) not in (object, dict, list, set) or hasattr(kind, "__del__"):
        return False
    subclasses: list[type] = type.__subclasses__(kind)
    return all(map(_can_copy_class, subclasses))


def _reduced_class(kind: type) -> tuple[Any, ...]:
    """Tell pickle how to make a new class like this one. Cloudpickle would give back the same class."""
    at_creation = {"__qualname__": kind.__qualname__}
    members = {}
    for name, member in vars(kind).items():
        if name in ("__module__", "__slots__", "__orig_bases__"):
            at_creation[name] = member
        elif name not in ("__dict__", "__weakref__", "_abc_impl") and not isinstance(member, MemberDescriptorType):
            members[name] = member
    return type(kind), (kind.__name__, kind.__bases__, at_creation), members, None, None, _set_members


def _set_members(kind: type, members: dict[str, Any]) -> None:
    for name, member in members.items():
        setattr(kind, name, member)


def _set_attributes(value: Any, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    attributes, slots = state
    if attributes:
        vars(value).update(attributes)
    for name, each in slots.items():
        object.__setattr__(value, name, each)


class _Cached:
    """Stands for `functools.lru_cache`, whose own wrapper could travel to a worker only by its name."""

    def __init__(self, function: Any, parameters: dict[str, Any]) -> None:
        self._arguments = (function, parameters)
        self._cached = functools.lru_cache(**parameters)(function)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._cached(*args, **keywords)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Cached, self._arguments


def _cached_property(function: Any, name: str) -> Any:
    made = functools.cached_property(function)
    made.attrname = name
    made.lock = nullcontext()  # type: ignore[attr-defined]  # Python 3.11's lock could not travel to a worker
    return made


def _empty_module(module: ModuleType) -> ModuleType:
    """Return a module under a name that cannot be imported, so that it will travel to the workers by value.

    It looks up in the original any member that no code has named.
    """
    empty = ModuleType(f"snapshot_of_{module.__name__}")
    vars(empty).update(__file__=module.__file__, __getattr__=functools.partial(_attribute_of, module.__name__))
    return empty


def _attribute_of(module: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(import_module(module), name)
