"""Grids, distances and the search, with NumPy and Numba but neither Dask nor xarray.

Begin at `metric`, which places points and observations in one space; an observation's row there is its site. `space`
measures in it, and `grid` holds the points. `boxes` and `cover` find which observations cover which points, `curve`
orders the points for that search, and `rows` does without a search on a rectilinear grid. `locate` and `irregular` find
the cell in which an observation lies, and `stride` the nodes around a point. `edges` and `polygons` find the point
whose own cell holds an observation. `unlocked` keeps the threads of a worker from waiting for each other's cached
values.
"""
