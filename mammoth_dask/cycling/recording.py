"""Keep each cycle's diagnostics, as CSV files in a folder."""

import re
import uuid
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import dask
import pandas as pd
import xarray as xr

from ..io.storage.locations import Location, absolute, files_below, reference_to, resolved
from ..io.storage.placing import remove, write_whole
from ..runtime.witness import Sighting
from ..warning import warn
from .calls import names_a_method, tables_of
from .digests import is_lazy

_TABLE = re.compile(r"cycle-(\d+)(/part-\d+)?\.csv")
_MARK = ".mammoth-run"
"""The file that tells whose tables a folder has. It holds the path from the folder to that run's store."""


class Recorder:
    """Writes the table of `diagnose` for each cycle, from the calls of methods that its analysis makes.

    A table in memory gives one file. Of a lazy table, the workers write a file for each partition.
    """

    def __init__(self, folder: Location, analysis: Callable[..., Any]) -> None:
        self.folder = folder
        self._has_a_method = names_a_method(analysis)
        self._mark = b""

    def begin(self, store: Location | None, finished: int) -> None:
        """Refuse a folder that has another run's tables. This run has `finished` cycles in its `store`."""
        if store is None:
            self._mark = f"a run without a store, {uuid.uuid4().hex}".encode()
        else:
            self._mark = reference_to(store, resolved(self.folder)).encode()

        tables = (_TABLE.fullmatch(name) for name in files_below(self.folder))
        last = max((int(table[1]) for table in tables if table), default=None)
        mark = self._found_mark()
        if last is not None:
            # A table is written before its cycle's commit. Earlier versions left no mark.
            is_ours = mark == self._mark or (mark is None and finished > 0)
            if last > finished or not is_ours:
                raise self._shared()
        if mark != self._mark:
            _write(self.folder / _MARK, self._mark)

    def _found_mark(self) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self.folder / _MARK).read_bytes()
        return None

    def _shared(self) -> FileExistsError:
        return FileExistsError(
            f"{self.folder} has the diagnostics of another run, and md.statistics would blend the two: give another "
            f"folder, or delete that one. If it is this run's, whose store has moved, delete only its file {_MARK}"
        )

    def note_absence(self, number: int, has_rows: bool, is_changed: bool) -> None:
        """Refuse an analysis that gives its rows to no method, unless it has one to use in other cycles."""
        if not has_rows:
            return
        if not self._has_a_method:
            raise TypeError(
                "diagnostics= describes what a built-in method or md.run saw, but analysis calls none of them: "
                "leave it out, and call md.diagnose inside your own function"
            )
        if is_changed:
            warn(
                f"the analysis of cycle {number} changed the state without calling a built-in method or md.run in "
                f"its own thread, so that cycle's table of diagnostics is empty"
            )

    def record(self, number: int, sightings: Sequence[Sighting], forecast: xr.Dataset, analysis: xr.Dataset) -> None:
        """Write one cycle's table. Call this before the commit, so that every finished cycle has one."""
        if self._found_mark() not in (self._mark, None):  # two runs began at once
            raise self._shared()
        if sightings:
            self._has_a_method = True

        # An earlier attempt at this cycle may have had other partitions, or its table in the other form.
        whole = self.folder / f"cycle-{number:06}.csv"
        parts = absolute(self.folder / f"cycle-{number:06}")
        remove(parts)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # the analysis has given the same
            tables = tables_of(sightings, forecast, analysis) or [pd.DataFrame(columns=["value", "rejected"])]
            if not any(map(is_lazy, tables)):
                _write_table(pd.concat(tables), whole)
                return

            remove(whole)
            partitions = [part for rows in tables for part in (rows.to_delayed() if is_lazy(rows) else [rows])]
            files = [parts / f"part-{index:06}.csv" for index in range(len(partitions))]
            writes = map(dask.delayed(_write_table, pure=False), partitions, files)
            dask.compute(*writes, optimize_graph=False)


def _write_table(rows: pd.DataFrame, file: Location) -> None:
    _write(file, rows.to_csv(index=False).encode())


def _write(file: Location, data: bytes) -> None:
    if isinstance(file, Path):
        file.parent.mkdir(parents=True, exist_ok=True)
    write_whole(file, data)
