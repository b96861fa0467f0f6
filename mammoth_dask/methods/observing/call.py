"""One call of a built-in method: its state, that state's grids, and how the work is run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ...conventions.dimensions import members_of
from ...core import RunKeywords
from ...functions.arguments import Fields
from ...graph.building import Runtime
from ...grids.grids import Grids
from ...grids.radius import Radius
from ...observations.table import Table
from ...planning.routing import Needed
from ...planning.schedule import Options, Use
from ...runtime import cluster
from .measurements import QUANTITY, SAMPLED
from .trajectory import Trajectory

SampledFor = Mapping[str, tuple[int, ...] | None]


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

    @classmethod
    def of(
        cls, ds: xr.Dataset, table: Table, radius: Radius, member: str | None, keywords: RunKeywords, at: Any = None
    ) -> "Call":
        given: dict[str, Any] = dict(keywords)
        unknown = given.keys() - RunKeywords.__annotations__.keys()
        if unknown:
            raise TypeError(f"unexpected keyword {min(unknown)!r}: see the method's help for those that it takes")
        given.pop("storage_options", None)  # the table is open already
        about = {name: given.pop(name, None) for name in ("periodic", "mask", "window")}
        about["member"] = member = _member(ds, member)
        # The methods say themselves why an observation is dropped, and a taper's columns may hold NaN.
        options = replace(Options(**given), skipna=False)
        path = None
        if at is None:
            grids = source = Grids(ds, table, radius, **about)
        else:
            path = Trajectory.of(ds, at, table, radius, member)
            grids = Grids(path.analysed, table, radius, **about, whole=path.clock.dim)
            source = Grids(path.sampled, table, path.radius, **about)
            source.warn = grids.warn
            if isinstance(options.blocks, Mapping):
                options = replace(options, blocks={k: v for k, v in options.blocks.items() if k != path.clock.dim})
        return cls(grids.ds, member, grids, grids.variables(), options, cluster.runtime(), source, path)

    def on(self, ds: xr.Dataset) -> "Call":
        """Return the same call on another state."""
        grids = self.grids.on(ds)
        return replace(self, ds=ds, grids=grids, source=grids, on_grid=grids.variables())

    def floats(self) -> list[str]:
        """List the variables that can take an increment. Where the radius spans time, they must have that dimension."""
        floats = {
            name: self.ds.variables[name].dims for name in self.on_grid if self.ds.variables[name].dtype.kind == "f"
        }
        return [name for name, dims in floats.items() if set(self.grids.time_dims(name)) <= set(dims)]

    def with_members(self) -> list[str]:
        return [name for name in self.floats() if self.member in self.ds.variables[name].dims]

    def beside(self, name: str, others: Iterable[str]) -> list[str]:
        """List those of `others` that can be read at each point of the variable `name`."""
        grids = self.grids
        return [k for k in others if len(grids.split([name, k])) == 1 and grids.layer_dims(k) <= grids.layer_dims(name)]

    def uses(self, update: Sequence[str], sampled: SampledFor, read: Iterable[str] = ()) -> list[Use]:
        """Return the grids of the variables in `update`, the main one first, and then any others that are sampled.

        `sampled` gives the quantities whose rows need each variable, or None for all rows. Those of `read`
        that lie on an updated grid can be read at its points.
        """
        for name in update:
            self.grids.warn(self.grids.masks.omission(name))
        updated = self.grids.split(update, by_layers=True)
        left = list(sampled)
        uses = []
        for group in updated:
            own = [] if self.trajectory else self.beside(group[0], left)
            if len(updated) > 1:  # a row without a layer must still find a variable without one
                own = [name for name in own if self.grids.layer_dims(name) == self.grids.layer_dims(group[0])]
            left = [name for name in left if name not in own]
            layout = self.grids.layout(list(dict.fromkeys([*group, *own, *self.beside(group[0], read)])), group)
            uses.append(Use(layout, tuple(own), _needed(sampled, own)))
        for group in self.source.split(left, by_layers=True):
            uses.append(Use(self.source.layout(group, ()), tuple(group), _needed(sampled, group), updated=False))
        return uses


def _needed(sampled: SampledFor, names: Sequence[str]) -> Needed | None:
    quantities = [each for name in names if (each := sampled[name]) is not None]
    if not quantities or len(quantities) < len(names):
        return None
    return partial(_sampling, tuple(sorted(set().union(*quantities))))


def _sampling(quantities: tuple[int, ...], columns: Fields) -> np.ndarray:
    """Mark the rows of these quantities that take their priors from the state."""
    return np.isin(columns[QUANTITY], quantities) & columns.get(SAMPLED, True)


def _member(ds: xr.Dataset, member: str | None) -> str | None:
    if member is not None and member not in ds.dims:
        raise ValueError(f"member={member!r} is no dimension of ds: use one of {list(ds.dims)}")
    found = [member] if member else list(members_of(ds))
    found = [dim for dim in found if ds.sizes[dim] > 1] or found[:1]
    if len(found) > 1:
        raise ValueError(f"the dimensions {found} could each be the members: choose one with member=")
    return found[0] if found else None
