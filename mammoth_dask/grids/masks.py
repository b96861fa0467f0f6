"""Find which points of each variable are valid, from `mask=` or else from the dataset's own masks."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np
import xarray as xr

from ..conventions.dimensions import is_time_dim
from ..conventions.meaning import Meaning
from ..conventions.place import Place
from ..kernels.coasts import Watch
from ..kernels.state import Mask, Variable
from .axes import Frame
from .classes import holds_classes
from .land import Land
from .outputs import INFLATION

Masking: TypeAlias = xr.DataArray | str | Mapping[str, xr.DataArray | str | None] | Literal[False]

_ALL = None
"""The key of a mask that serves every variable."""


class Masks:
    """The masks of a state's variables: those that `mask=` gives, or else the dataset's own."""

    def __init__(self, meaning: Meaning, given: Masking | None) -> None:
        self.meaning = meaning
        self._land = Land(meaning)
        self._given = _by_variable(meaning.ds, given)
        self.names = {mask for mask in self._given.values() if isinstance(mask, str)}
        """The variables that `mask=` names."""

        # A mask that several variables share is read once, and is known by its place in this list.
        self._masks: list[xr.Variable] = []
        self._places: dict[Hashable, int] = {}
        for mask in self._given.values():
            if mask is not None and _identity(mask) not in self._places:
                self._add(_identity(mask), _read(meaning.ds, mask))

        self._own = cache(self._land.mask)
        self._laid = cache(self._lay)
        self._watches: dict[str, Watch | None] = {}

    def applied(self, variable: Variable, name: str, frame: Frame, masks: dict[str, xr.Variable]) -> Variable:
        """Return a variable's description with its mask, and with all else that bears on which values can be used.

        Its mask is added to `masks`, under the key to load it by.
        """
        values = self.meaning.ds.variables[name]
        variable = variable._replace(classes=holds_classes(values), doubt=self._omission(name))

        mask = None
        found = self.of(name, frame)
        if found:
            key, mask = found
            masks[key] = mask
            variable = variable._replace(mask=Mask(key, tuple(dim in mask.dims for dim in values.dims)))

        if self._given or variable.classes:
            return variable
        if mask is None:
            variable = variable._replace(doubt=_undecoded(name, values))
        if name not in self._watches:
            self._watches[name] = self._watch(name, mask)
        return variable._replace(watch=self._watches[name])

    def require(self, name: str) -> None:
        """Refuse now, and not only when a task uses it, a variable that a mapping of masks leaves out."""
        omission = self._omission(name)
        if omission:
            raise ValueError(omission)

    def _omission(self, name: str) -> str:
        """Return the error for a variable that a mapping of masks leaves out, or else ""."""
        name = name.removesuffix(INFLATION)
        if not self._given or name in self._given or _ALL in self._given:
            return ""
        return (
            f"mask has no entry for {name!r}, which the call uses, so its land would count as sea. Give it a mask, or "
            f"write mask={{..., {name!r}: None}} if all of its points are valid"
        )

    def of(self, name: str, frame: Frame) -> tuple[str, xr.Variable] | None:
        """Return a variable's mask, on its own dimensions and in their order, with a key to load it under."""
        dims = self.meaning.ds.variables[name].dims
        horizontal = frozenset(dim for axis in frame.axes if axis.is_horizontal for dim in axis.span)
        for number in self._candidates(name.removesuffix(INFLATION), dims, horizontal):
            own_dims = self._masks[number].dims
            mask = self._laid(number, dims, horizontal, frame.place)
            if mask is not None:
                lost = sorted(set(own_dims) - set(dims), key=str)
                return f"_mask {number} {mask.dims} {lost}", mask
            if self._given:
                raise ValueError(
                    f"the mask has the dimensions {own_dims}, which do not fit those of {name!r}, {dims}: "
                    f"rename them, or give each variable its own, as in mask={{{name!r}: ...}}"
                )
        return None

    def _candidates(self, name: str, dims: tuple[Hashable, ...], horizontal: frozenset[str]) -> Iterator[int]:
        """Yield the places of the masks that may serve a variable: the one that was given, or the dataset's own."""
        ds = self.meaning.ds
        if self._given:
            mask = self._given.get(name, self._given.get(_ALL))
            if mask is not None:
                yield self._places[_identity(mask)]
        elif name in ds.variables:
            for own in self._land.mask_names(name, horizontal):
                mask = self._own(own, dims)
                if (own, mask.dims) not in self._places:
                    self._add((own, mask.dims), mask)
                yield self._places[own, mask.dims]

    def _add(self, identity: Hashable, mask: xr.Variable) -> None:
        self._places[identity] = len(self._masks)
        self._masks.append(mask)

    def _watch(self, name: str, mask: xr.Variable | None) -> Watch | None:
        """Return how the tasks are to look for land that is stored as 0, or None if they need not."""
        limits = self._land.limits(name)
        if limits is None:
            return None
        ds = self.meaning.ds
        values = ds.variables[name]
        member = self.meaning.member
        refusal = (
            f"{name!r} is exactly 0 beside values far from 0, which looks like land stored as 0, and the call would "
            f"sample or change those points. Pass mask= with the valid points, as in mask=ds[{name!r}] != 0. If the "
            f"zeros are real values, pass mask=False"
        )
        refusal_of_fills = (
            f"{name!r} holds a fill value, such as -999 or 1e20, that it does not declare, and the call would sample "
            f"or change those points. Make them NaN, or pass mask= with the valid points. If they are real values, "
            f"pass mask=False"
        )
        member_axis = values.dims.index(member) if member in values.dims else None
        across = [axis for axis, dim in enumerate(values.dims) if dim != member and not is_time_dim(ds, str(dim))]
        watch = Watch(limits, member_axis, tuple(across), refusal, refusal_of_fills)

        # The call can search a state in memory once and for all. Each task searches its own block of a lazy one.
        if not (values._in_memory and (mask is None or mask._in_memory)):
            return watch

        valid = None if mask is None else mask.set_dims(values.dims).values
        if watch.has_coast(values.values, valid):
            return watch._replace(found=True)
        return watch if watch.may_hold_fills(values.values) else None

    def _lay(
        self, number: int, dims: tuple[Hashable, ...], horizontal: frozenset[str], place: Place | None
    ) -> xr.Variable | None:
        """Move a mask onto a variable's dimensions. Return None if it does not fit them.

        A staggered point is valid if the points on both sides are. A surface point is valid if any level below it is.
        """
        meaning = self.meaning
        sizes = meaning.ds.sizes
        mask = self._masks[number]
        mask = mask.squeeze([dim for dim, size in mask.sizes.items() if size == 1 and dim not in dims])
        if not set(mask.dims) <= set(sizes):
            return None

        if not set(mask.dims) <= set(dims):
            shares = xr.Variable(mask.dims, mask.data.astype(np.float32), {"units": "share"})
            moved = meaning.moved(shares, dims, place)
            if moved is not shares:
                mask = moved > 0.999

        # A dimension of the mask alone is merged away, unless it may be one of the variable's under another name.
        merged = [dim for dim in mask.dims if dim not in dims]
        unmasked = [str(dim) for dim in dims if dim not in mask.dims and dim not in meaning.members]
        unmasked = [dim for dim in unmasked if not is_time_dim(meaning.ds, dim)]
        for dim in merged:
            if any(other in horizontal or sizes[other] == sizes[dim] for other in unmasked):
                return None
        if merged:
            mask = mask.any(merged)
        return mask.transpose(*(dim for dim in dims if dim in mask.dims))


def _undecoded(name: str, values: xr.Variable) -> str:
    """Return the error for floats that may still hold the code which their attributes declare, or else ""."""
    for key in ("_FillValue", "missing_value"):
        codes = np.ravel(values.attrs.get(key, []))
        if values.dtype.kind != "f" or codes.dtype.kind not in "iuf" or not np.isfinite(codes).any():
            continue
        if not values._in_memory or np.isin(values.values, codes.astype(values.dtype)).any():
            return (
                f"{name!r} has the attribute {key}={codes[0]:g}, so its missing points would count as that number. "
                f"Pass xr.decode_cf(ds), which makes them NaN. If it holds no such code, pass mask=False"
            )
    return ""


def _by_variable(ds: xr.Dataset, given: Masking | None) -> dict[str | None, Any]:
    """Return `mask=` as a mapping from variables, or from `_ALL`, to a mask or None."""
    if given is None:
        return {}
    if given is False:
        return {_ALL: None}
    if not isinstance(given, Mapping):
        return {_ALL: given}

    unknown = given.keys() - ds.data_vars.keys() - {_ALL}
    if unknown:
        raise ValueError(f"mask has an entry for {min(unknown)!r}, which ds lacks: use some of {list(ds.data_vars)}")
    return dict(given.items())


def _identity(mask: Any) -> Hashable:
    return mask if isinstance(mask, str) else id(mask)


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

    for dim in [dim for dim in mask.dims if dim in ds.dims]:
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
    meta = np.empty((0,) * values.ndim, bool)
    return xr.Variable(values.dims, values.data.map_blocks(_valid, dtype=bool, meta=meta))


def _matching(own: Any, wanted: Any, dim: Hashable) -> np.ndarray:
    """Return the index of each of the state's labels among the mask's. Labels are compared as float32."""
    if own.dtype.kind == "f":
        own = own.astype(np.float32)
        wanted = wanted.astype(np.float32)
    if not own.is_unique or not wanted.isin(own).all():
        raise ValueError(
            f"the mask's labels along {dim!r} are not those of ds. If its points are the same all the same, "
            f"pass mask.drop_vars({dim!r})"
        )
    return np.asarray(own.get_indexer(wanted))


def _valid(values: np.ndarray) -> np.ndarray:
    """Return a mask of ones and zeros as booleans. NaN is not valid, and any other number is refused."""
    valid = values == 1
    odd = ~valid & (values != 0) & (values == values)
    if odd.any():
        raise ValueError(
            f"the mask holds {values[odd][0]}, but must hold only True and False, or 1 and 0: "
            f"say which points are valid, as in mask=ds.KMT > 0"
        )
    return np.asarray(valid)
