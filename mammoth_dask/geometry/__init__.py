"""Grids, distances and the search, with NumPy and Numba but neither Dask nor xarray.

`metric` places points and observations in one space; an observation's row there is its site. `boxes` and `cover` find
which observations cover which points, and `locate` and `irregular` find the cell in which an observation lies. `jit`,
`lanes` and `tiles` are the tools with which the package's loops are compiled and vectorised. `unlocked` keeps the
threads of a worker from waiting for each other's cached values.
"""
