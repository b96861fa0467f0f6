"""Prepared observations: what each measures, in the state's units, and how its prior is made and checked.

They are made here alone. The methods, `observe` and `diagnose` only read them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..compiler.functions import prepare
from ..compiler.outputs import is_output
from ..compiler.table import Table, warn
from .background import HEIGHT, Background, heights
from .call import Call
from .keywords import optional_positive
from .measurements import QUANTITY, given_priors, measured, quantities, warn_of_contradictions
from .priors import GIVEN, OUTLIER, REJECTED, Observer, Source

Operator = Callable[..., Any] | Mapping[str, Callable[..., Any]]


class About(NamedTuple):
    """The keywords that say what is observed."""

    variable: str | None = None
    value: str = "value"
    error: float | str | None = "error"
    operator: Operator | None = None
    prior: str | None = None
    outlier: float | None = None


@dataclass(frozen=True)
class Prepared:
    table: Table
    """The rows that have a value and an error. Their `value` and `error` are in `units`."""
    names: tuple[str, ...]
    """What is observed. The column `QUANTITY` numbers each row among these."""
    units: tuple[str | None, ...]
    observer: Observer
    visible: tuple[str, ...]
    """The variables that an operator sees."""

    def sampled(self) -> dict[str, np.ndarray | None]:
        """The variables that the priors need, each with the rows that need it, or None for all."""
        sources, background = self.observer.sources, self.observer.background
        needs: dict[str, np.ndarray | None] = {}
        for number, source in enumerate(sources):
            rows = self.table.columns[QUANTITY] == number
            for name in [source] if isinstance(source, str) else self.visible:
                earlier = needs.get(name)
                needs[name] = None if len(sources) == 1 else rows if earlier is None else rows | earlier
        return needs | dict.fromkeys(background.sampled if background else ())

    def carrying(self, every_column: bool = False) -> Table:
        """The table, marked so that only the columns which the observer reads go into the graph."""
        if every_column or not all(isinstance(source, str) for source in self.observer.sources):
            return self.table
        wanted = {"value", "error", QUANTITY, GIVEN, HEIGHT, REJECTED}
        return replace(self.table, carried=tuple(name for name in self.table.columns if name in wanted))

    def by_variable(self) -> Iterator[tuple[str, "Prepared"]]:
        """For a method that corrects each observed variable by itself: its name, and only its rows."""
        table = self.table
        for number, name in enumerate(self.names):
            own = table if len(self.names) == 1 else table.take(np.flatnonzero(table.columns[QUANTITY] == number))
            observer = replace(self.observer, sources=self.observer.sources[number : number + 1])
            yield name, Prepared(own, (name,), self.units[number : number + 1], observer, ())
            table = replace(table, rejected=(), thinned=0)  # reported once


def prepared(
    call: Call, table: Table, about: About, choices: Sequence[str], background: Background | None = None
) -> Prepared:
    """Rows observe the variables in `choices`, or else what an operator or their given priors stand for."""
    variable, value, error, operator, prior, outlier = about
    outlier, members = optional_positive("outlier", outlier), (call.ds.sizes[call.member],) if call.member else ()
    if prior is not None and operator is not None:
        raise ValueError("prior= and operator= both say how priors are made: give one of them")
    indirect: dict[str, Source | None] = {}
    if isinstance(operator, Mapping):
        indirect = {name: prepare(function, "operator") for name, function in operator.items()}
    elif operator is not None or (prior is not None and not choices):
        variable, choices, indirect = "_", (), {"_": operator and prepare(operator, "operator")}
    names, numbers = quantities(table, variable, list(dict.fromkeys([*indirect, *choices])))
    direct = [name for name in names if name not in indirect]
    for name in direct if len(table) else ():
        _refuse_riders(call, table, name)
    table = table.assign(**{QUANTITY: numbers})
    if prior is not None:
        members = members if all(call.member in call.ds.variables[name].dims for name in direct) else ()
        table = _with_priors(table, prior, members, obeying=outlier is None)
    if background:
        table = table.assign(**{HEIGHT: heights(call, table, background)})
    declared = prior and (table.units.get(prior) or table.units.get(f"{prior}_1"))
    units = tuple(declared or (call.ds.variables[k].attrs.get("units") if k in direct else None) for k in names)
    if prior is not None:
        _warn_of_errors_given_twice(table, value, error)
    table = measured(table, units, value, error)
    warn_of_contradictions(call.ds, table)
    sources = () if prior is not None else tuple(indirect.get(name) or name for name in names)
    observer = Observer(sources, members, outlier, background, has_errors=error is not None)
    return Prepared(table, names, units, observer, tuple(call.on_grid))


def correctable(call: Call, variable: str | None, besides: Sequence[str] = ()) -> list[str]:
    """The variables that a method of one variable can correct."""
    named, floats = [variable] if variable else call.on_grid, call.floats()
    if named and set(named) <= set(call.on_grid) - set(floats):
        name = named[0]
        raise TypeError(f"{name!r} holds {call.ds[name].dtype}, which cannot take an increment: use astype")
    return [k for k in floats if k not in besides and (k == variable or not is_output(call.ds.variables[k]))]


def _with_priors(table: Table, name: str, members: tuple[int, ...], obeying: bool) -> Table:
    """When `obeying`, the outliers that `observe` found stay rejected."""
    table = table.assign(**{GIVEN: given_priors(table, name, members)})
    if obeying and "rejected" in table.columns and table.columns["rejected"].dtype == object:
        return table.assign(**{REJECTED: table.columns["rejected"] == OUTLIER})
    return table


def _warn_of_errors_given_twice(table: Table, value: str, error: float | str | None) -> None:
    """`observe` converts the values, so the number that it was given as `error` can now be in the wrong unit."""
    if value == "value" and isinstance(error, Real) and {"error", "rejected"} <= table.columns.keys():
        errors = table.numbers("error")
        if len(errors := errors[np.isfinite(errors)]) and not np.allclose(errors, error):
            warn(
                f"error={error!r} replaces the errors that md.observe put in the table in the state's unit, such as "
                f"{errors[0]:g}. To use those, leave out error=; to replace them, drop the column 'error'"
            )


def _refuse_riders(call: Call, table: Table, name: str) -> None:
    if riders := [dim for dim in call.grids.riding(name) if dim != call.member]:
        raise ValueError(
            f"the observed variable {name!r} has the dimension {riders[0]!r}, but the observations do not say "
            f"where along it they lie: their columns are {table.names}. Add or rename a column "
            f"{riders[0]!r}, select one with ds.isel({riders[0]}=0), or if these are members, name them 'member'"
        )
