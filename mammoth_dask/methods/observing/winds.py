"""Winds and currents that follow a grid's axes, and observations of them that are eastward and northward."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ...conventions.heading import heading_of, turn
from ...conventions.quantities import Velocity, velocity_of
from ...functions.arguments import Lazy
from ...grids.layout import Layout
from ...grids.positions import Placer
from ...kernels.stencils import ANGLE, variable_of
from ...observations.table import Table
from .call import Call
from .columns import QUANTITY
from .keywords import ObservingKeywords
from .measurements import attributes_of, value_column

_NOTICEABLE = np.radians(1)


def checked_winds(call: Call, winds: Any) -> tuple[str, ...]:
    """Check `winds=`, and return its names as one flat tuple: x, y, x, y, ..."""
    if winds is None or (isinstance(winds, Sequence) and not winds):
        return ()
    is_one_pair = isinstance(winds, str) or isinstance(winds[0], str)
    pairs = [winds] if is_one_pair else winds
    names = [name for pair in pairs for name in pair]

    are_pairs = all(not isinstance(pair, str) and len(pair) == 2 for pair in pairs)
    if not are_pairs or len(set(names) & set(call.floats())) < len(names):
        raise ValueError(
            f"winds={winds!r} must name the components along the grid's x and y, in that order, or list such pairs: "
            f"some of {call.floats()}"
        )
    for name in names:
        velocity = velocity_of(call.ds, name)
        if velocity in (Velocity.EARTH, Velocity.SPEED):
            raise ValueError(
                f"winds= says that {name!r} follows the grid, but it declares that it is {velocity.value}: leave out "
                f"winds=, or correct its standard_name, as in ds[{name!r}].attrs['standard_name'] = 'x_wind'"
            )
    return tuple(names)


def pair_of(name: str, winds: tuple[str, ...]) -> tuple[str, ...]:
    """Return the pair of components that includes `name`, or () if none does."""
    if name not in winds:
        return ()
    first = winds.index(name) // 2 * 2
    return winds[first : first + 2]


def refuse_unrotated(
    call: Call, table: Table, names: Sequence[str], keywords: ObservingKeywords, numbers: Sequence[int]
) -> None:
    """Refuse to observe a velocity that may follow a turned grid. `numbers` are the quantities of these variables.

    Instruments report eastward and northward parts, so those are assumed unless the column declares otherwise.
    """
    if not len(table):
        return
    declared = attributes_of(table, value_column(table, keywords))
    standard_name = declared.get("standard_name", "")
    if re.search(r"(^|_)[xy]_|^grid_", standard_name):
        return

    for name, number in zip(names, numbers):
        velocity = velocity_of(call.ds, name, declared.get("units"))
        if velocity is Velocity.NORMAL:
            raise ValueError(
                f"{name!r} is {velocity.value}, which no instrument measures: give an operator that makes the observed "
                f"component, or if the observations are of that very component, pass winds=()"
            )
        if not velocity.may_follow_grid:
            continue
        is_turned = _is_on_turned_grid(call, table, name, number)
        if is_turned is None:
            is_turned = velocity is Velocity.GRID and bool(re.match("eastward|northward", standard_name))
        if is_turned:
            raise ValueError(
                f"{name!r} is {velocity.value}, and the grid's axes do not point east and north. If it follows them "
                f"and its observations are eastward and northward, name each such pair, as in winds=('U', 'V'). If "
                f"the observations point as it does, pass winds=()"
            )


def refuse_unturned_inputs(call: Call, table: Table, names: Sequence[str], number: int, system: str | None) -> None:
    """Refuse a velocity that may follow a turned grid, if the operator of the quantity `number` declares it."""
    for name in names if len(table) else ():
        velocity = velocity_of(call.ds, name)
        if velocity.may_follow_grid and _is_on_turned_grid(call, table, name, number):
            whose = f"the operator of the system {system!r}" if system else "the operator"
            raise ValueError(
                f"{whose} reads {name!r}, which is {velocity.value}, and the grid's axes do not point east and north. "
                f"To give it eastward and northward winds, name each pair, as in winds=('U', 'V'). To give it the "
                f"components as they are, pass winds=()"
            )


def _is_on_turned_grid(call: Call, table: Table, name: str, number: int) -> bool | None:
    """Tell whether the grid is turned at any row of a quantity. Return None if its coordinates give no angle."""
    try:
        is_upright = heading_of(call.source.meaning, name) is None
        return not is_upright and any(table.collect(partial(_is_turned, Compass.of(call, name), number)))
    except ValueError:
        return None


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
        _, location, _ = self.placer.place(table).on(self.placer.grid, "linear")
        shape = heading.shape[2:]
        there = 0.0
        for index, weight in location.corners([dim for dim, size in enumerate(shape) if size > 1]):
            corner = heading[:, :, *(along % size for along, size in zip(index, shape))]
            there = there + weight * np.nan_to_num(corner)
        return turn(np.asarray(there))


def with_angles(table: Table, compass: Compass) -> Table:
    return table.assign(**{ANGLE: compass.angles(table)})


def _is_turned(compass: Compass, quantity: int, table: Table) -> bool:
    angles = compass.angles(table)[table.columns[QUANTITY] == quantity]
    return bool((abs(angles) > _NOTICEABLE).any())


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
        variable = variable_of(name)
        pair = pair_of(variable, winds)
        if not pair:
            return np.asarray(state[name])
        along_x, along_y = (name.removesuffix(variable) + each for each in pair)
        own = state[name].T * np.cos(obs[ANGLE])
        if name == along_x:
            return np.asarray(own - state[along_y].T * np.sin(obs[ANGLE])).T
        return np.asarray(own + state[along_x].T * np.sin(obs[ANGLE])).T

    return Lazy(dir(state), read) if winds else state


def share_of(call: Call, observed: str, component: str, pair: tuple[str, ...]) -> Any:
    """Return, at a component's points, the share that it takes of an eastward or northward increment."""
    heading = heading_of(call.grids.meaning, component)
    angle = xr.Variable((), 0.0) if heading is None else xr.Variable(heading.dims[2:], turn(heading.values))
    own_dims = call.ds.variables[component].dims
    angle = angle.isel({dim: 0 for dim in angle.dims if dim not in own_dims}).fillna(0)
    if component == observed:
        return np.cos(angle)
    return np.sin(angle) if component == pair[0] else -np.sin(angle)
