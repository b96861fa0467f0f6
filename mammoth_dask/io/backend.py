"""The xarray backend for HDF4, registered as the engine ``mammoth_hdf4``."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint

from .errors import FileError, reading
from .formats import time_units
from .formats.detection import HDF4_SIGNATURE, identify
from .formats.hdf import open_hdf4
from .formats.packing import check_rule


class HDF4Backend(BackendEntrypoint):
    """The engine with which ``xr.open_dataset`` reads HDF4. It takes `scale_rule` as `open_state` does."""

    description = "Open the scientific data sets of HDF4 and HDF-EOS2 files with pyhdf"

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        if not isinstance(filename_or_obj, str | os.PathLike) or not os.path.isfile(filename_or_obj):
            return False
        with open(filename_or_obj, "rb") as file:
            return file.read(4) == HDF4_SIGNATURE

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        mask_and_scale: bool = True,
        decode_times: bool = True,
        scale_rule: str | None = None,
    ) -> xr.Dataset:
        check_rule(scale_rule)
        path = Path(filename_or_obj).expanduser().absolute()
        with reading(path):
            kind = identify(path)
            if kind != "HDF4":
                raise FileError(f"is {kind}, not HDF4: leave out the engine")
            ds = open_hdf4(path, scale_rule, mask_and_scale)
            ds = ds.drop_vars(drop_variables or [], errors="ignore")
            if decode_times and mask_and_scale:
                ds = time_units.decode_times(ds)
            return ds
