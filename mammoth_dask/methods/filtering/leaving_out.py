"""An ensemble filter at the observations' own places, each from the others.

A row's priors are updated as if they were a field at its place. That serves the buddy check and `cross_validate`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from ...functions.arguments import Fields, Lazy
from ...geometry.cover import Pairs
from ...geometry.space import Space
from ...kernels.block import PointState
from ...kernels.stencils import variable_of
from ...kernels.transitions import Transitions
from ...kernels.work import cumulative
from ...observations.table import SAMPLED
from ..keywords import Limits
from ..observing.buddies import others
from ..observing.columns import QUANTITY
from ..observing.priors import Priors
from .every_other import EveryOther
from .groups import Group
from .local import Local
from .scratch import Scratch
from .static import own_members
from .transition import STATED_ERROR, places_of
from .weighing import Weigher


@dataclass(frozen=True)
class LeavingOut:
    space: Space
    weigher: Weigher

    most_places: ClassVar[int] = 256
    """The most observations whose matrices are held at once."""

    def batches(
        self, transitions: Transitions, rows: np.ndarray, usable: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Local]]:
        """Yield batches of those `rows` that other usable rows cover, each with those others."""
        places = places_of(transitions)
        fields = {name: values for name, values in transitions.fields.items() if not name.startswith("_")}
        most = self.weigher.localisation.most_in_search

        for own, pairs in others(self.space, transitions.routes["site"], rows, usable, most):
            covered = np.flatnonzero(np.diff(pairs.starts))
            for start in range(0, len(covered), self.most_places):
                part = covered[start : start + self.most_places]
                yield own[part], self._local(pairs_of(pairs, part), fields, places.take(own[part]))

    def _local(self, pairs: Pairs, fields: Fields, state: PointState) -> Local:
        needed, index = np.unique(pairs.index, return_inverse=True)
        near = {name: values[needed] for name, values in fields.items()}
        pairs = pairs._replace(index=index.astype(np.uint32))
        pairs, weights = self.weigher.localisation.weighted(pairs, near, state.lazy(), state.describe)
        return Local(pairs.starts, pairs.index, weights, near, covered=np.arange(len(state.points)), state=state)

    def updates(
        self, transitions: Transitions, rows: np.ndarray, usable: np.ndarray, perturbations: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield batches of those `rows` that other usable rows cover, with their new members less the prior mean."""
        scratch = Scratch()
        for own, local in self.batches(transitions, rows, usable):
            by_lane = self.weigher.weigh(local, scratch).increments
            by_place = by_lane.transpose(0, 3, 1, 2).reshape(-1, *by_lane.shape[1:3])
            increments = by_place[: len(own), :, : self.weigher.size]  # each place's factor × T - I
            old = perturbations[own]
            yield own, old + np.einsum("pi,pij->pj", old, increments)

    def misfits(self, transitions: Transitions, rows: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """Return how many standard deviations each of `rows` lies from what the other `usable` rows estimate."""
        fields = dict(transitions.fields)
        fields["error"] = fields.pop(STATED_ERROR, fields["error"])  # the K-factor comes after the checks
        transitions = Transitions(fields, transitions.routes)
        members = fields["perturbations"].copy()
        for covered, new in self.updates(transitions, rows, usable, fields["perturbations"] / self.weigher.factor):
            members[covered] = new
        members = members[rows]
        deviations = np.hypot(fields["error"][rows], members.std(axis=1, ddof=1))
        return np.asarray(abs(fields["innovation"][rows] - members.mean(axis=1)) / deviations)


def pairs_of(pairs: Pairs, points: np.ndarray) -> Pairs:
    """Return the pairs of some points. No other point between the first and the last may have any."""
    entries = slice(pairs.starts[points[0]], pairs.starts[points[-1] + 1])
    starts = cumulative(np.diff(pairs.starts)[points])
    return Pairs(starts, pairs.index[entries], pairs.distance[entries], pairs.scaled_distance[entries])


class OwnMembers(NamedTuple):
    """With a static ensemble: how many of the joined members are the state's own, and what scaled them."""

    size: int
    scale: float


@dataclass(frozen=True)
class FilterEstimator:
    """Estimates each row from the others, as the filter would.

    Where `update=` treats the variables differently, a prior's perturbations are split by the group of variables that
    they come from, and each share is updated by that group's rows. This is exact for a linear operator.
    """

    leaving_out: LeavingOut
    groups: Sequence[Group]
    priors: Priors
    member_axes: Mapping[str, int]
    """For each sampled variable that has members, their axis in a batch of samples."""
    rtps: float
    rtpp: float
    limits: Sequence[Limits]
    """Those of each quantity."""
    own_members: OwnMembers | None
    every_other: EveryOther | None = field(default=None, kw_only=True)
    """For the parameters that are updated, which have groups of their own."""

    columns = ("prior", "estimate", "estimate_error")

    def fields(self, state: Lazy, obs: Lazy, priors: np.ndarray) -> Fields:
        fields = {"_quantity": obs[QUANTITY]}
        unclaimed = ~obs[SAMPLED] if SAMPLED in obs else np.zeros(len(priors), bool)
        is_given = unclaimed.copy()
        for number, group in enumerate(self.groups):
            varied = priors
            if not self.member_axes.keys() <= set(group.names):
                varied = self.priors(self.varying_only(state, group.names), obs)
            share = varied - varied.mean(axis=1, keepdims=True)

            # Nothing says what a given prior comes from, so it goes with the first group that its row may update.
            claimed = unclaimed & obs[group.column] if group.column else unclaimed
            share[is_given & ~claimed] = 0
            unclaimed = unclaimed & ~claimed
            fields[f"_share {number}"] = share
        return fields

    def varying_only(self, state: Lazy, names: Sequence[str]) -> Lazy:
        """Return the sampled state, in which every other variable has its mean in all members."""

        def read(name: str) -> np.ndarray:
            values = np.asarray(state[name])
            variable = variable_of(name)
            if variable in names or variable not in self.member_axes:
                return values
            axis = self.member_axes[name] if name == variable else 1  # whole columns have their members first
            return np.broadcast_to(values.mean(axis=axis, keepdims=True), values.shape).copy()

        return Lazy(dir(state), read)

    def estimates(self, transitions: Transitions, priors: np.ndarray, usable: np.ndarray) -> Fields:
        means = priors.mean(axis=1)
        rows = np.flatnonzero(np.isfinite(means))
        departures = priors - means[:, None]
        is_covered = np.zeros(len(means), bool)

        for number, group in enumerate(self.groups):
            share = transitions.fields[f"_share {number}"]
            acting = group.acting(transitions, usable)
            if self.every_other and group.names[0] in self.every_other.parameters:
                updates = self.every_other.updates(transitions, rows, acting, share)
            else:
                updates = self.updates_of(transitions, rows, acting, number)
            for covered, new in updates:
                inflated = self.leaving_out.weigher.factor * share[covered]
                departures[covered] = (departures[covered] - share[covered]) + self._relaxed(new, inflated)
                is_covered[covered] = True

        members = np.where(is_covered[:, None], means[:, None] + departures, priors)
        lowest, highest = np.array(self.limits)[transitions.fields["_quantity"]].T[:, :, None]
        own = own_members(members, *self.own_members) if self.own_members else members
        own = np.where(is_covered[:, None], np.clip(own, lowest, highest), own)
        spread = (members if self.own_members else own).std(axis=1, ddof=1)
        return {"prior": means, "estimate": own.mean(axis=1), "estimate_error": spread}

    def updates_of(
        self, transitions: Transitions, rows: np.ndarray, acting: np.ndarray, number: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield what `LeavingOut.updates` does, for the share of the priors that comes from one group."""
        return self.leaving_out.updates(transitions, rows, acting, transitions.fields[f"_share {number}"])

    def _relaxed(self, new: np.ndarray, inflated: np.ndarray) -> np.ndarray:
        """Relax the `new` members towards the `inflated` prior perturbations, as the filter does on the grid."""
        shift = new.mean(axis=1, keepdims=True)
        after = (1 - self.rtpp) * (new - shift) + self.rtpp * inflated
        was = inflated.std(axis=1, keepdims=True)
        now = after.std(axis=1, keepdims=True)
        return np.asarray(shift + after * (1 + self.rtps * (was - now) / np.where(now > 0, now, np.inf)))
