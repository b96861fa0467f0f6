"""Prepared observations: what each measures, in the state's units, and how its prior is made and checked.

They are made here alone. The methods, `observe` and `diagnose` only read them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..compiler.functions import Function, prepare
from ..compiler.losses import MONITORED
from ..compiler.outputs import is_output
from ..compiler.table import Table, warn
from ..units import convert
from .alarms import Roster
from .background import ELEVATION, HEIGHT, Background, elevations
from .call import Call
from .keywords import optional_positive
from .measurements import QUANTITY, given_priors, measured, quantities, warn_of_contradictions
from .priors import BUDDY, GIVEN, OUTLIER, PASSIVE, REJECTED, SAMPLED, Observer, Source
from .surface import with_surface_rows
from .trajectory import OUTSIDE_TRAJECTORY
from .winds import ANGLE, angles, checked, pair_of, warn_of_unrotated

Operator = Callable[..., Any] | Mapping[str, Callable[..., Any]]
_GIVEN = "_given"
"""The quantity of the rows that a filter takes with their priors alone."""


class About(NamedTuple):
    """The keywords that say what is observed."""

    variable: str | None = None
    value: str = "value"
    error: float | str | None = "error"
    operator: Operator | None = None
    prior: str | None = None
    outlier: float | None = None
    winds: Sequence[str] | None = None


@dataclass(frozen=True)
class Prepared:
    table: Table
    """The rows that have a value and an error. Their `value` and `error` are in the observer's `units`."""
    names: tuple[str, ...]
    """What is observed. The column `QUANTITY` numbers each row among these."""
    observer: Observer
    visible: tuple[str, ...]
    """The variables that an operator sees."""

    def sampled(self) -> dict[str, np.ndarray | None]:
        """The variables that the priors need, each with the rows that need it, or None for all."""
        sources, background = self.observer.sources, self.observer.background
        needs: dict[str, np.ndarray | None] = {}
        columns, winds = self.table.columns, self.observer.winds
        for number, source in enumerate(sources):
            rows = (columns[QUANTITY] == number) & columns.get(SAMPLED, True)
            read = [source] if isinstance(source, str) else self.visible if source else ()
            for name in pair_of(source, winds) or read:
                earlier = needs.get(name)
                needs[name] = None if rows.all() and len(sources) == 1 else rows if earlier is None else rows | earlier
        return needs | dict.fromkeys(background.sampled if background else ())

    def carrying(self, every_column: bool = False) -> Table:
        """The table, marked so that only the columns which the observer reads go into the graph."""
        if every_column or any(isinstance(source, Function) for source in self.observer.sources):
            return self.table
        wanted = {"value", "error", QUANTITY, GIVEN, SAMPLED, HEIGHT, ELEVATION, REJECTED, PASSIVE, ANGLE}
        return replace(self.table, carried=tuple(name for name in self.table.columns if name in wanted))

    def by_variable(self, ds: xr.Dataset) -> Iterator[tuple[str, "Prepared"]]:
        """For a method that corrects each observed variable by itself: its name, and only its rows."""
        table = self.table
        for number, name in enumerate(self.names):
            own = table if len(self.names) == 1 else table.take(np.flatnonzero(table.columns[QUANTITY] == number))
            part = slice(number, number + 1)
            observer = replace(self.observer, sources=self.observer.sources[part], units=self.observer.units[part])
            if not (observer.roster and observer.roster.dim in ds.variables[name].dims):
                observer = replace(observer, members=(), roster=None)
            observer = replace(observer, background=observer.background and observer.background.of(ds, name))
            own = own.assign(**{QUANTITY: np.zeros(len(own), int)}) if number else own
            yield name, Prepared(own, (name,), observer, self.visible)
            table = replace(table, rejected=(), thinned=0)  # reported once


def prepared(
    call: Call,
    table: Table,
    about: About,
    choices: Sequence[str],
    background: Background | None = None,
    is_filter: bool = False,
) -> Prepared:
    """Rows observe the variables in `choices`, or an operator. For a filter, rows with priors need observe neither."""
    variable, value, error, operator, prior, outlier, _ = about
    outlier, members = optional_positive("outlier", outlier), (call.ds.sizes[call.member],) if call.member else ()
    indirect: dict[str, Source] = {}
    if isinstance(operator, Mapping):
        indirect = {name: prepare(function, "operator") for name, function in operator.items()}
    elif operator is not None and background:  # it stands for the variable that is corrected
        indirect = dict.fromkeys(choices, prepare(operator, "operator"))
    elif operator is not None:
        variable, choices, indirect = "_", (), {"_": prepare(operator, "operator")}
    known, is_free = (
        list(dict.fromkeys(choices if background else [*indirect, *choices])),
        prior is not None and (is_filter or not choices),
    )
    names, numbers = ((), np.zeros(0)) if is_free else quantities(table, variable, known)
    has_members = [name not in choices or call.member in call.ds.variables[name].dims for name in names]
    if has_members and not (any if prior is None else all)(has_members):
        members = ()
    if prior is not None:
        table = _with_priors(table, prior, members, obeying=outlier is None)
    if is_free:
        names, numbers = _beside_priors(table, variable, known)
    direct = [name for name in names if name in choices and name not in indirect]
    for name in direct if len(table) else ():
        _refuse_extra_dims(call, table, name)
    table = table.assign(**{QUANTITY: numbers})
    table = with_surface_rows(call, table, direct, [names.index(name) for name in direct], choices or call.on_grid)
    if column := table.find(MONITORED):
        table = table.assign(**{PASSIVE: _flags(table, column)})
    if background:
        table = table.assign(**elevations(call, table, background))
    declared = prior and (table.units.get(prior) or table.units.get(f"{prior}_1"))
    own = {name: call.ds.variables[name].attrs.get("units") for name in direct}
    units = tuple(own.get(name) or (declared if name == _GIVEN or not is_free else None) for name in names)
    if prior is not None:
        _warn_of_errors_given_twice(table, value, error)
        table = _with_priors_in(table, declared, units)
    table, winds = measured(table, units, value, error), checked(call, about.winds)
    warn_of_contradictions(call.ds, table, timed=not call.trajectory)
    if call.trajectory and (outside := call.trajectory.outside(table) & table.columns.get(SAMPLED, True)).any():
        table = table.without(outside, OUTSIDE_TRAJECTORY)
        call.grids.warn("every observation is outside the trajectory: are they of another date?" * (not len(table)))
    needed = np.unique(table.columns[QUANTITY][table.columns[SAMPLED]]) if prior is not None else range(len(names))
    sources = tuple(
        (indirect.get(name) or name) if number in needed and name != _GIVEN else None
        for number, name in enumerate(names)
    )
    if winds:
        table = table.assign(**{ANGLE: angles(call, table, winds[0])})
    if winds or about.winds is None:
        warn_of_unrotated(call, table, [each for each in sources if isinstance(each, str) and each not in winds], value)
    roster = Roster.of(call.ds, str(call.member)) if members else None
    background = background and background.of(call.ds, names[0])
    observer = Observer(sources, units, members, outlier, background, error is not None, winds, roster)
    return Prepared(table, names, observer, tuple(call.on_grid))


def correctable(call: Call, variable: str | None, besides: Sequence[str] = ()) -> list[str]:
    """The variables that a method of one variable can correct."""
    named, floats = [variable] if variable else call.on_grid, call.floats()
    if named and set(named) <= set(call.on_grid) - set(floats):
        name = named[0]
        raise TypeError(f"{name!r} holds {call.ds[name].dtype}, which cannot take an increment: use astype")
    return [k for k in floats if k not in besides and (k == variable or not is_output(call.ds.variables[k]))]


def _with_priors(table: Table, name: str, members: tuple[int, ...], obeying: bool) -> Table:
    """Rows without any are sampled, unless `observe` has tried that. When `obeying`, its outliers stay rejected."""
    priors = given_priors(table, name, members)
    table = table.assign(**{GIVEN: priors, SAMPLED: np.isnan(priors).all(axis=tuple(range(1, priors.ndim)))})
    if "rejected" not in table.columns or (reasons := table.columns["rejected"]).dtype != object:
        return table
    table = table.assign(**{SAMPLED: table.columns[SAMPLED] & (pd.isna(reasons) | (reasons == ""))})
    return table.assign(**{REJECTED: (reasons == OUTLIER) | (reasons == BUDDY)}) if obeying else table


def _beside_priors(table: Table, variable: str | None, known: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """The quantities of the rows that lack priors, after one for all others. A row of an unknown one gets no prior."""
    rows, numbers = np.flatnonzero(table.columns[SAMPLED]), np.zeros(len(table), int)
    if column := variable is None and table.find("variable"):
        lower = {name.casefold() for name in known}
        rows = rows[np.array([str(name).casefold() in lower for name in table.columns[column][rows]], bool)]
    if not len(rows) or not (column or variable in known or (variable is None and len(known) == 1)):
        return (_GIVEN,), numbers
    names, found = quantities(table.take(rows), variable, known)
    numbers[rows] = found + 1
    return (_GIVEN, *names), numbers


def _with_priors_in(table: Table, declared: str | None, units: Sequence[str | None]) -> Table:
    priors = table.columns[GIVEN]  # a copy already
    for number, unit in enumerate(units):
        if (
            declared
            and unit != declared
            and (rows := (table.columns[QUANTITY] == number) & ~table.columns[SAMPLED]).any()
        ):
            priors[rows] = convert(priors[rows], declared, unit, what="the priors")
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


def _flags(table: Table, column: str) -> np.ndarray:
    """True or 1; an empty cell, which `concat` leaves, is False."""
    codes, kinds = pd.factorize(table.columns[column])
    words = pd.Series([str(kind).strip().lower() for kind in kinds] + [""])
    is_set = words.isin(["true", "1", "1.0", "yes"])
    if (odd := ~is_set & ~words.isin(["false", "0", "0.0", "no", ""])).any():
        raise ValueError(
            f"the column {column!r} holds {words[odd].iloc[0]!r}: write True for rows that are only scored"
        )
    return np.asarray(is_set)[codes]


def _refuse_extra_dims(call: Call, table: Table, name: str) -> None:
    if extra := [dim for dim in call.source.extra_dims(name) if dim != call.member and call.ds.sizes[dim] > 1]:
        raise ValueError(
            f"the observed variable {name!r} has the dimension {extra[0]!r}, but the observations do not say "
            f"where along it they lie: their columns are {table.names}. Add or rename a column "
            f"{extra[0]!r}, select one with ds.isel({extra[0]}=0), or if these are members, name them 'member'"
        )
