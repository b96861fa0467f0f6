"""The coordinates of the levels, as an operator reads them: along a whole column, or at a row's own position."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...conventions.formulas import Formula
from ...functions.arguments import Lazy
from ...grids.levels import converted_levels
from ...grids.positions import SURFACE
from ...grids.scales import Scale
from ...observations.table import Table
from ...planning.surfaces import levels_of
from ...units import convert
from .call import Call
from .columns import LEVEL

_ROW = "row"
_MEMBER = "member"
_LEVEL = "level"


class Samples(NamedTuple):
    """What the coordinates of some rows of a batch are made from."""

    read: Callable[[str], np.ndarray]
    """It gives a variable's samples at those rows."""
    obs: Lazy
    rows: np.ndarray
    members: tuple[int, ...]


class Profile(NamedTuple):
    """A coordinate of the levels that all columns and all members share."""

    values: np.ndarray
    unit: str | None
    has_members: bool
    """Whether the state has a copy for each member, as the operator then gets."""

    @classmethod
    def of(cls, variable: xr.Variable, member: str | None) -> "Profile | None":
        """Each member's file has a copy of it. Return None if those differ."""
        has_members = member in variable.dims
        copies = variable.transpose(member, ...).values if has_members else variable.values[None]
        if not all(np.array_equal(copy, copies[0], equal_nan=True) for copy in copies):
            return None
        return cls(copies[0].astype(float).squeeze(), variable.attrs.get("units"), has_members)

    def __call__(self, samples: Samples) -> np.ndarray:
        members = samples.members if self.has_members else ()
        return np.broadcast_to(self.values, (len(samples.rows), *members, *self.values.shape)).copy()


class OwnLevel(NamedTuple):
    """The vertical coordinate along which rows are placed. At a point, that is the row's own position."""

    unit: str | None
    placed_in: str | None
    """The unit of the column `LEVEL`."""

    def __call__(self, samples: Samples) -> np.ndarray:
        return convert(samples.obs[LEVEL][samples.rows], self.placed_in, self.unit, what="the levels")


class _Sampled(NamedTuple):
    """A term of a formula that varies across the grid."""

    name: str
    unit: str | None
    has_members: bool
    has_levels: bool

    def __call__(self, samples: Samples) -> xr.Variable:
        dims = [_ROW]
        if self.has_members:
            dims.append(_MEMBER)
        if self.has_levels:
            dims.append(_LEVEL)
        values = samples.read(self.name)
        sizes = {_ROW: len(values), _MEMBER: -1, _LEVEL: values.shape[-1]}
        return xr.Variable(dims, values.reshape([sizes[dim] for dim in dims]), {"units": self.unit})


class Computed(NamedTuple):
    """A vertical coordinate that a formula gives. Only its terms are sampled, so each member has its own."""

    name: str
    formula: Formula
    sampled: Mapping[str, _Sampled]
    shared: Mapping[str, Profile]
    """Its other terms."""

    @property
    def unit(self) -> str:
        return self.formula.plain_unit

    def __call__(self, samples: Samples) -> np.ndarray:
        terms = {term: each(samples) for term, each in self.sampled.items()}
        for term, profile in self.shared.items():
            terms[term] = xr.Variable([_LEVEL] * profile.values.ndim, profile.values, {"units": profile.unit})
        result = self.formula._replace(dim=_LEVEL).evaluate(terms, self.name)

        sizes = {_ROW: len(samples.rows)} | dict(result.sizes)
        values = result.set_dims(sizes).transpose(_ROW, _MEMBER, _LEVEL, missing_dims="ignore").values
        shape = [size for size in values.shape[1:] if size != 1]
        return np.array(convert(values, result.attrs["units"], self.unit, what=self.name)).reshape(-1, *shape)


Coordinate = Profile | OwnLevel | Computed


def along_columns(call: Call) -> tuple[dict[str, xr.Variable], list[str]]:
    """Return the state's coordinates along the columns: those that all columns share, and the names of the others."""
    along = _column_dims(call)
    shared = {}
    placed = []
    for name, values in call.source.ds.variables.items():
        if name in (*call.on_grid, *call.parameters) or values.dtype.kind not in "iuf" or along.isdisjoint(values.dims):
            continue
        long = _long_dims(values, call.member)
        if is_placed_coordinate(call, str(name)) and along.intersection(long):
            placed.append(str(name))
        elif len(long) < 2 and along.issuperset(long):
            shared[str(name)] = values
    return shared, placed


def _column_dims(call: Call) -> set[str]:
    """Return the dimensions along which a column stays whole. Refuse a state whose levels could only be a layer."""
    along: set[str] = set()
    layers: list[str] = []
    for group in call.source.split(call.on_grid, by_layers=True):
        frame = call.source.frame_of(group[0])
        if frame is None or (frame.place and frame.place.doubt):
            continue
        layout = call.source.layout(group, written=())
        along.update(layout.extra_dims(), filter(None, [levels_of(layout)]))
        layers += [layer.dim for layer in layout.layers if not layer.clock and layer.labels.size > 1]
    along.discard(str(call.member))

    if layers and all(call.source.ds.sizes[dim] == 1 for dim in along):
        raise ValueError(
            f"column=True asks for all levels, but nothing says that {layers[0]!r} is vertical, so the table's column "
            f"selects along it. If it is, set ds[{layers[0]!r}].attrs['axis'] = 'Z', or give the radius an entry for it"
        )
    return along


def _long_dims(values: xr.Variable, member: str | None) -> set[Hashable]:
    return {dim for dim, size in values.sizes.items() if size > 1 and dim != member}


def is_placed_coordinate(call: Call, name: str) -> bool:
    """Tell whether a name is that of a coordinate which varies across the grid, and so can be sampled."""
    ds = call.source.ds
    if name not in ds.coords or name in ds.indexes or ds.variables[name].dtype.kind not in "iuf":
        return False
    frame = call.source.frame_of(name)
    return bool(frame and any(axis.is_horizontal and not axis.levels for axis in frame.axes))


def vertical_coordinates(call: Call, names: Iterable[str], beside: str, is_column: bool) -> dict[str, Coordinate]:
    """Return the vertical coordinates among some names, which mean what they would in a radius.

    They are those of the levels of the variable `beside`.
    """
    found = {name: _vertical(call, name, beside, is_column) for name in names}
    return {name: coordinate for name, coordinate in found.items() if coordinate}


def _vertical(call: Call, name: str, beside: str, is_column: bool) -> Coordinate | None:
    ds = call.source.ds
    dims = ds.variables[beside].dims
    meaning = call.source.meaning
    origin = None
    with suppress(ValueError):  # the terms of its formula are not all there
        origin = meaning.origin_of_levels(name, dims) if meaning.has(name) else None
    if origin is None:
        return None

    own = None if is_column else call.source.target()
    if own and origin.is_like(meaning.origin_of_levels(own.scale.name, dims)):
        return OwnLevel(origin.formula.plain_unit if origin.formula else own.scale.unit, own.scale.unit)
    if origin.formula:
        return _computed(call, name, origin.formula, is_column)
    if is_column and origin.name != name and origin.name in ds.variables:
        return Profile.of(ds.variables[origin.name], call.member)
    return None


def _computed(call: Call, name: str, formula: Formula, is_column: bool) -> Computed | None:
    """Return None unless every term can be had. At a point, that rules out those which need the whole column."""
    ds = call.source.ds
    levels = call.source.meaning.levels_along(formula)
    if formula.spans_levels and not is_column:
        return None

    sampled = {}
    shared = {}
    for term, variable in formula.terms.items():
        values = ds.variables[variable]
        if variable in call.on_grid or is_placed_coordinate(call, variable):
            extra = {dim for dim in call.source.extra_dims(variable) if ds.sizes[dim] > 1} - {call.member}
            if extra - {levels} or (extra and not is_column):
                return None
            has_levels = is_column and values.sizes.get(levels, 1) > 1
            sampled[term] = _Sampled(variable, values.attrs.get("units"), call.member in values.dims, has_levels)
            continue
        most_dims = 1 if is_column else 0
        profile = Profile.of(values, call.member) if len(_long_dims(values, call.member)) <= most_dims else None
        if profile is None:
            return None
        shared[term] = profile
    return Computed(name, formula, sampled, shared)


def with_own_levels(scale: Scale, table: Table) -> Table:
    """Add the column `LEVEL`, once rows that give another measure, or lie at the surface, have their positions."""
    levels = scale.read(table)
    for implied in (converted_levels(table, scale.values), table.columns.get(SURFACE, np.nan)):
        levels = np.where(np.isnan(levels), implied, levels)
    return table.assign(**{LEVEL: levels})
