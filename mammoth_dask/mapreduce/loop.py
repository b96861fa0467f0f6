"""The loop: one MapReduce job after another, until `merge` says that it is done."""

import inspect
import reprlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import dask.threaded
from dask.base import get_scheduler
from distributed import Client, get_worker, worker_client

from ..display import name_of
from ..functions.inspection import accepts
from ..runtime import events
from ..runtime.jobs import JobReport
from .cache import Entry
from .cluster import ClusterRunner
from .local import LocalRunner
from .parts import Part, read_parts
from .steps import Instructions, Mapper, Reducer, join


@dataclass(frozen=True)
class Done:
    """What `merge` returns to end the loop.

    Parameters
    ----------
    result
        What `iterate` then returns.
    """

    result: Any = None


class NotConverged(RuntimeError):
    """`merge` did not return `Done` within `max_iterations`.

    Parameters
    ----------
    broadcast
        What `merge` returned last, kept as the attribute `broadcast`. Pass it to `iterate` to go on from there.
    iterations : int
        How many iterations ran, kept as the attribute `iterations`.
    """

    def __init__(self, broadcast: Any, iterations: int) -> None:
        super().__init__(
            f"merge did not return md.Done within max_iterations={iterations}: raise max_iterations, "
            "or go on from this error's .broadcast"
        )
        self.broadcast = broadcast
        self.iterations = iterations

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.broadcast, self.iterations), self.__dict__


def iterate(
    parts: Any,
    mapper: Mapper,
    reducer: Reducer | None = None,
    merge: Callable[[dict[Any, Any], Any], Any] | None = None,
    broadcast: Any = None,
    combiner: Reducer | None = None,
    max_iterations: int = 100,
) -> Any:
    """Run MapReduce over cached parts again and again, until `merge` returns `Done`.

    It runs on the current Dask client, or without one on the local scheduler.

    Parameters
    ----------
    parts : sequence, mapping, Dask DataFrame, or chunked array or Dataset
        The data that do not change, as values or `dask.delayed` loaders. A DataFrame's parts are its partitions, and
        those of an array or a Dataset are its blocks. Each part is loaded once, and stays cached for as long as you
        keep its loader, or the whole that it is cut from.
    mapper : callable
        `mapper(key, value, broadcast)` yields `(key, value)` pairs for one part. The part's key is its position, its
        key in the mapping, or its block index. The mapper must not change the part or the broadcast.
    reducer : callable, optional
        `reducer(key, values)` returns one value from the list of a key's values, which is in the parts' order.
        Without a reducer, the list is kept as it is.
    merge : callable, optional
        `merge(reduced, broadcast)` gets the dict of reduced values, and returns the next broadcast or
        `Done(result)`. It runs in the calling process, and may call `iterate` for a further job on the same parts.
        Without it there is one pass, which returns the dict.
    broadcast : object, optional
        The value that every mapper gets in the first iteration.
    combiner : callable, optional
        `combiner(key, values)` returns one value from those that one part gave for a key, so that less is sent.
    max_iterations : int
        How many iterations may run.

    Returns
    -------
    object
        The `result` of the `Done` that `merge` returned, or without `merge`, the dict of reduced values.

    Raises
    ------
    NotConverged
        After `max_iterations` iterations. It carries the last broadcast.

    Examples
    --------
    >>> def below(key, numbers, limit):
    ...     yield "count", sum(number < limit for number in numbers)
    >>> def merge(reduced, limit):
    ...     return Done(limit) if reduced["count"] >= 3 else limit + 1
    >>> iterate([[5, 1], [9, 2, 7]], below, lambda key, counts: sum(counts), merge, broadcast=0)
    6
    """
    _check_function("mapper", mapper, "key, value, broadcast")
    _check_function("reducer", reducer, "key, values", optional=True)
    _check_function("combiner", combiner, "key, values", optional=True)
    _check_function("merge", merge, "reduced, broadcast", optional=True)
    if isinstance(max_iterations, bool) or not isinstance(max_iterations, Integral):
        raise TypeError(f"max_iterations must be an integer, not {max_iterations!r}: pass, say, 100")
    if max_iterations < 1:
        raise ValueError(f"max_iterations must be at least 1, not {max_iterations}: pass 1 for a single pass")
    listed = read_parts(parts)
    keys = [part.key for part in listed]

    most = 1 if merge is None else int(max_iterations)
    with _runner(listed) as runner, JobReport(runner.client, name_of(mapper), len(listed), most) as report:
        for iteration in range(1, max_iterations + 1):
            start = time.perf_counter()
            job = Instructions(mapper=mapper, combiner=combiner, reducer=reducer, broadcast=broadcast, part_keys=keys)
            outputs = runner.run(job)
            loads = _count_loads(runner.entries, outputs[0].stamps)
            reduced = join(outputs)
            outcome = Done(reduced) if merge is None else merge(reduced, broadcast)

            seconds = time.perf_counter() - start
            report.note_iteration(seconds, loads)
            events.publish(
                {
                    "kind": "iteration",
                    "iteration": iteration,
                    "seconds": seconds,
                    "cache_hits": len(keys) - loads,
                    "loads": loads,
                }
            )
            if isinstance(outcome, Done):
                return outcome.result
            if outcome is Done:
                raise TypeError("merge returned the class md.Done itself: call it, as md.Done(result)")
            broadcast = outcome
        raise NotConverged(broadcast, max_iterations)


@contextmanager
def _runner(parts: list[Part]) -> Iterator[LocalRunner | ClusterRunner]:
    """Yield the runner for the scheduler that Dask would use here."""
    get = get_scheduler() or dask.threaded.get
    client = getattr(get, "__self__", None)
    if not isinstance(client, Client):
        yield LocalRunner(get, parts)
        return
    # Inside a task, give up the thread: map tasks may be bound to this very worker.
    outside_the_pool = worker_client() if _in_task() else nullcontext()
    with outside_the_pool, ClusterRunner(client, parts) as runner:
        yield runner


def _in_task() -> bool:
    try:
        get_worker()
    except ValueError:
        return False
    return True


def _count_loads(entries: list[Entry], stamps: list[str]) -> int:
    """Count the parts that were loaded since they were last mapped, by us or by Dask after a lost worker."""
    loads = 0
    for entry, stamp in zip(entries, stamps):
        if entry.stamp != stamp:
            entry.stamp = stamp
            loads += 1
    return loads


def _check_function(name: str, function: Any, parameters: str, optional: bool = False) -> None:
    if optional and function is None:
        return
    if not callable(function):
        raise TypeError(f"{name} must be callable, not {reprlib.repr(function)}: pass a function of ({parameters})")

    # Python's and NumPy's reductions would take the key for the values, and the values for an option.
    library = str(getattr(function, "__module__", "")).partition(".")[0]
    if parameters == "key, values" and library in ("builtins", "math", "numpy", "statistics"):
        shown = getattr(function, "__name__", "function")
        raise TypeError(f"{name} is called with (key, values): pass lambda key, values: {shown}(values)")
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:  # some compiled functions declare none
        return
    if not accepts(signature, len(parameters.split(","))):
        raise TypeError(f"{name} takes {signature}, but is called with ({parameters})")
