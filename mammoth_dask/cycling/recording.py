"""Keep each cycle's diagnostics, as CSV files in a folder."""

import re
import uuid
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr

from ..inputs import as_dataset
from ..io.storage.locations import Location, absolute, files_below, reference_to, resolved
from ..io.storage.placing import write_whole
from ..methods.diagnostics.diagnose import diagnose, row_statistics
from ..methods.diagnostics.observe import observe
from .digests import is_lazy

_TABLE = re.compile(r"cycle-(\d+)(/part-\d+)?\.csv")
_MARK = ".mammoth-run"
"""The file that tells whose tables a folder has. It holds the path from the folder to that run's store."""
_PRIORS = re.compile(r"prior(_\d+)?")
"""The columns in which `observe` returns its priors."""


class Recorder:
    """Writes the table of `diagnose` for each cycle, with the keywords that the analysis has.

    A table in memory gives one file. Of a lazy table, the workers write a file for each partition.
    """

    def __init__(self, folder: Location, analysis: Callable[..., Any]) -> None:
        if not (
            isinstance(analysis, partial)
            and getattr(analysis.func, "__module__", "").startswith("mammoth_dask.methods")
        ):
            raise TypeError(
                "diagnostics= needs the method's keywords: pass analysis as functools.partial(md.letkf, radius=...), "
                "or call md.diagnose inside your own function"
            )
        self.folder = folder
        self.keywords = analysis.keywords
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

    def record(self, number: int, background: Any, analysis: Any, observations: Any) -> None:
        """Write one cycle's table. Call this before the commit, so that every finished cycle has one."""
        if self._found_mark() not in (self._mark, None):  # two runs began at once
            raise self._shared()
        stem = f"cycle-{number:06}"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # the analysis has given the same
            if is_lazy(observations):
                self._record_lazily(stem, as_dataset(background), as_dataset(analysis), observations)
            else:
                rows = diagnose(background, analysis, observations, **self.keywords).observations
                _write_table(rows, self.folder / f"{stem}.csv")
                _delete_below(self.folder / stem)

    def _record_lazily(self, stem: str, background: xr.Dataset, analysis: xr.Dataset, observations: Any) -> None:
        """Observe both states, and let the workers join the two tables and write them."""
        before = observe(background, observations, **self.keywords).to_delayed()
        after = [None] * len(before)
        if _has_posteriors(self.keywords):
            updated = background.assign({name: analysis.variables[name] for name in background.data_vars})
            after = observe(updated, observations, **self.keywords).to_delayed()
        # An earlier attempt at this cycle may have had other partitions, or its table in memory.
        parts = absolute(self.folder / stem)
        whole = self.folder / f"{stem}.csv"
        _delete_below(parts)
        if whole.exists():
            whole.unlink()
        files = [parts / f"part-{index:06}.csv" for index in range(len(before))]
        dask.compute(*map(dask.delayed(_write_partition, pure=False), before, after, files), optimize_graph=False)


def _has_posteriors(keywords: Mapping[str, Any]) -> bool:
    """Tell whether the analysis can be observed as the background was."""
    return keywords.get("at") is None and keywords.get("prior") is None


def _write_partition(before: pd.DataFrame, after: pd.DataFrame | None, file: Location) -> None:
    """Write the diagnostics of some rows, given what `observe` made of them before and after the analysis."""
    names = [name for name in before.columns if _PRIORS.fullmatch(name)]
    chosen = "prior" if names == ["prior"] else names
    priors = before[chosen].to_numpy(float)
    posteriors = np.full(priors.shape, np.nan) if after is None else after[chosen].to_numpy(float)
    statistics = row_statistics(before["value"].to_numpy(float), priors, posteriors)
    _write_table(before.drop(columns=[*names, "rejected"]).assign(**statistics, rejected=before["rejected"]), file)


def _write_table(rows: pd.DataFrame, file: Location) -> None:
    _write(file, rows.to_csv(index=False).encode())


def _write(file: Location, data: bytes) -> None:
    if isinstance(file, Path):
        file.parent.mkdir(parents=True, exist_ok=True)
    write_whole(file, data)


def _delete_below(folder: Location) -> None:
    for name in files_below(folder):
        (folder / name).unlink()
