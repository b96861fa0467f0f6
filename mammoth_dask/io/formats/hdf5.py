"""The datasets of an HDF5 file, in all its groups, as they are stored."""

from __future__ import annotations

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

_BOOKKEEPING = ("CLASS", "NAME", "DIMENSION_", "REFERENCE_LIST", "DimensionNames", "_Netcdf4", "_NCProperties", "_nc3")


def convention(path: Path) -> str:
    """Tell ODIM, IODA and netCDF from plain HDF5."""
    with _open(str(path)) as file:
        if all(name in file for name in ("what", "where", "dataset1")):
            return "ODIM"
        if ("MetaData" in file and "ObsValue" in file) or any(name.endswith("@ObsValue") for name in file):
            return "IODA"
        members = (file.get(name) for name in file)
        marks = ("_Netcdf4Dimid", "_Netcdf4Coordinates")
        marked = any(mark in member.attrs for member in members if member is not None for mark in marks)
        return "netCDF" if marked or "_NCProperties" in file.attrs or "_nc3_strict" in file.attrs else "HDF5"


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

    def visit(name: str, node: Any) -> None:
        if not isinstance(node, h5py.Dataset) or node.shape is None:
            return
        if str(_plain(node.attrs.get("NAME"))).startswith("This is a netCDF dimension but not"):
            return
        # Each field of a compound table is an array of its own.
        for field in node.dtype.names or [None]:
            dtype = node.dtype[field] if field else node.dtype
            if dtype.kind in "biufS" or h5py.check_string_dtype(dtype):
                key = f"{name}/{field}" if field else name
                data = lazy_array(partial(_read, str(path), node.name, field), node.shape, dtype.newbyteorder("="))
                arrays[key] = Stored(data, _dimensions(node), _attributes(node))
                stored_chunks[key] = node.chunks

    with _open(str(path)) as file:
        top = file.get(group or "/")
        if not isinstance(top, h5py.Group):
            raise FileError(f"has no group {group!r}; at its top are {list(file)}")
        top.visititems(visit)
        for name, node in _linked(top):
            # A link under its target's own name adds nothing, and would make that name ambiguous.
            if not any(
                known.rpartition("/")[2] == name.rpartition("/")[2] and top.get(known) == node for known in arrays
            ):
                visit(name, node)
        attrs = _attributes(file) | _attributes(top)
    variables = name_dimensions(arrays, "phony_dim_")
    for name, variable in variables.items():
        variable.encoding["preferred_chunks"] = dict(zip(variable.dims, stored_chunks[name] or ()))
    return variables, attrs


def _linked(top: Any) -> list[tuple[str, Any]]:
    """Return what soft links lead to, by the path through each link. A link that dangles is left out."""
    import h5py

    links: list[str] = []
    top.visititems_links(lambda name, link: links.append(name) if isinstance(link, h5py.SoftLink) else None)
    found = [(name, node) for name in links if (node := top.get(name)) is not None]
    for name, group in [each for each in found if isinstance(each[1], h5py.Group)]:
        group.visititems(lambda inner, node, name=name: found.append((f"{name}/{inner}", node)))
    return found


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
        return [node.name.rpartition("/")[2]]
    return [axis[0].name.rpartition("/")[2] if len(axis) else axis.label or None for axis in node.dims]


def _attributes(node: Any) -> dict[str, Any]:
    attrs = {name: _plain(node.attrs[name]) for name in node.attrs if not name.startswith(_BOOKKEEPING)}
    if "Units" in attrs:
        attrs.setdefault("units", attrs.pop("Units"))
    return {name: value for name, value in attrs.items() if value is not None}


def _plain(value: Any) -> Any:
    """Return text as str and a single number as a scalar, but None for references, records and empty values."""
    if isinstance(value, bytes | str):
        return (value.decode(errors="replace") if isinstance(value, bytes) else value).rstrip("\0")
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind == "V":
        return None
    if value.dtype.kind in "SOU":
        texts = [_plain(item) for item in np.ravel(value)]
        return None if None in texts else texts[0] if len(texts) == 1 else texts
    return np.ravel(value)[0] if value.size == 1 else np.ravel(value)
