"""Read `mask=`, which says which points of each variable are valid."""

from collections.abc import Hashable, Mapping
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from ..conventions.dimensions import is_time_dim
from ..conventions.meaning import Meaning
from ..conventions.sphere import Place
from .frames import Frame
from .outputs import INFLATION

Masking: TypeAlias = xr.DataArray | str | Mapping[str, xr.DataArray | str | None]


class Masks:
    """One mask for all variables, or a mapping of masks by variable."""

    def __init__(self, meaning: Meaning, given: Masking | None) -> None:
        self.meaning = meaning
        ds = meaning.ds
        by_variable: Mapping[Any, Any] = given if isinstance(given, Mapping) else {} if given is None else {None: given}
        unknown = by_variable.keys() - ds.data_vars.keys() - {None}
        if unknown:
            raise ValueError(
                f"mask has an entry for {min(unknown)!r}, which ds lacks: use some of {list(ds.data_vars)}"
            )
        self._listed = set(by_variable)
        by_variable = {name: mask for name, mask in by_variable.items() if mask is not None}
        # A mask that several variables share is read once. `_numbers` gives each variable's place in `_masks`.
        distinct = {each if isinstance(each, str) else id(each): each for each in by_variable.values()}
        self._masks = [_read(ds, each) for each in distinct.values()]
        self._numbers = {k: list(distinct).index(v if isinstance(v, str) else id(v)) for k, v in by_variable.items()}
        self.names = {each for each in distinct if isinstance(each, str)}
        self._laid = cache(self._lay)

    def omission(self, name: str) -> str:
        """Return a warning if the mapping of masks has no entry for this variable, or else ""."""
        if not self._listed or not self._listed.isdisjoint((name.removesuffix(INFLATION), None)):
            return ""
        return f"mask has no entry for {name!r}, so all of its points count as valid. Give it a mask, or None for that"

    def of(self, name: str, frame: Frame) -> tuple[str, xr.Variable] | None:
        """Return a variable's mask, on its own dimensions and in their order, with a key to load it under."""
        number = self._numbers.get(name.removesuffix(INFLATION), self._numbers.get(None))
        if number is None:
            return None
        horizontal = frozenset(dim for axis in frame.axes if axis.kind not in ("vertical", "time") for dim in axis.span)
        dims = self.meaning.ds.variables[name].dims
        mask = self._laid(number, dims, horizontal, frame.place)
        if mask is None:
            raise ValueError(
                f"the mask has the dimensions {self._masks[number].dims}, which do not fit those of {name!r}, {dims}: "
                f"rename them, or give each variable its own, as in mask={{{name!r}: ...}}"
            )
        return f"_mask {number} {mask.dims} {sorted(set(self._masks[number].dims) - set(dims), key=str)}", mask

    def _lay(
        self, number: int, dims: tuple[Hashable, ...], horizontal: frozenset[str], place: Place | None
    ) -> xr.Variable | None:
        """Move a mask onto a variable's dimensions. Return None if it does not fit them.

        A staggered point is valid if the points on both sides are. A surface point is valid if any level below it is.
        """
        meaning = self.meaning
        sizes = self.meaning.ds.sizes
        mask = self._masks[number]
        mask = mask.squeeze([dim for dim, size in mask.sizes.items() if size == 1 and dim not in dims])
        if not set(mask.dims) <= set(sizes):
            return None
        if not set(mask.dims) <= set(dims):
            shares = xr.Variable(mask.dims, mask.data.astype(np.float32), {"units": "share"})
            mask = mask if (moved := meaning.moved(shares, dims, place)) is shares else moved > 0.999
        lacking = [dim for dim in mask.dims if dim not in dims]
        others = [str(dim) for dim in dims if dim not in mask.dims and dim not in meaning.members]
        others = [dim for dim in others if not is_time_dim(meaning.ds, dim)]
        if any(other in horizontal or sizes[other] == sizes[dim] for dim in lacking for other in others):
            return None
        mask = mask.any(lacking) if lacking else mask
        return mask.transpose(*(dim for dim in dims if dim in mask.dims))


def _read(ds: xr.Dataset, mask: Any) -> xr.Variable:
    """Check one mask, and return it as booleans on the state's own labels."""
    if isinstance(mask, str):
        if mask not in ds.variables:
            raise ValueError(f"mask={mask!r} is no variable of ds: use one of {list(ds.variables)}, or a DataArray")
        mask = ds[mask]
    if not isinstance(mask, xr.DataArray):
        raise TypeError(
            f"mask must be a boolean DataArray or a variable's name, not {type(mask).__name__}: "
            f"for example mask=ds.tmask == 1. True is valid"
        )
    for dim in (dim for dim in mask.dims if dim in ds.dims):
        own = mask.indexes.get(dim)
        wanted = ds.indexes.get(dim)
        if mask.sizes[dim] == 1 and is_time_dim(ds, str(dim)):
            mask = mask.squeeze(dim, drop=True)
        elif own is not None and wanted is not None and not own.equals(wanted):
            mask = mask.isel({dim: _matching(own, wanted, dim)})
        elif mask.sizes[dim] != ds.sizes[dim]:
            raise ValueError(
                f"the mask has {mask.sizes[dim]} points along {dim!r}, and ds has {ds.sizes[dim]}: select the same ones"
            )
    values = mask.variable.to_base_variable()
    if values.chunks is None:
        return xr.Variable(values.dims, _valid(values.values))
    return xr.Variable(values.dims, values.data.map_blocks(_valid, dtype=bool, meta=np.empty((0,) * values.ndim, bool)))


def _matching(own: Any, wanted: Any, dim: Hashable) -> np.ndarray:
    """Return the index of each of the state's labels among the mask's. Labels are compared as float32."""
    if own.dtype.kind == "f":
        own = own.astype(np.float32)
        wanted = wanted.astype(np.float32)
    if not own.is_unique or (index := own.get_indexer(wanted)).min() < 0:
        raise ValueError(
            f"the mask's labels along {dim!r} are not those of ds. If its points are the same all the same, "
            f"pass mask.drop_vars({dim!r})"
        )
    return np.asarray(index)


def _valid(values: np.ndarray) -> np.ndarray:
    valid = values == 1
    if values.dtype != bool and (odd := ~valid & (values != 0) & (values == values)).any():
        raise ValueError(
            f"the mask holds {values[odd][0]}, but must hold only True and False, or 1 and 0: "
            f"say which points are valid, as in mask=ds.KMT > 0"
        )
    return np.asarray(valid)
