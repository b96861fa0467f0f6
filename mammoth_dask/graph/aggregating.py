"""Build a graph from its triggers on: the halos, the aggregates, and the chunks of the result.

Each updated grid has its own halos and aggregates. A serial step stands between all triggers and all halos. With a
single variable, the aggregates are themselves the chunks of the result.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.task_spec import Task, TaskRef

from ..dask_tools.sealed import Sealed
from ..functions.arguments import Fields
from ..geometry.grid import crop
from ..geometry.locate import Location
from ..kernels.block import Nodes, Points
from ..kernels.reduction import Reduction
from ..kernels.state import Variable
from ..kernels.transitions import Region
from ..planning.grouping import places_by_block
from ..planning.schedule import GridPlan, InMemory
from ..planning.strips import find_strips
from . import reloading, tasks
from .building import Graph, targets_by_source
from .loading import chunk_index, chunks_of, uncopied
from .nodes import Pass, with_nodes
from .reducing import Unplaced, add_reduction, unplaced_result
from .tasks import Aggregating, Stepping

Results = dict[str, xr.Variable]
"""The new, lazy values of the variables that the aggregates of one grid may change, and of its outputs."""

_Inputs = dict[int, list[TaskRef]]
"""For each block that has an aggregate, the tasks that it needs besides its state."""


def results_of(graph: Graph, unplaced: Sequence[Unplaced] = ()) -> list[Results]:
    """Complete a graph. Return the results of each grid that has aggregates, and then any that are `unplaced`."""
    aggregates = _Aggregates(graph)
    written = {plan: _written(plan) for plan in graph.whole}
    layer_names = {plan: aggregates.add_grid(plan, written[plan]) for plan in graph.whole}
    reduced = [[aggregates.reduced(one, each.grid) for one in each.reductions] for each in unplaced]

    # Each variable's graph leaves out the last layers of the others.
    common = graph.layers.assemble(exclude={layer for names in layer_names.values() for layer in names.values()})
    results = []
    for plan, names in layer_names.items():
        own = {}
        for name, layer in names.items():
            values = written[plan][name]
            complete = with_nodes(common, layer, graph.layers.by_name[layer])
            meta = np.empty((0,) * values.ndim, values.dtype)
            array = da.Array(complete, layer, chunks_of(values, plan.layout, plan.blocks), meta=meta)
            own[name] = xr.Variable(values.dims, uncopied(array, graph.whole[plan]))
        results.append(own)
    if unplaced:
        results.append({each.name: unplaced_result(common, each, last) for each, last in zip(unplaced, reduced)})
    return results


def _written(plan: GridPlan) -> dict[str, xr.Variable]:
    """Return the variables that a grid's aggregates may change, and a stand-in for each output."""
    layout = plan.layout
    written = {name: layout.ds.variables[name] for name, each in layout.variables.items() if each.writable}
    for name, dtype in plan.use.outputs.items():
        written[name] = xr.Variable(layout.dims, np.broadcast_to(np.zeros((), dtype), layout.grid.shape))
    return written


class _Aggregates:
    """Adds the tasks that follow the triggers."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.layers = graph.layers
        self.home = graph.home
        self.triggers = graph.triggers
        self._reduced: dict[tuple[int, int], TaskRef] = {}

    def add_grid(self, plan: GridPlan, written: Mapping[str, xr.Variable]) -> dict[str, str]:
        """Add all tasks of one grid, and return the name of the layer that holds each result's chunks."""
        at = self._last_pass(plan)
        if plan.use.reduction:
            inputs = {block: [self._after_all_triggers(plan)] for block in range(len(plan.blocks))}
        else:
            inputs = self._add_deals(at) if self.graph.serial else self._add_halos(at)
        if plan.use.stride > 1 and plan.use.read_at_nodes and inputs:
            self._add_rims(at, inputs)
        for block in self._waiting_for_doubts(at, inputs):
            inputs[block].append(self._settled)

        only = _sole_result(plan, written, reached=len(inputs))
        aggregates = self._add_aggregates(at, inputs, written, only)
        return {name: self._add_chunks(at, aggregates, name, values, name == only) for name, values in written.items()}

    def reduced(self, reduction: Reduction, grid: int) -> TaskRef:
        """Return the last task of a reduction over the transitions to one updated grid. It is added only once."""
        key = id(reduction), grid
        if key not in self._reduced:
            stepped = self._stepped if self.graph.serial and self.triggers else None
            self._reduced[key] = add_reduction(self.graph, reduction, grid, stepped)
        return self._reduced[key]

    def _after_all_triggers(self, plan: GridPlan) -> TaskRef:
        """Return the one task that all aggregates of a grid wait for: its reduction, or else the serial step."""
        if plan.use.reduction:
            return self.reduced(plan.use.reduction, list(self.graph.routes).index(plan))
        return self._stepped

    def _last_pass(self, plan: GridPlan) -> Pass:
        """Return the pass over a grid that has its aggregates."""
        graph = self.graph
        if plan not in graph.twice:
            return graph.passes[plan]
        if self.triggers:
            return self._second_pass(plan)
        self.layers.upstream.append(graph.whole[plan].graph)
        return graph.passes[plan]._replace(loaded=graph.whole[plan])

    def _second_pass(self, plan: GridPlan) -> Pass:
        """Return the second pass over a grid, whose loads wait for the serial step or the reduction."""
        first = self.graph.passes[plan]
        names = plan.use.sampled
        sampled = set(plan.strips.points)
        if first is self.home and names:
            sampled.update(self.triggers)

        digests = []
        for block in sorted(sampled):
            arguments = first.state(block), names
            key = first.key("digest", block)
            digests.append(self.layers.add_labelled(first, "strip", block, reloading.digest, *arguments, key=key))

        last = self._after_all_triggers(plan)
        waited_for = last, sorted(sampled), *digests
        key = f"gate-{first.run.token}"
        gate = self.layers.add_labelled(first, "serial", 0, reloading.gate, *waited_for, key=key, beside=last)
        loaded, layer = reloading.after(gate, self.graph.whole[plan], names)
        self.layers.by_name[loaded.name] = layer
        return self.graph.pass_over(plan, loaded, after_serial=True)

    def _add_halos(self, at: Pass) -> _Inputs:
        """Add the halos, and return the tasks whose transitions each aggregate reads."""
        plan = at.plan
        route = self.graph.routes[plan]
        is_fine = self.graph.budgets[plan].fine_halos
        inputs = defaultdict(list)
        for source, targets in targets_by_source(plan).items():
            trigger = self.triggers[source]
            partner = int(plan.halos.partners[source])
            others = targets[targets != partner]
            if len(others) < len(targets):
                inputs[partner].append(trigger)

            for number, group in enumerate(_halo_groups(others, is_fine[source])):
                key = (f"halo-{at.run.token}", *self.home.plan.blocks.indices[source], number)
                arguments = trigger, route, Region(plan.layout.grid.metric.space, group, plan.boxes[group])
                halo = self.layers.add_labelled(
                    self.home, "halo", source, tasks.halo, *arguments, key=key, beside=trigger
                )
                for target in group.tolist():
                    inputs[target].append(halo)
        return dict(sorted(inputs.items()))

    @cached_property
    def _stepped(self) -> TaskRef:
        """The task of the serial step."""
        graph = self.graph
        phase = Stepping(
            supervise=graph.runtime.supervise,
            step=Sealed(graph.serial),
            routes=list(graph.routes.values()),
            sources=list(self.triggers),
            systems=graph.systems,
        )
        last = max(self.triggers, key=self.home.plan.rank.__getitem__)
        arguments = phase, *self.triggers.values()
        key = f"serial-{graph.token}"
        return self.layers.add_labelled(
            self.home, "serial", last, tasks.serial, *arguments, key=key, beside=self.triggers[last]
        )

    def _add_deals(self, at: Pass) -> _Inputs:
        """Add a task for each block that picks its transitions from the serial step's result, and return them."""
        plan = at.plan
        grid = list(self.graph.routes).index(plan)
        inputs = {}
        for block, places in places_by_block(plan.halos.target).items():
            region = Region(plan.layout.grid.metric.space, np.array([block]), plan.boxes[[block]])
            arguments = self._stepped, plan.halos.source[places].tolist(), grid, region
            inputs[block] = [self.layers.add_labelled(at, "halo", block, tasks.deal, *arguments, beside=self._stepped)]
        return inputs

    def _add_rims(self, at: Pass, inputs: _Inputs) -> None:
        """Send each aggregate its rim, which is the state at those of its nodes that lie in other blocks."""
        blocks = at.plan.blocks
        nodes = [at.plan.lattice(block).location().lower for block in inputs]
        index = np.concatenate(nodes, axis=1)
        readers = np.repeat(list(inputs), [each.shape[1] for each in nodes])
        is_foreign = blocks.holding(index) != readers
        rims = find_strips(blocks, Location(index, index, np.zeros(index.shape)), is_foreign, readers, at_home=False)

        strips = self.graph.add_strips(at, "rim", at.plan.use.read_at_nodes, rims.points)
        for block, owners in rims.needs.items():
            inputs[block] += [strips[owner] for owner in owners]

    def _waiting_for_doubts(self, at: Pass, reached: Collection[int]) -> Collection[int]:
        """Choose the aggregates that wait until the doubts of all triggers are settled.

        With everything in memory, all wait. A state or a table that streams cannot, so only the last block of each
        variable does: no whole variable can then be computed from observations that are refused.
        """
        graph = self.graph
        is_settled_elsewhere = graph.serial or at.plan.use.reduction or len(self.triggers) == 1
        if not graph.has_doubts or is_settled_elsewhere:
            return ()
        if at.loaded.in_memory and isinstance(graph.schedule.rows, InMemory):
            return list(reached)

        waiting = set()
        for variable in at.plan.layout.variables.values():
            own = [block for block in reached if _has_chunk(at.plan, variable, block)]
            if own:
                waiting.add(max(own, key=at.plan.rank.__getitem__))
        return waiting

    @cached_property
    def _settled(self) -> TaskRef:
        """The task that adds up the doubts of all triggers, and fails if they prove a mistake."""
        tallies = []
        for block, trigger in self.triggers.items():
            tallies.append(self.layers.add_labelled(self.home, "tally", block, tasks.tally, trigger, beside=trigger))
        return self.layers.add(Task(f"settle-{self.graph.token}", tasks.settle, self.graph.systems, *tallies))

    def _add_aggregates(
        self, at: Pass, inputs: _Inputs, written: Mapping[str, xr.Variable], only: str | None
    ) -> dict[int, TaskRef]:
        plan = at.plan
        layout = plan.layout
        runtime = self.graph.runtime
        at_every_point = Variable(axes=tuple(range(len(layout.dims))))
        phase = Aggregating(
            supervise=runtime.supervise,
            aggregate=Sealed(plan.use.aggregate),
            variables=layout.variables | dict.fromkeys(plan.use.outputs, at_every_point),
            outputs=plan.use.outputs,
            route=self.graph.routes[plan],
            only=only,
        )

        coordinates = self.graph.coordinates[plan]
        size = sum(values.nbytes for values in (*layout.grid.coordinates, *coordinates.values()))
        places = [_places(plan, block, coordinates) for block in inputs]
        shipped = runtime.ship(f"points-{at.run.token}", places, [size // len(places) for _ in places])

        aggregates = {}
        for (block, needed), where in zip(inputs.items(), shipped):
            key = None
            if only:
                key = (f"aggregate-{at.run.token}", *chunk_index(written[only], layout, plan.blocks.indices[block]))
            arguments = phase, plan.blocks.window(block), where, at.loaded.whole_state(block), *needed
            beside = self.triggers.get(block) if at is self.home else None
            aggregates[block] = self.layers.add_labelled(
                at, "aggregate", block, tasks.aggregate, *arguments, key=key, beside=beside
            )
        return aggregates

    def _add_chunks(
        self, at: Pass, aggregates: Mapping[int, TaskRef], name: str, values: xr.Variable, is_only: bool
    ) -> str:
        """Add the chunks of one result, and return the name of their layer. The only result's are the aggregates."""
        plan = at.plan
        layer = f"aggregate-{at.run.token}" if is_only else f"analysis-{name}-{at.run.token}"
        variable = plan.layout.variables.get(name)

        for block, index in enumerate(plan.blocks.indices):
            aggregate = aggregates.get(block)
            if (is_only and aggregate) or (variable and not _has_chunk(plan, variable, block)):
                continue
            key: Any = (layer, *chunk_index(values, plan.layout, index))
            if aggregate:
                self.layers.add_labelled(
                    at, "analysis", block, tasks.output, aggregate, name, key=key, beside=aggregate
                )
            elif variable:
                self.layers.add(Task(key, getitem, at.state(block), name))
            else:
                self.layers.add(Task(key, tasks.unreached_output, plan.blocks.window(block).shape, values.dtype))
        return layer


def _has_chunk(plan: GridPlan, variable: Variable, block: int) -> bool:
    """Tell whether a block gives a chunk of a variable. Of one without levels, only the blocks at the surface do."""
    if not variable.surface:
        return True
    dim, level = variable.surface
    levels = plan.blocks.slices(block)[dim]
    return bool(levels.start <= level < levels.stop)


def _sole_result(plan: GridPlan, written: Mapping[str, xr.Variable], reached: int) -> str | None:
    """Return the name of the only result, if the aggregates can be its chunks and so save a task in every block.

    A Dask array has one name for all its chunks, so blocks that pass through are then called aggregates too. That is
    only worth it where nearly all blocks are reached: elsewhere the blocks that pass through save more.
    """
    if len(written) != 1 or reached <= 7 / 8 * len(plan.blocks):
        return None
    ((name, values),) = written.items()
    return name if set(plan.layout.dims) <= set(values.dims) else None


def _halo_groups(targets: np.ndarray, is_fine: bool) -> list[np.ndarray]:
    """Return the blocks that each halo of one trigger goes to: all together, or each by itself."""
    if not len(targets):
        return []
    return list(targets[:, None]) if is_fine else [targets]


def _places(plan: GridPlan, block: int, coordinates: Fields) -> tuple[Points, Nodes | None]:
    """Return where a block's points lie and, with a stride, where its nodes do."""
    grid = plan.layout.grid
    window = plan.blocks.slices(block)
    located_by = tuple(dim for dim in plan.layout.dims if dim in coordinates)
    at_points = {name: crop(values, window) for name, values in coordinates.items()}
    points = Points(grid.part(window), at_points, located_by)
    if plan.use.stride == 1:
        return points, None

    lattice = plan.lattice(block)
    node_grid = replace(grid, shape=lattice.shape, coordinates=tuple(map(lattice.pick, grid.coordinates)))
    at_nodes = {name: lattice.pick(values) for name, values in coordinates.items()}
    return points, Nodes(lattice, Points(node_grid, at_nodes, located_by), plan.use.read_at_nodes)
