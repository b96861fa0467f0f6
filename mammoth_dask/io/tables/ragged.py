"""CF's ragged arrays, in which profiles or trajectories of different lengths lie end to end."""

from __future__ import annotations

import warnings
from collections.abc import Hashable

import numpy as np
import xarray as xr

from ..errors import FileError


def expand_ragged(ds: xr.Dataset) -> xr.Dataset:
    """Repeat what is said once per station, profile or trajectory for each of its samples."""
    ds = _on_one_dimension(ds)
    while links := _links(ds):
        # Stations before their profiles, so that they are carried on to the samples.
        sample_dims = [samples for _, _, samples in links]
        name, instances, samples = next((link for link in links if link[1] not in sample_dims), links[0])
        numbers = ds[name].values
        if "sample_dimension" in ds[name].attrs:
            owner = np.repeat(np.arange(numbers.size), np.nan_to_num(numbers).astype(int))
            used = np.arange(owner.size)
        else:
            used = np.flatnonzero(numbers >= 0)  # the rest is space set aside for later
            owner = numbers[used].astype(int)
        if used.size > ds.sizes[samples] or (owner >= ds.sizes[instances]).any():
            raise FileError(f"{name!r} refers to more samples or instances than the file holds")
        ds = ds.drop_vars([name]).load().drop_indexes([instances, samples], errors="ignore")
        ds = ds.isel({samples: used}).isel({instances: xr.Variable(samples, owner)})
    return ds


def _on_one_dimension(ds: xr.Dataset) -> xr.Dataset:
    """Put variables whose samples are counted separately on one dimension.

    The World Ocean Database stores them so. In each cast, a variable has a sample at every depth or at none.
    """
    counted = [link for link in _links(ds) if "sample_dimension" in ds[link[0]].attrs]
    counted.sort(key=lambda link: -ds.sizes[link[2]])
    for name, instances, samples in counted:
        lead, _, shared = next(link for link in counted if link[1] == instances)
        if name == lead:
            continue
        own, all_ = (np.nan_to_num(ds[each].values).astype(int) for each in (name, lead))
        if ((own != all_) & (own != 0)).any() or own.sum() > ds.sizes[samples]:
            ds = ds.drop_dims([samples]).drop_vars([name])
            warnings.warn(f"left out what lies along {samples!r}, since {name!r} does not match {lead!r}", stacklevel=2)
            continue
        rows = np.flatnonzero(np.repeat(own > 0, all_))
        moved = {}
        for key, values in ds.variables.items():
            if values.dims == (samples,) and values.dtype.kind in "iuf" and key != samples and samples != shared:
                filled = np.full(ds.sizes[shared], np.nan, np.result_type(values.dtype, np.float32))
                filled[rows] = values.values[: len(rows)]
                moved[key] = xr.Variable(shared, filled, values.attrs)
        ds = (ds.drop_dims([samples]) if samples != shared else ds).drop_vars([name]).assign(moved)
    return ds


def _links(ds: xr.Dataset) -> list[tuple[Hashable, Hashable, Hashable]]:
    """Return each count or index variable, with the dimension of its instances and that of their samples."""
    links = []
    for name, variable in ds.variables.items():
        if variable.ndim == 1 and variable.attrs.get("sample_dimension") in ds.dims:
            links.append((name, variable.dims[0], variable.attrs["sample_dimension"]))
        elif variable.ndim == 1 and variable.attrs.get("instance_dimension") in ds.dims:
            links.append((name, variable.attrs["instance_dimension"], variable.dims[0]))
    return links
