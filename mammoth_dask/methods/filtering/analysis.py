"""Check the keywords of an ensemble filter, and build its lazy analysis."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from ...core import RunKeywords, compile_run, updated
from ...functions.arguments import Fields, Lazy
from ...functions.preparing import vectorised
from ...grids.layout import Layout
from ...grids.outputs import INFLATION, cleared
from ...grids.positions import Placer
from ...grids.radius import Radius
from ...inputs import Observations, State, as_dataset, as_table, like
from ...observations.table import Table
from ...planning.schedule import Use
from ...warning import warn
from .. import keywords
from ..counting import COUNT, chosen_outputs, counting
from ..observing.alarms import Roster
from ..observing.call import Call
from ..observing.conditioning import refuse_contradictions, refuse_tiny_scale
from ..observing.preparing import About, Operator, Prepared, prepared
from ..observing.priors import Observer
from .aggregate import Filtering
from .applying import Rules, Updated
from .inflation import MOMENTS, AdaptiveInflation, inflated
from .static import Joining
from .systems import by_system
from .tapers import Localisation, Taper
from .weighing import Transform, Weigher

AT_OBSERVATION = "_at "
"""The prefix of a variable or coordinate sampled at the observation. A user's taper reads them in a serial step."""


class EnsembleKeywords(RunKeywords, total=False):
    """The keywords that all ensemble filters take. `letkf` describes them."""

    variable: str | None
    value: str
    error: float | str
    operator: Operator | None
    prior: str | None
    winds: Sequence[str] | None
    at: Any
    static: xr.Dataset | xr.DataArray | None
    static_weight: float | None
    update: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None
    bounds: keywords.Bounds | None
    max_observations: int | None
    outputs: Sequence[str] | Mapping[str, Any] | None


def analyse(
    ds: State,
    observations: Observations | None,
    radius: Radius,
    transform: Transform,
    member: str | None,
    taper: Taper,
    inflation: float | AdaptiveInflation,
    rtps: float,
    rtpp: float,
    outlier: float | None,
    stride: int,
    more: EnsembleKeywords,
    serial: Callable[..., Fields] | None = None,
) -> State:
    """Return the lazy analysis of `ds` by the filter that `transform` defines. `letkf` describes the other arguments.

    A filter that must see all transitions at once, as the EnSRF does, passes `serial`. It is called between *observe*
    and *weigh*, as `serial(transitions, space, localisation)`.
    """
    rest: Any = dict(more)
    update = rest.pop("update", None)
    bounds = rest.pop("bounds", None)
    at = rest.pop("at", None)
    static = rest.pop("static", None)
    weight = rest.pop("static_weight", None)
    most = keywords.most_observations(rest.pop("max_observations", None))
    counts = bool(chosen_outputs(rest.pop("outputs", None)))
    about = About(outlier=outlier, **{name: rest.pop(name) for name in About._fields if name in rest})
    if about.error is None:
        raise TypeError("error=None: an ensemble filter needs a standard deviation, or the name of a column of them")
    adaptive = inflation if isinstance(inflation, AdaptiveInflation) else None
    if adaptive and stride != 1:
        raise ValueError("adaptive inflation learns from the observations of every point, so it needs stride=1")
    relaxations = keywords.relaxation("rtps", rtps, 2), keywords.relaxation("rtpp", rtpp, 1)
    chosen = _Filter(transform, taper, most, inflation_factor(inflation), adaptive, relaxations, stride, serial)

    output_names = [*transform.outputs, COUNT] if counts else list(transform.outputs)
    dataset = cleared(as_dataset(ds), output_names)
    table = as_table(observations, dataset, rest.get("storage_options"))
    joining = _joining(dataset, static, weight, member, about)
    state, member = (joining.joined(), joining.member) if joining else (dataset, member)
    call = Call.of(state, table, radius, member, rest, at)
    systems = by_system(call, table, update)
    names = [name for group in systems for name in group.names]
    limits = keywords.limits(bounds, names)
    prior = call.ds
    if adaptive:
        call = Call.of(inflated(state, call, names, adaptive), table, radius, member, rest, at)
    observed = prepared(call, table, about, call.with_members(), is_filter=True)

    new: dict[str, xr.Variable] = {}
    for system in reversed(systems):  # only the first observing system gives the outputs
        own = observed if system.kinds is None else replace(observed, table=observed.table.apply(system.of))
        inner = keywords.limits(None, names) if joining else limits  # static members are removed before clipping
        new |= chosen.run(call, own, system.names, inner, counts, system is systems[0], system.counted)

    result = call.ds
    if joining:  # take the static members out again
        joining.check(names)
        result = dataset
        if call.trajectory is not None:
            result = dataset.isel({call.trajectory.clock.dim: call.trajectory.chosen})
        new |= {
            name: joining.split(result.variables[name], prior.variables[name], new[name], limits[name])
            for name in names
        }
        result = result.assign({name + INFLATION: call.ds.variables[name + INFLATION] for name in names if adaptive})
    return like(ds, updated(result, new), bool(output_names or adaptive))


def _joining(ds: xr.Dataset, static: Any, weight: float | None, member: str | None, about: About) -> Joining | None:
    """Return how the static members join those of `ds`, or None if they take no part."""
    if static is None:
        if weight is not None:
            raise ValueError("static_weight= is the share of a static ensemble: give that as static=")
        return None
    if about.prior is not None:
        raise ValueError("prior= has no values for the members of static=: use operator= instead")
    joining = Joining.of(ds, static, weight, member)
    return joining if joining.weight or not joining.size else None


@dataclass(frozen=True)
class _Filter:
    """A transform and its checked settings. `most` is `max_observations`, and `relaxations` is `(rtps, rtpp)`."""

    transform: Transform
    taper: Taper
    most: int | None
    factor: float
    adaptive: AdaptiveInflation | None
    relaxations: tuple[float, float]
    stride: int
    serial: Callable[..., Fields] | None

    def run(
        self,
        call: Call,
        observed: Prepared,
        names: list[str],
        limits: Mapping[str, tuple[float, float]],
        counts: bool,
        has_outputs: bool,
        counted: bool,
    ) -> dict[str, xr.Variable]:
        """Return the lazy analysis of the variables `names`, from the observations of one observing system.

        `counts` asks for the output `observation_count`. Pass `counted=False` for rows that another pass also uses, so
        that dropped observations are reported once.
        """
        if self.serial:
            refuse_contradictions(call, observed.table.apply(refuse_tiny_scale), names[0])
        localisation = Localisation.of(self.taper, self.most, observed.table)
        read = call.on_grid if localisation.is_users else []
        written = names + [name + INFLATION for name in names if self.adaptive]
        sampled = observed.sampled() | dict.fromkeys(read if self.serial else ())
        main, *others = call.uses(written, sampled, read)
        main = self._filtering(call, main, localisation, limits, dict(self.transform.outputs) if has_outputs else {})
        others = [self._filtering(call, use, localisation, limits, {}) if use.updated else use for use in others]
        table = observed.carrying(localisation.is_users)
        layout = main.layout
        placing = bool(self.serial and localisation.is_users)
        if placing:
            table = table.apply(partial(_with_positions, Placer.of(layout)))
        settings = {"factor": self.factor, "placing": placing, "adaptive": bool(self.adaptive)}
        trigger = vectorised(partial(_observe, observer=observed.observer, localisation=localisation, **settings))  # type: ignore[arg-type]
        step = self.serial and partial(self.serial, space=layout.grid.metric.space, localisation=localisation)
        uses = [counting(main, self.most) if counts and has_outputs else main, *others]
        return compile_run(uses, table, trigger, call.options, call.runtime, serial=step, counted=counted)

    def _filtering(
        self,
        call: Call,
        use: Use,
        localisation: Localisation,
        limits: Mapping[str, tuple[float, float]],
        outputs: Mapping[str, np.dtype],
    ) -> Use:
        """Return `use`, which describes one grid, with the aggregate that updates that grid's variables."""
        layout = use.layout
        member = str(call.member)
        sizes = call.ds.sizes
        _check_stride(self.stride, layout)
        own = {name: each.member for name, each in layout.variables.items() if each.writable and name in limits}
        variables = {name: Updated(axis or 0, *limits[name]) for name, axis in own.items()}
        fields = sum(math.prod(sizes[dim] for dim in layout.extra_dims([name])) for name in own) // sizes[member]
        weigher = Weigher(self.transform, localisation, sizes[member], self.factor, outputs)
        rules = Rules(variables, sizes[member], *self.relaxations, Roster.of(call.ds, member))
        at_nodes = tuple(layout.variables) if localisation.is_users else ()
        aggregate = Filtering(weigher, rules, fields, self.adaptive)
        return replace(use, aggregate=aggregate, outputs=outputs, stride=int(self.stride), read_at_nodes=at_nodes)


def _with_positions(placer: Placer, table: Table) -> Table:
    positions = zip(placer.axes, placer.place(table).coordinates)
    return table.assign(**{AT_OBSERVATION + axis.name: values for axis, values in positions})


def _observe(
    state: Lazy, obs: Lazy, observer: Observer, factor: float, localisation: Localisation, placing: bool, adaptive: bool
) -> dict[str, Any]:
    """The trigger of every filter: return each observation's prior perturbations, innovation and error.

    With `placing`, the transition also holds the state and the coordinates at the observation.
    """
    priors = observer.priors(state, obs)
    with np.errstate(invalid="ignore"):
        mean = priors.mean(axis=1)
        fields = {
            "perturbations": (priors - mean[:, None]) * factor,
            "innovation": obs.value - mean,
            "error": obs.error,
        }
    if adaptive:
        variance = (fields["perturbations"] ** 2).sum(axis=1) / (priors.shape[1] - 1)
        fields[MOMENTS] = np.stack([fields["innovation"] ** 2, variance, obs.error**2], axis=1)
    if placing:
        fields |= {AT_OBSERVATION + name: state[name] for name in dir(state)}
        fields |= {name: obs[name] for name in dir(obs) if name.startswith(AT_OBSERVATION)}
    return fields | localisation.carried(obs) | {"drop": observer.unusable(state, obs, priors)}


def inflation_factor(inflation: float | AdaptiveInflation) -> float:
    """Return the factor on the perturbations. It is 1 for adaptive inflation, which is applied beforehand."""
    if isinstance(inflation, AdaptiveInflation):
        return 1.0
    factor = math.sqrt(keywords.positive("inflation", inflation))
    if factor**2 < 0.5:
        warn(f"inflation={inflation!r} is a factor, and shrinks the covariance: for 5% more, write 1.05")
    return factor


def _check_stride(stride: Any, layout: Layout) -> None:
    """Refuse a stride that the grid cannot take, and warn if its nodes are further apart than the radius."""
    if not isinstance(stride, Integral) or isinstance(stride, bool) or int(stride) < 1:
        raise ValueError(f"stride={stride!r} must be a whole number of points, 1 or more")
    if stride == 1:
        return
    if layout.grid.unstructured:
        raise ValueError(
            f"stride={stride} interpolates along rows and columns, but the grid along {layout.horizontal[0]!r} is "
            f"unstructured; expected a structured grid, or stride=1"
        )
    for dim, size, step in zip(layout.dims, layout.grid.shape, layout.grid.steps):
        if dim in layout.horizontal and min(int(stride), size - 1) * step > layout.frame.radius * (1 + 1e-9):
            warn(
                f"stride={stride} puts the nodes further apart along {dim!r} than the radius, so observations "
                f"between them lose most or all of their effect: choose a smaller stride or a larger radius"
            )
            return
