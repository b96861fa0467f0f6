"""The serial ensemble square-root filter of Whitaker and Hamill (2002).

Observations are assimilated one at a time in input order, each also updating the priors of later ones. That part
is one serial task in observation space. What it leaves is a transition for each observation, which every point
can then apply by itself, in the same order.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...functions.arguments import Fields
from ...geometry.cover import TILE, Cover
from ...geometry.curve import scattered_order
from ...geometry.metric import Space
from ...grids.radius import Radius
from ...inputs import Observations, State
from ...kernels.transitions import Transitions
from ...kernels.work import cumulative
from ..method import Method, built_in
from ..observing.buddies import has_place
from .analysis import EnsembleFilter
from .scratch import Scratch
from .serial_steps import GAIN, INNOVATION, SHRINK, assimilate, take_steps
from .tapers import Localisation
from .transition import FilterStep, places_of
from .weighing import BuiltIn, Local, Transform, padded

_PAIRS = 2**20
"""About the most pairs of observations that are looked at at once."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Ensrf(EnsembleFilter):
    def make_transform(self) -> Transform:
        return Steps()

    def serial_step(self) -> FilterStep:
        return _serial


@built_in(Ensrf)
def ensrf(ds: State, observations: Observations | None = None, *, radius: Radius, **keywords: Any) -> State:
    """Update an ensemble with the serial square-root filter, taking observations in input order.

    Parameters
    ----------
    taper : {"gaspari_cohn", "box"} or callable
        The localisation: a weight that multiplies the gain, at grid points and at later observations alike. A
        function `taper(transitions, state)` sees the distances and the table's columns, and returns the weights.

    Examples
    --------
    >>> ds = xr.Dataset({"t": (("member", "x"), [[-1.0], [0.0], [1.0]])})
    >>> round(float(ensrf(ds, {"x": [0], "value": [4]}, error=1, radius=1).t.mean()), 9)
    2.0
    """
    return Method.of(Ensrf, radius, keywords).analyse(ds, observations)


@dataclass(frozen=True)
class Steps(BuiltIn):
    """The EnSRF's update at a point, which takes its observations' steps in input order."""

    def update(self, local: Local, perturbations: np.ndarray, scratch: Scratch) -> None:
        seen = padded(local.fields["perturbations"], scratch)
        steps = np.array(local.fields["steps"])
        table = scratch.lanes("weights", len(steps))
        size = local.fields["perturbations"].shape[1]
        room = scratch.lanes("steps", seen.shape[1])
        take_steps(local.starts, local.index, local.weights, seen, steps, size, perturbations, table, room)


def _serial(transitions: Transitions, space: Space, localisation: Localisation) -> Fields:
    """Run the serial step: update each observation's prior by the earlier ones, and work out its own step.

    The time grows with the number of pairs of observations that lie within the radius of each other.
    """
    fields = dict(transitions.fields)
    sites = transitions.routes["site"]
    places = places_of(transitions)
    size = fields["perturbations"].shape[1]
    errors = np.array(fields.pop("error"), float)
    perturbations = padded(fields.pop("perturbations"), Scratch())
    steps = np.zeros((len(sites), 3))
    steps[:, INNOVATION] = fields.pop("innovation")

    # The observations are also the points of one search, which takes them in the order of their places.
    order = scattered_order(sites[:, :-2].T)
    slots = np.argsort(order)
    cover = Cover(space, sites[order, :-2].T, sites, localisation.most_in_search)
    work = cumulative(np.diff(cover.candidates.starts)[slots // TILE])
    batch_starts = np.flatnonzero(np.diff(work[:-1] // _PAIRS)) + 1

    for turns in np.split(np.arange(len(sites)), batch_starts):
        placed = np.sort(slots[turns][has_place(sites[turns])])
        rows = order[placed]
        state = places.take(rows)
        pairs, weights = localisation.weighted(cover.pairs_of(placed), fields, state.lazy(), state.describe)
        spans = np.zeros((len(turns), 2), np.int64)
        spans[rows - turns[0]] = np.stack([pairs.starts[:-1], pairs.starts[1:]], axis=1)
        assimilate(turns[0], spans, pairs.index, weights, errors, size, perturbations, steps)

    _refuse_lost_digits(steps, size, errors, transitions.routes["row"])
    return fields | {"perturbations": perturbations[:, :size], "steps": steps}


def _refuse_lost_digits(steps: np.ndarray, size: int, errors: np.ndarray, rows: np.ndarray) -> None:
    """Refuse an observation whose gain is all rounding, since very precise earlier ones left no spread."""
    misfits = abs(steps[:, INNOVATION]) * np.sqrt(steps[:, GAIN] * (size - 1))
    is_far = ~(misfits < 1e7)
    has_effect = steps[:, SHRINK] < 0.99
    is_lost = (is_far & has_effect) | np.isinf(steps[:, GAIN])
    if is_lost.any():
        first = is_lost.argmax()
        raise ValueError(
            f"observation {rows[first]}, of error {errors[first]:g}, lies {misfits[first]:.0e} standard deviations "
            f"from what the ensemble and the rows before it allow, so the EnSRF would lose all digits: give realistic "
            f"errors, set outlier=, or use md.letkf"
        )
