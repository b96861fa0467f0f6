"""Lay out the call of an ensemble filter, and put its result together."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr

from ...core import updated
from ...geometry.space import Space
from ...graph.reducing import Unplaced
from ...grids.layout import Layout
from ...grids.outputs import INFLATION, Outputs, cleared
from ...grids.positions import Placer
from ...observations.table import Table
from ...planning.schedule import Use
from ..counting import COUNT, counting
from ..keywords import UNLIMITED, Limits, limits
from ..method import Method
from ..observing.buddies import BuddyCheck
from ..observing.call import Call, member_of
from ..observing.conditioning import refuse_contradictions, refuse_tiny_scale
from ..observing.roster import Roster
from ..observing.rows import MeasuredRows, Needs, measured_rows, refuse_direction
from ..parts import Analysis, Part
from ..unplaced import SHARE, StandIn, rows_given
from . import parameters, variables
from .aggregate import Filtering
from .applying import Rules, Updated
from .every_other import EveryOther
from .freedom import FREEDOM, FREEDOM_ATTRS
from .group_steps import GroupStep, GroupSteps
from .groups import Group, OfGroup, grouped, marked
from .in_columns import at_every_level, in_columns, levels_alike
from .inflation import inflated
from .kalman import Kalman
from .keywords import FilterKeywords
from .leaving_out import FilterEstimator, LeavingOut, OwnMembers
from .multiplying import ByLayer, Multiplying, shares_matrices
from .one_matrix import NO_LOCALISATION, OneMatrix
from .static import Joining
from .stride import check_stride
from .tapers import Localisation
from .transition import FilterTransition, with_positions
from .uninflated import with_uninflated
from .weighing import BuiltIn, Weigher


@dataclass(frozen=True, kw_only=True, eq=False)
class EnsembleFilter(FilterKeywords):
    """The solver of an ensemble filter. A subclass supplies `make_transform`, and may declare keywords of its own."""

    def lay_out(self, method: Method, ds: xr.Dataset, table: Table) -> Analysis:
        return FilterAnalysis(self, method, ds, table)


class FilterAnalysis(Analysis):
    """The call of an ensemble filter. One that differs in more than its transform overrides the methods `make_…`."""

    def __init__(self, solver: FilterKeywords, method: Method, ds: xr.Dataset, table: Table) -> None:
        self.solver = solver
        self.method = method
        self.transform = solver.make_transform()
        self.outputs = {**self.transform.outputs, **({FREEDOM: np.dtype(float)} if solver.gives_freedom else {})}
        self.ds = cleared(ds, [*self.outputs, *([COUNT] if solver.counts else [])])

        self.joining = self._joining()
        state = self.joining.joined() if self.joining else self.ds
        member = self.joining.member if self.joining else None
        self.own_state = self.ds if self.joining else None
        self.stand_in = StandIn.of(
            state,
            table,
            method.radius,
            member=member_of(state, member or method.observing.member),
            names_updated=solver.update is not None,
        )
        self.levels: dict[str, str] = {}
        """The dimensions that ride along, because their entry of the radius is infinite."""
        self.call = self._call(state, table, member)
        self.uninflated = self.call
        """The same call, on the state as it is before adaptive inflation."""

        self.choices = variables.updatable(self.call)
        self.names = variables.updated(self.call, solver.update)
        """The variables that are updated."""
        self.parameters = [name for name in self.names if name not in self.choices]
        """Those of them that have no position."""
        if method.is_cross_validated:
            variables.refuse_none_named(self.call, solver.update)
        if self.joining:
            self.joining.check(self.names)
        if solver.adaptive:
            self.call = self._call(inflated(state, self.call, self.names, solver.adaptive), table, member)

        self.groups, self.rows = self._grouped_rows(self.stand_in.table(table) if self.stand_in else table)
        observed = [name for name in self.rows.names if name in self.names]
        self.limits = limits(solver.bounds, self.names, observed)
        self.localisation = NO_LOCALISATION
        if not self.stand_in:
            self.localisation = Localisation.of(solver.taper, solver.max_observations, self.rows.table)
        self.parts = [self.make_part()]

    def make_call(self, state: xr.Dataset, table: Table, member: str | None) -> Call:
        return self.method.call(state, table, member=member)

    def _call(self, state: xr.Dataset, table: Table, member: str | None) -> Call:
        """Find the grids of a state. If it has only parameters, another grid stands in, to deal out the rows."""
        stand_in = self.stand_in
        if not stand_in:
            call = self.make_call(state, table, member)
            if isinstance(self.solver.taper, str):  # a user's own may read the level
                self.levels = levels_alike(call, self.method.radius)
            return in_columns(call, self.method.radius, self.levels) if self.levels else call
        positions = stand_in.table(table) if self.method.observing.at is not None else stand_in.positions(table)
        call = self.method.call(stand_in.state(state), positions, stand_in.radius, member=member)
        return replace(call, options=replace(call.options, blocks={SHARE: 1}))

    def _joining(self) -> Joining | None:
        """Return how the static members join those of the state, or None if they take no part."""
        keywords = self.method.observing
        if self.solver.static is None:
            return None
        if keywords.prior is not None:
            raise ValueError("prior= has no values for the members of static=: use operator= instead")
        joining = Joining.of(self.ds, self.solver.static, self.solver.static_weight, keywords.member)
        return joining if joining.weight or not joining.size else None

    def _grouped_rows(self, table: Table) -> tuple[list[Group], MeasuredRows]:
        keywords = self.method.observing
        observable = [name for name in self.choices if not (keywords.lapse_rate and name == keywords.ground)]
        if keywords.variable or table.find("variable") or not observable:  # a parameter is observed only by name
            observable += variables.parameters(self.call)
        needs = Needs(choices=observable, has_errors=self.method.needs_errors(table), one_for_one=False)
        rows = measured_rows(self.call, table, keywords, needs)
        if not isinstance(self.solver.update, Mapping):
            return [Group(self.names)], rows
        operators = list(keywords.operator) if isinstance(keywords.operator, Mapping) else []
        known = [*self.call.on_grid, *self.call.parameters, *operators]
        return grouped(rows, self.solver.update, self.names, self.parameters, known)

    def make_part(self) -> Part:
        solver = self.solver
        step = solver.serial_step()
        buddy = self.method.observing.buddy
        is_weighed_at_rows = bool(step or buddy or self.method.is_cross_validated)
        with_places = is_weighed_at_rows and self.localisation.is_users

        by_group, sampled = self._uses(samples_all=with_places)
        uses = [use for own in by_group for use in own]
        every_use = [*uses, *sampled]
        needs_uninflated = bool(solver.k_factor and solver.adaptive)
        if needs_uninflated:
            every_use = with_uninflated(every_use, self.rows.sampled(), self.uninflated)
        main = uses[0].layout
        columns = tuple(group.column for group in self.groups if group.column)
        rows = self.rows if self.localisation.is_users else self.rows.carrying(columns)
        if with_places:
            rows = rows.apply(partial(with_positions, Placer.of(main)))

        space = main.grid.metric.space
        # The check belongs to *observe*, so it is the same for every filter: that of the Kalman estimate.
        kalman = LeavingOut(space, replace(self.make_weigher({}), transform=Kalman()))
        steps = [
            GroupStep(group, own[0].layout.grid.metric.space, len(own)) for group, own in zip(self.groups, by_group)
        ]
        return Part(
            rows=rows,
            uses=every_use,
            transition=FilterTransition(
                factor=solver.factor,
                localisation=self.localisation,
                is_adaptive=bool(solver.adaptive),
                with_places=with_places,
                columns=columns,
                k_factor=solver.k_factor,
                is_buddy_checked=bool(buddy),
                uninflated=self.rows.priors if needs_uninflated else None,
            ),
            estimator=None if step else self._estimator(space, [*uses, *sampled]),
            buddies=BuddyCheck(buddy, space, kalman.misfits) if buddy else None,
            step=GroupSteps(step, self.localisation, steps) if step else None,
            unplaced=self._unplaced(by_group),
        )

    def _uses(self, samples_all: bool) -> tuple[list[list[Use]], list[Use]]:
        """Return the updated grids of each group, and the grids that are only sampled.

        A group of parameters alone has the main grid with no aggregate, which says what rows lie within it.
        """
        call = self.call
        read = call.on_grid if self.localisation.is_users else []
        to_sample = {**self.rows.sampled(), **dict.fromkeys(read if samples_all else ())}

        by_group: list[list[Use]] = []
        sampled = []
        is_main = True
        for group in self.groups:
            names = [name for name in group.names if name not in self.parameters]
            fields = [name + INFLATION for name in names] if self.solver.adaptive else []
            uses = call.uses([*names, *fields], {} if by_group else to_sample, read)
            sampled += [use for use in uses if not use.updated]
            own: list[Use] = []
            for use in (use for use in uses if use.updated):
                if names:
                    use = self._filtering(use, group, is_main)
                    is_main = False
                else:
                    use = replace(use, reduction=self._reduction(group, {}), searches=False)
                use = replace(use, reaches_unplaced=names != group.names)
                own.append(replace(use, updated_by=partial(marked, group.column)) if group.column else use)
            by_group.append(own)
        return by_group, sampled

    def _filtering(self, use: Use, group: Group, is_main: bool) -> Use:
        """Give a grid the aggregate that updates its variables. Only the main grid has the outputs."""
        solver = self.solver
        layout = use.layout
        member = str(self.call.member)
        check_stride(solver.stride, layout)

        own = {}
        for name in group.names:
            if name in layout.variables and layout.variables[name].writable:
                own[name] = Updated(layout.variables[name].member or 0, *self._clipped_to(name))
        rules = Rules(own, self.call.ds.sizes[member], solver.rtps, solver.rtpp, Roster.of(self.call.ds, member))

        outputs = dict(self.outputs) if is_main else {}
        aggregate = self.make_aggregate(layout, self.make_weigher(outputs), rules)
        if type(aggregate) is Filtering and self._weighs_points_alike() and shares_matrices(layout):
            reduction = ByLayer(self._reduction(group, outputs), dims=len(layout.layers))
            if is_main and solver.counts:
                outputs = outputs | {COUNT: np.dtype(np.int64)}
            multiplying = Multiplying(rules, solver.factor, aggregate.fields, outputs)
            return replace(use, aggregate=multiplying, reduction=reduction, outputs=outputs, searches=False)

        at_nodes = tuple(layout.variables) if self.localisation.is_users else ()
        use = replace(use, aggregate=aggregate, outputs=outputs, stride=solver.stride, read_at_nodes=at_nodes)
        if is_main and solver.counts:
            use = counting(use, solver.max_observations)
        if group.column and use.aggregate:
            use = replace(use, aggregate=OfGroup(use.aggregate, group.column))
        return use

    def _weighs_points_alike(self) -> bool:
        """Tell whether points that the same rows reach at the same distances need no more than the same matrix."""
        differ = self.localisation.is_users or self.localisation.most or self.solver.adaptive
        return self.transform.has_matrix and not differ

    def _clipped_to(self, name: str) -> Limits:
        return UNLIMITED if self.joining else self.limits[name]  # static members are never clipped

    def make_aggregate(self, layout: Layout, weigher: Weigher, rules: Rules) -> Filtering:
        values = 0
        time_axes = {}
        for name in rules.variables:
            dims = layout.extra_dims([name])
            values += math.prod(layout.ds.sizes[dim] for dim in dims)
            if layout.meaning.whole in dims:
                time_axes[name] = dims.index(layout.meaning.whole)
        return Filtering(
            weigher=weigher,
            rules=rules,
            fields=values // rules.size,
            adaptive=self.solver.adaptive,
            time_axes=time_axes,
        )

    def make_weigher(self, outputs: Mapping[str, np.dtype]) -> Weigher:
        size = self.call.ds.sizes[str(self.call.member)]
        return Weigher(self.transform, self.localisation, size, self.solver.factor, outputs)

    def _reduction(self, group: Group, outputs: Mapping[str, np.dtype]) -> OneMatrix:
        """Return what makes one matrix of a group's rows. Only some filters need no more of those than their sums."""
        return OneMatrix(
            weigher=replace(self.make_weigher(outputs), localisation=NO_LOCALISATION),
            group=group,
            is_summed=isinstance(self.transform, BuiltIn) and not self.solver.serial_step(),
        )

    def _unplaced(self, by_group: Sequence[Sequence[Use]]) -> list[Unplaced]:
        """Return what updates the parameters. If no grid is updated, the first group of them gives the outputs."""
        unplaced: list[Unplaced] = []
        rows = rows_given(self.rows.table)
        grid = 0
        for group, uses in zip(self.groups, by_group):
            own = {name: self._clipped_to(name) for name in group.names if name in self.parameters}
            if own:
                has_outputs = self.names == self.parameters and not unplaced
                reduction = self._reduction(group, self.outputs if has_outputs else {})
                unplaced += parameters.updates(self.call, self.solver, reduction, grid, own, rows)
                unplaced += parameters.outputs(reduction, grid, counts=has_outputs and self.solver.counts)
            grid += len(uses)
        is_read_earlier = self.rows.sampled() or self.solver.adaptive or self.joining
        return [each._replace(streams=not is_read_earlier) for each in unplaced]

    def _estimator(self, space: Space, uses: Sequence[Use]) -> FilterEstimator:
        member_axes = {}
        for use in uses:
            for name in use.sampled:
                member = use.layout.variables[name].member
                if member is not None:
                    member_axes[name] = 1 + member
        groups = []
        for group in self.groups:
            placed = [name for name in group.names if name not in self.parameters]
            unplaced = [name for name in group.names if name in self.parameters]
            groups += [group._replace(names=names) for names in (placed, unplaced) if names]
        reduction = self._reduction(self.groups[0], {})
        return FilterEstimator(
            leaving_out=LeavingOut(space, self.make_weigher({})),
            groups=groups,
            priors=self.rows.priors,
            member_axes=member_axes,
            rtps=self.solver.rtps,
            rtpp=self.solver.rtpp,
            limits=[self.limits.get(name, UNLIMITED) for name in self.rows.names],
            own_members=OwnMembers(self.joining.size, self.joining.scales[0]) if self.joining else None,
            every_other=EveryOther(self.parameters, reduction.weigher, reduction.is_summed),
        )

    def check(self) -> None:
        variables.refuse_none_named(self.call, self.solver.update)
        for name in self.names:
            refuse_direction(name, self.call.ds.variables[name].attrs)
        if isinstance(self.solver.update, Mapping | None):
            variables.refuse_unplaced(self.call, [use.layout for use in self.parts[0].uses], self.names)
        if self.solver.serial_step():
            table = self.rows.table.apply(refuse_tiny_scale)
            fields = [name for name in (*self.names, *self.choices) if name not in self.parameters]
            if fields:  # without a grid, no two rows are at one place
                refuse_contradictions(self.call, table, fields[0])

    def account(self) -> dict[str, str]:
        accounted = [*self.names, *self.call.parameters]
        others = [name for name in variables.with_members(self.call) if name not in accounted]
        rows = {
            "left out by update=": [name for name in others if name in self.choices],
            "with members, but no field to update": [name for name in others if name not in self.choices],
        }
        return {title: ", ".join(names) for title, names in rows.items() if names}

    def result(self) -> xr.Dataset:
        call = self.call
        new: dict[str, xr.Variable] = {}
        for results in self.parts[0].results(call):
            new |= results
        outputs = self.solver.outputs
        attrs = outputs.attrs if isinstance(outputs, Outputs) else None
        if self.solver.gives_freedom:
            new[FREEDOM] = new[FREEDOM].fillna(0)  # where nothing reaches
            attrs = {FREEDOM: FREEDOM_ATTRS}
        for use in self.parts[0].uses if self.levels else ():
            new |= {name: at_every_level(new[name], use.layout, self.levels) for name in use.outputs}
        if not self.joining:
            return updated(call.ds.drop_vars(SHARE) if self.stand_in else call.ds, new, attrs)

        ds = self.ds  # without the static members
        if call.trajectory:
            ds = ds.isel({call.trajectory.clock.dim: call.trajectory.chosen})
        for name in self.names:
            before = self.uninflated.ds.variables[name]
            new[name] = self.joining.split(ds.variables[name], before, new[name], self.limits[name])
        if self.solver.adaptive:
            ds = ds.assign({name + INFLATION: call.ds.variables[name + INFLATION] for name in self.names})
        return updated(ds, new, attrs)
