"""Allocate, gather, scatter and hash large arrays, with NumPy and Numba but neither Dask nor xarray.

Begin at `moves`, which copies points out of a block and back. `hashing` names arrays by their bytes. `slabs` reuses
the memory of blocks and of per-point transitions, and `scattered` reads those transitions where they lie.
"""
