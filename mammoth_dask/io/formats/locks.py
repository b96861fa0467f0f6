"""One lock for each C library that is not thread-safe."""

from __future__ import annotations

import threading

from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK


class _NetcdfLock:
    """xarray's lock on netCDF and HDF5, made re-entrant.

    xarray locks each read of values but not the reading of metadata. This one can be held around a whole open.
    """

    def __init__(self) -> None:
        self._thread = threading.local()

    def acquire(self, blocking: bool = True) -> bool:
        depth = getattr(self._thread, "depth", 0)
        if depth == 0 and not NETCDF4_PYTHON_LOCK.acquire(blocking):
            return False
        self._thread.depth = depth + 1
        return True

    def release(self) -> None:
        self._thread.depth -= 1
        if self._thread.depth == 0:
            NETCDF4_PYTHON_LOCK.release()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __reduce__(self) -> str:
        return "NETCDF_LOCK"  # by name: each process has its own


NETCDF_LOCK = _NetcdfLock()  # h5py takes it too: some builds share their HDF5 library with netCDF
HDF4_LOCK = threading.Lock()
