"""What the comments above a table's header declare: the zone of its times, and its code for a missing value."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta

from ..formats.zones import offset_of, written

_ZONE = r"time[ _]?zone"
_MISSING = r"missing([ _](data|values?))?([ _](code|flag))?|_?fill[ _]?value|no[ _]?data([ _]value)?"
_CODE = re.compile(r"-\d+(\.\d*)?|9{2,}(\.[90]*)?")
"""Any other number may be a count of the missing values."""


def declared_zone(preamble: Sequence[str]) -> str | None:
    """Return the zone in a line such as "# Time zone: UTC-5"."""
    for value in _values_of(_ZONE, preamble):
        before_remark = value.partition(" (")[0]
        offset = offset_of(before_remark)
        return value if offset is None else _as_heading(offset)
    return None


def _as_heading(offset: timedelta) -> str:
    return written(offset) if offset else "UTC"


def declared_codes(preamble: Sequence[str]) -> list[float]:
    """Return the numbers in lines such as "# missing_value = -99"."""
    return [float(value) for value in _values_of(_MISSING, preamble) if _CODE.fullmatch(value)]


def _values_of(key: str, preamble: Sequence[str]) -> Iterator[str]:
    """Yield the values of the lines that hold only a key and its value."""
    for line in preamble:
        found = re.fullmatch(rf"""\W*(?:{key})["']?\s*[:=,;\t][\s,;"']*(?P<value>.+?)[\s,;"']*""", line, re.IGNORECASE)
        if found and re.search(r"\w", found["value"]):
            yield found["value"]
