"""Choose the latitude and the longitude that give each variable's position."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import product

import xarray as xr

from . import doubts
from .angles import Clue
from .candidates import candidates_in
from .meshes import listed_by_mesh
from .models import Model, known
from .place import Angle, Place, agree
from .projection import Projection


class Sphere:
    """The latitudes and longitudes of a dataset. It is false if the dataset lacks either."""

    def __init__(self, ds: xr.Dataset, models: list[Model], projection: Projection | None, needs_north: bool) -> None:
        self.ds = ds
        self.models = models
        self.projection = projection
        self.needs_north = needs_north
        self._pairs = cache(self._find_pairs)
        self._with_unit = cache(self._settle_unit)
        self._agree = cache(agree)

    @cached_property
    def angles(self) -> dict[str, list[Angle]]:
        """All candidates, under the keys "latitude" and "longitude"."""
        return candidates_in(self.ds, self.models, self.projection, self.needs_north)

    def __bool__(self) -> bool:
        return all(self.angles.values())

    def place(self, name: str | None, dims: Sequence[Hashable]) -> Place | None:
        """Return the positions of the variable `name`, or with None those of any grid with these dimensions."""
        places = self._pairs(frozenset(dims))
        if not places:
            return None
        values = self.ds.variables[name] if name else xr.Variable((), 0)

        # Each test in turn keeps the pairs that score highest. The last that rules one out is given as the reason.
        reason = places[0].reason
        for why, score in self._tests(name, values).items():
            highest = max(map(score, places))
            best = [each for each in places if score(each) == highest]
            if len(best) < len(places):
                places = best
                reason = why

        if name is None:
            place = max(places, key=lambda each: each.is_main)
            doubt = place.doubt
        else:
            place = places[0]
            doubt = self._tie(name, places) or place.doubt
        doubt = doubt or doubts.unrotated(place, self.projection, values)
        return self._with_unit(place._replace(reason=reason, doubt=doubt))

    def _tests(self, name: str | None, values: xr.Variable) -> dict[str, Callable[[Place], int]]:
        """Return the tests that choose among pairs for a variable, the weightiest first, by the reason they give."""
        listed = str(values.encoding.get("coordinates", values.attrs.get("coordinates", ""))).split()
        listed += listed_by_mesh(self.ds, values)
        habit = known(self.models, "positions", str(values.attrs.get("grid_loc", name)))
        model, usual = habit or ("", "")

        def count_listed(place: Place) -> int:
            return len([angle for angle in place.angles if angle.name in listed])

        def count_certain(place: Place) -> int:
            return len([angle for angle in place.angles if angle.clue is not Clue.USUAL])

        return {
            "by the variable's attribute `coordinates`": count_listed,
            f"by {model}'s conventions": lambda place: place.names.casefold() == usual.casefold(),
            "by the variable's name": lambda place: place.latitude.stem == f"*_{name}".casefold(),
            "by their CF attributes or plain names": count_certain,
            # TLAT is no default: POP's and CICE's variables on ULAT have the same dimensions.
            "as those of the cells' centres": lambda place: place.is_main and place.latitude.stem != "t*",
            "as coordinates of the dataset": lambda place: place.latitude.name in self.ds.coords,
        }

    def _tie(self, name: str, places: list[Place]) -> str:
        """Return the message of an error if pairs that suit a variable equally well give different positions."""
        first, *others = places
        rivals = [other.names for other in others if not self._agree(first.angles, other.angles)]
        if not rivals:
            return ""
        return (
            f"{name!r} could lie at {' or at '.join(map(repr, [first.names, *rivals]))}. Say which, as in "
            f"ds[{name!r}].attrs['coordinates'] = {first.names!r}, or drop the others"
        )

    def _find_pairs(self, dims: frozenset[Hashable]) -> list[Place]:
        """Return the pairs of a latitude and a longitude that fit these dimensions, leaving out the less exact."""
        places = [place for place in self._all_pairs if place.dims <= dims]
        # Prefer true positions to rotated ones, and then names that match.
        places = [each for each in places if not each.latitude.rotated] or places
        places = [each for each in places if _have_one_stem(each) or each.is_separable] or places

        separable = [each for each in places if each.is_separable]
        pointwise = [each for each in places if not each.is_separable]
        # A regular grid stays regular where its coordinates are only repeated in two dimensions.
        repeated = [each for each in pointwise if any(self._agree(each.angles, other.angles) for other in separable)]
        if pointwise and separable and not repeated:
            reason = f"in two dimensions, and so truer than {separable[0].names}"
            return [each._replace(reason=reason) for each in pointwise if len(each.dims) > 1] or separable
        return [each._replace(doubt=self._doubt(each)) for each in places if each not in repeated]

    @cached_property
    def _all_pairs(self) -> list[Place]:
        pairs = product(self.angles["latitude"], self.angles["longitude"])
        return [Place(north, east, _reason(north)) for north, east in pairs if _are_partners(north, east)]

    def _doubt(self, place: Place) -> str:
        """Return the message of an error if a regular grid's axes may be only labels, and not true positions."""
        if not place.is_separable:
            return ""
        others = list(filter(_have_one_stem, self._all_pairs))
        return (
            doubts.contradicted(place, others)
            or doubts.only_indices(place)
            or doubts.nominal(place, others, self.models)
        )

    def _settle_unit(self, place: Place) -> Place:
        """Decide the unit of angles that declare none: degrees, unless the model or their range implies radians."""
        doubt = place.doubt or doubts.all_zero(place)
        if doubt or not doubts.could_be_radians(place):
            return place._replace(doubt=doubt)

        habit = known(self.models, "angles", place.latitude.name)
        if habit and habit.value == "radians":
            north, east = (replace(angle, unit="radians") for angle in place.angles)
            return Place(north, east, f"{place.reason}; radians, by {habit.model}'s conventions")
        return place._replace(doubt=doubts.unknown_unit(place, model_uses_either=habit is not None))


def _reason(angle: Angle) -> str:
    if angle.computed:
        return angle.computed
    return "by their CF attributes" if angle.clue is Clue.DECLARED else "by their names"


def _have_one_stem(place: Place) -> bool:
    return place.latitude.stem == place.longitude.stem


def _are_partners(north: Angle, east: Angle) -> bool:
    """Return whether two angles can be a pair: they have the same dimensions, or one of them is an axis."""
    has_axis = north.values.ndim == 1 or east.values.ndim == 1
    return north.rotated == east.rotated and (has_axis or set(north.values.dims) == set(east.values.dims))
