"""Loading a lazy state a second time, after a serial step.

Dask computes each key once and holds it until its last use, so the second load is a copy of the state's graph under
other keys. Its first tasks wait for a gate, or they would all run while the serial step does.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import dask.array as da
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize
from dask.typing import Key

from ..dask_tools.tuples import as_tasks
from ..functions.arguments import Fields
from ..memory.hashing import digest_of
from ..planning.schedule import GridPlan
from .loading import Loaded
from .nodes import Node
from .tasks import Label

_FEW_BLOCKS = 16
"""A front holds most of so few blocks anyway."""
_once = ContextVar("once", default=False)


@contextmanager
def loading_once() -> Iterator[None]:
    """Calls made within this hold the state through a serial step, and never compute it twice."""
    token = _once.set(True)
    try:
        yield
    finally:
        _once.reset(token)


def pays(plan: GridPlan, loaded: Loaded) -> bool:
    """Tell whether to load a state twice: not if it is in memory or on the workers, or comes from annotated tasks."""
    return not loaded.in_memory and is_worth_a_gate(loaded.graph, len(plan.blocks))


def is_worth_a_gate(graph: HighLevelGraph, blocks: int) -> bool:
    """Tell whether a graph that loads so many blocks can be copied behind a gate, and would then hold fewer."""
    if _once.get() or blocks <= _FEW_BLOCKS:
        return False
    for layer in graph.layers.values():
        if layer.annotations:
            return False
        if layer.is_materialized() and any(isinstance(task, Node | TaskRef) for task in layer.values()):
            return False
    return True


def digest(label: Label | None, state: Fields, names: Sequence[str]) -> int:
    return digest_of(state[name] for name in names)


def gate(label: Label, stepped: Any, blocks: Sequence[int], *digests: int) -> dict[int, int]:
    """Wait for the serial step, and return the digest of each block that was sampled."""
    return dict(zip(blocks, digests))


def after(opened: TaskRef, loaded: Loaded, sampled: Sequence[str]) -> tuple[Loaded, dict[Key, Any]]:
    """Return a copy of a load that waits for a gate, and the one layer that holds all of its tasks."""
    token = tokenize(loaded.name, opened.key)
    layer = behind(opened, loaded.graph, loaded.keys, token)

    name = f"load-{token}"
    copied = loaded._replace(keys=[_renamed(key, token) for key in loaded.keys])
    keys = [(name, *key[1:]) for key in loaded.keys]
    for block, key in enumerate(keys):
        layer[key] = Task(key, _unchanged, opened, block, tuple(sampled), copied.state(block))
    return loaded._replace(graph=HighLevelGraph({}, {}), name=name, keys=keys, only=None), layer


def behind(opened: TaskRef, graph: HighLevelGraph, keys: list[Any], token: str) -> dict[Key, Any]:
    """Copy the tasks that make some keys, so that they wait for a gate. Each name gets `token` at its end."""
    tasks = as_tasks(dict(da.optimize(graph, keys)))
    renamed: dict[Any, Any] = {key: _renamed(key, token) for key in tasks}

    layer = {}
    for key, task in tasks.items():
        new = renamed[key]
        if task.dependencies & renamed.keys():
            layer[new] = task.substitute(renamed, key=new)
        else:
            layer[new] = Task(new, _second, opened, task)
    return layer


def _renamed(key: Key, token: str) -> Any:
    if isinstance(key, tuple):
        return (f"{key[0]}-{token}", *key[1:])
    return f"{key}-{token}"


def _second(opened: Any, value: Any) -> Any:
    return value


def _unchanged(digests: Mapping[int, int], block: int, sampled: Sequence[str], state: Fields) -> Fields:
    if block in digests and digests[block] != digest(None, state, sampled):
        raise ValueError(
            f"the lazy state is computed twice, so that it need not be held in memory, and some of {list(sampled)} "
            f"had other values the second time. If it draws random numbers, seed them, or pass ds.persist()"
        )
    return state
