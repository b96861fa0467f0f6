"""Copy a netCDF file, and replace values in the copy. A cell whose value stays the same keeps its bits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...conventions.dimensions import is_time
from ...units import convert
from ..formats.locks import NETCDF_LOCK
from ..formats.packing import Packing, declared_fills, packing_of
from ..states.ensemble import are_equal, is_ragged, unequal_cells
from .encoding import is_checksum
from .templates import Place, Template

_LARGE = 2**16


def patch(source: Path, copy: Path, shown: str, values: Iterable[tuple[Place, xr.Variable]]) -> None:
    """Give new values to variables in the copy of a template. Errors call the template `shown`."""
    with _opened(copy) as file, closing(Template(source, may_share=False)) as template:
        for place, variable in values:
            _patch(template, file, shown, place, variable)


def add(copy: Path, values: Iterable[tuple[Place, xr.Variable]]) -> None:
    """Add new variables to the copy of a template."""
    with _opened(copy) as file, NETCDF_LOCK:
        for place, variable in values:
            store = xr.backends.NetCDF4DataStore(file, group=place.group, mode="a", lock=NETCDF_LOCK)
            xr.Dataset({place.name: variable}).dump_to_store(store)


def drop_checksums(copy: Path, places: Iterable[Place]) -> None:
    with _opened(copy) as file, NETCDF_LOCK:
        for place in places:
            _drop_checksum(file[place.path])


@contextmanager
def _opened(copy: Path) -> Iterator[Any]:
    import netCDF4

    with NETCDF_LOCK:
        file = netCDF4.Dataset(copy, "r+")
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
    try:
        yield file
    finally:
        with NETCDF_LOCK:
            file.close()


def _drop_checksum(variable: Any) -> None:
    for key in variable.ncattrs():
        if is_checksum(key, variable.getncattr(key)):
            variable.delncattr(key)


def _patch(template: Template, file: Any, shown: str, place: Place, values: xr.Variable) -> None:
    old = template[place]
    new = _like(old, values, place.name)
    changed = _changed_cells(new, old)
    if not changed.any():
        return

    with NETCDF_LOCK:
        variable = file[place.path]
        attrs = {key: variable.getncattr(key) for key in variable.ncattrs()}
        dtype = np.dtype(object) if variable.dtype is str else np.dtype(variable.dtype)
    read = partial(_read, variable, dtype)
    what = f"{shown}: {place.name!r}"
    if is_ragged(new):
        stored = new
    elif dtype.kind in "SO":
        stored = _with_text(read(), new, changed, attrs, what)
    elif dtype.kind in "iuf":
        numbers = _time_numbers(new, old, read(), what) if is_time(new) else new
        packing = _packing(place.name, attrs, dtype, declared_fills(template.group(place.group).attrs))
        stored = with_numbers(read, numbers, changed, packing, what).view(dtype.newbyteorder("="))
    else:
        stored = new

    with NETCDF_LOCK:
        if variable.chunking() not in (None, "contiguous"):
            variable.set_var_chunk_cache(size=0)  # or else the chunks of all variables wait in memory for the end
        variable[...] = stored
        _drop_checksum(variable)


def _changed_cells(new: np.ndarray, old: xr.Variable) -> np.ndarray:
    if is_time(new) != is_time(old):  # ds may hold as numbers what we read as dates
        return np.ones(new.shape, bool)
    if _surely_differs(new, old):
        return np.ones(new.shape, bool)
    if is_ragged(new) or new.dtype.kind == "V":
        return np.full(new.shape, not are_equal(new, old.values))
    return unequal_cells(new, old.values)


def _surely_differs(new: np.ndarray, old: xr.Variable) -> bool:
    """Tell from its first cell that a field of plain floats has changed, so that the old one need not be unpacked."""
    stored = np.dtype(old.encoding.get("dtype", old.dtype))
    is_plain = stored.kind == "f" and not old.encoding.keys() & {"scale_factor", "add_offset"}
    if not is_plain or new.dtype.kind != "f" or new.size < _LARGE or np.isnan(new).any():
        return False
    return bool(new.flat[0] != old[(0,) * old.ndim].values)


def _read(variable: Any, dtype: np.dtype) -> np.ndarray:
    with NETCDF_LOCK:
        return np.array(variable[...], dtype.newbyteorder("="))


def _like(old: xr.Variable, values: xr.Variable, name: str) -> np.ndarray:
    """Return the values in the shape, the order of dimensions and the unit of the template's variable."""
    dims = [dim for dim in old.dims if old.sizes[dim] != 1]
    own_dims = [dim for dim in values.dims if values.sizes[dim] != 1]
    if own_dims != dims:  # xarray cannot transpose a variable that has one dimension twice, as GEOS's files do
        values = values.squeeze().transpose(*dims)
    new = values.values.reshape(old.shape)
    if new.dtype.kind == "m":
        return np.asarray(convert(new / np.timedelta64(1, "s"), "s", old.attrs.get("units"), what=repr(name)))
    if new.dtype.kind in "iuf":
        return np.asarray(convert(new, values.attrs["units"], old.attrs.get("units"), what=repr(name)))
    return new


def _with_text(stored: np.ndarray, new: np.ndarray, changed: np.ndarray, attrs: dict[str, Any], what: str) -> Any:
    """Return the stored strings or characters, with the changed cells replaced."""
    encoding = attrs.get("_Encoding", "utf-8")
    cells = stored.reshape(new.size, -1)  # a row of characters, or one string
    for index in np.flatnonzero(changed):
        text = new.flat[index]
        if pd.isna(text):
            text = ""
        elif not isinstance(text, str | bytes):
            raise ValueError(f"{what} holds text, but ds has the value {text} for it")

        if stored.dtype == object:
            cells[index] = text.decode(encoding) if isinstance(text, bytes) else str(text)
            continue
        characters = text.encode(encoding) if isinstance(text, str) else text
        width = cells.shape[1]
        if len(characters) > width:
            raise ValueError(
                f"{what} has room for {width} characters, which cannot hold {text!r}: shorten it, or give a "
                f"template with a longer dimension"
            )
        cells[index] = np.frombuffer(characters.ljust(width, b"\0"), "S1")
    return cells.reshape(stored.shape)


def _time_numbers(dates: np.ndarray, old: xr.Variable, stored: np.ndarray, what: str) -> np.ndarray:
    """Return dates as numbers in the template's unit. `old` is its variable as it is read, and `stored` as it is."""
    declared = old.encoding if is_time(old) else old.attrs
    units = str(declared.get("units"))
    calendar = declared.get("calendar", "standard")
    is_usable = " since " in units
    if is_usable and is_time(old):  # a unit such as "day as %Y%m%d.%f" is read by way of another
        again = _counted(old.values, units, calendar)
        is_usable = bool((np.isclose(again, stored, rtol=1e-6) | np.isnan(again)).all())
    if not is_usable:
        raise ValueError(f"{what} has a unit in which dates cannot be written: leave the variable out of ds")
    return _counted(dates, units, calendar)


def _counted(dates: np.ndarray, units: str, calendar: str) -> np.ndarray:
    encoding: dict[str, Any] = {"units": units, "calendar": calendar}
    if not units.startswith(("nano", "micro")):  # those are counted beyond what a float can hold
        encoding["dtype"] = np.dtype(np.float64)
    flat = xr.Variable("cell", dates.ravel(), encoding=encoding)
    numbers = xr.coders.CFDatetimeCoder().encode(flat).values
    missing = pd.isna(dates.ravel())
    if missing.any():
        numbers = np.where(missing, np.nan, numbers)
    return numbers.reshape(dates.shape)


def _packing(name: str, attrs: dict[str, Any], dtype: np.dtype, file_fills: list[Any]) -> Packing:
    packing = packing_of(name, attrs, dtype, file_fills=file_fills)
    if packing.is_plain and packing.stored.kind == dtype.kind:  # we read these as they are, but others obey the range
        return replace(packing, valid=packing_of(name, attrs, np.dtype(float)).valid)
    return packing


def with_numbers(
    read: Callable[[], np.ndarray], new: np.ndarray, changed: np.ndarray, packing: Packing, what: str
) -> np.ndarray:
    """Return the stored numbers, with the changed cells replaced. `read` gives those that the file has now."""
    if packing.stored.kind == "f" and not packing.is_scaled:
        # Such a value is its own stored number, so only the cells that stay missing have other bits to keep.
        stored = _stored(new, packing, what)
        return np.where(changed, stored, read()) if np.isnan(new).any() else stored

    stored = read().view(packing.stored)
    stored[changed] = _stored(new[changed], packing, what)
    return stored


def _stored(values: np.ndarray, packing: Packing, what: str) -> np.ndarray:
    """Return values as the file stores them. Refuse one that would not be read back."""
    exact = values
    if packing.is_scaled:
        exact = (values.astype(np.float64) - packing.offset) / packing.scale
    missing = np.isnan(values)
    code = packing.fills[0] if packing.fills else None

    with np.errstate(over="ignore", invalid="ignore"):
        if packing.stored.kind == "f":
            stored = exact.astype(packing.stored, copy=False)
            misfits = np.zeros(values.shape, bool) if stored is exact else np.isinf(stored) & np.isfinite(exact)
        else:
            whole = np.rint(exact) if packing.is_scaled else exact
            stored = whole.astype(packing.stored)
            misfits = stored != whole
            code = packing.unwritten if code is None else code
            if code is not None:
                misfits &= ~missing

    if misfits.any():
        raise _misfit(f"{what} is stored as {packing.stored}, which cannot hold", values[misfits], "a wider type")
    hidden = packing.is_missing(stored) & ~missing
    if hidden.any():
        cause = f"{what} has a valid range or a fill value by which readers would hide"
        raise _misfit(cause, values[hidden], "a wider range")
    if code is not None and missing.any():
        stored = np.where(missing, code, stored)
    return np.asarray(stored)


def _misfit(cause: str, values: np.ndarray, remedy: str) -> ValueError:
    return ValueError(
        f"{cause} the value {values.flat[0]}: set bounds= in the analysis, leave the variable out of ds, "
        f"or give a template with {remedy}"
    )
