"""DART observation sequences, through pyDARTdiags."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import FileError, require

_MISSING = -888888.0
_VERTICALS = {
    "pressure (Pa)": ("pressure", "Pa"),
    "height (m)": ("height", "m"),
    "surface (m)": ("elevation", "m"),
    "model level": ("level", None),
    "scale height": ("scale_height", None),
}


def read_dart(path: Path, types: Sequence[str] | None, worst: int | None) -> pd.DataFrame:
    """Return a row for each observation of these `types`. A value whose incoming flag is over `worst` is NaN."""
    library = require("pydartdiags.obs_sequence.obs_sequence", "dart", "Reading DART observation sequences")
    sequence = library.ObsSequence(str(path))
    _check_whole(path, sequence)
    source = sequence.df
    # By position: the library renames the copy that holds the observed value.
    copies = source.iloc[:, 1 : 1 + sequence.n_copies].astype(float)
    copies = copies.mask(copies == _MISSING)
    flags = copies.iloc[:, sequence.n_non_qc :]
    observed = _observed_copy(list(copies.columns[: sequence.n_non_qc]))
    values = pd.Series(np.nan, copies.index) if observed is None else copies.pop(observed)
    if worst is not None:
        values = values.mask(_is_flagged(flags, worst))

    columns, units = _positions(source)
    columns["time"] = pd.to_datetime(source["time"])
    columns["variable"] = source["type"].astype(str)
    columns["value"] = values
    columns["error"] = np.sqrt(source["obs_err_var"].where(source["obs_err_var"] >= 0))
    columns |= {re.sub(r"_ensemble_member_(\d+)$", r"_\1", name): copies[name] for name in copies}
    if "prior_1" not in columns:
        columns |= _precomputed_priors(source["external_FO"])
    table = pd.DataFrame(columns)

    if types:
        table = _of_types(table, types)
    table.attrs["units"] = units
    return table


def _observed_copy(names: list[str]) -> str | None:
    """Return the name of the copy that holds the observed values, or None if there are no copies."""
    labelled = [name for name in names if "observation" in name.lower()]
    return next(iter(labelled or names), None)


def _is_flagged(flags: pd.DataFrame, worst: int) -> pd.Series:
    # DART's own flags up to 3 say that the prior was computed, and from 4 on why the row was rejected.
    limits = [3 if name.lower().startswith("dart") else worst for name in flags]
    return (flags > limits).any(axis=1)


def _of_types(table: pd.DataFrame, types: Sequence[str]) -> pd.DataFrame:
    present = list(table["variable"].unique())
    for name in types:
        if name not in present:
            raise FileError(f"has no observations of type {name!r}; it has {present}")
    return table[table["variable"].isin(types)].reset_index(drop=True)


def _check_whole(path: Path, sequence: Any) -> None:
    declared = int(next(line for line in sequence.header if "num_obs" in line).split()[1])
    with path.open("rb") as file:
        file.seek(-1, 2)
        ends_well = file.read() in (b"\n", b"\0")  # a line end, or the length that closes a binary record
    if len(sequence.df) < declared or not ends_well:
        raise FileError(f"is truncated: it ends in observation {len(sequence.df)} of {declared}. Copy it again")


def _positions(source: pd.DataFrame) -> tuple[dict[str, Any], dict[str, str]]:
    if "latitude" not in source:  # a one-dimensional model
        return {"location": source["location"]}, {}
    columns = {name: source[name] for name in ("latitude", "longitude")}
    # Radians are rounded in the file, which can put a pole just past 90 degrees.
    is_pole = (source["latitude"].abs() - 90).abs() < 1e-5
    columns["latitude"] = source["latitude"].mask(is_pole, source["latitude"].round())
    units = {"latitude": "degrees_north", "longitude": "degrees_east"}
    for label, (name, unit) in _VERTICALS.items():
        rows = source["vert_unit"] == label
        if rows.any():
            columns[name] = source["vertical"].where(rows & (source["vertical"] != _MISSING))
            if unit:
                units[name] = unit
    return columns, units


def _precomputed_priors(blocks: pd.Series) -> dict[str, pd.Series]:
    """Return the priors that stand in each observation's external_FO block, after its heading line."""
    words = [" ".join(block[1:]).split() for block in blocks]
    priors = pd.DataFrame(words).astype(float)
    priors = priors.mask(priors == _MISSING)
    return {f"prior_{index + 1}": priors[index] for index in range(priors.shape[1])}
