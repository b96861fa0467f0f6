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

    client = None

    def __init__(self, get: Callable[..., Any], parts: list[Part]) -> None:
        self.get = get
        self.parts = parts
        self.entries = entries_for(parts, HERE, copies=False)

    def run(self, job: Instructions) -> list[Reduced]:
        """Run one iteration, and return each reducer's output."""
        self._load()
        graph = iteration_graph(
            job=[lambda: job],
            parts=[entry.held for entry in self.entries],
            hosts=[HERE] * len(self.entries),
            reducers=[HERE] * min(CPU_COUNT, MAX_REDUCERS),
            mapped={},
        )
        return list(self.get(graph.tasks, graph.reduces))

    def _load(self) -> None:
        """Fill the entries that hold nothing."""
        loaders = {}
        entries = []
        for part, entry in zip(self.parts, self.entries):
            if entry.held is not None:
                continue
            if part.lazy:
                loaders[part_key()] = part.source
                entries.append(entry)
            else:
                entry.held = LoadedPart(part.source)

        if loaders:
            loaded = self.get(loading_graph(loaders), list(loaders))
            for entry, held in zip(entries, loaded):
                entry.held = held
