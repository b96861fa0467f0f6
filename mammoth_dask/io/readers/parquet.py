"""Parquet tables."""

from __future__ import annotations

from pathlib import Path

import pandas as pd

from ..errors import require
from ..table import split_units, standardise


def read_parquet(path: Path, time_format: str | None) -> pd.DataFrame:
    require("pyarrow", "parquet", "Reading Parquet")
    table = pd.read_parquet(path, engine="pyarrow")
    declared = table.attrs.get("units", {})  # pandas stores attrs in the file
    if levels := [name for name in table.index.names if name is not None and name not in table]:
        table = table.reset_index(levels)
    pairs = split_units(list(map(str, table.columns)))
    attrs = {name: {"units": unit or declared.get(heading)} for heading, (name, unit) in zip(table.columns, pairs)}
    return standardise(table.set_axis([name for name, _ in pairs], axis=1), attrs, time_format)
