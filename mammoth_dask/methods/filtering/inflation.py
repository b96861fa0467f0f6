"""Adaptive inflation (El Gharamti 2018): a field of factors, which each analysis applies and then learns from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import xarray as xr

from ...grids.outputs import INFLATION, MARK
from ..observing.call import Call
from .static import member_mean

_SD = 0.6
_DAMPING = 0.9


@dataclass(frozen=True, init=False)
class AdaptiveInflation:
    """Inflation that tunes itself at each point: pass it as `inflation=` to an ensemble filter.

    Each updated variable gets a field `NAME_inflation`, without members. It is read from the state, or is 1 if absent,
    and is returned updated.

    Parameters
    ----------
    sd : float, optional
        The standard deviation of the factor, by default 0.6. A larger one adapts faster, and 0 not at all.
    damping : float, optional
        Before each analysis, the factor's distance from 1 is multiplied by this, by default 0.9. A point gets most
        of that back as far as it is observed, so it forgets its factor quickly only where nothing can correct it.
    bounds : pair of float
        The lowest and highest factor.
    like_dart : bool, optional
        Whether to follow DART's flavour 5 exactly. Every point is then damped in full, and a large innovation can
        lower the factor. By default it is true if both `sd` and `damping` are given.

    Examples
    --------
    >>> ds = xr.Dataset({"t": (("member", "x"), [[-1.0], [0.0], [1.0]])})
    >>> md.letkf(ds, {"x": [0], "value": [4]}, error=1, radius=1, inflation=AdaptiveInflation()).t_inflation.values > 1
    array([ True])
    """

    sd: float
    damping: float
    bounds: tuple[float, float]
    like_dart: bool

    def __init__(
        self,
        sd: float | None = None,
        damping: float | None = None,
        bounds: tuple[float, float] = (1, 100),
        like_dart: bool | None = None,
    ) -> None:
        if like_dart is None:
            like_dart = sd is not None and damping is not None
        sd = _SD if sd is None else sd
        damping = _DAMPING if damping is None else damping

        if not (isinstance(sd, Real) and 0 <= sd < math.inf):
            raise ValueError(f"sd={sd!r} must be a standard deviation such as 0.6, or 0 for a fixed field")
        if not (isinstance(damping, Real) and 0 <= damping <= 1):
            raise ValueError(f"damping={damping!r} must be from 0, which forgets the field, to 1, which keeps it")
        ends = bounds if isinstance(bounds, Sequence) else ()
        if len(ends) != 2 or not all(isinstance(end, Real) for end in ends) or not 0 <= ends[0] <= ends[1]:
            raise ValueError(f"bounds={bounds!r} must be the lowest and the highest factor, such as (1, 100)")
        if not isinstance(like_dart, bool):
            raise TypeError(f"like_dart={like_dart!r} must be True or False")

        object.__setattr__(self, "sd", sd)
        object.__setattr__(self, "damping", damping)
        object.__setattr__(self, "bounds", tuple(map(float, ends)))
        object.__setattr__(self, "like_dart", like_dart)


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
