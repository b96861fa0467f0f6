"""A small ensemble, and what brute force makes of it."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests import oracle

both = pytest.mark.parametrize("method", [md.letkf, md.ensrf])
AXES = {"y": np.arange(9.0), "x": np.arange(11.0)}


def case(members=6, count=25, levels=2, seed=0):
    rng = np.random.default_rng(seed)
    t, u = rng.normal(size=(9, 11, members)), rng.normal(size=(9, 11, levels, members))
    ds = xr.Dataset({"t": (("y", "x", "member"), t), "u": (("y", "x", "level", "member"), u)})
    table = {"y": rng.uniform(0, 8, count), "x": rng.uniform(0, 10, count), "value": rng.normal(size=count)}
    return ds, pd.DataFrame(table | {"error": rng.uniform(0.3, 1.5, count), "variable": "t"})


def brute(method, members, table, priors, radius, taper=oracle.gaspari_cohn, **keywords):
    distances = oracle.euclidean(AXES, table)
    weights, given = taper(distances / radius) * (distances <= radius), (priors, table.value.values, table.error.values)
    if method is md.letkf:
        return oracle.letkf(members, weights, distances <= radius, *given, **keywords)
    between = np.hypot(*(table[name].values - table[name].values[:, None] for name in AXES))
    return oracle.ensrf(members, weights, taper(between / radius) * (between <= radius), *given)


def etkf(local):
    """The LETKF, as a user would write it."""
    size = local.perturbations.shape[1]
    roots = np.sqrt(local.weight / (size - 1)) / local.error
    s = local.perturbations * roots.reshape(-1, 1)
    values, vectors = np.linalg.eigh(s.T @ s + np.eye(size))
    shift = vectors @ (vectors.T @ (s.T @ (local.innovation * roots)) / values)
    return (vectors / np.sqrt(values)) @ vectors.T + shift.reshape(-1, 1)


def with_reach(local):
    return {"transform": etkf(local), "reach": local.weight.sum(), "seen": len(local.weight)}


def model(ny=14, nx=17, levels=6, members=7, count=90, dtype=np.float32, seed=0):
    """A staggered state with land, members first, and observations of three of its variables."""
    rng = np.random.default_rng(seed)
    axes = {"level": np.arange(float(levels)), "y": np.arange(float(ny)), "x": np.arange(float(nx))}
    axes |= {"y_stag": np.arange(ny + 1) - 0.5, "x_stag": np.arange(nx + 1) - 0.5}
    dims = {"t": ("level", "y", "x"), "u": ("level", "y", "x_stag"), "v": ("level", "y_stag", "x"), "ps": ("y", "x")}
    shapes = {name: (members, *(len(axes[dim]) for dim in own)) for name, own in dims.items()}
    ds = xr.Dataset({k: (("member", *dims[k]), rng.standard_normal(shapes[k], dtype) + 10) for k in dims}, axes)
    ds.level.attrs["positive"] = "up"
    ds.t[:, levels // 3 :, 3:9, 4:11] = np.nan
    table = {dim: rng.uniform(0, len(axes[dim]) - 1, count) for dim in dims["t"]}
    table |= {"value": rng.normal(10, 1, count), "error": rng.uniform(0.5, 1, count)}
    return ds, pd.DataFrame(table | {"variable": rng.choice(["t", "u", "v"], count)})
