"""The serial ensemble square-root filter of Whitaker and Hamill (2002).

Observations are assimilated one at a time in input order, each also updating the priors of later ones. That part
is one serial task in observation space. What it leaves is a transition for each observation, which every point
can then apply by itself, in the same order.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ...functions.arguments import Fields
from ...geometry.cover import TILE, Cover
from ...geometry.curve import scattered_order
from ...geometry.space import Space
from ...grids.radius import Radius
from ...inputs import Observations, State
from ...kernels.transitions import Transitions
from ...kernels.work import cumulative
from ...observations.table import Table
from ..keywords import Spelling, flag, keyword, keywords_of, some_of
from ..method import Method, Solver, built_in
from ..observing.buddies import has_place
from ..observing.call import member_of
from ..parts import Analysis
from .analysis import EnsembleFilter
from .corrected_steps import take_corrected_steps
from .local import Local, padded
from .sampling_error import FEWEST_MEMBERS, UNCORRECTED, correction_table
from .scratch import Scratch
from .serial_steps import GAIN, INNOVATION, SHRINK, assimilate, take_steps
from .static import Joining
from .tapers import Localisation
from .transition import FilterStep, places_of
from .weighing import BuiltIn, Transform

_PAIRS = 2**20
"""About the most pairs of observations that are looked at at once."""


def _outputs(name: str, value: Any) -> tuple[str, ...]:
    if value == "dfs" or (isinstance(value, list | tuple | set) and "dfs" in value):
        raise ValueError(
            f"{name}={value!r} asks for the degrees of freedom, which come from solving for a point's observations "
            f"together. The EnSRF tapers the gain of each in turn, and so has none: use md.letkf or md.denkf"
        )
    return some_of("count")(name, value)


@dataclass(frozen=True, kw_only=True, eq=False)
class Ensrf(EnsembleFilter):
    outputs: Any = keyword(
        (),
        kind="list of str, optional",
        about=keywords_of(Solver)["outputs"].about,
        check=_outputs,
        spelling=Spelling.WORDS,
    )
    sampling_correction: bool = keyword(
        False,
        kind="bool",
        about="Multiply each regression coefficient by the factor of Anderson (2012), which is small where the "
        "correlation is weak for the number of members.",
        check=flag,
        spelling=Spelling.FLAG,
    )
    sample_size: int | None = None
    """With sampling correction, the number of members whose error is corrected. It is known once the state is."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sampling_correction and self.stride != 1:
            raise ValueError(
                f"sampling_correction gives each variable and level gains of its own, so a point has no matrix for "
                f"stride={self.stride} to interpolate: leave out one of the two"
            )

    def lay_out(self, method: Method, ds: xr.Dataset, table: Table) -> Analysis:
        if self.sampling_correction and self.sample_size is None:
            sized = replace(self, sample_size=self._sample_size_of(ds, method.observing.member))
            return sized.lay_out(method, ds, table)
        return super().lay_out(method, ds, table)

    def _sample_size_of(self, ds: xr.Dataset, named: str | None) -> int:
        """Return the number of members. With a static ensemble, it is that of one whose covariance is as noisy."""
        if self.static is None:
            member = member_of(ds, named)
            size = ds.sizes[member] if member else 0
        else:
            size = _as_noisy(Joining.of(ds, self.static, self.static_weight, named))
        if 2 <= size < FEWEST_MEMBERS:  # every filter refuses fewer than 2
            raise ValueError(
                f"sampling_correction needs at least {FEWEST_MEMBERS} members: with {size}, a regression's error has "
                f"no finite variance, and every factor would be zero. Add members, or leave it out"
            )
        return size

    def make_transform(self) -> Transform:
        return CorrectedSteps(self.sample_size) if self.sample_size else Steps()

    def serial_step(self) -> FilterStep:
        return partial(_serial, self.sample_size)


def _as_noisy(joining: Joining) -> int:
    """Return the size of one ensemble whose covariance is as noisy as a blend's, by Satterthwaite's rule."""
    others = joining.static.sizes[joining.member]
    if not joining.size:
        return others
    noise = (1 - joining.weight) ** 2 / (joining.size - 1) + joining.weight**2 / (others - 1)
    return 1 + round(1 / noise)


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


@dataclass(frozen=True)
class CorrectedSteps(BuiltIn):
    """The same with sampling-error correction, for `sample_size` members."""

    sample_size: int
    has_matrix = False

    @property
    def correction(self) -> np.ndarray:
        return correction_table(self.sample_size)

    def update(self, local: Local, perturbations: np.ndarray, scratch: Scratch) -> None:
        take_corrected_steps(local, self.correction, perturbations, scratch)


def _serial(sample_size: int | None, transitions: Transitions, space: Space, localisation: Localisation) -> Fields:
    """Run the serial step: update each observation's prior by the earlier ones, and work out its own step.

    The time grows with the number of pairs of observations that lie within the radius of each other.
    `sample_size` is the number of members to correct the sampling error for, if any.
    """
    correction = correction_table(sample_size) if sample_size else UNCORRECTED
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
        assimilate(turns[0], spans, pairs.index, weights, errors, size, perturbations, steps, correction)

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
