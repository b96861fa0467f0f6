"""Build a graph as far as its triggers.

Triggers run at the blocks of the home grid. Any other grid that they sample has its own loads, and sends them strips.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import astuple
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from ..dask_tools.sealed import Sealed, Ship
from ..geometry.grid import crop
from ..grids.blocks import Machine
from ..grids.layout import Layout, placing
from ..kernels.reach import Neighbour
from ..kernels.state import Window
from ..kernels.transitions import Route, Transitions
from ..kernels.trigger import Trigger
from ..planning.budget import Budget
from ..planning.grouping import places_by_block
from ..planning.losses import Losses
from ..planning.schedule import GridPlan, InMemory, Schedule
from ..settings import setting
from ..version import __version__
from . import reloading, tasks
from .delivery import Addressing
from .loading import Loaded, load
from .nodes import Layers, Pass
from .sources import Shuffled, Uploaded
from .tasks import Run, SampledGrid, Serial, Supervise, Surrounding, Triggering

WholeStep = Callable[[Transitions], Transitions]
"""Given all transitions in input order, it returns them with other fields."""


class Runtime(NamedTuple):
    """What a graph needs of whatever will run it."""

    machine: Machine
    supervise: Supervise
    ship: Ship


class Triggers(NamedTuple):
    """What the triggers of a run call, and what follows them before any aggregate."""

    function: Trigger
    token: str
    steady: bool
    """Whether its time follows the number of rows, so that a task can run it in large batches."""
    has_doubts: bool = False
    """Whether it counts signs of a mistake, which must be settled before there is a result."""
    serial: Serial | None = None
    name: str = "run"
    """What the dashboard calls the run."""


class Graph:
    """The loads and the triggers of one run. `aggregating.py` adds the rest."""

    def __init__(self, schedule: Schedule, runtime: Runtime, triggers: Triggers) -> None:
        self.schedule = schedule
        self.runtime = runtime
        self.name = triggers.name
        self.serial = triggers.serial
        self.has_doubts = triggers.has_doubts
        self.budgets = {plan: Budget(schedule, plan) for plan in schedule.grids}
        for budget in self.budgets.values():
            budget.check_limits()
        if self.serial:
            self.budgets[schedule.home].check_serial()

        updated = [plan for plan in schedule.grids if plan.use.aggregate]
        self.whole = {plan: load(plan.layout, plan.blocks, at_once=plan.use.sampled) for plan in updated}
        """For each grid that has aggregates, the loads of all its variables."""
        waiting = [plan for plan in updated if self.serial or plan.use.reduction]
        self.twice = [plan for plan in waiting if reloading.pays(plan, self.whole[plan])]
        """The grids that are loaded again after a serial step or a reduction, so that no block waits in memory."""
        first_loads = {plan: self._first_load(plan) for plan in schedule.grids}
        self.coordinates = {plan: plan.layout.coordinates() for plan in self.whole}

        routes = _routes(schedule)
        self.routes = {schedule.grids[number]: route for number, route in routes.items()}
        self.systems = tuple(schedule.census.within)
        addressing = Addressing(routes, [plan.halos.partners for plan in schedule.grids], self.systems)
        source = Uploaded if isinstance(schedule.rows, InMemory) else Shuffled
        self.source = source(schedule, addressing)

        self.losses = Losses.of(schedule) if schedule.gives_verdicts else None
        self.split = dict(setting("split")) if schedule.options.split else None
        self.token = tokenize(
            repr((__version__, schedule.options, self.split, schedule.census.dropped, schedule.gives_verdicts)),
            (triggers.token, self.has_doubts, self.serial, self.source.identity, self.losses and astuple(self.losses)),
            [self._described(plan, loaded) for plan, loaded in first_loads.items()],
        )

        self.layers = Layers()
        self.layers.upstream += [loaded.graph for loaded in first_loads.values()]
        self.passes = {plan: self.pass_over(plan, loaded) for plan, loaded in first_loads.items()}
        self.home = self.passes[schedule.home]
        self.triggers = self._add_triggers(triggers)

    def _first_load(self, plan: GridPlan) -> Loaded:
        if plan in self.whole and plan not in self.twice:
            return self.whole[plan]
        return load(plan.layout.only(plan.use.sampled), plan.blocks)

    def _described(self, plan: GridPlan, first: Loaded) -> Any:
        """Return all that decides the tasks of one grid, for their keys to be hashed from."""
        use = plan.use
        layout = plan.layout
        loads = first.name, self.whole.get(plan, first).name
        plain = use.sampled, use.prefix, use.outputs, use.stride, layout.variables, layout.grid.metric, loads
        arrays = layout.grid.coordinates, self.coordinates.get(plan), self.budgets[plan].fine_halos
        surface = plan.stencilled and plan.stencilled.surface
        stencils = repr(plan.stencilled and plan.stencilled.grid), surface and (surface.areas, surface.angles)
        return repr(plain), use.aggregate, use.reduction, use.sampled_by, use.updated_by, arrays, stencils

    def pass_over(self, plan: GridPlan, loaded: Loaded, after_serial: bool = False) -> Pass:
        """Describe a sweep over a grid."""
        schedule = self.schedule
        layout = plan.layout
        is_triggering = plan is schedule.home and not after_serial
        is_aggregating = plan in self.whole and after_serial == (plan in self.twice)
        triggers = len(schedule.census.triggered) if is_triggering else 0
        aggregates = plan.reached if is_aggregating else 0
        gives_verdicts = is_triggering and schedule.gives_verdicts

        run = Run(
            token=self.token if is_triggering else tokenize(self.token, schedule.grids.index(plan), after_serial),
            shape=plan.blocks.shape,
            tasks=triggers + aggregates,
            dropped=dict(schedule.census.dropped) if gives_verdicts else None,
            placement=schedule.options.placement,
            split=self.split,
            movable=loaded.cut_from_chunks,
            losses=self.losses if gives_verdicts else None,
            layers=tuple((layout.dims.index(layer.dim), layout.ds.sizes[layer.dim]) for layer in layout.layers),
            shuffled=isinstance(self.source, Shuffled),
            name=self.name,
            dims=tuple(map(str, layout.dims)),
        )
        return Pass(plan, run, loaded)

    def add_strips(
        self, at: Pass, name: str, names: Sequence[str], points: dict[int, np.ndarray]
    ) -> dict[int, TaskRef]:
        """Add the tasks that cut some points of the variables `names` out of each block, and return them by block."""
        variables = {each: at.plan.layout.variables[each] for each in names}
        strips = {}
        for block, own in points.items():
            arguments = at.state(block), variables, at.plan.blocks.window(block), own
            key = at.key(name, block)
            strips[block] = self.layers.add_labelled(at, "strip", block, tasks.strip, *arguments, key=key)
        return strips

    def _add_triggers(self, triggers: Triggers) -> dict[int, TaskRef]:
        schedule = self.schedule
        home = self.home
        sampled = [plan for plan in schedule.grids if plan.use.sampled]
        is_alone = len(schedule.census.triggered) == 1
        phase = Triggering(
            supervise=self.runtime.supervise,
            function=Sealed(triggers.function),
            steady=triggers.steady,
            grids=[_sampled_grid(plan, is_home=plan is schedule.home) for plan in sampled],
            point_bytes=sum(plan.layout.point_bytes(plan.use.sampled) for plan in sampled),
            skipna=schedule.options.skipna,
            systems=self.systems if self.has_doubts and is_alone else None,
        )

        strips = {}
        for plan in sampled:
            strips[plan] = self.add_strips(self.passes[plan], "strip", plan.use.sampled, plan.strips.points)
        neighbours = _neighbours(schedule.home) if schedule.per_point else {}
        around = self._surroundings(sampled)

        added = {}
        for block, rows in self.source.deliver(home, neighbours, self.layers, self.runtime.ship).items():
            needed = [strips[plan][owner] for plan in sampled for owner in plan.strips.needs.get(block, ())]
            arguments = phase, home.plan.blocks.window(block), rows, around[block], home.state(block), *needed
            added[block] = self.layers.add_labelled(home, "trigger", block, tasks.trigger, *arguments)
        return added

    def _surroundings(self, sampled: Sequence[GridPlan]) -> dict[int, Any]:
        """Return what each trigger must know of each sampled grid beyond its own block."""
        blocks = self.schedule.census.triggered
        parts = [tuple(_surrounding(plan, block) for plan in sampled) for block in blocks]
        if not any(plan.strips.footprints for plan in sampled):
            return dict(zip(blocks, parts))
        sizes = [sum(sys.getsizeof(each.surface) for each in part) for part in parts]
        return dict(zip(blocks, self.runtime.ship(f"footprints-{self.token}", parts, sizes)))

    def transitions(self, step: WholeStep | None = None) -> Delayed:
        """Return all transitions, lazily and in input order, as a list of one group or of none."""
        return Delayed(self._add_gathering(step).key, self.layers.assemble())

    def transitions_by_batch(self, step: WholeStep | None = None) -> tuple[HighLevelGraph, list[list[TaskRef]]]:
        """For a lazy table, return a graph and the tasks in it that hold the transitions of each batch's rows."""
        assert isinstance(self.source, Shuffled)
        if step:
            by_batch = self.source.deal_back(self.home.run, self._add_gathering(step), self.layers)
        else:
            by_batch = self.source.send_back(self.home.run, self.triggers, self.layers)
        return self.layers.assemble(), by_batch

    def _add_gathering(self, step: WholeStep | None) -> TaskRef:
        if step:
            self.budgets[self.schedule.home].check_serial()
        key = f"transitions-{tokenize(self.token, step)}"
        return self.layers.add(Task(key, tasks.gather_and_step, Sealed(step), *self.triggers.values()))


def targets_by_source(plan: GridPlan) -> dict[int, np.ndarray]:
    """Return the blocks that each trigger reaches."""
    return {block: plan.halos.target[at] for block, at in places_by_block(plan.halos.source).items()}


def _routes(schedule: Schedule) -> dict[int, Route]:
    """Name the routing columns of each updated grid, by the grid's number. Staggered grids share their sites."""
    routes: dict[int, Route] = {}
    for number, plan in enumerate(schedule.grids):
        if not plan.use.updated:
            continue
        shared = [route.site for earlier, route in routes.items() if earlier in plan.census.alike]
        site = shared[0] if shared else f"site {number}"
        routes[number] = Route(site, f"leaving {number}") if routes else Route()
    return routes


def _surrounding(plan: GridPlan, block: int) -> Surrounding:
    surface = plan.stencilled and plan.stencilled.surface
    points = plan.strips.footprints.get(block)
    part = surface.part(points) if surface and points is not None else None
    return Surrounding(strips=len(plan.strips.needs.get(block, ())), surface=part)


def _sampled_grid(plan: GridPlan, is_home: bool) -> SampledGrid:
    layout = plan.layout.only(plan.use.sampled)
    stencils = plan.stencilled.grid if plan.stencilled else None
    grid = SampledGrid(layout.variables, absent=None, stencils=stencils, prefix=plan.use.prefix)
    if is_home:
        return grid

    one_point = {}
    for name, values in layout.loaded().items():
        shape = [1 if dim in layout.dims else size for dim, size in values.sizes.items()]
        # Rows that do not need this grid get no strips, and read this. A zero would look like land.
        one_point[name] = np.full(shape, np.nan if values.dtype.kind == "f" else 0, values.dtype)
    dims = len(layout.dims)
    off_the_grid = Window(start=(-1,) * dims, shape=(1,) * dims, grid_shape=layout.grid.shape)
    return grid._replace(absent=(one_point, off_the_grid))


def _neighbours(home: GridPlan) -> dict[int, list[Neighbour]]:
    """Return the blocks that each trigger with `reach` must know."""
    valid = _valid_points(home.layout)
    described = {}
    for block in np.unique(home.halos.target).tolist():
        part = home.blocks.slices(block)
        own_valid = None if valid is None else crop(valid, part)
        described[block] = Neighbour(block, home.layout.grid.part(part), home.blocks.window(block), own_valid)

    by_source = targets_by_source(home)
    return {source: [described[block] for block in targets.tolist()] for source, targets in by_source.items()}


def _valid_points(layout: Layout) -> np.ndarray | None:
    """Mark the points at which the masks let some variable change. Return None if that is all of them."""
    masks = [variable.mask for variable in layout.variables.values() if variable.writable]
    if not masks or not all(masks):
        return None
    valid = np.zeros((1,) * len(layout.dims), bool)
    for key in {mask.key for mask in masks if mask}:
        own = layout.masks[key]
        own = own.any([dim for dim in own.dims if dim not in layout.dims])
        valid = valid | placing(own, layout.dims).on_grid(own.values)
    return valid
