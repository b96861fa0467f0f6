"""Small tools for building Dask graphs, which know nothing of grids or observations."""
