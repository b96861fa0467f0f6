"""Units in columns, such as `t2m_units` beside `t2m`. Unlike `attrs`, these survive `merge` and `concat`."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ..units import MIXED, convert

_ANGLES = ("latitude", "longitude")
_UNDECLARED = "none"


def with_unit_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Repeat `attrs["units"]` in columns, except for errors and priors whose unit follows from another column."""
    units = frame.attrs.get("units", {})
    added = {}
    for name, unit in units.items():
        if name in frame and f"{name}_units" not in frame and not _is_implied(name, units):
            added[f"{name}_units"] = pd.Categorical.from_codes(np.zeros(len(frame), np.int8), [unit])
    if not added:
        return frame

    result = pd.concat([frame, pd.DataFrame(added, frame.index)], axis=1)
    result.attrs = frame.attrs
    return result


def _is_implied(name: str, units: Mapping[str, str]) -> bool:
    """Tell whether a column's unit goes without saying: that of an angle, a later prior, or an error like its value."""
    if name in _ANGLES or re.fullmatch(r"prior_(?!1$)\d+", name):
        return True
    measured = "value" if name == "error" else name.removesuffix("_error")
    return name.endswith("error") and units.get(measured) == units[name]


def gathered_units(columns: Mapping[Any, Any], declared: Mapping[str, str]) -> tuple[dict[Any, Any], dict[str, str]]:
    """Drop the columns that only repeat a unit, and return the rest with their units. `attrs` has the last word."""
    columns = dict(columns)
    units = dict(declared)
    for label in list(columns):
        match = re.fullmatch(r"(.+)_units(_\w+)?", str(label))  # `merge` may have added a suffix to both
        if not match:
            continue
        name = match[1] + (match[2] or "")
        if name not in columns or columns[label].dtype.kind not in "OUT":
            continue

        if name not in units and columns[name].dtype.kind in "iuf":
            _gather(columns, units, name, columns[label])
        is_repeated = isinstance(columns[label].dtype, pd.CategoricalDtype) and MIXED not in units.get(name, "")
        if is_repeated or name == "value":
            del columns[label]
    return columns, units


def unit_of_rows(columns: Mapping[str, np.ndarray], name: str, unit: str | None) -> str | None:
    """Return the unit of a column in some of a table's rows. It is the whole column's `unit`, unless that is mixed."""
    labels = columns.get(f"{name}_units")
    if labels is None or MIXED not in (unit or ""):
        return unit
    present = _present(labels[pd.notna(columns[name])])
    return None if present in ([], [_UNDECLARED]) else MIXED.join(present)


def _present(labels: np.ndarray | pd.Series) -> list[str]:
    return [_UNDECLARED if pd.isna(label) else str(label) for label in pd.unique(labels)]


def _gather(columns: dict[Any, Any], units: dict[str, str], name: str, labels: pd.Series) -> None:
    """Record in `units` the unit of the column `name`, from the `labels` of its rows.

    Rows of several units are converted to the first. If they cannot be, the column gets a `MIXED` unit, which is
    refused wherever rows of both kinds are read. `value` always keeps a unit for each row.
    """
    present = _present(labels[columns[name].notna()])
    if present in ([], [_UNDECLARED]):
        return
    if len(present) > 1 and name == "value":
        columns["units"] = columns["units"].fillna(labels.astype(object)) if "units" in columns else labels
        return

    units[name] = MIXED.join(present)
    if len(present) > 1 and _UNDECLARED not in present:
        codes, kinds = pd.factorize(labels)
        with suppress(ValueError):
            columns |= _converted(columns, name, codes, kinds, target=present[0])
            units[name] = present[0]


def _converted(
    columns: Mapping[Any, Any], name: str, codes: np.ndarray, kinds: Sequence[str], target: str
) -> dict[str, np.ndarray]:
    """Return a column in one unit, with its errors unless they have their own. Row i is in `kinds[codes[i]]`."""
    names = [name]
    if f"{name}_error" in columns and f"{name}_error_units" not in columns:
        names.append(f"{name}_error")

    converted = {each: columns[each].to_numpy(float, copy=True) for each in names}
    for each, values in converted.items():
        for code, kind in enumerate(kinds):
            rows = codes == code
            values[rows] = convert(values[rows], kind, target, what=name, difference=each != name)
    return converted
