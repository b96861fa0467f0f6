"""Multiply many points by one matrix.

Unlike in BLAS, each sum is taken in the order of the members, so a point's place in a batch changes no bit.
"""

import numpy as np

from ...simd.jit import helper, kernel
from ...simd.lanes import WIDTH, groups, load, splat, store
from ...simd.tiles import MANY_REGISTERS, product
from .members import Addresses, pitch_of, read, write
from .scratch import Scratch
from .updating import Adjustments, add_increments, centre

_MEMBERS = 8 if MANY_REGISTERS else 4
_TOGETHER = 3
"""A tile of the product has `_MEMBERS` members of so many vectors, which are interleaved."""
_PANEL = 12 * _TOGETHER
"""The groups of points that are read and written at a time."""
_multiply_tile = product(_MEMBERS, _TOGETHER, scalars=True)


def multiply(matrix: np.ndarray, perturbations: np.ndarray, scratch: Scratch) -> None:
    """Multiply perturbations of the shape (group, field, pitch, lane) by one padded matrix, in place."""
    _multiply(matrix, perturbations, *scratch.lanes("product", 2, matrix.shape[1], _TOGETHER))


def update(source: Addresses, target: Addresses, matrix: np.ndarray, adjust: Adjustments, scratch: Scratch) -> None:
    """Do all of *apply* with one padded matrix. The bits are those of `Members.act` with `multiply`."""
    pitch = pitch_of(len(matrix))
    x = scratch.lanes("old", _PANEL, 1, pitch)
    interleaved = scratch.lanes("product", 2, matrix.shape[1], _TOGETHER)
    _update(source, target, matrix, adjust, x, interleaved, scratch.lanes("wide", _TOGETHER + 2, pitch))


@helper
def _product(matrix: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
    size, width = matrix.shape
    line = _TOGETHER * WIDTH
    for column in range(0, size, _MEMBERS):
        _multiply_tile(new, column * line, line, matrix, column, 1, width, old, 0, line, size)


@kernel
def _multiply(matrix: np.ndarray, perturbations: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
    pitch = perturbations.shape[2]
    count = len(perturbations) * perturbations.shape[1]
    for first in range(0, count, _TOGETHER):
        used = min(_TOGETHER, count - first)
        for place in range(used):
            for member in range(len(matrix)):
                store(old, member * _TOGETHER + place, load(perturbations, (first + place) * pitch + member))
        _product(matrix, old, new)
        for place in range(used):
            for member in range(len(matrix)):
                store(perturbations, (first + place) * pitch + member, load(new, member * _TOGETHER + place))


@helper
def _update_panel(
    x: np.ndarray, matrix: np.ndarray, adjust: Adjustments, interleaved: np.ndarray, room: np.ndarray
) -> None:
    """Update the one field that is in `x`."""
    size = len(matrix)
    old = interleaved[0]
    new = interleaved[1]
    d = room[_TOGETHER]
    sizes = room[_TOGETHER + 1]
    for first in range(0, len(x), _TOGETHER):
        used = min(_TOGETHER, len(x) - first)
        for place in range(used):
            p = room[place]
            factor = load(adjust.factors, first + place)
            store(sizes, place, centre(x[first + place], p, 0, size))
            for member in range(size):
                store(old, member * _TOGETHER + place, load(p, member) * factor)

        _product(matrix, old, new)
        for place in range(used):
            p = room[place]
            factor = load(adjust.factors, first + place)
            for member in range(size):
                store(d, member, load(new, member * _TOGETHER + place) - load(p, member))
            add_increments(x[first + place], p, d, 0, size, load(sizes, place), factor, splat(0.0), adjust)


@kernel
def _update(
    source: Addresses,
    target: Addresses,
    matrix: np.ndarray,
    adjust: Adjustments,
    x: np.ndarray,
    interleaved: np.ndarray,
    room: np.ndarray,
) -> None:
    size = len(matrix)
    top = np.int64(0)  # for a plain 0, Numba would compile `read` and `write` once more
    for field in range(len(source.fields)):
        one = slice(field, field + 1)
        for first in range(0, len(source.points), _PANEL * WIDTH):
            panel = slice(first, first + _PANEL * WIDTH)
            factors = adjust.factors[panel]
            own = Adjustments(
                factors, adjust.rtps, adjust.rtpp, adjust.lowest[one], adjust.highest[one], adjust.largest
            )
            read(Addresses(source.values, source.points[panel], source.fields[one], source.member), size, x, top)
            _update_panel(x[: groups(len(factors))], matrix, own, interleaved, room)
            write(Addresses(target.values, target.points[panel], target.fields[one], target.member), size, x, top)
