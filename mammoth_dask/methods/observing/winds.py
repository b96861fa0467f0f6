"""Winds and currents that follow a grid's axes, and observations of them that are eastward and northward."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ...conventions.heading import heading_of, turn
from ...functions.arguments import Lazy
from ...grids.layout import Layout
from ...grids.positions import Placer
from ...observations.table import Table
from .call import Call

ANGLE = "_angle"
"""The column that holds the angle from east to the grid's x, anticlockwise and in radians."""
_NOTICEABLE = np.radians(1)


def checked(call: Call, winds: Any) -> tuple[str, ...]:
    """Check `winds=`, and return its names as one flat tuple: x, y, x, y, ..."""
    if winds is None or (isinstance(winds, Sequence) and not winds):
        return ()
    pairs = [winds] if isinstance(winds, str) or isinstance(winds[0], str) else winds
    winds = [name for pair in pairs for name in pair]
    are_pairs = all(not isinstance(pair, str) and len(pair) == 2 for pair in pairs)
    if not are_pairs or len(set(winds) & set(call.floats())) < len(winds):
        raise ValueError(
            f"winds={pairs[0] if len(pairs) == 1 else pairs!r} must name the components along the grid's x and y, in "
            f"that order, or list such pairs: some of {call.floats()}"
        )
    for name in winds:
        standard = str(call.ds.variables[name].attrs.get("standard_name"))
        if re.match("eastward|northward", standard) and not call.grids.meaning.follows_grid(name):
            call.grids.warn(
                f"winds= says that {name!r} follows the grid, but its standard_name is {standard!r}. It is rotated "
                f"all the same: leave out winds=, or correct the attribute"
            )
    return tuple(winds)


def pair_of(name: object, winds: tuple[str, ...]) -> tuple[str, ...]:
    """Return the pair of components that includes `name`, or () if none does."""
    first = winds.index(name) // 2 * 2 if name in winds else len(winds)
    return winds[first : first + 2]


def warn_of_unrotated(call: Call, table: Table, names: Sequence[str], value: str) -> None:
    """Warn if a variable in `names` follows a turned grid, but its observations may be eastward or northward.

    Instruments report those, so they are assumed unless the column's `standard_name` says otherwise.
    """
    theirs = table.declared.get("standard_name", {}).get(table.find(value) or "", "")
    for name in (name for name in names if call.grids.meaning.follows_grid(name)):
        if re.search(r"(^|_)[xy]_|^grid_", theirs) or not len(table):
            return
        try:
            is_turned = any(table.collect(partial(_is_turned, Compass.of(call, name))))
        except ValueError:  # the coordinates give no angle
            is_turned = bool(re.match("eastward|northward", theirs))
        if is_turned:
            return call.grids.warn(
                f"{name!r} follows the grid's axes, which do not point east and north. If its observations are "
                f"eastward and northward, name each such pair, as in winds=('U', 'V'); if not, pass winds=()"
            )


class Compass(NamedTuple):
    """Gives the angle from east to the x axis of one grid, at any observation."""

    placer: Placer
    heading: np.ndarray | None

    @classmethod
    def of(cls, call: Call, name: str) -> "Compass":
        layout = call.source.layout([name], ())
        return cls(Placer.of(layout), _heading(layout, name))

    def angles(self, table: Table) -> np.ndarray:
        heading = self.heading
        if heading is None:
            return np.zeros(len(table))
        location = self.placer.place(table).on(self.placer.grid, "linear")[1]
        there = 0.0
        for index, weight in location.corners([dim for dim, size in enumerate(heading.shape[2:]) if size > 1]):
            corner = heading[:, :, *(along % size for along, size in zip(index, heading.shape[2:]))]
            there = there + weight * np.nan_to_num(corner)
        return turn(np.asarray(there))


def with_angles(table: Table, compass: Compass) -> Table:
    return table.assign(**{ANGLE: compass.angles(table)})


def _is_turned(compass: Compass, table: Table) -> bool:
    return bool((abs(compass.angles(table)) > _NOTICEABLE).any())


def _heading(layout: Layout, name: str) -> np.ndarray | None:
    """Return `heading_of` with one trailing axis for each of the layout's dimensions, or None if there is none."""
    heading = heading_of(layout.meaning, name)
    if heading is None:
        return None
    heading = heading.isel({dim: 0 for dim in heading.dims[2:] if dim not in layout.dims})
    sizes = dict.fromkeys((*heading.dims[:2], *layout.dims), 1) | dict(heading.sizes)
    return heading.set_dims(sizes).values


def earth_relative(state: Lazy, obs: Lazy, winds: tuple[str, ...]) -> Lazy:
    """Return the sampled state, with each pair of components turned eastward and northward."""

    def read(name: str) -> np.ndarray:
        pair = pair_of(name, winds)
        if not pair:
            return np.asarray(state[name])
        partner, sign = (pair[1], -1) if name == pair[0] else (pair[0], 1)
        return np.asarray(state[name].T * np.cos(obs[ANGLE]) + state[partner].T * np.sin(obs[ANGLE]) * sign).T

    return Lazy(dir(state), read) if winds else state


def corrections(
    call: Call, observed: Any, solve: Callable[[Any, str, bool], dict[str, xr.Variable]]
) -> Iterator[tuple[str, dict[str, xr.Variable]]]:
    """Correct one observed variable at a time, and yield each name with the result of `solve(rows, name, counted)`.

    For winds, the eastward or northward increment is made at the points of both components, and each component takes
    its projection of it.
    """
    winds = observed.observer.winds
    sums = {name: call.ds.variables[name] for name in winds}
    for name, own in observed.by_variable(call.ds):
        new = solve(own, name, True)
        for target in (pair := pair_of(name, winds)):
            old = call.ds.variables[target]
            heading = heading_of(call.grids.meaning, target)
            angle = xr.Variable((), 0.0) if heading is None else xr.Variable(heading.dims[2:], turn(heading.values))
            angle = angle.isel({dim: 0 for dim in angle.dims if dim not in old.dims}).fillna(0)
            share: Any = np.cos(angle) if target == name else np.sin(angle) * (1 if target == pair[0] else -1)
            increment = (new if target == name else solve(own, target, False))[target] - old
            sums[target] = new[target] = (increment * share + sums[target]).astype(old.dtype).transpose(*old.dims)
        yield name, new
