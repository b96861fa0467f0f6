"""Transitions on their way from a trigger to the aggregates that they reach."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..functions.arguments import Fields
from ..functions.checks import check_alike, check_kinds
from ..geometry.boxes import candidates
from ..geometry.space import Space
from ..memory.moves import take
from ..memory.scattered import Column
from .work import cumulative

POINT_BITS = 32
"""A `target` is a block's number, shifted by this, plus the flat index of a point in that block."""


class Route(NamedTuple):
    """The names of the two entries of `Transitions.routes` that belong to one grid."""

    site: str = "site"
    leaving: str = "leaving"


@dataclass(frozen=True)
class Transitions:
    """A group of transitions: those of one batch of a trigger, or of one halo.

    `fields` are what the trigger returned. `routes` say where each transition goes, and `routes["row"]` is its
    observation's place in the input. A shared transition is stored once, with its observation's `site`. A per-point one
    has a `target`, a `distance` and a `scaled_distance`. Only those marked `leaving` can reach another block.
    """

    fields: Fields
    routes: Fields

    def __len__(self) -> int:
        return len(next(iter(self.routes.values())))

    def __sizeof__(self) -> int:
        return sum(values.nbytes for values in (*self.fields.values(), *self.routes.values()))

    @property
    def shared(self) -> bool:
        return "site" in self.routes

    def along(self, route: Route) -> "Transitions":
        """Keep only the routes to one grid, under their plain names. A halo's routes are already like that."""
        if not self.shared or route.leaving not in self.routes:
            return self
        routes = self.routes
        return Transitions(
            self.fields, {"row": routes["row"], "site": routes[route.site], "leaving": routes[route.leaving]}
        )

    def take(self, index: np.ndarray) -> "Transitions":
        fields, routes = ({k: take(v, index) for k, v in part.items()} for part in (self.fields, self.routes))
        return Transitions(fields, routes)


@dataclass(frozen=True)
class Region:
    """Some blocks, by number and by bounding box."""

    space: Space
    blocks: np.ndarray
    boxes: np.ndarray

    def reached_by(self, transitions: Transitions) -> np.ndarray:
        """Return the indices of the transitions, from another block, that reach the region."""
        leaving = np.flatnonzero(transitions.routes["leaving"])
        if not transitions.shared:
            wanted = np.zeros(self.blocks.max() + 2, bool)
            wanted[self.blocks] = True
            return leaving[wanted.take(transitions.routes["target"][leaving] >> POINT_BITS, mode="clip")]
        return leaving[self.covered_by(transitions.routes["site"].take(leaving, axis=0))]

    def covered_by(self, sites: np.ndarray) -> np.ndarray:
        """Return whether each site can reach the region."""
        reached = np.zeros(len(sites), bool)
        reached[candidates(self.space, self.boxes, sites).index] = True
        return reached


def halo(groups: Sequence[Transitions], region: Region) -> list[Transitions]:
    """Copy the transitions that reach a region into one group. Return no group if there are none."""
    reaching = [region.reached_by(group) for group in groups]
    if not any(map(len, reaching)):
        return []
    in_group = np.repeat(np.arange(len(groups)), list(map(len, reaching)))
    return [_picked(groups, in_group, np.concatenate(reaching))]


def _picked(groups: Sequence[Transitions], in_group: np.ndarray, rows: np.ndarray) -> Transitions:
    """Copy the given row of each given group into a new group."""

    def copied(parts: list[Fields]) -> Fields:
        return {name: Column.of([part[name] for part in parts]).at(in_group, rows)[:] for name in parts[0]}

    return Transitions(copied([each.fields for each in groups]), copied([each.routes for each in groups]))


def join(groups: Sequence[Transitions], wanted: Callable[[np.ndarray], np.ndarray] | None = None) -> Transitions:
    """Join groups of shared transitions into one, in input order. Each group must be in that order.

    A halo also holds transitions for other blocks. `wanted(sites)` may give the indices of those that are worth
    copying.
    """
    if len(groups) == 1:
        return groups[0]
    check_groups(groups)

    def end_to_end(route: str) -> np.ndarray:
        return np.concatenate([group.routes[route] for group in groups])

    sizes = np.array([len(group) for group in groups])
    input_rows = end_to_end("row")
    entries = wanted(end_to_end("site")) if wanted else np.arange(len(input_rows))
    entries = entries.take(np.argsort(input_rows.take(entries), kind="stable"))
    in_group = np.repeat(np.arange(len(groups)), sizes).take(entries)
    return _picked(groups, in_group, entries - cumulative(sizes).take(in_group))


def check_groups(groups: Sequence[Transitions]) -> None:
    """Check that all groups have the same fields, in the same shapes and kinds."""
    shapes = [{name: values.shape[1:] for name, values in group.fields.items()} for group in groups]
    for later in shapes[1:]:
        check_alike(later, shapes[0])
    for name in shapes[0] if len(groups) > 1 else ():
        check_kinds({group.fields[name].dtype for group in groups}, name)
