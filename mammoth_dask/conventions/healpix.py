"""Compute the positions of the cells of a HEALPix grid (Górski et al. 2005), which a file gives only as indices."""

from typing import Any

import numpy as np
import xarray as xr

from .dimensions import named
from .projection import Projection, squared_eccentricity

# For each of the twelve faces: the ring of its southern corner, in sides, and its longitude, in eighths of a turn.
_FACE_RINGS = np.repeat([2, 3, 4], 4)
_FACE_LONGITUDES = np.array([1, 3, 5, 7, 0, 2, 4, 6, 1, 3, 5, 7])


def cell_positions(ds: xr.Dataset, mapping: Projection) -> dict[str, xr.Variable]:
    """Return the latitude and the longitude of each cell. The attributes may be CF's, or those of ICON and CDO."""
    attrs = mapping.attrs
    scheme = str(attrs.get("indexing_scheme", attrs.get("healpix_order")))
    side = 2 ** int(attrs["refinement_level"]) if "refinement_level" in attrs else int(attrs.get("healpix_nside", 0))
    cells = _cells(ds, 12 * side**2)
    if cells is None or not side or scheme not in ("nested", "nest", "ring"):
        raise ValueError(
            f"the HEALPix grid {mapping.name!r} needs a refinement_level, the indexing_scheme 'nested' or 'ring', and "
            f"a coordinate with the standard name healpix_index: give it those, or give ds latitudes and longitudes"
        )

    locate = _by_ring if scheme == "ring" else _nested
    ring, longitude = locate(cells.values.astype(np.int64), side)
    latitude = _geodetic(_latitude_of(ring, side), attrs)
    return {
        "latitude": xr.Variable(cells.dims, np.degrees(latitude), {"units": "degrees_north"}),
        "longitude": xr.Variable(cells.dims, longitude % 360, {"units": "degrees_east"}),
    }


def _cells(ds: xr.Dataset, count: int) -> xr.Variable | None:
    """Return the indices of the dataset's cells, of the `count` that the globe has."""
    for values in ds.variables.values():
        if values.attrs.get("standard_name") == "healpix_index":
            return values
    for dim in map(str, ds.dims):
        if ds.sizes[dim] == count or (dim in ("cell", "cells") and dim in ds.variables):
            return named(ds, dim)
    return None


def _quarter(ring: np.ndarray, side: int) -> np.ndarray:
    """Return a quarter of the number of cells in each ring. Rings count from 1 at the north pole."""
    return np.minimum(np.minimum(ring, 4 * side - ring), side)


def _nested(cells: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the ring and the longitude of cells whose indices interleave the bits of a row and a column."""
    face, within = np.divmod(cells, side**2)
    column = np.zeros_like(cells)
    row = np.zeros_like(cells)
    for bit in range(side.bit_length()):
        column |= (within >> 2 * bit & 1) << bit
        row |= (within >> 2 * bit + 1 & 1) << bit

    ring = _FACE_RINGS[face] * side - column - row - 1
    return ring, 45 * (_FACE_LONGITUDES[face] + (column - row) / _quarter(ring, side))


def _by_ring(cells: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the ring and the longitude of cells that are numbered eastward along one ring after another."""
    counts = 4 * _quarter(np.arange(4 * side), side)
    ends = np.cumsum(counts)
    ring = np.searchsorted(ends, cells, side="right")

    # Between the polar caps, every other ring begins on the meridian of Greenwich.
    is_on_meridian = (abs(ring - 2 * side) < side) & ((ring - side) % 2 == 1)
    along = cells - ends[ring - 1] + np.where(is_on_meridian, 0, 0.5)
    return ring, 360 * along / counts[ring]


def _latitude_of(ring: np.ndarray, side: int) -> np.ndarray:
    """Return each ring's latitude in radians."""
    north_of_equator = 2 * side - ring
    in_cap = np.sign(north_of_equator) * (1 - _quarter(ring, side) ** 2 / (3 * side**2))
    between_caps = 2 * north_of_equator / (3 * side)
    return np.arcsin(np.where(abs(north_of_equator) > side, in_cap, between_caps))


def _geodetic(authalic: np.ndarray, attrs: dict[str, Any]) -> np.ndarray:
    """Convert latitudes from the sphere of equal area, on which the cells lie, to the mapping's ellipsoid."""
    e2 = squared_eccentricity(attrs)
    shift = (e2 / 3 + 31 * e2**2 / 180) * np.sin(2 * authalic) + 23 * e2**2 / 360 * np.sin(4 * authalic)
    return np.asarray(authalic + shift)
