"""Share out a call's keywords between its two states: the unknowns, and the fields that the model makes of them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import xarray as xr

from ....conventions.meaning import Meaning
from ....core import RunKeywords
from ....grids.radius import HORIZONTAL
from ....observations.cells import WINDOWS
from ....observations.table import Table
from ...method import Method


class Fitted(NamedTuple):
    """The keywords for one state."""

    radius: Any
    running: RunKeywords
    lost: tuple[str, ...] = ()
    """The entries of the call's radius that are only for the other state."""

    @classmethod
    def of(cls, method: Method, state: xr.Dataset, other: xr.Dataset | None) -> "Fitted":
        """Leave out the entries that only the `other` state has a use for. One that is not known yet may use any.

        An entry that fits neither stays, and so is refused.
        """

        def is_the_others(name: str) -> bool:
            return not _has(state, name) and (other is None or _has(other, name))

        def own(entries: Any) -> Any:
            if not isinstance(entries, Mapping):
                return entries
            return {name: each for name, each in entries.items() if not is_the_others(name)} or None

        running = method.running
        window = running.window
        if window in WINDOWS and is_the_others("time"):
            window = None
        mask = running.mask
        if isinstance(mask, Mapping):
            mask = {name: _mask(each, state, other) for name, each in (own(mask) or {}).items()} or None
        else:
            mask = _mask(mask, state, other)
        running = replace(running, blocks=own(running.blocks), periodic=own(running.periodic), window=window, mask=mask)

        radius = own(method.radius)
        if not (radius and isinstance(method.radius, Mapping)):
            return cls(method.radius, running)
        return cls(radius, running, lost=tuple(name for name in method.radius if name not in radius))

    def table(self, table: Table) -> Table:
        """Drop the rows' own radii for the entries that are lost."""
        unread = {f"radius_{name}".casefold() for name in self.lost}
        columns = {name: values for name, values in table.columns.items() if name.casefold() not in unread}
        return replace(table, columns=columns)


def time_labels(ds: xr.Dataset) -> list[Any]:
    """Return the labels of a state's dimension of time, which are none if it has no such dimension."""
    clocks = _meaning(ds).clocks("time")
    return list(clocks[0].labels.values) if clocks else []


def _meaning(ds: xr.Dataset) -> Meaning:
    return Meaning(ds, None, lambda dim: False)


def _has(ds: xr.Dataset, name: str) -> bool:
    """Tell whether an entry of this name can mean anything for a state."""
    if name in (HORIZONTAL, "east", "north"):
        return True
    if name == "time":
        return bool(time_labels(ds))
    is_one_value = name in ds.coords and not ds.variables[name].ndim
    meaning = _meaning(ds)
    return isinstance(name, str) and not is_one_value and bool(meaning.has(name) or meaning.clocks(name))


def _mask(mask: Any, state: xr.Dataset, other: xr.Dataset | None) -> Any:
    """Return a mask, or None if it is of the other state's grid. A mask that both share may be a variable of either."""
    if isinstance(mask, str) and mask not in state.variables:
        if other is None:
            return None
        mask = other.get(mask, mask)
    if isinstance(mask, xr.DataArray) and not _fits(mask, state) and (other is None or _fits(mask, other)):
        return None
    return mask


def _fits(mask: xr.DataArray, ds: xr.Dataset) -> bool:
    if any(ds.sizes.get(dim) != size for dim, size in mask.sizes.items()):
        return False
    shared = mask.indexes.keys() & ds.indexes.keys()
    return all(mask.indexes[dim].sort_values().equals(ds.indexes[dim].sort_values()) for dim in shared)
