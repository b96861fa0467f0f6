"""`cycle`: forecast, analyse, commit, and again."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr
from distributed import futures_of

from ..core import check_state_is_first, run
from ..inputs import State, as_dataset
from ..io.storage.locations import PathLike, Remote, StorageOptions, locate
from ..runtime import cluster
from ..runtime.cycles import CycleClock, forget_history
from .digests import has_rows, is_lazy, observations_digest
from .external import with_members_apart
from .recording import Recorder
from .resuming import refuse_one_for_all, restored, skip_finished
from .setup import Setup
from .store import Entry, Store

_ONE_SET = pd.DataFrame | xr.Dataset | xr.DataArray | Mapping | str | os.PathLike


def cycle(
    state: State,
    observation_sets: Iterable[Any],
    analysis: Callable[..., State],
    forecast: Callable[[State], State] | None = None,
    store: PathLike | Remote | None = None,
    *,
    diagnostics: PathLike | Remote | None = None,
    allow_changes: bool = False,
    storage_options: StorageOptions = None,
) -> Iterator[State]:
    """Assimilate each set of observations as it arrives, and yield each analysis.

    On a cluster the state stays on the workers, and each analysis is persisted there. Otherwise it is in memory.
    A forecast or an analysis that has blown up, or observations of another cycle's time, stop the run with an error.

    Parameters
    ----------
    state : xarray.Dataset or xarray.DataArray
        The first state.
    observation_sets : iterable
        It may be endless. One set is taken for each cycle, when that cycle begins.
    analysis : callable
        `analysis(state, observations=...)`, such as `functools.partial(md.letkf, radius=10)`.
    forecast : callable, optional
        `forecast(state)` runs before each analysis. Parameters that its result lacks are carried on unchanged.
    store : path or URL, optional
        A Zarr store to which each analysis is committed before it is yielded, along a dimension `cycle`. To
        resume, make the same call with the same sets from the start: finished ones are checked, skipped and not
        yielded. A store from another set-up, or in use, is refused untouched.
    diagnostics : path or URL, optional
        A folder that gets each cycle's table of `md.diagnose`, for `md.statistics`. It describes the calls of
        built-in methods and of `md.run` that `analysis` makes. A folder that has another run's tables is refused.
    allow_changes : bool
        Resume although `analysis` or `forecast` now does something else, as when a setting is retuned, or
        although a store's results have been corrected in this version.
    storage_options : dict, optional
        Options for the fsspec file system of `store`, `diagnostics` and any sets that are URLs, such as credentials.

    Examples
    --------
    >>> from functools import partial
    >>> sets = [{"x": [0], "value": [value]} for value in (1.0, 5.0)]
    >>> ds = xr.Dataset({"t": ("x", [0.0, 0.0])})
    >>> [each.t.values for each in cycle(ds, sets, partial(md.cressman, radius=2))]
    [array([1., 1.]), array([5., 5.])]
    """
    as_dataset(state)
    _check_arguments(observation_sets, analysis, forecast)
    recorder = None
    if diagnostics is not None:
        recorder = Recorder(locate(diagnostics, storage_options), analysis)
    setup = Setup(state, analysis, forecast, recorder, storage_options)
    clock = CycleClock(len(observation_sets) if isinstance(observation_sets, Sized) else None)
    if store is None:
        return _cycles(setup, iter(observation_sets), clock)
    return _stored_cycles(setup, iter(observation_sets), clock, Store(store, storage_options), allow_changes)


def _check_arguments(sets: Any, analysis: Any, forecast: Any) -> None:
    if isinstance(sets, _ONE_SET) or is_lazy(sets) or not isinstance(sets, Iterable):
        raise TypeError(
            f"observation_sets must give one set of observations for each cycle, not be a "
            f"{type(sets).__name__}: pass a list, or (rows for _, rows in table.groupby('time'))"
        )
    if not callable(analysis):
        raise TypeError("analysis must be a function, such as functools.partial(md.letkf, radius=10)")
    if isinstance(analysis, partial) and analysis.func is run:
        check_state_is_first(analysis.args)
    if not (forecast is None or callable(forecast)):
        raise TypeError("forecast must be a function from one state to the next, or None")


def _cycles(setup: Setup, sets: Iterator[Any], clock: CycleClock) -> Iterator[Any]:
    cluster.check_versions()
    if setup.recorder:
        setup.recorder.begin(store=None, finished=0)
    state = setup.first
    for number, observations in enumerate(sets):
        try:
            with clock.cycle(number):
                state = setup.run_cycle(state, setup.opened(observations), number)
        except CancelledError:  # a worker took part of the state with it
            raise _lost(number, "pass store= to recover") from None
        yield _handed_out(state)


def _stored_cycles(
    setup: Setup, sets: Iterator[Any], clock: CycleClock, store: Store, allow_changes: bool
) -> Iterator[Any]:
    cluster.check_versions()
    with store.held():
        described = setup.describe()
        finished = skip_finished(setup, described, sets, store, allow_changes)
        if setup.recorder:
            setup.recorder.begin(store.path, finished)
        state = restored(setup, store, finished - 1)

        for number, given in enumerate(sets, finished):
            observations = setup.opened(given)
            entry = _entry(setup, observations, described)  # before the analysis can change them
            try:
                state = _committed_cycle(setup, state, observations, number, entry, store, clock)
            except CancelledError:  # a worker took part of the state with it
                try:
                    state = restored(setup, store, number - 1)
                    state = _committed_cycle(setup, state, observations, number, entry, store, clock)
                except CancelledError:
                    raise _lost(number, "it was lost twice, so see the workers' logs, and resume") from None
            yield _handed_out(state)


def _entry(setup: Setup, observations: Any, described: dict[str, str]) -> Entry:
    table = setup.read(observations)
    first = as_dataset(setup.first)
    digest = observations_digest(table, first)
    if setup.model is None:
        return Entry(digest, described)
    return Entry(digest, described, has_rows=has_rows(table, first, digest))


def _committed_cycle(
    setup: Setup, state: Any, observations: Any, number: int, entry: Entry, store: Store, clock: CycleClock
) -> Any:
    with clock.cycle(number):
        analysis = setup.run_cycle(state, observations, number)
    ds = as_dataset(analysis)
    if setup.model:
        refuse_one_for_all(ds, store)
        ds = with_members_apart(ds, store.dimensions())
        entry = replace(entry, restarts=setup.model.outputs)
    store.commit(ds, number, entry)
    return analysis


def _lost(number: int, fix: str) -> RuntimeError:
    return RuntimeError(f"part of the state was lost with a worker before cycle {number}: {fix}")


def _handed_out(state: Any) -> Any:
    """Return a copy of an analysis, so that the caller cannot change what comes next."""
    _forget_history(state)
    return state.copy(deep=not cluster.active_client())


def _forget_history(state: Any) -> None:
    """Make the cluster forget how a state was computed, or it would remember every cycle before it."""
    client = cluster.active_client()
    if client:
        forget_history(client, [future.key for future in futures_of(state)])
