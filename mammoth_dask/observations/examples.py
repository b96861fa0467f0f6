"""Example rows: the few rows of a lazy table that stand for it in the calling process.

A call decides much from its table: which variables are observed, in which units, and which columns have gaps. The
example rows hold the first row of every such kind, and each column's extremes. They are also put before every batch
that a worker reads. So the caller and all workers decide alike, and as they would for the whole table in memory.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..functions.arguments import Fields
from .columns import as_column
from .table import DECLARED, named_columns, thinned_in

_MOST_KINDS = 10_000
_KIND = re.compile(r"variable|system|monitored|units|rejected|.+_units(_\w+)?", re.IGNORECASE)
"""The columns whose every distinct value matters to a call."""


class Survey(NamedTuple):
    """What the caller learns of one partition, or of all."""

    size: int
    examples: pd.DataFrame
    rows: np.ndarray
    """The examples' places among the rows."""
    thinned: int


def survey(frame: pd.DataFrame) -> Survey:
    rows = _example_rows(frame)
    return Survey(len(frame), frame.take(rows), rows, thinned_in(frame))


def joined(surveys: Sequence[Survey], attrs: dict[str, Any]) -> Survey:
    """Return the survey of a whole table from those of its partitions. `attrs` are the user's own, which win."""
    starts = np.cumsum([0, *(each.size for each in surveys)])
    rows = np.concatenate([each.rows + start for each, start in zip(surveys, starts)])

    filled = [each for each in surveys if each.size] or surveys[:1]
    examples = concatenate([each.examples for each in filled], {})
    examples.attrs = _shared_attrs([each.examples for each in filled], attrs)
    # A number in `attrs` is copied to every partition of a table, but True stands for each one's own counts.
    thinned = filled[0].thinned
    if examples.attrs.pop("thinned", 0) is True:
        thinned = sum(each.thinned for each in filled)

    kept = _example_rows(examples)
    return Survey(int(starts[-1]), examples.take(kept), rows[kept], thinned)


def concatenate(frames: Sequence[pd.DataFrame], attrs: dict[str, Any]) -> pd.DataFrame:
    """Join frames as Dask does when it computes a table, which keeps categorical columns so."""
    from dask.dataframe.dispatch import concat

    filled = [each for each in frames if len(each)] or list(frames[:1])
    frame = concat(filled, uniform=True).copy(deep=False)
    frame.attrs = attrs
    return frame  # type: ignore[no-any-return]


def _shared_attrs(frames: Sequence[pd.DataFrame], given: dict[str, Any]) -> dict[str, Any]:
    """Return what all partitions declare. Where their units differ, columns such as `value_units` must tell them."""
    attrs = dict(frames[0].attrs)
    for key in ("units", *DECLARED):
        declared = [dict(frame.attrs.get(key, {})) | given.get(key, {}) for frame in frames]
        attrs[key] = {}
        for name in dict.fromkeys(chain(*declared)):
            values = list(dict.fromkeys(each.get(name) for each in declared))
            is_told_by_row = key == "units" and _has_unit_column(frames[0], name)
            if len(values) == 1:
                attrs[key][name] = values[0]
            elif name in frames[0] and not is_told_by_row:
                raise ValueError(
                    f"the partitions of observations declare different {key} for the column {name!r}: {values}. "
                    f"Make them alike, or declare one for all, as in table.attrs = {{{key!r}: {{{name!r}: ...}}}}"
                )
    return attrs


def _has_unit_column(frame: pd.DataFrame, name: str) -> bool:
    """Tell whether a column's unit stands in each row. An error may share that of its value."""
    measured = "value" if name == "error" else name.removesuffix("_error")
    return f"{name}_units" in frame or f"{measured}_units" in frame


def _example_rows(frame: pd.DataFrame) -> np.ndarray:
    """Return, in order, the places of the rows that stand for a frame."""
    if not len(frame):
        return np.arange(0)
    given = {str(name): values for name, values in named_columns(frame).items()}
    kinds = _kinds([values for name, values in given.items() if _KIND.fullmatch(name)], len(frame))
    columns = {name: as_column(values) for name, values in given.items() if not _KIND.fullmatch(name)}

    chosen = [_first_of_each(kinds)]
    gaps = [each for each in _gaps(columns) if each.any()]
    for missing in gaps:
        chosen.append(_first_of_each(np.where(missing, -1 - kinds, kinds)))
    if gaps:  # the fullest row of each kind is the likeliest to be used
        gaps_by_row = pd.Series(np.sum(gaps, axis=0))
        chosen.append(gaps_by_row.groupby(kinds).idxmin().to_numpy())
    for values in columns.values():
        if values.ndim == 1 and values.dtype.kind in "iufMm":
            chosen.append(_extremes(values))
    return np.unique(np.concatenate(chosen))


def _extremes(values: np.ndarray) -> np.ndarray:
    """Return the places of the least and the greatest finite value, if there is any."""
    is_finite = np.isfinite(values)
    if is_finite.all():
        return np.array([values.argmin(), values.argmax()])
    rows = np.flatnonzero(is_finite)
    return rows[_extremes(values[rows])] if len(rows) else rows


def _kinds(labels: list[Any], count: int) -> np.ndarray:
    """Number the rows so that those with the same labels in all these columns have the same number."""
    kinds = np.zeros(count, np.int64)
    for values in labels:
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        if len(distinct) > 1:
            kinds, combinations = pd.factorize(kinds * len(distinct) + codes)
            if len(combinations) > _MOST_KINDS:
                raise ValueError(
                    f"the column {values.name!r} of a lazy table makes over {_MOST_KINDS:,} kinds of observation. "
                    f"That name is meant for a few labels, such as variables or units: rename the column"
                )
    return kinds


def _gaps(columns: Fields) -> Iterator[np.ndarray]:
    """Mark the rows that lack each column, and those that lack all of a family such as prior_1, prior_2, ..."""
    families = defaultdict(list)
    for name, values in columns.items():
        missing = ~np.isfinite(values) if values.dtype.kind == "f" else pd.isna(values)
        if missing.ndim > 1:
            missing = np.asarray(missing.reshape(len(values), -1).all(axis=1))
        yield missing
        numbered = re.fullmatch(r"(.+)_\d+", name)
        if numbered:
            families[numbered[1]].append(missing)
    yield from map(np.logical_and.reduce, families.values())


def _first_of_each(numbers: np.ndarray) -> np.ndarray:
    """Return the place at which each number first appears."""
    if not numbers.any():
        return np.arange(1)
    return np.flatnonzero(~pd.Series(numbers).duplicated().to_numpy())
