"""From the keywords of an ensemble filter to its analysis."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from ...compiler.functions import vectorised
from ...compiler.layout import Layout
from ...compiler.outputs import cleared
from ...compiler.positions import place
from ...compiler.radius import Radius
from ...compiler.schedule import Use
from ...compiler.table import warn
from ...core import RunKeywords, compile_run, updated
from ...inputs import Observations, State, as_dataset, as_table, like
from ...kernels.records import Fields, Lazy
from .. import keywords
from ..alarms import Roster
from ..call import Call
from ..conditioning import refuse_contradictions, refuse_tiny_scale
from ..counting import COUNT, chosen_outputs, counting
from ..prepared import About, Operator, prepared
from ..priors import Observer
from ..tapers import Localisation, Taper
from .aggregate import Filtering
from .applying import Rules, Updated
from .weighing import Transform, Weigher

AT_OBSERVATION = "_at "
"""Before a name: a variable or coordinate where the observation lies, for a user's taper in a serial step."""


class EnsembleKeywords(RunKeywords, total=False):
    variable: str | None
    value: str
    error: float | str
    operator: Operator | None
    prior: str | None
    winds: Sequence[str] | None
    at: Any
    update: str | Sequence[str] | None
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
    inflation: float,
    rtps: float,
    rtpp: float,
    outlier: float | None,
    stride: int,
    more: EnsembleKeywords,
    serial: Callable[..., Fields] | None = None,
) -> State:
    """`serial(transitions, space, localisation)` is a step between *observe* and *weigh* that sees all transitions."""
    rest: Any = dict(more)
    update, bounds, at = (rest.pop(name, None) for name in ("update", "bounds", "at"))
    most = keywords.most_observations(rest.pop("max_observations", None))
    counts: bool = bool(chosen_outputs(rest.pop("outputs", None)))
    about = About(outlier=outlier, **{name: rest.pop(name) for name in About._fields if name in rest})
    if about.error is None:
        raise TypeError("error=None: an ensemble filter needs a standard deviation, or the name of a column of them")
    factor = inflation_factor(inflation)
    relaxations = keywords.relaxation("rtps", rtps, 2), keywords.relaxation("rtpp", rtpp, 1)
    dataset = cleared(as_dataset(ds), [*transform.outputs, *[COUNT] * counts])
    table = as_table(observations, dataset)
    call = Call.of(dataset, table, radius, member, rest, at)
    dataset, update = call.ds, chosen_variables(call, update)
    limits, size = keywords.limits(bounds, update), dataset.sizes[str(call.member)]
    observed = prepared(call, table, about, call.with_members(), is_filter=True)
    if serial:
        refuse_tiny_scale(observed.table)
        refuse_contradictions(call, observed.table, update[0])
    localisation, sampled = Localisation.of(taper, most, observed.table), observed.sampled()
    read = call.on_grid if localisation.is_users else []
    uses = call.uses(update, sampled | dict.fromkeys(read if serial else ()), read)

    def filtering(use: Use) -> Use:
        layout, outputs = use.layout, dict(transform.outputs) if use is uses[0] else {}
        _check_stride(stride, layout)
        riding = {name: layout.riding([name]) for name, each in layout.variables.items() if each.writable}
        variables = {name: Updated(dims.index(str(call.member)), *limits[name]) for name, dims in riding.items()}
        fields = sum(math.prod(dataset.sizes[dim] for dim in dims) for dims in riding.values()) // size
        weigher = Weigher(transform, localisation, size, factor, outputs)
        aggregate = Filtering(
            weigher, Rules(variables, size, *relaxations, Roster.of(dataset, str(call.member))), fields
        )
        at_nodes = tuple(layout.variables) if read else ()
        use, main = replace(use, aggregate=aggregate, outputs=outputs, stride=int(stride), read_at_nodes=at_nodes), use
        return counting(use, most) if counts and main is uses[0] else use

    table, main = observed.carrying(localisation.is_users), uses[0].layout
    if placing := bool(serial and localisation.is_users):
        positions = zip(main.frame.axes, place(main, table).coordinates)
        table = table.assign(**{AT_OBSERVATION + axis.name: values for axis, values in positions})
    trigger = partial(_observe, observer=observed.observer, factor=factor, localisation=localisation, placing=placing)
    step = serial and partial(serial, space=main.grid.metric.space, localisation=localisation)
    uses = [filtering(use) if use.updated else use for use in uses]
    new = compile_run(uses, table, vectorised(trigger), call.options, call.runtime, serial=step)
    return like(ds, updated(dataset, new), bool(counts or transform.outputs))


def _observe(
    state: Lazy, obs: Lazy, observer: Observer, factor: float, localisation: Localisation, placing: bool
) -> dict[str, Any]:
    priors = observer.priors(state, obs)
    with np.errstate(invalid="ignore"):
        mean = priors.mean(axis=1)
        fields = {
            "perturbations": (priors - mean[:, None]) * factor,
            "innovation": obs.value - mean,
            "error": obs.error,
        }
    if placing:
        fields |= {AT_OBSERVATION + name: state[name] for name in dir(state)}
        fields |= {name: obs[name] for name in dir(obs) if name.startswith(AT_OBSERVATION)}
    return fields | localisation.carried(obs) | {"drop": observer.unusable(state, obs, priors)}


def inflation_factor(inflation: float) -> float:
    factor = math.sqrt(keywords.positive("inflation", inflation))
    if factor**2 < 0.5:
        warn(f"inflation={inflation!r} is a factor, and shrinks the covariance: for 5% more, write 1.05")
    return factor


def _check_stride(stride: Any, layout: Layout) -> None:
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


def chosen_variables(call: Call, update: str | Sequence[str] | None) -> list[str]:
    ds, member = call.ds, call.member
    if member is None:
        raise ValueError(f"ds has no dimension of members: name one of {list(ds.dims)} with member=")
    if ds.sizes[member] < 2:
        raise ValueError(f"{member!r} has {ds.sizes[member]} member: an ensemble filter needs at least 2")
    if not (choices := call.with_members()):
        raise ValueError(f"ds has no float variable on the grid with the dimension {member!r}: convert one with astype")
    names = choices if update is None else [update] if isinstance(update, str) else list(dict.fromkeys(update))
    if not names or set(names) - set(choices):
        raise ValueError(
            f"update={update!r} must name float variables on the grid that have members: some of {choices}"
        )
    return names
