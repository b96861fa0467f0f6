"""Outputs: new variables with one number a point, which a call adds to its result."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import xarray as xr

MARK = {"source": "an output of mammoth_dask"}
"""By this attribute a later call knows an output, and replaces it."""
INFLATION = "_inflation"
"""The ending that, added to a variable's name, names its field of adaptive inflation."""


class Outputs(dict[str, np.dtype]):
    """The type of each declared output. `attrs` has the attributes of those that were given some."""

    attrs: Mapping[str, Mapping[str, Any]] = {}


def declared(outputs: Any) -> Outputs:
    """Check a mapping from names to types, or to pairs of a type and attributes."""
    if not isinstance(outputs, Mapping | None):
        raise TypeError(f"outputs={outputs!r} must map each new variable to its type, such as {{'ess': float}}")
    types = Outputs()
    attrs = {}
    for name, kind in (outputs or {}).items():
        if isinstance(kind, tuple | list):
            attrs[name] = _attributes_of(name, kind)
            kind = kind[0]
        types[name] = _type_of(name, kind)
    types.attrs = attrs
    return types


def _attributes_of(name: Any, pair: Sequence[Any]) -> dict[str, Any]:
    if len(pair) != 2 or not isinstance(pair[1], Mapping):
        raise TypeError(
            f"outputs maps {name!r} to {pair!r}; expected a type and attributes, as in (int, {{'units': '1'}})"
        )
    if MARK.keys() & pair[1].keys():
        raise ValueError(
            f"outputs gives {name!r} the attribute 'source', by which later calls know an output: use 'comment' instead"
        )
    return deepcopy(dict(pair[1]))


def _type_of(name: Any, kind: Any) -> np.dtype:
    try:
        dtype = np.dtype(kind)
    except TypeError:
        dtype = np.dtype(object)
    if not isinstance(name, str) or kind is None or dtype.kind not in "biufc":
        raise TypeError(f"outputs maps {name!r} to {kind!r}; expected a name and a type of numbers, as in 'ess': float")
    return dtype.newbyteorder("=")


def is_output(values: xr.Variable) -> bool:
    """Tell whether an earlier call made this variable as an output."""
    return MARK.items() <= values.attrs.items()


def check_free(ds: xr.Dataset, names: Iterable[str]) -> None:
    """Refuse outputs whose names the state already uses for something else."""
    for name in names:
        if name in ds.dims or (name in ds.variables and not is_output(ds.variables[name])):
            raise ValueError(f"outputs would add {name!r}, which ds already has: rename or drop that one first")


def cleared(ds: xr.Dataset, names: Iterable[str]) -> xr.Dataset:
    """Return the state without any outputs of these names that an earlier call made."""
    names = list(names)
    check_free(ds, names)
    return ds.drop_vars(names, errors="ignore") if names else ds
