"""From a schedule to a task graph.

load(b) -> trigger(b) -> halo(b) -> aggregate(neighbours of b)
   |           `------------------> aggregate(b)
   `------------------------------> aggregate(b) -> analysis(b), one for each variable
"""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import AbstractContextManager
from operator import getitem
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize
from dask.typing import Key

from ..geometry.grid import crop
from ..geometry.locate import Location
from ..kernels.reach import Neighbour
from ..kernels.transitions import Region
from ..settings import setting
from ..version import __version__
from . import tasks
from .blocks import Machine
from .functions import Function
from .loading import chunks_of, load
from .nodes import Node, with_layer
from .routes import grouped
from .schedule import Schedule
from .sealed import Sealed
from .tasks import Attempt, Label, Observed, Phase, Points, Run


class Runtime(NamedTuple):
    """What the compiler needs of whatever will run the graph."""

    machine: Machine
    supervise: Callable[[Label], AbstractContextManager[Attempt]]
    ship: Callable[[str, list[Any], int], list[Any]]
    """Given a name, values and their bytes: the values, or references to them where the graph would be too large."""


class Graph:
    """The nodes of one run. `pending` is more columns of the table, by input row, that are still to be computed."""

    def __init__(
        self,
        schedule: Schedule,
        runtime: Runtime,
        trigger: Function,
        aggregate: Function | None,
        pending: Delayed | None = None,
        counted: bool = True,
    ) -> None:
        self.schedule, self.runtime, self.aggregate = schedule, runtime, aggregate
        layout, options = schedule.layout, schedule.options
        self.loaded = load(layout, schedule.blocks)
        self.coordinates = layout.coordinates()
        self.sources = {
            block: schedule.halos.source[at].tolist() for block, at in grouped(schedule.halos.target).items()
        }
        self.targets = {block: schedule.halos.target[at] for block, at in grouped(schedule.halos.source).items()}
        split = dict(setting("split")) if options.split else None
        dropped, arranged = dict(schedule.table.dropped), schedule.homes.arranged
        self.rows = arranged(schedule.table.rows)
        self.columns = {name: arranged(values) for name, values in schedule.table.fields.items()}
        if len(schedule.homes.spans) == 1:  # these may still be the caller's own arrays
            self.columns = {name: values.copy() for name, values in self.columns.items()}
        self.token = tokenize(
            repr(
                (__version__, options, split, dropped, counted, schedule.sampled, layout.variables, layout.grid.metric)
            ),
            (self.loaded.name, trigger.token, aggregate and aggregate.token, pending is not None and pending.key),
            (self.columns, self.rows, schedule.sites, layout.grid.coordinates, self.coordinates),
            schedule.fine_halos,
        )
        count = len(schedule.homes.spans) + len(self.sources)
        movable = self.loaded.cut_from_chunks
        self.run = Run(self.token, schedule.blocks.shape, count, dropped, counted, options.placement, split, movable)
        self.upstream = [self.loaded.graph, *([] if pending is None else [pending.dask])]
        self.layers: dict[str, dict[Key, Task]] = defaultdict(dict)
        self.triggers = self._triggers(trigger, pending)

    def _key(self, name: str, block: int, *more: int) -> Any:
        return (f"{name}-{self.token}", *self.schedule.blocks.indices[block], *more)

    def _add(
        self,
        role: str,
        block: int,
        function: Callable[..., Any],
        *args: Any,
        key: Any = None,
        beside: TaskRef | None = None,
    ) -> TaskRef:
        key, anchor = key or self._key(role, block), beside or self._state(block)
        label = Label(self.run, role, block, int(self.schedule.rank[block]), anchor.key)
        self.layers[key[0]][key] = Node(key, function, label, *args)
        return TaskRef(key)

    def _state(self, block: int) -> TaskRef:
        return TaskRef(self.loaded.keys[block])

    def _phase(self, function: Function, names: Sequence[str]) -> Phase:
        layout, options = self.schedule.layout, self.schedule.options
        variables, size = {name: layout.variables[name] for name in names}, layout.point_bytes(names)
        return Phase(self.runtime.supervise, Sealed(function.speed), variables, size, options.skipna, options.built_in)

    def _observed(self) -> list[Any]:
        schedule, blocks = self.schedule, self.schedule.blocks
        reached = self.sources if schedule.per_point else ()
        neighbours = {b: Neighbour(b, schedule.layout.grid.part(blocks.slices(b)), blocks.window(b)) for b in reached}
        location = schedule.location.take(np.arange(0))
        if schedule.sampled:
            location = Location(*(schedule.homes.arranged(part, axis=1) for part in vars(schedule.location).values()))

        def observed_in(block: int, span: slice) -> Observed:
            columns = {name: values[span] for name, values in self.columns.items()}
            around = [neighbours[target] for target in self.targets[block].tolist()] if neighbours else ()
            sites, leaving = schedule.sites[span], schedule.halos.leaving[span]
            return Observed(self.rows[span], sites, leaving, columns, location.take(span), around)

        observed = [observed_in(block, span) for block, span in schedule.homes.spans.items()]
        size = 2 * schedule.sites.nbytes + sum(values.nbytes for values in self.columns.values())
        return self.runtime.ship(f"observations-{self.token}", observed, size)

    def _triggers(self, function: Function, pending: Delayed | None) -> dict[int, TaskRef]:
        schedule, phase = self.schedule, self._phase(function, self.schedule.sampled)
        strips = {
            block: self._add(
                "strip", block, tasks.strip, self._state(block), phase.variables, schedule.blocks.window(block), points
            )
            for block, points in schedule.strips.points.items()
        }
        triggers = {}
        for (block, span), observed in zip(schedule.homes.spans.items(), self._observed()):
            more: Any = {}
            if pending is not None:
                more = TaskRef(key := self._key("priors", block))
                self.layers[key[0]][key] = Task(key, tasks.rows_of, TaskRef(pending.key), self.rows[span])
            needed = [strips[owner] for owner in schedule.strips.needs.get(block, ())]
            arguments = phase, schedule.blocks.window(block), observed, more, self._state(block), *needed
            triggers[block] = self._add("trigger", block, tasks.trigger, *arguments)
        return triggers

    def _halos(self) -> dict[tuple[int, int], TaskRef]:
        """What each aggregate reads of each trigger that reaches it."""
        schedule, halos = self.schedule, {}
        for source, targets in self.targets.items():
            halos[source, source] = self.triggers[source]
            others = targets[targets != source]
            for number, group in enumerate(
                others[:, None] if schedule.fine_halos[source] else [others] * bool(len(others))
            ):
                region = Region(schedule.layout.grid.metric.space, group, schedule.boxes[group])
                key, trigger = self._key("halo", source, number), self.triggers[source]
                node = self._add("halo", source, tasks.halo, trigger, region, key=key, beside=trigger)
                halos |= {(source, target): node for target in group.tolist()}
        return halos

    def _aggregates(self) -> dict[int, TaskRef]:
        assert self.aggregate
        layout, blocks = self.schedule.layout, self.schedule.blocks
        phase, halos = self._phase(self.aggregate, list(layout.variables)), self._halos()
        located_by = tuple(dim for dim in layout.dims if dim in self.coordinates)
        points = [
            Points(
                layout.grid.part(window),
                {k: crop(v, window) for k, v in self.coordinates.items()},
                located_by,
                self.schedule.rows,
            )
            for window in map(blocks.slices, self.sources)
        ]
        size = sum(values.nbytes for values in (*layout.grid.coordinates, *self.coordinates.values()))
        aggregates = {}
        for (block, sources), own in zip(self.sources.items(), self.runtime.ship(f"points-{self.token}", points, size)):
            arguments = phase, blocks.window(block), own, self._state(block), *(halos[each, block] for each in sources)
            aggregates[block] = self._add(
                "aggregate", block, tasks.aggregate, *arguments, beside=self.triggers.get(block)
            )
        return aggregates

    def analysis(self) -> dict[str, da.Array]:
        """The new state of each variable that an aggregate may change."""
        layout, blocks = self.schedule.layout, self.schedule.blocks
        aggregates, names = self._aggregates(), {}
        for name, variable in layout.variables.items():
            if not variable.writable:
                continue
            names[name] = layer = f"analysis-{name}-{self.token}"
            dims = [layout.dims.index(dim) if dim in layout.dims else None for dim in layout.ds.variables[name].dims]
            for block, index in enumerate(blocks.indices):
                if variable.surface:
                    part = blocks.slices(block)[variable.surface[0]]
                    if not part.start <= variable.surface[1] < part.stop:
                        continue
                key: Any = (layer, *(0 if dim is None else index[dim] for dim in dims))
                if block in aggregates:
                    self._add(
                        "analysis", block, tasks.output, aggregates[block], name, key=key, beside=aggregates[block]
                    )
                else:
                    self.layers[layer][key] = Task(key, getitem, self._state(block), name)
        arrays, common = {}, self._assemble(exclude=set(names.values()))
        for name, layer in names.items():
            values = layout.ds.variables[name]
            meta = np.empty((0,) * values.ndim, values.dtype)
            graph = with_layer(common, layer, self.layers[layer])
            arrays[name] = da.Array(graph, layer, chunks_of(values, layout, blocks), meta=meta)
        return arrays

    def samples(self, count: int, shapes: Mapping[str, tuple[int, ...]]) -> Delayed:
        """The fields of all transitions, by input row. A row without one is NaN."""
        key = f"samples-{self.token}"
        self.layers[key][key] = Task(key, tasks.by_row, count, shapes, *self.triggers.values())
        return Delayed(key, self._assemble())

    def _assemble(self, exclude: Container[str] = ()) -> HighLevelGraph:
        graph = HighLevelGraph.merge(*self.upstream)
        for name, nodes in self.layers.items():  # in the order in which they were made, so each needs only earlier ones
            if name not in exclude:
                graph = with_layer(graph, name, nodes)
        return graph
