"""What runs inside the tasks of one iteration: map, combine, collect and reduce."""

import reprlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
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
    """One reducer's results, each a key's rank, the key and its value, and the stamps of the parts that were mapped."""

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
            bucket = buckets[stable_hash(key) % reducers]
            bucket.groups.append((position, key, values))
    except Exception as error:
        error.add_note(f"while mapping part {job.part_keys[index]!r}")
        raise
    return buckets


def collect(reducer: int, *mapped: list[Bucket]) -> list[Bucket]:
    """Pick one reducer's share of a worker's output, so that nothing else travels to it."""
    return [buckets[reducer] for buckets in mapped]


def reduce_buckets(job: Instructions, *collected: list[Bucket]) -> Reduced:
    """Reduce each key's values, taken in the parts' order."""
    buckets = sorted(chain.from_iterable(collected), key=lambda bucket: bucket.part)
    ranks: dict[Hashable, Rank] = {}
    groups: dict[Hashable, list[Any]] = {}
    for bucket in buckets:
        for position, key, values in bucket.groups:
            if key not in groups:
                ranks[key] = (bucket.part, position)
                groups[key] = []
            groups[key].extend(values)

    results = []
    for key in in_order(groups):
        value = groups[key]
        if job.reducer is not None:
            value = _call(job.reducer, "reducer", key, value)
        results.append((ranks[key], key, value))
    return Reduced(results, stamps=[bucket.stamp for bucket in buckets])


def join(outputs: Sequence[Reduced]) -> dict[Any, Any]:
    """Make the dict that `merge` sees, in an order that does not depend on the number of reducers."""
    results = chain.from_iterable(output.results for output in outputs)
    reduced: dict[Any, Any] = {}
    for _rank, key, value in sorted(results, key=itemgetter(0)):
        if key in reduced:
            raise TypeError(f"mapper yielded the key {key!r} as two unrelated types: convert the keys to one type")
        reduced[key] = value
    return {key: reduced[key] for key in in_order(reduced)}


def _group(pairs: Any) -> dict[Hashable, list[Any]]:
    """Return the values of each key that a mapper gave."""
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
        key, value = pair
        try:
            groups.setdefault(key, []).append(value)
        except TypeError as error:
            raise TypeError(
                f"mapper yielded the key {reprlib.repr(key)}, which is not hashable: use a number, string or tuple"
            ) from error
    return groups


def _call(function: Reducer, role: str, key: Hashable, values: list[Any]) -> Any:
    try:
        return function(key, values)
    except Exception as error:
        error.add_note(f"in the {role}, for key {key!r}")
        raise
