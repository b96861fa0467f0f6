"""A static ensemble beside the state's own: the hybrid filter, and ensemble optimal interpolation."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..conventions.dimensions import is_time_dim, members_of
from ..inputs import as_dataset
from ..units import convert


class Joining(NamedTuple):
    """The filter runs on one ensemble: the state's `size` members and then the static ones, scaled about its mean."""

    ds: xr.Dataset
    static: xr.Dataset
    member: str
    size: int
    """Zero if the state has no members."""
    weight: float

    @classmethod
    def of(cls, ds: xr.Dataset, given: Any, weight: float | None, member: str | None) -> "Joining":
        static = as_dataset(given) if isinstance(given, xr.Dataset | xr.DataArray) else None
        if static is None:
            raise TypeError(
                f"static must be an xarray Dataset of members, not {type(given).__name__}: use md.open_state"
            )
        theirs = [dim for dim in ([member] if member in static.dims else members_of(static)) if static.sizes[dim] > 1]
        if len(theirs) != 1:
            raise ValueError(
                f"static needs one dimension of at least 2 members, such as 'member': it has {dict(static.sizes)}"
            )
        own = member if member in ds.dims else max(members_of(ds), key=ds.sizes.__getitem__, default=None)
        if own and ds.sizes[own] < 2:
            raise ValueError(
                f"{own!r} has one member: for a single state with static=, drop it with ds.squeeze({own!r})"
            )
        weight = (0.5 if own else 1.0) if weight is None else weight
        if not isinstance(weight, Real) or not 0 <= weight <= (1 if own else 1e6):
            raise ValueError(
                f"static_weight={weight!r} must be the static ensemble's share of the covariance, from 0 to 1"
            )
        static = static.drop_vars([name for name in static.coords if theirs[0] in static[name].dims])
        name = own or (theirs[0] if theirs[0] not in ds.variables else "static member")
        return cls(
            ds,
            static.rename_dims({theirs[0]: name}) if name != theirs[0] else static,
            name,
            ds.sizes[own] if own else 0,
            float(weight),
        )

    @property
    def scales(self) -> tuple[float, float]:
        """Of the state's perturbations and of the static ones, so that the joined covariance is the weighted sum."""
        others = self.static.sizes[self.member]
        degrees = self.size + others - 1
        own = math.sqrt((1 - self.weight) * degrees / (self.size - 1)) if self.size else 0.0
        return own, math.sqrt(self.weight * degrees / (others - 1))

    def joined(self) -> xr.Dataset:
        ds, member, count = self.ds, self.member, self.size + self.static.sizes[self.member]
        new: dict[Any, xr.Variable] = {}
        for name, values in ds.variables.items():
            shared = name in ds.data_vars and name in self.static.data_vars and member in self.static[name].dims
            if values.dtype.kind == "f" and name != member and (member in values.dims if self.size else shared):
                new[name] = self._join(
                    values, self._anomalies(name) if shared else xr.Variable(member, np.zeros(count - self.size))
                )
            elif member in values.dims and name != member:
                new[name] = values.isel({member: np.arange(count) % self.size})
        rest = ds.drop_dims(member) if self.size else ds
        labels = (
            {member: [*map(str, ds[member].values), *(f"static {n}" for n in range(count - self.size))]}
            if self.size
            else {}
        )
        return rest.assign(new).assign_coords(labels).set_coords([name for name in new if name in ds.coords])

    def _anomalies(self, name: Any) -> xr.Variable:
        values, own = self.static[name], self.ds[name]
        values = values.squeeze(
            [
                dim
                for dim, size in values.sizes.items()
                if size == 1 and (dim not in own.dims or is_time_dim(self.static, str(dim)))
            ],
            drop=True,
        )
        for dim in set(values.dims) - {self.member}:
            if own.sizes.get(dim) != values.sizes[dim] or (
                dim in own.indexes and dim in values.indexes and not _agree(own[dim], values[dim])
            ):
                raise ValueError(
                    f"static's {name!r} is not on the grid of ds: they differ along {dim!r}. Regrid or select it"
                )
        if lacking := [
            dim
            for dim in own.dims
            if dim not in values.dims and own.sizes[dim] > 1 and not is_time_dim(self.ds, str(dim))
        ]:
            raise ValueError(f"static's {name!r} is not on the grid of ds: it lacks {lacking[0]!r}. Regrid it")
        units = values.attrs.get("units"), own.attrs.get("units")
        factor = float(convert(1.0, *units, what=f"static's {name!r}", difference=True))
        return values.variable if factor == 1 else values.variable * factor

    def _join(self, values: xr.Variable, anomalies: xr.Variable) -> xr.Variable:
        member, count = self.member, self.size + anomalies.sizes[self.member]
        own = values if self.size else values.set_dims((member, *values.dims))
        if anomalies.chunks and not own.chunks:  # as it is now, since the static ensemble is read later
            own = own.copy().chunk({dim: sizes for dim, sizes in anomalies.chunksizes.items() if dim != member})
        joined = _by_members(
            _join, [own, anomalies], member, count, np.dtype(values.dtype), size=self.size, scales=self.scales
        )
        return xr.Variable(own.dims, joined.transpose(*own.dims).data, values.attrs, _placing(values))

    def check(self, names: Sequence[str]) -> None:
        if lacking := [name for name in names if name not in self.static or self.member not in self.static[name].dims]:
            raise ValueError(
                f"static has no members of {lacking[0]!r}: add them, or name the variables that it has with update="
            )

    def split(
        self, old: xr.Variable, before: xr.Variable, after: xr.Variable, bounds: tuple[float, float]
    ) -> xr.Variable:
        """A variable's analysis, from the joined ensemble before and after the filter."""
        member, chunks = self.member, {dim: sizes for dim, sizes in after.chunksizes.items() if dim != self.member}
        own = old if self.size else old.set_dims((member, *old.dims))
        inputs = [after, *((each if each.chunks else each.copy()).chunk(chunks) for each in (before, own))]
        new = _by_members(
            _split, inputs, member, own.sizes[member], np.dtype(old.dtype), scale=self.scales[0], bounds=bounds
        )
        return (new if self.size else new.isel({member: 0})).transpose(*old.dims)


def _agree(one: xr.DataArray, other: xr.DataArray) -> bool:
    return bool(np.allclose(one, other, rtol=1e-6) if one.dtype.kind in "iuf" else (one.values == other.values).all())


def _placing(values: xr.Variable) -> Mapping[Any, Any]:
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
    """Over the last axis. The sum is taken in order, so that the layout changes no bit."""
    mean = np.zeros(members.shape[:-1])
    for member in range(members.shape[-1]):
        mean += members[..., member]
    mean /= members.shape[-1]
    return mean


def _centred(members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the perturbations."""
    mean = member_mean(members)[..., None]
    return mean, members - mean


def _join(own: np.ndarray, anomalies: np.ndarray, size: int, scales: tuple[float, float]) -> np.ndarray:
    (mean, perturbations), others = _centred(own), _centred(anomalies)[1]
    parts = [mean + scales[0] * perturbations[..., :size], mean + scales[1] * np.where(np.isfinite(others), others, 0)]
    return np.concatenate(parts, axis=-1).astype(own.dtype, copy=False)


def _split(
    after: np.ndarray, before: np.ndarray, own: np.ndarray, scale: float, bounds: tuple[float, float]
) -> np.ndarray:
    """The state's members are centred on the joined mean. Where the filter changed nothing, they keep their bits."""
    mean, perturbations = _centred(after)
    kept = _centred(perturbations[..., : own.shape[-1]])[1] / scale if scale else _centred(own)[1]
    is_changed = (after != before).any(axis=-1, keepdims=True) & np.isfinite(mean)
    return np.where(is_changed, np.clip(mean + kept, *bounds), own).astype(own.dtype, copy=False)
