"""Set the order of work on Dask's local schedulers, which read no priorities.

They run whatever has just become ready, and otherwise the next task of a list made at the start. Sorting the loaders in
that list is therefore enough to sweep in order, and so to bound memory. A serial step makes a whole pass ready at once,
so the list is sorted again after it.

While such a scheduler runs, the memory of per-point transitions is also kept for reuse.
"""

from typing import Any

from dask.callbacks import Callback

from ..compiler.nodes import Node
from ..kernels import slabs

_RANKS = "mammoth-ranks"


def _start(graph: dict[Any, Any], state: dict[str, Any]) -> None:
    """Give each loader the rank of the first of our tasks that needs it, and sort the loaders by that."""
    ranks: dict[Any, int] = {}
    for rank, key in sorted(
        ((task.args[0].rank, key) for key, task in graph.items() if type(task) is Node), key=lambda node: node[0]
    ):
        stack = [key]
        while stack:
            ranks.setdefault(needed := stack.pop(), -1 if graph[key].args[0].role == "serial" else rank)
            upstream = state["dependencies"].get(needed, ())
            stack += [each for each in upstream if each not in ranks and type(graph.get(each)) is not Node]
    if ranks:
        state[_RANKS] = ranks
        slabs.hold()
        _sort(state)


def _sort_after_serial(key: Any, result: Any, graph: dict[Any, Any], state: dict[str, Any], thread: Any) -> None:
    if type(task := graph.get(key)) is Node and task.args[0].role == "serial" and _RANKS in state:
        _sort(state)


def _sort(state: dict[str, Any]) -> None:
    ranks = state[_RANKS]
    state["ready"].sort(key=lambda key: -ranks.get(key, -1))  # it is taken from the end


def _finish(graph: dict[Any, Any], state: dict[str, Any], failed: bool) -> None:
    if _RANKS in state:
        slabs.release()


_CALLBACK = Callback(start_state=_start, posttask=_sort_after_serial, finish=_finish)


def install() -> None:
    """A graph without our nodes is left as it is."""
    _CALLBACK.register()
