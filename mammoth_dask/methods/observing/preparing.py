"""Prepared observations: what each measures, in the state's units, and how its prior is made and checked.

They are made here alone. The methods, `observe` and `diagnose` only read them.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ...functions.preparing import Function, prepare
from ...grids.outputs import is_output
from ...observations.table import Table
from ...planning.losses import MONITORED
from ...units import convert
from ...warning import warn
from ..keywords import optional_positive
from .alarms import Roster
from .background import ELEVATION, HEIGHT, Background, with_elevations
from .call import Call
from .measurements import (
    GIVEN,
    QUANTITY,
    SAMPLED,
    column_for,
    given_priors,
    measured,
    quantities,
    single_labels,
    warn_of_contradictions,
)
from .priors import BUDDY, OUTLIER, PASSIVE, REJECTED, Observer, Source
from .surface import with_surface_rows
from .winds import ANGLE, Compass, checked, pair_of, warn_of_unrotated, with_angles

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

    def sampled(self) -> dict[str, tuple[int, ...] | None]:
        """Return the variables that the priors need, each with the quantities that need it, or None for all rows."""
        sources = self.observer.sources
        background = self.observer.background
        is_for_all = len(sources) == 1 and SAMPLED not in self.table.columns
        needs: dict[str, tuple[int, ...] | None] = {}
        for number, source in enumerate(sources):
            read = [source] if isinstance(source, str) else self.visible if source else ()
            for name in pair_of(source, self.observer.winds) or read:
                needs[name] = None if is_for_all else (*(needs.get(name) or ()), number)
        return needs | dict.fromkeys(background.sampled if background else ())

    def carrying(self, every_column: bool = False) -> Table:
        """Return the table, marked so that only the columns which the observer reads go into the graph."""
        if every_column or any(isinstance(source, Function) for source in self.observer.sources):
            return self.table
        return self.table.apply(_carrying)

    def by_variable(self, ds: xr.Dataset) -> Iterator[tuple[str, "Prepared"]]:
        """Yield each observed variable's name with only its rows, for a method that corrects each by itself."""
        for number, name in enumerate(self.names):
            own = self.table if len(self.names) == 1 else self.table.apply(partial(_of_quantity, number=number))
            part = slice(number, number + 1)
            observer = replace(self.observer, sources=self.observer.sources[part], units=self.observer.units[part])
            if not (observer.roster and observer.roster.dim in ds.variables[name].dims):
                observer = replace(observer, members=(), roster=None)
            observer = replace(observer, background=observer.background and observer.background.of(ds, name))
            yield name, Prepared(own, (name,), observer, self.visible)


def _carrying(table: Table) -> Table:
    wanted = {"value", "error", QUANTITY, GIVEN, SAMPLED, HEIGHT, ELEVATION, REJECTED, PASSIVE, ANGLE}
    return replace(table, carried=tuple(name for name in table.columns if name in wanted))


def _of_quantity(table: Table, number: int) -> Table:
    """Keep the rows of one quantity. The rows that were dropped earlier are reported with the first."""
    own = table.take(np.flatnonzero(table.columns[QUANTITY] == number))
    return replace(own.assign(**{QUANTITY: np.zeros(len(own), int)}), rejected=(), thinned=0) if number else own


def prepared(
    call: Call,
    table: Table,
    about: About,
    choices: Sequence[str],
    background: Background | None = None,
    is_filter: bool = False,
) -> Prepared:
    """Read a table for a method. Its rows observe the variables in `choices`, or what an operator gives.

    For a filter, rows that come with priors need observe neither.
    """
    variable, value, error, operator, prior, outlier, _ = about
    outlier = optional_positive("outlier", outlier)
    members = (call.ds.sizes[call.member],) if call.member else ()
    indirect = _operators(operator, choices, background)
    if "_" in indirect and not isinstance(operator, Mapping):
        variable = "_"
        choices = ()
    known = list(dict.fromkeys(choices if background else [*indirect, *choices]))
    needs_no_variable = prior is not None and (is_filter or not choices)
    numbering = partial(_beside_priors if needs_no_variable else quantities, variable=variable, choices=known)

    if not needs_no_variable:
        has_members = [k not in choices or call.member in call.ds.variables[k].dims for k in numbering(table)[0]]
        members = members if (any if prior is None else all)(has_members) else ()
    if prior is not None:
        table = table.apply(partial(_with_priors, name=prior, members=members, obeying=outlier is None))
    names = numbering(table.in_memory())[0]
    direct = [name for name in names if name in choices and name not in indirect]
    for name in direct if len(table) else ():
        _refuse_extra_dims(call, table, name)
    table = table.apply(partial(_with_quantities, numbering=numbering))
    table = with_surface_rows(call, table, direct, [names.index(name) for name in direct], choices or call.on_grid)
    if background:
        unit = call.ds.variables[background.elevation].attrs.get("units") if background.has_heights else None
        table = table.apply(partial(with_elevations, background=background, unit=unit))

    declared = prior and (table.units.get(prior) or table.units.get(f"{prior}_1"))
    own = {name: call.ds.variables[name].attrs.get("units") for name in direct}
    units = tuple(own.get(k) or (declared if k == _GIVEN or not needs_no_variable else None) for k in names)
    sampled: Collection[int] = range(len(names))
    if prior is not None:
        _warn_of_errors_given_twice(table, value, error)
        table = table.apply(partial(_with_priors_in, declared=declared, units=units))
        sampled = np.unique(table.columns[QUANTITY][table.columns[SAMPLED]]).tolist()
    table = table.apply(partial(measured, units=units, value=value, error=error))
    winds = checked(call, about.winds)
    single = single_labels(call.ds, timed=not call.trajectory).items()
    labels = {name: label.compute() for name, label in single if column_for(table, name, label)}
    if labels:
        table = table.apply(partial(warn_of_contradictions, labels=labels))
    if call.trajectory:
        table = call.trajectory.within(table, call.grids.warn)

    sources = tuple(
        (indirect.get(name) or name) if number in sampled and name != _GIVEN else None
        for number, name in enumerate(names)
    )
    if winds:
        table = table.apply(partial(with_angles, compass=Compass.of(call, winds[0])))
    if winds or about.winds is None:
        warn_of_unrotated(call, table, [each for each in sources if isinstance(each, str) and each not in winds], value)
    roster = Roster.of(call.ds, str(call.member)) if members else None
    background = background and background.of(call.ds, names[0])
    observer = Observer(sources, units, members, outlier, background, error is not None, winds, roster)
    return Prepared(table, names, observer, tuple(call.on_grid))


def _operators(operator: Operator | None, choices: Sequence[str], background: Background | None) -> dict[str, Source]:
    """Return the user's operators by the quantity that each gives. A filter's only operator is named "_"."""
    if isinstance(operator, Mapping):
        return {name: prepare(function, "operator") for name, function in operator.items()}
    if operator is None:
        return {}
    # In optimal interpolation it stands for the variable that is corrected.
    return dict.fromkeys(choices if background else ["_"], prepare(operator, "operator"))


def _with_quantities(table: Table, numbering: Callable[[Table], tuple[Sequence[str], np.ndarray]]) -> Table:
    """Add each row's number among the quantities and, if the table says, whether it is only scored."""
    table = table.assign(**{QUANTITY: numbering(table)[1]})
    column = table.find(MONITORED)
    return table.assign(**{PASSIVE: _flags(table, column)}) if column else table


def correctable(call: Call, variable: str | None, besides: Sequence[str] = ()) -> list[str]:
    """List the variables that a method of one variable can correct."""
    named = [variable] if variable else call.on_grid
    floats = call.floats()
    if named and set(named) <= set(call.on_grid) - set(floats):
        name = named[0]
        raise TypeError(f"{name!r} holds {call.ds[name].dtype}, which cannot take an increment: use astype")
    return [k for k in floats if k not in besides and (k == variable or not is_output(call.ds.variables[k]))]


def _with_priors(table: Table, name: str, members: tuple[int, ...], obeying: bool) -> Table:
    """Add the priors that the table gives. Rows that lack them are sampled, unless `observe` has tried that already.

    When `obeying`, the outliers that `observe` found stay rejected.
    """
    priors = given_priors(table, name, members)
    table = table.assign(**{GIVEN: priors, SAMPLED: np.isnan(priors).all(axis=tuple(range(1, priors.ndim)))})
    if "rejected" not in table.columns or (reasons := table.columns["rejected"]).dtype != object:
        return table
    table = table.assign(**{SAMPLED: table.columns[SAMPLED] & (pd.isna(reasons) | (reasons == ""))})
    return table.assign(**{REJECTED: (reasons == OUTLIER) | (reasons == BUDDY)}) if obeying else table


def _beside_priors(table: Table, variable: str | None, choices: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """Like `quantities`, where rows that have priors are all the first quantity.

    A row that has no prior and names an unknown variable is left among those, and is later dropped for that.
    """
    rows = np.flatnonzero(table.columns[SAMPLED])
    numbers = np.zeros(len(table), int)
    column = variable is None and table.find("variable")
    if column:
        lower = {name.casefold() for name in choices}
        rows = rows[np.array([str(name).casefold() in lower for name in table.columns[column][rows]], bool)]
    if not len(rows) or not (column or variable in choices or (variable is None and len(choices) == 1)):
        return (_GIVEN,), numbers
    names, found = quantities(table.take(rows), variable, choices)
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
    """Warn of a number as `error` beside the errors that `observe` converted, since its unit may now be wrong."""
    if value == "value" and isinstance(error, Real) and {"error", "rejected"} <= table.columns.keys():
        errors = table.numbers("error")
        errors = errors[np.isfinite(errors)]
        if len(errors) and not np.allclose(errors, error):
            warn(
                f"error={error!r} replaces the errors that md.observe put in the table in the state's unit, such as "
                f"{errors[0]:g}. To use those, leave out error=; to replace them, drop the column 'error'"
            )


def _flags(table: Table, column: str) -> np.ndarray:
    """Read a column of yes and no. An empty cell, which `concat` leaves, is no."""
    codes, kinds = pd.factorize(table.columns[column])
    words = pd.Series([str(kind).strip().lower() for kind in kinds] + [""])
    is_set = words.isin(["true", "1", "1.0", "yes"])
    odd = ~is_set & ~words.isin(["false", "0", "0.0", "no", ""])
    if odd.any():
        raise ValueError(
            f"the column {column!r} holds {words[odd].iloc[0]!r}: write True for rows that are only scored"
        )
    return np.asarray(is_set)[codes]


def _refuse_extra_dims(call: Call, table: Table, name: str) -> None:
    extra = [dim for dim in call.source.extra_dims(name) if dim != call.member and call.ds.sizes[dim] > 1]
    if extra:
        call.source.refuse_doubtful(name)  # without true positions, a dimension may only seem to be extra
        raise ValueError(
            f"the observed variable {name!r} has the dimension {extra[0]!r}, but the observations do not say "
            f"where along it they lie: their columns are {table.names}. Add or rename a column "
            f"{extra[0]!r}, select one with ds.isel({extra[0]}=0), or if these are members, name them 'member'"
        )
