"""Notice land that is stored as 0, so that it is neither sampled nor changed as if it were sea.

A value of 0 alone proves nothing, since a first guess may be 0. The sign of land is a *coast*: a point that is exactly
0 in every member, beside one that is far from 0. A call is refused only if it samples or changes such zeros. Land that
is stored as a fill value, such as -999, needs no coast to show it.
"""

from typing import NamedTuple

import numpy as np

from .fills import is_filled, may_hold_fills


class Limits(NamedTuple):
    """What counts as far from 0, for one kind of variable."""

    beside_one: float
    """The size that every member must exceed, beside a single zero."""
    beside_two: float
    """The same beside two zeros in a row, which is stronger evidence."""
    spreads: float = 0
    """If not 0, the members must differ, and their mean must also exceed this many standard deviations."""
    never_small: bool = False
    """Whether a small value that is made from 0 is a sign of land too, as it is for salinity."""


class Watch(NamedTuple):
    """How to look for coasts in one variable, and the error to give."""

    limits: Limits
    member: int | None
    """The variable's axis of members."""
    across: tuple[int, ...]
    """Its axes along which a coast can lie, which are all but those of members and time."""
    refusal: str
    refusal_of_fills: str
    found: bool = False
    """Whether the call has seen a coast already, as it can in a state that is in memory."""

    def _zeros(self, values: np.ndarray, valid: np.ndarray | None) -> np.ndarray | None:
        """Mark the valid points that are 0 in the first member, or return None if there are none.

        This is the quick test that nearly every block passes. The axis of members is kept, with the length one.
        """
        zeros = self._first(values) == 0
        if valid is not None:
            zeros &= self._first(valid)
        return zeros if zeros.any() else None

    def has_coast(self, values: np.ndarray, valid: np.ndarray | None) -> bool:
        """Tell whether an array of the variable has a coast."""
        zeros = self._zeros(values, valid)
        if zeros is None:
            return False
        large = abs(self._first(values)) > self.limits.beside_two
        if not large.any():
            return False

        # The first member finds the candidates, and only there are the other members read.
        for axis in self.across:
            size = zeros.shape[axis]
            for step in (1, -1):
                is_candidate = zeros & np.roll(large, -step, axis)
                shore = np.array(np.nonzero(is_candidate))
                beside = shore[axis] + step
                if self._is_coast(values, shore[:, (beside >= 0) & (beside < size)], axis, step):
                    return True
        return False

    def _is_coast(self, values: np.ndarray, shore: np.ndarray, axis: int, step: int) -> bool:
        """Tell whether any of the points `shore` is land, with the sea one `step` further along an axis."""

        def members(offset: int) -> np.ndarray:
            index = list(shore)
            index[axis] = np.clip(index[axis] + offset, 0, values.shape[axis] - 1)
            if self.member is None:
                return np.asarray(values[tuple(index)][:, None])
            del index[self.member]
            return np.asarray(np.moveaxis(values, self.member, -1)[tuple(index)])

        if not shore.size:
            return False
        sea = members(step)
        inland = shore[axis] - step
        is_second_zero = is_zero(members(-step), 1) & (inland >= 0) & (inland < values.shape[axis])
        is_sea = self.is_far(sea, 1) | (is_second_zero & self._exceeds(sea, 1, self.limits.beside_two))
        return bool((is_zero(members(0), 1) & is_sea).any())

    def changes_land(self, old: np.ndarray, new: np.ndarray, valid: np.ndarray | None) -> bool:
        """Tell whether the update of a block has changed land."""
        zeros = self._zeros(old, valid)
        if zeros is None or not (zeros & (self._first(new) != 0)).any():
            return False
        changed = is_zero(old, self.member) & ~is_zero(new, self.member)
        if not changed.any():
            return False
        if self.found or self.has_coast(old, valid):
            return True

        # A block may be all land. A first guess of 0 differs from that, since it becomes like the observations.
        return self.limits.never_small and not old.any() and not self.is_far(new, self.member).any()

    def may_hold_fills(self, values: np.ndarray) -> bool:
        return may_hold_fills(self._first(values))

    def changes_fills(self, old: np.ndarray, new: np.ndarray) -> bool:
        """Tell whether the update of a block has changed points that hold a fill value."""
        if not self.may_hold_fills(old):
            return False
        is_changed = old != new if self.member is None else (old != new).any(axis=self.member)
        return bool((is_filled(old, self.member) & is_changed).any())

    def is_far(self, values: np.ndarray, member: int | None) -> np.ndarray:
        """Mark the points that are far from 0, given the axis of members in `values`."""
        return self._exceeds(values, member, self.limits.beside_one)

    def _exceeds(self, values: np.ndarray, member: int | None, size: float) -> np.ndarray:
        exceeds = abs(values) > size
        if member is None:
            return exceeds
        exceeds = np.asarray(exceeds.all(axis=member))
        if self.limits.spreads:
            with np.errstate(all="ignore"):
                exceeds &= np.ptp(values, axis=member) > 0
                exceeds &= abs(values.mean(axis=member)) > self.limits.spreads * values.std(axis=member)
        return exceeds

    def _first(self, values: np.ndarray) -> np.ndarray:
        if self.member is None:
            return values
        return values[(*[slice(None)] * self.member, slice(0, 1))]


def is_zero(values: np.ndarray, member: int | None) -> np.ndarray:
    """Mark the points that are 0 in every member, given the axis of members."""
    zero = np.asarray(values == 0)
    return zero if member is None else np.asarray(zero.all(axis=member))
