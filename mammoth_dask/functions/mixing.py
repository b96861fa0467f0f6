"""Refuse a batched function whose result for one item depends on the rest of its batch.

Such a function gives plausible numbers that change with the blocks. So two small parts of a batch are also run by
themselves, and must give what the whole batch gave for the same items, to within rounding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .arguments import Argument, Batch, Lazy, Outcome

_PART_ITEMS = 8
_FIRST_BATCHES = 2
_FIRST_ITEMS = 256
_THEN_EVERY = 16

_SINGLE = float(np.finfo(np.float32).eps)

_ADVICE = {
    "trigger": "Use only each observation's own values, and reduce along other axes than the first",
    "operator": "Use only each observation's own values, and reduce along other axes than the first",
    "aggregate": "Sum by point, as in np.add.reduceat(values, transitions.starts[:-1])",
    "taper": "Reduce by point, as in np.maximum.reduceat(values, transitions.starts[:-1])",
    "transform": "Point i has only the entries local.starts[i]:local.starts[i + 1]",
}


@dataclass
class Trials:
    """Chooses the batches to run in parts: all of the first ones, and then so few that they cost nothing."""

    batches: int = 0
    items: int = 0

    def is_due(self, batch: Batch) -> bool:
        if batch.size < 2:
            return False
        is_early = self.batches < _FIRST_BATCHES or self.items < _FIRST_ITEMS
        self.batches += 1
        self.items += batch.size
        return is_early or self.batches % _THEN_EVERY == 0


class Part(NamedTuple):
    """What a function gave for some items of a batch, when it was called for them alone."""

    items: slice
    outcome: Outcome
    inputs: list[np.ndarray]
    """The arrays that it read, whose size sets that of its rounding errors."""


def run_parts(call: Callable[[Batch], Outcome], batch: Batch) -> list[Part]:
    """Call a function for copies of two parts of a batch. A small batch is cut in halves."""
    if batch.size <= 4 * _PART_ITEMS:
        spans = [slice(0, batch.size // 2), slice(batch.size // 2, batch.size)]
    else:
        spans = [slice(start, start + _PART_ITEMS) for start in (batch.size // 3, 2 * batch.size // 3)]

    parts = []
    for items in spans:
        inputs: list[np.ndarray] = []
        try:
            with np.errstate(all="ignore"):
                outcome = call(_cut_batch(batch, items, inputs))
        except Exception:  # if it is a fault of the function's, the whole batch reports it in full
            continue
        # A function may hand back one buffer again and again.
        fields = {name: values.copy() for name, values in outcome.fields.items()}
        dropped = {reason: mask.copy() for reason, mask in outcome.dropped.items()}
        parts.append(Part(items, Outcome(fields, dropped), inputs))
    return parts


def _cut_batch(batch: Batch, items: slice, inputs: list[np.ndarray]) -> Batch:
    """Return some items as a batch of their own. Each array that is read from it is added to `inputs`."""
    return batch._replace(
        size=items.stop - items.start,
        arguments=tuple(_cut_argument(argument, items, inputs) for argument in batch.arguments),
        starts=None if batch.starts is None else _cut_starts(batch.starts, items),
    )


def _cut_argument(argument: Argument, items: slice, inputs: list[np.ndarray]) -> Argument:
    if argument.starts is None:
        return Argument(_cut(argument.values, items, inputs))

    starts = argument.starts()
    entries = _entries(starts, items)

    # Only the part's own transitions are shared with it, so that a function that pools all of them is noticed.
    def shared() -> Lazy:
        rows = np.unique(argument.extras["index"]()[entries])
        return _cut(argument.extras["shared"](), rows, inputs)

    def index() -> np.ndarray:
        _, places = np.unique(argument.extras["index"]()[entries], return_inverse=True)
        return places

    extras: dict[str, Callable[[], Any]] = {"shared": shared, "index": index} if argument.extras else {}
    return Argument(_cut(argument.values, entries, inputs), lambda: _cut_starts(starts, items), extras)


def _cut(values: Lazy, rows: slice | np.ndarray, inputs: list[np.ndarray]) -> Lazy:
    def read(name: str) -> Any:
        whole = values[name]
        if isinstance(whole, Lazy):  # a record inside this one, such as `reach.offset`
            return _cut(whole, rows, inputs)
        inputs.append(whole[rows].copy())
        return whole[rows].copy()

    return Lazy(dir(values), read)


def _cut_starts(starts: np.ndarray, items: slice) -> np.ndarray:
    return np.asarray(starts[items.start : items.stop + 1] - starts[items.start])


def _entries(starts: np.ndarray | None, items: slice) -> slice:
    """Return the entries of some items, in arrays that have one entry for each item or else follow `starts`."""
    return items if starts is None else slice(starts[items.start], starts[items.stop])


def check_part(part: Part, batch: Batch, whole: Outcome) -> None:
    """Refuse the function unless it gave the same for a part of a batch as for those items within the whole."""
    size = part.items.stop - part.items.start
    entries = _entries(batch.starts, part.items)
    dropped_alone = _dropped(part.outcome, slice(None), size)
    dropped_within = _dropped(whole, part.items, size)
    drops_alike = np.array_equal(dropped_alone, dropped_within)
    if batch.starts is not None:
        counts = np.diff(_cut_starts(batch.starts, part.items))
        dropped_alone = np.repeat(dropped_alone, counts)
        dropped_within = np.repeat(dropped_within, counts)

    for name in {**whole.fields, **part.outcome.fields}:
        alone = part.outcome.fields.get(name)
        within = whole.fields[name][entries] if name in whole.fields else None
        if alone is not None and within is not None:
            if alone.shape != within.shape:
                raise _refusal(batch, part, name)
            if drops_alike and (alone == within).all():
                continue

        # Where an item has no result, an aggregate's point keeps its value, and a transition is as if it were NaN.
        nothing = np.nan if batch.current is None else batch.current[name][entries]
        has_dates = any(values is not None and values.dtype.kind in "Mm" for values in (alone, within))
        alone = _kept(alone, dropped_alone, nothing)
        within = _kept(within, dropped_within, nothing)
        if has_dates:  # nothing rounds them
            agree = np.allclose(alone, within, rtol=0, atol=0, equal_nan=True)
        else:
            agree = _agree(alone, within, part.inputs)
        if not agree:
            raise _refusal(batch, part, name)


def _dropped(outcome: Outcome, items: slice, size: int) -> np.ndarray:
    """Mark the items that are dropped for any reason."""
    dropped = np.zeros(size, bool)
    for mask in outcome.dropped.values():
        dropped |= mask[items]
    return dropped


def _kept(values: np.ndarray | None, dropped: np.ndarray, nothing: Any) -> np.ndarray:
    """Return a field as floats, with `nothing` in the rows that are dropped or if the field is absent."""
    if values is None:
        return np.asarray(nothing * 1.0)
    if values.dtype.kind in "Mm":
        values = (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
    return np.where(dropped.reshape(-1, *[1] * (values.ndim - 1)), nothing, values * 1.0)


def _agree(alone: np.ndarray, within: np.ndarray, inputs: list[np.ndarray]) -> bool:
    """Tell whether two results differ by no more than the rounding of single precision, which any step may use."""
    size = max(_largest(alone), _largest(within))
    tolerance = 16 * _SINGLE * size
    for values in inputs:
        if values.dtype.kind in "fc":
            # A difference of large inputs is small, but has their rounding errors.
            tolerance += min(4 * _SINGLE * _largest(values), 1e-3 * size)
            tolerance += 32 * float(np.finfo(values.dtype).eps) * _largest(values)
    return bool(np.allclose(alone, within, rtol=0, atol=tolerance, equal_nan=True))


def _largest(values: np.ndarray) -> float:
    return float(abs(values[np.isfinite(values)]).max(initial=0))


def _refusal(batch: Batch, part: Part, name: str) -> ValueError:
    size = part.items.stop - part.items.start
    return ValueError(
        f"the batched {batch.role} mixes the items of its batch, so its result would change with the blocks: from "
        f"{batch.describe(part.items.start)} on, it gives other values of {name!r} in a batch of {size} than in one of "
        f"{batch.size}. {_ADVICE[batch.role]}, and draw no random numbers; or remove md.batched, to be called for "
        f"one item at a time"
    )
