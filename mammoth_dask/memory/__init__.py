"""Allocate, gather and scatter large arrays, with NumPy and Numba but neither Dask nor xarray."""
