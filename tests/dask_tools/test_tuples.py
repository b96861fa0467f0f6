from operator import add
from typing import NamedTuple

import dask
from dask.task_spec import GraphNode, Task, TaskRef

from mammoth_dask.dask_tools.tuples import as_tasks


class Pair(NamedTuple):
    first: int
    second: int


GRAPH = {
    "one": 1,
    ("two", 0): (add, "one", "one"),
    "alias": ("two", 0),
    "nested": (sum, [(add, "one", 5), ("two", 0), 10]),
    "containers": (repr, (["one"], {"one"}, Pair("one", ("two", 0)), (["no key"], "text"))),
    "dictionary": (repr, {"bare": "one", "reference": TaskRef("one"), "task": Task(None, add, 2, TaskRef("one"))}),
    "list": ["one", "alias"],
    "modern": Task("modern", add, TaskRef("alias"), 1),
}


def test_a_converted_graph_gives_what_dask_makes_of_the_original():
    converted = as_tasks(GRAPH)
    assert all(isinstance(task, GraphNode) and task.key == key for key, task in converted.items())
    assert dask.get(converted, list(GRAPH)) == dask.get(GRAPH, list(GRAPH))
    assert converted["nested"].dependencies == {"one", ("two", 0)}


def test_a_future_is_left_to_the_scheduler():
    converted = as_tasks({"held": TaskRef("held"), "next": (abs, "held"), "other": (abs, TaskRef("elsewhere"))})
    assert {key: task.dependencies for key, task in converted.items()} == {"next": {"held"}, "other": {"elsewhere"}}
