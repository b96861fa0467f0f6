"""What every built-in method does with its arguments, before and after its own arithmetic."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from ..compiler.coordinates import MEMBER_NAMES
from ..compiler.functions import prepare
from ..compiler.graph import Graph
from ..compiler.layout import Grids, Layout
from ..compiler.radius import Radius
from ..compiler.schedule import Options, make_schedule
from ..compiler.table import Table
from ..core import RunKeywords, compile_run
from ..kernels.records import Fields, Lazy
from ..kernels.speeds import batched
from ..runtime import cluster
from .measurements import QUANTITY, measured, quantities, warn_of_contradictions
from .observation_space import Serial, Trigger, forward, pending_columns
from .priors import GIVEN


class Problem:
    """One call of a method: a state, its grids, and observations with `value` and `error` in the state's units."""

    def __init__(self, ds: xr.Dataset, table: Table, radius: Radius, member: str | None, keywords: RunKeywords) -> None:
        given: dict[str, Any] = dict(keywords)
        if unknown := given.keys() - RunKeywords.__annotations__.keys():
            raise TypeError(f"unexpected keyword {min(unknown)!r}: see the method's help for those that it takes")
        periodic = given.pop("periodic", None)
        # The methods say themselves why an observation is dropped, and a taper's columns may hold NaN.
        self.options = replace(Options(**given), skipna=False, built_in=True)
        self.ds, self.table, self.member = ds, table, _member(ds, member)
        self.grids = Grids(ds, table, radius, periodic, self.member)
        self.on_grid = self.grids.variables()
        self.runtime = cluster.runtime()

    def floats(self) -> list[str]:
        return [name for name in self.on_grid if self.ds.variables[name].dtype.kind == "f"]

    def measure(
        self,
        variable: str | None,
        value: str,
        error: float | str | None,
        choices: Sequence[str],
        indirect: Iterable[str] = (),
    ) -> tuple[str, ...]:
        """Read the table, and name what it observes: variables out of `choices`, or `indirect` quantities."""
        indirect = list(indirect)
        names, numbers = quantities(self.table, variable, list(dict.fromkeys([*indirect, *choices])))
        direct = [name for name in names if name not in indirect]
        for name in direct if len(self.table) else ():
            self._refuse_riders(name)
        units = [self.ds.variables[name].attrs.get("units") if name in direct else None for name in names]
        self.table = measured(self.table.assign(**{QUANTITY: numbers}), units, value, error)
        warn_of_contradictions(self.ds, self.table)
        return names

    def by_variable(
        self, variable: str | None, value: str, error: float | str | None, besides: Sequence[str] = ()
    ) -> Iterator[tuple[str, "Problem"]]:
        """For a method of one variable: each observed one, and the problem with only its rows."""
        named = [variable] if variable else self.on_grid
        if named and set(named) <= set(self.on_grid) - set(self.floats()):
            name = named[0]
            raise TypeError(f"{name!r} holds {self.ds[name].dtype}, which cannot take an increment: use astype")
        names = self.measure(variable, value, error, [name for name in self.floats() if name not in besides])
        table = self.table
        for number, name in enumerate(names):
            own = copy(self)
            own.table = table if len(names) == 1 else table.take(np.flatnonzero(table.columns[QUANTITY] == number))
            yield name, own
            table = replace(table, rejected=(), thinned=0)  # reported once

    def _refuse_riders(self, name: str) -> None:
        if riders := [dim for dim in self.grids.riding(name) if dim != self.member]:
            raise ValueError(
                f"the observed variable {name!r} has the dimension {riders[0]!r}, but the observations do not say "
                f"where along it they lie: their columns are {self.table.names}. Add or rename a column "
                f"{riders[0]!r}, select one with ds.isel({riders[0]}=0), or if these are members, name them 'member'"
            )

    def layout(self, update: Sequence[str], read: Iterable[str] = ()) -> Layout:
        """One in which only the variables in `update` can be written."""
        layout = self.grids.layout([*update, *(name for name in read if name not in update)])
        variables = {k: v if k in update else v._replace(writable=False) for k, v in layout.variables.items()}
        return replace(layout, variables=variables)

    def beside(self, name: str, others: Iterable[str]) -> list[str]:
        """Those of `others` that can be read at each point of the variable `name`."""
        grids = self.grids
        return [k for k in others if len(grids.split([name, k])) == 1 and grids.layer_dims(k) <= grids.layer_dims(name)]

    def solve(
        self,
        trigger: Trigger,
        aggregate: Callable[[Layout], Callable[..., Any]],
        *,
        sampled: Sequence[str],
        update: Sequence[str],
        read: Sequence[str] = (),
        columns: Iterable[str] | None = (),
        serial: Serial | None = None,
        counted: bool = True,
    ) -> dict[str, da.Array]:
        """The new values of the variables in `update`, each on its own grid.

        `trigger` sees the variables in `sampled` and the table's `columns` (None for all). `aggregate` makes the
        function for one grid, which sees those of `read` that lie there. Where one run cannot do that, or there is a
        `serial` step, the state is sampled first, and one task in observation space does the trigger's work.
        """
        groups = self.grids.split(update, by_layers=True)
        table = self._narrowed(columns)
        pending = None
        if serial or len(groups) > 1 or len(self.beside(groups[0][0], sampled)) < len(sampled):
            pending = pending_columns(trigger, serial, table, self.sample(sampled, table))
            trigger, sampled, table = forward, (), replace(table, carried=())
        arrays: dict[str, da.Array] = {}
        for group in groups:
            layout = self.layout(group, self.beside(group[0], [*sampled, *read]))
            functions = prepare(batched(trigger), "trigger"), prepare(batched(aggregate(layout)), "aggregate")
            run = layout, table, *functions, self.options, self.runtime
            arrays |= compile_run(*run, sampled=tuple(sampled), pending=pending, counted=counted and not arrays)
        return arrays

    def _narrowed(self, columns: Iterable[str] | None) -> Table:
        if columns is None:
            return self.table
        wanted = {"value", "error", QUANTITY, GIVEN, *columns}
        return replace(self.table, carried=tuple(name for name in self.table.columns if name in wanted))

    def sample(self, names: Sequence[str], table: Table) -> list[Delayed]:
        """The variables at each row of the table, one mapping for each grid."""
        samples, numbered = [], replace(table, rows=np.arange(len(table)), carried=())
        for group in self.grids.split(names, by_layers=True):
            layout = self.grids.layout(group)
            schedule = make_schedule(layout, numbered, self.options, self.runtime.machine, sampling_only=True)
            shapes = {name: tuple(self.ds.sizes[dim] for dim in layout.riding([name])) for name in group}
            graph = Graph(schedule, self.runtime, prepare(_copy, "trigger"), None, counted=False)
            samples.append(graph.samples(len(table), shapes))
        return samples


def _member(ds: xr.Dataset, member: str | None) -> str | None:
    if member is not None and member not in ds.dims:
        raise ValueError(f"member={member!r} is no dimension of ds: use one of {list(ds.dims)}")
    found = [member] if member else [str(dim) for dim in ds.dims if str(dim).casefold() in MEMBER_NAMES]
    if len(found) > 1:
        raise ValueError(f"the dimensions {found} could each be the members: choose one with member=")
    return found[0] if found else None


@batched
def _copy(state: Lazy, obs: Lazy) -> Fields:
    return {name: state[name] for name in dir(state)}
