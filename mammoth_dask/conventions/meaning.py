"""Answer the compiler's questions about the coordinates of one dataset."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr

from .angles import without_fills
from .clock import Clock, clock_of
from .dimensions import is_face_name, is_time_dim, members_of, named, staggered, twins
from .formulas import Formula, formulas_of
from .meshes import unit_vectors
from .models import known, models_of
from .moving import Move
from .projection import projection_of
from .sphere import Place, Sphere
from .vertical import Vertical, is_vertical, likely_surface_level, surface_level, vertical_of

_GRID_RELATIVE = r"(grid_(east|north)ward|[xy])_wind|(\w+_)?sea_water_[xy]_velocity"


class Levels(NamedTuple):
    """A vertical coordinate. Where it differs between members, `values` is their mean."""

    name: str
    values: xr.Variable
    vertical: Vertical
    columns: tuple[str, ...]
    """The names under which observations may give it."""
    of_members: Callable[[slice], xr.Variable] | None = None
    """If the members' levels differ, a function that returns those of a slice of the members."""


class Meaning:
    """What the coordinates of a dataset mean. Each answer is worked out on first use.

    `member` is the dimension of members, if the user named it. `is_layer(dim)` says whether the observations have a
    column for a dimension. `whole` names a time dimension along all of which every observation acts, as in a smoother.
    """

    def __init__(
        self, ds: xr.Dataset, member: str | None, is_layer: Callable[[str], bool], whole: str | None = None
    ) -> None:
        self.ds = ds
        self.models = models_of(ds)
        self.is_layer = is_layer
        self.whole = whole
        self.members = members_of(ds) | ({member: "by member="} if member else {})
        self.member = member or max(self.members, key=ds.sizes.__getitem__, default=None)
        self._levels, self._move = cache(self._read_levels), cache(self._between)

    @cached_property
    def sphere(self) -> Sphere:
        mappings = (projection_of(self.ds, self.ds.variables[name]) for name in self.ds.data_vars)
        return Sphere(self.ds, self.models, next(filter(None, mappings), None) or projection_of(self.ds, None))

    @cached_property
    def formulas(self) -> list[Formula]:
        return formulas_of(self.ds, self.models)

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
        vectors = unit_vectors(*(each.degrees.transpose(dim, ...).values for each in place[:2]))
        vectors = vectors.reshape(3, self.ds.sizes[dim], -1)
        centres = np.nanmean(vectors, axis=2, keepdims=True)
        reach = np.nanmean(np.linalg.norm(vectors - centres, axis=0))
        return bool((np.linalg.norm(np.diff(centres, axis=1), axis=0) > reach).all())

    def spans(self, place: Place) -> tuple[str, ...]:
        """Return the horizontal dimensions of a latitude and a longitude together."""
        return tuple(dict.fromkeys(dim for each in place[:2] for dim in self.span(each.values, place)))

    def clocks(self, name: str) -> list[Clock]:
        """Return the time axes that a name can mean. "time" can mean any of them, and the longest comes first."""
        ds = self.ds
        if name in ds.dims or (name in ds.variables and ds.variables[name].ndim == 1):
            values = named(ds, name)
            clock = clock_of(ds, str(values.dims[0])) if values.dims[0] not in self.members else None
            return [clock] if clock and (name in ds.dims or values.dtype.kind in "MmOS") else []
        dims = [str(dim) for dim in ds.dims if name in ("time", "valid_time") and dim not in self.members]
        return sorted(filter(None, (clock_of(ds, dim) for dim in dims)), key=lambda clock: -clock.labels.size)

    def has(self, name: str) -> bool:
        """Return whether `radius` may use this name."""
        return self.is_own(name) or bool(self._formulas_for(name) or self._alias(name))

    def is_own(self, name: str) -> bool:
        """Return whether this is a dimension or a variable of the dataset, and not an alias or a formula's result."""
        return name in self.ds.dims or (name in self.ds.variables and self.ds.variables[name].ndim > 0)

    def is_vertical(self, name: str) -> bool:
        """Return whether a name that `radius` uses is vertical. Aliases and formulas always are."""
        return not self.is_own(name) or is_vertical(name, named(self.ds, name), self.models)

    def _formulas_for(self, name: str) -> list[Formula]:
        """Return the formulas that can compute the vertical coordinate `name`.

        There are none if the dataset has its own variable of that name, unless that has no levels, like the depth of
        the sea floor.
        """
        formulas = [each for each in self.formulas if name in each.names]
        complete = [each for each in formulas if not each.lacking(self.ds)]
        if self.is_own(name):
            own = set(named(self.ds, name).dims)
            return [] if name in self.ds.dims or any(self._along(each) & own for each in complete) else complete
        alias = self._alias(name) if formulas and not complete else None
        is_nominal = alias and (
            known(self.models, "levels", alias) or "formula_terms" in self.ds.variables[alias].attrs
        )
        if formulas and not complete and (is_nominal or not alias):
            instead = f", or for the nominal levels name {alias!r}" if alias else ""
            raise ValueError(
                f"radius names {name!r}, which would be computed {formulas[0].reason}, but ds lacks "
                f"{formulas[0].lacking(self.ds)}: keep those variables when you select from the file{instead}"
            )
        return complete

    def _has_levels(self, name: str) -> bool:
        """Return whether the dataset's own variable `name` has levels. The depth of the sea floor has none."""
        alias = self._alias(name) if self.is_own(name) and named(self.ds, name).ndim > 1 else None
        return self.is_own(name) and (not alias or self._axes()[alias].dims[0] in named(self.ds, name).dims)

    def _along(self, formula: Formula) -> set[Hashable]:
        """Return the dimension of a formula's levels, as a set that is empty if it has none."""
        first = self.ds.variables[next(formula.terms[k] for k in formula.parameters if k in formula.terms)]
        dims = [dim for dim in first.dims if dim not in self.members and not is_time_dim(self.ds, str(dim))]
        return {next((dim for dim in dims if self.is_vertical(str(dim))), dims[0])} if dims else set()

    def _axes(self) -> dict[str, xr.Variable]:
        """Return the coordinates that have one dimension, and then the data variables that hold a model's levels.

        NEMO 3's restarts keep `nav_lev` as a data variable along `z`, so an ensemble has a copy for each member.
        """
        levels = [name for name in self.ds.data_vars if known(self.models, "levels", str(name))]
        variables = {name: self.ds.variables[name] for name in self.ds.coords}
        for name in levels:
            variables[name] = self.ds.variables[name].isel(dict.fromkeys(self.members, 0), missing_dims="ignore")
        return {str(name): values for name, values in variables.items() if values.ndim == 1}

    def _alias(self, name: str, dims: Sequence[Hashable] = ()) -> str | None:
        """Return the coordinate that a plain name such as "depth" stands for, preferring one along `dims`."""
        coordinates = self._axes()
        found = [
            each
            for each, values in coordinates.items()
            if values.dtype.kind in "iuf"
            and is_vertical(each, values, self.models)
            and name in vertical_of(self.ds, each, values, self.models).columns(values.attrs.get("standard_name"))
        ]
        return max(found, key=lambda each: coordinates[each].dims[0] in dims, default=None)

    def levels(self, name: str, dims: Sequence[Hashable], place: Place | None) -> Levels:
        """Return the vertical coordinate that `radius` names, at the points of a variable with these dimensions."""
        formulas = self._formulas_for(name)
        # Prefer a formula on the variable's own levels, and then the one with the fewest levels.
        formulas.sort(
            key=lambda each: (not self._along(each) & set(dims), [*map(self.ds.sizes.get, self._along(each))])
        )
        source = name if formulas or self._has_levels(name) else self._alias(name, dims) or name
        levels = self._levels(source, self.formulas.index(formulas[0]) if formulas else None)
        of_members = levels.of_members
        values = self.moved(levels.values, dims, place)
        return levels._replace(
            values=values.to_base_variable(),
            columns=(name, *levels.columns),
            of_members=of_members and (lambda part: self.moved(of_members(part), dims, place)),
        )

    def _read_levels(self, name: str, number: int | None) -> Levels:
        """Read the vertical coordinate `name`, or compute it with the formula of this `number`."""
        formula = None if number is None else self.formulas[number]
        terms = {term: named(self.ds, each) for term, each in (formula.terms if formula else {"": name}).items()}
        if any(each.dtype.kind not in "iuf" for each in terms.values()):
            raise TypeError(f"radius spans {name!r}, which holds {terms[''].dtype}: give it numeric coordinates")

        def evaluate(choose: Callable[[xr.Variable, list[Hashable]], xr.Variable]) -> xr.Variable:
            timeless = {
                k: each.mean(self.whole, keep_attrs=True) if self.whole in each.dims else each
                for k, each in terms.items()
            }
            chosen = {k: choose(each, [dim for dim in each.dims if dim == self.member]) for k, each in timeless.items()}
            chosen = {k: each.to_base_variable().copy(data=without_fills(each.values)) for k, each in chosen.items()}
            return formula.evaluate(chosen, name) if formula else chosen[""]

        def of_members(part: slice) -> xr.Variable:
            return evaluate(lambda each, dims: each.isel(dict.fromkeys(dims, part)))

        values = evaluate(lambda each, dims: each.mean(dims, keep_attrs=True) if dims else each)
        vertical = vertical_of(self.ds, name, values, self.models)
        usual = (known(self.models, "levels", name) or ("", ""))[1]
        if isinstance(usual, Mapping) and "units" in usual:
            values.attrs.setdefault("units", usual["units"])
        columns = vertical.columns(values.attrs.get("standard_name"))
        if formula:
            vertical = vertical._replace(reason=formula.reason)
            columns = (*columns, *formula.names)
        varies = any(self.member in each.dims for each in terms.values())
        return Levels(name, values, vertical, (name, *columns), of_members if varies else None)

    def moved(self, values: xr.Variable, dims: Sequence[Hashable], place: Place | None) -> xr.Variable:
        """Interpolate a field onto the grid of a variable with these dimensions and this `place`, where possible."""
        if place and not set(values.dims) <= set(dims) and (own := self.sphere.place(None, values.dims)):
            source = self.spans(own)
            target = self.spans(place)
            if not set(source) <= set(dims) and not self._is_midway(source, target):
                values = self._move(own, place)(values)
        return staggered(self.ds, values, dims)

    def _is_midway(self, source: Sequence[str], target: Sequence[str]) -> bool:
        """Return whether one grid's points lie midway between the other's, judging by dimensions' names and sizes."""
        pairs = [(dim, other) for dim in source for other in target if dim == other or twins(self.ds, dim, other)]
        sizes = self.ds.sizes
        return len(pairs) == len(source) == len(target) and any(sizes[dim] != sizes[other] for dim, other in pairs)

    def _between(self, source: Place, target: Place) -> Move:
        return Move.between(source, target, [self.spans(source), self.spans(target)])

    def surface(self, levels: Levels, dim: str) -> tuple[int, str]:
        """Return the index of the level at the surface, and a warning's text if that is only a guess.

        If `levels` does not say which end is the surface, another coordinate along `dim` may.
        """
        profile = levels.values.mean([other for other in levels.values.dims if other != dim]).values
        level = surface_level(levels.vertical, profile)
        if level is not None or len(profile) == 1:
            return level or 0, ""
        others = {dim: named(self.ds, dim)} | {
            str(k): each for k, each in self.ds.variables.items() if each.dims == (dim,)
        }
        for name, values in others.items():
            if values.dtype.kind in "iuf" and is_vertical(name, values, self.models):
                vertical = vertical_of(self.ds, name, values, self.models)
                level = surface_level(vertical, values.values)
                if level is not None:
                    return level, ""
        level = likely_surface_level(profile)
        name = levels.name
        labelled = f"ds[{name!r}] = ds[{name!r}].assign_attrs"
        return level, (
            f"nothing says at which end of {name!r} the surface is, so variables without levels are taken to lie at "
            f"{name}={profile[level]:g}. To say, write {labelled}(positive='up') or 'down' in the atmosphere, or "
            f"{labelled}(standard_name='depth') in the ocean"
        )

    def follows_grid(self, name: str) -> bool:
        """Return whether a variable is a component of a wind or a current along one of the grid's axes."""
        attrs = self.ds.variables[name].attrs
        if re.fullmatch(_GRID_RELATIVE, standard := str(attrs.get("standard_name"))):
            return True
        if attrs.get("GRIB_uvRelativeToGrid") == 1:
            return bool(re.fullmatch(r"[uv]\d*", name))
        is_usual = any(model.winds and re.fullmatch(model.winds, name) for model in self.models)
        return is_usual and not re.search("eastward|northward", standard)
