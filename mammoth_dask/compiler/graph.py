"""From a schedule to a task graph.

load(b) -> trigger(b) -> halo(b) -> aggregate(neighbours of b)
   |           `------------------> aggregate(b)
   `------------------------------> aggregate(b) -> analysis(b), one for each variable

Triggers run at the blocks of the home grid. Any other grid has its own loads, halos and aggregates, and sends the
triggers strips. A serial step stands between all triggers and all halos.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import astuple, replace
from functools import cached_property
from operator import getitem
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize
from dask.typing import Key

from ..geometry.grid import crop
from ..geometry.locate import Location
from ..kernels.block import Nodes, Points
from ..kernels.reach import Neighbour
from ..kernels.records import Fields
from ..kernels.state import Variable, Window
from ..kernels.transitions import Region, Route, Transitions
from ..settings import setting
from ..version import __version__
from . import reloading, tasks
from .blocks import Machine
from .budget import Budget
from .functions import Function
from .loading import Loaded, chunk_index, chunks_of, load, uncopied
from .losses import account
from .nodes import Node, with_layer
from .routes import find_strips, grouped
from .schedule import Schedule, Sheet
from .sealed import Sealed
from .tasks import Aggregating, Label, Observed, Run, Sampled, Supervise, Triggering

Serial = Callable[[Transitions], Fields]
"""Given all transitions in input order, with their sites on the first grid, it returns their new fields."""


class Runtime(NamedTuple):
    """What the compiler needs of whatever will run the graph."""

    machine: Machine
    supervise: Supervise
    ship: Callable[[str, list[Any], int], list[Any]]
    """Given a name, values and their bytes: the values, or references to them where the graph would be too large."""


class _Pass(NamedTuple):
    """One sweep over the blocks of one grid. The runtime follows each as a run of its own."""

    sheet: Sheet
    run: Run
    loaded: Loaded

    def key(self, name: str, block: int, *more: int) -> Any:
        return (f"{name}-{self.run.token}", *self.sheet.blocks.indices[block], *more)

    def state(self, block: int) -> Task | TaskRef:
        return self.loaded.state(block)


class Graph:
    """The nodes of one run. A run that is not `counted` is over observations that another accounts for."""

    def __init__(
        self,
        schedule: Schedule,
        runtime: Runtime,
        trigger: Function,
        serial: Serial | None = None,
        counted: bool = True,
    ) -> None:
        self.schedule, self.runtime, self.serial, self.counted = schedule, runtime, serial, counted
        self.budgets = {sheet: Budget(schedule, sheet) for sheet in schedule.sheets}
        for budget in self.budgets.values():
            budget.check_limits()
        self.whole = {sheet: load(sheet.layout, sheet.blocks) for sheet in schedule.sheets if sheet.use.aggregate}
        # No block may wait in memory for a serial step, so it is loaded once for the triggers and once after it.
        self.twice = [each for each, loaded in self.whole.items() if serial and reloading.pays(each, loaded)]
        first = {
            sheet: self.whole[sheet]
            if sheet in self.whole and sheet not in self.twice
            else load(sheet.layout.only(sheet.use.sampled), sheet.blocks)
            for sheet in schedule.sheets
        }
        self.coordinates = {sheet: sheet.layout.coordinates() for sheet in self.whole}
        self.columns = {name: schedule.homes.arranged(values) for name, values in schedule.table.fields.items()}
        if len(schedule.homes.spans) == 1:  # these may still be the caller's own arrays
            self.columns = {name: values.copy() for name, values in self.columns.items()}
        self.losses, self.tally = account(schedule)
        self.routes, self.routed = _routes(schedule)
        self.split = dict(setting("split")) if schedule.options.split else None
        self.token = tokenize(
            repr((__version__, schedule.options, self.split, schedule.reaching.dropped, counted)),
            (trigger.token, serial, self.columns, self.routed, self.losses and astuple(self.losses)),
            [self._described(sheet, loaded) for sheet, loaded in first.items()],
        )
        self.upstream = [loaded.graph for loaded in first.values()]
        self.layers: dict[str, dict[Key, Task]] = defaultdict(dict)
        self.passes = {sheet: self._pass(sheet, loaded, late=False) for sheet, loaded in first.items()}
        self.home = self.passes[schedule.home]
        self.triggers = self._triggers(trigger)

    def _described(self, sheet: Sheet, first: Loaded) -> Any:
        use, layout, loads = sheet.use, sheet.layout, (first.name, self.whole.get(sheet, first).name)
        plain = use.sampled, use.outputs, use.stride, layout.variables, layout.grid.metric, loads
        arrays = layout.grid.coordinates, self.coordinates.get(sheet), use.needed, self.budgets[sheet].fine_halos
        return repr(plain), use.aggregate, arrays, sheet.location.by_member

    def _pass(self, sheet: Sheet, loaded: Loaded, late: bool) -> _Pass:
        schedule, triggering = self.schedule, sheet is self.schedule.home and not late
        aggregating = sheet in self.whole and late == (sheet in self.twice)
        token = self.token if triggering else tokenize(self.token, schedule.sheets.index(sheet), late)
        count = triggering * len(schedule.homes.spans) + aggregating * len(np.unique(sheet.halos.target))
        dropped, counted = dict(schedule.reaching.dropped), self.counted and triggering
        losses = self.losses if counted else None
        placing = schedule.options.placement, self.split, loaded.cut_from_chunks
        layers = tuple(
            (sheet.layout.dims.index(each.dim), sheet.layout.ds.sizes[each.dim]) for each in sheet.layout.layers
        )
        return _Pass(sheet, Run(token, sheet.blocks.shape, count, dropped, counted, *placing, losses, layers), loaded)

    def _add(
        self,
        at: _Pass,
        role: str,
        block: int,
        function: Callable[..., Any],
        *args: Any,
        key: Any = None,
        beside: TaskRef | None = None,
    ) -> TaskRef:
        key, anchor = key or at.key(role, block), beside.key if beside else at.loaded.keys[block]
        label = Label(at.run, role, block, int(at.sheet.rank[block]), anchor)
        self.layers[key[0] if isinstance(key, tuple) else key][key] = Node(key, function, label, *args)
        return TaskRef(key)

    def _strips(self, at: _Pass, name: str, names: Sequence[str], points: dict[int, np.ndarray]) -> dict[int, TaskRef]:
        variables, strips = {each: at.sheet.layout.variables[each] for each in names}, {}
        for block, own in points.items():
            arguments = at.state(block), variables, at.sheet.blocks.window(block), own
            strips[block] = self._add(at, "strip", block, tasks.strip, *arguments, key=at.key(name, block))
        return strips

    def _observed(self, sampled: Sequence[Sheet]) -> list[Any]:
        schedule, home, arranged = self.schedule, self.schedule.home, self.schedule.homes.arranged
        neighbours, targets = {}, {}
        if schedule.per_point:
            blocks, grid, targets = home.blocks, home.layout.grid, _targets(home)
            neighbours = {b: Neighbour(b, grid.part(blocks.slices(b)), blocks.window(b)) for b in _sources(home)}
        locations = [each.location.map(lambda part: arranged(part, axis=1)) for each in sampled]
        tally = arranged(self.tally)

        def observed_in(block: int, span: slice) -> Observed:
            routes, columns = ({k: v[span] for k, v in part.items()} for part in (self.routed, self.columns))
            around = [neighbours[target] for target in targets[block].tolist()] if neighbours else ()
            return Observed(routes, tally[span], columns, [each.take(span) for each in locations], around)

        observed = [observed_in(block, span) for block, span in schedule.homes.spans.items()]
        size = (1 + len(sampled)) * home.sites.nbytes + sum(values.nbytes for values in self.columns.values())
        return self.runtime.ship(f"observations-{self.token}", observed, size)

    def _triggers(self, function: Function) -> dict[int, TaskRef]:
        schedule, home = self.schedule, self.home
        sampled = [sheet for sheet in schedule.sheets if sheet.use.sampled]
        grids = [_sampled(sheet, sheet is schedule.home) for sheet in sampled]
        size = sum(sheet.layout.point_bytes(sheet.use.sampled) for sheet in sampled)
        supervise, skipna = self.runtime.supervise, schedule.options.skipna
        phase = Triggering(supervise, Sealed(function.speed), function.steady, grids, size, skipna)
        strips = {s: self._strips(self.passes[s], "strip", s.use.sampled, s.strips.points) for s in sampled}
        triggers = {}
        for block, observed in zip(schedule.homes.spans, self._observed(sampled)):
            needed = [strips[sheet][owner] for sheet in sampled for owner in sheet.strips.needs.get(block, ())]
            arguments = phase, home.sheet.blocks.window(block), observed, home.state(block), *needed
            triggers[block] = self._add(home, "trigger", block, tasks.trigger, *arguments)
        return triggers

    def _halos(self, at: _Pass) -> dict[int, list[TaskRef]]:
        """What each aggregate reads of the triggers that reach it."""
        sheet, route, halos = at.sheet, self.routes[at.sheet], defaultdict(list)
        fine, space = self.budgets[sheet].fine_halos, sheet.layout.grid.metric.space
        for source, targets in _targets(sheet).items():
            trigger, others = self.triggers[source], targets[targets != sheet.halos.partners[source]]
            if len(others) < len(targets):
                halos[int(sheet.halos.partners[source])].append(trigger)
            for number, group in enumerate(others[:, None] if fine[source] else [others] * bool(len(others))):
                key = (f"halo-{at.run.token}", *self.home.sheet.blocks.indices[source], number)
                arguments = trigger, route, Region(space, group, sheet.boxes[group])
                node = self._add(self.home, "halo", source, tasks.halo, *arguments, key=key, beside=trigger)
                for target in group.tolist():
                    halos[target].append(node)
        return halos

    @cached_property
    def _stepped(self) -> TaskRef:
        last = max(self.triggers, key=self.home.sheet.rank.__getitem__)
        arguments = self.runtime.supervise, Sealed(self.serial), list(self.triggers), *self.triggers.values()
        key = f"serial-{self.token}"
        return self._add(self.home, "serial", last, tasks.serial, *arguments, key=key, beside=self.triggers[last])

    def _dealt(self, at: _Pass) -> dict[int, list[TaskRef]]:
        """What each aggregate reads of the serial step."""
        sheet, dealt = at.sheet, {}
        for block, sources in _sources(sheet).items():
            region = Region(sheet.layout.grid.metric.space, np.array([block]), sheet.boxes[[block]])
            arguments = self._stepped, sources.tolist(), self.routes[sheet], region
            dealt[block] = [self._add(at, "halo", block, tasks.deal, *arguments, beside=self._stepped)]
        return dealt

    def _again(self, sheet: Sheet) -> _Pass:
        """The second pass over a grid, whose loads wait for the serial step."""
        first, names = self.passes[sheet], sheet.use.sampled
        seen = sorted({*sheet.strips.points, *(self.triggers if first is self.home and names else ())})
        digests = [
            self._add(first, "strip", b, reloading.digest, first.state(b), names, key=first.key("digest", b))
            for b in seen
        ]
        arguments, key = (self._stepped, seen, *digests), f"gate-{first.run.token}"
        gate = self._add(first, "serial", 0, reloading.gate, *arguments, key=key, beside=self._stepped)
        loaded, layer = reloading.after(gate, self.whole[sheet], names)
        self.layers[loaded.name] = layer
        return self._pass(sheet, loaded, late=True)

    def _aggregates(self, at: _Pass, written: Mapping[str, xr.Variable]) -> tuple[dict[int, TaskRef], str | None]:
        """Add the aggregates of one grid. Return them by block, with the name of the variable that they are, if any."""
        sheet, use, layout, coordinates = at.sheet, at.sheet.use, at.sheet.layout, self.coordinates[at.sheet]
        arrived = dict(sorted((self._dealt if self.serial else self._halos)(at).items()))
        variables = layout.variables | dict.fromkeys(use.outputs, Variable(tuple(range(len(layout.dims)))))
        only = _sole_result(sheet, written, len(arrived))
        aggregate, route = Sealed(use.aggregate), self.routes[sheet]
        phase = Aggregating(self.runtime.supervise, aggregate, variables, use.outputs, route, only)
        if use.stride > 1 and use.read_at_nodes and arrived:
            self._add_rims(at, arrived)
        size = sum(values.nbytes for values in (*layout.grid.coordinates, *coordinates.values()))
        places = self.runtime.ship(f"points-{at.run.token}", [_places(sheet, b, coordinates) for b in arrived], size)
        aggregates = {}
        for (block, needed), own in zip(arrived.items(), places):
            arguments = phase, sheet.blocks.window(block), own, at.state(block), *needed
            beside = self.triggers.get(block) if at is self.home else None
            key = only and (
                f"aggregate-{at.run.token}",
                *chunk_index(written[only], layout, sheet.blocks.indices[block]),
            )
            aggregates[block] = self._add(at, "aggregate", block, tasks.aggregate, *arguments, key=key, beside=beside)
        return aggregates, only

    def _add_rims(self, at: _Pass, arrived: dict[int, list[TaskRef]]) -> None:
        """Send each aggregate the state at those of its nodes that lie in other blocks."""
        nodes = [at.sheet.lattice(block).location().lower for block in arrived]
        index, readers = np.concatenate(nodes, axis=1), np.repeat(list(arrived), [each.shape[1] for each in nodes])
        location, foreign = Location(index, index, np.zeros(index.shape)), at.sheet.blocks.holding(index) != readers
        rims = find_strips(at.sheet.blocks, location, foreign, readers, at_home=False)
        strips = self._strips(at, "rim", at.sheet.use.read_at_nodes, rims.points)
        for block, owners in rims.needs.items():
            arrived[block] += [strips[owner] for owner in owners]

    def analysis(self) -> dict[str, xr.Variable]:
        """The new values of each variable that an aggregate may change, and of each output."""
        made: dict[str, tuple[str, Sheet, xr.Variable]] = {}
        for sheet in self.whole:
            if sheet not in self.twice:
                at = self.passes[sheet]
            elif self.triggers:
                at = self._again(sheet)
            else:
                at = self.passes[sheet]._replace(loaded=self.whole[sheet])
                self.upstream.append(at.loaded.graph)
            layout = sheet.layout
            written = {name: layout.ds.variables[name] for name, each in layout.variables.items() if each.writable}
            for name, dtype in sheet.use.outputs.items():
                written[name] = xr.Variable(layout.dims, np.broadcast_to(np.zeros((), dtype), layout.grid.shape))
            aggregates, only = self._aggregates(at, written)
            for name, values in written.items():
                made[name] = self._results(at, aggregates, name, values, name == only), sheet, values
        variables, common = {}, self._assemble(exclude={layer for layer, _, _ in made.values()})
        for name, (layer, sheet, values) in made.items():
            graph, chunks = with_layer(common, layer, self.layers[layer]), chunks_of(values, sheet.layout, sheet.blocks)
            meta = np.empty((0,) * values.ndim, values.dtype)
            array = da.Array(graph, layer, chunks, meta=meta)
            variables[name] = xr.Variable(values.dims, uncopied(array, self.whole[sheet]))
        return variables

    def _results(self, at: _Pass, aggregates: dict[int, TaskRef], name: str, values: xr.Variable, direct: bool) -> str:
        """Add the chunks of one variable, and return the name of their layer. If `direct`, aggregates are chunks."""
        layout, blocks = at.sheet.layout, at.sheet.blocks
        layer = f"aggregate-{at.run.token}" if direct else f"analysis-{name}-{at.run.token}"
        surface = name in layout.variables and layout.variables[name].surface
        for block, index in enumerate(blocks.indices):
            if direct and block in aggregates:
                continue
            if surface and not (part := blocks.slices(block)[surface[0]]).start <= surface[1] < part.stop:
                continue
            key: Any = (layer, *chunk_index(values, layout, index))
            if block in aggregates:
                self._add(
                    at, "analysis", block, tasks.output, aggregates[block], name, key=key, beside=aggregates[block]
                )
            elif name in layout.variables:
                self.layers[layer][key] = Task(key, getitem, at.state(block), name)
            else:
                self.layers[layer][key] = Task(key, tasks.unreached_output, blocks.window(block).shape, values.dtype)
        return layer

    def transitions(self) -> Delayed:
        """All transitions in input order, or None if there are none."""
        key = f"transitions-{self.token}"
        self.layers[key][key] = Task(key, tasks.gather, *self.triggers.values())
        return Delayed(key, self._assemble())

    def _assemble(self, exclude: Container[str] = ()) -> HighLevelGraph:
        graph = HighLevelGraph.merge(*self.upstream)
        for name, nodes in self.layers.items():  # in the order in which they were made, so each needs only earlier ones
            if name not in exclude:
                graph = with_layer(graph, name, nodes)
        return graph


def _sole_result(sheet: Sheet, written: Mapping[str, xr.Variable], reached: int) -> str | None:
    """Return the name of the only result, if the aggregates can be its chunks and so save a task in every block.

    A Dask array has one name for all its chunks, so blocks that pass through are then called aggregates too. That is
    only worth it where nearly all blocks are reached: elsewhere the blocks that pass through save more.
    """
    (name, values), *others = written.items() or [("", None)]
    has_every_block = values is not None and set(sheet.layout.dims) <= set(values.dims)
    return name if has_every_block and not others and 8 * reached > 7 * len(sheet.blocks) else None


def _targets(sheet: Sheet) -> dict[int, np.ndarray]:
    return {block: sheet.halos.target[at] for block, at in grouped(sheet.halos.source).items()}


def _sources(sheet: Sheet) -> dict[int, np.ndarray]:
    return {block: sheet.halos.source[at] for block, at in grouped(sheet.halos.target).items()}


def _routes(schedule: Schedule) -> tuple[dict[Sheet, Route], Fields]:
    """The route to each updated grid, and the columns that they name. Staggered grids share their sites."""
    routes: dict[Sheet, Route] = {}
    columns = {"row": schedule.homes.arranged(schedule.table.rows)}
    if schedule.unreached is not None:
        columns["counted"] = schedule.homes.arranged(~schedule.unreached)
    for number, sheet in enumerate(each for each in schedule.sheets if each.use.updated):
        alike = (
            route.site for each, route in routes.items() if np.array_equal(each.sites, sheet.sites, equal_nan=True)
        )
        route = routes[sheet] = Route(next(alike, f"site {number}"), f"leaving {number}") if number else Route()
        columns |= {route.site: sheet.sites, route.leaving: sheet.halos.leaving}
    return routes, columns


def _sampled(sheet: Sheet, is_home: bool) -> Sampled:
    layout = sheet.layout.only(sheet.use.sampled)
    if is_home:
        return Sampled(layout.variables, None)
    point = {}
    for name, values in layout.loaded().items():
        point[name] = np.zeros([1 if dim in layout.dims else size for dim, size in values.sizes.items()], values.dtype)
    off_the_grid = Window((-1,) * len(layout.dims), (1,) * len(layout.dims), layout.grid.shape)
    return Sampled(layout.variables, (point, off_the_grid))


def _places(sheet: Sheet, block: int, coordinates: Fields) -> tuple[Points, Nodes | None]:
    """Where a block's points lie and, with a stride, its nodes."""
    grid, window = sheet.layout.grid, sheet.blocks.slices(block)
    located_by = tuple(dim for dim in sheet.layout.dims if dim in coordinates)
    points = Points(grid.part(window), {name: crop(values, window) for name, values in coordinates.items()}, located_by)
    if sheet.use.stride == 1:
        return points, None
    lattice = sheet.lattice(block)
    grid = replace(grid, shape=lattice.shape, coordinates=tuple(map(lattice.pick, grid.coordinates)))
    at_nodes = Points(grid, {name: lattice.pick(values) for name, values in coordinates.items()}, located_by)
    return points, Nodes(lattice, at_nodes, sheet.use.read_at_nodes)
