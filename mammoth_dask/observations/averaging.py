"""Average the rows of each cell into one, which is called a super-observation."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from ..conventions.quantities import full_turn, period_of
from .errors import check_errors
from .roles import time_parts
from .schema import angle_column, angle_columns, angle_unit, date_columns
from .table import Table


def cell_means(
    table: Table, cell: np.ndarray, chosen: np.ndarray, error: str | None, fixed: Collection[str]
) -> dict[str, np.ndarray]:
    """Return the mean of each column of numbers or times, weighted by 1/error², and the error of that mean.

    `cell` numbers each row's cell, and `chosen` has one row of each, in the order of the result. The columns in `fixed`
    are left out, and so are the parts of a date, since the mean of 23 and 0 o'clock is not 11:30.
    """
    errors = table.numbers(error) if error else np.ones(len(table))
    check_errors(table, errors)
    cells = _Cells(cell, chosen, weights=errors**-2.0)
    date_numbers = [name for name in date_columns(table) if table.columns[name].dtype.kind != "M"]
    fixed = {*fixed, *time_parts(table.names).values(), *(name for name in date_numbers if name not in table.units)}
    angles = angle_columns(table, loosely=not table.find("x"))
    longitude = angles[1] if angles else angle_column(table, "longitude")

    means = {}
    with np.errstate(invalid="ignore", divide="ignore"):
        for name, values in table.columns.items():
            if name in fixed:
                continue
            if values.dtype.kind == "M":
                means[name] = cells.mean_date(values)
            elif name == longitude:
                turn = full_turn(angle_unit(table, name)) or 360
                means[name] = cells.mean_longitude(table.numbers(name), turn)
            elif values.dtype.kind in "iuf":
                means[name] = _mean_number(cells, table, name)
        if error:
            means[error] = cells.total(cells.weights) ** -0.5
    return means


def _mean_number(cells: "_Cells", table: Table, name: str) -> np.ndarray:
    values = table.columns[name].astype(float)
    if values.ndim > 1:
        return np.apply_along_axis(cells.mean, 0, values)
    periods = _periods(table, name)
    return cells.mean(values) if np.isnan(periods).all() else cells.mean_angle(values, periods)


def _periods(table: Table, name: str) -> np.ndarray:
    """Return a whole turn for each row in which a column is an angle, and NaN for the others."""
    attrs = table.attrs_of(name)
    labels = [table.find(each) for each in ("variable", "units")]
    if name != "value" or not any(labels):
        return np.full(len(table), period_of(name, attrs) or np.nan)

    variables, units = (table.columns[each] if each else np.full(len(table), None) for each in labels)
    codes, pairs = pd.factorize(pd.MultiIndex.from_arrays([variables, units]))
    periods = []
    for variable, unit in pairs:
        own = attrs | {"units": unit} if isinstance(unit, str) else attrs
        periods.append(period_of(variable if isinstance(variable, str) else name, own) or np.nan)
    return np.array(periods)[codes]


class _Cells:
    """Weighted means over the rows of each cell. Each result has an entry for each of the `chosen` rows."""

    def __init__(self, cell: np.ndarray, chosen: np.ndarray, weights: np.ndarray) -> None:
        self.cell = cell
        self.chosen = chosen
        self.weights = weights
        by_cell = np.empty_like(chosen)
        by_cell[cell[chosen]] = chosen
        self.centre = by_cell[cell]
        """For each row, the chosen row of its cell."""

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.cell, values)[self.cell[self.chosen]]

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of the values that are not NaN."""
        weights = np.where(np.isnan(values), 0, self.weights)
        return self.total(np.where(np.isnan(values), 0, weights * values)) / self.total(weights)

    def mean_date(self, dates: np.ndarray) -> np.ndarray:
        offsets = self.mean((dates - dates[self.centre]) / np.timedelta64(1, "ms"))
        return np.asarray(dates[self.chosen] + np.nan_to_num(offsets).round().astype("timedelta64[ms]"))

    def mean_longitude(self, values: np.ndarray, turn: float) -> np.ndarray:
        """Return the mean in the chosen row's own spelling, though the others may differ from it by whole turns."""
        offsets = (values - values[self.centre] + turn / 2) % turn - turn / 2
        return np.asarray(values[self.chosen] + self.mean(offsets))

    def mean_angle(self, values: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """Return the direction of the mean unit vector, or the plain mean where `turns` is NaN.

        The result is from zero to a whole turn, unless the cell has a negative angle.
        """
        radians = values * (2 * np.pi / turns)
        turn = turns[self.chosen]
        angles = np.arctan2(self.mean(np.sin(radians)), self.mean(np.cos(radians))) * (turn / (2 * np.pi))
        angles = angles.round(12)  # or a mean of exactly north could become 359.99999999999994
        angles = np.where(self.total(values < 0) > 0, angles, angles % turn)

        is_alike = self.total(values != values[self.centre]) == 0
        angles = np.where(is_alike, values[self.chosen], angles)
        return np.where(np.isnan(turn), self.mean(values), angles)
