"""Give the columns of a text file their types: identifiers, numbers or text."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ...observations.roles import VERTICAL, find, is_horizontal, time_parts, words
from .text_layout import NUMBER

USUAL_WORDS = ("M", "MM", "missing", "Missing", "MISSING")
"""Among numbers, these mean missing."""
_BLANKS = ("nan", "na", "n/a", "null", "-", "--")
_IDENTIFIER = re.compile(
    r"(.*[_ .-])?(station|stn|sta|site|platform|buoy|gauge|wmo|usaf|wban|coop|name|code|st?id|id)"
    r"([_ .-]?(id|code|no|nr|num|number|name))?",
    re.IGNORECASE,
)
_LABEL = re.compile(r"station|site|platform|name|code|(^|[_ ])id$|time|date", re.IGNORECASE)
_DATE_OR_TIME = r"\d[:/-]\d|\d\.\d+\.\d|^\d\d?\s*(?i:h\d*|z|utc|[ap]m)$"
_PADDED_QUANTITY = re.compile(r"w?dir(ection)?|wd|dd+|drct|w?spd|speed|elev(ation)?|height|vis(ibility)?|temp\w*")
"""Words in the names of quantities that reports pad with zeros, as in a wind from 040 degrees."""


class NotANumber(Exception):
    """A column has a word where a number was expected."""

    def __init__(self, row: int, cell: str, is_among_numbers: bool) -> None:
        self.row = row
        self.cell = cell
        self.is_among_numbers = is_among_numbers


def is_identifier(name: str) -> bool:
    return _IDENTIFIER.fullmatch(name) is not None


def is_time(name: str) -> bool:
    return find("time", {name: {}}) is not None


def is_position(name: str) -> bool:
    return is_horizontal(name, {}) or name.lower() in ("x", "y")


def is_always_used(name: str) -> bool:
    """Tell whether a call takes a column by its name, without being told to."""
    return is_position(name) or bool(VERTICAL.fullmatch(name)) or name.lower() in ("value", "error", "radius")


def may_be_identifier(name: str, unit: str | None) -> bool:
    """Tell whether a column of digits could lose something as numbers, whatever its heading calls it."""
    if is_time(name):
        return True  # 0600 is a time of day
    if unit or is_always_used(name) or time_parts([name]):
        return False
    return not any(map(_PADDED_QUANTITY.fullmatch, words(name)))


def trimmed(column: pd.Series) -> pd.Series:
    return column.astype("string").str.strip().replace("", pd.NA)


def as_objects(text: pd.Series) -> pd.Series:
    return text.astype(object).where(text.notna(), np.nan)


def as_labels(column: pd.Series) -> pd.Series:
    """Return identifiers as numbers only if that loses nothing: 01001, 001001 and 7E12 must stay text."""
    text = trimmed(column)
    if text.dropna().str.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d*[1-9]|\.0)?").all():
        return pd.to_numeric(as_objects(text))
    return as_objects(text)


def has_leading_zeros(column: pd.Series) -> bool:
    """Tell whether a column of text holds only digits, and some of its cells begin with a zero."""
    distinct = trimmed(pd.Series(column.dropna().unique())).dropna()
    return bool(distinct.str.fullmatch(r"0\d+").any() and distinct.str.isdigit().all())


def as_numbers(column: pd.Series, decimal: str, missing_words: Sequence[str] | None) -> pd.Series:
    """Read the spellings of numbers that pandas does not. Raise NotANumber at the first cell that is none.

    `missing_words` are the user's own, if any. Times and labels are returned as text.
    """
    text = trimmed(column)
    is_coded = text.isin(USUAL_WORDS if missing_words is None else missing_words)
    rest = text[~is_coded].dropna()
    # A column of nothing but M may hold labels.
    is_numeric = rest.str.fullmatch(NUMBER.pattern).all() and (bool(missing_words) or not rest.empty)
    if is_numeric:
        text = text.mask(is_coded)
    name = str(column.name)
    if is_time(name) or (_LABEL.search(name) and not (is_numeric and is_coded.any())):
        return as_objects(text)

    plain = _without_thousands(text.str.normalize("NFKC").str.replace("−", "-"), decimal)
    if decimal == ",":
        plain = plain.str.replace(",", ".")
    is_number = pd.to_numeric(plain, errors="coerce").notna()
    failed = text.notna() & ~is_number & ~plain.str.lower().isin(_BLANKS)
    if is_number.any():
        failed &= ~is_coded
    if failed.any():
        row = int(failed.argmax())
        looks_numeric = text.str.match(NUMBER.pattern) & ~text.str.contains(_DATE_OR_TIME)
        raise NotANumber(row, text.iloc[row], is_among_numbers=2 * looks_numeric.sum() > text.count())
    return plain.where(is_number, "nan").astype(object).astype(float)


def _without_thousands(text: pd.Series, decimal: str) -> pd.Series:
    separator = "[ '.]" if decimal == "," else "[ ',]"
    is_grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({separator}\d{{3}})+(\{decimal}\d*)?").fillna(False)
    return text.mask(is_grouped, text.str.replace(separator, "", regex=True))
