"""Read a table for a method: what each row measures, in the state's units, and how its prior is made and checked."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...conventions.quantities import is_difference, period_of
from ...functions.preparing import check_function
from ...observations.table import INDIRECT, SAMPLED, Table, flags
from ...planning.losses import MONITORED
from . import given
from .background import BackgroundError
from .call import Call, SampledFor
from .columns import GIVEN, IS_MONITORED, QUANTITY, READ_BY_TRIGGERS
from .control import QualityControl
from .coordinates import OwnLevel, with_own_levels
from .fitting import fitted
from .instruments import Instrument
from .keywords import ObservingKeywords
from .measurements import Numbering, Quantity, attributes_of, measured, numbered, value_column
from .operator import Operator
from .priors import Priors, Source
from .roster import Roster
from .slips import with_fill_values
from .surface import with_surface_rows
from .systems import with_systems_operators
from .terrain import Lapse, with_elevations
from .whole_columns import with_whole_columns
from .winds import Compass, checked_winds, pair_of, refuse_unrotated, refuse_unturned_inputs, with_angles

_OPERATED = "_"
"""The quantity of all rows, where one operator serves them and they name no variable."""


class Needs(NamedTuple):
    """What a solver asks of *observe*."""

    choices: Sequence[str]
    """The variables that rows may observe."""
    has_errors: bool
    one_for_one: bool
    """Whether each row corrects only the variable that it names, even if an operator or `prior=` gives its prior."""
    background: BackgroundError | None = None
    takes_given_priors: bool = True
    """False in a later pass, for which priors that were computed elsewhere are out of date."""
    has_nuggets: bool = False
    """Whether an error may be zero. Without a `background`, it then says nothing of how large an innovation may be."""

    @property
    def judges_by_errors(self) -> bool:
        return self.has_errors and (self.background is not None or not self.has_nuggets)


@dataclass(frozen=True)
class MeasuredRows:
    """The rows that have a value and an error, in the units of their quantities."""

    table: Table
    priors: Priors
    control: QualityControl

    @property
    def quantities(self) -> tuple[Quantity, ...]:
        """What is observed. The column `QUANTITY` numbers each row among these."""
        return self.control.quantities

    @property
    def names(self) -> list[str]:
        return [quantity.name for quantity in self.quantities]

    def sampled(self) -> SampledFor:
        """Return the variables that the priors and their checks need."""
        by_name: dict[str, list[int]] = {}
        for number, source in enumerate(self.priors.sources):
            for name in self._read_by(source):
                by_name.setdefault(name, []).append(number)

        is_for_all = len(self.priors.sources) == 1 and SAMPLED not in self.table.columns
        sampled = {name: None if is_for_all else tuple(numbers) for name, numbers in by_name.items()}
        if self.control.background:
            sampled |= dict.fromkeys(self.control.background.variables)
        if self.priors.lapse:
            sampled[self.priors.lapse.ground] = None
        return sampled

    def _read_by(self, source: Source) -> Sequence[str]:
        if isinstance(source, str):
            return pair_of(source, self.priors.winds) or [source]
        return source.visible if source else ()

    def apply(self, step: Callable[[Table], Table]) -> "MeasuredRows":
        return replace(self, table=self.table.apply(step))

    def carrying(self, more: Sequence[str] = ()) -> "MeasuredRows":
        """Mark the table so that only the columns that triggers read go into the graph. An operator may read any."""
        if any(isinstance(source, Instrument) for source in self.priors.sources):
            return self
        return self.apply(partial(_carrying, ("value", "error", *READ_BY_TRIGGERS, *more)))

    def by_quantity(self, call: Call) -> Iterator["MeasuredRows"]:
        """Yield the rows of each quantity by themselves, for a method that corrects one variable at a time."""
        for number, quantity in enumerate(self.quantities):
            rows = self if len(self.quantities) == 1 else self.apply(partial(_of_quantity, number))
            lapse = self.priors.lapse and self.priors.lapse._replace(rates=(self.priors.lapse.rates[number],))
            background = self.control.background and self.control.background.of(call.ds, quantity.name)
            priors = replace(self.priors, sources=(self.priors.sources[number],), lapse=lapse)
            control = replace(self.control, quantities=(quantity,), lapse=lapse, background=background)
            if quantity.name in call.on_grid and not call.has_members(quantity.name):
                priors = replace(priors, members=())
                control = replace(control, roster=None)
            yield replace(rows, priors=priors, control=control)


def _carrying(wanted: Sequence[str], table: Table) -> Table:
    return replace(table, carried=tuple(name for name in table.columns if name in wanted))


def _of_quantity(number: int, table: Table) -> Table:
    """Keep the rows of one quantity. The rows that were dropped earlier are reported with the first."""
    own = table.take(np.flatnonzero(table.columns[QUANTITY] == number))
    if number == 0:
        return own
    return replace(own.assign(**{QUANTITY: np.zeros(len(own), int)}), rejected=(), thinned=0)


def measured_rows(call: Call, table: Table, keywords: ObservingKeywords, needs: Needs) -> MeasuredRows:
    """Read a table. Its rows observe the variables that the solver allows, or what an operator gives."""
    prior = keywords.prior if needs.takes_given_priors else None
    operators = _operators(keywords, needs)
    stands_alone = prior is not None and not (needs.one_for_one and needs.choices)
    numbering = _numbering(keywords, needs, operators, stands_alone)
    table = with_systems_operators(table, keywords, needs.one_for_one)

    members = (call.ds.sizes[call.member],) if call.member else ()
    if members and not stands_alone:
        has_members = [name not in needs.choices or call.has_members(name) for name in numbering(table).names]
        is_ensemble = any(has_members) if prior is None else all(has_members)
        members = members if is_ensemble else ()
    if prior is not None:
        given.refuse_errors_given_twice(table, keywords)
        table = table.apply(partial(given.with_priors, name=prior, members=members))
    if keywords.prior is not None and keywords.outlier is None:
        table = table.apply(given.with_earlier_verdicts)

    names = numbering(table.in_memory()).names
    direct = [name for name in names if name in needs.choices and name not in operators]
    if len(table):
        for name in direct:
            _check_observable(call, table, keywords, name)
    operated = tuple(number for number, name in enumerate(names) if name in operators)
    table = table.apply(partial(_with_quantities, numbering, operated))
    winds = checked_winds(call, keywords.winds)
    named = {number: (_key(keywords, names[number]), operators[names[number]]) for number in operated}
    instruments, table = fitted(call, table, named, winds, needs.one_for_one)
    table = with_whole_columns(table, instruments, keywords)
    table = _with_vertical_positions(call, table, {name: names.index(name) for name in direct}, instruments, needs)

    prior_unit = given.unit_of_priors(table, prior)
    quantities = tuple(_quantity(call, name, name in direct, prior_unit, stands_alone) for name in names)
    quantities = tuple(instruments[at].quantity(each) if at in operated else each for at, each in enumerate(quantities))
    table = _in_their_units(table, keywords, needs, quantities, prior_unit)
    if call.trajectory:
        table = call.trajectory.within(table, call.grids.warn)

    sources = _sources(table, names, instruments)
    if winds:
        table = table.apply(partial(with_angles, compass=Compass.of(call, winds[0])))
    if winds or keywords.winds is None:
        unrotated = [source for source in sources if isinstance(source, str) and source not in winds]
        refuse_unrotated(call, table, unrotated, keywords, numbers=[names.index(name) for name in unrotated])
        for number, instrument in instruments.items():
            declared = [each.source for each in instrument.variables.values()]
            if instrument.has_stencil and instrument.needed == (names[number],):
                declared.append(names[number])  # the rows observe that very variable, only over more points
            read = [name for name in declared if name in call.on_grid and name not in winds]
            refuse_unturned_inputs(call, table, read, number, instrument.name)

    lapse = None
    if keywords.lapse_rate:
        lapse = Lapse.of(call, table, keywords, quantities)
        unit = call.unit_of(lapse.ground)
        table = table.apply(partial(with_elevations, column=keywords.elevation_column, unit=unit, rates=lapse.rates))

    control = QualityControl(
        quantities=quantities,
        outlier=keywords.outlier,
        has_errors=needs.judges_by_errors,
        background=needs.background,
        roster=Roster.of(call.ds, str(call.member)) if members else None,
        lapse=lapse,
    )
    return MeasuredRows(table, Priors(sources, members, winds, lapse), control)


def _with_vertical_positions(
    call: Call, table: Table, direct: Mapping[str, int], instruments: Mapping[int, Instrument], needs: Needs
) -> Table:
    """Place the rows that give no position along the state's vertical coordinate, and show operators where all lie."""
    read = {number: each.needed for number, each in instruments.items() if not each.is_column}
    table = with_surface_rows(call, table, direct, read, needs.choices or call.on_grid)
    coordinates = [coordinate for each in instruments.values() for coordinate in each.coordinates.values()]
    target = call.source.target() if any(isinstance(each, OwnLevel) for each in coordinates) else None
    return table.apply(partial(with_own_levels, target.scale.loaded())) if target else table


def _operators(keywords: ObservingKeywords, needs: Needs) -> dict[str, Any]:
    """Return the user's operators, by the quantity that each gives."""
    operator = keywords.operator
    if operator is None:
        return {}
    for each in operator.values() if isinstance(operator, Mapping) else [operator]:
        check_function(each.function if isinstance(each, Operator) else each, "operator")
    if isinstance(operator, Mapping):
        return dict(operator)
    return dict.fromkeys(needs.choices if needs.one_for_one else [_OPERATED], operator)


def _key(keywords: ObservingKeywords, name: str) -> str | None:
    """Return what a quantity's operator is called in errors, if the call gives it a name."""
    return keywords.variable if name == _OPERATED else name


def _numbering(
    keywords: ObservingKeywords, needs: Needs, operators: Mapping[str, Any], stands_alone: bool
) -> Callable[[Table], Numbering]:
    """Return the function that says what each row observes. If priors stand alone, their rows need name nothing."""
    number = given.numbered_beside_priors if stands_alone else numbered
    if _OPERATED in operators:
        return partial(number, variable=_OPERATED, choices=[_OPERATED])
    choices = needs.choices if needs.one_for_one else dict.fromkeys([*operators, *needs.choices])
    return partial(number, variable=keywords.variable, choices=list(choices))


def _with_quantities(numbering: Callable[[Table], Numbering], operated: Sequence[int], table: Table) -> Table:
    """Add each row's quantity, whether its prior is more than a sample of the state, and whether it is only scored."""
    numbers = numbering(table).numbers
    columns = {QUANTITY: numbers}
    if operated or SAMPLED in table.columns:
        columns[INDIRECT] = np.isin(numbers, operated) | ~table.columns.get(SAMPLED, np.True_)
    monitored = table.find(MONITORED)
    if monitored:
        columns[IS_MONITORED] = flags(table, monitored)
    return table.assign(**columns)


def _quantity(call: Call, name: str, is_direct: bool, prior_unit: str | None, stands_alone: bool) -> Quantity:
    """Describe what some rows observe. Where the state has no unit for it, given priors may."""
    fallback = prior_unit if name == given.WITH_PRIORS or not stands_alone else None
    if not is_direct:
        return Quantity(name, fallback)
    return Quantity(name, call.unit_of(name) or fallback, is_difference(name, call.ds.variables[name].attrs))


def _in_their_units(
    table: Table, keywords: ObservingKeywords, needs: Needs, quantities: Sequence[Quantity], prior_unit: str | None
) -> Table:
    """Convert the values, the errors and any given priors, and drop the rows that lack a value or an error."""
    if GIVEN in table.columns:
        table = table.apply(partial(given.with_priors_converted, unit=prior_unit, quantities=quantities))
    if not needs.judges_by_errors and keywords.outlier != math.inf:
        column = value_column(table, keywords)
        table = table.apply(partial(with_fill_values, column=column, quantities=len(quantities)))
    return table.apply(
        partial(
            measured,
            keywords=keywords.of_columns(),
            quantities=quantities,
            has_errors=needs.has_errors,
            may_be_exact=needs.has_nuggets,
        )
    )


def _sources(table: Table, names: Sequence[str], instruments: Mapping[int, Instrument]) -> tuple[Source, ...]:
    """Return where each quantity's priors come from. One whose rows all have given priors samples nothing."""
    sampled = set(range(len(names)))
    if SAMPLED in table.columns:
        sampled = set(np.unique(table.columns[QUANTITY][table.columns[SAMPLED]]).tolist())
    sources: list[Source] = []
    for number, name in enumerate(names):
        is_sampled = number in sampled and name != given.WITH_PRIORS
        sources.append(instruments.get(number, name) if is_sampled else None)
    return tuple(sources)


def _check_observable(call: Call, table: Table, keywords: ObservingKeywords, name: str) -> None:
    """Refuse to compare rows with a variable that is no one plain number at their place."""
    if name in call.parameters:
        _refuse_entries(call, name)
    extra = [dim for dim in call.source.extra_dims(name) if dim != call.member and call.ds.sizes[dim] > 1]
    if extra:
        call.source.refuse_doubtful(name)  # without true positions, a dimension may only seem to be extra
        raise ValueError(
            f"the observed variable {name!r} has the dimension {extra[0]!r}, but the observations do not say "
            f"where along it they lie: their columns are {table.names}. Add or rename a column "
            f"{extra[0]!r}, or select one with ds.isel({extra[0]}=0). If these are levels that follow the terrain, "
            f"give the radius a vertical entry, such as 'depth' or 'altitude'. If they are members, name them 'member'"
        )
    declared = attributes_of(table, value_column(table, keywords)) if table.find("variable") is None else {}
    refuse_direction(name, declared | call.ds.variables[name].attrs)


def _refuse_entries(call: Call, name: str) -> None:
    """Refuse to observe a parameter by name if each member has several numbers for it."""
    time = call.trajectory and call.trajectory.clock.dim
    for dim, size in call.ds.variables[name].sizes.items():
        if size > 1 and dim not in (call.member, time):
            raise ValueError(
                f"the observed parameter {name!r} has {size} entries along {dim!r}, and a row can be compared with "
                f"only one: give it an operator that picks the row's entry from state.{name}"
            )


def refuse_direction(name: str, attrs: Mapping[str, object]) -> None:
    """Refuse to analyse a direction, for which the mean of 350° and 10° would come out as 180°."""
    if period_of(name, attrs):
        raise ValueError(
            f"{name!r} is a direction, which wraps round and cannot be averaged as a number: analyse its eastward and "
            f"northward components instead, or leave it out with update=. If it is no direction, say what it is with "
            f"its attributes units and standard_name"
        )
