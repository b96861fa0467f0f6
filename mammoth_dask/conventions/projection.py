"""Map projections and rotated poles, through pyproj."""

import json
import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr

from ..units import convert, full_turn
from .dimensions import link

_DEFINING = ("grid_mapping_name", "crs_wkt", "spatial_ref")
_FOREIGN = re.compile(r"proj_?4?(_?(string|text|params))?|epsg(_code)?", re.IGNORECASE)
"""Attributes that define a map without CF."""
_NOT_PROJECTED = {"rotated_latitude_longitude": "rotated", "latitude_longitude": "geographic", "healpix": "healpix"}

_LATITUDE = "latitude_of_projection_origin"
# CF's mappings have different names for these two parameters, and files mix them up.
_LONGITUDES = (
    "longitude_of_projection_origin",
    "longitude_of_central_meridian",
    "straight_vertical_longitude_from_pole",
)
_SCALES = ("scale_factor_at_projection_origin", "scale_factor_at_central_meridian")
_CONES = ("albers_conical_equal_area", "lambert_conformal_conic")
_CYLINDERS = ("lambert_cylindrical_equal_area", "mercator")
_CENTRED = ("azimuthal_equidistant", "lambert_azimuthal_equal_area", "orthographic", "stereographic")


@dataclass(frozen=True)
class Projection:
    """The CF grid mapping in the variable `name`. Its attributes are kept as JSON, so that it can be hashed."""

    name: str
    attributes: str

    @property
    def attrs(self) -> dict[str, Any]:
        return dict(json.loads(self.attributes))

    @property
    def kind(self) -> str:
        """One of "projected", "rotated", "geographic" and "healpix"."""
        mapping = self.attrs.get("grid_mapping_name")
        if mapping:
            return _NOT_PROJECTED.get(mapping, "projected")
        crs = _crs(self, None)
        if crs.is_projected:
            return "projected"
        return "rotated" if crs.is_derived else "geographic"

    def forward(self, latitude: np.ndarray, longitude: np.ndarray, unit: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Convert positions on the Earth to y and x in the grid's `unit`. Positions off the map become infinite."""
        x, y = _transformer(self, unit).transform(longitude, latitude)
        step = self._step(unit)
        return y / step, x / step

    def inverse(self, y: np.ndarray, x: np.ndarray, unit: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Convert y and x in the grid's `unit` to latitudes and longitudes. Points off the Earth become NaN."""
        step = self._step(unit)
        x = x.astype(float) * step
        y = y.astype(float) * step
        longitude, latitude = _transformer(self, unit).transform(x, y, direction="INVERSE")
        is_on_earth = np.isfinite(latitude) & np.isfinite(longitude)
        return np.where(is_on_earth, latitude, np.nan), np.where(is_on_earth, longitude, np.nan)

    def _step(self, unit: str | None) -> float:
        """Return the length of the grid's unit in the projection's own unit."""
        if not unit or self.kind != "projected":
            return 1.0
        if is_scan_angle(unit):
            return _metres_in(unit, self.attrs)
        own = f"{_crs(self, unit).axis_info[0].unit_conversion_factor!r} m"
        return float(convert(1.0, unit, own, what=f"the positions in {self.name!r}"))

    def scales(self, latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
        """Return how many times longer short distances are on the map than on the Earth: the least and the most."""
        import pyproj

        factors = pyproj.Proj(_crs(self, None)).get_factors(longitude, latitude)
        return np.array([factors.tissot_semiminor, factors.tissot_semimajor])


def is_scan_angle(unit: str | None) -> bool:
    """Return whether the unit of a map's axis is an angle, as on the fixed grid of a geostationary satellite."""
    return bool(full_turn(unit) or re.fullmatch(r"(micro|milli|[uµm])rad(ians?)?", str(unit)))


def projection_of(ds: xr.Dataset, values: xr.Variable | None) -> Projection | None:
    """Return the grid mapping that a variable names.

    If it names none, return the dataset's only mapping, because xarray's arithmetic can drop the attribute.
    """
    mappings = [str(name) for name in ds.variables if _is_mapping(ds, str(name))]
    listed = "" if values is None else link(values, "grid_mapping")
    names = [name for name in re.findall(r"[^\s:]+", str(listed)) if name in mappings]
    if not names and len(mappings) == 1:
        names = mappings
    if not names:
        return None

    # In "crs: x y wgs84: lat lon", the grid's own axes belong to the one that is a map.
    name = min(names, key=lambda each: ds.variables[each].attrs.get("grid_mapping_name") == "latitude_longitude")
    attrs = {key: np.asarray(value).tolist() for key, value in ds.variables[name].attrs.items()}
    return Projection(name, json.dumps(attrs, sort_keys=True, default=str))


def main_projection(ds: xr.Dataset) -> Projection | None:
    """Return the grid mapping of the first variable that has one, or else the dataset's only mapping."""
    mappings = (projection_of(ds, ds.variables[name]) for name in ds.data_vars)
    return next(filter(None, mappings), None) or projection_of(ds, None)


def _is_mapping(ds: xr.Dataset, name: str) -> bool:
    attrs = ds.variables[name].attrs
    if attrs.keys().isdisjoint(_DEFINING):
        return ds.variables[name].size == 1 and any(_FOREIGN.fullmatch(str(key)) for key in attrs)
    return "grid_mapping" not in attrs or name not in ds.data_vars  # a field may carry a copy of the attributes


def _metres_in(unit: str | None, attrs: dict[str, Any]) -> float:
    """Return the length on the map of one unit of its axes. A scan angle is multiplied by the satellite's height."""
    if is_scan_angle(unit) and "perspective_point_height" in attrs:
        radians = convert(1.0, str(unit).replace("radians", "radian"), "radian", what="the scan angles")
        return float(radians) * float(attrs["perspective_point_height"])
    return float(convert(1.0, unit, "m", what="the map's x and y"))


@lru_cache(maxsize=32)
def _crs(projection: Projection, unit: str | None) -> Any:
    import pyproj

    attrs = projection.attrs
    try:
        if attrs.keys().isdisjoint(_DEFINING):
            return pyproj.CRS(next(value for key, value in attrs.items() if _FOREIGN.fullmatch(key)))
        if "crs_wkt" not in attrs and "spatial_ref" not in attrs:
            _complete_earth(attrs)
            _complete_origin(attrs, unit)
            _complete_parallels(attrs)
            _complete_equal_area(attrs)
        return pyproj.CRS.from_cf(attrs)
    except (pyproj.exceptions.CRSError, KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(
            f"the grid mapping {projection.name!r} cannot be read ({cause}): correct its attributes, or give ds "
            f"latitudes and longitudes in two dimensions"
        ) from None


# pyproj puts a default in place of whatever it does not find or expect. The next functions rewrite a mapping's
# attributes so that it reads them as CF means them, and raise where they are not enough.


def _complete_earth(attrs: dict[str, Any]) -> None:
    if "semi_major_axis" in attrs and not attrs.get("semi_minor_axis") and not attrs.get("inverse_flattening"):
        attrs["earth_radius"] = attrs.pop("semi_major_axis")
    for key in ("earth_radius", "semi_major_axis", "semi_minor_axis"):
        if 6300 < float(attrs.get(key, 0)) < 6400:  # the Earth's radius in kilometres
            attrs[key] = 1000 * float(attrs[key])

    # Without this pyproj searches its database for Greenwich, which takes most of a second.
    if attrs.get("prime_meridian_name", "Greenwich") == "Greenwich":
        attrs.setdefault("longitude_of_prime_meridian", 0.0)


def _complete_origin(attrs: dict[str, Any], unit: str | None) -> None:
    # CF gives these in the unit of x and y, and pyproj reads them as metres.
    for key in ("false_easting", "false_northing"):
        if attrs.get(key):
            attrs[key] = float(attrs[key]) * _metres_in(unit, attrs)

    for synonyms in (_LONGITUDES, _SCALES):
        given = [attrs[key] for key in synonyms if key in attrs]
        if given:
            attrs.update({key: given[0] for key in synonyms if key not in attrs})

    mapping = attrs.get("grid_mapping_name")
    if mapping in (*_CONES, *_CENTRED, "geostationary", "transverse_mercator") and _LONGITUDES[0] not in attrs:
        raise ValueError("it gives no longitude of its origin")
    if mapping in _CENTRED and _LATITUDE not in attrs:
        raise KeyError(_LATITUDE)


def _complete_parallels(attrs: dict[str, Any]) -> None:
    if "standard_parallel" not in attrs:
        return
    given = attrs["standard_parallel"]
    listed = given.replace(",", " ").split() if isinstance(given, str) else np.ravel(given)
    parallels = [float(each) for each in listed]
    attrs["standard_parallel"] = parallels[0] if len(parallels) == 1 else parallels

    mapping = attrs.get("grid_mapping_name")
    has_scale = float(attrs.get(_SCALES[0], 1)) != 1
    if has_scale and mapping in (*_CONES, *_CYLINDERS) and any(parallels):
        raise ValueError("it has both a standard parallel and a scale factor")
    if mapping in _CYLINDERS and not has_scale:
        attrs.pop(_SCALES[0], None)
    if mapping == "polar_stereographic" and _LATITUDE in attrs:  # the parallel is often given without its sign
        attrs["standard_parallel"] = math.copysign(parallels[0], float(attrs[_LATITUDE]))

    if mapping in _CONES:
        if len(set(parallels)) == 1:
            attrs.setdefault(_LATITUDE, parallels[0])
        if _LATITUDE not in attrs:
            raise KeyError(_LATITUDE)
        # With one parallel, pyproj moves Lambert's origin onto it, and takes the equator as Albers's second.
        if len(parallels) == 1 and (mapping != "lambert_conformal_conic" or attrs[_LATITUDE] != parallels[0]):
            attrs["standard_parallel"] = parallels * 2


def _complete_equal_area(attrs: dict[str, Any]) -> None:
    """Turn a cylinder's scale into its standard parallel, which pyproj does only for the ellipsoid of WGS 84."""
    has_own_earth = "earth_radius" in attrs or "semi_major_axis" in attrs
    if attrs.get("grid_mapping_name") == "lambert_cylindrical_equal_area" and _SCALES[0] in attrs and has_own_earth:
        squared = float(attrs.pop(_SCALES[0])) ** 2
        sine = math.sqrt((1 - squared) / (1 - squared * squared_eccentricity(attrs)))
        attrs["standard_parallel"] = math.degrees(math.asin(sine))


def squared_eccentricity(attrs: dict[str, Any]) -> float:
    """Return that of a grid mapping's ellipsoid, which is 0 if it gives none."""
    flattening = 0.0
    if attrs.get("inverse_flattening"):
        flattening = 1 / float(attrs["inverse_flattening"])
    elif "semi_minor_axis" in attrs and "semi_major_axis" in attrs:
        flattening = 1 - float(attrs["semi_minor_axis"]) / float(attrs["semi_major_axis"])
    return flattening * (2 - flattening)


@lru_cache(maxsize=32)
def _transformer(projection: Projection, unit: str | None) -> Any:
    import pyproj

    return pyproj.Transformer.from_crs("EPSG:4326", _crs(projection, unit), always_xy=True)
