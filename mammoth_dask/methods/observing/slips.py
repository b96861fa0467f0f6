"""Find fill values and wrong units for a method that has no errors to measure an innovation by.

Weather can be far from a first guess, so only the known slips count. A first guess of exactly 0 says nothing.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from ...functions.arguments import Lazy
from ...kernels.doubts import Doubt
from ...kernels.fills import HUGE
from ...observations.polls import Summary
from ...observations.table import Table
from ...units import convert, is_pressure, is_temperature
from .columns import IS_FILL, QUANTITY
from .measurements import Quantity

ADVICE = (
    "If they are in another unit than the state, declare it, as in table.attrs['units'] = {'value': 'degC'}. If they "
    "are fill values, make them NaN. If they are right, pass outlier=np.inf"
)
FILL_VALUES = Doubt("are codes for a missing value, such as -999", ADVICE)
_ABSURD = Doubt("lie absurdly far from the background", ADVICE, share=0)
_LIKE_CELSIUS = Doubt("lie about 273 from the background, as °C does from K", ADVICE, share=0.9)

_RUNS = [int(digit * length) / scale for digit, length, scale in product("789", range(3, 8), (1, 10, 100))]
"""Numbers such as 999, 999.99 and 7777."""
_INTEGER_ENDS = [2.0**bits - short for bits, short in product((15, 16, 31, 32), (0, 1, 2))]
_SIZES = [each for each in (*_RUNS, *_INTEGER_ENDS) if each > 700]
# Codes are compared as float32, in which they may have been stored.
_NEGATIVE_CODES = -np.array(_SIZES, np.float32)
_POSSIBLE_CODES = np.array([-99, -99.9, -99.99, *_SIZES], np.float32)
"""These are values as often as codes."""


def slips(obs: Lazy, priors: np.ndarray, quantities: Sequence[Quantity]) -> dict[Doubt, np.ndarray]:
    """Mark the rows that no weather explains, and those that would be a slip if nearly all rows were like them."""
    far = np.flatnonzero(abs(obs.value - priors) > 200)  # every slip is at least so far, and few other rows are
    far = far[priors[far] != 0]
    if IS_FILL in obs:
        far = far[~obs[IS_FILL][far]]
    if not len(far):
        return {}

    absurd = np.zeros(len(priors), bool)
    like_celsius = np.zeros(len(priors), bool)
    for number, quantity in enumerate(quantities):
        rows = far[obs[QUANTITY][far] == number]
        low, high = np.sort([obs.value[rows], priors[rows]], axis=0)
        absurd[rows] = _is_absurd(low, high, quantity)
        if not quantity.unit:
            like_celsius[rows] = _is_celsius_and_kelvin(low, high)
    return {_ABSURD: absurd, _LIKE_CELSIUS: like_celsius}


def _is_absurd(low: np.ndarray, high: np.ndarray, quantity: Quantity) -> np.ndarray:
    """Judge pairs of a value and a prior, given as the lower and the higher of the two."""
    smaller, larger = np.sort([abs(low), abs(high)], axis=0)
    absurd = (larger > HUGE) & (larger > 1e6 * smaller) & (smaller > 0)
    if is_temperature(quantity.unit):
        cold, hot = convert([low, high], quantity.unit, "K", what=quantity.name)
        absurd |= _is_celsius_and_kelvin(low, high) | (hot > 3 * cold)
    elif is_pressure(quantity.unit):
        pascals = convert([low, high], quantity.unit, "Pa", what=quantity.name)
        could_be_air = ((pascals > 1e4) & (pascals < 1.1e5)).any(axis=0)
        absurd |= could_be_air & (low > 0) & (high > 75 * low)  # hPa for Pa, or the reverse
    return np.asarray(absurd)


def _is_celsius_and_kelvin(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.asarray((high - low > 220) & (high - low < 330) & (low > -95) & (low < 60) & (high < 345))


def with_fill_values(table: Table, column: str, quantities: int) -> Table:
    """Mark the values that are codes, far from the other values of their quantity. Refuse those that may be."""
    values = table.numbers(column)
    if quantities == 1 and not _ends_in_a_code(values):
        return table

    is_negative_code = _is_among(values, _NEGATIVE_CODES)
    is_huge = abs(values) > HUGE
    may_be_a_code = _is_among(values, _POSSIBLE_CODES)
    is_fill = np.zeros(len(table), bool)
    for number in range(quantities):
        is_own = table.columns[QUANTITY] == number
        others = np.where(is_own & ~(is_negative_code | is_huge | may_be_a_code), values, np.nan)
        least, most = table.decide(f"the usual values of quantity {number}", _extent, others)
        if least > most:  # there are no others to compare with
            is_fill |= is_own & (is_negative_code | (abs(values) > 1e30))
            continue

        largest = max(abs(least), abs(most))
        is_far_below = (least >= 0) | (least - values > np.maximum(most - least, -values / 2))
        is_fill |= is_own & is_negative_code & is_far_below
        is_far_beyond = abs(values) > (min(1e30, 1e6 * largest) if largest else 1e30)
        is_fill |= is_own & is_huge & is_far_beyond
        rule = f"it is far from the other values, and may be a code for a missing one. {ADVICE}"
        gap = np.maximum(values - most, least - values)
        stands_out = gap > max(largest, 20 * (most - least))
        stands_out |= abs(values) > 10 * largest
        table.refuse(is_own & may_be_a_code & stands_out, "the value", values, rule)
    return table.assign(**{IS_FILL: is_fill})


def _ends_in_a_code(values: np.ndarray) -> bool:
    """Tell whether the lowest or the highest value could be a code. Every batch of a lazy table holds those two."""
    if not len(values):
        return False
    lowest = np.fmin.reduce(values)
    highest = np.fmax.reduce(values)
    ends = np.array([lowest, highest])
    return bool(lowest <= _NEGATIVE_CODES.max() or highest > HUGE or _is_among(ends, _POSSIBLE_CODES).any())


def _is_among(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.isin(values.astype(np.float32), codes)


def _extent(values: Summary) -> tuple[float, float]:
    return values.least, values.most
