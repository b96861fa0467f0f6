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
