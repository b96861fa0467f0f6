"""Read observations from a file of any supported kind."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...observations.unit_columns import with_unit_columns
from ..errors import FileError, reading
from ..formats.decoding import check_rule
from ..formats.detection import identify, is_remote_zarr
from ..formats.hdf import open_hdf4, open_hdf5
from ..formats.hdf5 import has_groups
from ..formats.netcdf import open_masked
from ..storage.copies import local_file
from ..storage.locations import Location, PathLike, Remote, StorageOptions, locate
from .argo import is_argo, read_argo
from .arrays import read_arrays
from .bufr import read_bufr
from .dart import read_dart
from .ioda import read_ioda
from .parquet import is_parquet_folder, open_parquet_folder, read_parquet
from .radar import is_cfradial, read_radar
from .text import read_text

_WORST_FLAG = 3
"""The highest that NCEP and DART accept."""
_APPLIES_TO = {
    "variables": ("netCDF", "Zarr", "HDF4", "HDF5", "IODA", "ODIM", "DART", "BUFR"),
    "group": ("netCDF", "Zarr", "HDF5"),
    "scale_rule": ("netCDF", "Zarr", "HDF4", "HDF5"),
    "names": ("text",),
    "decimal": ("text",),
    "missing": ("text",),
}


class _Request(NamedTuple):
    """The keywords of `read_observations` that apply to binary files."""

    wanted: list[str] | None
    group: str | None
    scale_rule: str | None
    qc: bool | int | None
    time_format: str | None


def read_observations(
    path: PathLike | Remote,
    *,
    variables: str | Sequence[str] | None = None,
    group: str | None = None,
    scale_rule: str | None = None,
    qc: bool | int | None = None,
    time_format: str | None = None,
    names: Sequence[str] | None = None,
    decimal: str | None = None,
    missing: float | str | Sequence[float | str] | None = None,
    encoding: str = "utf-8-sig",
    storage_options: StorageOptions = None,
) -> pd.DataFrame:
    """Read a file of observations into a table, one row for each.

    The format is told by content: CSV, Parquet, netCDF or Zarr (tables, CF profiles and trajectories, Argo, sparse
    grids), HDF4 and HDF5 (swaths, sparse grids), BUFR, JEDI IODA, DART obs_seq, or ODIM and CfRadial radar volumes.

    Parameters
    ----------
    path : path or URL
        The file, or a folder of Parquet files.
    variables : str or list of str, optional
        The quantities to read, or the observation types of a DART file. In a swath, grid or radar volume, the rows are
        the cells where one of them has a value.
    group : str, optional
        The group of an HDF5, netCDF or Zarr file to read.
    scale_rule : {"hdf4", "cf", "divide"}, optional
        How packed numbers are scaled, as for `open_state`.
    qc : bool or int, optional
        Whether values that a file flags as bad become NaN. By default Argo's flags are applied, and IODA's and
        DART's are not. For those two, a number is the highest flag of the incoming data to accept; True is 3.
    time_format : str, optional
        A ``strptime`` format, for times written as text that are ambiguous.
    names : list of str, optional
        CSV: the names of the columns, for a file without a header or in place of its own.
    decimal : {".", ","}, optional
        CSV: the decimal mark, where the numbers do not show it.
    missing : float, str or list, optional
        CSV: the codes for a missing value. By default M and MM are, and with a warning -999, 9999.9 and the like.
    encoding : str
        CSV: the text encoding.
    storage_options : dict, optional
        Options for the fsspec file system of a URL, such as credentials.

    Returns
    -------
    pandas.DataFrame, or a lazy dask.dataframe.DataFrame for a folder of Parquet files
        The file's variables under their own names, with NaN where they are missing. Positions are ``latitude`` and
        ``longitude`` in degrees, ``time`` is UTC, and ``error`` or ``NAME_error`` is a standard deviation.
        ``attrs["units"]`` maps columns to the units that the file declares, and the columns ``NAME_units`` repeat
        them, so that they survive ``merge`` and ``concat``.

    Raises
    ------
    ValueError
        If the file is truncated, ambiguous or of another kind.
    ImportError
        If its format needs an extra that is not installed.
    """
    check_rule(scale_rule)
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    if not isinstance(qc, int | None):
        raise TypeError(f"qc={qc!r} must be True, False, or the highest flag to accept, such as 2")
    wanted = [variables] if isinstance(variables, str) else list(variables) if variables else None
    codes = [missing] if isinstance(missing, int | float | str | np.number) else missing
    options: dict[str, object] = {"variables": wanted, "group": group, "scale_rule": scale_rule}
    check_options = partial(_check_options, options | {"names": names, "decimal": decimal, "missing": codes})
    request = _Request(wanted, group, scale_rule, qc, time_format)
    source = locate(path, storage_options)
    with reading(source):
        if is_parquet_folder(source):
            check_options("Parquet")
            return open_parquet_folder(source, time_format=time_format)
        if isinstance(source, Remote) and is_remote_zarr(source):
            check_options("Zarr")
            return with_unit_columns(_read_cf(source, "Zarr", request))
        with local_file(source) as file:
            check_options(kind := identify(file))
            if kind == "text":
                table = read_text(file, names, decimal, codes, encoding, time_format)
            else:
                table = _read_binary(file, kind, request)
    return with_unit_columns(table)


def _read_binary(file: Path, kind: str, request: _Request) -> pd.DataFrame:
    wanted, group, scale_rule, qc, time_format = request
    worst = _WORST_FLAG if qc is True else None if qc is False else qc
    match kind:
        case "GRIB":
            raise FileError("is GRIB, which holds a gridded state: open it with md.open_state")
        case "BUFR":
            return read_bufr(file, wanted)
        case "Parquet":
            return read_parquet(file, time_format)
        case "DART":
            return read_dart(file, wanted, worst)
        case "IODA":
            return read_ioda(file, wanted, worst)
        case "ODIM":
            return read_radar(file, "odim", wanted)
        case "HDF4":
            return read_arrays(open_hdf4(file, scale_rule), wanted, time_format)
        case "HDF5":
            return read_arrays(open_hdf5(file, group, scale_rule), wanted, time_format)
    return _read_cf(file, kind, request)


def _read_cf(file: Location, kind: str, request: _Request) -> pd.DataFrame:
    """Read netCDF or Zarr, by the convention that its content shows."""
    wanted, group, scale_rule, qc, time_format = request
    with open_masked(file, kind, group, scale_rule) as ds:
        if isinstance(file, Path) and is_cfradial(ds):
            return read_radar(file, "cfradial1" if "sweep_start_ray_index" in ds else "cfradial2", wanted)
        if is_argo(ds):
            return read_argo(ds, wanted, qc is not False)
        # Satellite products keep their positions in one group and their values in another.
        is_bare = group is None and not any(array.ndim for array in ds.data_vars.values())
        if is_bare and isinstance(file, Path) and has_groups(file):
            return read_arrays(open_hdf5(file, None, scale_rule, strict=True), wanted, time_format)
        return read_arrays(ds, wanted, time_format)


def _check_options(options: dict[str, object], kind: str) -> None:
    """Refuse an option that was given, but does not apply to this kind of file."""
    for option, value in options.items():
        if value is not None and kind not in _APPLIES_TO[option]:
            raise FileError(f"is {kind}, to which {option}= does not apply: leave it out")
