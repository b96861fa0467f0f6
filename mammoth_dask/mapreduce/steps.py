"""What runs inside the tasks of one iteration: map, combine, collect and reduce."""

import reprlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .loading import LoadedPart
from .shuffle import in_order, stable_hash

Mapper = Callable[[Any, Any, Any], Any]
Reducer = Callable[[Any, list[Any]], Any]
# Where a key first appeared: the part's index, and the key's position among that part's keys.
Rank = tuple[int, int]


@dataclass
class Instructions:
    """The functions and the broadcast of one iteration, which are sent to each worker in one piece."""

    mapper: Mapper
    combiner: Reducer | None
    reducer: Reducer | None
    broadcast: Any
    part_keys: list[Hashable]


class Bucket(NamedTuple):
    """What one part sends to one reducer. Each of the `groups` is a key's position, the key, and its values."""

    part: int
    stamp: str
    groups: list[tuple[int, Hashable, list[Any]]]


class Reduced(NamedTuple):
    """One reducer's results, and the stamp of the copy of each part that was mapped."""

    results: list[tuple[Rank, Hashable, Any]]
    stamps: list[str]


def map_part(job: Instructions, index: int, part: LoadedPart, reducers: int) -> list[Bucket]:
    """Map and combine one part, and deal its keys to the reducers."""
    buckets = [Bucket(index, part.stamp, []) for _ in range(reducers)]
    try:
        groups = _group(job.mapper(job.part_keys[index], part.value, job.broadcast))
        for position, (key, values) in enumerate(groups.items()):
            if job.combiner is not None:
                values = [_call(job.combiner, "combiner", key, values)]
            buckets[stable_hash(key) % reducers].groups.append((position, key, values))
    except Exception as error:
        error.add_note(f"while mapping part {job.part_keys[index]!r}")
        raise
    return buckets


def collect(reducer: int, *mapped: list[Bucket]) -> list[Bucket]:
    """Pick one reducer's share of a worker's output, so that nothing else travels to it."""
    return [buckets[reducer] for buckets in mapped]


def reduce_buckets(job: Instructions, *collected: list[Bucket]) -> Reduced:
    """Reduce each key's values, taken in the parts' order."""
    buckets = sorted((bucket for some in collected for bucket in some), key=lambda bucket: bucket.part)
    groups: dict[Hashable, tuple[Rank, list[Any]]] = {}
    for bucket in buckets:
        for position, key, values in bucket.groups:
            groups.setdefault(key, ((bucket.part, position), []))[1].extend(values)
    results = []
    for key in in_order(groups):
        rank, values = groups[key]
        results.append((rank, key, values if job.reducer is None else _call(job.reducer, "reducer", key, values)))
    return Reduced(results, [bucket.stamp for bucket in buckets])


def join(outputs: Sequence[Reduced]) -> dict[Any, Any]:
    """Make the dict that `merge` sees, in an order that does not depend on the number of reducers."""
    reduced: dict[Any, Any] = {}
    for _, key, value in sorted((result for output in outputs for result in output.results), key=lambda r: r[0]):
        if key in reduced:
            raise TypeError(f"mapper yielded the key {key!r} as two unrelated types: convert the keys to one type")
        reduced[key] = value
    return {key: reduced[key] for key in in_order(reduced)}


def _group(pairs: Any) -> dict[Hashable, list[Any]]:
    if pairs is None:
        return {}
    if isinstance(pairs, Mapping):
        pairs = pairs.items()
    if not isinstance(pairs, Iterable):
        raise TypeError(f"mapper returned {reprlib.repr(pairs)}: it must yield (key, value) pairs")
    groups: dict[Hashable, list[Any]] = {}
    for pair in pairs:
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            raise TypeError(f"mapper gave {reprlib.repr(pair)}, not a (key, value) pair: write `yield key, value`")
        try:
            groups.setdefault(pair[0], []).append(pair[1])
        except TypeError as error:
            raise TypeError(
                f"mapper yielded the key {reprlib.repr(pair[0])}, which is not hashable: use a number, string or tuple"
            ) from error
    return groups


def _call(function: Reducer, role: str, key: Hashable, values: list[Any]) -> Any:
    try:
        return function(key, values)
    except Exception as error:
        error.add_note(f"in the {role}, for key {key!r}")
        raise
