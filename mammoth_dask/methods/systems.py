"""Reading `update=`: which variables a filter updates, and from which observing systems."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..compiler.table import Table
from .call import Call


class System(NamedTuple):
    """Variables that the same observations update."""

    names: list[str]
    rows: np.ndarray | None = None
    """Whether each row of the input is one of those, unless all are."""
    counted: bool = True
    """False if some of its rows are counted with another system's already."""

    def of(self, table: Table) -> Table:
        assert self.rows is not None
        rejected = tuple((reason, rows[self.rows[rows]]) for reason, rows in table.rejected)
        return replace(table.take(np.flatnonzero(self.rows[table.rows])), rejected=rejected)


def by_system(call: Call, table: Table, update: Any) -> list[System]:
    """A mapping gives the variables by the names in the column `variable`. A name that it lacks updates all."""
    if not isinstance(update, Mapping):
        return [System(chosen_variables(call, update))]
    everything = chosen_variables(call, None)
    allowed = {str(kind).casefold(): chosen_variables(call, names) for kind, names in update.items()}
    column = table.require(["variable"], "to name each row's system for update=")
    codes, kinds = pd.factorize(table.columns[column] if len(table) else np.empty(0), use_na_sentinel=False)
    present = {str(kind).casefold() for kind in kinds}
    for kind in sorted(allowed.keys() - present - {name.casefold() for name in everything}):
        # A system may be absent from one cycle's table, so only a likely misspelling is remarked on.
        for near in get_close_matches(kind, present - allowed.keys(), 1, 0.8):
            warnings.warn(f"update= names {kind!r}, which no row has. Add {near!r}, or it updates all", stacklevel=2)
    groups: dict[tuple[bool, ...], list[str]] = {}
    for name in everything:
        groups.setdefault(tuple(name in allowed.get(str(kind).casefold(), everything) for kind in kinds), []).append(
            name
        )
    systems, seen = [], np.zeros(len(table), bool)
    for wanted, names in sorted(groups.items(), key=lambda group: -np.count_nonzero(np.array(group[0], bool)[codes])):
        rows = np.array(wanted, bool)[codes]
        systems.append(System(names, rows, not (rows & seen).any()))
        seen |= rows & systems[-1].counted
    return systems


def chosen_variables(call: Call, update: str | Sequence[str] | None) -> list[str]:
    ds, member = call.ds, call.member
    if member is None:
        raise ValueError(f"ds has no dimension of members: name one of {list(ds.dims)} with member=")
    if ds.sizes[member] < 2:
        raise ValueError(f"{member!r} has {ds.sizes[member]} member: an ensemble filter needs at least 2")
    if not (choices := call.with_members()):
        raise ValueError(f"ds has no float variable on the grid with the dimension {member!r}: convert one with astype")
    names = choices if update is None else [update] if isinstance(update, str) else list(dict.fromkeys(update))
    if not names or set(names) - set(choices):
        raise ValueError(
            f"update={update!r} must name float variables on the grid that have members: some of {choices}"
        )
    return names
