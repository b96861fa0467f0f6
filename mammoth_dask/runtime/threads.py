"""Setting the order of work on Dask's local schedulers, which read no priorities.

They run whatever has just become ready, and otherwise the next task of a list made at the start. Sorting the loaders in
that list is therefore enough to sweep in order, and so to bound memory. A serial step makes a whole pass ready at once,
so the list is sorted again after it.

While such a scheduler runs, the memory of per-point transitions is also kept for reuse.
"""

from collections.abc import Mapping
from typing import Any

from dask.callbacks import Callback

from ..graph.nodes import Node
from ..memory import slabs
from ..warning import warn

_RANKS = "mammoth-ranks"
_FIRST = -1
"""The rank of a task that goes before every block."""
_ASSUMED = {"ready": list, "dependencies": Mapping}

_has_warned = False


def _start(graph: dict[Any, Any], state: dict[str, Any]) -> None:
    """Give each loader the rank of the first of our tasks that needs it, and sort the loaders by that."""
    labels = {key: task.args[0] for key, task in graph.items() if type(task) is Node}
    if not labels or not _is_as_assumed(state):
        return

    ranks: dict[Any, int] = {}
    for key, label in sorted(labels.items(), key=lambda item: item[1].rank):
        rank = _FIRST if label.role == "serial" else label.rank
        stack = [key]
        while stack:
            needed = stack.pop()
            ranks.setdefault(needed, rank)
            upstream = state["dependencies"].get(needed, ())
            stack += [each for each in upstream if each not in ranks and each not in labels]

    state[_RANKS] = ranks
    slabs.hold()
    _sort(state)


def _is_as_assumed(state: dict[str, Any]) -> bool:
    """Return whether the scheduler's state has the two entries that are used here. Warn, once, if it has not."""
    global _has_warned
    missing = [name for name, kind in _ASSUMED.items() if not isinstance(state.get(name), kind)]
    if missing and not _has_warned:
        _has_warned = True
        warn(
            f"this version of Dask lacks the local scheduler's {' and '.join(missing)}, or has changed it. Results "
            "are the same, but blocks are taken in Dask's own order, which needs more memory"
        )
    return not missing


def _sort_after_serial(key: Any, result: Any, graph: dict[Any, Any], state: dict[str, Any], thread: Any) -> None:
    task = graph.get(key)
    if type(task) is Node and task.args[0].role == "serial" and _RANKS in state:
        _sort(state)


def _sort(state: dict[str, Any]) -> None:
    ranks = state[_RANKS]
    state["ready"].sort(key=lambda key: -ranks.get(key, _FIRST))  # it is taken from the end


def _finish(graph: dict[Any, Any], state: dict[str, Any], failed: bool) -> None:
    if _RANKS in state:
        slabs.release()


_CALLBACK = Callback(start_state=_start, posttask=_sort_after_serial, finish=_finish)


def install() -> None:
    """Register the callback that orders the work. It leaves a graph without our tasks as it is."""
    _CALLBACK.register()
