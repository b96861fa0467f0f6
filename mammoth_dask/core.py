"""`run`: a user's trigger and aggregate, planned, made into a graph and handed to the runtime."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import wraps
from numbers import Integral
from typing import Any, TypeVar, cast

import xarray as xr

from .display import name_of
from .functions.arguments import OFFSET
from .functions.preparing import Function, may_read, prepare
from .graph.aggregating import Results, results_of
from .graph.building import Graph, Runtime, Triggers
from .graph.reducing import Unplaced
from .grids.grids import Grids
from .grids.layout import Layout
from .grids.masks import Masking
from .grids.outputs import MARK, Outputs, cleared, declared
from .grids.radius import Radius
from .inputs import Observations, State, as_dataset, as_table, is_table, like
from .io.storage.locations import StorageOptions
from .kernels.aggregate import UsersAggregate
from .kernels.earlier import ReadingEarlier, earlier_name
from .kernels.offsets import CarryingOffsets
from .observations.table import Table
from .planning.losses import warn_of_losses
from .planning.schedule import Options, Schedule, Use, make_schedule
from .runtime import cluster, witness
from .runtime.events import publish

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True, kw_only=True, eq=False)
class RunKeywords:
    """The keywords of `run` that every built-in method takes too. `run` describes them."""

    blocks: Mapping[str, int] | None = None
    periodic: Mapping[str, float] | None = None
    mask: Masking | None = None
    window: str | None = None
    sample: str | None = None
    skipna: bool = True
    order: str = "wavefront"
    placement: bool = True
    split: bool = True
    storage_options: StorageOptions = None

    def options(self) -> Options:
        return Options(**{each.name: getattr(self, each.name) for each in fields(Options)})


def check_state_is_first(args: Sequence[Any]) -> None:
    """Refuse arguments of `run` that begin with a function, as those of `partial(run, trigger, aggregate)` do."""
    if args and callable(args[0]):
        raise TypeError(
            "md.run takes the state first: write md.run(ds, trigger, aggregate, radius=...). For md.cycle, name the "
            "functions: functools.partial(md.run, trigger=trigger, aggregate=aggregate, radius=...)"
        )


def checked_most(most: Any) -> int | None:
    """Check `max_observations`."""
    if most is None:
        return None
    if not isinstance(most, Integral) or isinstance(most, bool) or int(most) < 1:
        raise ValueError(f"max_observations={most!r} must be a whole number, 1 or more")
    return int(most)


def _names_the_order(function: _Function) -> _Function:
    """Explain a call of `run` that gives the observations by position, as the built-in methods take them."""

    @wraps(function)
    def checked(*args: Any, **keywords: Any) -> Any:
        check_state_is_first(args)
        if any(map(is_table, args[1:])):
            raise TypeError(
                "md.run takes the observations by name, unlike the built-in methods: write "
                "md.run(ds, trigger, aggregate, radius=..., observations=table)"
            )
        return function(*args, **keywords)

    return cast(_Function, checked)


@_names_the_order
def run(
    ds: State,
    trigger: Callable[..., Any],
    aggregate: Callable[..., Any],
    *,
    radius: Radius,
    observations: Observations | None = None,
    outputs: Mapping[str, Any] | None = None,
    max_observations: int | None = None,
    blocks: Mapping[str, int] | None = None,
    periodic: Mapping[str, float] | None = None,
    mask: Masking | None = None,
    window: str | None = None,
    sample: str | None = None,
    skipna: bool = True,
    order: str = "wavefront",
    placement: bool = True,
    split: bool = True,
    storage_options: StorageOptions = None,
) -> State:
    """Update a gridded state from sparse observations.

    Parameters
    ----------
    ds : xarray.Dataset or xarray.DataArray
        The state. It is not changed, and a lazy one is not read.
    trigger : callable
        `trigger(state, obs)` is called for each observation that covers a point, with the state sampled there. It
        returns the transition that goes to every covered point, as a mapping or NamedTuple, or None. With a third
        parameter named `reach`, it returns one entry for each covered point.
    aggregate : callable
        `aggregate(transitions, state)` is called for each point that has a transition, and returns the variables
        that it changes. Either function may be plain Python, `numba.njit` or `md.batched`, and must be pure.
    radius : float, str or mapping
        The cut-off: `10` in the units of x and y, `"300 km"` on the sphere, or an ellipsoid such as
        `{"row": 5, "col": 5}` or `{"horizontal": "300 km", "level": 200}`. It may have an entry for time too.
        `{"east": "600 km", "north": "240 km"}` is an ellipse on the sphere. With `"cell"`, an observation covers only
        the cell that holds it.
    observations : DataFrame, mapping of columns, xarray object, path or URL, optional
        By default, the variables `obs` and `obs_NAME` of `ds`. A Dask DataFrame or a folder of Parquet files is read
        only by the workers: once or twice at the call, to count its rows by block, and again in the computation.
    outputs : mapping, optional
        New variables with one number a point, and their types, such as `{"hits": int}`. The aggregate returns them
        by name. Where it does not they are NaN, or 0 for integers. With any, the result is always a Dataset.
        If `ds` has such an output of an earlier call, the aggregate can read it, and the new one replaces it.
        A pair such as `(int, {"units": "1"})` also gives the variable attributes.
    max_observations : int, optional
        Give the aggregate only this many transitions at each point: the nearest, still in input order.
    blocks : mapping, optional
        Block size by dimension. It changes only speed and memory.
    periodic : mapping, optional
        Period by dimension. Longitude needs none.
    mask : DataArray, str or mapping, optional
        The valid points, as a boolean array or a variable's name, or one of those for each variable. Other points
        are neither sampled nor changed. By default, variables of the sea take the dataset's own mask. False makes
        every point valid.
    window : str, optional
        "centred", "ending" or "starting": where the labels of a time layer lie in their cells. For a state with one
        time, it is the length of the analysis window, such as "10 days".
    sample : str, optional
        "linear" or "nearest". By default linear, except across a grid that is not rectilinear.
    skipna : bool
        Drop and count transitions that hold a NaN.
    order : {"wavefront", "scan", "max_outdegree", "random"}
        The order in which blocks are swept. It changes only speed and memory.
    placement : bool
        On a cluster, run a block's tasks on the worker that holds its state.
    split : bool
        On a cluster, share out the work of a block that takes far longer than the others.
    storage_options : mapping, optional
        Credentials and other options for fsspec, if `observations` is a URL.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        Lazy, and otherwise like `ds`.

    Examples
    --------
    >>> def trigger(state, obs):
    ...     return {"innovation": obs.value - state.t}
    >>> def aggregate(transitions, state):
    ...     return {"t": state.t + transitions.innovation.mean()}
    >>> ds = xr.Dataset({"t": ("x", [0.0, 0.0, 0.0, 0.0])})
    >>> run(ds, trigger, aggregate, radius=1, observations={"x": [1], "value": [5]}).t.values
    array([5., 5., 5., 0.])
    """
    running = RunKeywords(
        blocks=blocks,
        periodic=periodic,
        mask=mask,
        window=window,
        sample=sample,
        skipna=skipna,
        order=order,
        placement=placement,
        split=split,
        storage_options=storage_options,
    )
    state = witness.kept(as_dataset(ds))
    call = RunCall.of(state, trigger, aggregate, radius, witness.kept(observations), outputs, max_observations, running)
    runtime = cluster.runtime()
    use = Use(call.layout, sampled=call.sampled, aggregate=call.aggregate, outputs=call.outputs)
    schedule = make_schedule([use], call.table, call.options, runtime.machine, per_point=call.trigger.per_point)
    (results,) = compile_run(schedule, call.triggers(), runtime)
    result = updated(call.ds, results, call.outputs.attrs)
    given = {"trigger": trigger, "aggregate": aggregate, "radius": radius, "outputs": outputs} | vars(running)
    result = witness.noted(given, state, witness.kept(observations), result)
    return like(ds, result, has_outputs=bool(call.outputs))


@dataclass(frozen=True, kw_only=True, eq=False)
class RunCall:
    """The arguments of a call of `run`, checked and laid out. The tools of diagnostics read them in the same way."""

    ds: xr.Dataset
    """The state, without the outputs that the call replaces."""
    layout: Layout
    sampled: tuple[str, ...]
    """The variables that the trigger sees. The layout also has the earlier values of outputs."""
    given: Table
    table: Table
    """The given rows, less those that have no value."""
    trigger: Function
    aggregate: UsersAggregate
    outputs: Outputs
    options: Options
    name: str
    """What the dashboard calls the run."""

    @classmethod
    def of(
        cls,
        state: State,
        trigger: Callable[..., Any],
        aggregate: Callable[..., Any],
        radius: Radius,
        observations: Observations | None,
        outputs: Mapping[str, Any] | None,
        max_observations: int | None,
        running: RunKeywords,
    ) -> "RunCall":
        options = running.options()
        triggering = prepare(trigger, "trigger")
        aggregating = prepare(aggregate, "aggregate")
        if triggering.per_point and may_read(aggregate, OFFSET):
            carrying = CarryingOffsets(triggering.speed)
            triggering = replace(triggering, speed=carrying, token=f"{triggering.token}-offsets")
        new = declared(outputs)
        most = checked_most(max_observations)

        whole = as_dataset(state)
        ds = cleared(whole, new)
        given = as_table(observations, ds, running.storage_options)
        grids, table = understood(ds, given, radius, running)
        layout = grids.main()
        names: tuple[str, ...] = tuple(layout.variables)
        if not new and not any(variable.writable for variable in layout.variables.values()):
            raise ValueError(
                f"ds has no numeric variable on the grid {layout.dims} for aggregate to change; it has "
                f"{list(ds.data_vars)}. Add the variable first, or declare it, as in outputs={{'name': float}}"
            )

        speed: Any = aggregating.speed
        replaced = tuple(name for name in new if name in whole.variables)
        if replaced:  # the aggregate reads their earlier values, where it would otherwise find NaN or 0
            on_grid = [name for name in replaced if set(whole[name].dims) == set(layout.dims)]
            earlier: dict[str, xr.Variable] = {earlier_name(name): whole.variables[name] for name in on_grid}
            layout = grids.on(ds.assign(earlier)).layout([*names, *earlier], written=names)
            speed = ReadingEarlier(speed, replaced)

        return cls(
            ds=ds,
            layout=layout,
            sampled=names,
            given=given,
            table=table,
            trigger=triggering,
            aggregate=UsersAggregate(speed, aggregating.token, most),
            outputs=new,
            options=options,
            name=f"run({name_of(trigger)}, {name_of(aggregate)})",
        )

    def triggers(self) -> Triggers:
        return Triggers(self.trigger.speed, self.trigger.token, self.trigger.steady, name=self.name)


def understood(ds: xr.Dataset, table: Table, radius: Radius, running: RunKeywords) -> tuple[Grids, Table]:
    """Return the grids of a call of `run`, and the rows of the table that it goes on with."""
    grids = Grids(ds, table, radius, running.periodic, running.mask, running.window)
    if running.skipna:
        table = table.apply(Table.with_values)
    return grids, grids.with_converted_levels(table, running.sample)


def compile_run(
    schedule: Schedule, triggers: Triggers, runtime: Runtime, unplaced: Sequence[Unplaced] = ()
) -> Sequence[Results]:
    """Return the lazy results of each grid that has aggregates, then any `unplaced` ones. Warn of dropped rows."""
    with _without_garbage_collection():
        graph = Graph(schedule, runtime, triggers)
        results = results_of(graph, unplaced)
    if schedule.gives_verdicts:
        warn_of_losses(schedule, graph.losses)
        publish({"kind": "run", "run": graph.token, "of": graph.home.run.summary()})
    return results


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause the collector. A graph is many small objects and no garbage, and each collection would visit them all."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def updated(
    ds: xr.Dataset, new: Mapping[str, xr.Variable], attrs: Mapping[str, Mapping[str, Any]] | None = None
) -> xr.Dataset:
    """Return the state with these values. Those that it has no variable for are added as outputs, with any `attrs`."""
    outputs = {}
    for name, values in new.items():
        if name not in ds.variables:
            outputs[name] = xr.Variable(values.dims, values.data, {**(attrs or {}).get(name, {}), **MARK})
    result = ds.assign(outputs) if outputs else ds
    result = result.copy()
    for name, values in new.items():
        variable = result.variables[name]
        variable.data = values.data
        if _straddles_stored_chunks(variable):  # Zarr would refuse to write it
            hints = ("chunks", "shards", "preferred_chunks")
            variable.encoding = {key: each for key, each in variable.encoding.items() if key not in hints}
    return result


def _straddles_stored_chunks(variable: xr.Variable) -> bool:
    """Tell whether a variable's blocks cut through the chunks of the store that it came from."""
    for hint in ("chunks", "shards"):
        for stored, blocks in zip(variable.encoding.get(hint) or (), variable.chunks or ()):
            if any(size % stored for size in blocks[:-1]):
                return True
    return False
