"""CF's ragged arrays, in which profiles or trajectories of different lengths lie end to end."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...observations.roles import VERTICAL
from ..errors import FileError
from .arrays import is_position


class _Link(NamedTuple):
    """A variable that says which instance, such as a station or a profile, each sample belongs to."""

    name: Hashable
    instances: Hashable
    samples: Hashable
    is_count: bool
    """Whether it counts each instance's samples. Otherwise it has the index of each sample's instance."""


def expand_ragged(ds: xr.Dataset) -> xr.Dataset:
    """Repeat what is said once per station, profile or trajectory for each of its samples."""
    while links := _links(ds):
        # Stations before their profiles, so that they are carried on to the samples.
        sample_dims = [link.samples for link in links]
        link = next((link for link in links if link.instances not in sample_dims), links[0])
        if link.is_count:
            counts = _counts(ds, link)
            owners = np.repeat(np.arange(counts.size), counts)
            used = np.arange(owners.size)
        else:
            numbers = ds[link.name].values
            used = np.flatnonzero(numbers >= 0)  # the rest is space set aside for later
            owners = numbers[used].astype(int)
        if used.size > ds.sizes[link.samples] or (owners >= ds.sizes[link.instances]).any():
            raise FileError(f"{link.name!r} refers to more samples or instances than the file holds")

        ds = ds.drop_vars([link.name]).load().drop_indexes([link.instances, link.samples], errors="ignore")
        ds = ds.isel({link.samples: used}).isel({link.instances: xr.Variable(link.samples, owners)})
    return ds


def on_one_dimension(ds: xr.Dataset) -> tuple[xr.Dataset, dict[Hashable, str]]:
    """Put variables whose samples are counted separately on one dimension. Also return why some are left out.

    The World Ocean Database stores them so. In each cast, a variable has a sample at every depth or at none.
    """
    counted = [link for link in _links(ds) if link.is_count]
    counted.sort(key=lambda link: (not _has_positions(ds, link), -ds.sizes[link.samples]))
    left_out: dict[Hashable, str] = {}
    for link in counted:
        lead = next(other for other in counted if other.instances == link.instances)
        if link == lead:
            continue
        own = _counts(ds, link)
        all_counts = _counts(ds, lead)
        is_matched = ((own == all_counts) | (own == 0)).all() and own.sum() <= ds.sizes[link.samples]
        if link.samples == lead.samples:
            if not is_matched:
                raise FileError(f"{link.name!r} and {lead.name!r} count the same samples differently")
            ds = ds.drop_vars([link.name])
            continue

        along = {name: variable for name, variable in ds.variables.items() if variable.dims == (link.samples,)}
        ds = ds.drop_dims([link.samples]).drop_vars([link.name])
        if is_matched:
            ds = ds.assign(_spread(along, lead.samples, ds.sizes[lead.samples], np.repeat(own > 0, all_counts)))
        else:
            left_out |= dict.fromkeys(along, f"has no positions: {link.name!r} does not match {lead.name!r}")
    return ds, left_out


def _spread(
    variables: dict[Hashable, xr.Variable], dim: Hashable, size: int, has_sample: np.ndarray
) -> dict[Hashable, xr.Variable]:
    """Move numeric variables to a longer dimension, with NaN where they have no sample."""
    rows = np.flatnonzero(has_sample)
    moved = {}
    for name, variable in variables.items():
        if variable.dtype.kind in "iuf" and variable.dims != (name,):
            values = np.full(size, np.nan, np.result_type(variable.dtype, np.float32))
            values[rows] = variable.values[: len(rows)]
            moved[name] = xr.Variable(dim, values, variable.attrs)
    return moved


def _has_positions(ds: xr.Dataset, link: _Link) -> bool:
    along = {name: variable for name, variable in ds.variables.items() if link.samples in variable.dims}
    return any(is_position(name, variable) or VERTICAL.fullmatch(str(name)) for name, variable in along.items())


def _counts(ds: xr.Dataset, link: _Link) -> np.ndarray:
    return np.nan_to_num(ds[link.name].values).astype(int)


def _links(ds: xr.Dataset) -> list[_Link]:
    links = []
    for name, variable in ds.variables.items():
        if variable.ndim != 1:
            continue
        (dim,) = variable.dims
        if variable.attrs.get("sample_dimension") in ds.dims:
            links.append(_Link(name, instances=dim, samples=variable.attrs["sample_dimension"], is_count=True))
        elif variable.attrs.get("instance_dimension") in ds.dims:
            links.append(_Link(name, instances=variable.attrs["instance_dimension"], samples=dim, is_count=False))
    return links
