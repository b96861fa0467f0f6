"""Keep each cycle's diagnostics, as a table in a folder."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from ..io.storage import Location, Remote
from ..methods.diagnostics import diagnose


class Recorder:
    """Writes the table of `diagnose` for each cycle, with the keywords that the analysis has."""

    def __init__(self, folder: Location, analysis: Callable[..., Any]) -> None:
        if not (
            isinstance(analysis, partial)
            and getattr(analysis.func, "__module__", "").startswith("mammoth_dask.methods")
        ):
            raise TypeError(
                "diagnostics= needs the method's keywords: pass analysis as functools.partial(md.letkf, radius=...), "
                "or call md.diagnose inside your own function"
            )
        self.folder, self.keywords = folder, analysis.keywords

    def record(self, number: int, background: Any, analysis: Any, observations: Any) -> None:
        """Write one cycle's table. Call this before the commit, so that every finished cycle has one."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # the analysis has given the same
            rows = diagnose(background, analysis, observations, **self.keywords).observations
        _write_table(rows, self.folder / f"cycle-{number:06}.csv")


def _write_table(rows: Any, file: Location) -> None:
    """Write a CSV file that appears whole."""
    if isinstance(file, Remote):
        file.write_bytes(rows.to_csv(index=False).encode())
    else:
        file.parent.mkdir(parents=True, exist_ok=True)
        rows.to_csv(draft := file.with_name(f".{file.name}.partial"), index=False)
        os.replace(draft, file)
