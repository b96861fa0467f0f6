"""Reading `update=`: which variables a filter updates, and from which observing systems."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...observations.table import Table
from ...warning import warn
from ..observing.call import Call


class System(NamedTuple):
    """Variables that the same observations update."""

    names: list[str]
    kinds: frozenset[str] | None = None
    """The labels in the column `variable` of the rows that update them, or None if all rows do."""
    counted: bool = True
    """False if some of its rows are counted with another system's already."""

    def of(self, table: Table) -> Table:
        """Return the system's own rows. Of the rows that were dropped earlier, it also keeps only its own."""
        if not len(table.original.get(column := table.find("variable") or "", ())):
            return table
        codes, kinds = pd.factorize(table.original[column], use_na_sentinel=False)
        is_own = np.array([str(kind) in (self.kinds or ()) for kind in kinds])[codes]
        rejected = tuple((reason, rows[is_own[rows]]) for reason, rows in table.rejected)
        return replace(table.take(np.flatnonzero(is_own[table.rows])), rejected=rejected)


def by_system(call: Call, table: Table, update: Any) -> list[System]:
    """Group the updated variables by the rows that update them. The group with the most rows comes first.

    A mapping lists the variables for each label in the column `variable`. A label that it lacks updates all.
    """
    if not isinstance(update, Mapping):
        return [System(chosen_variables(call, update))]
    everything = chosen_variables(call, None)
    allowed = {str(kind).casefold(): chosen_variables(call, names) for kind, names in update.items()}
    column = table.require(["variable"], "to name each row's system for update=")
    counts = sum(table.collect(partial(_count_kinds, column)), Counter[str]())
    present = {kind.casefold() for kind in counts}
    for kind in sorted(allowed.keys() - present - {name.casefold() for name in everything}):
        # A system may be absent from one cycle's table, so only a likely misspelling is remarked on.
        for near in get_close_matches(kind, present - allowed.keys(), 1, 0.8):
            warn(f"update= names {kind!r}, which no row has. Add {near!r}, or it updates all")
    groups: dict[frozenset[str], list[str]] = {}
    for name in everything:
        kinds = frozenset(kind for kind in counts if name in allowed.get(kind.casefold(), everything))
        groups.setdefault(kinds, []).append(name)
    systems = []
    seen = set[str]()
    for kinds in sorted(groups, key=lambda kinds: -sum(counts[kind] for kind in kinds)):
        systems.append(System(groups[kinds], kinds, counted=seen.isdisjoint(kinds)))
        seen |= kinds if systems[-1].counted else set()
    return systems


def _count_kinds(column: str, table: Table) -> Counter[str]:
    table = table.without_examples()
    counts = Counter[str]()
    codes, kinds = pd.factorize(table.columns[column] if len(table) else np.empty(0), use_na_sentinel=False)
    for kind, count in zip(kinds, np.bincount(codes).tolist()):
        counts[str(kind)] += count
    return counts


def chosen_variables(call: Call, update: str | Sequence[str] | None) -> list[str]:
    ds = call.ds
    member = call.member
    if member is None:
        raise ValueError(f"ds has no dimension of members: name one of {list(ds.dims)} with member=")
    if ds.sizes[member] < 2:
        raise ValueError(f"{member!r} has {ds.sizes[member]} member: an ensemble filter needs at least 2")
    choices = call.with_members()
    if not choices:
        raise ValueError(f"ds has no float variable on the grid with the dimension {member!r}: convert one with astype")
    names = choices if update is None else [update] if isinstance(update, str) else list(dict.fromkeys(update))
    if not names or set(names) - set(choices):
        raise ValueError(
            f"update={update!r} must name float variables on the grid that have members: some of {choices}"
        )
    return names
