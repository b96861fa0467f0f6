"""Allocate, gather, scatter and hash large arrays, with NumPy and Numba but neither Dask nor xarray.

Begin at `moves`, which copies points out of a block and back. `hashing` names arrays by their bytes. The rest serve
per-point transitions, which are far larger than the cache: `slabs` reuses their memory, and `scattered` reads them
where they lie.
"""
