"""Add smooth noise to a state, to start an ensemble or to widen one."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import xxhash
from dask.tokenize import tokenize

from ...core import run
from ...docstrings import shares_keywords
from ...grids.grids import Grids
from ...grids.layout import placing
from ...grids.masks import Masking
from ...grids.radius import Radius, is_cell
from ...inputs import State, as_dataset, as_table, like
from ...io.writing.packing import drop_packing
from ...kernels.coasts import Watch
from ..observing.call import member_of
from .noise import Noise
from .placing import Placing, of_parameter, on_frame, refuse_unplaced
from .spreads import Spread, spreads_of

_CHUNK_BYTES = 2**26
"""The most that a chunk holds, where the chunks are ours to choose."""
_CHUNK_ENCODINGS = ("chunks", "chunksizes", "original_shape", "preferred_chunks", "shards")

Chunks = dict[str, tuple[int, ...]]


@shares_keywords(run)
def perturb(
    ds: State,
    spread: Spread | Mapping[Any, Spread],
    length_scale: Radius | None = None,
    members: int | None = None,
    seed: int | Sequence[int] = 0,
    *,
    member: str | None = None,
    periodic: Mapping[str, float] | None = None,
    mask: Masking | None = None,
) -> State:
    """Add smooth noise that keeps the members' mean: to make an ensemble from one state, or as additive inflation.

    Parameters
    ----------
    ds : xarray.Dataset or xarray.DataArray
        One state, or an ensemble. It may be lazy.
    spread : mapping
        The standard deviation of each variable's noise: a number, one with a unit such as "0.5 K", or a DataArray.
        A lone variable needs no mapping. Other variables stay as they are, and get no members.
    length_scale : float, str or mapping
        L in the correlation exp(-r²/2L²), written as a radius is: "300 km", or `{"horizontal": "300 km", "depth": 50}`.
        The noise is the same all along a dimension that it does not span. A parameter, which has no position, gets
        independent noise in each entry.
    members : int, optional
        The size of the ensemble to make from one state. Leave it out if `ds` has members.
    seed : int or sequence of int
        The same seed gives the same noise, so in a cycle give another each time, such as the cycle's number.
    member : str, optional
        The dimension of members, if it has no usual name. With `members`, the name of the new one.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The lazy ensemble. Its noise is independent between variables, and the same for any chunks.

    Examples
    --------
    >>> ds = xr.Dataset({"t": ("x", [10.0, 11.0, 12.0])})
    >>> perturb(ds, spread={"t": 0.5}, length_scale=2, members=20).t.mean("member").values
    array([10., 11., 12.])
    """
    state, member = _with_or_without_members(as_dataset(ds), members, member)
    size = int(members or state.sizes[member])
    seeds = _seeds(seed)
    spreads = spreads_of(state, spread, member)

    grids = None
    if length_scale is not None:
        if any(map(is_cell, length_scale.values() if isinstance(length_scale, Mapping) else [length_scale])):
            raise ValueError(f"length_scale={length_scale!r} is no distance: give one such as 10 or '300 km'")
        with _as_length_scale():
            own_members = None if members else member
            grids = Grids(state, as_table({}, state), length_scale, periodic, mask, member=own_members)

    new = {}
    for name, deviation in spreads.items():
        values = state.variables[name]
        if member not in values.dims and not members:
            raise ValueError(
                f"spread names {name!r}, which lacks the dimension {member!r} that other variables have: "
                f"give it members first, as in ds[{name!r}].expand_dims({member}={size})"
            )
        with _as_length_scale():
            place, valid, watch = _laid_out(grids, name, values, member)
        key = xxhash.xxh64_intdigest(repr((seeds, name)).encode())
        noise = Noise(place.across, place.along, size, key)
        new[name] = _perturbed(name, values, member, noise, place, deviation, valid, watch)
    return like(ds, state.assign(new))


def _with_or_without_members(ds: xr.Dataset, members: int | None, named: str | None) -> tuple[xr.Dataset, str]:
    """Return the state and the name of its members' dimension. With `members`, the state does not have it yet."""
    if members is None:
        member = member_of(ds, named)
        if member is None or ds.sizes[member] < 2:
            raise ValueError(
                f"ds is one state, and noise that keeps its mean would be zero: make an ensemble with members=, "
                f"such as members=20, or name its members among {list(ds.dims)} with member="
            )
        return ds, member

    if isinstance(members, bool) or not isinstance(members, Integral) or members < 2:
        raise ValueError(f"members={members!r} must be the size of the ensemble to make: a whole number of at least 2")
    found = member_of(ds, named if named in ds.dims else None)
    if found and ds.sizes[found] > 1:
        raise ValueError(
            f"members={members} makes an ensemble from one state, but ds has {ds.sizes[found]} along {found!r}: "
            f"leave members= out to add noise to those, or start from ds.mean({found!r}) or ds.isel({found}=0)"
        )
    member = named or found or "member"
    if found:
        ds = ds.isel({found: 0}, drop=True)
    if member in ds.variables and ds.variables[member].ndim:
        raise ValueError(f"ds has a variable {member!r}: name the new dimension otherwise, as in member='ens'")
    return ds.drop_vars(member, errors="ignore"), member  # the label of the member that was selected


def _seeds(seed: Any) -> tuple[int, ...]:
    given = seed if isinstance(seed, tuple | list) else [seed]
    seeds = [number for each in given for number in np.ravel(each).tolist()]  # such as the state's own count of steps
    if not seeds or not all(isinstance(each, Integral) and not isinstance(each, bool) for each in seeds):
        raise TypeError(f"seed={seed!r} must be a whole number, or several, such as (experiment, cycle)")
    return tuple(map(int, seeds))


@contextmanager
def _as_length_scale() -> Iterator[None]:
    """The grids take the length scale for a radius. Give their errors the name that the user wrote."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error.args = (re.sub(r"\bradius\b", "length_scale", str(error)),)
        raise


def _laid_out(
    grids: Grids | None, name: str, values: xr.Variable, member: str
) -> tuple[Placing, xr.Variable | None, Watch | None]:
    """Return where a variable's points lie, which of them are valid, and how to notice land that no mask marks."""
    if grids is None:
        if set(values.dims) - {member}:
            raise ValueError(
                f"{name!r} has the dimensions {values.dims}, so it needs length_scale=, such as '300 km' or "
                f"{{{values.dims[-1]!r}: 5}}"
            )
        return of_parameter(values, member), None, None

    frame = grids.frame_of(name)
    if frame is None:
        refuse_unplaced(grids, name, member)
        return of_parameter(values, member), None, None

    grids.refuse_doubtful(name)
    grids.masks.require(name)
    unused = set(grids.periodic) - {each for axis in frame.axes for each in (*axis.columns, *axis.span)}
    if unused:
        raise ValueError(f"periodic names {sorted(unused)}, which length_scale does not span: use some of {frame.dims}")
    masks: dict[str, xr.Variable] = {}
    variable = grids.masks.applied(placing(values, frame.dims), name, frame, masks)
    valid = masks[variable.mask.key] if variable.mask else None
    if valid is not None and member in valid.dims:  # noise in only some members would move their mean
        valid = valid.all(member)
    return on_frame(frame, name, values, member), valid, variable.watch


def _perturbed(
    name: str,
    values: xr.Variable,
    member: str,
    noise: Noise,
    place: Placing,
    spread: xr.Variable,
    valid: xr.Variable | None,
    watch: Watch | None,
) -> xr.Variable:
    """Return one variable with its noise. Each chunk of the result needs only the same chunk of the state."""
    dims = tuple(map(str, values.dims))
    encoding = dict(values.encoding)
    if member not in dims:
        dims = (member, *dims)
        encoding = {key: value for key, value in encoding.items() if key not in _CHUNK_ENCODINGS}
        watch = watch and watch._replace(member=0, across=tuple(axis + 1 for axis in watch.across))

    chunks = _chunks(values, member, noise.size, place.horizontal_dims)
    numbers = xr.Variable(member, np.arange(noise.size))
    valid = xr.Variable((), True) if valid is None else valid
    inputs = [_aligned(each, dims, chunks) for each in (values, numbers, spread, valid, *place.coordinates)]
    data = da.map_blocks(
        _Adding(name, noise, dims.index(member), watch),
        *inputs,
        chunks=tuple(chunks[dim] for dim in dims),
        meta=np.empty((0,) * len(dims), values.dtype),
        name=f"perturb-{tokenize(name, noise, dims, watch, *inputs)}",
    )
    new = xr.Variable(dims, data, dict(values.attrs), encoding)
    if np.dtype(encoding.get("dtype", float)).kind in "iu":  # integers would round the noise away, or wrap around
        drop_packing(new, is_coordinate=False)
    return new


def _chunks(values: xr.Variable, member: str, size: int, horizontal: set[str]) -> Chunks:
    """Keep a lazy ensemble's chunks. Otherwise hold all members in each, and halve them until they are small."""
    chunks = {str(dim): values.chunksizes.get(dim, (length,)) for dim, length in values.sizes.items()}
    if values.chunks and member in chunks:
        return chunks

    chunks[member] = (size,)
    while math.prod(map(max, chunks.values())) * values.dtype.itemsize > _CHUNK_BYTES:
        longest = {dim: max(lengths) for dim, lengths in chunks.items() if dim != member and max(lengths) > 1}
        wide = [dim for dim in longest if dim in horizontal and longest[dim] > 32]
        if not longest:
            break
        dim = max(wide or longest, key=longest.__getitem__)
        halves = ((length - length // 2, length // 2) for length in chunks[dim])
        chunks[dim] = tuple(half for pair in halves for half in pair if half)
    return chunks


def _aligned(values: xr.Variable, dims: Sequence[str], chunks: Chunks) -> da.Array:
    """Return an array in the result's chunks, with the length one along the dimensions that it lacks."""
    own = [dim for dim in dims if dim in values.dims]
    data = values.to_base_variable().chunk({dim: chunks[dim] for dim in own}).transpose(*own).data
    return data[tuple(slice(None) if dim in own else None for dim in dims)]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _Adding:
    """The task that adds the noise to one chunk. Its arguments broadcast against the result."""

    name: str
    noise: Noise
    member_axis: int
    watch: Watch | None

    def __call__(
        self, old: np.ndarray, numbers: np.ndarray, spread: np.ndarray, valid: np.ndarray, *coordinates: np.ndarray
    ) -> np.ndarray:
        shape = np.broadcast_shapes(old.shape, numbers.shape)
        if 0 in shape:
            return np.empty(shape, old.dtype)

        is_odd = ~((spread >= 0) & (spread < np.inf))
        if is_odd.any():
            self._refuse_odd_spreads(spread, is_odd & valid & ~np.isnan(old))
            spread = np.where(is_odd, 0, spread)

        dtype = np.dtype(np.float32 if old.dtype.itemsize <= 4 else np.float64)
        members = range(numbers.min(), numbers.max() + 1)
        anywhere = np.zeros((1,) * old.ndim)
        noise = self.noise.at([*coordinates, anywhere], members, self.member_axis, dtype)
        new = np.multiply(noise, spread.astype(dtype), out=np.empty(shape, dtype))
        new += old
        new = new.astype(old.dtype, copy=False)
        if not valid.all():
            np.copyto(new, old, where=~valid)

        if self.watch and self.watch.changes_land(old, new, np.broadcast_to(valid, old.shape)):
            raise ValueError(self.watch.refusal)
        if self.watch and self.watch.changes_fills(old, new):
            raise ValueError(self.watch.refusal_of_fills)
        return new

    def _refuse_odd_spreads(self, spread: np.ndarray, is_refused: np.ndarray) -> None:
        if is_refused.any():
            value = np.broadcast_to(spread, is_refused.shape)[is_refused][0]
            raise ValueError(
                f"the spread of {self.name!r} holds {value} at a valid point, but a standard deviation is finite and "
                f"not negative: use 0 where there is to be no noise, as spread.fillna(0) does"
            )
