"""Reading a method's keywords as far as they bear on observations, and computing each observation's prior."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ...functions.arguments import Fields, Lazy
from ...functions.preparing import vectorised
from ...geometry.metric import Space
from ...graph.building import Graph
from ...kernels.transitions import Transitions
from ...observations.table import Table
from ...planning.routing import Routed
from ...planning.schedule import InMemory, Schedule, make_schedule
from ..filtering.inflation import AdaptiveInflation, inflated
from ..filtering.systems import chosen_variables
from ..interpolation import buddies
from ..interpolation.estimating import Settings, scaled
from ..interpolation.optimal import read_settings
from ..keywords import by_pass
from ..observing.background import read_background, with_ground
from ..observing.call import Call
from ..observing.measurements import QUANTITY, error_names
from ..observing.preparing import About, Prepared, correctable, prepared
from ..observing.priors import BUDDY, Observer
from .report import RowReport, spread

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
_PRIORS = "_priors"
_DROP = "drop "


class Seen(NamedTuple):
    """What the triggers found. All but `used` have an entry for each row of the prepared table."""

    priors: np.ndarray
    fields: Fields
    sites: np.ndarray
    usable: np.ndarray
    """Whether a row would act on a point that it covered."""
    used: Table

    @classmethod
    def of(
        cls, table: Table, routed: Routed, found: Transitions | None, failed: np.ndarray, members: tuple[int, ...]
    ) -> "Seen":
        """Spread the transitions that were `found` over the rows of a table. `failed` rows failed the buddy check."""
        if found is None:
            none = {"row": np.arange(0), "site": routed.grids[0].sites[:0]}
            found = Transitions({_PRIORS: np.empty((0, *members))}, none)
        rows = np.searchsorted(table.rows, found.routes["row"])
        fields = {name: spread(values, rows, len(table)) for name, values in found.fields.items()}
        drops = {name.removeprefix(_DROP): fields.pop(name) > 0 for name in list(fields) if name.startswith(_DROP)}
        drops[BUDDY] = np.isin(table.rows, failed)
        sites = spread(found.routes["site"], rows, len(table))
        used = routed.reaching
        for reason, mask in drops.items():
            used = used.without(mask[np.searchsorted(table.rows, used.rows)], reason)
        usable = (sites[:, -2] >= 0) & ~np.logical_or.reduce(list(drops.values()))
        return cls(fields.pop(_PRIORS), fields, sites, usable, replace(used, carried=()))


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
        at = rest.pop("at", None)
        lapse_rate = rest.pop("lapse_rate", None)
        call = Call.of(with_ground(ds, elevation[0], lapse_rate), given, first, member, rest, at)
        update = None if isinstance(update, Mapping) else update
        inflation = keywords.get("inflation")
        if isinstance(inflation, AdaptiveInflation):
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
        is_ensemble = bool(ensemble) and not background and about.variable in (None, *ensemble)
        if is_ensemble:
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

    @property
    def report(self) -> RowReport:
        return RowReport(self.given, self.observed.table, self.about, self.observed.observer)

    def graph(self, call: Call, more: Callable[[Lazy, Lazy], Fields] | None = None) -> Graph:
        """Return the triggers that observe the state of this call, or of another on the same grids.

        `more` makes further fields, and may read any variable and any column.
        """
        observed = self.observed
        uses = call.uses(self.updated, observed.sampled() | dict.fromkeys(call.on_grid if more else ()))
        table = observed.carrying(every_column=bool(more))
        schedule = make_schedule(uses, table, call.options, call.runtime.machine, keep_unreached=True)
        observers = [own.observer for _, own in observed.by_variable(call.ds)] if self.settings else []
        stations = list(zip(observers, self.settings.values()))
        trigger = vectorised(partial(_trigger, observer=observed.observer, stations=stations, more=more))
        return Graph(schedule, call.runtime, trigger, counted=False)

    def seen(self, call: Call, more: Callable[[Lazy, Lazy], Fields] | None = None) -> tuple[Schedule, Seen]:
        """Compute `graph`, for a table in memory."""
        graph = self.graph(call, more)
        schedule = graph.schedule
        found = graph.transitions().compute()
        assert isinstance(schedule.rows, InMemory)
        failed = failing_buddies(schedule.grids[0].layout.grid.metric.space, list(self.settings.values()), found)
        table = self.observed.table
        members = self.observed.observer.members
        return schedule, Seen.of(table, schedule.rows.routed, found, failed, members)


def failing_buddies(space: Space, settings: Sequence[Settings], found: Transitions | None) -> np.ndarray:
    """Return the input rows that fail the buddy check, given each quantity's settings and all transitions."""
    if found is None or not any(each.buddy for each in settings):
        return np.arange(0)
    fields = found.fields
    sites = found.routes["site"]
    dropped = np.logical_or.reduce([mask for name, mask in fields.items() if name.startswith(_DROP)])
    usable = (sites[:, -2] >= 0) & ~dropped
    failed = [
        buddies.rejected(space, sites, fields, usable & (fields[QUANTITY] == number), each)
        for number, each in enumerate(settings)
    ]
    return np.asarray(found.routes["row"][np.logical_or.reduce(failed)])


def _trigger(
    state: Lazy,
    obs: Lazy,
    observer: Observer,
    stations: Sequence[tuple[Observer, Settings]],
    more: Callable[[Lazy, Lazy], Fields] | None,
) -> Fields:
    priors = observer.priors(state, obs)
    fields = more(state, obs) if more else {}
    for number, (own, settings) in enumerate(stations):
        assert own.background
        new = scaled(state, obs, priors, own, settings) | {
            "sigma": own.background.error_in(state) + np.zeros(len(priors))
        }
        fields |= {k: np.where(obs[QUANTITY] == number, each.T, fields.get(k, each).T).T for k, each in new.items()}
    if stations:
        fields[QUANTITY] = obs[QUANTITY]
    drops = {_DROP + reason: mask for reason, mask in observer.unusable(state, obs, priors).items()}
    return {_PRIORS: priors} | fields | drops
