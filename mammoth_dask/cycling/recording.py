"""Keeping each cycle's diagnostics, as a table in a folder."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..methods.diagnostics import diagnose


class Recorder:
    def __init__(self, folder: str | os.PathLike[str], analysis: Callable[..., Any]) -> None:
        if not (
            isinstance(analysis, partial)
            and getattr(analysis.func, "__module__", "").startswith("mammoth_dask.methods")
        ):
            raise TypeError(
                "diagnostics= needs the method's keywords: pass analysis as functools.partial(md.letkf, radius=...), "
                "or call md.diagnose inside your own function"
            )
        self.folder, self.keywords = Path(folder).expanduser(), analysis.keywords

    def record(self, number: int, background: Any, analysis: Any, observations: Any) -> None:
        """It comes before the commit, so every finished cycle has its table."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # the analysis has given the same
            rows = diagnose(background, analysis, observations, **self.keywords).observations
        self.folder.mkdir(parents=True, exist_ok=True)
        rows.to_csv(draft := self.folder / ".partial", index=False)
        os.replace(draft, self.folder / f"cycle-{number:06}.csv")
