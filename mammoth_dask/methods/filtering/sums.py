"""SᵀS and Sᵀs, summed with no rounding at all, and the few rows that have the same sums.

Each row is cut into whole digits, whose products a matrix product adds up exactly in any order. So the sums have the
same bits however the rows are grouped, and a very precise row does not drown the others.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...functions.arguments import Fields

_BITS = 20
"""Of one digit."""
_DIGITS = 4
"""Of one row. Its largest entry keeps at least 60 bits."""
_ROWS = 2**12
"""Float64 holds the sum of this many products of two digits exactly."""
_ROUNDING = 2.0**-52


class _Double(NamedTuple):
    """Numbers with twice the digits of float64, each the sum of two (Dekker 1971)."""

    high: np.ndarray
    low: np.ndarray

    @classmethod
    def sum_of(cls, a: np.ndarray, b: np.ndarray) -> "_Double":
        high = a + b
        of_b = high - a
        return cls(high, (a - (high - of_b)) + (b - of_b))

    def at(self, index: object) -> "_Double":
        return _Double(self.high[index], self.low[index])  # type: ignore[call-overload]

    def minus(self, other: "_Double") -> "_Double":
        first = _Double.sum_of(self.high, -other.high)
        return _Double.sum_of(first.high, first.low + (self.low - other.low))

    def times(self, other: "_Double") -> "_Double":
        a, rest_of_a = _halves(self.high)
        b, rest_of_b = _halves(other.high)
        high = self.high * other.high
        lost = ((a * b - high) + a * rest_of_b + rest_of_a * b) + rest_of_a * rest_of_b
        return _Double(high, lost + (self.high * other.low + self.low * other.high))

    def over(self, other: "_Double") -> "_Double":
        first = self.high / other.high
        rest = self.minus(other.times(_Double(first, np.zeros_like(first))))
        return _Double.sum_of(first, rest.high / other.high)


def _halves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split numbers into two of 26 bits, whose products are exact."""
    spread = values * (2.0**27 + 1)
    upper = spread - (spread - values)
    return upper, values - upper


@dataclass(frozen=True)
class _Exact:
    """An array of exact numbers. The digit at `place` counts 2 ** (_BITS × place) times.

    Digits lie from -2¹⁹ to 2¹⁹ - 1, and no place is all zeros, so a number has only one form.
    """

    digits: dict[int, np.ndarray]

    @classmethod
    def total(cls, terms: Iterable[tuple[int, np.ndarray]]) -> "_Exact":
        """Add up whole numbers, each given with its place."""
        pending: dict[int, np.ndarray] = {}
        for place, values in terms:
            pending[place] = pending.get(place, 0) + values.astype(np.int64)

        digits = {}
        while pending:
            place = min(pending)
            values = pending.pop(place)
            carry = (values + 2 ** (_BITS - 1)) >> _BITS
            kept = values - (carry << _BITS)
            if kept.any():
                digits[place] = kept.astype(np.int32)
            if carry.any():
                pending[place + 1] = pending.get(place + 1, 0) + carry
        return cls(digits)

    @classmethod
    def joined(cls, parts: Iterable["_Exact"]) -> "_Exact":
        return cls.total(term for part in parts for term in part.digits.items())

    def minus(self, other: "_Exact") -> "_Exact":
        return _Exact.total([*self.digits.items(), *((place, -digits) for place, digits in other.digits.items())])

    def rounded(self, unit: int, shape: tuple[int, ...]) -> _Double:
        """Return the numbers as multiples of a digit at the place `unit`."""
        total = _Double(np.zeros(shape), np.zeros(shape))
        for place, digits in sorted(self.digits.items()):
            term = np.ldexp(digits.astype(float), _BITS * (place - unit))
            total = total.minus(_Double(-term, np.zeros(shape)))
        return total


class _Cut(NamedTuple):
    """Rows as whole digits, of the shape (row, digit, entry). Each row has its first digit at its own place."""

    digits: np.ndarray
    places: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, errors: np.ndarray) -> "_Cut":
        """Cut the rows, each divided by its error. The exponents are kept apart, so that nothing can overflow."""
        fractions, exponents = np.frexp(errors)
        rest = rows / fractions[:, None]
        places = (np.frexp(abs(rest).max(axis=1))[1] - exponents - 1) // _BITS
        rest = np.ldexp(rest, (-exponents - _BITS * places)[:, None])

        digits = np.empty((len(rows), _DIGITS, rows.shape[1]))
        for digit in range(_DIGITS):
            np.rint(rest, out=digits[:, digit])
            rest -= digits[:, digit]
            rest *= 2.0**_BITS
        return cls(digits, places)

    def products(self, other: "_Cut") -> Iterator[tuple[int, np.ndarray]]:
        """Yield the terms of this matrix, transposed, times the other."""
        places = self.places + other.places
        for place in np.unique(places).tolist():
            rows = np.flatnonzero(places == place)
            left = self.digits[rows].reshape(len(rows), -1)
            right = left if other is self else other.digits[rows].reshape(len(rows), -1)
            products = (left.T @ right).reshape(_DIGITS, self.digits.shape[2], _DIGITS, -1)
            for mine, theirs in np.ndindex(_DIGITS, _DIGITS):
                yield place - mine - theirs, products[mine, :, theirs]


@dataclass(frozen=True)
class Sums:
    """What a Kalman filter needs of some rows that all have the weight 1. `size` is the number of members."""

    size: int
    squares: _Exact
    """The sum of y yᵀ / error², where y is a row's perturbations."""
    pulls: _Exact
    """The sum of y × innovation / error²."""

    @classmethod
    def of(cls, fields: Fields) -> "Sums":
        """Sum up some transitions."""
        total = cls(fields["perturbations"].shape[1], _Exact({}), _Exact({}))
        for start in range(0, len(fields["error"]), _ROWS):
            part = slice(start, start + _ROWS)
            errors = np.asarray(fields["error"][part], float)
            perturbations = np.array(fields["perturbations"][part], float, order="C")
            perturbations -= perturbations.mean(axis=1, keepdims=True)  # what rounding left is no direction
            seen = _Cut.of(perturbations, errors)
            missed = _Cut.of(np.asarray(fields["innovation"][part, None], float), errors)
            own = cls(total.size, _Exact.total(seen.products(seen)), _Exact.total(seen.products(missed)))
            total = cls.joined([total, own]) if start else own
        return total

    @classmethod
    def joined(cls, parts: Sequence["Sums"]) -> "Sums":
        squares = _Exact.joined(part.squares for part in parts)
        pulls = _Exact.joined(part.pulls for part in parts)
        return cls(parts[0].size, squares, pulls)

    def without(self, some: "Sums") -> "Sums":
        """Take some of the rows out again, which loses no digit."""
        return Sums(self.size, self.squares.minus(some.squares), self.pulls.minus(some.pulls))

    def __sizeof__(self) -> int:
        return sum(values.nbytes for each in (self.squares, self.pulls) for values in each.digits.values())

    def equivalent_rows(self) -> Fields:
        """Return the fields of at most `size` transitions, and at least one, that have these same sums.

        They are the rows of a Cholesky factor with pivoting. Squaring S has doubled the digits that matter, so it is
        worked out with twice as many, and is then as accurate as a QR factor of S itself.
        """
        size = self.size
        place_of_errors = max(self.squares.digits, default=0) // 2
        place_of_pulls = max(self.pulls.digits, default=0)
        squares = self.squares.rounded(2 * place_of_errors, (size, size))
        pulls = self.pulls.rounded(place_of_pulls, (size, 1))
        rest = _Double(*map(np.hstack, zip(squares, pulls)))

        floor = (size * _ROUNDING) ** 2 * squares.high.max()
        columns = np.arange(size + 1)
        factor = np.zeros((size, size + 1))
        rank = 0
        while rank < size and rest.high.diagonal().max() > floor:
            first = int(rest.high.diagonal().argmax())
            row = rest.at(first)
            factor[rank, columns] = row.high / np.sqrt(row.high[first])
            rank += 1

            others = np.delete(np.arange(len(columns)), first)
            shares = row.at((others[:-1], None)).over(row.at(first))
            rest = rest.at(np.ix_(others[:-1], others)).minus(shares.times(row.at(others)))
            columns = columns[others]

        factor = factor[: max(rank, 1)]
        return {
            "perturbations": factor[:, :size].copy(),
            "innovation": np.ldexp(factor[:, size], _BITS * (place_of_pulls - 2 * place_of_errors)),
            "error": np.ldexp(np.ones(len(factor)), -_BITS * place_of_errors),
        }
