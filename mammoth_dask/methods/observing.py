"""The *observe* step by itself: each observation's prior, and whether a method would use it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..compiler.functions import vectorised
from ..compiler.graph import Graph
from ..compiler.losses import warn_of_losses
from ..compiler.radius import Radius
from ..compiler.schedule import Schedule, make_schedule
from ..compiler.table import Table, as_frame
from ..compiler.unit_columns import with_unit_columns
from ..inputs import Observations, as_dataset, as_table
from ..kernels.records import Fields, Lazy
from .background import read_background, with_ground
from .call import Call
from .inflation import AdaptiveInflation, inflated
from .interpolation import read_settings
from .keywords import by_pass
from .measurements import QUANTITY, error_names
from .prepared import About, Prepared, correctable, prepared
from .priors import BUDDY, Observer
from .stations import buddies
from .stations.estimating import Settings, scaled
from .systems import chosen_variables

_STATIONS = ("length_scale", "correlation", "max_observations", "bounds", "buddy")
_SOLVER_ONLY = (
    "taper",
    "inflation",
    "rtps",
    "rtpp",
    "stride",
    "outputs",
    "transform",
    "static",
    "static_weight",
    *_STATIONS,
)
"""Keywords that the priors do not depend on. They are accepted, so that one mapping serves every call."""
_PRIORS, _DROP = "_priors", "drop "


def observe(
    ds: xr.Dataset | xr.DataArray,
    observations: Observations | None = None,
    *,
    radius: Radius | Sequence[Radius],
    **keywords: Any,
) -> pd.DataFrame:
    """Compute each observation's prior, and say whether a method would use it.

    Parameters
    ----------
    ds, observations, radius, **keywords
        Those that the method is given. The state is read at once, but only where observations lie.

    Returns
    -------
    pandas.DataFrame
        The input's rows and columns, with `value` and `error` in the state's units; `prior_1` to `prior_N`, or
        `prior` without members; and `rejected`, the reason why a row would not be used, or "". A method that is
        given this table and `prior="prior"` has the same result as with the input.

    Examples
    --------
    >>> ds = xr.Dataset({"t": (("member", "x"), [[0.0, 2.0], [4.0, 8.0]])})
    >>> observe(ds, {"x": [0.5, 9], "value": [3, 3]}, error=1, radius=2)
         x  value  error  prior_1  prior_2      rejected
    0  0.5    3.0    1.0      1.0      6.0
    1  9.0    3.0    1.0      NaN      NaN  out of reach
    """
    dataset = as_dataset(ds)
    reading = Reading.of(dataset, as_table(observations, dataset), radius, keywords)
    seen = reading.seen(reading.call)
    warn_of_losses(seen.schedule)
    priors = {"prior": seen.priors}
    if seen.priors.ndim > 1:
        priors = {f"prior_{number}": values for number, values in enumerate(seen.priors.T, 1)}
    frame = reading.frame(priors, seen.used, stale=r"prior(_\d+)?|rejected")
    reading.make_reusable(frame, list(priors))
    frame = with_unit_columns(frame) if reading.given.has_unit_columns else frame
    return frame.set_axis(observations.index) if isinstance(observations, pd.DataFrame) else frame


class Seen(NamedTuple):
    """`priors`, `fields`, `sites` and `usable` are for each row of the prepared table."""

    schedule: Schedule
    priors: np.ndarray
    fields: Fields
    sites: np.ndarray
    usable: np.ndarray
    """Whether a row would act on a point that it covered."""
    used: Table


class Reading(NamedTuple):
    """A method's keywords, read as far as they bear on the observations."""

    call: Call
    given: Table
    about: About
    observed: Prepared
    updated: list[str]
    """The variables whose points an observation must reach. The first that is observed comes first."""
    settings: dict[str, Settings]
    """For optimal interpolation, by variable."""

    @classmethod
    def of(
        cls, ds: xr.Dataset, given: Table, radius: Any, keywords: Mapping[str, Any], needs_errors: bool = False
    ) -> "Reading":
        rest: Any = {name: each for name, each in keywords.items() if name not in _SOLVER_ONLY}
        about = About(**{name: rest.pop(name) for name in About._fields if name in rest})
        update, member, sigma = (rest.pop(name, None) for name in ("update", "member", "background_error"))
        elevation = rest.pop("elevation", "elevation"), rest.pop("elevation_scale", None)
        first = next(iter(by_pass(radius)), radius)  # of several passes, the first says what is rejected
        at, lapse_rate = rest.pop("at", None), rest.pop("lapse_rate", None)
        call = Call.of(with_ground(ds, elevation[0], lapse_rate), given, first, member, rest, at)
        update = None if isinstance(update, Mapping) else update
        if isinstance(inflation := keywords.get("inflation"), AdaptiveInflation):
            call = Call.of(
                inflated(ds, call, chosen_variables(call, update), inflation), given, first, member, rest, at
            )
        if sigma is None and (needy := [name for name in ("buddy", "lapse_rate") if keywords.get(name)]):
            raise TypeError(f"{needy[0]}= belongs to optimal interpolation: give its background_error= too")
        background = None if sigma is None else read_background(call, given, sigma, *elevation, lapse_rate)
        needs_errors |= about.outlier is not None or bool(keywords.get("buddy"))
        if about.error == "error" and not needs_errors and not given.find(*error_names("error", about.value)):
            about = about._replace(error=None)
        choices = correctable(call, about.variable, background.read if background else ())
        ensemble = call.with_members()
        if is_ensemble := bool(ensemble) and not background and about.variable in (None, *ensemble):
            choices = ensemble
        observed = prepared(call, given, about, choices, background, is_ensemble)
        direct = [name for name in observed.names if name in choices]
        is_filter = is_ensemble and ds.sizes[str(call.member)] > 1
        updated = chosen_variables(call, update) if is_filter else direct or choices
        settings = {}
        if background and (keywords.get("buddy") or "length_scale" in keywords) and about.error is not None:
            settings = read_settings(
                call, observed, keywords.get("length_scale"), **{k: keywords[k] for k in _STATIONS[1:] if k in keywords}
            )
        return cls(call, given, about, observed, sorted(updated, key=lambda name: name not in direct[:1]), settings)

    def seen(self, call: Call, more: Callable[[Lazy, Lazy], Fields] | None = None) -> Seen:
        """Observe the state of this call, or another on the same grids. `more` makes further fields, from anything."""
        observed, observer, count = self.observed, self.observed.observer, len(self.observed.table)
        uses = call.uses(self.updated, observed.sampled() | dict.fromkeys(call.on_grid if more else ()))
        table = observed.carrying(every_column=bool(more))
        schedule = make_schedule(uses, table, call.options, call.runtime.machine, keep_unreached=True)
        observers = [own.observer for _, own in observed.by_variable(call.ds)] if self.settings else []
        stations = list(zip(observers, self.settings.values()))
        trigger = vectorised(partial(_trigger, observer=observer, stations=stations, more=more))
        found = Graph(schedule, call.runtime, trigger, counted=False).transitions().compute()
        rows, sites = np.searchsorted(table.rows, schedule.table.rows), schedule.sheets[0].sites[:0]
        made = dict(found.fields) if found else {_PRIORS: np.empty((0, *observer.members))}
        drops = {
            k.removeprefix(_DROP): _spread(made.pop(k), rows, count) > 0 for k in list(made) if k.startswith(_DROP)
        }
        fields = {name: _spread(values, rows, count) for name, values in made.items()}
        sites = _spread(found.routes["site"] if found else sites, rows, count)
        usable = (sites[:, -2] >= 0) & ~np.logical_or.reduce([np.zeros(count, bool), *drops.values()])
        if found and any(settings.buddy for settings in self.settings.values()):
            space, numbers = schedule.sheets[0].layout.grid.metric.space, table.columns[QUANTITY]
            failed = [
                buddies.rejected(space, sites, fields, usable & (numbers == n), each)
                for n, each in enumerate(self.settings.values())
            ]
            drops[BUDDY] = np.logical_or.reduce(failed)
            usable &= ~drops[BUDDY]
        used = schedule.reaching
        for reason, mask in drops.items():
            used = used.without(mask[np.searchsorted(table.rows, used.rows)], reason)
        return Seen(schedule, fields.pop(_PRIORS), fields, sites, usable, replace(used, carried=()))

    def frame(self, columns: Fields, used: Table, stale: str = "") -> pd.DataFrame:
        """The input's rows, with these columns of the prepared ones. Those of the input that are `stale` go."""
        given, table = self.given, self.observed.table
        kept = {name: values for name, values in given.columns.items() if not (stale and re.fullmatch(stale, name))}
        measured = {name: table.columns[name] for name in ("value", "error")[: 1 + self.observed.observer.has_errors]}
        if "error" in measured and (preferred := given.find("value_error")):  # a method would read it before `error`
            measured[preferred] = measured["error"]
        rejected = np.full(len(given), "", object)
        for reason, rows in used.rejected:
            rejected[rows] = reason
        spread = {name: _spread(values, table.rows, len(given)) for name, values in (measured | columns).items()}
        frame = as_frame(kept | spread | {"rejected": rejected})
        self._declare_units(frame, list(measured))
        return frame

    def make_reusable(self, frame: pd.DataFrame, priors: list[str]) -> None:
        """Let a method read the table with the same `value=` and `error=`, where those name other columns."""
        units, (value, error) = frame.attrs["units"], (self.about.value, self.about.error)
        if len(set(self.observed.observer.units)) == 1 and not self.given.find("units"):
            units |= dict.fromkeys(priors, self.observed.observer.units[0]) if self.observed.observer.units[0] else {}
            return
        # The priors have no one unit to convert those columns to, so they are converted now.
        named = {"value": self.given.find(value)}
        if isinstance(error, str):
            named["error"] = self.given.find(*error_names(error, named["value"] or value))
        for measured, column in named.items():
            if column and column != measured:
                frame[column] = frame[measured]
                units.pop(column, None)

    def _declare_units(self, frame: pd.DataFrame, measured: list[str]) -> None:
        """So that a method does not convert the values again."""
        given, table, targets = self.given, self.observed.table, self.observed.observer.units
        units = {name: unit for name, unit in given.units.items() if name not in measured and name in frame}
        if len(set(targets)) == 1 and targets[0] is not None:
            units |= dict.fromkeys(measured, targets[0])
        if column := given.find("units"):
            own = np.array(targets, object)[table.columns[QUANTITY]]
            labels = given.columns[column].astype(object)
            labels[table.rows] = np.where(pd.isna(own), labels[table.rows], own)
            frame[column] = labels
        frame.attrs = {"units": units} | ({"thinned": given.thinned} if given.thinned else {}) | dict(given.declared)


def _spread(values: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """Values at some of `count` rows. The others are NaN."""
    column = np.full((count, *values.shape[1:]), np.nan, np.result_type(values, float))
    column[rows] = values
    return column


def _trigger(
    state: Lazy,
    obs: Lazy,
    observer: Observer,
    stations: Sequence[tuple[Observer, Settings]],
    more: Callable[[Lazy, Lazy], Fields] | None,
) -> Fields:
    priors, fields = observer.priors(state, obs), more(state, obs) if more else {}
    for number, (own, settings) in enumerate(stations):
        assert own.background
        new = scaled(state, obs, priors, own, settings) | {
            "sigma": own.background.error_in(state) + np.zeros(len(priors))
        }
        fields |= {k: np.where(obs[QUANTITY] == number, each.T, fields.get(k, each).T).T for k, each in new.items()}
    drops = {_DROP + reason: mask for reason, mask in observer.unusable(state, obs, priors).items()}
    return {_PRIORS: priors} | fields | drops
