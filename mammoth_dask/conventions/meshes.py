"""Find the positions of a UGRID mesh, whose file may give them only for its nodes."""

import numpy as np
import xarray as xr

from .angles import clue, in_degrees, unit_vectors


def listed_by_mesh(ds: xr.Dataset, values: xr.Variable) -> list[str]:
    """Return the names of the coordinates that a variable's mesh lists for its location: face, edge or node."""
    mesh = ds.variables.get(values.attrs.get("mesh"))
    if mesh is None:
        return []
    return _listed(mesh, str(values.attrs.get("location")))


def centres(ds: xr.Dataset) -> dict[str, xr.Variable]:
    """Compute latitudes and longitudes for the faces and edges that have none, as the means of their nodes."""
    found = {}
    for name, mesh in ds.variables.items():
        nodes = _nodes(ds, mesh) if mesh.attrs.get("cf_role") == "mesh_topology" else None
        if nodes is None:
            continue
        for part in ("face", "edge"):
            corners = ds.variables.get(mesh.attrs.get(f"{part}_node_connectivity"))
            if corners is None or any(each in ds.variables for each in _listed(mesh, part)):
                continue
            dim = mesh.attrs.get(f"{part}_dimension", corners.dims[0])
            latitude, longitude = _amid(nodes, corners.transpose(dim, ...))
            found[f"{name}_{part}_lat"] = xr.Variable(dim, latitude, {"units": "degrees_north"})
            found[f"{name}_{part}_lon"] = xr.Variable(dim, longitude, {"units": "degrees_east"})
    return found


def _listed(mesh: xr.Variable, part: str) -> list[str]:
    return str(mesh.attrs.get(f"{part}_coordinates", "")).split()


def _amid(nodes: np.ndarray, corners: xr.Variable) -> tuple[np.ndarray, np.ndarray]:
    """Return the latitude and the longitude amid each row of corners. Rows with fewer corners are padded."""
    index = corners.values.astype(float) - corners.attrs.get("start_index", 0)
    is_real = (index >= 0) & (index < nodes.shape[1])
    vectors = nodes[:, np.where(is_real, index, 0).astype(int)]
    x, y, z = np.where(is_real, vectors, 0).sum(axis=2)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def _nodes(ds: xr.Dataset, mesh: xr.Variable) -> np.ndarray | None:
    """Return a mesh's nodes as unit vectors, or None if they have no latitudes and longitudes."""
    angles = []
    for kind in ("latitude", "longitude"):
        for name in _listed(mesh, "node"):
            values = ds.variables.get(name)
            if values is not None and clue(kind, name, values.attrs):
                angles.append(in_degrees(values.values.astype(float), values.attrs.get("units"), name))
    return unit_vectors(*angles) if len(angles) == 2 else None
