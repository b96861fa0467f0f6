"""Find the column that gives a vertical coordinate, and read it in that coordinate's unit and direction."""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np
import xarray as xr

from ..conventions.vertical import Vertical, direction
from ..observations.polls import Summary
from ..observations.roles import words
from ..observations.schema import LevelColumn, Upward, level_unit, upward_kind
from ..observations.table import CONVERTED, Table
from ..units import convert

_METRES = re.compile(r"m|met(er|re)s?|gpm", re.IGNORECASE)
_PASCALS = re.compile(r"pa|pascals?", re.IGNORECASE)
_HECTOPASCALS = re.compile(r"hpa|hectopascals?|mb|mbars?|millibars?", re.IGNORECASE)
_FROM_THE_GROUND = {"agl", "ground", "surface"}
_FROM_THE_SEA = {"msl", "amsl", "asl", "sea"}
MOST_HECTOPASCALS = 1200
_WAVES = 1.0
"""How far above the sea's surface a row may seem to lie, in the state's unit, without a say in the column's sign."""


def matching_column(
    candidates: Sequence[LevelColumn], name: str, values: xr.Variable, vertical: Vertical
) -> str | None:
    """Return the column that measures the same as the vertical coordinate `name`, under whatever name."""
    if vertical.measure == "pressure":
        kinds = {Upward.PRESSURE}
    elif vertical.measure is None:
        kinds = {Upward.NUMBER}
    elif vertical.ocean:
        kinds = {Upward.DEPTH, Upward.LENGTH}
    else:  # a height counts from the ground and an altitude from the sea, so neither stands for the other
        kinds = {Upward.LENGTH, upward_kind(name, values.attrs) or Upward.LENGTH}

    found = [each.name for each in candidates if each.kind in kinds]
    found = [column for column in found if column.casefold() in kinds - {Upward.LENGTH}] or found  # the plainest name
    if len(found) > 1:
        raise ValueError(
            f"observations has the columns {found}, and either could be the position along {name!r}: "
            f"name one of them {name!r}"
        )
    return found[0] if found else None


def converted_levels(table: Table, levels: xr.Variable) -> np.ndarray:
    """Return the positions of the rows that gave another measure, in the unit of `levels`, and NaN for the others."""
    if CONVERTED not in table.columns:
        return np.full(len(table), np.nan)
    unit = table.units.get(CONVERTED)
    return convert(table.columns[CONVERTED], unit, levels.attrs.get("units"), what="the converted positions")


def counts_from(table: Table, column: str) -> str | None:
    """Return "ground" or "sea" for a column of heights, by its standard name or else its name, or None."""
    declared = table.attrs_of(column).get("standard_name")
    if declared:
        return "ground" if declared == "height" else "sea"
    said = set(words(column))
    if said & _FROM_THE_GROUND and not said & _FROM_THE_SEA:
        return "ground"
    return "sea" if said & {*_FROM_THE_SEA, "alt", "altitude"} else None


def above_the_ground(column: str, name: str) -> ValueError:
    return ValueError(
        f"the column {column!r} counts from the ground, but {name!r} of ds from the sea: add the ground's elevation, "
        f"and call the column 'altitude'"
    )


def read_levels(table: Table, column: str, name: str, levels: xr.Variable, vertical: Vertical) -> np.ndarray:
    """Return a column in the unit and the direction of the state's vertical coordinate `name`."""
    values = table.numbers(column)
    if not len(table):
        return values

    unit = levels.attrs.get("units")
    given = level_unit(table, column)
    if unit and not given:
        _demand_a_clear_unit(table, column, name, str(unit), vertical)
    values = convert(values, given, unit, what=f"the column {column!r}")
    return -values if _is_opposite(table, column, values, levels.values, vertical) else values


def _demand_a_clear_unit(table: Table, column: str, name: str, unit: str, vertical: Vertical) -> None:
    """Refuse a column without a unit, where it may well not be in the state's."""
    values = table.numbers(column)
    if vertical.measure == "length" and column.casefold() != name.casefold() and not _METRES.fullmatch(unit):
        other = "m"
        is_likely = np.ones(len(values), bool)
    elif vertical.measure == "pressure" and _PASCALS.fullmatch(unit):
        other = "hPa"
        is_likely = values < MOST_HECTOPASCALS
    elif vertical.measure == "pressure" and _HECTOPASCALS.fullmatch(unit) and not vertical.ocean:
        other = "Pa"
        is_likely = values > MOST_HECTOPASCALS
    else:
        return

    message = (
        f"the column {column!r} declares no unit, and could be in {other} or, like {name!r} of ds, in {unit}. "
        f"Say which, as in table.attrs['units'] = {{{column!r}: {other!r}}}"
    )
    has_a_say = np.isfinite(values) & (values != 0)  # the surface is at 0 in any unit
    marks = np.where(has_a_say, is_likely, np.nan)
    table.demand(f"the unit of {column} is {unit}", partial(_if_nearly_all, message), marks)


def _if_nearly_all(message: str, marks: Summary) -> str | None:
    return message if marks.total > 0.9 * marks.size else None


def _is_opposite(table: Table, column: str, values: np.ndarray, levels: np.ndarray, vertical: Vertical) -> bool:
    """Tell whether a column counts up where the state counts down, or the reverse. In the sea, its sign can tell."""
    if vertical.measure == "pressure":
        return False
    declared = table.attrs_of(column).get("positive", "").lower()
    if declared and vertical.positive and (vertical.measure or (levels < 0).any() or (values < 0).any()):
        return declared != vertical.positive
    if not (vertical.ocean and vertical.measure):
        return False

    ours = float(np.sign(np.nansum(np.sign(levels))))
    depths = values * ours  # positive in the sea, if the column counts as the state does
    signs = np.sign(depths)
    is_mostly_in_the_air = table.decide(f"{column} times {ours} is negative", _is_mostly_negative, signs)

    turned = "up" if ours > 0 else "down"
    if direction(column, {}, np.ones(1)) != turned:  # its name does not say so either
        table.demand(f"{column} times {ours} has one sign", partial(_on_both_sides, column, turned), signs, depths)
    return is_mostly_in_the_air


def _is_mostly_negative(signs: Summary) -> bool:
    return signs.total < 0


def _on_both_sides(column: str, turned: str, signs: Summary, depths: Summary) -> str | None:
    if not (_is_mostly_negative(signs) and depths.most > _WAVES):
        return None
    return (
        f"the column {column!r} has both signs, so some rows lie above the sea's surface whichever way it counts. "
        f"Give all rows the same sign, or say which way, as in table.attrs['positive'] = {{{column!r}: {turned!r}}}"
    )
