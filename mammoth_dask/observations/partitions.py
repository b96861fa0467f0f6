"""A lazy table: observations in a Dask DataFrame, which only tasks ever read.

The caller holds a `Table` of example rows. Each step that a call applies to it is recorded here, and is applied again
to every batch, which is a run of consecutive partitions that one task reads.
"""

import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task, TaskRef
from dask.typing import Key

from ..dask_tools.layers import with_layer
from ..dask_tools.sealed import Sealed, Ship, sent_ahead
from ..settings import setting
from ..warning import Warnings, collected_warnings
from . import examples
from .examples import Survey
from .polls import Poll, Vote, count_votes
from .table import Step, T, Table, from_frame


class TableBatch(NamedTuple):
    """One batch on a worker. Both tables begin with the example rows."""

    given: Table
    table: Table
    """The table after all steps."""
    index: pd.Index
    """The index of the batch's own rows in the DataFrame."""


@dataclass(frozen=True)
class Reader:
    """What a worker needs to turn partitions into the table that the caller would have made of them."""

    whole: Survey
    steps: tuple[Step, ...] = ()
    settled: Mapping[Hashable, Any] = field(default_factory=dict)

    def read(self, first_row: int, frames: Sequence[pd.DataFrame]) -> TableBatch:
        """Return the batch that these partitions make. `first_row` is the number of its first in the whole table."""
        ahead = self.whole.examples
        frame = examples.concatenate([ahead, *frames], ahead.attrs)
        own_numbers = first_row + np.arange(len(frame) - len(ahead))
        numbers = np.concatenate([self.whole.rows, own_numbers])

        poll = Poll(self.settled)
        given = replace(from_frame(frame), examples=len(ahead), row_numbers=numbers, poll=poll)
        table = given
        for step in self.steps:
            table = step(table)
            poll.step += 1
        return TableBatch(given, table, frame.index[len(ahead) :])


class _Outcome(NamedTuple):
    """What one batch of an inspection sends back."""

    result: Any
    votes: Mapping[Hashable, Vote]
    warnings: list[str]


@dataclass(frozen=True)
class Partitions:
    """The rows of a lazy table, and the steps that have been applied to it."""

    graph: HighLevelGraph
    batches: list[list[Key]]
    first_rows: list[int]
    """The number of each batch's first row in the whole table."""
    reader: Reader
    ship: Ship
    warn: Warnings

    @property
    def size(self) -> int:
        """The number of rows that were given."""
        return self.reader.whole.size

    @property
    def index(self) -> pd.Index:
        """The index of the example rows."""
        return self.reader.whole.examples.index

    def then(self, step: Step) -> "Partitions":
        return replace(self, reader=replace(self.reader, steps=(*self.reader.steps, step)))

    def collect(self, function: Callable[[Table], Any]) -> list[Any]:
        """Return what a function makes of each batch. It must be small."""
        return self.settle(function, list)[0]  # type: ignore[no-any-return]

    def settle(self, function: Callable[[Table], Any], merge: Callable[[list[Any]], Any]) -> tuple[Any, "Partitions"]:
        """Compute `merge` of what a function makes of each batch, and give the batches' warnings.

        The partitions that are returned too know every decision about the whole table that this pass took.
        """
        settled = self
        while True:
            graph, keys, _ = settled.mapped("inspect", _inspect, function)
            name = f"merge-{keys[0][0]}"
            graph = with_layer(graph, name, {name: Task(name, _merge, Sealed(merge), *map(TaskRef, keys))})
            result, votes, messages = Delayed(name, graph).compute()
            verdict = count_votes(votes)
            settled = replace(self, reader=replace(self.reader, settled=verdict.answers))
            if verdict.were_followed:
                break

        if verdict.objections:
            raise ValueError(verdict.objections[0])
        for message in messages:
            self.warn(message)
        return result, settled

    def frame(
        self,
        function: Callable[..., pd.DataFrame],
        like: pd.DataFrame,
        upstream: HighLevelGraph | None = None,
        own: Sequence[Sequence[TaskRef]] | None = None,
    ) -> Any:
        """Return a Dask DataFrame with the columns of `like`, whose partitions are `function(batch, *own[number])`."""
        graph, keys, _ = self.mapped("rows", _call, function, own, upstream)
        return as_dask(graph, keys, like)

    def mapped(
        self,
        name: str,
        function: Callable[..., Any],
        shared: Any,
        own: Sequence[Sequence[Any]] | None = None,
        upstream: HighLevelGraph | None = None,
    ) -> tuple[HighLevelGraph, list[Any], TaskRef]:
        """Return a graph that calls `function(batch, shared, *own[number])` for each batch, and the keys of the calls.

        `shared` may be large, since it travels to each worker once. The last result is the task that holds the reader
        and `shared`, sealed.
        """
        name = f"{name}-{uuid.uuid4().hex}"
        sent = sent_ahead(f"reader-{name}", (self.reader, shared), self.ship)
        layer: dict[Key, Task] = {}
        for number, (keys, first_row) in enumerate(zip(self.batches, self.first_rows)):
            inputs = [TaskRef(key) for key in keys]
            if own:
                inputs += own[number]
            layer[name, number] = Task((name, number), _on_batch, function, sent.ref(), first_row, len(keys), *inputs)

        graph = self.graph if upstream is None else HighLevelGraph.merge(self.graph, upstream)
        graph = with_layer(graph, str(sent.key), {sent.key: sent})
        return with_layer(graph, name, layer), list(layer), sent.ref()


@dataclass(frozen=True, kw_only=True)
class LazyTable(Table):
    """A table whose rows only tasks ever read. Its own columns hold the example rows."""

    partitions: Partitions

    @classmethod
    def of(cls, examples: Table, partitions: Partitions) -> "LazyTable":
        return cls(**_fields_of(examples), partitions=partitions)

    def in_memory(self) -> Table:
        return Table(**_fields_of(self))

    def apply(self, step: Step) -> "LazyTable":
        with collected_warnings():  # the batches give them, knowing all rows
            examples = step(self.in_memory())
        return LazyTable.of(examples, self.partitions.then(step))

    def collect(self, function: Callable[[Table], T]) -> list[T]:
        return self.partitions.collect(function)

    def take(self, index: np.ndarray) -> Table:
        raise AssertionError("only a step may change a lazy table")

    def assign(self, **columns: np.ndarray) -> Table:
        raise AssertionError("only a step may change a lazy table")


def _fields_of(table: Table) -> dict[str, Any]:
    return {each.name: getattr(table, each.name) for each in fields(Table)}


def from_dask(frame: Any, ship: Ship) -> LazyTable:
    """Read a Dask DataFrame once, for its size and its example rows, and return the lazy table that stands for it."""
    graph, keys = _graph_of(frame)
    surveys = _surveys(graph, keys)
    whole = examples.joined(surveys, vars(frame).get("attrs", {}))

    batches, first_rows = _batches(keys, [each.size for each in surveys])
    partitions = Partitions(graph, batches, first_rows, Reader(whole), ship, Warnings())
    table = replace(
        from_frame(whole.examples),
        examples=len(whole.rows),
        row_numbers=whole.rows,
        thinned=whole.thinned,
        poll=Poll(),
    )
    return LazyTable.of(table, partitions)


def _graph_of(frame: Any) -> tuple[HighLevelGraph, list[Any]]:
    """Return the optimised graph of a Dask DataFrame, and the keys of its partitions."""
    parts = frame.to_delayed()
    keys = [part.key for part in parts]
    # Some of Dask's aliases lack their own key, and a further optimisation would then lose them.
    tasks = {key: Alias(key, task.target) if isinstance(task, Alias) else task for key, task in parts[0].dask.items()}
    return HighLevelGraph.from_collections(keys[0][0], tasks), keys


def _surveys(graph: HighLevelGraph, keys: Sequence[Key]) -> list[Survey]:
    """Compute the survey of each partition."""
    name = f"survey-{uuid.uuid4().hex}"
    layer: dict[Key, Task] = {}
    for number, key in enumerate(keys):
        layer[name, number] = Task((name, number), examples.survey, TaskRef(key))
    layer[name] = Task(name, _listed, *map(TaskRef, layer))
    return Delayed(name, with_layer(graph, name, layer)).compute()  # type: ignore[no-any-return]


def as_dask(graph: HighLevelGraph, keys: Sequence[Any], like: pd.DataFrame) -> Any:
    """Return the Dask DataFrame whose partitions are the results of these keys."""
    import dask.dataframe as dd

    with dask.config.set({"dataframe.convert-string": False}):  # it would turn lists and dates into text too
        return dd.from_delayed([Delayed(key, graph, layer=key[0]) for key in keys], meta=like.iloc[:0])


def _batches(keys: list[Key], sizes: list[int]) -> tuple[list[list[Key]], list[int]]:
    """Join small partitions, since the tasks of a shuffle grow with the square of their number."""
    batches = [[keys[0]]]
    first_rows = [0]
    row = sizes[0]
    most = setting("rows-per-task")
    for key, size in zip(keys[1:], sizes[1:]):
        held = row - first_rows[-1]
        if size and held and held + size > most:
            batches.append([])
            first_rows.append(row)
        batches[-1].append(key)
        row += size
    return batches, first_rows


def _on_batch(function: Callable[..., Any], sent: Sealed, first_row: int, count: int, *inputs: Any) -> Any:
    """Read a batch from the first `count` inputs, and call a function on it. Any other inputs are passed on."""
    reader, shared = sent.contents
    with collected_warnings() as messages:
        result = function(reader.read(first_row, inputs[:count]), shared, *inputs[count:])
    # Other passes repeat what an inspection has warned of already.
    return result._replace(warnings=messages) if isinstance(result, _Outcome) else result


def _call(batch: TableBatch, function: Callable[..., Any], *own: Any) -> Any:
    return function(batch, *own)


def _inspect(batch: TableBatch, function: Callable[[Table], Any]) -> _Outcome:
    assert batch.table.poll
    return _Outcome(function(batch.table), batch.table.poll.votes, [])


def _merge(merge: Sealed, *outcomes: _Outcome) -> tuple[Any, list[Any], list[str]]:
    results, votes, messages = zip(*outcomes)
    return merge.contents(list(results)), list(votes), list(dict.fromkeys(chain(*messages)))


def _listed(*values: Any) -> list[Any]:
    return list(values)
