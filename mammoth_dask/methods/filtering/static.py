"""A static ensemble beside the state's own: the hybrid filter, and ensemble optimal interpolation."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ...conventions.dimensions import is_time_dim, members_of
from ...inputs import as_dataset
from ...kernels.fills import may_hold_fills
from ...units import convert
from ..observing.roster import Roster


class Joining(NamedTuple):
    """Joins the state's members and the static ones into one ensemble, and splits the analysis off afterwards.

    The joined ensemble has the state's mean. Its first `size` members are the state's, and `weight` is the static
    members' share of its covariance.
    """

    ds: xr.Dataset
    static: xr.Dataset
    member: str
    size: int
    """The number of the state's own members, or zero if it has none."""
    weight: float
    roster: Roster
    """The static members, under their own names."""

    @classmethod
    def of(cls, ds: xr.Dataset, given: Any, weight: float | None, member: str | None) -> "Joining":
        """Check `static=` and `static_weight=`, and give both ensembles the same dimension of members."""
        if not isinstance(given, xr.Dataset | xr.DataArray):
            raise TypeError(
                f"static must be an xarray Dataset of members, not {type(given).__name__}: use md.open_state"
            )
        static = as_dataset(given)
        candidates = [member] if member in static.dims else members_of(static)
        found = [dim for dim in candidates if static.sizes[dim] > 1]
        if len(found) != 1:
            raise ValueError(
                f"static needs one dimension of at least 2 members, such as 'member': it has {dict(static.sizes)}"
            )
        theirs = found[0]

        own = member if member in ds.dims else max(members_of(ds), key=ds.sizes.__getitem__, default=None)
        if own and ds.sizes[own] < 2:
            raise ValueError(
                f"{own!r} has one member: for a single state with static=, drop it with ds.squeeze({own!r})"
            )
        weight = _checked_weight(weight, has_members=bool(own))

        roster = Roster.of(static, str(theirs))._replace(ensemble="static")
        name = own or theirs
        if not own and theirs in ds.variables:
            name = "static member"
        static = static.drop_vars([each for each in static.coords if theirs in static[each].dims])
        if name != theirs:
            static = static.rename_dims({theirs: name})
        return cls(ds, static, member=str(name), size=ds.sizes[own] if own else 0, weight=weight, roster=roster)

    @property
    def scales(self) -> tuple[float, float]:
        """The factors on the state's and the static perturbations that make the joined covariance their blend."""
        others = self.static.sizes[self.member]
        degrees = self.size + others - 1
        own = math.sqrt((1 - self.weight) * degrees / (self.size - 1)) if self.size else 0.0
        return own, math.sqrt(self.weight * degrees / (others - 1))

    def joined(self) -> xr.Dataset:
        """Return the joined ensemble. A variable that `static` lacks has the state's mean in the static members."""
        ds = self.ds
        member = self.member
        count = self.size + self.static.sizes[self.member]
        new: dict[Any, xr.Variable] = {}
        for name, values in ds.variables.items():
            shared = name in ds.data_vars and name in self.static.data_vars and member in self.static[name].dims
            if values.dtype.kind == "f" and name != member and (member in values.dims if self.size else shared):
                anomalies = self._anomalies(name) if shared else xr.Variable(member, np.zeros(count - self.size))
                new[name] = self._join(str(name), values, anomalies)
            elif member in values.dims and name != member:
                new[name] = values.isel({member: np.arange(count) % self.size})
        rest = ds.drop_dims(member) if self.size else ds
        labels = {}
        if self.size:
            labels[member] = [*map(str, ds[member].values), *(f"static {n}" for n in range(count - self.size))]
        return rest.assign(new).assign_coords(labels).set_coords([name for name in new if name in ds.coords])

    def _anomalies(self, name: Any) -> xr.Variable:
        """Return the static members of a variable in the state's unit, after checking that the grids agree."""
        values = self.static[name]
        own = self.ds[name]
        singles = [dim for dim, size in values.sizes.items() if size == 1]
        spare = [dim for dim in singles if dim not in own.dims or is_time_dim(self.static, str(dim))]
        values = values.squeeze(spare, drop=True)
        for dim in set(values.dims) - {self.member}:
            if own.sizes.get(dim) != values.sizes[dim] or (
                dim in own.indexes and dim in values.indexes and not _agree(own[dim], values[dim])
            ):
                raise ValueError(
                    f"static's {name!r} is not on the grid of ds: they differ along {dim!r}. Regrid or select it"
                )
        needed = [dim for dim, size in own.sizes.items() if size > 1 and not is_time_dim(self.ds, str(dim))]
        lacking = [dim for dim in needed if dim not in values.dims]
        if lacking:
            raise ValueError(f"static's {name!r} is not on the grid of ds: it lacks {lacking[0]!r}. Regrid it")
        units = values.attrs.get("units"), own.attrs.get("units")
        factor = float(convert(1.0, *units, what=f"static's {name!r}", difference=True))
        return values.variable if factor == 1 else values.variable * factor

    def _join(self, name: str, values: xr.Variable, anomalies: xr.Variable) -> xr.Variable:
        member = self.member
        count = self.size + anomalies.sizes[self.member]
        own = values if self.size else values.set_dims((member, *values.dims))
        if anomalies.chunks and not own.chunks:  # copy the state, which the user may change before the result is read
            own = own.copy().chunk({dim: sizes for dim, sizes in anomalies.chunksizes.items() if dim != member})
        join = partial(_join, size=self.size, scales=self.scales, name=name, roster=self.roster)
        joined = _by_members(join, [own, anomalies], member, count, np.dtype(values.dtype))
        return xr.Variable(own.dims, joined.transpose(*own.dims).data, values.attrs, _placing(values))

    def check(self, names: Sequence[str]) -> None:
        """Raise unless `static` has members of every variable in `names`."""
        lacking = [name for name in names if name not in self.static or self.member not in self.static[name].dims]
        if lacking:
            raise ValueError(
                f"static has no members of {lacking[0]!r}: add them, or name the variables that it has with update="
            )

    def split(
        self, old: xr.Variable, before: xr.Variable, after: xr.Variable, bounds: tuple[float, float]
    ) -> xr.Variable:
        """Return a variable's analysis, from its `old` values and the joined ensemble before and after the filter."""
        member = self.member
        chunks = {dim: sizes for dim, sizes in after.chunksizes.items() if dim != self.member}
        own = old if self.size else old.set_dims((member, *old.dims))
        inputs = [after, *((each if each.chunks else each.copy()).chunk(chunks) for each in (before, own))]
        new = _by_members(
            _split, inputs, member, own.sizes[member], np.dtype(old.dtype), scale=self.scales[0], bounds=bounds
        )
        return (new if self.size else new.isel({member: 0})).transpose(*old.dims)


def _checked_weight(weight: Any, has_members: bool) -> float:
    """Without members of its own, a state takes any multiple of the static covariance."""
    if weight is None:
        return 0.5 if has_members else 1.0
    most = 1 if has_members else 1e6
    if not isinstance(weight, Real) or not 0 <= float(weight) <= most:
        raise ValueError(f"static_weight={weight!r} must be the static ensemble's share of the covariance, from 0 to 1")
    return float(weight)


def own_members(joined: np.ndarray, size: int, scale: float) -> np.ndarray:
    """Return the first `size` of some joined members, unscaled, on the joined mean. Without any, return that mean."""
    mean, perturbations = _centred(joined)
    if not scale:
        return mean
    return mean + _centred(perturbations[..., :size])[1] / scale


def _agree(one: xr.DataArray, other: xr.DataArray) -> bool:
    return bool(np.allclose(one, other, rtol=1e-6) if one.dtype.kind in "iuf" else (one.values == other.values).all())


def _placing(values: xr.Variable) -> Mapping[Any, Any]:
    """Return the part of a variable's encoding that says where its points lie."""
    return {key: each for key, each in values.encoding.items() if key in ("coordinates", "grid_mapping")}


def _by_members(
    function: Any, inputs: list[xr.Variable], member: str, count: int, dtype: np.dtype, **more: Any
) -> xr.Variable:
    """Apply a function chunk by chunk, with all members on the last axis."""
    return xr.apply_ufunc(  # type: ignore[no-any-return]
        function,
        *(each.chunk({member: -1}) if each.chunks else each for each in inputs),
        kwargs=more,
        input_core_dims=[[member]] * len(inputs),
        output_core_dims=[[member]],
        exclude_dims={member},
        dask="parallelized",
        output_dtypes=[dtype],
        dask_gufunc_kwargs={"output_sizes": {member: count}},
    )


def member_mean(members: np.ndarray) -> np.ndarray:
    """Return the mean over the last axis. It is summed in order, so that the memory layout changes no bit."""
    mean = np.zeros(members.shape[:-1])
    for member in range(members.shape[-1]):
        mean += members[..., member]
    mean /= members.shape[-1]
    return mean


def _centred(members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the perturbations."""
    mean = member_mean(members)[..., None]
    return mean, members - mean


def _join(
    own: np.ndarray, anomalies: np.ndarray, size: int, scales: tuple[float, float], name: str, roster: Roster
) -> np.ndarray:
    if may_hold_fills(anomalies):
        roster.refuse_fills(anomalies.reshape(-1, anomalies.shape[-1]), name)
    mean, perturbations = _centred(own)
    others = _centred(anomalies)[1]
    parts = [mean + scales[0] * perturbations[..., :size], mean + scales[1] * np.where(np.isfinite(others), others, 0)]
    return np.concatenate(parts, axis=-1).astype(own.dtype, copy=False)


def _split(
    after: np.ndarray, before: np.ndarray, own: np.ndarray, scale: float, bounds: tuple[float, float]
) -> np.ndarray:
    """Return the state's own members, unscaled and centred on the joined analysis's mean.

    Where the filter changed nothing, they keep their values bit for bit.
    """
    new = own_members(after, own.shape[-1], scale)
    if not scale:  # the state's own perturbations took no part
        new = new + _centred(own)[1]
    is_changed = (after != before).any(axis=-1, keepdims=True) & np.isfinite(after).all(axis=-1, keepdims=True)
    return np.where(is_changed, np.clip(new, *bounds), own).astype(own.dtype, copy=False)
