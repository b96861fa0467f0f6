"""The plan: a schedule as users see it."""

from typing import Any

import numpy as np
from dask.utils import format_bytes

from ..display import as_html, as_text, by_reason, pyplot
from ..grids.layout import Layout
from .budget import Budget
from .schedule import InMemory, Schedule


class Plan:
    """What a run would do. Print it, show it in a notebook, or call `plot`.

    Attributes
    ----------
    spatial, layers, ride_along : tuple of str
        The dimensions of each kind.
    coordinates : dict
        What each coordinate that is used is taken to mean, and why.
    blocks : dict
        The size of a block along each dimension that is cut.
    observations_per_block : numpy.ndarray
        With one axis for each of those dimensions.
    dropped : dict
        The observations that are already known not to be used, by reason.
    tasks : int
        Triggers and aggregates.
    memory : int
        The expected peak in bytes, over all workers together, when the result is streamed to a store.
    """

    def __init__(self, schedule: Schedule) -> None:
        layout = schedule.home.layout
        blocks = schedule.home.blocks
        budget = Budget(schedule, schedule.home)
        budget.check_limits()
        self.variables = tuple(layout.variables)
        self.spatial = layout.spatial
        self.ride_along = layout.extra_dims()
        self.layers = tuple(layer.dim for layer in layout.layers)
        self.coordinates = _meanings(layout)
        self.blocks = dict(zip(layout.dims, map(max, blocks.chunks)))
        self.observations_per_block = schedule.census.counts.reshape(blocks.shape)
        self.dropped: dict[str, int] = dict(schedule.census.dropped)
        self.tasks = len(schedule.census.triggered) + len(np.unique(schedule.home.halos.target))
        self.memory = budget.memory
        self._serial_bytes = None if isinstance(schedule.rows, InMemory) else budget.serial_bytes
        self._sizes = dict(layout.ds.sizes)
        self._machine = schedule.machine
        self._block_bytes = budget.block_bytes
        self._chunks = dict(zip(layout.dims, blocks.chunks))

    def _rows(self) -> dict[str, str]:
        def sized(dims: tuple[str, ...]) -> str:
            return ", ".join(f"{dim}: {self._sizes[dim]:,}" for dim in dims) or "none"

        counts = self.observations_per_block
        sizes = ", ".join(f"{dim}: {size:,}" for dim, size in self.blocks.items())
        spills = "; more than fits, so choose smaller chunks or more workers" * (self.memory > self._machine.memory)
        return {
            "variables": ", ".join(self.variables) or "none",
            "spatial": sized(self.spatial),
            "layers": sized(self.layers),
            "ride along": sized(self.ride_along),
            **{f"coordinate {name}": meaning for name, meaning in self.coordinates.items()},
            "blocks": f"{counts.size:,} of ({sizes}), {format_bytes(self._block_bytes)} each",
            "observations": f"{counts.sum():,}; per block, median {np.median(counts):,.0f} and most {counts.max():,}",
            "dropped": by_reason(self.dropped),
            "tasks": f"{self.tasks:,} triggers and aggregates, on {self._machine.threads:,} threads",
            "expected memory": f"{format_bytes(self.memory)} of {format_bytes(int(self._machine.memory))}{spills}",
        } | self._serial_row()

    def _serial_row(self) -> dict[str, str]:
        """Say what becomes of a lazy table in a method that must bring all of its rows together."""
        if self._serial_bytes is None:
            return {}
        is_too_much = self._serial_bytes > self._machine.worker_memory
        verdict = "more than a worker has, so they would be refused" if is_too_much else "which a worker can hold"
        size = format_bytes(self._serial_bytes)
        return {"serial step": f"md.ensrf and buddy= hold all rows in one task: about {size}, {verdict}"}

    def __repr__(self) -> str:
        return as_text("Plan", self._rows())

    def _repr_html_(self) -> str:
        return as_html("Plan", self._rows())

    def plot(self, ax: Any = None) -> Any:
        """Draw the observations per block, summed over layers, and return the matplotlib axes."""
        dims = list(self.blocks)
        shown = [dim for dim in dims if dim in self.spatial][-2:]
        counts = self.observations_per_block.sum(axis=tuple(i for i, dim in enumerate(dims) if dim not in shown))
        edges = [np.cumsum([0, *self._chunks[dim]]) for dim in shown]
        ax = ax or pyplot().subplots(layout="constrained")[1]
        mesh = ax.pcolormesh(edges[-1], edges[0] if len(shown) > 1 else [0, 1], np.atleast_2d(counts), vmin=0)
        if max(counts.shape) <= 30:  # more outlines would hide the colours
            mesh.set(edgecolor="white", linewidth=0.3)
        ax.figure.colorbar(mesh, ax=ax, label="observations per block")
        ax.set_xlabel(f"{shown[-1]} (index)")
        if len(shown) > 1:
            ax.set_ylabel(f"{shown[0]} (index)")
        else:
            ax.set_yticks([])
        return ax


def _meanings(layout: Layout) -> dict[str, str]:
    found = {axis.name: axis.reason for axis in layout.frame.axes}
    surface = next((each.surface for each in layout.variables.values() if each.surface), None)
    if surface:
        found[layout.frame.axes[-1].name] += f"; the surface is at index {surface[1]} of {layout.dims[surface[0]]}"
    if layout.grid.faces is not None:
        found[layout.dims[layout.grid.faces]] = "faces, since the positions along it lie side by side"
    found |= {each.dim: f"layers, since the observations have the column {each.column}" for each in layout.layers}
    return found | {dim: f"members, {reason}" for dim, reason in layout.meaning.members.items()}
