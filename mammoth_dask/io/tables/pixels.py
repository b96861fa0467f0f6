"""Give each pixel of a product its own position and time, rather than those of its platform or of its file."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ...conventions.projection import Projection, projection_of
from ...observations.roles import Evidence, best, find, words
from ...units import convert
from ..errors import FileError
from ..formats.time_units import is_time_unit

_ANGLES = ("latitude", "longitude")
_PLATFORM = re.compile(r"(sub)?sat(ellite)?|spacecraft|sc|subpoint|nadir|ssp|sub|sun|solar|subsolar")
"""Words in the name of a position that is not that of a measurement."""
_CARRIER = re.compile(r"platform|sensor|instrument|aircraft|plane|ship|radar|antenna|observer")
"""Words in the name of a position that is a measurement's only if the file has no other."""
_DURATION = re.compile(
    r"([mu]?s|msec|(milli|micro)?sec(ond)?s?|min(ute)?s?|h|hours?|hrs?|days?)( (since|from|after) \D+)?", re.IGNORECASE
)
_SAYS_OFFSET = re.compile(r"\b(dtime|delta ?t(ime)?|time ?(offset|delta|diff(erence)?)|(offset|relative) ?time)\b")
_FROM = r"\b(from|since|after|minus|relative to|with respect to|added to|offset to)\b"
_FROM_REFERENCE = re.compile(
    rf"{_FROM} (the )?(\w+ )?((ref(erence)?|base|start)\b[\w ]{{0,12}}time|(granule|file|orbit|product) (start|time))"
    rf"|{_FROM} (the )?(start|beginning) of (the )?(granule|file|orbit|product)|\btime plus\b"
)
_OWN_TIME = re.compile(r"delta|offset|scan|pixel|line|row|obs|measure|acqui|sampl", re.IGNORECASE)


class _Map(NamedTuple):
    """A grid mapping, and the names of its coordinates."""

    projection: Projection
    y: Hashable
    x: Hashable


def own_positions(ds: xr.Dataset, observed: Sequence[Hashable]) -> xr.Dataset:
    """Drop the latitudes and longitudes that would be taken for those of the `observed` variables, but are not."""
    dims = {dim for name in observed for dim in ds.variables[name].dims}
    listed = set(" ".join(ds.variables[name].encoding.get("coordinates", "") for name in observed).split())
    mapped = _map_of(ds, observed)
    for role in _ANGLES:
        candidates = [name for name, variable in ds.variables.items() if may_be(role, name, variable)]
        candidates = [name for name in candidates if _spanned(ds, name) <= dims]
        if mapped:  # without positions for the whole map, the grid mapping gives them
            spanned = _spanned(ds, mapped.y) | _spanned(ds, mapped.x)
            own = [name for name in candidates if _spanned(ds, name) >= spanned]
        else:
            own = [name for name in candidates if not _is_of_platform(ds, name, dims)]

        chosen = _finest(ds, role, own, listed)
        rivals = [name for name in candidates if name != chosen and _is_rival(ds, role, name, chosen)]
        if not rivals:
            continue
        ds = ds.drop_vars([name for name in rivals if name not in observed]).copy()
        if chosen is not None:  # its name alone may not say enough
            ds.variables[chosen].attrs["standard_name"] = role
    return ds


def position_dims(ds: xr.Dataset) -> set[Hashable]:
    """Return the dimensions along which the measurements of a file lie beside each other."""
    examples = {(each.dims, str(each.attrs.get("grid_mapping"))): name for name, each in ds.variables.items()}
    for name in examples.values():
        mapped = _map_of(ds, [name]) if ds.variables[name].ndim >= 2 else None
        if mapped:
            return {*ds[mapped.y].dims, *ds[mapped.x].dims}

    dims: set[Hashable] = set()
    attrs = {name: variable.attrs for name, variable in ds.variables.items()}
    for role in _ANGLES:
        own = {name: each for name, each in attrs.items() if not _is_named_for_platform(name)}
        name = find(role, own) or find(role, attrs)
        if name is not None:
            dims.update(ds[name].dims)
    return dims


def add_mapped_positions(table: pd.DataFrame, ds: xr.Dataset, observed: Sequence[Hashable]) -> None:
    """Add the latitudes and longitudes of rows that have only the coordinates of their file's grid mapping."""
    mapped = _map_of(ds, observed)
    if not mapped or all(find(role, {name: _attrs(ds, name) for name in table.columns}) for role in _ANGLES):
        return
    projection, y, x = mapped
    try:
        positions = projection.inverse(table[y].to_numpy(), table[x].to_numpy(), ds[x].attrs.get("units"))
    except ValueError as error:
        raise FileError(str(error)) from None
    for role, degrees in zip(_ANGLES, positions):
        table[role] = np.where(np.isfinite(degrees), degrees, np.nan)  # a pixel may look past the Earth


def reference_time(ds: xr.Dataset) -> Hashable | None:
    """Return the variable that an offset of time would count from."""
    return find("time", {name: each.attrs for name, each in ds.variables.items() if not _is_duration(each)})


def time_offset(ds: xr.Dataset) -> Hashable | None:
    """Return the variable that says how long after the file's reference time each pixel was measured.

    It is a duration that says that it counts from that time, or else calls itself an offset and names no other origin.
    """
    if reference_time(ds) is None:
        return None
    durations = [name for name, each in ds.variables.items() if each.ndim and _is_duration(each)]
    texts = {
        name: _description(ds, name) for name in durations if ds[name].attrs.get("standard_name") in (None, "time")
    }
    described = [name for name, text in texts.items() if _FROM_REFERENCE.search(text)]
    named = [name for name, text in texts.items() if _SAYS_OFFSET.search(text)]
    without_origin = [name for name in named if not re.search(_FROM, texts[name])]
    candidates = [name for name in described if name in named] or described or without_origin
    if len(candidates) > 1:
        raise FileError(f"has several offsets from its reference time, {candidates}: save it with only the pixels' own")
    return candidates[0] if candidates else None


def _is_duration(variable: xr.Variable) -> bool:
    return _DURATION.fullmatch(str(variable.attrs.get("units"))) is not None


def own_times(table: pd.DataFrame, ds: xr.Dataset, offset: Hashable | None) -> pd.DataFrame:
    """Replace a time that stands for the whole file by each row's own. `ds` has its times still as numbers."""
    reference = find("time", {name: _attrs(ds, name) for name in table.columns if name != offset})
    if reference is None or table[reference].dtype.kind != "M":
        return table

    if offset in table and _is_only_a_reference(table[reference], ds[reference], ds[offset]):
        unit = ds[offset].attrs["units"].lower().split()[0]
        seconds = pd.Series(convert(table[offset].to_numpy(float), unit, "s", what=repr(offset)))
        if seconds.notna().any():  # some products have the variable, but never fill it
            table[reference] += pd.to_timedelta((1e6 * seconds).round(), "us")
            if offset == "time":  # it would be taken for the rows' time
                table["time"] = table.pop(reference)
        return table

    finer = [name for name in table.columns if name != reference and _is_own_time(ds, name)]
    if finer and ds[reference].size == 1:
        table[reference] = table.pop(max(finer, key=lambda name: ds[name].size))
    return table


def _is_only_a_reference(times: pd.Series, time: xr.DataArray, offset: xr.DataArray) -> bool:
    """Tell whether an offset has yet to be added to a time. One that is as detailed as the offset includes it."""
    if time.size < offset.size or time.ndim < offset.ndim:
        return True
    return times.nunique() == 1 and "reference" in f"{time.attrs.get('long_name')} {offset.attrs.get('long_name')}"


def _is_own_time(ds: xr.Dataset, name: Hashable) -> bool:
    attrs = _attrs(ds, name)
    if not is_time_unit(attrs.get("units")) or ds[name].size == 1:
        return False
    return attrs.get("standard_name") == "time" or bool(_OWN_TIME.search(f"{name} {attrs.get('long_name')}"))


def _attrs(ds: xr.Dataset, name: Hashable) -> dict[Any, Any]:
    return ds.variables[name].attrs if name in ds.variables else {}


def _description(ds: xr.Dataset, name: Hashable) -> str:
    """Return the words of a variable's name, and of each attribute that describes it, in lower case."""
    texts = [name, *(ds[name].attrs.get(key, "") for key in ("long_name", "comment", "description", "units"))]
    return "; ".join(" ".join(words(str(text))) for text in texts)


def _spanned(ds: xr.Dataset, name: Hashable) -> set[Hashable]:
    return {dim for dim, size in ds.variables[name].sizes.items() if size > 1}


def may_be(role: str, name: Hashable, variable: xr.Variable) -> bool:
    """Tell whether a variable may be a "latitude" or a "longitude": `pixel_lon` may, and `long_wave` may not."""
    is_angle = str(variable.attrs.get("units", "deg")).lower().startswith(("deg", "rad"))
    weakest = Evidence.WORD if is_angle and words(str(name))[:1] != ("long",) else Evidence.UNIT
    return bool(best(role, {name: variable.attrs}, weakest))


def _is_named_for_platform(name: Hashable) -> bool:
    return any(map(_PLATFORM.fullmatch, words(str(name))))


def _is_of_platform(ds: xr.Dataset, name: Hashable, dims: set[Hashable]) -> bool:
    """Tell whether a position is a satellite's, which stands for a whole scan or image of pixels."""
    description = ds.variables[name].attrs.get("long_name", "")
    is_named = _is_named_for_platform(name) or re.search("sub-?satellite|subpoint|spacecraft", str(description), re.I)
    return bool(is_named) and len(dims) > 1 and ds.variables[name].ndim < 2


def _finest(ds: xr.Dataset, role: str, candidates: list[Hashable], listed: set[str]) -> Hashable | None:
    """Choose among positions: those that the variable lists as coordinates, then the most detailed, then by name."""
    candidates = [name for name in candidates if name in listed] or candidates
    candidates = [name for name in candidates if not _is_named_for_platform(name)] or candidates
    # A unit alone says little: directions are given in degrees_north too.
    standard = {name: {"standard_name": ds.variables[name].attrs.get("standard_name")} for name in candidates}
    candidates = [name for name in candidates if best(role, {name: standard[name]}, Evidence.WORD)] or candidates
    most = max((len(_spanned(ds, name)) for name in candidates), default=0)
    finest = {name: ds.variables[name].attrs for name in candidates if len(_spanned(ds, name)) == most}
    carried = {name: attrs for name, attrs in finest.items() if not any(map(_CARRIER.fullmatch, words(str(name))))}
    return next(iter(best(role, carried or finest, Evidence.WORD)), None)


def _is_rival(ds: xr.Dataset, role: str, name: Hashable, chosen: Hashable | None) -> bool:
    """Tell whether a variable would be taken for the position in place of the chosen one."""
    if chosen is None:
        return True
    attrs = {each: ds.variables[each].attrs for each in ds.variables if each in (name, chosen)}
    return best(role, attrs, Evidence.WORD)[0] == name


def _map_of(ds: xr.Dataset, observed: Sequence[Hashable]) -> _Map | None:
    """Return the map that the observed variables lie on, if they lie on one."""
    variable = ds.variables[observed[0]]
    projection = projection_of(ds, variable)
    if projection is None:
        return None
    along = [name for name, each in ds.variables.items() if each.dims and set(each.dims) <= set(variable.dims)]
    y = next((name for name in along if _is_axis(name, _attrs(ds, name), "y")), None)
    x = next((name for name in along if _is_axis(name, _attrs(ds, name), "x")), None)
    if y is None or x is None or projection.kind == "geographic":
        return None
    return _Map(projection, y, x)


def _is_axis(name: Hashable, attrs: dict[Any, Any], axis: str) -> bool:
    """Tell whether a coordinate is the "x" or the "y" of a projection or of a rotated pole."""
    rotated = {"x": "grid_longitude", "y": "grid_latitude"}[axis]
    standard_name = str(attrs.get("standard_name"))
    if standard_name == rotated or standard_name.startswith(f"projection_{axis}_"):
        return True
    if any(find(role, {name: attrs}) for role in _ANGLES):
        return False
    usual = {"x": r"x(c|grid|dim)?|rlon|easting", "y": r"y(c|grid|dim)?|rlat|northing"}[axis]
    return str(attrs.get("axis")).lower() == axis or bool(re.fullmatch(usual, str(name), re.IGNORECASE))
