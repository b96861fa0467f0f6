"""The datasets of an HDF5 file, in all its groups, as they are stored."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..errors import FileError, reading
from ..storage.lazy import Slices, lazy_array
from .dimensions import Stored, name_dimensions
from .locks import NETCDF_LOCK
from .packing import SCALE

_BOOKKEEPING = ("CLASS", "NAME", "DIMENSION_", "REFERENCE_LIST", "DimensionNames", "_Netcdf4", "_NCProperties", "_nc3")


def convention(path: Path) -> str:
    """Tell ODIM, IODA and netCDF from plain HDF5."""
    with _open(str(path)) as file:
        if all(name in file for name in ("what", "where", "dataset1")):
            return "ODIM"
        if ("MetaData" in file and "ObsValue" in file) or any(name.endswith("@ObsValue") for name in file):
            return "IODA"
        if "_NCProperties" in file.attrs or "_nc3_strict" in file.attrs:
            return "netCDF"
        members = [member for member in map(file.get, file) if member is not None]
        if any(name.startswith("_Netcdf4") for member in members for name in member.attrs):
            return "netCDF"
    return "netCDF" if _netcdf_library_reads(path) else "HDF5"


def _netcdf_library_reads(path: Path) -> bool:
    """Tell whether a file is netCDF though it bears no mark of the library, as those from its old versions do.

    The library opens most HDF5 files, but it must make up dimensions for those that it did not write.
    """
    import netCDF4

    try:
        with NETCDF_LOCK, warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)  # of a variable that it must skip
            with netCDF4.Dataset(path) as file:
                return bool(file.dimensions) and _is_netcdf_group(file)
    except (OSError, RuntimeError, AttributeError, ValueError, UserWarning):
        return False


def _is_netcdf_group(group: Any) -> bool:
    if any(name.startswith("phony_dim_") for name in group.dimensions) or group.cmptypes:
        return False
    for variable in group.variables.values():
        if any(SCALE.fullmatch(name) and name != "scale_factor" for name in variable.ncattrs()):
            return False  # packed in a way that only HDF's producers use
    return all(_is_netcdf_group(child) for child in group.groups.values())


def has_groups(path: Path) -> bool:
    import h5py

    with NETCDF_LOCK:
        if not h5py.is_hdf5(path):
            return False
    with _open(str(path)) as file:
        return any(isinstance(file.get(name), h5py.Group) for name in file)


def contents(path: Path, group: str | None = None) -> tuple[dict[str, xr.Variable], dict[str, Any]]:
    """Return the lazy arrays below a group, by their paths from it, and its attributes."""
    import h5py

    arrays: dict[str, Stored] = {}
    stored_chunks = {}
    with _open(str(path)) as file:
        top = file.get(group or "/")
        if not isinstance(top, h5py.Group):
            raise FileError(f"has no group {group!r}; at its top are {list(file)}")
        for name, node in _datasets(top).items():
            for key, array in _arrays(str(path), name, node).items():
                arrays[key] = array
                stored_chunks[key] = node.chunks or ()
        attrs = _attributes(file) | _attributes(top)

    variables = name_dimensions(arrays, "phony_dim_")
    for name, variable in variables.items():
        variable.encoding["preferred_chunks"] = dict(zip(variable.dims, stored_chunks[name]))
    return variables, attrs


def _datasets(top: Any) -> dict[str, Any]:
    """Return the datasets below a group, by their paths from it. Soft links are followed, unless they dangle."""
    import h5py

    nodes: dict[str, Any] = {}
    top.visititems(nodes.__setitem__)
    links: dict[str, Any] = {}
    top.visititems_links(links.__setitem__)

    linked = {name: top.get(name) for name, link in links.items() if isinstance(link, h5py.SoftLink)}
    for name, target in list(linked.items()):
        if isinstance(target, h5py.Group):
            inside: dict[str, Any] = {}
            target.visititems(inside.__setitem__)
            linked |= {f"{name}/{inner}": node for inner, node in inside.items()}

    for name, target in linked.items():
        # A link under its target's own name adds nothing, and would make that name ambiguous.
        namesakes = [node for known, node in nodes.items() if _leaf(known) == _leaf(name)]
        if target not in namesakes:
            nodes[name] = target
    return {name: node for name, node in nodes.items() if isinstance(node, h5py.Dataset)}


def _arrays(path: str, name: str, node: Any) -> dict[str, Stored]:
    """Return the array of a dataset, or one for each field of a compound table. Other types give none."""
    import h5py

    is_bare_dimension = str(_plain(node.attrs.get("NAME"))).startswith("This is a netCDF dimension but not")
    if node.shape is None or is_bare_dimension:
        return {}
    arrays = {}
    for field in node.dtype.names or [None]:
        dtype = node.dtype[field] if field else node.dtype
        if dtype.kind in "biufS" or h5py.check_string_dtype(dtype):
            data = lazy_array(partial(_read, path, node.name, field), node.shape, dtype.newbyteorder("="))
            key = f"{name}/{field}" if field else name
            arrays[key] = Stored(data, _dimensions(node), _attributes(node))
    return arrays


def _leaf(path: str) -> str:
    return path.rpartition("/")[2]


def eos_structure(path: Path) -> str:
    """Return the text in which an HDF-EOS5 file describes its grids. It is empty for other files."""
    with _open(str(path)) as file:
        texts = file.get("HDFEOS INFORMATION", {})
        return "".join(_plain(texts[name][()]) for name in sorted(texts) if name.startswith("StructMetadata"))


@contextmanager
def _open(path: str) -> Iterator[Any]:
    import h5py

    with NETCDF_LOCK, h5py.File(path, "r") as file:
        yield file


def _read(path: str, name: str, field: str | None, key: Slices) -> np.ndarray:
    with reading(path), _open(path) as file:
        dataset = file[name].fields(field) if field else file[name]
        values = dataset[key]
        is_text = dataset.dtype.kind == "O"
    return np.vectorize(_plain, otypes=[object])(values) if is_text else values


def _dimensions(node: Any) -> list[str | None]:
    listed = str(_plain(node.attrs.get("DimensionNames", ""))).split(",")
    if len(listed) == node.ndim and all(listed):
        return [name.strip() for name in listed]
    if node.is_scale and node.ndim == 1:
        return [_leaf(node.name)]
    names: list[str | None] = []
    for axis in node.dims:
        if len(axis):  # it has a dimension scale
            names.append(_leaf(axis[0].name))
        else:
            names.append(axis.label or None)
    return names


def _attributes(node: Any) -> dict[str, Any]:
    attrs = {name: _plain(node.attrs[name]) for name in node.attrs if not name.startswith(_BOOKKEEPING)}
    if "Units" in attrs:
        attrs.setdefault("units", attrs.pop("Units"))
    return {name: value for name, value in attrs.items() if value is not None}


def _plain(value: Any) -> Any:
    """Return text as str and a single number as a scalar, but None for references, records and empty values."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return value.rstrip("\0")
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind == "V":
        return None
    if value.dtype.kind in "SOU":
        texts = [_plain(item) for item in np.ravel(value)]
        if None in texts:
            return None
        return texts[0] if len(texts) == 1 else texts
    return np.ravel(value)[0] if value.size == 1 else np.ravel(value)
