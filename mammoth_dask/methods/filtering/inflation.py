"""Adaptive inflation (El Gharamti 2018): a field of factors, which each analysis applies and then learns from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import xarray as xr

from ...grids.outputs import INFLATION, MARK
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
from ..observing.call import Call
from .serial_steps import GAIN, SHRINK, list_rows
from .static import member_mean

MOMENTS = "moments"
"""The entry of a transition that holds its squared innovation, prior variance and squared error, before any update."""


@dataclass(frozen=True)
class AdaptiveInflation:
    """Inflation that tunes itself at each point: pass it as `inflation=` to an ensemble filter.

    Each updated variable gets a field `NAME_inflation`, without members. It is read from the state, or is 1 if absent,
    and is returned updated. This is DART's flavour 5, with a fixed standard deviation.

    Parameters
    ----------
    sd : float
        The standard deviation of the factor. A larger one adapts faster, and 0 not at all.
    damping : float
        Before each analysis, the factor's distance from 1 is multiplied by this.
    bounds : pair of float
        The lowest and highest factor.

    Examples
    --------
    >>> ds = xr.Dataset({"t": (("member", "x"), [[-1.0], [0.0], [1.0]])})
    >>> md.letkf(ds, {"x": [0], "value": [4]}, error=1, radius=1, inflation=AdaptiveInflation()).t_inflation.values > 1
    array([ True])
    """

    sd: float = 0.6
    damping: float = 0.9
    bounds: tuple[float, float] = (1, 100)

    def __post_init__(self) -> None:
        if not (isinstance(self.sd, Real) and 0 <= self.sd < math.inf):
            raise ValueError(f"sd={self.sd!r} must be a standard deviation such as 0.6, or 0 for a fixed field")
        if not (isinstance(self.damping, Real) and 0 <= self.damping <= 1):
            raise ValueError(f"damping={self.damping!r} must be from 0, which forgets the field, to 1, which keeps it")
        ends = self.bounds if isinstance(self.bounds, Sequence) else ()
        if len(ends) != 2 or not all(isinstance(end, Real) for end in ends) or not 0 <= ends[0] <= ends[1]:
            raise ValueError(f"bounds={self.bounds!r} must be the lowest and the highest factor, such as (1, 100)")
        object.__setattr__(self, "bounds", tuple(map(float, ends)))


def inflated(ds: xr.Dataset, call: Call, names: Sequence[str], inflation: AdaptiveInflation) -> xr.Dataset:
    """Return the state with each variable's damped factors as `NAME_inflation`, and its members inflated by them."""
    member = str(call.member)
    new = {}
    for name in names:
        damped, factors = _damped(call, name, inflation.damping)
        values = ds.variables[name]
        # Chunks hold all members, and their mean is summed in order, so that chunks change no bit.
        whole = values.chunk({member: -1}) if values.chunks else values
        scaled = xr.apply_ufunc(
            _scaled,
            whole,
            factors,
            input_core_dims=[[member], []],
            output_core_dims=[[member]],
            dask="parallelized",
            output_dtypes=[values.dtype],
        )
        new[name] = values.copy(data=scaled.transpose(*values.dims).data)

        encoding = {}
        frame = call.grids.frame_of(name)
        if frame and frame.place and not frame.place.is_separable:  # say which latitude and longitude are its own
            encoding["coordinates"] = frame.place.names
        new[name + INFLATION] = xr.Variable(damped.dims, damped.data, MARK | {"units": "1"}, encoding)
    return ds.assign(new)


def _damped(call: Call, name: str, damping: float) -> tuple[xr.Variable, xr.Variable]:
    """Return a variable's damped field, and the factors to inflate by. Masked points keep their field and get none."""
    sizes = {dim: size for dim, size in call.ds.variables[name].sizes.items() if dim != call.member}
    old = _field(call.ds, name + INFLATION, sizes)
    damped = factors = old if damping == 1 else 1 + damping * (old - 1)

    valid = call.valid_points(name)
    if valid is not None:
        valid = valid.all(call.member) if call.member in valid.dims else valid
        factors = damped.where(valid, 1)
        damped = damped.where(valid, old)

    first_time = {call.trajectory.clock.dim: 0} if call.trajectory else {}
    return damped.isel(first_time, missing_dims="ignore"), factors.isel(first_time, missing_dims="ignore")


def _field(ds: xr.Dataset, name: str, sizes: dict) -> xr.Variable:
    """Return the factors that the state holds as `name`, broadcast to `sizes`, or ones if it holds none."""
    if name not in ds.variables:
        return xr.Variable(tuple(sizes), np.ones(tuple(sizes.values())))
    extra = set(ds.variables[name].dims) - set(sizes)
    if extra:
        raise ValueError(
            f"{name!r} has the dimension {min(map(str, extra))!r}, but must have only some of {list(sizes)}: "
            f"select along it, or drop it to start from 1"
        )
    field = ds.variables[name].astype(float).set_dims(sizes)
    return xr.apply_ufunc(_checked, field, kwargs={"name": name}, dask="parallelized", output_dtypes=[float])  # type: ignore[no-any-return]


def _checked(factors: np.ndarray, name: str) -> np.ndarray:
    odd = (factors < 0) | np.isinf(factors)
    if odd.any():
        raise ValueError(f"{name!r} holds {factors[odd][0]}, but a factor of inflation is finite and not negative")
    return np.where(np.isnan(factors), 1.0, factors)


def _scaled(members: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Multiply the perturbations by the root of the factors. The members are the last axis; their layout is kept."""
    result = np.empty_like(members)
    gains = np.sqrt(factors) - 1
    mean = member_mean(members)
    is_idle = ~np.isfinite(mean) | (gains == 0)
    step = np.empty_like(mean)
    with np.errstate(invalid="ignore"):
        for member in range(members.shape[-1]):
            np.multiply(np.subtract(members[..., member], mean, out=step), gains, out=step)
            step[is_idle] = 0
            np.add(members[..., member], step, out=result[..., member], casting="same_kind")
    return result


def learned(
    inflation: AdaptiveInflation,
    factors: np.ndarray,
    members: np.ndarray,
    pairs: tuple[np.ndarray, np.ndarray, np.ndarray],
    fields: dict[str, np.ndarray],
) -> np.ndarray:
    """Return new factors of shape (points, fields), from the damped `factors` and the inflated `members`.

    `pairs` lists each point's observations, as `starts`, `index` and taper `weights`. `fields` are their transitions.
    """
    new = np.array(factors, float, order="C")
    size = members.shape[2]
    if inflation.sd:
        seen = read_only(fields["perturbations"])
        moments = read_only(fields[MOMENTS])
        steps = read_only(fields.get("steps", np.empty((0, 3))))
        room = zeros(len(seen)), zeros(size + 2)
        _learn(*pairs, seen, moments, steps, read_only(members), new, float(inflation.sd), *inflation.bounds, *room)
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
def _step(factor: Lanes, first_root: Lanes, u: Lanes, gamma: Lanes, moments: np.ndarray, size: int) -> Lanes:
    """Return what one observation adds to the factor: the smaller root of a quadratic, in a form that cannot cancel.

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
    return splat(2.0) * c / (b + copysign(sqrt(fma(splat(4.0) * (one - inverse), c, b * b)), b))


@helper
def _dot(x: np.ndarray, y: np.ndarray, row: int, size: int) -> Lanes:
    """Return the product of `x` with `y[row]`. There are two sums, so that a product need not wait for the last."""
    even = odd = splat(0.0)
    for half in range(size // 2):
        even = fma(load(x, 2 * half), splat(y[row, 2 * half]), even)
        odd = fma(load(x, 2 * half + 1), splat(y[row, 2 * half + 1]), odd)
    return fma(load(x, size - 1), splat(y[row, size - 1] * (size % 2)), even + odd)


@kernel
def _learn(
    starts: np.ndarray,
    index: np.ndarray,
    weights: np.ndarray,
    y: np.ndarray,
    moments: np.ndarray,
    steps: np.ndarray,
    members: np.ndarray,
    factors: np.ndarray,
    sd: float,
    lowest: float,
    highest: float,
    table: np.ndarray,
    x: np.ndarray,
) -> None:
    """Update `factors` in place, taking eight points at a time through all of their observations.

    `y` holds the priors' perturbations. `x` is room for the points' own perturbations, and `table` for their weights.
    If the EnSRF's `steps` are given, `x` is updated after each observation, as in that filter.
    """
    count = len(starts) - 1
    size = members.shape[2]
    zero = splat(0.0)
    marks = np.zeros(len(y) // 64 + 1, np.uint64)
    listed = np.empty(len(y), np.int64)
    norms = np.zeros(len(y))
    for row in range(len(y)):
        for member in range(size):
            norms[row] += y[row, member] ** 2
    for first in range(0, count, WIDTH):
        length = list_rows(starts, index, weights, first, table, marks, listed)
        lanes = min(WIDTH, count - first)
        for field in range(members.shape[1] if length else 0):
            for lane in range(WIDTH):
                point = first + min(lane, lanes - 1)
                x[size, lane] = factors[point, field]
                for member in range(size):
                    x[member, lane] = np.float64(members[point, field, member]) - members[point, field, 0]
            mean = squares = zero
            for member in range(size):
                mean = mean + load(x, member)
            for member in range(size):
                store(x, member, load(x, member) - mean * splat(1 / size))
                squares = fma(load(x, member), load(x, member), squares)
            factor = load(x, size)
            first_root = sqrt(factor)
            ratio = factor * factor * splat(1 / sd**2)
            u = ratio + splat(7.0)
            for _ in range(9):
                u = _shape(ratio, u)
            for row in listed[:length]:
                weight = load(table, row)
                dot = _dot(x, y, row, size)
                gamma = weight * absolute(dot) / sqrt(squares * splat(norms[row]))
                new = factor + _step(factor, first_root, u, gamma, moments[row], size)
                new = where_at_most(
                    splat(1e-300), smaller(gamma, new), smaller(splat(highest), larger(splat(lowest), new)), factor
                )
                factor = where_at_most(zero, gamma, new, factor)
                later = factor * factor * splat(1 / sd**2)
                moved = _shape(later, _shape(later, _shape(later, larger(u + later - ratio, splat(3.0)))))
                u = where_at_most(absolute(later - ratio), zero, u, moved)
                ratio = later
                if len(steps):
                    shrink = dot * weight * splat(-steps[row, GAIN] * steps[row, SHRINK])
                    for member in range(size):
                        store(x, member, fma(shrink, splat(y[row, member]), load(x, member)))
                    squares = fma(shrink, fma(shrink, splat(norms[row]), dot + dot), squares)
            store(x, size, factor)
            for lane in range(lanes):
                factors[first + lane, field] = x[size, lane]
        for row in listed[:length]:
            store(table, row, zero)
