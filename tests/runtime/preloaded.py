"""What the fork server of the fault trials loads, so that a new worker starts warm and costs almost nothing."""

import gc
import time

import dask
import distributed.http.worker.prometheus  # noqa: F401
import xarray as xr
import zarr

import mammoth_dask.cycling.loop
import mammoth_dask.mapreduce  # noqa: F401
from tests.runtime import scenes, trials  # noqa: F401

_write = zarr.Array.__setitem__


def write_slowly(*arguments):
    """A slow disk makes a commit long enough for a fault to strike within it."""
    time.sleep(0.15)
    _write(*arguments)


zarr.Array.__setitem__ = write_slowly
with dask.config.set(scheduler="sync"):
    scenes.run(*scenes.scene(seconds=0, others=0)).compute()
xr.backends.list_engines()
gc.freeze()
