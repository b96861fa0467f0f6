"""How adaptive inflation learns its factors from the observations, by the rule of El Gharamti (2018)."""

import numpy as np

from ...simd.jit import helper, kernel, read_only
from ...simd.lanes import (
    WIDTH,
    Lanes,
    absolute,
    copysign,
    fma,
    larger,
    load,
    smaller,
    splat,
    sqrt,
    store,
    where_at_most,
    zeros,
)
from .inflation import AdaptiveInflation
from .sampling_error import UNCORRECTED, corrected
from .serial_steps import GAIN, SHRINK, list_rows

MOMENTS = "moments"
"""The entry of a transition that holds its squared innovation, prior variance and squared error, before any update."""
_RESTORED = 0.95
"""The most of its damping that a point gets back. The rest keeps a factor from wandering up where 1 is right."""


def learned(
    inflation: AdaptiveInflation,
    factors: np.ndarray,
    members: np.ndarray,
    pairs: tuple[np.ndarray, np.ndarray, np.ndarray],
    fields: dict[str, np.ndarray],
    correction: np.ndarray = UNCORRECTED,
) -> np.ndarray:
    """Return new factors of shape (points, fields), from the damped `factors` and the inflated `members`.

    `pairs` lists each point's observations, as `starts`, `index` and taper `weights`. `fields` are their transitions.
    `correction` is the EnSRF's table of sampling-error correction.
    """
    progress = progressed(inflation, begun(factors), factors, members, pairs, fields, correction)
    return finished(inflation, progress, factors)


def begun(factors: np.ndarray) -> np.ndarray:
    """Return the progress before any row. Its last axis holds each factor, and the largest gamma that it has met."""
    return np.stack([factors, np.zeros(factors.shape)], axis=-1)


def finished(inflation: AdaptiveInflation, progress: np.ndarray, applied: np.ndarray) -> np.ndarray:
    """Return the factors after the last row. Each gets back what damping took, as far as its point is observed.

    Few rows teach less in a cycle than damping forgets. But an unobserved point must forget, or its spread explodes.
    """
    factors = progress[..., 0]
    closest = progress[..., 1]
    if inflation.like_dart or not inflation.damping:
        return factors
    forgotten = (applied - 1) * (1 / inflation.damping - 1)
    restored = np.clip(factors + _RESTORED * closest * forgotten, *inflation.bounds)
    return np.where(closest > 0, restored, factors)


def progressed(
    inflation: AdaptiveInflation,
    progress: np.ndarray,
    applied: np.ndarray,
    members: np.ndarray,
    pairs: tuple[np.ndarray, np.ndarray, np.ndarray],
    fields: dict[str, np.ndarray],
    correction: np.ndarray = UNCORRECTED,
) -> np.ndarray:
    """Return the progress after some more rows. `applied` are the damped factors, which inflated the `members`."""
    new = np.array(progress, float, order="C")
    if not inflation.sd:
        return new

    starts, index, weights = pairs
    lowest, highest = inflation.bounds
    _learn(
        starts,
        index,
        weights,
        y=read_only(fields["perturbations"]),
        moments=read_only(fields[MOMENTS]),
        steps=read_only(fields.get("steps", np.empty((0, 3)))),
        correction=correction,
        members=read_only(members),
        progress=new,
        applied=read_only(np.asarray(applied, float)),
        sd=float(inflation.sd),
        lowest=lowest,
        highest=highest,
        like_dart=inflation.like_dart,
        table=zeros(len(fields["perturbations"])),
        x=zeros(members.shape[2] + 3),
    )
    return new


@helper
def _shape(ratio: Lanes, guess: Lanes) -> Lanes:
    """Take one Newton step towards u = β/λ, where β is the inverse-gamma prior's scale and λ its mode, the factor.

    u solves ratio × u² = (u - 2)² (u - 3), where ratio = λ²/sd².
    """
    miss = fma(fma(guess - splat(7.0) - ratio, guess, splat(16.0)), guess, splat(-12.0))
    slope = fma(fma(guess, guess, splat(-16.0)), guess, splat(24.0))
    return larger(guess - guess * miss / slope, splat(3.0))


@helper
def _step(
    factor: Lanes, first_root: Lanes, u: Lanes, gamma: Lanes, moments: np.ndarray, size: int, like_dart: bool
) -> Lanes:
    """Return what one observation adds to the factor: a root of a quadratic, in a form that cannot cancel.

    The roots have opposite signs. The mode is the one on the side to which the likelihood rises, which r gives. DART
    takes the smaller, which is the other one after a large innovation.

    `gamma` is the tapered absolute correlation of the point with the observation. `first_root` is the root of the
    factor that the members were inflated by.
    """
    one = splat(1.0)
    root = sqrt(factor)
    least = splat(1 / size)
    before = fma(gamma, first_root - one, one)
    now = fma(gamma, root - one, one)
    variance = splat(moments[1]) / (before * before)
    grown = now * now
    expected = fma(where_at_most(least, grown, grown - least, grown), variance, splat(moments[2]))
    r = splat(2.0) * root * expected * expected / (variance * gamma * now * (splat(moments[0]) - expected))
    inverse = one / u
    share = factor * inverse
    b = r - splat(2.0) * share
    c = share * factor
    side = b if like_dart else r
    return splat(2.0) * c / (b + copysign(sqrt(fma(splat(4.0) * (one - inverse), c, b * b)), side))


@helper
def _dot(x: np.ndarray, y: np.ndarray, row: int, size: int) -> Lanes:
    """Return the product of `x` with `y[row]`. There are two sums, so that a product need not wait for the last."""
    even = odd = splat(0.0)
    for half in range(size // 2):
        even = fma(load(x, 2 * half), splat(y[row, 2 * half]), even)
        odd = fma(load(x, 2 * half + 1), splat(y[row, 2 * half + 1]), odd)
    return fma(load(x, size - 1), splat(y[row, size - 1] * (size % 2)), even + odd)


@helper
def _centre(x: np.ndarray, size: int) -> Lanes:
    """Subtract the mean from the members in `x`, and return the sum of their squares."""
    total = splat(0.0)
    for member in range(size):
        total = total + load(x, member)

    squares = splat(0.0)
    for member in range(size):
        store(x, member, load(x, member) - total * splat(1 / size))
        squares = fma(load(x, member), load(x, member), squares)
    return squares


@helper
def _accepted(factor: Lanes, proposed: Lanes, gamma: Lanes, lowest: float, highest: float) -> Lanes:
    """Return the proposed factor within its bounds. Keep the old one unless both it and `gamma` are positive."""
    bounded = smaller(splat(highest), larger(splat(lowest), proposed))
    new = where_at_most(splat(1e-300), smaller(gamma, proposed), bounded, factor)
    return where_at_most(splat(0.0), gamma, new, factor)  # a NaN fails this comparison


@helper
def _followed(u: Lanes, ratio: Lanes, new_ratio: Lanes) -> Lanes:
    """Return the u of `_shape` for a new ratio, starting from that for the old one."""
    moved = larger(u + new_ratio - ratio, splat(3.0))
    for _ in range(3):
        moved = _shape(new_ratio, moved)
    return where_at_most(absolute(new_ratio - ratio), splat(0.0), u, moved)


@kernel
def _learn(
    starts: np.ndarray,
    index: np.ndarray,
    weights: np.ndarray,
    y: np.ndarray,
    moments: np.ndarray,
    steps: np.ndarray,
    correction: np.ndarray,
    members: np.ndarray,
    progress: np.ndarray,
    applied: np.ndarray,
    sd: float,
    lowest: float,
    highest: float,
    like_dart: bool,
    table: np.ndarray,
    x: np.ndarray,
) -> None:
    """Update `progress` in place, taking eight points at a time through all of their observations.

    `y` holds the priors' perturbations. `x` is room for the points' own perturbations, and `table` for their weights.
    If the EnSRF's `steps` are given, `x` is updated after each observation, as in that filter.
    """
    count = len(starts) - 1
    size = members.shape[2]
    marks = np.zeros(len(y) // 64 + 1, np.uint64)
    listed = np.empty(len(y), np.int64)
    norms = np.zeros(len(y))
    for row in range(len(y)):
        for member in range(size):
            norms[row] += y[row, member] ** 2

    for first in range(0, count, WIDTH):
        length = list_rows(starts, index, weights, first, table, marks, listed)
        if not length:
            continue

        lanes = min(WIDTH, count - first)
        for field in range(members.shape[1]):
            for lane in range(WIDTH):
                point = first + min(lane, lanes - 1)
                x[size, lane] = progress[point, field, 0]
                x[size + 1, lane] = progress[point, field, 1]
                x[size + 2, lane] = applied[point, field]
                for member in range(size):
                    x[member, lane] = np.float64(members[point, field, member]) - members[point, field, 0]
            squares = _centre(x, size)

            factor = load(x, size)
            closest = load(x, size + 1)
            first_root = sqrt(load(x, size + 2))
            ratio = factor * factor * splat(1 / sd**2)
            u = ratio + splat(7.0)
            for _ in range(9):
                u = _shape(ratio, u)

            for row in listed[:length]:
                weight = load(table, row)
                dot = _dot(x, y, row, size)
                gamma = weight * absolute(dot) / sqrt(squares * splat(norms[row]))
                proposed = factor + _step(factor, first_root, u, gamma, moments[row], size, like_dart)
                factor = _accepted(factor, proposed, gamma, lowest, highest)
                closest = where_at_most(closest, gamma, gamma, closest)  # a NaN fails this comparison

                new_ratio = factor * factor * splat(1 / sd**2)
                u = _followed(u, ratio, new_ratio)
                ratio = new_ratio

                if len(steps):
                    kept = corrected(dot, sqrt(squares * splat(norms[row])), correction) if len(correction) else dot
                    shrink = kept * weight * splat(-steps[row, GAIN] * steps[row, SHRINK])
                    for member in range(size):
                        store(x, member, fma(shrink, splat(y[row, member]), load(x, member)))
                    squares = fma(shrink, fma(shrink, splat(norms[row]), dot + dot), squares)

            store(x, size, factor)
            store(x, size + 1, closest)
            for lane in range(lanes):
                progress[first + lane, field, 0] = x[size, lane]
                progress[first + lane, field, 1] = x[size + 1, lane]

        for row in listed[:length]:
            store(table, row, splat(0.0))
