"""Outputs: new variables with one number a point, which a call adds to its result."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

MARK = {"source": "an output of mammoth_dask"}
"""By this attribute a later call knows an output, and replaces it."""
INFLATION = "_inflation"
"""The ending that, added to a variable's name, names its field of adaptive inflation."""


def declared(outputs: Any) -> dict[str, np.dtype]:
    """Check a mapping of names to types."""
    if not isinstance(outputs, Mapping | None):
        raise TypeError(f"outputs={outputs!r} must map each new variable to its type, such as {{'ess': float}}")
    return {name: _type_of(name, kind) for name, kind in (outputs or {}).items()}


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
