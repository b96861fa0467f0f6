"""Find the vertical coordinate that a name such as "depth" means: a variable, an alias, or a formula's result."""

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cache, cached_property, partial
from itertools import accumulate
from typing import NamedTuple

import dask
import numpy as np
import xarray as xr

from .angles import without_fills
from .dimensions import is_time_dim, link, named, twins
from .formulas import Formula, formulas_of
from .models import Model, known
from .vertical import Vertical, is_generalized_height, is_named_like_a_height, is_vertical, surface_level, vertical_of

_READ_BYTES = 2**24
"""About how much of the members' levels is read at once, unless a chunk has more members."""


class Levels(NamedTuple):
    """A vertical coordinate. Where it differs between members, `values` is their mean."""

    name: str
    values: xr.Variable
    vertical: Vertical
    columns: tuple[str, ...]
    """The names under which observations may give it."""
    of_members: Callable[[slice], xr.Variable] | None = None
    """If the members' levels differ, a function that returns those of a slice of the members."""


class Origin(NamedTuple):
    """Where a vertical coordinate comes from: the variable `name`, or else a formula whose result goes by that name."""

    name: str
    formula: Formula | None = None

    def is_like(self, other: "Origin") -> bool:
        """Tell whether both give the same numbers. Of a formula's names, only "depth" counts the other way."""
        if self.formula and self.formula == other.formula:
            return (self.name == "depth") == (other.name == "depth")
        return self == other


class Surface(NamedTuple):
    """The index of the level at the ground or at the sea's surface."""

    level: int
    doubt: str = ""
    """If nothing says which level that is, the message of an error. The caller raises it if it needs the level."""


class Verticals:
    """The vertical coordinates of one dataset.

    `members` are the dimensions that may be members, and `member` is the one that is. Along `whole`, a dimension of
    time, the levels are averaged.
    """

    def __init__(
        self, ds: xr.Dataset, models: list[Model], members: Collection[str], member: str | None, whole: str | None
    ) -> None:
        self.ds = ds
        self.models = models
        self.members = members
        self.member = member
        self.whole = whole
        self._read = cache(self._read_levels)

    @cached_property
    def formulas(self) -> list[Formula]:
        return formulas_of(self.ds, self.models)

    def is_own(self, name: str) -> bool:
        """Return whether this is a dimension or a variable of the dataset, and not an alias or a formula's result."""
        return name in self.ds.dims or (name in self.ds.variables and self.ds.variables[name].ndim > 0)

    def is_derived(self, name: str) -> bool:
        """Return whether a formula gives this name, or it is an alias of a coordinate."""
        return bool(self._formulas_for(name) or self._alias(name))

    def is_vertical(self, name: str) -> bool:
        """Return whether a name that `radius` uses is vertical. Aliases and formulas always are."""
        return not self.is_own(name) or is_vertical(name, named(self.ds, name), self.models)

    def doubt(self, name: str) -> str:
        """Return the message of an error if a coordinate is named like a height but is none, or else ""."""
        if (
            name in self.ds.variables
            and is_named_like_a_height(name)
            and is_generalized_height(self.ds.variables[name])
        ):
            return (
                f"{name!r} only numbers the levels of ds. For metres above sea level, keep or merge in z_mc or z_ifc, "
                f"and write 'altitude' in the radius and in the table. If you mean the numbers, give them another "
                f"name, as in ds.rename({name}='level')"
            )
        return ""

    def find(self, name: str, dims: Sequence[Hashable]) -> Levels:
        """Return the coordinate `name` that best suits a variable with these dimensions, on its own points."""
        if self.doubt(name):
            raise ValueError(self.doubt(name))
        name, formula = self.origin(name, dims)
        return self._read(name, self.formulas.index(formula) if formula else None)

    def origin(self, name: str, dims: Sequence[Hashable]) -> Origin:
        """Return where `find` takes a coordinate from, reading nothing."""
        formula = min(self._formulas_for(name), key=partial(self._misfit, dims=dims), default=None)
        if formula is None and self._has_levels(name):
            return Origin(name)

        # A file may hold fields on fixed levels too, beside those on the model's own.
        alias = self._alias(name, dims)
        if alias and self._axes[alias].dims[0] in dims and not (formula and self._reaches(formula, alias)):
            return Origin(alias)
        if formula:
            return Origin(name, formula)

        for incomplete in self.formulas:
            if name in incomplete.names and incomplete.dim in dims:
                raise self._incomplete(name, incomplete, nominal=None)
        return Origin(alias or name)

    def surface(self, levels: Levels, dim: str) -> Surface:
        """Return the level at the surface. If `levels` does not say, another coordinate along `dim` may."""
        profile = levels.values.mean([other for other in levels.values.dims if other != dim]).values
        if len(profile) == 1:
            return Surface(0)
        level = surface_level(levels.vertical, profile)
        if level is not None:
            return Surface(level)

        for name in dict.fromkeys([dim, *map(str, self.ds.variables)]):
            values = named(self.ds, name)
            if values.dims == (dim,) and values.dtype.kind in "iuf" and self.is_vertical(name):
                level = surface_level(vertical_of(self.ds, name, values, self.models), values.values)
                if level is not None:
                    return Surface(level)

        labelled = f"ds[{levels.name!r}] = ds[{levels.name!r}].assign_attrs"
        doubt = (
            f"nothing says at which end of {levels.name!r} the surface is, where the variables without levels lie. "
            f"Write {labelled}(positive='up') or 'down' in the atmosphere, or {labelled}(standard_name='depth') in "
            f"the ocean, or leave those variables out of update="
        )
        return Surface(0, doubt)

    def _formulas_for(self, name: str) -> list[Formula]:
        """Return the formulas that can compute the vertical coordinate `name`.

        There are none if the dataset has its own variable of that name, unless that has no levels, like the depth of
        the sea floor.
        """
        formulas = [each for each in self.formulas if name in each.names]
        complete = [each for each in formulas if not each.lacking(self.ds)]
        if self.is_own(name):
            own = named(self.ds, name).dims
            has_levels = name in self.ds.dims or any(self.along(each) in own for each in complete)
            return [] if has_levels else complete
        if complete:
            return complete

        alias = self._alias(name)
        if not formulas and alias and link(self.ds.variables[alias], "formula_terms"):
            raise ValueError(
                f"radius names {name!r}, but the formula_terms of {alias!r} are of no kind that can be computed: give "
                f"ds a variable {name!r} with the true levels, or for the nominal levels name {alias!r}"
            )
        if not formulas or (alias and not self._is_nominal(alias)):
            return []
        raise self._incomplete(name, formulas[0], nominal=alias)

    def _incomplete(self, name: str, formula: Formula, nominal: str | None) -> ValueError:
        instead = f", or for the nominal levels name {nominal!r}" if nominal else ""
        return ValueError(
            f"radius names {name!r}, which would be computed {formula.reason}, but ds lacks "
            f"{formula.lacking(self.ds)}: keep those variables when you select from the file{instead}"
        )

    def _is_nominal(self, name: str) -> bool:
        """Return whether a coordinate labels the levels of a formula, and so cannot stand in for its result."""
        habit = known(self.models, "levels", name)
        if habit and habit.value.get("standard_name") != "depth":
            return True
        return bool(link(self.ds.variables[name], "formula_terms"))

    def _has_levels(self, name: str) -> bool:
        """Return whether the dataset has its own variable `name`, with levels. The depth of the sea floor has none."""
        if not self.is_own(name):
            return False
        own = named(self.ds, name)
        alias = self._alias(name) if own.ndim > 1 else None
        return not alias or self._axes[alias].dims[0] in own.dims

    def along(self, formula: Formula) -> str | None:
        """Return the dimension of a formula's levels, or None if it has none."""
        dims = self._spatial_dims(self._term(formula, formula.leading))
        vertical = [dim for dim in dims if self.is_vertical(dim)]
        return next(iter(vertical or dims), None)

    def _spatial_dims(self, values: xr.Variable) -> list[str]:
        return [dim for dim in map(str, values.dims) if dim not in self.members and not is_time_dim(self.ds, dim)]

    def _misfit(self, formula: Formula, dims: Sequence[Hashable]) -> tuple[bool, bool, int]:
        """Rank a formula for a variable: first by its levels, then by its points, then by having few levels."""
        along = self.along(formula)
        across = set(self._spatial_dims(self._term(formula, formula.leading))) - {along}
        return along not in dims, not across <= set(dims), self.ds.sizes.get(along, 0)

    def _reaches(self, formula: Formula, axis: str) -> bool:
        """Return whether a coordinate labels a formula's levels, or the model's interfaces between them."""
        along = self.along(formula)
        dim = str(self._axes[axis].dims[0])
        if along is None or along == dim:
            return along is not None
        return bool(known(self.models, "levels", axis)) and twins(self.ds, along, dim)

    def _term(self, formula: Formula, name: str) -> xr.Variable:
        """Return a formula's variable. CDO gives the coefficients a dimension of their own, which is the levels'."""
        values = named(self.ds, name)
        own = self._spatial_dims(values)
        if len(own) != 1 or formula.dim in (None, *values.dims) or own[0] in self.ds.coords:
            return values
        is_coefficient = named(self.ds, formula.leading).dims == values.dims
        if not is_coefficient or values.sizes[own[0]] != self.ds.sizes[formula.dim]:
            return values
        dims = [formula.dim if dim == own[0] else dim for dim in values.dims]
        return xr.Variable(dims, values.data, values.attrs)

    @cached_property
    def _axes(self) -> dict[str, xr.Variable]:
        """The coordinates that have one dimension, and then the data variables that hold a model's levels.

        NEMO 3's restarts keep `nav_lev` as a data variable along `z`, so an ensemble has a copy for each member.
        """
        variables = {name: self.ds.variables[name] for name in self.ds.coords}
        first_member = dict.fromkeys(self.members, 0)
        for name in self.ds.data_vars:
            if known(self.models, "levels", str(name)):
                variables[name] = self.ds.variables[name].isel(first_member, missing_dims="ignore")
        return {str(name): values for name, values in variables.items() if values.ndim == 1}

    def _alias(self, name: str, dims: Sequence[Hashable] = ()) -> str | None:
        """Return the coordinate that a plain name such as "depth" stands for, preferring one along `dims`."""
        found = []
        for axis, values in self._axes.items():
            if values.dtype.kind in "iuf" and is_vertical(axis, values, self.models):
                vertical = vertical_of(self.ds, axis, values, self.models)
                if name in vertical.columns(values.attrs.get("standard_name")):
                    found.append(axis)
        return max(found, key=lambda axis: self._axes[axis].dims[0] in dims, default=None)

    def _read_levels(self, name: str, number: int | None) -> Levels:
        """Read the vertical coordinate `name`, or compute it with the formula of this `number`."""
        formula = None if number is None else self.formulas[number]
        if formula:
            terms = {term: self._term(formula, variable) for term, variable in formula.terms.items()}
        else:
            terms = {name: named(self.ds, name)}
        for term in terms.values():
            if term.dtype.kind not in "iuf":
                raise TypeError(f"radius spans {name!r}, which holds {term.dtype}: give it numeric coordinates")

        def evaluate(part: slice | None) -> xr.Variable:
            chosen = {term: self._of_members(values, part) for term, values in terms.items()}
            return formula.evaluate(chosen, name) if formula else chosen[name]

        values = evaluate(None)
        vertical = vertical_of(self.ds, name, values, self.models)
        habit = known(self.models, "levels", name)
        if habit and "units" in habit.value:
            values.attrs.setdefault("units", habit.value["units"])

        columns = (name, *vertical.columns(values.attrs.get("standard_name")))
        if formula:
            vertical = vertical._replace(reason=formula.reason)
            columns += formula.names
        varies = any(self.member in term.dims for term in terms.values())
        return Levels(name, values, vertical, columns, of_members=evaluate if varies else None)

    def _of_members(self, values: xr.Variable, part: slice | None) -> xr.Variable:
        """Load a variable for a slice of the members, or with None their mean."""
        if self.whole in values.dims:
            values = _mean(values, self.whole, is_read=False)
        if self.member in values.dims and part is None:
            values = _mean(values, self.member, is_read=True)
        elif self.member in values.dims:
            values = values.isel({self.member: part})
        return values.to_base_variable().copy(data=without_fills(values.values))


def _mean(values: xr.Variable, dim: Hashable, is_read: bool) -> xr.Variable:
    """Average along a dimension, leaving out NaN. Adding in order gives the same bits for any chunks.

    With `is_read`, a lazy variable is computed a few chunks of `dim` at a time, so that it is never held whole.
    """
    floats = values.to_base_variable()
    if floats.dtype.kind != "f":
        floats = floats.astype(float)
    chunk_ends = set(accumulate(floats.chunksizes.get(dim, ())))

    total = count = xr.Variable((), np.zeros((), floats.dtype))
    pending = 0
    for index in range(floats.sizes[dim]):
        part = floats.isel({dim: index})
        total = total + part.fillna(0)
        count = count + part.notnull().astype(floats.dtype)
        pending += part.nbytes
        if is_read and index + 1 in chunk_ends and pending >= _READ_BYTES:
            total, count = dask.compute(total, count)
            pending = 0
    return xr.Variable(total.dims, (total / count.where(count > 0)).data, values.attrs)
