"""Match a dataset with its members' templates: where each variable is in them, and whether the grids agree."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...conventions.dimensions import MEMBER_NAMES, is_time, is_time_dim
from ...dask_tools.windows import windows_of
from ...grids.parameters import parameters_among
from ..errors import FileError, reading
from ..formats.detection import identify
from ..formats.locks import NETCDF_LOCK
from ..formats.netcdf import open_with_packings
from ..formats.packing import VALID_RANGE, Packing, numbers_in
from ..states.arrays import FileArray, OpenGroup
from ..states.ensemble import are_equal, locates
from ..storage.copies import local_file
from ..storage.locations import Location
from ..storage.stamps import FileStamp
from .encoding import is_checksum
from .groups import ROOT, group_path, netcdf_layout

_SMALL = 2**12


class Place(NamedTuple):
    """Where a variable is in a netCDF file."""

    group: str
    name: str

    @property
    def path(self) -> str:
        return f"{self.group.rstrip('/')}/{self.name}"


class Stored(NamedTuple):
    """A variable of a template on a disk, whose bytes can be reached without the netCDF library."""

    array: FileArray
    dims: tuple[Hashable, ...]
    unit: str | None
    packing: Packing
    has_checksum: bool

    def fits(self, variable: xr.Variable) -> bool:
        """Tell whether each row of a variable has this one's unit and order of dimensions."""
        ours = [dim for dim, size in zip(self.dims, self.array.shape) if size != 1]
        theirs = [dim for dim, size in zip(variable.dims[1:], variable.shape[1:]) if size != 1]
        return ours == theirs and variable.attrs.get("units") in (self.unit, None)


class Match(NamedTuple):
    """What is to be written into the copy of one template."""

    places: dict[Hashable, Place]
    stored: dict[Hashable, Stored]
    """Those of the variables whose bytes can be reached."""
    lacking: list[Hashable]
    """Those of the variables that the template lacks: parameters, and the labels of their new dimensions."""


class Template:
    """A netCDF file on a disk, whose variables are decoded as `open_state` decodes them.

    With `may_share`, it uses a state's open handle on the file. Whatever is read through that stays in its cache.
    """

    def __init__(self, file: Path, may_share: bool = True) -> None:
        self._may_share = may_share
        self.file = file
        self._stamp = FileStamp.of(file)
        self._groups: dict[str, OpenGroup] = {}
        self._own: list[xr.Dataset] = []

    def group(self, path: str) -> xr.Dataset:
        return self._open(path).ds

    def _open(self, path: str) -> OpenGroup:
        if path not in self._groups:
            opened = OpenGroup.shared(self._stamp, path) if self._may_share else None
            if opened is None:
                ds, packings = open_with_packings(self.file, "netCDF", None if path == ROOT else path)
                self._own.append(ds)
                opened = OpenGroup(self._stamp, path, ds, packings)
            self._groups[path] = opened
        return self._groups[path]

    def stored(self, places: Mapping[Hashable, Place]) -> dict[Hashable, Stored]:
        """Describe those of these variables whose bytes can be reached."""
        arrays = {}
        for group in {place.group for place in places.values()}:
            arrays[group] = self._open(group).arrays(scratch=None)

        stored = {}
        for name, place in places.items():
            array = arrays[place.group].get(place.name)
            attrs = self[place].attrs
            if array is not None and not attrs.keys() & set(VALID_RANGE):  # which `patch` checks for plain integers
                stored[name] = Stored(
                    array=replace(array, held=None),
                    dims=self[place].dims,
                    unit=attrs.get("units"),
                    packing=self._open(place.group).packings[place.name],
                    has_checksum=any(is_checksum(key, value) for key, value in attrs.items()),
                )
        return stored

    def __getitem__(self, place: Place) -> xr.Variable:
        return self.group(place.group).variables[place.name]

    def close(self) -> None:
        with NETCDF_LOCK:
            for ds in self._own:
                ds.close()


def match_templates(
    ds: xr.Dataset, member: str | None, templates: Sequence[Location], group: str | None, with_times: bool
) -> list[Match]:
    """Return, for each template, the variables that may have changed and their places in it."""
    grid = {name: each.squeeze().compute() for name, each in ds.variables.items() if _is_grid(ds, name, member)}
    wanted = [name for name in ds.variables if _is_written(ds, name, member, with_times)]
    shared = [name for name in wanted if member not in ds.variables[name].dims and len(templates) > 1]

    matches = []
    first_values: dict[Hashable, np.ndarray] = {}
    for number, source in enumerate(templates):
        with _opened(source) as template:
            places = _places(ds, template, group)
            own = {name: places[name] for name in wanted if name in places}
            if not any(name in places for name in ds.data_vars):
                raise FileError(f"has none of the variables of ds, {list(ds.data_vars)}: is it the right template?")
            for name, place in own.items():
                _check_sizes(name, ds.variables[name], template[place], member)
                _check_unpacked(name, ds.variables[name])
            for name in grid.keys() & places.keys():
                _check_positions(name, grid[name], template[places[name]].squeeze())
            for name in own.keys() & shared:
                values = template[own[name]].values
                if not are_equal(first_values.setdefault(name, values), values):
                    _check_not_borrowed(name, ds.variables[name], first_values[name], templates[0])
                    shared.remove(name)

            lazy = {name: place for name, place in own.items() if _is_lazy_ensemble(ds.variables[name], member)}
            stored = template.stored(lazy) if isinstance(source, Path) else {}
            index = {member: number} if member else {}
            for name in list(own):
                variable = ds.variables[name]
                if name in stored and _is_read_from(variable, number, stored[name]):
                    del own[name], stored[name]
                elif variable.size <= _SMALL and _is_same(variable, index, template[own[name]]):
                    del own[name]
            lacking = _lacking_parameters(ds, member, wanted, places, template)
        matches.append(Match(own | lacking, stored, list(lacking)))
    return matches


def _lacking_parameters(
    ds: xr.Dataset, member: str | None, wanted: Sequence[Hashable], places: Mapping[Hashable, Place], template: Template
) -> dict[Hashable, Place]:
    """Give a place beside the fields to each parameter that a template lacks, since its estimate would be lost."""
    absent = [name for name in wanted if name not in places and "hdf5_path" not in ds.variables[name].attrs]
    if member is None or not absent:
        return {}
    fields = [name for name in ds.data_vars if name in places]
    names = parameters_among(absent, ds, ds[fields], member)
    group = places[fields[0]].group
    sizes = template.group(group).sizes

    labels = []
    for name in names:
        for dim, size in ds.variables[name].sizes.items():
            if dim != member and sizes.get(dim, size) != size:
                raise FileError(
                    f"lacks the parameter {name!r}, which cannot be added: it has {size} entries along {dim!r}, and "
                    f"the file has {sizes[dim]}. Rename that dimension, or drop the parameter from ds"
                )
            if dim != member and dim in ds.indexes and dim not in sizes:
                labels.append(dim)
    return {name: Place(group, str(name)) for name in (*names, *labels)}


def _is_lazy_ensemble(variable: xr.Variable, member: str | None) -> bool:
    return variable.chunks is not None and variable.dims[:1] == (member,)


def _is_read_from(variable: xr.Variable, number: int, stored: Stored) -> bool:
    """Tell whether a member's values are simply those of its template, which have not even been read yet."""
    windows = windows_of(variable)
    source = windows.sole_source(number) if windows and stored.fits(variable) else None
    if not isinstance(source, FileArray):
        return False
    return (source.stamp, source.name, source.shape) == (stored.array.stamp, stored.array.name, stored.array.shape)


def _is_same(variable: xr.Variable, index: Mapping[str, int], theirs: xr.Variable) -> bool:
    """Tell whether a member's values are in memory, and are those of its template."""
    if variable.chunks is not None or variable.attrs.get("units") != theirs.attrs.get("units"):
        return False
    ours = variable.isel(index, missing_dims="ignore")
    return ours.dims == theirs.dims and ours.dtype == theirs.dtype and are_equal(ours.values, theirs.values)


@contextmanager
def _opened(source: Location) -> Iterator[Template]:
    with reading(source), local_file(source) as file:
        if identify(file) != "netCDF":
            raise FileError("is no netCDF file, which a template must be")
        with closing(Template(file)) as template:
            yield template


def _is_time_coordinate(ds: xr.Dataset, name: Hashable) -> bool:
    return is_time(ds.variables[name]) or is_time_dim(ds, str(name))


def _is_grid(ds: xr.Dataset, name: Hashable, member: str | None) -> bool:
    """Tell whether a variable holds positions, which are compared with the templates' and never written."""
    variable = ds.variables[name]
    if member in variable.dims or variable.dtype.kind not in "iuf" or _is_time_coordinate(ds, name):
        return False
    return locates(name, variable)


def _is_written(ds: xr.Dataset, name: Hashable, member: str | None, with_times: bool) -> bool:
    """Tell whether a variable belongs in the files: data, and those coordinates of which each member has its own."""
    variable = ds.variables[name]
    if name in ds.data_vars:
        return not _is_grid(ds, name, member)
    is_members_label = str(name).casefold() in MEMBER_NAMES or variable.attrs.get("standard_name") == "realization"
    if name == member or is_members_label:
        return False
    if _is_time_coordinate(ds, name):
        return with_times
    return member in variable.dims


def _places(ds: xr.Dataset, template: Template, group: str | None) -> dict[Hashable, Place]:
    """Find the variables of `ds` in the given group, or else in the root, or else in any group."""
    home = group_path(group)
    layout = {} if home == ROOT else netcdf_layout(template.file)
    if home not in layout:
        home = ROOT
    variables = template.group(home).variables
    if home != ROOT or any(name in variables for name in ds.data_vars):
        return {name: Place(home, str(name)) for name in ds.variables if name in variables}

    # `open_state` merges the groups of a file whose root has no data.
    layout = netcdf_layout(template.file)
    places = {}
    for name, variable in ds.variables.items():
        parent, _, leaf = str(variable.attrs.get("hdf5_path", name)).rpartition("/")
        holders = [group_path(parent)] if "hdf5_path" in variable.attrs else list(layout)
        holders = [path for path in holders if leaf in layout.get(path, ()) and leaf in template.group(path).variables]
        if len(holders) > 1 and name in ds.data_vars:
            raise FileError(f"has {name!r} in each of the groups {holders}: name one with group=")
        if holders:
            places[name] = Place(holders[0], leaf)
    return _one_for_each(places)


def _one_for_each(places: Mapping[Hashable, Place]) -> dict[Hashable, Place]:
    """Leave out a variable that was derived from another, and so has inherited the attribute with that one's path."""
    owners: dict[Place, Hashable] = {}
    for name in sorted(places, key=lambda name: name != places[name].name):
        place = places[name]
        owner = owners.setdefault(place, name)
        if owner not in (name, place.name):
            raise FileError(
                f"has one {place.path!r}, which both {owner!r} and {name!r} of ds name as their hdf5_path: drop one"
            )
    return {name: place for name, place in places.items() if owners[place] == name}


def _check_sizes(name: Hashable, ours: xr.Variable, theirs: xr.Variable, member: str | None) -> None:
    def sizes(variable: xr.Variable) -> dict[Hashable, int]:
        return {dim: size for dim, size in variable.sizes.items() if size != 1 and dim != member}

    if sizes(ours) != sizes(theirs):
        raise FileError(
            f"its {name!r} has the sizes {sizes(theirs)}, but that of ds {sizes(ours)}: the grids must match"
        )


def _check_unpacked(name: Hashable, ours: xr.Variable) -> None:
    """Refuse stored numbers, as xarray's ``mask_and_scale=False`` leaves them, lest they be packed twice."""
    for key, neutral in (("scale_factor", 1), ("add_offset", 0)):
        if any(number != neutral for number in numbers_in(ours.attrs.get(key))):
            raise FileError(
                f"cannot take {name!r}, which seems to be still packed, since it has the attribute {key} = "
                f"{ours.attrs[key]}. Pass xr.decode_cf(ds), or delete that attribute if you have unpacked the values"
            )


def _check_positions(name: Hashable, ours: xr.Variable, theirs: xr.Variable) -> None:
    if set(ours.dims) != set(theirs.dims):  # such as a level that was selected
        return
    ours = ours.transpose(*theirs.dims)
    if ours.shape != theirs.shape or not np.allclose(ours.values, theirs.values, rtol=1e-6, equal_nan=True):
        raise FileError(f"its {name!r} has other values than that of ds: the grids must match")


def _check_not_borrowed(name: Hashable, ours: xr.Variable, first: np.ndarray, first_source: Location) -> None:
    """Refuse the first member's value in place of each member's own, as xarray's ``compat="override"`` leaves it."""
    if are_equal(np.squeeze(ours.values), np.squeeze(first)):
        raise FileError(
            f"has its own {name!r}, but ds has only that of {first_source}, which would be given to every member. "
            f"To keep each member's own, pass ds.drop_vars({name!r}). To replace them, give it the members' dimension"
        )
