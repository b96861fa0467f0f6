"""Read a mapping as `update=`: group the variables by the rows that may update them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...functions.arguments import Fields
from ...kernels.aggregate import Aggregate, AggregateWork
from ...kernels.block import Block
from ...kernels.transitions import Transitions
from ...observations.table import Table
from ..observing.columns import QUANTITY
from ..observing.rows import MeasuredRows
from .transition import field_of
from .variables import chosen


class Group(NamedTuple):
    """Variables that the same observations update."""

    names: list[str]
    column: str | None = None
    """The column that marks those observations, or None if all may."""

    def acting(self, transitions: Transitions, usable: np.ndarray) -> np.ndarray:
        """Mark those of the `usable` transitions that may update the group."""
        return usable if self.column is None else usable & transitions.fields[field_of(self.column)]


class _Kind(NamedTuple):
    """The labels of some rows, in lower case. A key of `update=` may be either."""

    system: str
    variable: str


def grouped(
    rows: MeasuredRows,
    update: Mapping[str, str | Sequence[str]],
    choices: Sequence[str],
    parameters: Sequence[str],
    known: Sequence[str],
) -> tuple[list[Group], MeasuredRows]:
    """Return the groups, with the one of the most rows first, and the rows with a column for each.

    Rows with no entry may update all `choices` but the `parameters`. `known` are the names that a key may have although
    no row does: the state's variables, and the operators.
    """
    allowed = {str(key).casefold(): chosen(names, choices) for key, names in update.items()}
    counts = sum(rows.table.collect(partial(_count_kinds, rows.names)), Counter[_Kind]())
    _refuse_unknown_keys(update, counts, known)
    if parameters:
        _refuse_nameless_rows(counts, parameters)

    kinds_by_name: dict[str, set[_Kind]] = {name: set() for name in choices}
    for kind in counts:
        for name in _allowed_for(kind, allowed, choices, parameters):
            kinds_by_name[name].add(kind)
    names_by_kinds: dict[frozenset[_Kind], list[str]] = {}
    for name, kinds in kinds_by_name.items():
        names_by_kinds.setdefault(frozenset(kinds), []).append(name)

    largest_first = sorted(names_by_kinds, key=lambda kinds: -sum(counts[kind] for kind in kinds))
    groups = [Group(names_by_kinds[kinds], f"_group {number}") for number, kinds in enumerate(largest_first)]
    kinds_by_column = {str(group.column): sorted(kinds) for group, kinds in zip(groups, largest_first)}
    return groups, rows.apply(partial(_with_groups, rows.names, kinds_by_column))


def _allowed_for(
    kind: _Kind, allowed: Mapping[str, list[str]], choices: Sequence[str], parameters: Sequence[str]
) -> list[str]:
    """Return the variables that some rows may update: those that each entry for them lists, or else all fields."""
    entries = [allowed[label] for label in kind if label in allowed]
    if not entries:
        return [name for name in choices if name not in parameters]
    names = [name for name in choices if all(name in entry for entry in entries)]
    if not names:
        raise ValueError(
            f"update= has entries for the system {kind.system!r} and for its variable {kind.variable!r}, which have "
            f"no variable in common: keep one of the two"
        )
    return names


def _refuse_unknown_keys(update: Mapping[str, object], kinds: Counter[_Kind], known: Sequence[str]) -> None:
    """Refuse a key that may be a misspelling. A system may be absent from a table, if all that are there have keys."""
    keys = {str(key).casefold() for key in update}
    labels = {label for kind in kinds for label in kind} | {name.casefold() for name in known}
    unknown = [key for key in update if str(key).casefold() not in labels]
    unlisted = sorted({kind.system for kind in kinds if keys.isdisjoint(kind)})
    if unknown and unlisted:
        raise ValueError(
            f"update= names {unknown[0]!r}, which no row has as its system or its variable, while the rows of "
            f"{unlisted} have no entry and would update every variable. Correct the key or, if that system is only "
            f"absent from this table, give those rows an entry too"
        )


def _refuse_nameless_rows(kinds: Counter[_Kind], parameters: Sequence[str]) -> None:
    """Refuse a table that no key can match, so that no row would reach the parameters."""
    labels = {label for kind in kinds for label in kind}
    if labels and all(label.startswith("_") for label in labels):  # those that stand in for a name
        raise ValueError(
            f"update= is a mapping, but the rows name no variable and no system, so none would reach "
            f"{parameters[0]!r}: give update= as a list, or give the rows a column 'system'"
        )


def _kinds_of(names: Sequence[str], table: Table) -> tuple[np.ndarray, list[_Kind]]:
    """Return each row's number among the kinds, and those. `names` are the quantities, for rows with no labels."""
    column = table.find("variable")
    variables = table.columns[column] if column else np.array(names, object)[table.columns[QUANTITY]]
    variable_codes, variable_labels = pd.factorize(variables, use_na_sentinel=False)
    column = table.find("system")
    systems = table.columns[column] if column else np.full(len(table), np.nan)
    system_codes, system_labels = pd.factorize(systems, use_na_sentinel=False)

    codes, pairs = pd.factorize(system_codes * len(variable_labels) + variable_codes)
    kinds = []
    for pair in pairs:
        system, variable = divmod(pair, len(variable_labels))
        label = system_labels[system]
        own = variable_labels[variable] if pd.isna(label) or label == "" else label
        kinds.append(_Kind(str(own).casefold(), str(variable_labels[variable]).casefold()))
    return codes, kinds


def _count_kinds(names: Sequence[str], table: Table) -> Counter[_Kind]:
    codes, kinds = _kinds_of(names, table.without_examples())
    counts = Counter[_Kind]()
    for kind, count in zip(kinds, np.bincount(codes).tolist()):
        counts[kind] += count
    return counts


def _with_groups(names: Sequence[str], kinds_by_column: Mapping[str, Sequence[_Kind]], table: Table) -> Table:
    codes, kinds = _kinds_of(names, table)
    marks = {column: np.array([kind in own for kind in kinds], bool) for column, own in kinds_by_column.items()}
    return table.assign(**{column: by_kind[codes] for column, by_kind in marks.items()})


def marked(column: str, columns: Fields) -> np.ndarray:
    return columns[column]


@dataclass(frozen=True)
class OfGroup:
    """An aggregate that sees only the transitions which may update its group."""

    inner: Aggregate
    column: str

    @property
    def steady(self) -> bool:
        return self.inner.steady

    def begin(self, block: Block, incoming: Sequence[Transitions]) -> tuple[AggregateWork | None, Fields]:
        acting = []
        for transitions in incoming:
            is_own = transitions.fields[field_of(self.column)]
            if is_own.any():
                acting.append(transitions if is_own.all() else transitions.take(np.flatnonzero(is_own)))
        return self.inner.begin(block, acting) if acting else (None, {})
