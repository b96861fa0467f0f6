"""The plan: the schedules of a call, as users see them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from dask.utils import format_bytes

from ..display import as_html, as_text, by_reason, pyplot
from ..grids.layout import Layout
from .budget import Budget
from .schedule import InMemory, Schedule


class Plan:
    """What a call would do. Print it, show it in a notebook, or call `plot`.

    If the call has several grids, the dimensions and the blocks are those of the first one that it samples.

    Attributes
    ----------
    variables : tuple of str
        The variables that can change.
    spatial, layers, ride_along : tuple of str
        The dimensions of each kind.
    coordinates : dict
        What each coordinate that is used is taken to mean, and why.
    account : dict
        What becomes of each column of times or levels, each dimension, and each variable that has members.
    blocks : dict
        The size of a block along each dimension that is cut.
    observations_per_block : numpy.ndarray
        With one axis for each of those dimensions.
    dropped : dict
        The observations that are already known not to be used, by reason.
    pairs : int
        An estimate of the pairs of an observation and a point that it covers.
    tasks : int
        Triggers and aggregates.
    memory : int
        The expected peak in bytes, over all workers together, when the result is streamed to a store.
    """

    def __init__(
        self,
        schedules: Sequence[Schedule],
        account: Mapping[str, str],
        is_serial: bool = False,
        parameters: Sequence[str] = (),
        has_grid: bool = True,
    ) -> None:
        first = schedules[0]
        layout = first.home.layout
        home_budget = Budget(first, first.home)
        budgets = [Budget(schedule, plan) for schedule in schedules for plan in schedule.grids]
        for budget in budgets:
            budget.check_limits()
        if is_serial:
            for schedule in schedules:
                Budget(schedule, schedule.home).check_serial()

        self.variables = (*_writable(budgets), *parameters)
        self.spatial = layout.spatial if has_grid else ()
        self.layers = tuple(layer.dim for layer in layout.layers)
        self.ride_along = layout.extra_dims()
        self.coordinates = _meanings(layout, has_grid)
        self.account = dict(account)
        self.blocks = home_budget.block_sizes if has_grid else {}
        self.observations_per_block = _rows_by_block(schedules)
        self.dropped = dict(sum((each.census.dropped for each in schedules), Counter[str]()))
        self.pairs = sum(budget.pairs for budget in budgets)
        triggers = sum(len(each.census.triggered) for each in schedules)
        self.tasks = triggers + sum(budget.plan.reached for budget in budgets)
        self.memory = sum(budget.memory for budget in budgets)

        self._observations = sum(each.census.rows for each in schedules)
        self._sizes = dict(layout.ds.sizes)
        self._machine = first.machine
        self._block_bytes = home_budget.block_bytes
        self._chunks = dict(zip(layout.dims, first.home.blocks.chunks))
        could_be_too_large = is_serial or not isinstance(first.rows, InMemory)
        self._serial_bytes = home_budget.serial_bytes if could_be_too_large else None

    def _rows(self) -> dict[str, str]:
        counts = self.observations_per_block
        sizes = ", ".join(f"{dim}: {size:,}" for dim, size in self.blocks.items())
        per_block = f"per block, median {np.median(counts):,.0f} and most {counts.max():,}"
        blocks = f"{counts.size:,} of ({sizes}), {format_bytes(self._block_bytes)} each"
        if not self.blocks:
            blocks = f"{counts.size:,}, which share out the rows, since the state has no grid"
        memory = f"{format_bytes(self.memory)} of {format_bytes(int(self._machine.memory))}"
        if self.memory > self._machine.memory:
            memory += "; more than fits, so choose smaller chunks or more workers"

        rows = {
            "variables": ", ".join(self.variables) or "none",
            "spatial": self._sized(self.spatial),
            "layers": self._sized(self.layers),
            "ride along": self._sized(self.ride_along),
            **{f"coordinate {name}": meaning for name, meaning in self.coordinates.items()},
            **self.account,
            "blocks": blocks,
            "observations": f"{self._observations:,}; {per_block}",
            "dropped": by_reason(self.dropped),
            "pairs": f"about {self.pairs:,}, of an observation and a point that it covers",
            "tasks": f"{self.tasks:,} triggers and aggregates, on {self._machine.threads:,} threads",
            "expected memory": memory,
        }
        if self._serial_bytes is not None:
            rows["serial step"] = self._serial_step(self._serial_bytes)
        return rows

    def _sized(self, dims: Sequence[str]) -> str:
        return ", ".join(f"{dim}: {self._sizes[dim]:,}" for dim in dims) or "none"

    def _serial_step(self, size: int) -> str:
        verdict = "which a worker can hold"
        if size > self._machine.worker_memory:
            verdict = "more than a worker has, so they would be refused"
        return f"md.ensrf and buddy= hold all rows in one task: about {format_bytes(size)}, {verdict}"

    def __repr__(self) -> str:
        return as_text("Plan", self._rows())

    def _repr_html_(self) -> str:
        return as_html("Plan", self._rows())

    def plot(self, ax: Any = None) -> Any:
        """Draw the observations per block, summed over layers, and return the matplotlib axes."""
        if not self.blocks:
            raise ValueError("the state has only parameters, and so no grid to draw: print the plan instead")
        shown = [dim for dim in self.blocks if dim in self.spatial][-2:]
        summed = tuple(axis for axis, dim in enumerate(self.blocks) if dim not in shown)
        counts = self.observations_per_block.sum(axis=summed)
        edges = [np.cumsum([0, *self._chunks[dim]]) for dim in shown]
        is_map = len(shown) > 1

        if ax is None:
            _, ax = pyplot().subplots(layout="constrained")
        mesh = ax.pcolormesh(edges[-1], edges[0] if is_map else [0, 1], np.atleast_2d(counts), vmin=0)
        if max(counts.shape) <= 30:  # more outlines would hide the colours
            mesh.set(edgecolor="white", linewidth=0.3)
        ax.figure.colorbar(mesh, ax=ax, label="observations per block")
        ax.set_xlabel(f"{shown[-1]} (index)")
        if is_map:
            ax.set_ylabel(f"{shown[0]} (index)")
        else:
            ax.set_yticks([])
        return ax


def _writable(budgets: Sequence[Budget]) -> tuple[str, ...]:
    names = []
    for budget in budgets:
        names += [name for name, variable in budget.plan.layout.variables.items() if variable.writable]
    return tuple(dict.fromkeys(names))


def _rows_by_block(schedules: Sequence[Schedule]) -> np.ndarray:
    """Add up the observations of all runs that have the first one's blocks."""
    blocks = schedules[0].home.blocks
    counts = [each.census.counts for each in schedules if each.home.blocks == blocks]
    return np.sum(counts, axis=0).reshape(blocks.shape)


def _meanings(layout: Layout, has_grid: bool) -> dict[str, str]:
    found = {each.name: each.reason for each in layout.frame.axes if has_grid}
    surfaces = [each.surface for each in layout.variables.values() if each.surface]
    if surfaces:
        axis, level = surfaces[0]
        found[layout.frame.axes[-1].name] += f"; the surface is at index {level} of {layout.dims[axis]}"
    if layout.grid.faces is not None:
        found[layout.dims[layout.grid.faces]] = "faces, since the positions along it lie side by side"
    for layer in layout.layers:
        found[layer.dim] = f"layers, since the observations have the column {layer.column}"
    for dim, reason in layout.meaning.members.items():
        found[dim] = f"members, {reason}"
    return found
