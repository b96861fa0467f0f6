"""Read observations from a file of any supported kind."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import xarray as xr

from ...observations.unit_columns import with_unit_columns
from ..errors import FileError, reading, report_left_out
from ..formats.detection import identify, is_remote_zarr
from ..formats.hdf import open_hdf4, open_hdf5
from ..formats.hdf5 import has_groups
from ..formats.netcdf import open_masked
from ..formats.packing import check_rule
from ..storage.copies import local_file
from ..storage.locations import Location, PathLike, Remote, StorageOptions, locate
from .argo import is_argo, read_argo
from .arrays import read_arrays
from .bufr import read_bufr
from .dart import read_dart
from .ioda import read_ioda
from .parquet import is_parquet_folder, open_parquet_folder, read_parquet
from .radar import is_cfradial, read_radar
from .ragged import expand_ragged, on_one_dimension
from .text import MissingCodes, TextOptions, read_text

_WORST_FLAG = 3
"""The highest that NCEP and DART accept."""
_APPLIES_TO = {
    "variables": ("netCDF", "Zarr", "HDF4", "HDF5", "IODA", "ODIM", "DART", "BUFR", "text"),
    "group": ("netCDF", "Zarr", "HDF5"),
    "scale_rule": ("netCDF", "Zarr", "HDF4", "HDF5"),
    "sep": ("text",),
    "names": ("text",),
    "decimal": ("text",),
    "missing": ("text",),
}


@dataclass(frozen=True)
class _Request:
    """The keywords of `read_observations`."""

    wanted: list[str] | None
    """The variables that the caller needs. None means all, and an empty list that the caller does not know yet."""
    group: str | None = None
    scale_rule: str | None = None
    qc: bool | int | None = None
    time_format: str | None = None
    text: TextOptions = field(default_factory=TextOptions)

    @property
    def worst_flag(self) -> int | None:
        """The highest flag of IODA's or DART's to accept, or None if their flags are not applied."""
        if isinstance(self.qc, bool):
            return _WORST_FLAG if self.qc else None
        return self.qc

    def check_applies(self, kind: str) -> None:
        """Refuse an option that was given, but does not apply to this kind of file."""
        given = {"variables": self.wanted or None} | vars(self) | vars(self.text)
        for option, kinds in _APPLIES_TO.items():
            if given[option] is not None and kind not in kinds:
                raise FileError(f"is {kind}, to which {option}= does not apply: leave it out")


def read_observations(
    path: PathLike | Remote,
    *,
    variables: str | Sequence[str] | None = None,
    group: str | None = None,
    scale_rule: str | None = None,
    qc: bool | int | None = None,
    time_format: str | None = None,
    sep: str | None = None,
    names: Sequence[str] | None = None,
    decimal: str | None = None,
    missing: MissingCodes | Mapping[str, MissingCodes] | None = None,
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
        the cells where one of them has a value. A CSV file keeps its other columns, but a doubt about them is no error.
    group : str, optional
        The group of an HDF5, netCDF or Zarr file to read.
    scale_rule : {"hdf4", "cf", "divide"}, optional
        How packed numbers are scaled, as for `open_state`.
    qc : bool or int, optional
        Whether values that a file flags as bad become NaN. By default Argo's flags are applied, and IODA's and
        DART's are not. For those two, a number is the highest flag of the incoming data to accept; True is 3.
    time_format : str, optional
        A ``strptime`` format, for times written as text that are ambiguous.
    sep : str, optional
        CSV: the character between cells, where the one that is found is wrong. ``" "`` means any run of blanks.
    names : list of str, optional
        CSV: the names of the columns, for a file without a header or in place of its own.
    decimal : {".", ","}, optional
        CSV: the decimal mark, where the numbers do not show it.
    missing : float, str, list or dict, optional
        CSV: the codes for a missing value, or a dict of them by column. By default M and MM are, and so are -999,
        -9999 and huge numbers that lie far from a column's other values. A number such as 99.9 or 9999 that lies far
        from them is refused, until this says whether it is a code.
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
    if sep == r"\s+":  # as pandas writes it
        sep = " "
    if sep is not None and (not isinstance(sep, str) or len(sep) != 1):
        raise ValueError(f"sep must be one character, such as ';' or ' ' for any run of blanks, not {sep!r}")

    if isinstance(variables, str):
        variables = [variables]
    request = _Request(
        wanted=list(variables) if variables else None,
        group=group,
        scale_rule=scale_rule,
        qc=qc,
        time_format=time_format,
        text=TextOptions(sep=sep, names=names, decimal=decimal, missing=missing, encoding=encoding),
    )
    return _read(locate(path, storage_options), request)


def read_for_call(path: PathLike | Remote, storage_options: StorageOptions = None) -> pd.DataFrame:
    """Read a file that was given to a method as its observations.

    A doubt about a column stops only a call that uses it: `attrs["doubt"]` has the message for each such column.
    """
    return _read(locate(path, storage_options), _Request(wanted=[]))


def _read(source: Location, request: _Request) -> pd.DataFrame:
    with reading(source):
        if is_parquet_folder(source):
            request.check_applies("Parquet")
            return open_parquet_folder(source, time_format=request.time_format)
        if isinstance(source, Remote) and is_remote_zarr(source):
            request.check_applies("Zarr")
            return with_unit_columns(_read_cf(source, "Zarr", request))
        with local_file(source) as file:
            kind = identify(file)
            request.check_applies(kind)
            table = _read_file(file, kind, request)
    return with_unit_columns(table)


def _read_file(file: Path, kind: str, request: _Request) -> pd.DataFrame:
    wanted = request.wanted
    match kind:
        case "text":
            return read_text(file, request.text, request.time_format, wanted)
        case "GRIB":
            raise FileError("is GRIB, which holds a gridded state: open it with md.open_state")
        case "BUFR":
            return read_bufr(file, wanted)
        case "Parquet":
            return read_parquet(file, request.time_format)
        case "DART":
            return read_dart(file, wanted, request.worst_flag)
        case "IODA":
            return read_ioda(file, wanted, request.worst_flag)
        case "ODIM":
            return read_radar(file, "odim", wanted or None)
        case "HDF4":
            return _as_table(file, open_hdf4(file, request.scale_rule, wanted=wanted), request)
        case "HDF5":
            return _as_table(file, open_hdf5(file, request.group, request.scale_rule, wanted=wanted), request)
    return _read_cf(file, kind, request)


def _read_cf(file: Location, kind: str, request: _Request) -> pd.DataFrame:
    """Read netCDF or Zarr, by the convention that its content shows."""
    with open_masked(file, kind, request.group, request.scale_rule, request.wanted) as ds:
        if isinstance(file, Path) and is_cfradial(ds):
            layout = "cfradial1" if "sweep_start_ray_index" in ds else "cfradial2"
            return read_radar(file, layout, request.wanted or None)
        if is_argo(ds):
            return read_argo(ds, request.wanted, qc=request.qc is not False)

        # Satellite products keep their positions in one group and their values in another.
        is_bare = request.group is None and not any(array.ndim for array in ds.data_vars.values())
        if is_bare and isinstance(file, Path) and has_groups(file):
            merged = open_hdf5(file, scale_rule=request.scale_rule, strict=True, wanted=request.wanted)
            return _as_table(file, merged, request)
        return _as_table(file, ds, request)


def _as_table(file: Location, ds: xr.Dataset, request: _Request) -> pd.DataFrame:
    ds, left_out = on_one_dimension(ds)
    report_left_out(file, left_out, request.wanted)
    return read_arrays(expand_ragged(ds), request.wanted, request.time_format)
