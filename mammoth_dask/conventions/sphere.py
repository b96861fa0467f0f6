"""Choose the latitude and the longitude that give each variable's position."""

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import xarray as xr

from .angles import PLAIN_NAMES, STEMS, clue, in_degrees, without_fills
from .meshes import centres, listed_by_mesh
from .models import Model, known
from .plane import projected
from .projection import Projection

_REASONS = {"declared": "by their CF attributes", "plain": "by their names", "usual": "by their names"}
_ROTATED = {"latitude": r"s?rlat\w*|grid_latitude\w*", "longitude": r"s?rlon\w*|grid_longitude\w*"}
_MAIN = r"(nav_|geo|x)?\*s?(_(t|rho))?|t\*|\*t"
"""Matches the `stem` of the coordinates that lie at the centres of the cells."""


@dataclass(frozen=True, eq=False)
class Angle:
    """A variable that may be a latitude or a longitude."""

    name: str
    values: xr.Variable
    unit: str | None
    clue: str
    """The evidence that it is one, from `angles.clue`."""
    rotated: bool
    stem: str
    """Its name with a star in place of "lat" or "lon". `lat_u` and `lon_u` have the same stem, so they are a pair."""

    @cached_property
    def degrees(self) -> xr.Variable:
        values = in_degrees(without_fills(self.values.values), self.unit, f"the coordinate {self.name!r}")
        return xr.Variable(self.values.dims, values)


class Place(NamedTuple):
    """The latitude and longitude of a variable, and the `reason` for choosing them.

    `doubt` is the message of an error and `caution` that of a warning. The caller raises them if it uses this place.
    """

    latitude: Angle
    longitude: Angle
    reason: str = ""
    doubt: str = ""
    caution: str = ""

    @property
    def dims(self) -> set[Hashable]:
        return {*self.latitude.values.dims, *self.longitude.values.dims}

    @property
    def is_separable(self) -> bool:
        """Whether latitude and longitude each have one dimension of their own, as on a regular grid."""
        return self.latitude.values.ndim == self.longitude.values.ndim == 1 and len(self.dims) == 2

    @property
    def names(self) -> str:
        return f"{self.longitude.name} {self.latitude.name}"


class Sphere:
    """The latitudes and longitudes of a dataset. It is false if the dataset lacks either."""

    def __init__(self, ds: xr.Dataset, models: list[Model], projection: Projection | None) -> None:
        self.ds = ds
        self.models = models
        self.projection = projection
        self._pairs = cache(self._find_pairs)
        self._with_unit = cache(self._settle_unit)
        self._agree = cache(_agree)

    @cached_property
    def angles(self) -> dict[str, list[Angle]]:
        """All candidates, under the keys "latitude" and "longitude"."""
        ds = self.ds
        bounds = {each.attrs.get("bounds", each.encoding.get("bounds")) for each in ds.variables.values()}
        variables = {
            str(name): values
            for name, values in (dict(ds.variables) | centres(ds)).items()
            if values.ndim and values.dtype.kind in "iuf" and name not in bounds and not str(name).startswith("obs_")
        }
        return {
            kind: [angle for name, values in variables.items() if (angle := self._angle(kind, name, values))]
            for kind in PLAIN_NAMES
        }

    def _angle(self, kind: str, name: str, values: xr.Variable) -> Angle | None:
        """Return a variable as a candidate of this `kind`, or None if nothing suggests that it is one."""
        attrs = values.attrs
        unit = values.attrs.get("units")
        standard = values.attrs.get("standard_name")
        entry = known(self.models, "angles", name)
        if entry and not str(unit).lower().startswith(("deg", "rad")):
            attrs = {}
            unit = "degrees" if entry[1] == "degrees" else None
        found = clue(kind, name, attrs)
        mapping = self.projection and self.projection.kind
        rotated = standard == f"grid_{kind}"
        if re.fullmatch(_ROTATED[kind], name, re.I) and standard != kind:
            rotated |= found != "declared" or mapping == "rotated"
        if mapping in ("rotated", "geographic") and found != "declared" and values.dims == (name,):
            is_axis = (projected(self.ds, "y" if kind == "latitude" else "x", [name]) or [None])[0] == name
            rotated |= mapping == "rotated" and (is_axis or found == "plain")
            found = found or ("declared" if is_axis else None)
        if not (found or rotated):
            return None
        stem = re.sub(STEMS[kind], "*", name.casefold(), count=1)
        return Angle(name, values, unit, "declared" if rotated else str(found), rotated, stem)

    def __bool__(self) -> bool:
        return all(self.angles.values())

    def place(self, name: str | None, dims: Sequence[Hashable]) -> Place | None:
        """Return the positions of the variable `name`, or with None those of any grid with these dimensions."""
        places = self._pairs(frozenset(dims))
        if not places:
            return None
        values = self.ds.variables[name] if name else xr.Variable((), 0)
        listed = str(values.encoding.get("coordinates", values.attrs.get("coordinates", ""))).split()
        listed += listed_by_mesh(self.ds, values)
        model, usual = known(self.models, "positions", str(values.attrs.get("grid_loc", name))) or ("", "")
        # Each test in turn keeps the pairs that score highest. The last that rules one out is given as the reason.
        tests = {
            "by the variable's attribute `coordinates`": lambda each: sum(k in listed for k in each.names.split()),
            f"by {model}'s conventions": lambda each: each.names == usual,
            "by the variable's name": lambda each: each.latitude.stem == f"*_{name}".casefold(),
            "by their CF attributes or plain names": lambda each: sum(angle.clue != "usual" for angle in each[:2]),
            "as those of the cells' centres": lambda each: each.latitude.stem != "t*" and _is_main(each),
            "as coordinates of the dataset": lambda each: each.latitude.name in self.ds.coords,
        }
        reason = places[0].reason
        for why, test in tests.items():
            most = max(map(test, places))
            best = [each for each in places if test(each) == most]
            if len(best) < len(places):
                places = best
                reason = why
        place, *others = places
        if name is None:
            place = next(filter(_is_main, places), place)
        elif rivals := [each.names for each in others if not self._agree(place[:2], each[:2])]:
            doubt = (
                f"{name!r} could lie at {' or at '.join(map(repr, [place.names, *rivals]))}. Say which, as in "
                f"ds[{name!r}].attrs['coordinates'] = {place.names!r}, or drop the others"
            )
            place = place._replace(doubt=doubt)
        return self._with_unit(place._replace(reason=reason))

    def _find_pairs(self, dims: frozenset[Hashable]) -> list[Place]:
        """Return the pairs of a latitude and a longitude that fit these dimensions, leaving out the less exact."""
        fitting = ([each for each in angles if set(each.values.dims) <= dims] for angles in self.angles.values())
        places = [
            Place(north, east, _REASONS[north.clue]) for north, east in product(*fitting) if _are_partners(north, east)
        ]
        # Prefer true positions to rotated ones, and then names that match.
        places = [each for each in places if not each.latitude.rotated] or places
        places = [each for each in places if each.latitude.stem == each.longitude.stem or each.is_separable] or places
        separable = [each for each in places if each.is_separable]
        pointwise = [each for each in places if not each.is_separable]
        # A regular grid stays regular where its coordinates are only repeated in two dimensions.
        repeated = [each for each in pointwise if any(self._agree(each[:2], other[:2]) for other in separable)]
        if pointwise and separable and not repeated:
            reason = f"in two dimensions, and so truer than {separable[0].names}"
            return [each._replace(reason=reason) for each in pointwise if len(each.dims) > 1] or separable
        return [self._if_nominal(each) if each.is_separable else each for each in places if each not in repeated]

    def _if_nominal(self, place: Place) -> Place:
        """Add a doubt or a caution to a regular grid whose axes may be only labels, and not true positions."""
        north, east = place[:2]
        for true in (Place(lat, lon) for lat, lon in product(*self.angles.values()) if lat.stem == lon.stem):
            if north.rotated or true.latitude.values.ndim < 2 or not _is_main(true) or true.dims == place.dims:
                continue
            shared = [(own, other) for own, other in zip(place[:2], true[:2]) if set(own.values.dims) <= true.dims]
            if not all(self._agree((own,), (other,)) for own, other in shared):
                doubt = (
                    f"{place.names!r} are only nominal, as {true.names!r} show, and ds has no true positions for "
                    f"the dimensions {sorted(map(str, place.dims))}: add them from the model's static file"
                )
                return place._replace(doubt=doubt)
        if all(
            each.name.startswith("grid_") and (each.values.values == np.arange(each.values.size) + 1).all()
            for each in place[:2]
        ):
            doubt = (
                f"{place.names!r} only number the points of a tile: add the true positions from the model's grid_spec"
            )
            return place._replace(doubt=doubt)
        notes = f"{north.values.attrs.get('long_name')} {east.values.attrs.get('long_name')}"
        if re.search("nominal|fake", notes, re.I) and np.nanmax(north.degrees.values) > 65:
            caution = (
                f"{place.names!r} call themselves nominal, so they may be far from true in the Arctic. Add the true "
                f"positions, such as geolat and geolon, or if these are true, remove their attribute long_name"
            )
            return place._replace(caution=caution)
        if self.projection and self.projection.kind == "rotated" and not north.rotated:
            caution = (
                f"{place.names!r} are taken as true positions, as they declare, though {self.projection.name!r} has a "
                f"rotated pole. Drop that, or give them the standard names grid_longitude and grid_latitude"
            )
            return place._replace(caution=caution)
        return place

    def _settle_unit(self, place: Place) -> Place:
        """Decide the unit of angles that declare none: degrees, unless the model or their range implies radians."""
        north, east = place[:2]
        if north.unit or east.unit:
            return place
        latitudes = north.degrees.values
        longitudes = east.degrees.values
        if not latitudes.size or np.nanmax(abs(latitudes)) > 1.571 or np.nanmax(abs(longitudes)) > 6.284:
            return place
        model, unit = known(self.models, "angles", north.name) or ("", "")
        is_globe = np.ptp(latitudes) > 0.8 * math.pi and np.ptp(longitudes) > 1.6 * math.pi and not place.is_separable
        if not (unit or is_globe):
            return place
        caution = (
            f"{place.names!r} declare no unit, and are taken as radians from their range. To say, set the attribute "
            f"units of both to 'radians' or 'degrees'"
        )
        north = replace(north, unit="radians")
        east = replace(east, unit="radians")
        if unit == "radians":
            return Place(north, east, f"{place.reason}; radians, by {model}'s conventions", place.doubt)
        return Place(north, east, f"{place.reason}; radians, by their range", place.doubt, caution)


def _is_main(place: Place) -> bool:
    return bool(re.fullmatch(_MAIN, place.latitude.stem))


def _are_partners(north: Angle, east: Angle) -> bool:
    dims = set(north.values.dims), set(east.values.dims)
    return north.rotated == east.rotated and (dims[0] == dims[1] or min(map(len, dims)) == 1)


def _agree(first: Sequence[Angle], second: Sequence[Angle]) -> bool:
    """Return whether two lists of angles give the same positions, to within the rounding of float32."""
    gaps = ((one.degrees - other.degrees).values for one, other in zip(first, second))
    return not any((abs((gap + 180) % 360 - 180) > 1e-4).any() for gap in gaps)
