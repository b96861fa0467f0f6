"""Tiny states and tables, and runs that show what arrived."""

import dask
import numpy as np
import pandas as pd
import xarray as xr
from numpy import nan

import mammoth_dask as md

LINE = xr.Dataset({"t": ("x", np.zeros(4))})
GRID = xr.Dataset({"t": (("y", "x"), np.zeros((2, 3)))}, {"y": [0, 10], "x": [0, 10, 20]})
SPARSE = xr.DataArray([[nan, 1, nan], [2, nan, 3]], GRID.coords, ("y", "x"))
FRAME = pd.DataFrame({"x": [1, 2, None, 3], "value": [5, None, 7, 8]}, index=[7, 3, 3, 12])


def copied(ds, observations=None, radius=0.5, **keywords):
    functions = lambda state, obs: {"value": obs.value}, lambda arrived, state: {"t": arrived.value.sum()}
    return md.run(ds, *functions, radius=radius, observations=observations, **keywords).t.values.tolist()


def result(trigger):
    ds = xr.Dataset({"t": ("x", [0.0])})
    return md.run(ds, trigger, lambda arrived, state: {"t": arrived.k[0]}, radius=1, observations={"x": [0]}).t


def values(*results):
    return [each.item() for each in dask.compute(*results)]


def defined(source, **scope):
    exec(source, scope)
    return scope
