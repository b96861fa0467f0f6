"""Decide what each entry of a radius spans in one state: the horizontal, time, the vertical or a named coordinate."""

from collections.abc import Sequence
from typing import NamedTuple

from ..conventions.meaning import Meaning
from ..conventions.plane import cartesian
from ..observations.table import Table
from .radius import HORIZONTAL, Cutoff


class Entries(NamedTuple):
    """The entries of a radius, by their part."""

    cutoffs: list[Cutoff]
    """All of them. Distances are in the unit of the first."""
    horizontal: Cutoff | None
    timed: Cutoff | None
    vertical: Cutoff | None
    """The only entry that a surface variable may lack."""
    named: list[Cutoff]
    """The rest, each of which names a dimension or a coordinate."""

    @classmethod
    def of(cls, meaning: Meaning, table: Table, given: Sequence[Cutoff]) -> "Entries":
        cutoffs = [_with_unit(meaning, table, cutoff) for cutoff in given]
        horizontal = next((cutoff for cutoff in cutoffs if cutoff.name == HORIZONTAL), None)
        timed = next((cutoff for cutoff in cutoffs if meaning.clocks(cutoff.name)), None)
        others = [cutoff for cutoff in cutoffs if cutoff.name != HORIZONTAL and cutoff is not timed]
        for cutoff in others:
            if not meaning.has(cutoff.name):
                raise ValueError(
                    f"radius names {cutoff.name!r}, which is no dimension or coordinate of ds; "
                    f"use 'horizontal' or some of {list(dict.fromkeys((*meaning.ds.dims, *meaning.ds.coords)))}"
                )

        vertical = next(iter(others), None) if horizontal else _vertical(meaning, others)
        across = [cutoff for cutoff in cutoffs if cutoff is not timed and cutoff is not vertical]
        return cls(
            cutoffs=_leading_first(cutoffs, across),
            horizontal=horizontal,
            timed=timed,
            vertical=vertical,
            named=[cutoff for cutoff in others if cutoff is not vertical],
        )


def _with_unit(meaning: Meaning, table: Table, cutoff: Cutoff) -> Cutoff:
    """Give a bare infinity the unit that distances on the sphere, or between dates, need."""
    if cutoff.unit or not cutoff.is_endless:
        return cutoff
    if cutoff.name != HORIZONTAL:
        is_dated = any(not clock.is_numeric for clock in meaning.clocks(cutoff.name))
        return cutoff.assuming("h") if is_dated else cutoff
    letters = [letter for letter in "yx" if cartesian(meaning.ds, letter, list(meaning.ds.dims))]
    is_flat = letters and all(map(table.find, letters))
    return cutoff.assuming("km") if meaning.sphere and not is_flat else cutoff


def _vertical(meaning: Meaning, entries: Sequence[Cutoff]) -> Cutoff | None:
    """Return the vertical entry of a radius that names each of its dimensions, if it has one."""
    derived = [each for each in entries if not meaning.is_own(each.name)]
    if derived:
        return derived[0]

    upright = [each for each in entries if meaning.is_vertical(each.name)]
    if len(upright) == 1 and len(entries) > 1:
        return upright[0]

    third = [each for each in entries if each.name.casefold() not in ("x", "y")]
    return third[0] if len(third) == 1 and len(entries) == 3 else None


def _leading_first(cutoffs: list[Cutoff], across: Sequence[Cutoff]) -> list[Cutoff]:
    """Put the first finite entry first. But if none of those `across` the grid is finite, put one of those first."""
    finite = [each for each in cutoffs if not each.is_endless]
    is_endless = all(each.is_endless for each in across)
    leading = (across or finite or cutoffs)[0] if is_endless else finite[0]
    return [leading, *(each for each in cutoffs if each is not leading)]
