"""`cycle`: forecast, analyse, commit, and again."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from distributed import futures_of, wait

from ..compiler.identity import fingerprint
from ..compiler.outputs import INFLATION
from ..compiler.reloading import loading_once
from ..compiler.table import Table
from ..inputs import State, as_dataset, as_table, like
from ..runtime import cluster
from .digests import state_digest, table_digest
from .recording import Recorder
from .store import Store

_SPEED_ONLY = ("blocks", "order", "placement", "split")
_END = object()


def cycle(
    state: State,
    observation_sets: Iterable[Any],
    analysis: Callable[..., State],
    forecast: Callable[[State], State] | None = None,
    store: str | os.PathLike[str] | None = None,
    *,
    diagnostics: str | os.PathLike[str] | None = None,
    allow_changes: bool = False,
) -> Iterator[State]:
    """Assimilate each set of observations as it arrives, and yield each analysis.

    On a cluster the state stays on the workers, and each analysis is persisted there. Otherwise it is in memory.

    Parameters
    ----------
    state : xarray.Dataset or xarray.DataArray
        The first state.
    observation_sets : iterable
        It may be endless. One set is taken for each cycle, when that cycle begins.
    analysis : callable
        `analysis(state, observations=...)`, such as `functools.partial(md.letkf, radius=10)`.
    forecast : callable, optional
        `forecast(state)` runs before each analysis.
    store : path, optional
        A Zarr store to which each analysis is committed before it is yielded, along a dimension `cycle`. To
        resume, make the same call with the same sets from the start: finished ones are checked, skipped and not
        yielded. A store from another set-up, or in use, is refused untouched.
    diagnostics : path, optional
        A folder that gets each cycle's table of `md.diagnose`, for `md.statistics`. `analysis` must then be a
        `functools.partial` of a built-in method, so that its keywords are known.
    allow_changes : bool
        Resume although `analysis` or `forecast` now does something else, as when a setting is retuned.

    Examples
    --------
    >>> sets = [{"x": [0], "value": [value]} for value in (1.0, 5.0)]
    >>> ds = xr.Dataset({"t": ("x", [0.0, 0.0])})
    >>> [each.t.values for each in cycle(ds, sets, partial(md.cressman, radius=2))]
    [array([1., 1.]), array([5., 5.])]
    """
    as_dataset(state)
    one_set = pd.DataFrame | xr.Dataset | xr.DataArray | Mapping | str | os.PathLike
    if isinstance(observation_sets, one_set) or not isinstance(observation_sets, Iterable):
        raise TypeError(
            f"observation_sets must give one set of observations for each cycle, not be a "
            f"{type(observation_sets).__name__}: pass a list, or (rows for _, rows in table.groupby('time'))"
        )
    if not callable(analysis):
        raise TypeError("analysis must be a function, such as functools.partial(md.letkf, radius=10)")
    if not (forecast is None or callable(forecast)):
        raise TypeError("forecast must be a function from one state to the next, or None")
    setup = _Setup(
        state, analysis, forecast, None if diagnostics is None else Recorder(diagnostics, analysis), allow_changes
    )
    return _cycles(setup, iter(observation_sets), None if store is None else Store(store))


@dataclass(frozen=True)
class _Setup:
    first: Any
    analysis: Callable[..., Any]
    forecast: Callable[..., Any] | None
    recorder: Recorder | None
    allows_changes: bool

    def step(self, state: Any, observations: Any, number: int | None = None) -> Any:
        """With the cycle's `number`, the result is computed and recorded."""
        if self.forecast:
            state = _with_inflation(_checked(self.forecast(state), "forecast"), state)
        if self.recorder and number is not None:
            state = _settled(state)
        with loading_once():  # a cycle holds its whole state anyway, and a lazy forecast may draw random numbers
            analysis = _checked(self.analysis(state, observations=observations), "analysis")
        analysis = analysis if number is None else _settled(analysis)
        if self.recorder and number is not None:
            self.recorder.record(number, state, analysis, observations)
        return analysis

    def describe(self) -> dict[str, str]:
        analysis = self.analysis
        if isinstance(analysis, partial):
            keywords = {name: value for name, value in sorted(analysis.keywords.items()) if name not in _SPEED_ONLY}
            analysis = partial(analysis.func, *analysis.args, **keywords)
        functions = fingerprint((analysis, self.forecast), logs=False)
        return {"state": state_digest(as_dataset(self.first)), "functions": functions}

    def restored(self, store: Store, number: int) -> Any:
        if number < 0:
            return self.first
        first = as_dataset(self.first)
        store.check(number, first)
        ds = store.analysis(number)
        for name in ds.variables.keys() & first.variables.keys():
            ds.variables[name].encoding = dict(first.variables[name].encoding)
            # Version 0.1.0 wrote such dates as NaT.
            if first[name].dtype in ("M8[s]", "M8[ms]") and ds[name].isnull().all() and first[name].notnull().any():
                raise ValueError(f"the store {store.path} has lost the dates of {name!r}: start again with another")
        return like(self.first, ds if cluster.active_client() else ds.load(), len(ds.data_vars) > 1)


def _with_inflation(forecast: Any, before: Any) -> Any:
    """A model knows nothing of the fields of adaptive inflation, so they are carried past it."""
    if not isinstance(before, xr.Dataset):
        return forecast
    ds = as_dataset(forecast)
    fields = {
        name: before.variables[name]
        for name in (f"{each}{INFLATION}" for each in ds.data_vars)
        if name in before.data_vars
    }
    lost = {name: values for name, values in fields.items() if name not in ds.variables}
    return ds.assign(lost) if lost else forecast


def _checked(state: Any, role: str) -> Any:
    if not isinstance(state, xr.Dataset | xr.DataArray):
        raise TypeError(f"{role} returned {type(state).__name__}; expected the new state, as an xarray object")
    return state


def _cycles(setup: _Setup, sets: Iterator[Any], store: Store | None) -> Iterator[Any]:
    with store.held() if store else nullcontext():
        described = setup.describe() if store else {}
        finished = _skip_finished(setup, described, sets, store) if store else 0
        state = setup.restored(store, finished - 1) if store else setup.first
        for number, observations in enumerate(sets, finished):
            digest = table_digest(_table(observations, setup)) if store else 0  # before the analysis can change them
            for is_retry in (False, True):
                try:
                    state = setup.step(
                        setup.restored(store, number - 1) if store and is_retry else state, observations, number
                    )
                    if store:
                        store.commit(as_dataset(state), number, digest, described)
                    break
                except CancelledError:  # a worker took part of the state with it
                    if not store or is_retry:
                        fix = (
                            "it was lost twice, so see the workers' logs, and resume"
                            if store
                            else "pass store= to recover"
                        )
                        raise RuntimeError(
                            f"part of the state was lost with a worker before cycle {number}: {fix}"
                        ) from None
            _forget_history(state)
            yield state.copy(deep=not cluster.active_client())  # so that the caller cannot change what comes next


def _table(observations: Any, setup: _Setup) -> Table:
    return as_table({} if observations is None else observations, as_dataset(setup.first))


def _skip_finished(setup: _Setup, described: dict[str, str], sets: Iterator[Any], store: Store) -> int:
    """Check the store against this call, taking its finished sets. Nothing is written until all agree."""
    if (about := store.about()) is None:
        return 0

    def refuse(cause: str) -> ValueError:
        return ValueError(
            f"the store {store.path} is from another set-up: {cause}. Repeat its call, or give another store"
        )

    if about["state"] != described["state"]:
        raise refuse("it began from another state")
    digests, last = store.digests(), dict[int, Any]()
    last_with_rows = last
    for number, (digest, observations) in enumerate(zip(digests, chain(sets, [_END]))):
        if observations is _END:
            return len(digests)
        table = _table(observations, setup)
        if table_digest(table) != digest:
            raise refuse(f"its cycle {number} had other observations. To resume, pass the same sets from the start")
        last = {number: observations}
        last_with_rows = last if len(table) else last_with_rows
    # Code is spelled anew by an upgrade or an edit, so where it differs, the test is whether it does the same.
    is_doubted = about["functions"] != described["functions"] and not setup.allows_changes
    for number, observations in (last | last_with_rows).items() if is_doubted else ():
        again = as_dataset(setup.step(setup.restored(store, number - 1), observations))
        store.check(number, as_dataset(setup.first))
        if not _agree(again, store.analysis(number)):
            which = "last cycle" if number in last else f"cycle {number}"
            raise refuse(
                f"this analysis and forecast do not reproduce its {which}. "
                f"If the change is meant, pass allow_changes=True"
            )
    store.check(len(digests) - 1, as_dataset(setup.first), and_earlier=True)
    store.mend()
    return len(digests)


def _agree(ds: xr.Dataset, stored: xr.Dataset) -> bool:
    """To rounding, which differs between processors and between releases."""
    if ds.data_vars.keys() != stored.data_vars.keys() or ds.sizes != stored.sizes:
        return False
    numeric = [name for name, values in stored.data_vars.items() if values.dtype.kind in "biuf"]
    checks = {name: _close(ds.variables[name], stored.variables[name]).all() for name in numeric}
    return all(xr.Dataset(checks).compute().values())


def _close(new: xr.Variable, old: xr.Variable) -> xr.Variable:
    if old.dtype.kind != "f":
        return new == old
    finite = old.where(abs(old) < np.inf)
    tolerance = max(1e-11, 4 * float(np.finfo(old.dtype).eps)) * abs(finite).max()
    return (new == old) | (abs(new - finite) <= tolerance) | (new.isnull() & old.isnull())


def _settled(state: Any) -> Any:
    if cluster.active_client() is None:
        return state.compute()
    state = state.persist()
    futures = futures_of(state)
    wait(futures)
    for future in futures:
        if future.status == "error":
            future.result()
    return state


def _forget_history(state: Any) -> None:
    """The scheduler would otherwise remember every cycle, in order to be able to recompute this one."""
    if client := cluster.active_client():
        cluster.forget_history(client, [future.key for future in futures_of(state)])
