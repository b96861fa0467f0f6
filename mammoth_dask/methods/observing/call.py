"""One call of a built-in method: its state, that state's grids, and how the work is run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from ...conventions.dimensions import members_of
from ...core import RunKeywords
from ...functions.arguments import Fields
from ...graph.building import Runtime
from ...grids.grids import Grids
from ...grids.radius import Radius
from ...observations.table import SAMPLED, Table
from ...planning.routing import RowChoice
from ...planning.schedule import Options, Use
from ...runtime import cluster
from ..unplaced import SHARE, parameters_of, with_parameters
from .columns import QUANTITY
from .keywords import ObservingKeywords
from .trajectory import Trajectory

SampledFor = Mapping[str, tuple[int, ...] | None]
"""For each variable that is sampled, the quantities whose rows need it, or None if all rows do."""


@dataclass(frozen=True)
class Call:
    """What every step of a method needs to know of the call that it serves."""

    ds: xr.Dataset
    """The state that is updated."""
    member: str | None
    grids: Grids
    on_grid: list[str]
    """The numeric variables that lie on some grid."""
    options: Options
    runtime: Runtime
    source: Grids
    """Where priors are sampled: `grids`, or else those of the trajectory."""
    trajectory: Trajectory | None
    name: str
    """That of the method, for the dashboard."""
    winds: Any = None
    """The keyword `winds`, as it was given."""

    @classmethod
    def of(
        cls,
        ds: xr.Dataset,
        table: Table,
        radius: Radius,
        observing: ObservingKeywords,
        running: RunKeywords,
        name: str,
        for_covariances: bool = False,
        member: str | None = None,
        caps_radii: bool = False,
        describing: Sequence[str] = (),
        needs_distances: bool = False,
    ) -> "Call":
        """Find the grids of a state. With `caps_radii`, a row's own radius may exceed the call's, and is cut down.

        `describing` names further columns that the solver reads, which need not be positions.
        """
        member = member_of(ds, member or observing.member)
        # The methods say themselves why an observation is dropped, and a taper's columns may hold NaN.
        options = replace(running.options(), skipna=False)
        measured = [observing.value, observing.error, observing.prior, observing.elevation_column]
        grids_of = partial(
            Grids,
            table=table,
            periodic=running.periodic,
            mask=running.mask,
            window=running.window,
            member=member,
            measured=[*measured, *observing.operators_columns, *describing],
            has_column_rows=observing.has_column_rows(table),
            caps_radii=caps_radii,
            for_covariances=for_covariances,
            needs_distances=needs_distances,
        )

        trajectory = None
        if observing.at is None:
            grids = source = grids_of(ds, radius=radius)
        else:
            trajectory = Trajectory.of(ds, observing.at, table, radius, member)
            time = trajectory.clock.dim
            grids = grids_of(trajectory.analysed, radius=radius, whole=time)
            source = grids_of(trajectory.sampled, radius=trajectory.radius)
            source.warn = grids.warn
            if isinstance(options.blocks, Mapping):
                options = replace(options, blocks={dim: size for dim, size in options.blocks.items() if dim != time})

        return cls(
            ds=grids.ds,
            member=member,
            grids=grids,
            on_grid=grids.variables(),
            options=options,
            runtime=cluster.runtime(),
            source=source,
            trajectory=trajectory,
            name=name,
            winds=observing.winds,
        )

    def on(self, ds: xr.Dataset) -> "Call":
        """Return the same call on another state, which may lack the members."""
        if SHARE in self.ds.coords:
            ds = ds.assign_coords({SHARE: self.ds[SHARE]})
        if self.trajectory:
            time = self.trajectory.clock.dim
            grids = self.grids.on(ds.isel({time: self.trajectory.chosen}))
            source = self.source.on(ds.isel({time: self.trajectory.needed}))
        else:
            grids = self.grids.on(ds)
            source = grids if self.source is self.grids else self.source.on(ds)
        member = self.member if self.member in ds.dims else None
        return replace(self, ds=grids.ds, member=member, grids=grids, on_grid=grids.variables(), source=source)

    @cached_property
    def parameters(self) -> list[str]:
        """The variables that have members and no position."""
        return parameters_of(self.grids, self.source, self.member, self.trajectory and self.trajectory.clock.dim)

    def floats(self) -> list[str]:
        """List the variables that can take an increment. Where the radius spans time, they must have that dimension."""
        floats = []
        for name in self.on_grid:
            values = self.ds.variables[name]
            if values.dtype.kind == "f" and set(self.grids.time_dims(name)) <= set(values.dims):
                floats.append(name)
        return floats

    def has_members(self, name: str) -> bool:
        return self.member in self.ds.variables[name].dims

    def unit_of(self, name: str) -> str | None:
        return self.ds.variables[name].attrs.get("units")

    def valid_points(self, name: str) -> xr.Variable | None:
        """Return a variable's mask, if it has one."""
        frame = self.grids.frame_of(name)
        found = frame and self.grids.masks.of(name, frame)
        return found[1] if found else None

    def beside(self, name: str, others: Iterable[str]) -> list[str]:
        """List those of `others` that can be read at each point of the variable `name`."""
        grids = self.grids
        on_its_grid = [other for other in others if len(grids.split([name, other])) == 1]
        return [other for other in on_its_grid if grids.layer_dims(other) <= grids.layer_dims(name)]

    def uses(self, update: Sequence[str], sampled: SampledFor, read: Sequence[str] = ()) -> list[Use]:
        """Return the grids of the variables in `update`, the main one first, and then any others that are sampled.

        Those of `read` that lie on an updated grid can be read at its points.
        """
        for name in update:
            self.grids.masks.require(name)
        groups = self.grids.split(update, by_layers=True)
        others = [name for name in sampled if name not in self.on_grid and name in self.ds.variables]
        parameters = [name for name in others if not self.source.frame_of(name)]
        elsewhere = [name for name in sampled if name not in parameters]
        winds = tuple(map(str, np.ravel(self.winds or ())))
        uses = []

        for group in groups:
            own = self.beside(group[0], elsewhere) if self.source is self.grids else []
            if len(groups) > 1:  # a row without a layer must still find a variable without one
                own = [name for name in own if self.grids.layer_dims(name) == self.grids.layer_dims(group[0])]
            elsewhere = [name for name in elsewhere if name not in own]
            names = dict.fromkeys([*group, *own, *self.beside(group[0], read)])
            layout = self.grids.layout(list(names), written=group)
            uses.append(Use(layout, sampled=tuple(own), sampled_by=_sampled_by(sampled, own), winds=winds))

        for group in self.source.split(elsewhere, by_layers=True):
            layout = self.source.layout(group, written=())
            sampled_by = _sampled_by(sampled, group)
            uses.append(Use(layout, sampled=tuple(group), sampled_by=sampled_by, winds=winds, updated=False))
        if not groups:  # only parameters are updated, by the rows within reach of the main grid
            uses.insert(0, Use(self.grids.main().only(())))
        return self._sampling_too(uses, parameters, sampled) if parameters else uses

    def _sampling_too(self, uses: list[Use], parameters: Sequence[str], sampled: SampledFor) -> list[Use]:
        """Let the grid whose blocks run the triggers sample some parameters. Each of its blocks then holds them."""
        home = next((use for use in uses if use.sampled), None if self.trajectory else uses[0])
        if home is None:
            home = Use(self.source.main().only(()), updated=False)
            uses = [*uses, home]
        names = (*home.sampled, *parameters)
        layout = with_parameters(home.layout, parameters)
        new = replace(home, layout=layout, sampled=names, sampled_by=_sampled_by(sampled, names))
        return [new if use is home else use for use in uses]


def _sampled_by(sampled: SampledFor, names: Sequence[str]) -> RowChoice | None:
    """Return what marks the rows that need some of these variables, or None if all rows do."""
    quantities: set[int] = set()
    for name in names:
        own = sampled[name]
        if own is None:
            return None
        quantities.update(own)
    return partial(_sampling, tuple(sorted(quantities))) if names else None


def _sampling(quantities: tuple[int, ...], columns: Fields) -> np.ndarray:
    """Mark the rows of these quantities that take their priors from the state."""
    return np.isin(columns[QUANTITY], quantities) & columns.get(SAMPLED, True)


def member_of(ds: xr.Dataset, named: str | None) -> str | None:
    """Return the dimension of members, if the state has one."""
    if named is not None:
        if named not in ds.dims:
            raise ValueError(f"member={named!r} is no dimension of ds: use one of {list(ds.dims)}")
        return named
    candidates = list(members_of(ds))
    found = [dim for dim in candidates if ds.sizes[dim] > 1] or candidates[:1]
    if len(found) > 1:
        raise ValueError(f"the dimensions {found} could each be the members: choose one with member=")
    return found[0] if found else None
