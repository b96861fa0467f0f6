"""The arithmetic of the step *apply*: the product with each point's matrix, then relaxation and bounds.

Throughout, `x` holds the members, `p` their perturbations from the mean, and `d` their increments. The type of `p` and
`d` is the type of the arithmetic. It is float64, except where a float32 state is multiplied by matrices.
"""

import math
from typing import NamedTuple

import numpy as np

from ...kernels.fills import CODES
from ...simd.jit import helper, kernel
from ...simd.lanes import (
    WIDTH,
    Lanes,
    absolute,
    converted,
    fma,
    larger,
    load,
    load_as,
    smaller,
    splat,
    sqrt,
    store,
    total,
    where_at_most,
    widened,
)
from ...simd.tiles import product
from .members import Addresses, read, write

_ROWS = 5
_COLUMNS = 4
_multiply_rows = product(_ROWS, _COLUMNS)
_multiply_row = product(1, _COLUMNS)
_MOST_GAIN = 10.0
"""A large matrix magnifies rounding, and so does relaxation. Beyond this factor, float32 is redone in float64."""
_LARGEST = float(np.finfo(float).max)


class Adjustments(NamedTuple):
    """The inflation, relaxation and bounds that are applied after the product."""

    factors: np.ndarray
    """Each point's inflation factor. Zero marks a point that must not change."""
    rtps: float
    rtpp: float
    lowest: np.ndarray
    """Each field's lower bound, as `highest` is its upper bound."""
    highest: np.ndarray
    largest: np.ndarray
    """An output that reveals undeclared fill values: for each lane, the largest sum of a field's |perturbations|.

    It also becomes huge if some members, but not all, hold one of the usual missing-value `CODES`.
    """


class Matrices(NamedTuple):
    """Each point's factor × T - I, in float64 and in the members' `own` type. For float32, `narrow` makes the rest."""

    wide: np.ndarray
    own: np.ndarray
    gains: np.ndarray


class Buffers(NamedTuple):
    """The working memory of `multiply`.

    `x` holds the members of a few fields. `own` holds `p` and `d` of one group in the members' type, and `wide` holds
    them in float64.
    """

    x: np.ndarray
    own: np.ndarray
    wide: np.ndarray


@helper
def _mean(x: np.ndarray, at: int, size: int, origin: Lanes, like: np.ndarray) -> Lanes:
    """Return the members' mean difference from `origin`. Four running sums keep additions from waiting in line."""
    s0 = s1 = s2 = s3 = converted(splat(0.0), like)
    for member in range(at, at + size - 3, 4):
        s0 = s0 + (load_as(x, member, like) - origin)
        s1 = s1 + (load_as(x, member + 1, like) - origin)
        s2 = s2 + (load_as(x, member + 2, like) - origin)
        s3 = s3 + (load_as(x, member + 3, like) - origin)
    for member in range(at + size - size % 4, at + size):
        s0 = s0 + (load_as(x, member, like) - origin)
    return ((s0 + s1) + (s2 + s3)) * converted(splat(1 / size), like)


@helper
def centre(x: np.ndarray, p: np.ndarray, at: int, size: int) -> Lanes:
    """Store a field's perturbations in `p`. Return the sum of their magnitudes, which is finite if all members are."""
    # Differences from one member are exact, where the mean of 280.01 K and 280.02 K is not.
    origin = load_as(x, at, p)
    sizes = converted(splat(0.0), p)
    mean = _mean(x, at, size, origin, p)
    for member in range(at, at + size):
        perturbation = (load_as(x, member, p) - origin) - mean
        store(p, member, perturbation)
        sizes = sizes + absolute(perturbation)
    return widened(sizes)


@helper
def _relaxation(
    p: np.ndarray, d: np.ndarray, at: int, size: int, sizes: Lanes, factor: Lanes, adjust: Adjustments
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Return a, b and c, such that a × p + b × d + c are the relaxed increments, and how much the spread grows.

    The perturbations `p + d` move towards the inflated prior's (Zhang et al. 2004), and then towards its spread
    (Whitaker and Hamill 2012). Increments of zero stay exactly zero.
    """
    zero = splat(0.0)
    one = splat(1.0)
    was = now = converted(zero, p)
    shift = _mean(d, at, size, was, p)
    kept = splat(1 - adjust.rtpp)
    pull = splat(adjust.rtpp) * (factor - one)
    unit = one / larger(sizes, splat(1e-37))  # the squares of a trace gas would vanish in float32
    of_before = converted(unit, p)
    of_p = converted(unit * (one + pull), p)
    of_d = converted(unit * kept, p)
    for member in range(at, at + size if adjust.rtps else at):
        before = load_as(p, member, p) * of_before
        after = fma(of_d, load_as(d, member, p) - shift, of_p * load_as(p, member, p))
        was = fma(before, before, was)
        now = fma(after, after, now)
    ratio = factor * sqrt(widened(was) / widened(now))
    growth = where_at_most(widened(now), zero, zero, splat(adjust.rtps) * (ratio - one))
    kept = fma(growth, kept, kept)
    return fma(one + growth, pull, growth), kept, widened(shift) * (one - kept), growth


@helper
def add_increments(
    x: np.ndarray,
    p: np.ndarray,
    d: np.ndarray,
    row: int,
    size: int,
    sizes: Lanes,
    factor: Lanes,
    gain: Lanes,
    adjust: Adjustments,
) -> Lanes:
    """Relax one field's increments, add them to the members, and clip those to the bounds.

    A field with a member that is not finite is only clipped. Lanes that must be redone in float64 are left unchanged.
    The result has the inflation factors of those lanes, and zero in the others.
    """
    at = row * x.shape[1]
    zero = splat(0.0)
    a = zero
    b = splat(1.0)
    c = zero
    growth = zero
    if adjust.rtps or adjust.rtpp:
        a, b, c, growth = _relaxation(p, d, at, size, sizes, factor, adjust)
    left = where_at_most(splat(_MOST_GAIN), fma(growth, gain, gain), factor, zero) if p.itemsize == 4 else zero
    lowest = converted(where_at_most(factor, left, splat(-math.inf), splat(adjust.lowest[row])), p)
    highest = converted(where_at_most(factor, left, splat(math.inf), splat(adjust.highest[row])), p)
    idle = where_at_most(sizes, splat(_LARGEST), where_at_most(factor, left, splat(1.0), zero), splat(1.0))
    still = converted(idle, p)
    half = converted(splat(0.5), p)
    of_p = converted(a, p)
    of_d = converted(b, p)
    offset = converted(c, p)
    least = other = half  # they take turns, so that comparisons do not wait in line
    for member in range(at, at + size):
        before = load_as(x, member, p)
        least, other = other, smaller(before, least)
        after = before + fma(of_p, load_as(p, member, p), fma(of_d, load_as(d, member, p), offset))
        store(x, member, smaller(highest, larger(lowest, where_at_most(still, half, after, before))))
    least = smaller(least, other)
    alarm = sizes
    for code in CODES:
        alarm = where_at_most(absolute(widened(least) - splat(code)), zero, sizes * splat(_LARGEST), alarm)
    store(adjust.largest, 0, larger(alarm, load(adjust.largest, 0)))
    return left


@kernel
def perturbations(x: np.ndarray, size: int, factors: np.ndarray, out: np.ndarray) -> None:
    """Store in `out` each member's difference from the mean, times its point's inflation factor."""
    rows = x.shape[1]
    pitch = x.shape[2]
    for group in range(len(x)):
        for at in range(group * rows * pitch, (group + 1) * rows * pitch, pitch):
            origin = load(x, at)
            factor = load(factors, group)
            mean = _mean(x, at, size, origin, x)
            for member in range(at, at + size):
                store(out, member, ((load(x, member) - origin) - mean) * factor)


@kernel
def replace(x: np.ndarray, size: int, new: np.ndarray, adjust: Adjustments, p: np.ndarray) -> None:
    """Replace the perturbations of the members `x` by `new`, with relaxation and bounds. `p` is working memory."""
    for group in range(len(x)):
        factor = load(adjust.factors, group)
        own = x[group]
        d = new[group]
        for row in range(x.shape[1]):
            sizes = centre(own, p, row * x.shape[2], size)
            for member in range(row * x.shape[2], row * x.shape[2] + size):
                store(d, member, load(d, member) - load(p, member))
            add_increments(own, p, d, row, size, sizes, factor, splat(0.0), adjust)


@kernel
def narrow(wide: np.ndarray, matrices: np.ndarray, gains: np.ndarray) -> None:
    """Copy matrices to float32, and set `gains` to the length of each one's longest column, or 1 if that is more.

    The copy holds one tile's columns after another's, so that the product reads it in order.
    """
    size = wide.shape[1]
    pitch = wide.shape[2]
    tile = 2 * _COLUMNS
    squares = np.empty((pitch, WIDTH))
    for group in range(len(wide)):
        for row in range(size):
            for first in range(0, pitch - 1, tile):
                at = (group * size + row) * pitch + first
                to = (group * (pitch - 1) + first) * size + row * tile
                for column in range(tile):
                    entry = load(wide, at + column)
                    store(matrices, to + column, entry)
                    before = load(squares, first + column) if row else splat(0.0)
                    store(squares, first + column, fma(entry, entry, before))

        longest = splat(1.0)
        for column in range(size):
            longest = larger(load(squares, column), longest)
        store(gains, group, sqrt(longest))


@helper
def _multiply(buffers: Buffers, size: int, matrices: Matrices, adjust: Adjustments) -> None:
    """Update the fields that are in `buffers.x`. Lanes where float32 would lose too much are redone in float64."""
    x = buffers.x
    p = buffers.own[0]
    d = buffers.own[1]
    p64 = buffers.wide[0]
    d64 = buffers.wide[1]
    sizes = buffers.wide[2]
    rows = len(adjust.lowest)
    pitch = x.shape[2]
    line = x.shape[2] * WIDTH
    is_narrow = x.itemsize == 4
    tile = (2 * _COLUMNS if is_narrow else _COLUMNS) * WIDTH
    step = tile if is_narrow else line
    for group in range(len(x)):
        factor = load(adjust.factors, group)
        own = x[group]
        theirs = matrices.own[group]
        wide = matrices.wide[group]
        for row in range(rows):
            store(sizes, row, centre(own, p, row * pitch, size))
        for column in range(0, size * WIDTH, tile):
            first = column * size if is_narrow else column
            for at in range(0, (rows - _ROWS + 1) * line, _ROWS * line):
                _multiply_rows(d, at + column, line, p, at, line, WIDTH, theirs, first, step, size)
            for at in range((rows - rows % _ROWS) * line, rows * line, line):
                _multiply_row(d, at + column, line, p, at, line, WIDTH, theirs, first, step, size)
        for row in range(rows):
            left = add_increments(own, p, d, row, size, load(sizes, row), factor, load(matrices.gains, group), adjust)
            if is_narrow and total(left) > 0:
                at = row * line
                again = centre(own, p64, row * pitch, size)
                for column in range(0, size * WIDTH, _COLUMNS * WIDTH):
                    _multiply_row(d64, at + column, line, p64, at, line, WIDTH, wide, column, line, size)
                add_increments(own, p64, d64, row, size, again, left, splat(0.0), adjust)


@kernel
def multiply(
    source: Addresses, target: Addresses, size: int, matrices: Matrices, adjust: Adjustments, buffers: Buffers
) -> None:
    """Read the fields from `source`, update them and write them to `target`, a few fields at a time."""
    x = buffers.x
    top = np.int64(0)  # for a plain 0, Numba would compile `read` and `write` once more
    for first in range(0, len(source.fields), x.shape[1]):
        now = slice(first, first + x.shape[1])
        own = Adjustments(
            adjust.factors, adjust.rtps, adjust.rtpp, adjust.lowest[now], adjust.highest[now], adjust.largest
        )
        read(Addresses(source.values, source.points, source.fields[now], source.member), size, x, top)
        _multiply(buffers, size, matrices, own)
        write(Addresses(target.values, target.points, target.fields[now], target.member), size, x, top)
