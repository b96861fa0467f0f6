"""Parquet: one file as a pandas table, and a folder of them as a lazy Dask table."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, BinaryIO
from urllib.parse import unquote

import dask
import pandas as pd

from ...observations.unit_columns import with_unit_columns
from ..errors import FileError, reading, require
from ..storage.locations import (
    Location,
    PathLike,
    Remote,
    StorageOptions,
    absolute,
    files_below,
    locate,
    natural_order,
    with_file,
)
from ..storage.zarr_metadata import is_zarr
from .headings import split_units
from .standard import standardise

if TYPE_CHECKING:
    import dask.dataframe as dd

_SUFFIXES = (".parquet", ".parq", ".pq")
_NOTES = re.compile(r"(^|/)(readme|licen[cs]e|manifest)[^/]*$|\.(md|rst|json|ya?ml|toml|log|crc|md5|py|sh)$", re.I)
"""Files that may lie beside a table, and hold no rows."""
_PARTITION_ROWS = 2_000_000
"""A partition takes a file's row groups until it has this many rows."""
_SAMPLE_ROWS = 10_000
"""The caller reads this many rows, to learn the names and types of the columns."""


def read_parquet(path: Path, time_format: str | None) -> pd.DataFrame:
    require("pyarrow", "parquet", "Reading Parquet")
    return _standardised(pd.read_parquet(path, engine="pyarrow"), time_format)


def _standardised(table: pd.DataFrame, time_format: str | None) -> pd.DataFrame:
    declared = table.attrs.get("units", {})  # pandas stores attrs in the file
    levels = [name for name in table.index.names if name is not None and name not in table]
    if levels:
        table = table.reset_index(levels)

    headings = split_units(list(map(str, table.columns)))
    attrs = {}
    for column, heading in zip(table.columns, headings):
        attrs[heading.name] = {"units": heading.unit or declared.get(column)}
    return standardise(table.set_axis([heading.name for heading in headings], axis=1), attrs, time_format)


def is_parquet_folder(path: PathLike | Remote, storage_options: StorageOptions = None) -> bool:
    """Tell whether a path or URL is a folder with Parquet files in it, at any depth."""
    folder = locate(path, storage_options)
    if not folder.is_dir() or is_zarr(folder):
        return False
    names = _visible(files_below(folder))
    if any(name.lower().endswith(_SUFFIXES) for name in names):
        return True
    return bool(names) and _is_parquet(folder / names[0])


def open_parquet_folder(
    path: PathLike | Remote, storage_options: StorageOptions = None, time_format: str | None = None
) -> dd.DataFrame:
    """Open a folder of Parquet files as a lazy table, reading only their footers and a sample of rows.

    The files are taken in natural order, and the index counts the rows of all of them. Subfolders named ``NAME=VALUE``
    add a column. Each partition is what `read_observations` makes of those rows, with its `attrs` and unit columns.
    """
    require("pyarrow", "parquet", "Reading Parquet")
    import dask.dataframe as dd

    folder = absolute(locate(path, storage_options))
    partitions = list(_partitions(folder, _data_files(folder)))
    partitions = [each for each in partitions if each.row_groups] or partitions[:1]
    meta = _read_partition(partitions[0], time_format, is_sample=True).iloc[:0]
    # A new name for each call, or a cluster would serve the old rows of a rewritten file.
    read = partial(_read_like, names=list(meta.columns), time_format=time_format, call=uuid.uuid4().hex)
    with dask.config.set({"dataframe.convert-string": False}):  # it would turn lists and dates into text too
        return dd.from_map(read, partitions, meta=meta, label="read_observations", enforce_metadata=False)


@dataclass(frozen=True)
class _Partition:
    """Some row groups of one file."""

    file: Location
    row_groups: tuple[int, ...]
    rows: range
    """Their places among the rows of the file."""
    rows_before: int
    """The number of rows in the files before this one."""
    labels: dict[str, Any]
    """The columns that the names of its subfolders give."""


def _visible(names: list[str]) -> list[str]:
    """Sort the names, and leave out bookkeeping such as _SUCCESS, _metadata and .crc files."""
    return sorted((name for name in names if not re.search(r"(^|/)[._]", name)), key=natural_order)


def _is_parquet(file: Location) -> bool:
    return file.suffix.lower() in _SUFFIXES or with_file(file, lambda opened: opened.read(4)) == b"PAR1"


def _data_files(folder: Location) -> list[str]:
    everything = files_below(folder)
    if any(re.match(r"_delta_log/|\.hoodie/|metadata/.*\.metadata\.json$", name) for name in everything):
        raise FileError(
            f"{folder}: is a Delta, Hudi or Iceberg table, whose files include deleted rows: "
            "open it with its own library, and pass the Dask DataFrame"
        )
    is_data = {name: _is_parquet(folder / name) for name in _visible(everything)}
    others = [name for name in is_data if not is_data[name]]
    if len(others) == len(is_data):
        raise FileError(f"{folder}: holds no Parquet files")
    for name in others:
        if not _NOTES.search(name):
            raise FileError(
                f"{folder}: {name} is not Parquet, so its rows would be lost. Convert it, move it away, "
                "or begin its name with _"
            )
    return [name for name in is_data if is_data[name]]


def _partitions(folder: Location, names: list[str]) -> Iterator[_Partition]:
    """Cut each file between its row groups. A file without rows gives one partition without row groups."""
    files = [folder / name for name in names]
    rows_before = 0
    with ThreadPoolExecutor(16) as pool:
        sizes_by_file = list(pool.map(_row_group_sizes, files))
    for file, sizes, labels in zip(files, sizes_by_file, _folder_labels(names)):
        start = 0
        stop = 0
        groups = []
        for group, size in enumerate(sizes):
            stop += size
            if size:
                groups.append(group)
            if stop - start >= _PARTITION_ROWS:
                yield _Partition(file, tuple(groups), range(start, stop), rows_before, labels)
                start = stop
                groups = []
        if groups or not stop:
            yield _Partition(file, tuple(groups), range(start, stop), rows_before, labels)
        rows_before += stop


def _row_group_sizes(file: Location) -> list[int]:
    from pyarrow.parquet import read_metadata

    with reading(file):
        footer = with_file(file, read_metadata)
    return [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]


def _folder_labels(names: list[str]) -> list[dict[str, Any]]:
    """Read subfolders such as year=2020 as columns. A label with a leading zero, such as a station's, stays text."""
    labels = pd.DataFrame(list(map(_labels_in, names)), dtype=object)
    labels = labels.mask(labels == "__HIVE_DEFAULT_PARTITION__", None)
    for key, column in labels.items():
        if all(re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", value) for value in column.dropna()):
            labels[key] = pd.to_numeric(column)
    return labels.to_dict("records") or [{} for _ in names]


def _labels_in(name: str) -> dict[str, str]:
    pairs = [part.split("=", 1) for part in PurePosixPath(name).parent.parts if "=" in part]
    return {unquote(key): unquote(value) for key, value in pairs}


def _read_like(partition: _Partition, names: list[str], time_format: str | None, call: str) -> pd.DataFrame:
    """Read a partition, which must have the columns `names`."""
    table = _read_partition(partition, time_format)
    odd = sorted(set(table.columns) ^ set(names))
    if odd:
        raise FileError(
            f"{partition.file}: differs from the folder's first file in the columns {odd}: "
            "give all files the same columns, and declare units in all of them or in none"
        )
    return table if list(table.columns) == names else table[names]


def _read_partition(partition: _Partition, time_format: str | None, is_sample: bool = False) -> pd.DataFrame:
    with reading(partition.file):
        table = with_file(partition.file, partial(_stored_rows, partition, is_sample))
        for name, value in partition.labels.items():
            if name not in table:
                table[name] = value
        table = with_unit_columns(_standardised(table, time_format))
    first = partition.rows_before + partition.rows.start
    table.index = pd.RangeIndex(first, first + len(table))
    return table


def _stored_rows(partition: _Partition, is_sample: bool, opened: BinaryIO) -> pd.DataFrame:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(opened, buffer_size=2**20 if is_sample else 0, pre_buffer=False)
    schema = file.schema_arrow
    groups = list(partition.row_groups)
    if not groups:
        rows = schema.empty_table()
    elif is_sample:
        first_batch = next(file.iter_batches(_SAMPLE_ROWS, groups, use_threads=False))
        rows = pyarrow.Table.from_batches([first_batch], schema)
    else:
        rows = file.read_row_groups(groups, use_threads=False)
        if rows.num_rows != len(partition.rows):
            raise FileError("has changed since its folder was opened: read the folder again")
    table = rows.to_pandas(use_threads=False)

    # pandas stores an evenly spaced index as a range for the whole file, which pyarrow does not apply to a part.
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] is not None:
            whole = pd.RangeIndex(index["start"], index["stop"], index["step"], name=index["name"])
            table.index = whole[partition.rows.start :][: len(table)]
    if table.index.name == "__null_dask_index__":
        table.index.name = None
    table.attrs = json.loads((schema.metadata or {}).get(b"PANDAS_ATTRS", b"{}"))
    return table
