"""Example rows: the few rows of a lazy table that stand for it in the calling process.

A call decides much from its table: which variables are observed, in which units, and which columns have gaps. The
example rows hold the first row of every such kind, and each column's extremes. They are also put before every batch
that a worker reads. So the caller and all workers decide alike, and as they would for the whole table in memory.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..functions.arguments import Fields
from .columns import as_column
from .table import thinned_in

_MOST_KINDS = 10_000
_KIND = re.compile(r"variable|units|rejected|.+_units(_\w+)?", re.IGNORECASE)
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
    is_own = examples.attrs.pop("thinned", 0) is True
    thinned = sum(each.thinned for each in filled) if is_own else filled[0].thinned
    kept = _example_rows(examples)
    return Survey(int(starts[-1]), examples.take(kept), rows[kept], thinned)


def concatenate(frames: Sequence[pd.DataFrame], attrs: dict[str, Any]) -> pd.DataFrame:
    """Join frames as Dask does when it computes a table, which keeps categorical columns so."""
    from dask.dataframe.dispatch import concat

    frame = concat([each for each in frames if len(each)] or list(frames[:1]), uniform=True).copy(deep=False)
    frame.attrs = attrs
    return frame  # type: ignore[no-any-return]


def _shared_attrs(frames: Sequence[pd.DataFrame], given: dict[str, Any]) -> dict[str, Any]:
    """Return what all partitions declare. Where their units differ, columns such as `value_units` must tell them."""
    attrs = dict(frames[0].attrs)
    for key in ("units", "positive", "standard_name"):
        declared = [dict(frame.attrs.get(key, {})) | given.get(key, {}) for frame in frames]
        attrs[key] = {}
        for name in dict.fromkeys(name for each in declared for name in each):
            values = list(dict.fromkeys(each.get(name) for each in declared))
            measured = "value" if name == "error" else name.removesuffix("_error")
            if len(values) == 1:
                attrs[key][name] = values[0]
            elif name in frames[0] and (key != "units" or not {f"{name}_units", f"{measured}_units"} & set(frames[0])):
                raise ValueError(
                    f"the partitions of observations declare different {key} for the column {name!r}: {values}. "
                    f"Make them alike, or declare one for all, as in table.attrs = {{{key!r}: {{{name!r}: ...}}}}"
                )
    return attrs


def _example_rows(frame: pd.DataFrame) -> np.ndarray:
    """Return, in order, the places of the rows that stand for a frame."""
    if not len(frame):
        return np.arange(0)
    levels = {name: frame.index.get_level_values(name) for name in frame.index.names if name is not None}
    given = {str(name): values for name, values in (levels | dict(frame.items())).items()}
    kinds = _kinds([values for name, values in given.items() if _KIND.fullmatch(name)], len(frame))
    columns = {name: as_column(values) for name, values in given.items() if not _KIND.fullmatch(name)}
    gaps = [each for each in _gaps(columns) if each.any()]
    chosen = [_first_of_each(kinds)]
    for missing in gaps:
        chosen.append(_first_of_each(2 * kinds + missing))
    if gaps:  # the fullest row of each kind is the likeliest to be used
        chosen.append(pd.Series(np.sum(gaps, axis=0)).groupby(kinds).idxmin().to_numpy())
    for values in columns.values():
        if values.ndim == 1 and values.dtype.kind in "iufMm":
            known = np.isfinite(values)
            rows = np.arange(len(values)) if known.all() else np.flatnonzero(known)
            finite = values if len(rows) == len(values) else values[rows]
            chosen.append(rows[[finite.argmin(), finite.argmax()]] if len(rows) else rows)
    return np.unique(np.concatenate(chosen))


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
        missing = np.asarray(missing.reshape(len(values), -1).all(axis=1)) if missing.ndim > 1 else missing
        yield missing
        numbered = re.fullmatch(r"(.+)_\d+", name)
        if numbered:
            families[numbered[1]].append(missing)
    yield from map(np.logical_and.reduce, families.values())


def _first_of_each(numbers: np.ndarray) -> np.ndarray:
    return np.flatnonzero(~pd.Series(numbers).duplicated().to_numpy()) if numbers.any() else np.arange(1)
