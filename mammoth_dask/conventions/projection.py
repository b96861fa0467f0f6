"""Map projections and rotated poles, through pyproj."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr

from ..units import convert

_DEFINING = ("grid_mapping_name", "crs_wkt", "spatial_ref")
_NOT_PROJECTED = {"rotated_latitude_longitude": "rotated", "latitude_longitude": "geographic"}


@dataclass(frozen=True)
class Projection:
    """The CF grid mapping in the variable `name`. Its attributes are kept as JSON, so that it can be hashed."""

    name: str
    attributes: str

    @property
    def kind(self) -> str:
        """One of "projected", "rotated" and "geographic"."""
        mapping = json.loads(self.attributes).get("grid_mapping_name")
        if mapping:
            return _NOT_PROJECTED.get(mapping, "projected")
        crs = _crs(self, None)
        return "projected" if crs.is_projected else "rotated" if crs.is_derived else "geographic"

    def forward(self, latitude: np.ndarray, longitude: np.ndarray, unit: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Convert positions on the Earth to y and x in the grid's `unit`. Positions off the map become infinite."""
        x, y = _transformer(self, unit).transform(longitude, latitude)
        return y / self._step(unit), x / self._step(unit)

    def inverse(self, y: np.ndarray, x: np.ndarray, unit: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Convert y and x in the grid's `unit` to latitudes and longitudes."""
        y, x = (each.astype(float) * self._step(unit) for each in (y, x))
        longitude, latitude = _transformer(self, unit).transform(x, y, direction="INVERSE")
        return latitude, longitude

    def _step(self, unit: str | None) -> float:
        """Return the length of the grid's unit in the projection's own unit."""
        if not unit or self.kind != "projected":
            return 1.0
        height = unit.startswith("rad") and json.loads(self.attributes).get("perspective_point_height")
        if height:
            return float(height)  # a satellite's scan angles
        own = f"{_crs(self, unit).axis_info[0].unit_conversion_factor!r} m"
        return float(convert(1.0, unit, own, what=f"the positions in {self.name!r}"))

    def scale(self, latitude: float, longitude: float) -> float:
        """Return how many times longer a distance is on the map than on the Earth, at this position."""
        import pyproj

        return float(pyproj.Proj(_crs(self, None)).get_factors(longitude, latitude).areal_scale ** 0.5)


def projection_of(ds: xr.Dataset, values: xr.Variable | None) -> Projection | None:
    """Return the grid mapping that a variable names.

    If it names none, return the dataset's only mapping, because xarray's arithmetic can drop the attribute.
    """
    listed = "" if values is None else values.attrs.get("grid_mapping", values.encoding.get("grid_mapping", ""))
    mappings = [str(k) for k, each in ds.variables.items() if any(key in each.attrs for key in _DEFINING)]
    mappings = [name for name in mappings if name not in ds.data_vars or "grid_mapping" not in ds[name].attrs]
    names = [name for name in re.findall(r"[^\s:]+", str(listed)) if name in mappings]
    if not names and len(mappings) == 1:
        names = mappings
    if not names:
        return None
    attrs = {key: np.asarray(value).tolist() for key, value in ds.variables[names[0]].attrs.items()}
    return Projection(names[0], json.dumps(attrs, sort_keys=True, default=str))


@lru_cache(maxsize=32)
def _crs(projection: Projection, unit: str | None) -> Any:
    import pyproj

    attrs = json.loads(projection.attributes)
    # CF gives these in the unit of x and y, and pyproj reads them as metres.
    for key in ("false_easting", "false_northing"):
        if attrs.get(key):
            attrs[key] = float(convert(attrs[key], unit, "m", what=key))
    # Without this pyproj searches its database for Greenwich, which takes most of a second.
    attrs.setdefault("longitude_of_prime_meridian", 0.0)
    try:
        return pyproj.CRS.from_cf(attrs)
    except (pyproj.exceptions.CRSError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"the grid mapping {projection.name!r} cannot be read ({error}): correct its attributes, or give ds "
            f"latitudes and longitudes in two dimensions"
        ) from None


@lru_cache(maxsize=32)
def _transformer(projection: Projection, unit: str | None) -> Any:
    import pyproj

    return pyproj.Transformer.from_crs("EPSG:4326", _crs(projection, unit), always_xy=True)
