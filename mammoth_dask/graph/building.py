"""From a schedule to a task graph.

load(b) -> trigger(b) -> halo(b) -> aggregate(neighbours of b)
   |           `------------------> aggregate(b)
   `------------------------------> aggregate(b) -> analysis(b), one for each variable

With a single variable, its own chunks are the loads, and the aggregates are the chunks of the result.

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

from ..dask_tools.sealed import Sealed, Ship
from ..functions.arguments import Fields
from ..functions.preparing import Function
from ..geometry.grid import crop
from ..geometry.locate import Location
from ..grids.blocks import Machine
from ..kernels.block import Nodes, Points
from ..kernels.reach import Neighbour
from ..kernels.state import Variable, Window
from ..kernels.transitions import Region, Route, Transitions
from ..planning.budget import Budget
from ..planning.exchanges import find_strips, grouped
from ..planning.losses import account
from ..planning.schedule import GridPlan, InMemory, Schedule
from ..settings import setting
from ..version import __version__
from . import reloading, tasks
from .delivery import Addressing
from .loading import Loaded, chunk_index, chunks_of, load, uncopied
from .nodes import Node, with_nodes
from .sources import Shuffled, Uploaded
from .tasks import Aggregating, Label, Run, Sampled, Supervise, Triggering

Serial = Callable[[Transitions], Fields]
"""Given all transitions in input order, with their sites on the first grid, it returns their new fields."""


class Runtime(NamedTuple):
    """What the compiler needs of whatever will run the graph."""

    machine: Machine
    supervise: Supervise
    ship: Ship


class _Pass(NamedTuple):
    """One sweep over the blocks of one grid. The runtime follows each as a run of its own."""

    plan: GridPlan
    run: Run
    loaded: Loaded

    def key(self, name: str, block: int, *more: int) -> Any:
        return (f"{name}-{self.run.token}", *self.plan.blocks.indices[block], *more)

    def state(self, block: int) -> Task | TaskRef:
        return self.loaded.state(block)


class Graph:
    """The tasks of one run.

    Pass `counted=False` on extra passes over a table, so that its dropped observations are reported once.
    """

    def __init__(
        self,
        schedule: Schedule,
        runtime: Runtime,
        trigger: Function,
        serial: Serial | None = None,
        counted: bool = True,
    ) -> None:
        self.schedule = schedule
        self.runtime = runtime
        self.serial = serial
        self.counted = counted
        self.budgets = {plan: Budget(schedule, plan) for plan in schedule.grids}
        for budget in self.budgets.values():
            budget.check_limits()
        if serial:
            self.budgets[schedule.home].check_serial()
        self.whole = {plan: load(plan.layout, plan.blocks) for plan in schedule.grids if plan.use.aggregate}
        # No block may wait in memory for a serial step, so it is loaded once for the triggers and once after it.
        self.twice = [each for each, loaded in self.whole.items() if serial and reloading.pays(each, loaded)]
        first = {
            plan: self.whole[plan]
            if plan in self.whole and plan not in self.twice
            else load(plan.layout.only(plan.use.sampled), plan.blocks)
            for plan in schedule.grids
        }
        self.coordinates = {plan: plan.layout.coordinates() for plan in self.whole}
        self.losses = account(schedule)
        routes = _routes(schedule)
        self.routes = {schedule.grids[number]: route for number, route in routes.items()}
        addressing = Addressing(routes, [each.halos.partners for each in schedule.grids], tuple(schedule.census.within))
        self.source = (Uploaded if isinstance(schedule.rows, InMemory) else Shuffled)(schedule, addressing)
        self.split = dict(setting("split")) if schedule.options.split else None
        self.token = tokenize(
            repr((__version__, schedule.options, self.split, schedule.census.dropped, counted)),
            (trigger.token, serial, self.source.identity, self.losses and astuple(self.losses)),
            [self._described(plan, loaded) for plan, loaded in first.items()],
        )
        self.upstream = [loaded.graph for loaded in first.values()]
        self.layers: dict[str, dict[Key, Task]] = defaultdict(dict)
        self.passes = {plan: self._pass(plan, loaded, late=False) for plan, loaded in first.items()}
        self.home = self.passes[schedule.home]
        self.triggers = self._triggers(trigger)

    def _described(self, plan: GridPlan, first: Loaded) -> Any:
        """Return all that decides the tasks of one grid, for their keys to be hashed from."""
        use = plan.use
        layout = plan.layout
        loads = (first.name, self.whole.get(plan, first).name)
        plain = use.sampled, use.outputs, use.stride, layout.variables, layout.grid.metric, loads
        arrays = layout.grid.coordinates, self.coordinates.get(plan), self.budgets[plan].fine_halos
        return repr(plain), use.aggregate, use.needed, arrays

    def _pass(self, plan: GridPlan, loaded: Loaded, late: bool) -> _Pass:
        """Describe a sweep over a grid. A `late` one follows a serial step."""
        schedule = self.schedule
        triggering = plan is self.schedule.home and not late
        aggregating = plan in self.whole and late == (plan in self.twice)
        token = self.token if triggering else tokenize(self.token, schedule.grids.index(plan), late)
        count = triggering * len(schedule.census.triggered) + aggregating * len(np.unique(plan.halos.target))
        dropped = dict(schedule.census.dropped)
        counted = self.counted and triggering
        losses = self.losses if counted else None
        placing = schedule.options.placement, self.split, loaded.cut_from_chunks
        layout = plan.layout
        is_shuffled = isinstance(self.source, Shuffled)
        layers = tuple((layout.dims.index(each.dim), layout.ds.sizes[each.dim]) for each in layout.layers)
        run = Run(token, plan.blocks.shape, count, dropped if counted else None, *placing, losses, layers, is_shuffled)
        return _Pass(plan, run, loaded)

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
        """Add a labelled task for one block. It runs `beside` another task, or else where the block's state is."""
        key = key or at.key(role, block)
        anchor = beside.key if beside else at.loaded.keys[block]
        label = Label(at.run, role, block, int(at.plan.rank[block]), anchor)
        self.layers[key[0] if isinstance(key, tuple) else key][key] = Node(key, function, label, *args)
        return TaskRef(key)

    def _strips(self, at: _Pass, name: str, names: Sequence[str], points: dict[int, np.ndarray]) -> dict[int, TaskRef]:
        variables = {each: at.plan.layout.variables[each] for each in names}
        strips = {}
        for block, own in points.items():
            arguments = at.state(block), variables, at.plan.blocks.window(block), own
            strips[block] = self._add(at, "strip", block, tasks.strip, *arguments, key=at.key(name, block))
        return strips

    def _observed(self) -> dict[int, Any]:
        """Return the argument that gives each trigger its observations, by home block."""
        home = self.schedule.home
        neighbours = {}
        if self.schedule.per_point:
            blocks = home.blocks
            grid = home.layout.grid
            each = {b: Neighbour(b, grid.part(blocks.slices(b)), blocks.window(b)) for b in _sources(home)}
            neighbours = {block: [each[b] for b in targets.tolist()] for block, targets in _targets(home).items()}
        observed, graph = self.source.observed(self.home.run, neighbours, self.home.loaded, self.runtime.ship)
        self.upstream.append(graph)
        return observed

    def _triggers(self, function: Function) -> dict[int, TaskRef]:
        schedule = self.schedule
        home = self.home
        sampled = [plan for plan in schedule.grids if plan.use.sampled]
        grids = [_sampled(plan, plan is schedule.home) for plan in sampled]
        size = sum(plan.layout.point_bytes(plan.use.sampled) for plan in sampled)
        supervise = self.runtime.supervise
        skipna = schedule.options.skipna
        phase = Triggering(supervise, Sealed(function.speed), function.steady, grids, size, skipna)
        strips = {s: self._strips(self.passes[s], "strip", s.use.sampled, s.strips.points) for s in sampled}
        triggers = {}
        for block, observed in self._observed().items():
            needed = [strips[plan][owner] for plan in sampled for owner in plan.strips.needs.get(block, ())]
            arguments = phase, home.plan.blocks.window(block), observed, home.state(block), *needed
            triggers[block] = self._add(home, "trigger", block, tasks.trigger, *arguments)
        return triggers

    def _halos(self, at: _Pass) -> dict[int, list[TaskRef]]:
        """Add the halos, and return the tasks whose transitions each aggregate reads."""
        plan = at.plan
        route = self.routes[at.plan]
        halos = defaultdict(list)
        fine = self.budgets[plan].fine_halos
        space = plan.layout.grid.metric.space
        for source, targets in _targets(plan).items():
            trigger = self.triggers[source]
            others = targets[targets != plan.halos.partners[source]]
            if len(others) < len(targets):
                halos[int(plan.halos.partners[source])].append(trigger)
            for number, group in enumerate(_halo_groups(others, fine[source])):
                key = (f"halo-{at.run.token}", *self.home.plan.blocks.indices[source], number)
                arguments = trigger, route, Region(space, group, plan.boxes[group])
                node = self._add(self.home, "halo", source, tasks.halo, *arguments, key=key, beside=trigger)
                for target in group.tolist():
                    halos[target].append(node)
        return halos

    @cached_property
    def _stepped(self) -> TaskRef:
        last = max(self.triggers, key=self.home.plan.rank.__getitem__)
        arguments = self.runtime.supervise, Sealed(self.serial), list(self.triggers), *self.triggers.values()
        key = f"serial-{self.token}"
        return self._add(self.home, "serial", last, tasks.serial, *arguments, key=key, beside=self.triggers[last])

    def _dealt(self, at: _Pass) -> dict[int, list[TaskRef]]:
        """Add a task for each block that picks its transitions from the serial step's result, and return them."""
        plan = at.plan
        dealt = {}
        for block, sources in _sources(plan).items():
            region = Region(plan.layout.grid.metric.space, np.array([block]), plan.boxes[[block]])
            arguments = self._stepped, sources.tolist(), self.routes[plan], region
            dealt[block] = [self._add(at, "halo", block, tasks.deal, *arguments, beside=self._stepped)]
        return dealt

    def _again(self, plan: GridPlan) -> _Pass:
        """Return the second pass over a grid, whose loads wait for the serial step."""
        first = self.passes[plan]
        names = plan.use.sampled
        seen = sorted({*plan.strips.points, *(self.triggers if first is self.home and names else ())})
        digests = [
            self._add(first, "strip", b, reloading.digest, first.state(b), names, key=first.key("digest", b))
            for b in seen
        ]
        arguments = (self._stepped, seen, *digests)
        key = f"gate-{first.run.token}"
        gate = self._add(first, "serial", 0, reloading.gate, *arguments, key=key, beside=self._stepped)
        loaded, layer = reloading.after(gate, self.whole[plan], names)
        self.layers[loaded.name] = layer
        return self._pass(plan, loaded, late=True)

    def _aggregates(self, at: _Pass, written: Mapping[str, xr.Variable]) -> tuple[dict[int, TaskRef], str | None]:
        """Add the aggregates of one grid. Return them by block, with the name of the variable that they are, if any."""
        plan = at.plan
        use = at.plan.use
        layout = at.plan.layout
        coordinates = self.coordinates[at.plan]
        arrived = dict(sorted((self._dealt if self.serial else self._halos)(at).items()))
        variables = layout.variables | dict.fromkeys(use.outputs, Variable(tuple(range(len(layout.dims)))))
        only = _sole_result(plan, written, len(arrived))
        aggregate = Sealed(use.aggregate)
        route = self.routes[plan]
        phase = Aggregating(self.runtime.supervise, aggregate, variables, use.outputs, route, only)
        if use.stride > 1 and use.read_at_nodes and arrived:
            self._add_rims(at, arrived)
        size = sum(values.nbytes for values in (*layout.grid.coordinates, *coordinates.values()))
        sizes = [size // len(arrived) for _ in arrived]
        places = self.runtime.ship(f"points-{at.run.token}", [_places(plan, b, coordinates) for b in arrived], sizes)
        aggregates = {}
        for (block, needed), own in zip(arrived.items(), places):
            arguments = phase, plan.blocks.window(block), own, at.state(block), *needed
            beside = self.triggers.get(block) if at is self.home else None
            key = None
            if only:
                key = (f"aggregate-{at.run.token}", *chunk_index(written[only], layout, plan.blocks.indices[block]))
            aggregates[block] = self._add(at, "aggregate", block, tasks.aggregate, *arguments, key=key, beside=beside)
        return aggregates, only

    def _add_rims(self, at: _Pass, arrived: dict[int, list[TaskRef]]) -> None:
        """Send each aggregate its rim, which is the state at those of its nodes that lie in other blocks."""
        nodes = [at.plan.lattice(block).location().lower for block in arrived]
        index = np.concatenate(nodes, axis=1)
        readers = np.repeat(list(arrived), [each.shape[1] for each in nodes])
        location = Location(index, index, np.zeros(index.shape))
        foreign = at.plan.blocks.holding(index) != readers
        rims = find_strips(at.plan.blocks, location, foreign, readers, at_home=False)
        strips = self._strips(at, "rim", at.plan.use.read_at_nodes, rims.points)
        for block, owners in rims.needs.items():
            arrived[block] += [strips[owner] for owner in owners]

    def analysis(self) -> dict[str, xr.Variable]:
        """Return the new, lazy values of each variable that an aggregate may change, and of each output."""
        made: dict[str, tuple[str, GridPlan, xr.Variable]] = {}
        for plan in self.whole:
            if plan not in self.twice:
                at = self.passes[plan]
            elif self.triggers:
                at = self._again(plan)
            else:
                at = self.passes[plan]._replace(loaded=self.whole[plan])
                self.upstream.append(at.loaded.graph)
            layout = plan.layout
            written = {name: layout.ds.variables[name] for name, each in layout.variables.items() if each.writable}
            for name, dtype in plan.use.outputs.items():
                written[name] = xr.Variable(layout.dims, np.broadcast_to(np.zeros((), dtype), layout.grid.shape))
            aggregates, only = self._aggregates(at, written)
            for name, values in written.items():
                made[name] = self._results(at, aggregates, name, values, name == only), plan, values
        variables = {}
        common = self._assemble(exclude={layer for layer, _, _ in made.values()})
        for name, (layer, plan, values) in made.items():
            graph = with_nodes(common, layer, self.layers[layer])
            chunks = chunks_of(values, plan.layout, plan.blocks)
            meta = np.empty((0,) * values.ndim, values.dtype)
            array = da.Array(graph, layer, chunks, meta=meta)
            variables[name] = xr.Variable(values.dims, uncopied(array, self.whole[plan]))
        return variables

    def _results(self, at: _Pass, aggregates: dict[int, TaskRef], name: str, values: xr.Variable, direct: bool) -> str:
        """Add the chunks of one variable, and return the name of their layer. If `direct`, aggregates are chunks."""
        layout = at.plan.layout
        blocks = at.plan.blocks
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
        """Return all transitions, lazily and in input order. The result is None if there are none."""
        key = f"transitions-{self.token}"
        self.layers[key][key] = Task(key, tasks.gather, *self.triggers.values())
        return Delayed(key, self._assemble())

    def transitions_by_batch(self) -> tuple[HighLevelGraph, list[list[TaskRef]]]:
        """For a lazy table, return a graph and the tasks in it that hold the transitions of each batch's rows."""
        assert isinstance(self.source, Shuffled)
        return self.source.returned(self.home.run, self.triggers, self._assemble())

    def _assemble(self, exclude: Container[str] = ()) -> HighLevelGraph:
        graph = HighLevelGraph.merge(*self.upstream)
        for name, nodes in self.layers.items():  # in the order in which they were made, so each needs only earlier ones
            if name not in exclude:
                graph = with_nodes(graph, name, nodes)
        return graph


def _sole_result(plan: GridPlan, written: Mapping[str, xr.Variable], reached: int) -> str | None:
    """Return the name of the only result, if the aggregates can be its chunks and so save a task in every block.

    A Dask array has one name for all its chunks, so blocks that pass through are then called aggregates too. That is
    only worth it where nearly all blocks are reached: elsewhere the blocks that pass through save more.
    """
    if len(written) != 1 or 8 * reached <= 7 * len(plan.blocks):
        return None
    ((name, values),) = written.items()
    return name if set(plan.layout.dims) <= set(values.dims) else None


def _halo_groups(targets: np.ndarray, fine: bool) -> list[np.ndarray]:
    """Return the blocks that each halo of one trigger goes to: all together, or if `fine` each by itself."""
    if not len(targets):
        return []
    return list(targets[:, None]) if fine else [targets]


def _targets(plan: GridPlan) -> dict[int, np.ndarray]:
    """Return the blocks that each trigger reaches."""
    return {block: plan.halos.target[at] for block, at in grouped(plan.halos.source).items()}


def _sources(plan: GridPlan) -> dict[int, np.ndarray]:
    """Return the triggers that reach each block."""
    return {block: plan.halos.source[at] for block, at in grouped(plan.halos.target).items()}


def _routes(schedule: Schedule) -> dict[int, Route]:
    """Name the routing columns of each updated grid, by the grid's number. Staggered grids share their sites."""
    routes: dict[int, Route] = {}
    for number, plan in enumerate(schedule.grids):
        if plan.use.updated:
            shared = (route.site for earlier, route in routes.items() if earlier in plan.reach.alike)
            routes[number] = Route(next(shared, f"site {number}"), f"leaving {number}") if routes else Route()
    return routes


def _sampled(plan: GridPlan, is_home: bool) -> Sampled:
    layout = plan.layout.only(plan.use.sampled)
    if is_home:
        return Sampled(layout.variables, None)
    point = {}
    for name, values in layout.loaded().items():
        point[name] = np.zeros([1 if dim in layout.dims else size for dim, size in values.sizes.items()], values.dtype)
    off_the_grid = Window((-1,) * len(layout.dims), (1,) * len(layout.dims), layout.grid.shape)
    return Sampled(layout.variables, (point, off_the_grid))


def _places(plan: GridPlan, block: int, coordinates: Fields) -> tuple[Points, Nodes | None]:
    """Return where a block's points lie and, with a stride, where its nodes do."""
    grid = plan.layout.grid
    window = plan.blocks.slices(block)
    located_by = tuple(dim for dim in plan.layout.dims if dim in coordinates)
    points = Points(grid.part(window), {name: crop(values, window) for name, values in coordinates.items()}, located_by)
    if plan.use.stride == 1:
        return points, None
    lattice = plan.lattice(block)
    grid = replace(grid, shape=lattice.shape, coordinates=tuple(map(lattice.pick, grid.coordinates)))
    at_nodes = Points(grid, {name: lattice.pick(values) for name, values in coordinates.items()}, located_by)
    return points, Nodes(lattice, at_nodes, plan.use.read_at_nodes)
