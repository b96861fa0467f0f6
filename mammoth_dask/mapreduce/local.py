"""Iterations without a cluster."""

from collections.abc import Callable
from typing import Any

from dask.system import CPU_COUNT

from .cache import entries_for
from .graph import MAX_REDUCERS, iteration_graph
from .loading import LoadedPart, loading_graph, part_key
from .parts import Part
from .steps import Instructions, Reduced

HERE = "local"


class LocalRunner:
    """Keeps the parts in this process, and runs the tasks with one of Dask's local schedulers."""

    def __init__(self, get: Callable[..., Any], parts: list[Part]) -> None:
        self.get = get
        self.parts = parts
        self.entries = entries_for(parts, HERE, copies=False)

    def run(self, job: Instructions) -> list[Reduced]:
        self._load()
        held = [entry.held for entry in self.entries]
        graph = iteration_graph([lambda: job], held, [HERE] * len(held), [HERE] * min(CPU_COUNT, MAX_REDUCERS), {})
        return list(self.get(graph.tasks, graph.reduces))

    def _load(self) -> None:
        missing = [(part, entry) for part, entry in zip(self.parts, self.entries) if entry.held is None]
        lazy = {part_key(): (part, entry) for part, entry in missing if part.lazy}
        if lazy:
            graph = loading_graph({key: part.source for key, (part, _) in lazy.items()})
            for (_, entry), loaded in zip(lazy.values(), self.get(graph, list(lazy))):
                entry.held = loaded
        for part, entry in missing:
            if not part.lazy:
                entry.held = LoadedPart(part.source)
