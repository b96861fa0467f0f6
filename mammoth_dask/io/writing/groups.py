"""Keep the other groups of a file or store, when a dataset that came from it is written in its place."""

from __future__ import annotations

import shutil
import warnings
from pathlib import Path
from typing import Any, BinaryIO

import xarray as xr

from ..formats.detection import identify
from ..formats.locks import NETCDF_LOCK
from ..states.opening import GROUP
from ..storage.copies import local_file
from ..storage.locations import Location, Remote, absolute, with_file
from ..storage.zarr_metadata import arrays_in, is_zarr, read_metadata

ROOT = "/"
Layout = dict[str, set[str]]
"""The names of the variables in each group of a file, by the group's path."""


def group_path(group: str | None) -> str:
    return ROOT + (group or "").strip("/")


def opened_group(ds: xr.Dataset) -> str | None:
    """Return the group that `open_state` was given for this dataset, if it still says."""
    for encoding in (ds.encoding, *(variable.encoding for variable in ds.variables.values())):
        if GROUP in encoding:
            return str(encoding[GROUP])
    return None


def home_in(target: Location, ds: xr.Dataset, as_zarr: bool) -> str | None:
    """Return the group of `target` that `ds` replaces, or None if it replaces the whole.

    That is so if the target has no groups, or has nothing to do with `ds`. Groups that cannot be kept are refused.
    """
    is_store = not target.is_file() and is_zarr(target)
    layout = _zarr_layout(target) if is_store else netcdf_layout(target)
    if len(layout) < 2:
        return None

    names = {str(ds[name].attrs.get("hdf5_path", name)).rpartition("/")[2] for name in ds.data_vars}
    holders = [group for group, variables in layout.items() if names & variables]
    opened = opened_group(ds)
    if opened is not None and group_path(opened) in layout:
        holders = [group_path(opened)]
    elif ROOT in holders or (not holders and ds.encoding.get("source") == str(absolute(target))):
        holders = [ROOT]
    if not holders:
        return None

    if len(holders) > 1:
        raise _would_be_lost(target, f"the variables come from several of them, {holders}")
    if is_store != as_zarr:
        raise _would_be_lost(target, "it would be written in another format")
    if is_store and not (target / "zarr.json").is_file():
        raise _would_be_lost(target, "they are in Zarr 2, and results are written in Zarr 3")
    if is_store and holders != [ROOT]:
        raise _would_be_lost(target, "only the root of a Zarr store is written")
    clashes = [name for name in ds.variables if f"{holders[0].rstrip('/')}/{name}" in layout]
    if clashes:
        raise _would_be_lost(target, f"ds has a variable with the name of one, {clashes[0]!r}")
    return holders[0]


def _would_be_lost(target: Location, cause: str) -> ValueError:
    return ValueError(
        f"{target} has groups that a write in its place would lose, since {cause}. Write to another path, or use "
        f"md.io.write_members, which changes only values"
    )


def netcdf_layout(file: Location) -> Layout:
    """Return the layout of a netCDF-4 or HDF5 file, and an empty one for anything else."""
    import h5py

    def read(opened: BinaryIO) -> Layout:
        try:
            with NETCDF_LOCK, h5py.File(opened) as root:
                return _layout_below(root)
        except OSError as error:
            if not str(error).startswith("Unable to"):  # not HDF5's verdict on the file, but a failure to read it
                raise
            return {}

    return with_file(file, read) if file.is_file() else {}


def _layout_below(group: Any) -> Layout:
    import h5py

    kinds = {name: group.get(name, getclass=True) for name in group if group.get(name) is not None}
    layout = {group.name: {name for name, kind in kinds.items() if kind is h5py.Dataset}}
    for name, kind in kinds.items():
        if kind is h5py.Group and isinstance(group.get(name, getlink=True), h5py.HardLink):
            layout |= _layout_below(group[name])
    return layout


def _zarr_layout(store: Location) -> Layout:
    """Return the layout of a store's root and of the groups just below it."""
    groups = zarr_groups(store)
    if not groups:
        return {}
    layout = {group_path(name): set(_children(store / name)) for name in groups}
    return layout | {ROOT: set(_children(store)) - set(groups)}


def zarr_groups(store: Location) -> list[str]:
    """List the groups just below a store's root."""
    nodes = arrays_in(read_metadata(store))
    if nodes:
        return [name for name, node in nodes.items() if node["node_type"] == "group" and "/" not in name]
    folders = [name for name in _children(store) if (store / name).is_dir()]
    return [name for name in folders if _is_group(store / name)]


def _is_group(folder: Location) -> bool:
    return read_metadata(folder).get("node_type") == "group" or (folder / ".zgroup").is_file()


def _children(folder: Location) -> list[str]:
    return folder.children() if isinstance(folder, Remote) else [path.name for path in folder.iterdir()]


def copy_others(target: Location, draft: Path, home: str) -> None:
    """Copy every group of the target but `home` into the draft, as it is stored."""
    if draft.is_dir():
        _copy_zarr_groups(Path(str(target)), draft)
        return

    import netCDF4

    with local_file(target) as file:
        if identify(file) != "netCDF":
            raise _would_be_lost(target, "it is not a netCDF file")
        with NETCDF_LOCK, netCDF4.Dataset(file) as old, netCDF4.Dataset(draft, "r+") as new:
            _copy_tree(old, new, home, target)


def _copy_zarr_groups(store: Path, draft: Path) -> None:
    import zarr

    for name in zarr_groups(store):
        shutil.copytree(store / name, draft / name)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(Consolidated metadata|Zarr V3 spec)")
        zarr.consolidate_metadata(draft)


def _copy_tree(old: Any, new: Any, home: str, target: Location) -> None:
    if old.path != home:
        new.setncatts(old.__dict__)
        for name, dim in old.dimensions.items():
            new.createDimension(name, None if dim.isunlimited() else dim.size)
        for variable in old.variables.values():
            _copy_variable(variable, new, target)
    for name, group in old.groups.items():
        _copy_tree(group, new.createGroup(name), home, target)


def _copy_variable(old: Any, group: Any, target: Location) -> None:
    import netCDF4

    if isinstance(old.datatype, netCDF4.CompoundType | netCDF4.EnumType | netCDF4.VLType) and old.dtype is not str:
        raise _would_be_lost(target, f"{old.name!r} in {group.path} has a type of the file's own")
    for dim in old.get_dims():
        _share_dimension(dim, group, target)

    attrs = dict(old.__dict__)
    filters = old.filters()
    chunking = old.chunking()
    new = group.createVariable(
        old.name,
        old.dtype,
        old.dimensions,
        compression="zlib" if filters["zlib"] else None,
        complevel=filters["complevel"],
        shuffle=filters["shuffle"],
        fletcher32=filters["fletcher32"],
        chunksizes=None if chunking == "contiguous" else chunking,
        endian=old.endian(),
        fill_value=attrs.pop("_FillValue", None),
    )
    new.setncatts(attrs)
    for variable in (old, new):
        variable.set_auto_maskandscale(False)
        variable.set_auto_chartostring(False)
    if old.size:
        new[...] = old[...]


def _share_dimension(old: Any, group: Any, target: Location) -> None:
    """Make sure that a dimension which a group takes from one above it is still there, and has its size."""
    owner = group
    while owner.path != old.group().path:
        owner = owner.parent
    if old.name not in owner.dimensions:
        owner.createDimension(old.name, None if old.isunlimited() else old.size)
    new = owner.dimensions[old.name]
    is_still_empty = new.isunlimited() and new.size == 0
    if new.size != old.size and not is_still_empty:
        raise _would_be_lost(target, f"{group.path} shares the dimension {old.name!r}, whose size has changed")
