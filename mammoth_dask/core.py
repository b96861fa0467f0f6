"""`run` and `plan`: the compiler and the runtime, put together."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypedDict, TypeVar, cast

import xarray as xr

from .docstrings import shares_keywords
from .functions.preparing import Function, prepare
from .graph.building import Graph, Runtime, Serial
from .grids.grids import Grids
from .grids.layout import Layout
from .grids.masks import Masking
from .grids.outputs import MARK, cleared, declared
from .grids.radius import Radius
from .inputs import Observations, State, as_dataset, as_table, is_table, like
from .io.storage.locations import StorageOptions
from .kernels.aggregate import UsersAggregate
from .observations.table import Table
from .planning.losses import warn_of_losses
from .planning.plan import Plan
from .planning.pooling import warn_of_pooling
from .planning.schedule import Options, Use, make_schedule
from .runtime import cluster
from .runtime.events import publish

_Function = TypeVar("_Function", bound=Callable[..., Any])


class RunKeywords(TypedDict, total=False):
    """The keywords of `run` that every built-in method takes too."""

    blocks: Mapping[str, int] | None
    periodic: Mapping[str, float] | None
    mask: Masking | None
    window: str | None
    sample: str | None
    skipna: bool
    order: str
    placement: bool
    split: bool
    storage_options: StorageOptions


def _names_the_order(function: _Function) -> _Function:
    """Explain a call of `run` that gives the observations by position, as the built-in methods take them."""

    @wraps(function)
    def checked(*args: Any, **keywords: Any) -> Any:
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
    observations : DataFrame, mapping of columns, xarray object, path or URL, optional
        By default, the variables `obs` and `obs_NAME` of `ds`. A Dask DataFrame or a folder of Parquet files is read
        only by the workers: once or twice at the call, to count its rows by block, and again in the computation.
    outputs : mapping, optional
        New variables with one number a point, and their types, such as `{"hits": int}`. The aggregate returns them
        by name. Where it does not they are NaN, or 0 for integers. With any, the result is always a Dataset.
    blocks : mapping, optional
        Block size by dimension. It changes only speed and memory.
    periodic : mapping, optional
        Period by dimension. Longitude needs none.
    mask : DataArray, str or mapping, optional
        The valid points, as a boolean array or a variable's name, or one of those for each variable. Other points
        are neither sampled nor changed.
    window : str, optional
        "ending" or "starting", if the labels of a time layer end or start their cells. By default they are centres.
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
    options = Options(blocks, sample, skipna, order, placement, split)
    triggering = prepare(trigger, "trigger")
    aggregating = prepare(aggregate, "aggregate")
    new = declared(outputs)
    dataset = cleared(as_dataset(ds), new)
    layout, table = _read(
        dataset, as_table(observations, dataset, storage_options), radius, periodic, mask, window, skipna
    )
    if not new and not any(variable.writable for variable in layout.variables.values()):
        raise ValueError(
            f"ds has no numeric variable on the grid {layout.dims} for aggregate to change; it has "
            f"{list(dataset.data_vars)}. Add the variable first, or declare it, as in outputs={{'name': float}}"
        )
    calling = UsersAggregate(aggregating.speed, aggregating.token)
    use = Use(layout, tuple(layout.variables), aggregate=calling, outputs=new)
    return like(ds, updated(dataset, compile_run([use], table, triggering, options, cluster.runtime())), bool(new))


@shares_keywords(run)
def plan(
    ds: xr.Dataset | xr.DataArray,
    trigger: Callable[..., Any] | None = None,
    *,
    radius: Radius,
    observations: Observations | None = None,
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
) -> Plan:
    """Say what `run` would do with these arguments, reading no state. It refuses what `run` would refuse.

    Parameters
    ----------
    trigger : callable, optional
        Give the trigger if it takes `reach`, since its transitions then need far more memory.

    Examples
    --------
    >>> ds = xr.Dataset({"t": ("x", [0.0, 0.0, 0.0, 0.0])})
    >>> plan(ds, radius=1, observations={"x": [0, 0, 3]}, blocks={"x": 2}).observations_per_block
    array([2, 1])
    """
    if not (trigger is None or callable(trigger)):
        raise TypeError(f"plan's second argument is a trigger, not a {type(trigger).__name__}: write observations=...")
    dataset = as_dataset(ds)
    layout, table = _read(
        dataset, as_table(observations, dataset, storage_options), radius, periodic, mask, window, skipna
    )
    per_point = trigger is not None and prepare(trigger, "trigger").per_point
    options = Options(blocks, sample, skipna, order, placement, split)
    schedule = make_schedule(
        [Use(layout, tuple(layout.variables))], table, options, cluster.machine(), per_point=per_point
    )
    planned = Plan(schedule)
    warn_of_losses(schedule)
    warn_of_pooling(schedule.home.layout, schedule.census.pooled)
    return planned


def _read(
    ds: xr.Dataset,
    table: Table,
    radius: Radius,
    periodic: Mapping[str, float] | None,
    mask: Masking | None,
    window: str | None,
    skipna: bool,
) -> tuple[Layout, Table]:
    return Grids(ds, table, radius, periodic, mask, window).main(), table.apply(Table.with_values) if skipna else table


def compile_run(
    uses: Sequence[Use],
    table: Table,
    trigger: Function,
    options: Options,
    runtime: Runtime,
    *,
    serial: Serial | None = None,
    counted: bool = True,
) -> dict[str, xr.Variable]:
    """Return the new, lazy values of the updated variables and the outputs.

    Pass `counted=False` on extra passes over a table, so that its dropped observations are reported once.
    """
    # In a serial step, an observation that covers no point still acts on those that do.
    keep = serial is not None
    schedule = make_schedule(uses, table, options, runtime.machine, per_point=trigger.per_point, keep_unreached=keep)
    with _without_garbage_collection():
        graph = Graph(schedule, runtime, trigger, serial, counted)
        analysis = graph.analysis()
    if counted:
        warn_of_losses(schedule, graph.losses)
        warn_of_pooling(schedule.home.layout, schedule.census.pooled)
        publish({"kind": "run", "run": graph.token, "of": graph.home.run.summary()})
    return analysis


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


def updated(ds: xr.Dataset, new: Mapping[str, xr.Variable]) -> xr.Dataset:
    """Return the state with these values. Those that it has no variable for are added as outputs."""
    outputs = {name: xr.Variable(each.dims, each.data, MARK) for name, each in new.items() if name not in ds.variables}
    result = (ds.assign(outputs) if outputs else ds).copy()
    for name, values in new.items():
        variable = result.variables[name]
        variable.data = array = values.data
        # Zarr refuses to write blocks that straddle the chunks of the store that the state came from.
        for hint in ("chunks", "shards"):
            sizes = variable.encoding.get(hint) or ()
            if any(size % stored for stored, blocks in zip(sizes, array.chunks) for size in blocks[:-1]):
                variable.encoding = {
                    k: v for k, v in variable.encoding.items() if k not in ("chunks", "shards", "preferred_chunks")
                }
    return result
