"""Answer questions about the coordinates of one dataset."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property

import numpy as np
import xarray as xr

from .angles import unit_vectors
from .clock import Clock, clock_of
from .dimensions import is_face_name, is_time_dim, members_of, named, staggered, twins
from .formulas import Formula
from .levels import Levels, Origin, Surface, Verticals
from .models import models_of
from .moving import Move
from .place import Place
from .projection import main_projection
from .sphere import Sphere


class Meaning:
    """What the coordinates of a dataset mean. Each answer is worked out on first use.

    `member` is the dimension of members, if the user named it. `is_layer(dim)` says whether the observations have a
    column for a dimension. `whole` names a time dimension along all of which every observation acts, as in a smoother.
    With `needs_north`, a map has latitudes and longitudes even if distances could be measured on it.
    """

    def __init__(
        self,
        ds: xr.Dataset,
        member: str | None,
        is_layer: Callable[[str], bool],
        whole: str | None = None,
        needs_north: bool = False,
    ) -> None:
        self.ds = ds
        self.models = models_of(ds)
        self.is_layer = is_layer
        self.whole = whole
        self._needs_north = needs_north

        self.members = members_of(ds)
        if member:
            self.members[member] = "by member="
        self.member = member or max(self.members, key=ds.sizes.__getitem__, default=None)

        self._verticals = Verticals(ds, self.models, members=self.members, member=self.member, whole=whole)
        self._move = cache(self._find_move)

    @cached_property
    def sphere(self) -> Sphere:
        return Sphere(self.ds, self.models, main_projection(self.ds), self._needs_north)

    @property
    def formulas(self) -> list[Formula]:
        """The ways in which the dataset or its model computes a vertical coordinate."""
        return self._verticals.formulas

    def span(self, values: xr.Variable, place: Place | None = None) -> tuple[str, ...]:
        """Return the horizontal dimensions of a latitude or a longitude.

        Time and members are left out: the positions of a moving nest have those dimensions too.
        """
        dims = [str(dim) for dim in values.dims]
        if len(dims) > 1:
            dims = [dim for dim in dims if dim not in self.members and not is_time_dim(self.ds, dim)] or dims
        if len(dims) > 2:
            dims = [dim for dim in dims if self.ds.sizes[dim] > 1 or dim in dims[-2:]]
        if len(dims) == 3 and place and (any(map(is_face_name, dims)) or self._has_faces(place, dims[0])):
            return tuple(dims)
        return tuple(dims[-2:])

    def _has_faces(self, place: Place, dim: str) -> bool:
        """Return whether the 2-D grids along `dim` lie beside each other, like a cube's faces, and are not stacked."""
        if self.is_layer(dim):
            return False
        latitudes = place.latitude.degrees.transpose(dim, ...).values
        longitudes = place.longitude.degrees.transpose(dim, ...).values
        vectors = unit_vectors(latitudes, longitudes).reshape(3, self.ds.sizes[dim], -1)

        centres = np.nanmean(vectors, axis=2, keepdims=True)
        reach = np.nanmean(np.linalg.norm(vectors - centres, axis=0))
        gaps = np.linalg.norm(np.diff(centres, axis=1), axis=0)
        return bool((gaps > reach).all())

    def spans(self, place: Place) -> tuple[str, ...]:
        """Return the horizontal dimensions of a latitude and a longitude together."""
        dims = self.span(place.latitude.values, place) + self.span(place.longitude.values, place)
        return tuple(dict.fromkeys(dims))

    def clocks(self, name: str) -> list[Clock]:
        """Return the time axes that a name can mean. "time" can mean any of them, and the longest comes first."""
        ds = self.ds
        if name in ds.dims or (name in ds.variables and ds.variables[name].ndim == 1):
            values = named(ds, name)
            can_be_time = name in ds.dims or values.dtype.kind in "MmOS"
            dims = values.dims[:1] if can_be_time else ()
        elif name in ("time", "valid_time"):
            dims = tuple(ds.dims)
        else:
            return []
        clocks = (clock_of(ds, str(dim)) for dim in dims if dim not in self.members)
        return sorted(filter(None, clocks), key=lambda clock: -clock.labels.size)

    def has(self, name: str) -> bool:
        """Return whether `radius` may use this name."""
        return self.is_own(name) or self._verticals.is_derived(name)

    def is_own(self, name: str) -> bool:
        """Return whether this is a dimension or a variable of the dataset, and not an alias or a formula's result."""
        return self._verticals.is_own(name)

    def is_vertical(self, name: str) -> bool:
        """Return whether a name that `radius` uses is vertical. Aliases and formulas always are."""
        return self._verticals.is_vertical(name)

    def doubt_about_levels(self, name: str) -> str:
        """Return the message of an error if a column of this name must not be matched to the coordinate, or else ""."""
        return self._verticals.doubt(name)

    def levels(self, name: str, dims: Sequence[Hashable], place: Place | None) -> Levels:
        """Return the vertical coordinate that `radius` names, at the points of a variable with these dimensions."""
        levels = self._verticals.find(name, dims)
        values = self.moved(levels.values, dims, place).to_base_variable()
        moved = levels._replace(values=values, columns=(name, *levels.columns))

        of_members = levels.of_members
        if of_members is None:
            return moved
        return moved._replace(of_members=lambda part: self.moved(of_members(part), dims, place))

    def origin_of_levels(self, name: str, dims: Sequence[Hashable]) -> Origin:
        """Return the variable or the formula that `levels` would read."""
        return self._verticals.origin(name, dims)

    def levels_along(self, formula: Formula) -> str | None:
        """Return the dimension of a formula's levels, or None if it has none."""
        return self._verticals.along(formula)

    def surface(self, levels: Levels, dim: str) -> Surface:
        """Return the level along `dim` at which the variables without levels lie."""
        return self._verticals.surface(levels, dim)

    def moved(self, values: xr.Variable, dims: Sequence[Hashable], place: Place | None) -> xr.Variable:
        """Interpolate a field onto the grid of a variable with these dimensions and this `place`, where possible."""
        if place and not set(values.dims) <= set(dims):
            own = self.sphere.place(None, values.dims)
            if own and not set(self.spans(own)) <= set(dims) and not self._is_midway(own, place):
                values = self._move(own, place)(values)
        return staggered(self.ds, values, dims)

    def _is_midway(self, source: Place, target: Place) -> bool:
        """Return whether one grid's points lie midway between the other's, judging by dimensions' names and sizes."""
        ds = self.ds
        old = self.spans(source)
        new = self.spans(target)
        pairs = [(dim, other) for dim in old for other in new if dim == other or twins(ds, dim, other)]
        is_paired = len(pairs) == len(old) == len(new)
        return is_paired and any(ds.sizes[dim] != ds.sizes[other] for dim, other in pairs)

    def _find_move(self, source: Place, target: Place) -> Move:
        return Move.between(source, self.spans(source), target, self.spans(target))
