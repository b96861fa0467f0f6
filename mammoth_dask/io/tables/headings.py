"""Split the headings of a table, such as "t2m [K]", into names and units."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

_FULL_WIDTH = str.maketrans("\uff08\uff09\uff3b\uff3d", "()[]")
"""The brackets that East Asian keyboards type."""


class Heading(NamedTuple):
    name: str
    unit: str | None


def split_unit(heading: str) -> Heading:
    """Split a heading such as "t2m [K]" or "t2m (K)"."""
    heading = re.sub(r"""\[units?=["']?(.*?)["']?\]\s*$""", r"[\1]", heading)  # as THREDDS writes it
    heading = heading.translate(_FULL_WIDTH)
    match = re.fullmatch(r"(.+?)\s*(?:\[(.*)\]|\((.*)\))", heading.strip())
    if not match:
        return Heading(heading.strip(), None)
    name, in_square_brackets, in_round_brackets = match.groups()
    unit = (in_square_brackets or in_round_brackets or "").strip()
    return Heading(name, unit or None)


def split_units(headings: Sequence[str]) -> list[Heading]:
    """Split each heading. Columns that would share a name, as "t [K]" and "t [degC]" would, keep the whole of it."""
    split = [split_unit(heading) for heading in headings]
    uses = Counter(each.name for each in split)
    for index, heading in enumerate(headings):
        if uses[split[index].name] > 1:
            split[index] = split[index]._replace(name=heading.strip())
    return split
