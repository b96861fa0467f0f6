"""Read `spread=`."""

import math
import re
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from ...grids.classes import holds_classes
from ...units import convert

Spread: TypeAlias = float | str | xr.DataArray

_WITH_UNIT = re.compile(r"\s*(?P<number>[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)\s*(?P<unit>[^,.\s].*?)?\s*")
_PERCENT = ("%", "percent")


def spreads_of(ds: xr.Dataset, spread: Spread | Mapping[Any, Spread], member: str) -> dict[str, xr.Variable]:
    """Return the standard deviation of each variable that is perturbed, in its unit and on some of its dimensions."""
    floats = [name for name, values in ds.data_vars.items() if values.dtype.kind == "f"]
    choices = [name for name in floats if not holds_classes(ds.variables[name])]
    if not isinstance(spread, Mapping):
        if len(choices) != 1:
            raise ValueError(
                f"spread must say which of {choices} to perturb, since each has its own unit: "
                f"give a mapping, as in spread={{{(choices or ['t'])[0]!r}: 1.0}}"
            )
        spread = {choices[0]: spread}

    unknown = [name for name in spread if name not in choices]
    for name in unknown:
        if name in ds.data_vars and ds[name].dtype.kind in "iu":
            raise ValueError(
                f"spread names {name!r}, which holds {ds[name].dtype}, but only float variables can take noise: "
                f"convert it first, as in ds[{name!r}] = ds[{name!r}].astype(float)"
            )
    if unknown or not spread:
        raise ValueError(f"spread names {unknown}, but must name float variables of ds: some of {choices}")
    return {name: _spread_of(ds, name, given, member) for name, given in spread.items()}


def _spread_of(ds: xr.Dataset, name: str, given: Any, member: str) -> xr.Variable:
    if isinstance(given, xr.DataArray):
        return _field(ds[name], name, given, member) * _factor_of_field(ds, name, given)

    advice = f"the spread of {name!r} is {given!r}: give a number, one with a unit such as '0.5 K', or a DataArray"
    if getattr(given, "shape", None) == () and not hasattr(given, "units"):
        given = given.item()
    unit = None
    if isinstance(given, str):
        parts = _WITH_UNIT.fullmatch(given)
        if not parts:
            raise ValueError(advice)
        given = float(parts["number"])
        unit = parts["unit"]
    if isinstance(given, bool) or not isinstance(given, Real):
        raise TypeError(advice)
    if not 0 <= float(given) < math.inf:
        raise ValueError(f"the spread of {name!r} is {given!r}, but a standard deviation is finite and not negative")
    return xr.Variable((), float(given) * _factor(ds, name, unit))


def _factor(ds: xr.Dataset, name: str, unit: str | None) -> float:
    """Return what turns a spread in this unit into the variable's."""
    own = ds.variables[name].attrs.get("units")
    if not unit or unit == own:
        return 1.0
    if unit in _PERCENT and own not in _PERCENT:
        raise ValueError(
            f"the spread of {name!r} is in {unit}, which could be a share of its values or a unit. For a share, give "
            f"a field without a unit, such as 0.05 * abs(ds[{name!r}]); otherwise a bare number"
        )
    if not own:
        raise ValueError(
            f"the spread of {name!r} is in {unit}, but {name!r} declares no unit: "
            f"give the spread without one, or set ds[{name!r}].attrs['units']"
        )
    return float(convert(1.0, unit, own, what=f"the spread of {name!r}", difference=True))


def _factor_of_field(ds: xr.Dataset, name: str, field: xr.DataArray) -> float:
    """Arithmetic keeps attributes, so a field such as cos(latitude) may have a unit that is only its coordinate's."""
    unit = field.attrs.get("units")
    try:
        return _factor(ds, name, unit)
    except ValueError:
        if any(coordinate.attrs.get("units") == unit for coordinate in field.coords.values()):
            return 1.0
        raise


def _field(values: xr.DataArray, name: str, field: xr.DataArray, member: str) -> xr.Variable:
    """Return a field of spreads on the variable's own labels."""
    dims = [dim for dim in values.dims if dim != member]
    if not set(field.dims) <= set(dims) or field.dtype.kind not in "biuf":
        raise ValueError(
            f"the spread of {name!r} holds {field.dtype} on the dimensions {field.dims}, but must hold numbers on "
            f"some of {tuple(dims)}. All members have the same, so that their mean is kept"
        )
    for dim in field.dims:
        field = _matched(field, values, name, dim)
    return xr.Variable(field.dims, field.data.astype(np.float64))


def _matched(field: xr.DataArray, values: xr.DataArray, name: str, dim: Hashable) -> xr.DataArray:
    own = field.indexes.get(dim)
    wanted = values.indexes.get(dim)
    if own is None or wanted is None or own.equals(wanted):
        if field.sizes[dim] != values.sizes[dim]:
            raise ValueError(
                f"the spread of {name!r} has {field.sizes[dim]} points along {dim!r}, and ds has "
                f"{values.sizes[dim]}: select the same ones"
            )
        return field

    if own.dtype.kind == "f" and wanted.dtype.kind == "f":
        own = own.astype(np.float32)
        wanted = wanted.astype(np.float32)
    if not own.is_unique or not wanted.isin(own).all():
        raise ValueError(
            f"the labels of the spread of {name!r} along {dim!r} are not those of ds: interpolate it with "
            f"interp_like, or if its points are the same all the same, pass spread.drop_vars({dim!r})"
        )
    return field.isel({dim: own.get_indexer(wanted)})
