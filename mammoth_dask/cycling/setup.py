"""The arguments of one run of `cycle`, and the work of one cycle."""

import os
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import xarray as xr
from distributed import futures_of, wait

from ..functions.fingerprint import fingerprint
from ..graph.reloading import loading_once
from ..inputs import as_dataset
from ..io.storage.locations import Remote, StorageOptions, locate
from ..io.tables.reading import read_for_call
from ..io.writing.spilling import is_worth_spilling, spilled
from ..runtime import cluster, witness
from .carrying import carried_on, carried_past
from .digests import has_rows, observations_digest, state_digest
from .external import External
from .recording import Recorder
from .soundness import GapWatch, check_observed_times, valid_time

_WITHOUT_EFFECT = ("blocks", "order", "placement", "split", "storage_options")
"""The keywords of an analysis that do not change its result."""


class Background(NamedTuple):
    state: Any
    before: Any
    """The state from which the forecast began, or None if there is no forecast."""


@dataclass(frozen=True)
class Setup:
    """The first state, the functions and the options of one call of `cycle`."""

    first: Any
    """The first state."""
    analysis: Callable[..., Any]
    forecast: Callable[..., Any] | None
    recorder: Recorder | None
    storage_options: StorageOptions = field(repr=False)

    @cached_property
    def watch(self) -> GapWatch:
        return GapWatch(as_dataset(self.first).data_vars)

    def opened(self, observations: Any) -> Any:
        """Return a set of observations as the analysis gets it. A URL is read here, once, with its options."""
        is_url = isinstance(observations, str | os.PathLike) and isinstance(locate(observations), Remote)
        return self.read(observations) if is_url else observations

    def read(self, observations: Any) -> Any:
        """Return the table of a path or URL, and observations in any other form as they are."""
        if not isinstance(observations, str | os.PathLike):
            return observations
        options = getattr(self.analysis, "keywords", {}).get("storage_options") or self.storage_options
        return read_for_call(observations, options)

    @property
    def model(self) -> External | None:
        """The forecast, if it is another program."""
        return self.forecast if isinstance(self.forecast, External) else None

    def streams(self, state: Any) -> bool:
        """Tell whether a state stays on the disk: it is large, and goes from a program's files to its next ones."""
        return self.model is not None and isinstance(state, xr.Dataset) and is_worth_spilling(state)

    def background(self, state: Any, kept: Collection[str] | None = None) -> Background:
        """Return the forecast from a state, or the state itself if there is no forecast.

        `kept` names the variables of a store. Earlier versions did not put back the parameters that a forecast dropped.
        """
        if self.forecast is None:
            return Background(state, before=None)
        before = state.copy()  # the forecast may take variables out of its argument
        if kept is not None and isinstance(before, xr.Dataset):
            before = before.drop_vars([name for name in before.variables if name not in {*kept, *before.indexes}])
        member = getattr(self.analysis, "keywords", {}).get("member")
        return Background(carried_on(_checked(self.forecast(state), "forecast"), before, member), before)

    def analysed(self, background: Any, observations: Any, before: Any) -> Any:
        """Return the analysis, which may be lazy. `before` is the state from which the forecast began, or None."""

        def analyse() -> Any:
            return _checked(self.analysis(background, observations=observations), "analysis")

        with loading_once():  # a cycle holds its whole state anyway, and a lazy forecast may draw random numbers
            return carried_past(analyse, background, before) if isinstance(before, xr.Dataset) else analyse()

    def run_cycle(self, state: Any, observations: Any, number: int) -> Any:
        """Compute the next analysis, refuse it if it is ruined, and record its diagnostics if they are wanted."""
        self.watch.begin(as_dataset(state))
        began_at = valid_time(as_dataset(state))

        background, before = self.background(state)
        if (self.forecast or self.recorder) and not self.streams(background):
            background = _computed(background)
        if self.forecast:
            self.watch.check(as_dataset(background), "forecast", number)
            now = valid_time(as_dataset(background))
            if began_at is not None and now is not None and now != began_at:
                check_observed_times(self.read(observations), as_dataset(background), began_at, now, number)

        forecast = as_dataset(background).copy()
        with ExitStack() as stack:
            sightings = stack.enter_context(witness.watching(self.streams(background))) if self.recorder else []
            analysis = self.analysed(background, observations, before)
        analysis = spilled(analysis, self.model.work) if self.model and self.streams(analysis) else _computed(analysis)
        self.watch.check(as_dataset(analysis), "analysis", number)
        if self.streams(background):  # a job makes one call, whose lazy result need not be computed again
            sightings = [each._replace(result=analysis) for each in sightings]
        if self.recorder and not sightings:
            is_changed = not as_dataset(analysis).equals(forecast)
            self.recorder.note_absence(number, self._has_rows(observations), is_changed)
        if self.recorder:
            self.recorder.record(number, sightings, forecast, as_dataset(analysis))
        return analysis

    def _has_rows(self, observations: Any) -> bool:
        table = self.read(observations)
        first = as_dataset(self.first)
        return has_rows(table, first, observations_digest(table, first))

    def describe(self) -> dict[str, str]:
        """Return the hashes of the first state and of the functions, by which a store recognises this set-up."""
        analysis = self.analysis
        if isinstance(analysis, partial):
            keywords = {name: value for name, value in sorted(analysis.keywords.items()) if name not in _WITHOUT_EFFECT}
            analysis = partial(analysis.func, *analysis.args, **keywords)
        forecast = self.model.identity() if self.model else self.forecast
        functions = fingerprint((analysis, forecast), logs=False)
        return {"state": state_digest(as_dataset(self.first)), "functions": functions}


def _checked(state: Any, role: str) -> Any:
    if not isinstance(state, xr.Dataset | xr.DataArray):
        raise TypeError(f"{role} returned {type(state).__name__}; expected the new state, as an xarray object")
    return state


def _computed(state: Any) -> Any:
    """Compute a state into memory: that of the workers if there is a cluster, and the caller's otherwise."""
    if cluster.active_client() is None:
        return state.compute()
    state = state.persist()
    futures = futures_of(state)
    wait(futures)
    for future in futures:
        if future.status == "error":
            future.result()
    return state
