"""The coordinates that a radius spans."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import xarray as xr

from ..conventions.clock import Clock
from ..conventions.levels import Levels
from ..conventions.place import Angle, Place
from ..conventions.projection import Projection
from ..geometry.metric import ENDLESS, Ellipse
from ..observations.table import Table
from .radius import Cutoff


class Mapped(NamedTuple):
    """How a projection gives an axis from the rows' latitudes and longitudes."""

    projection: Projection
    letter: str
    """Whether the axis is the map's "x" or its "y"."""
    angles: tuple[str, str] | None
    """The table's columns of latitudes and longitudes, if it has them."""


@dataclass(frozen=True, kw_only=True)
class Spatial:
    """A coordinate that the radius spans."""

    name: str
    values: xr.Variable
    span: tuple[str, ...]
    """The dimensions that it is laid along."""
    cutoff: Cutoff
    """The entry of the radius that spans it."""
    radius: float
    """That entry's size in the unit of `values`, or on a sphere in its own."""
    columns: tuple[str, ...]
    """The names under which observations may give it."""
    reason: str
    """Why this coordinate was chosen, in words for the plan."""
    kind: str = "flat"  # or latitude, longitude, time, vertical
    log: bool = False
    period: float = math.inf
    angle: Angle | None = None
    levels: Levels | None = None
    mapped: Mapped | None = None
    clock: tuple[Clock, float] | None = None
    """For time: the clock, and how many of its seconds or numbers make one of the `values`."""

    @property
    def is_horizontal(self) -> bool:
        return self.kind not in ("vertical", "time")

    def column_in(self, table: Table) -> str | None:
        """Return the column that gives the rows' positions along this axis, if the table has one."""
        return table.find(*self.columns)


@dataclass(frozen=True)
class Frame:
    """All the coordinates that the radius spans for one variable. Time, and then the vertical, come last."""

    axes: tuple[Spatial, ...]
    radius: float
    """The leading entry of the radius. Distances are given in its unit."""
    sphere: float
    """The Earth's radius in that unit, or 0 in the plane."""
    place: Place | None
    has_horizontal: bool
    """Whether the radius has one horizontal entry, rather than an entry for each dimension."""
    ellipse: Ellipse | None = None
    has_cells: bool = False
    """Whether a row covers only the cell that holds it. Distances are then in km, or in the unit of x and y."""
    is_endless: bool = False
    """Whether no horizontal entry is finite. Distances are then horizontal, whatever the other entries."""

    @property
    def has_endless(self) -> bool:
        """Whether any entry is infinite."""
        is_a_band = self.ellipse is not None and max(self.ellipse) >= ENDLESS
        return is_a_band or any(axis.cutoff.is_endless for axis in self.axes)

    def counts(self, axis: Spatial) -> bool:
        """Tell whether an axis adds to the distance."""
        if self.is_endless:
            return axis.is_horizontal or axis is self.axes[0]
        return not axis.cutoff.is_endless

    @property
    def signature(self) -> tuple[tuple[str, tuple[str, ...]], ...]:
        """What two variables on the same grid have in common."""
        return tuple((axis.name, axis.span) for axis in self.axes)

    @property
    def dims(self) -> list[str]:
        return [dim for axis in self.axes for dim in axis.span]
