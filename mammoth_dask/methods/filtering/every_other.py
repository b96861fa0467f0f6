"""For `cross_validate`: what the parameters add to each row's prior, once all the other rows have updated them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...functions.arguments import Fields
from ...kernels.transitions import Transitions
from ...kernels.work import cumulative
from .local import Local
from .scratch import Scratch
from .sums import Sums
from .transition import places_of
from .weighing import Weigher

_BATCH = 256
_PAIRS = 2**20
"""About the most pairs of two rows that are listed at once."""


@dataclass(frozen=True)
class EveryOther:
    """Like `LeavingOut`, where each row is reached by every other with the weight 1."""

    parameters: Sequence[str]
    weigher: Weigher
    is_summed: bool
    """Whether the rows outside a batch may be replaced by a few that have the same sums."""

    def updates(
        self, transitions: Transitions, rows: np.ndarray, usable: np.ndarray, perturbations: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield batches of those `rows` that have another usable row, with their new members less the prior mean."""
        usable = usable & transitions.routes["undecided"]  # the others are out of reach
        rows = rows[usable.sum() > usable[rows]]
        if not len(rows):
            return
        fields = {name: transitions.fields[name] for name in ("perturbations", "innovation", "error")}
        acting = _taken(fields, usable)
        total = Sums.of(acting) if self.is_summed else None
        places = places_of(transitions)
        scratch = Scratch()

        step = _BATCH if total else min(_PAIRS // len(usable) + 1, _BATCH)
        for start in range(0, len(rows), step):
            own = rows[start : start + step]
            listed = own[usable[own]] if total else np.flatnonzero(usable)
            near = acting
            if total:
                near = _taken(fields, listed)
                outside = total.without(Sums.of(near)).equivalent_rows()
                near = {name: np.concatenate([near[name], outside[name]]) for name in fields}
                listed = np.append(listed, np.full(len(outside["error"]), -1))

            is_other = own[:, None] != listed
            index = np.nonzero(is_other)[1].astype(np.uint32)
            starts = cumulative(is_other.sum(axis=1))
            local = Local(starts, index, np.ones(len(index)), near, np.arange(len(own)), places.take(own))
            by_lane = self.weigher.weigh(local, scratch).increments
            increments = by_lane.transpose(0, 3, 1, 2).reshape(-1, *by_lane.shape[1:3])
            old = perturbations[own]
            yield own, old + np.einsum("pi,pij->pj", old, increments[: len(own), :, : self.weigher.size])


def _taken(fields: Fields, rows: np.ndarray) -> Fields:
    return {name: values[rows] for name, values in fields.items()}
