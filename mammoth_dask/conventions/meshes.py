"""Find the positions of a UGRID mesh, whose file may give them only for its nodes."""

import numpy as np
import xarray as xr

from .angles import clue, in_degrees


def listed_by_mesh(ds: xr.Dataset, values: xr.Variable) -> list[str]:
    """Return the names of the coordinates that a variable's mesh lists for its location: face, edge or node."""
    mesh = ds.variables.get(values.attrs.get("mesh"))
    return str(mesh.attrs.get(f"{values.attrs.get('location')}_coordinates", "")).split() if mesh is not None else []


def centres(ds: xr.Dataset) -> dict[str, xr.Variable]:
    """Compute latitudes and longitudes for the faces and edges that have none, as the means of their nodes."""
    found = {}
    for name, mesh in ds.variables.items():
        if mesh.attrs.get("cf_role") != "mesh_topology" or (nodes := _nodes(ds, mesh)) is None:
            continue
        for part in ("face", "edge"):
            corners = ds.variables.get(mesh.attrs.get(f"{part}_node_connectivity"))
            if corners is None or ds.variables.keys() & str(mesh.attrs.get(f"{part}_coordinates")).split():
                continue
            corners = corners.transpose(mesh.attrs.get(f"{part}_dimension", corners.dims[0]), ...)
            index = corners.values.astype(float) - corners.attrs.get("start_index", 0)
            real = (index >= 0) & (index < nodes.shape[1])
            x, y, z = (nodes[:, np.where(real, index, 0).astype(int)] * real).sum(axis=2)
            angles = {"lat": (np.arctan2(z, np.hypot(x, y)), "north"), "lon": (np.arctan2(y, x), "east")}
            for stem, (angle, way) in angles.items():
                attrs = {"units": f"degrees_{way}"}
                found[f"{name}_{part}_{stem}"] = xr.Variable(corners.dims[0], np.degrees(angle), attrs)
    return found


def unit_vectors(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Convert latitudes and longitudes in degrees to points on the unit sphere. The first axis is x, y and z."""
    north, east = np.broadcast_arrays(np.radians(latitude), np.radians(longitude))
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])


def _nodes(ds: xr.Dataset, mesh: xr.Variable) -> np.ndarray | None:
    """Return a mesh's nodes as unit vectors, or None if they have no latitudes and longitudes."""
    listed = {k: ds.variables[k] for k in str(mesh.attrs.get("node_coordinates")).split() if k in ds.variables}
    angles = [
        in_degrees(values.values.astype(float), values.attrs.get("units"), name)
        for kind in ("latitude", "longitude")
        for name, values in listed.items()
        if clue(kind, name, values.attrs)
    ]
    return unit_vectors(*angles) if len(angles) == 2 else None
