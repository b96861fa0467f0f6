"""One task that does a trigger's work for all observations, where no single block can.

Its result is columns of the table, which `forward`, the trigger of the runs that follow, turns back into transitions.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from ..compiler.identity import fingerprint
from ..compiler.table import Table
from ..kernels.records import Fields, Lazy

Trigger = Callable[[Lazy, Lazy], dict[str, Any]]
Serial = Callable[..., dict[str, Any]]
"""Given all that the trigger returned and the sampled state, it returns the transitions."""

_FIELD, _DROP = "_field ", "_drop "


def pending_columns(trigger: Trigger, serial: Serial | None, table: Table, samples: Sequence[Delayed]) -> Delayed:
    step, keys = partial(_columns, trigger=trigger, serial=serial), [each.key for each in samples]
    key = "observation-space-" + fingerprint((step, table.fields, table.rows, keys))
    given = {name: values.copy() for name, values in table.fields.items()}
    task = Task(key, step, given, table.rows, *map(TaskRef, keys))
    return Delayed(key, HighLevelGraph.from_collections(key, {key: task}, cast(Any, samples)))


def _columns(given: Fields, rows: np.ndarray, *samples: Fields, trigger: Trigger, serial: Serial | None) -> Fields:
    """The fields of every transition and the reasons to drop it, by input row."""
    state = as_batch(*samples)
    fields = trigger(state, as_batch(given))
    fields = serial(fields, state) if serial else fields
    drop = fields.pop("drop")
    columns = {_FIELD + name: values for name, values in fields.items()}
    columns |= {_DROP + reason: mask for reason, mask in drop.items()}
    return {name: _by_row(values, rows) for name, values in columns.items()}


def _by_row(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    column = np.zeros((rows.max(initial=-1) + 1, *values.shape[1:]), values.dtype)
    column[rows] = values
    return column


def forward(state: Lazy, obs: Lazy) -> dict[str, Any]:
    def under(prefix: str) -> Fields:
        return {name.removeprefix(prefix): obs[name] for name in dir(obs) if name.startswith(prefix)}

    return {**under(_FIELD), "drop": under(_DROP)}


def as_batch(*parts: Mapping[str, np.ndarray]) -> Lazy:
    """Columns, or the samples of several grids, as one argument of a batched function."""
    columns = {name: values for part in parts for name, values in part.items()}
    return Lazy(columns, columns.__getitem__)
