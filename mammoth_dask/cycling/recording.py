"""Keep each cycle's diagnostics, as CSV files in a folder."""

import os
import re
import uuid
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr

from ..inputs import as_dataset
from ..io.storage.locations import Location, Remote, absolute, files_below
from ..methods.diagnostics.diagnose import diagnose, row_statistics
from ..methods.diagnostics.observe import observe
from .digests import is_lazy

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

    def record(self, number: int, background: Any, analysis: Any, observations: Any) -> None:
        """Write one cycle's table. Call this before the commit, so that every finished cycle has one."""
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
    """Write a CSV file that appears whole."""
    if isinstance(file, Remote):
        file.write_bytes(rows.to_csv(index=False).encode())
    else:
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f".{file.name}.{uuid.uuid4().hex}.partial")  # a task may run twice at once
        rows.to_csv(draft, index=False)
        os.replace(draft, file)


def _delete_below(folder: Location) -> None:
    for name in files_below(folder):
        (folder / name).unlink()
