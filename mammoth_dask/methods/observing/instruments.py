"""Call an operator for the rows of one observing system, with the state and the columns as it asks for them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...functions.arguments import Argument, Batch, Doubt, Lazy
from ...functions.callbacks import call
from ...functions.plain import Plain
from ...functions.preparing import Function
from ...kernels.stencils import COLUMN_OF
from ...observations.columns import as_column, first_known
from ...observations.table import Table
from ...planning.routing import systems_of
from ...units import convert
from .coordinates import Coordinate, Samples
from .measurements import Quantity

_MOST_NAMED = 3


class Conversion(NamedTuple):
    """Where an operator finds one of its inputs, and the units between which it is converted."""

    source: str
    unit: str | None = None
    wanted: str | None = None

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return convert(values, self.unit, self.wanted, what=repr(self.source))


@dataclass(frozen=True)
class Instrument:
    """An operator, fitted to the state and the table of one call."""

    function: Function
    name: str | None
    """Its key in the mapping of operators, if it has one."""
    visible: tuple[str, ...]
    """The variables and coordinates that are sampled for it."""
    needed: tuple[str, ...]
    """The variables on the grid that it reads, as far as is known."""
    units: str | None = None
    """The unit of its result."""
    is_column: bool = False
    has_stencil: bool = False
    """Whether it has a column or a footprint."""
    coordinates: Mapping[str, Coordinate] = field(default_factory=dict)
    """The coordinates of the levels that it sees, where those are not sampled."""
    variables: Mapping[str, Conversion] = field(default_factory=dict)
    columns: Mapping[str, Conversion] = field(default_factory=dict)
    """The inputs that are converted or renamed, by the name that the function reads."""
    result: Conversion | None = None
    """From its unit to that of a variable which it corrects one for one."""

    def quantity(self, plain: Quantity) -> Quantity:
        """Return what its rows observe, given what they would if it declared no unit."""
        if not self.units:
            return plain
        return plain._replace(unit=self.result.wanted if self.result else self.units, operators_unit=self.units)

    def __call__(self, state: Lazy, obs: Lazy, rows: np.ndarray, members: tuple[int, ...]) -> np.ndarray:
        """Return the priors of some rows of a batch."""

        def describe(item: int) -> str:
            return f"the value {obs.value[rows[item]]}"

        arguments = Argument(self._state(state, obs, rows, members)), Argument(self._obs(obs, rows))
        batch = Batch("operator", len(rows), arguments, describe)
        why = "one value for each member" if members else "one value"
        with naming(lambda: self._systems(obs, rows)):
            priors = call(self.function, batch, members, why)
        if self.is_column:
            priors = np.where(self._has_column(state, rows), priors.T, np.nan).T
        return self.result(priors) if self.result else priors

    def _has_column(self, state: Lazy, rows: np.ndarray) -> np.ndarray:
        """Mark the rows that are neither outside the grid nor on land, where `np.nansum` would make a prior of 0."""
        keys = [COLUMN_OF + name for name in self.needed if COLUMN_OF + name in state]
        is_empty = np.full(len(rows), bool(keys))
        for key in keys:
            if not is_empty.any():
                break
            with suppress(Doubt):  # the function has run, so it does not read that variable
                columns = state[key]
                values = columns.reshape(len(columns), -1)
                is_empty &= np.isnan(values[rows, 0])
                is_empty[is_empty] = np.isnan(values[rows[is_empty]]).all(axis=1)
        return ~is_empty

    def _state(self, state: Lazy, obs: Lazy, rows: np.ndarray, members: tuple[int, ...]) -> Lazy:
        def sample(name: str) -> np.ndarray:
            return np.asarray(state[prefix + name][rows])

        def read(name: str) -> np.ndarray:
            conversion = self.variables.get(name, Conversion(name))
            if conversion.source in self.coordinates:
                return conversion(self.coordinates[conversion.source](Samples(sample, obs, rows, members)))
            return conversion(sample(conversion.source))

        prefix = COLUMN_OF if self.is_column else ""
        sampled = [name for name in self.visible if prefix + name in state]
        return Lazy(dict.fromkeys([*sampled, *self.coordinates, *self.variables]), read)

    def _obs(self, obs: Lazy, rows: np.ndarray) -> Lazy:
        def read(name: str) -> np.ndarray:
            conversion = self.columns.get(name, Conversion(name))
            values = obs[conversion.source][rows]
            if values.dtype == object:
                values = self._restacked(name, values)
            return conversion(values) if values.dtype != object else values

        names = [name for name in dir(obs) if not name.startswith("_")]
        return Lazy(dict.fromkeys([*names, *self.columns]), read)

    def _restacked(self, name: str, values: np.ndarray) -> np.ndarray:
        """Join the arrays of this system's rows, where those of other systems have other lengths."""
        if not np.ndim(first_known(values)):
            return values
        values = as_column(values)
        if values.dtype == object and not isinstance(self.function.speed, Plain):
            lengths = sorted({np.size(each) for each in values if each is not None})
            raise ValueError(
                f"the column {name!r} holds arrays with the lengths {lengths}: give each row the same number of "
                f"entries, such as one for each level"
            )
        return values

    def _systems(self, obs: Lazy, rows: np.ndarray) -> list[str]:
        """Name the observing systems of some rows."""
        labels = {name: obs[name][rows] for name in dir(obs) if name.casefold() in ("variable", "system")}
        return systems_in(self.name, Table(labels, rows))


def systems_in(name: str | None, table: Table) -> list[str]:
    """List the observing systems of some rows. If the table names none, that is the `name` of their operator."""
    _, names = systems_of(table)
    return list(filter(None, names)) or list(filter(None, [name]))


@contextmanager
def naming(systems: Callable[[], list[str]]) -> Iterator[None]:
    """Add to any error the observing systems whose operator raised it."""
    try:
        yield
    except Exception as error:
        names = systems()
        if names:
            where = f"in the operator of the system {' or '.join(map(repr, names[:_MOST_NAMED]))}"
            is_plain = len(error.args) == 1 and str(error) == error.args[0]
            if is_plain:
                error.args = (f"{where}: {error}",)
            else:
                error.add_note(where)
        raise
