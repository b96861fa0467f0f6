"""Turning a graph in Dask's older notation, of tuples and bare keys, into one of task objects.

Dask documents both notations, but keeps its own conversion private.
"""

from collections.abc import Mapping
from typing import Any

from dask.task_spec import Alias, DataNode, GraphNode, Task, TaskRef
from dask.typing import Key


def as_tasks(graph: Mapping[Key, Any]) -> dict[Key, GraphNode]:
    """Return an equivalent graph in which every value is a task object."""
    tasks = {}
    for key, value in graph.items():
        task = _converted(key, value, graph)
        if not isinstance(task, GraphNode):
            task = DataNode(key, task)
        if not (isinstance(task, Alias) and task.target == key):  # a future that stands under its own key
            tasks[key] = task
    return tasks


def _converted(key: Any, value: Any, graph: Mapping[Key, Any]) -> Any:
    """Return a task object for anything that must be computed, and any other value as it is."""
    if isinstance(value, GraphNode):
        return value
    if isinstance(value, TaskRef):
        return Alias(value.key if key is None else key, value.key)
    if type(value) is tuple and value and callable(value[0]):
        return Task(key, value[0], *(_argument(each, graph) for each in value[1:]))
    if _is_key(value, graph):
        return Alias(value if key is None else key, value)
    if isinstance(value, list | tuple | set | frozenset):
        members = [_converted(None, each, graph) for each in value]
        if any(isinstance(each, GraphNode) for each in members):
            return Task(key, _collect, type(value), *members)
    return value


def _argument(value: Any, graph: Mapping[Key, Any]) -> Any:
    """Convert one argument of a call. In a dictionary, Dask resolves task objects and futures, but not bare keys."""
    if isinstance(value, dict):
        return Task(None, _as_dict, list(value), *value.values())
    return _converted(None, value, graph)


def _is_key(value: Any, graph: Mapping[Key, Any]) -> bool:
    try:
        return isinstance(value, int | float | str | tuple) and value in graph
    except TypeError:  # a tuple that cannot be hashed
        return False


def _collect(kind: Any, *members: Any) -> Any:
    is_named_tuple = hasattr(kind, "_fields")
    return kind(*members) if is_named_tuple else kind(members)


def _as_dict(names: list[Any], *values: Any) -> dict[Any, Any]:
    return dict(zip(names, values))
