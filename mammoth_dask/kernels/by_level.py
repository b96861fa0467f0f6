"""Sample the levels around each observation one by one, for a method that changes them before they are blended."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..geometry.locate import Location
from ..geometry.unlocked import cached_property
from .state import Prefixed, Sampler, Samplers

VALUES_OF = "_values by level of "
"""In a trigger's `state`, this and a variable's name give its samples, with an axis of levels after the first."""
LEVELS_OF = "_levels of "
"""The same for the indices of those levels."""
WEIGHTS_OF = "_weights by level of "
"""The same for their weights. Where members have their own levels, a last axis has those of each."""

Offered = Samplers | Prefixed
OfferedAt = Callable[[Sequence[Location]], Offered]
"""Given a location on each grid, it returns the samplers of those places."""


def with_levels(ordinary: Offered, samplers: Sequence[Sampler], offered_at: OfferedAt) -> Offered:
    """Add to the `ordinary` samples those of each level, if any variable asks. `samplers` has one for each grid."""
    if all(variable.by_level is None for sampler in samplers for variable in sampler.variables.values()):
        return ordinary
    return _ByLevel(ordinary, samplers, offered_at)


class _ByLevel(Samplers):
    def __init__(self, ordinary: Offered, samplers: Sequence[Sampler], offered_at: OfferedAt) -> None:
        self.ordinary = ordinary
        self.offered_at = offered_at
        self.locations = [sampler.location for sampler in samplers]
        self.grids = {}
        self.dims = {}
        for grid, sampler in enumerate(samplers):
            for name, variable in sampler.variables.items():
                if variable.by_level is not None:
                    self.grids[name] = grid
                    self.dims[grid] = variable.by_level
        prefixed = (prefix + name for name in self.grids for prefix in (VALUES_OF, LEVELS_OF, WEIGHTS_OF))
        self.names = (*ordinary.names, *prefixed)

    @cached_property
    def _levels(self) -> dict[int, list[tuple[np.ndarray, np.ndarray]]]:
        """For each grid, the levels that are interpolated from, and their weights."""
        upright = {grid: replace(self.locations[grid], vertical=dim) for grid, dim in self.dims.items()}
        return {grid: list(location.levels(by_member=True)) for grid, location in upright.items()}

    @cached_property
    def _pinned(self) -> list[Offered]:
        """For each of those levels in turn, the samplers that read it alone."""
        pinned = []
        for step in range(max(map(len, self._levels.values()))):
            locations = list(self.locations)
            for grid, levels in self._levels.items():
                level, _ = levels[min(step, len(levels) - 1)]
                locations[grid] = _on_level(locations[grid], self.dims[grid], level)
            pinned.append(self.offered_at(locations))
        return pinned

    def sample(self, name: str, rows: slice) -> np.ndarray:
        for prefix in (VALUES_OF, LEVELS_OF, WEIGHTS_OF):
            if name.startswith(prefix):
                return np.stack(self._by_level(prefix, name.removeprefix(prefix), rows), axis=1)
        return self.ordinary.sample(name, rows)

    def _by_level(self, prefix: str, name: str, rows: slice) -> list[np.ndarray]:
        levels = self._levels[self.grids[name]]
        if prefix == LEVELS_OF:
            return [level[rows] for level, _ in levels]
        if prefix == WEIGHTS_OF:
            return [weights[rows] for _, weights in levels]
        return [samplers.sample(name, rows) for samplers in self._pinned[: len(levels)]]


def _on_level(location: Location, dim: int, level: np.ndarray) -> Location:
    """Move each observation to one level. One that lies outside the levels stays outside."""
    moved = replace(location, by_member=None).map(np.copy)
    moved.lower[dim] = level
    moved.upper[dim] = level
    moved.fraction[dim] *= 0
    return moved
