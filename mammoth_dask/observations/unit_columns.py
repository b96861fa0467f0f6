"""Units in columns, such as `t2m_units` beside `t2m`. Unlike `attrs`, these survive `merge` and `concat`."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..units import convert

_ANGLES = ("latitude", "longitude")


def with_unit_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Repeat `attrs["units"]` in columns, except for errors and priors whose unit follows from another column."""
    units = frame.attrs.get("units", {})
    added = {}
    for name, unit in units.items():
        is_implied = (
            name.endswith("error") and units.get(name.removesuffix("_error") if name != "error" else "value") == unit
        )
        if name in frame and name not in _ANGLES and not is_implied and not re.fullmatch(r"prior_(?!1$)\d+", name):
            added[f"{name}_units"] = pd.Categorical.from_codes(np.zeros(len(frame), np.int8), [unit])
    added = {name: values for name, values in added.items() if name not in frame}
    result = pd.concat([frame, pd.DataFrame(added, frame.index)], axis=1) if added else frame
    result.attrs = frame.attrs
    return result


def gathered_units(columns: Mapping[Any, Any], declared: Mapping[str, str]) -> tuple[dict[Any, Any], dict[str, str]]:
    """Drop the columns that only repeat a unit, and return the rest with their units. `attrs` has the last word."""
    columns = dict(columns)
    units = dict(declared)
    for label in list(columns):
        match = re.fullmatch(r"(.+)_units(_\w+)?", str(label))  # `merge` may have added a suffix to both
        if not match or (name := match[1] + (match[2] or "")) not in columns or columns[label].dtype.kind not in "OUT":
            continue
        if name not in units and columns[name].dtype.kind in "iuf":
            _gather(columns, units, name, columns[label])
        if isinstance(columns[label].dtype, pd.CategoricalDtype) or name == "value":
            del columns[label]
    return columns, units


def _gather(columns: dict[Any, Any], units: dict[str, str], name: str, labels: pd.Series) -> None:
    """Rows of several units are converted to the first. If they cannot be, the column gets a unit that is refused."""
    codes, kinds = pd.factorize(labels)
    present = [str(kinds[code]) if code >= 0 else "none" for code in pd.unique(codes[columns[name].notna()])]
    if present in ([], ["none"]):
        return
    units[name] = " or ".join(present)
    if len(present) > 1 and name == "value":
        columns["units"] = columns["units"].fillna(labels.astype(object)) if "units" in columns else labels
        del units[name]
    elif len(present) > 1 and "none" not in present:
        errors = [each for each in (f"{name}_error",) if each in columns and f"{each}_units" not in columns]
        converted = {each: columns[each].to_numpy(float, copy=True) for each in (name, *errors)}
        try:
            for each, values in converted.items():
                for code, kind in enumerate(kinds):
                    rows = codes == code
                    values[rows] = convert(values[rows], kind, present[0], what=name, difference=each != name)
        except ValueError:
            return
        columns |= converted
        units[name] = present[0]
