"""Give an aggregate `transitions.offset`: its point's coordinates minus those of each observation."""

from dataclasses import dataclass

import numpy as np

from ..functions.arguments import OFFSET, Batch, Fields, Lazy, Outcome
from ..functions.speeds import Speed
from ..geometry.cover import Pairs
from ..geometry.metric import Metric
from ..memory.moves import take

CARRIED = "_offsets"
"""The field in which per-point transitions carry their offsets, since they do not keep their observation's site."""


def of_pairs(metric: Metric, points: np.ndarray, sites: np.ndarray, pairs: Pairs) -> Fields:
    """Return the offsets of some pairs. `points` has a column for each of their points."""
    return metric.offsets(np.repeat(points, np.diff(pairs.starts), axis=1), take(sites, pairs.index))


def as_record(offsets: Fields) -> Lazy:
    """Return offsets as a function sees them. Each is a copy, since one array may go by two names."""
    return Lazy(offsets, lambda name: offsets[name].copy())


def unpacked(carried: np.ndarray | None) -> Fields:
    """Return the offsets that per-point transitions carried."""
    if carried is None:
        raise ValueError(
            "after a trigger with reach, offsets are kept only if the aggregate's code shows that it needs them: "
            "read transitions.offset in the aggregate itself, and pass it on to other objects from there"
        )
    return {name: carried[name] for name in carried.dtype.names or ()}


@dataclass(frozen=True)
class CarryingOffsets:
    """A trigger with `reach`, whose transitions also hold `reach.offset`."""

    function: Speed

    @property
    def compiled(self) -> bool:
        return self.function.compiled

    def __call__(self, batch: Batch) -> Outcome:
        _, _, reach = batch.arguments
        offset = reach.values[OFFSET]
        carried = np.empty(len(reach.values["distance"]), [(name, np.float64) for name in dir(offset)])
        for name in dir(offset):  # before the call, since the function may scribble on them
            carried[name] = offset[name]

        outcome = self.function(batch)
        if OFFSET in outcome.fields:
            return outcome
        return outcome._replace(fields=outcome.fields | {CARRIED: carried})
