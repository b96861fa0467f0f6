"""A latitude or a longitude, and the pair of them that gives a variable's position."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr

from .angles import Clue, in_degrees, without_fills
from .projection import Projection

_MAIN = r"(nav_|geo|x)?\*s?(_(t|rho))?|t\*|\*t"
"""Matches the `stem` of the coordinates that lie at the centres of the cells."""


class OnMap(NamedTuple):
    """The map from whose axes a latitude and a longitude were computed. Observations may give its y and x instead."""

    projection: Projection
    unit: str | None
    y_columns: tuple[str, ...]
    x_columns: tuple[str, ...]

    def positions(self, y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the latitudes and longitudes of points that are given in the map's `unit`."""
        return self.projection.inverse(y, x, self.unit)


@dataclass(frozen=True, eq=False)
class Angle:
    """A variable that may be a latitude or a longitude."""

    name: str
    values: xr.Variable
    unit: str | None
    clue: Clue
    rotated: bool
    stem: str
    """Its name with a star in place of "lat" or "lon". `lat_u` and `lon_u` have the same stem, so they are a pair."""
    computed: str = ""
    """If the dataset does not hold it, how it was computed, in words for the plan."""
    on_map: OnMap | None = None

    @cached_property
    def degrees(self) -> xr.Variable:
        values = in_degrees(without_fills(self.values.values), self.unit, f"the coordinate {self.name!r}")
        return xr.Variable(self.values.dims, values)


class Place(NamedTuple):
    """The latitude and longitude of a variable, and the `reason` for choosing them.

    `doubt` is the message of an error, which the caller raises if it uses this place.
    """

    latitude: Angle
    longitude: Angle
    reason: str = ""
    doubt: str = ""

    @property
    def angles(self) -> tuple[Angle, Angle]:
        return self.latitude, self.longitude

    @property
    def dims(self) -> set[Hashable]:
        return {*self.latitude.values.dims, *self.longitude.values.dims}

    @property
    def is_separable(self) -> bool:
        """Whether latitude and longitude each have one dimension of their own, as on a regular grid."""
        return self.latitude.values.ndim == self.longitude.values.ndim == 1 and len(self.dims) == 2

    @property
    def is_main(self) -> bool:
        """Whether they are named like the positions of the cells' centres."""
        return bool(re.fullmatch(_MAIN, self.latitude.stem))

    @property
    def names(self) -> str:
        return f"{self.longitude.name} {self.latitude.name}"


def agree(first: Sequence[Angle], second: Sequence[Angle]) -> bool:
    """Return whether two lists of angles give the same positions, to within the rounding of float32."""
    for one, other in zip(first, second):
        gaps = (one.degrees - other.degrees).values
        if (abs((gaps + 180) % 360 - 180) > 1e-4).any():
            return False
    return True
