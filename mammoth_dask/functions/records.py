"""Cut the arguments of a batch into a record for each call of a plain function.

A small function takes a few microseconds, so filling its records in a loop over their names would add half as much
again. The loop is written out as source text instead, once for each set of names.
"""

import keyword
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from .arguments import OFFSET, Doubt, DoubtfulRecord, Lazy, Record, RecordWithOffset


def items(values: Lazy, starts: Callable[[], np.ndarray] | None, count: int) -> Iterator[Record]:
    """Yield an argument as a plain function sees it, for each item in turn."""
    has_offset = starts is not None and OFFSET in values
    columns = {}
    doubts = {}
    for name in dir(values):
        if has_offset and name == OFFSET:
            continue
        try:
            columns[name] = values[name]
        except Doubt as doubt:
            doubts[name] = doubt

    new: Callable[[], Record] = Record
    if has_offset:
        new = RecordWithOffset
    elif doubts:
        new = partial(DoubtfulRecord, doubts)
    steps = range(count) if starts is None else pairwise(starts().tolist())
    records = _generator(tuple(columns), has_spans=starts is not None, has_offset=has_offset)
    return records(new, values, steps, *columns.values())


@lru_cache(maxsize=256)
def _generator(names: tuple[str, ...], has_spans: bool, has_offset: bool) -> Callable[..., Iterator[Record]]:
    """Return `records(new, batch, steps, *columns)`. A step is an item's number or, with spans, its start and stop."""
    step, index = ("start, stop", "start:stop") if has_spans else ("item", "item")
    body = ["record = new()"]
    if has_offset:
        body += ["record._batch = batch", "record._start = start", "record._stop = stop"]
    for number, name in enumerate(names):
        is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("_")
        target = f"record.{name}" if is_plain else f"vars(record)[names[{number}]]"
        body.append(f"{target} = column{number}[{index}]")
    body.append("yield record")

    parameters = ["new", "batch", "steps", *(f"column{number}" for number in range(len(names)))]
    lines = [
        f"def records({', '.join(parameters)}):",
        f"    for {step} in steps:",
        *(f"        {line}" for line in body),
    ]
    scope: dict[str, Any] = {"names": names}
    exec("\n".join(lines), scope)
    return scope["records"]  # type: ignore[no-any-return]
