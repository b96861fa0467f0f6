"""What one observation changes, and what brute force says that it should."""

import numpy as np
import pandas as pd
import xarray as xr

import mammoth_dask as md
from tests import oracle

NOISE = np.random.default_rng(0).normal(size=10)
NOISE -= NOISE.mean()
NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}


def ensemble_of(ds, *names):
    noise = xr.DataArray(NOISE, dims="member")
    with xr.set_options(keep_attrs=True):
        return ds.assign({name: (ds[name] + noise).transpose("member", ...) for name in names or ds.data_vars})


def changed(ds, name, table, radius, observed=None, **keywords):
    """Where a filter with no taper changes a variable."""
    table = pd.DataFrame(table) if isinstance(table, dict) else table
    ensemble = ensemble_of(ds, *{name, observed or name})
    keywords |= {"variable": observed or name, "radius": radius, "taper": "box", "error": 1}
    prior = md.observe(ensemble, table.assign(value=0.0), **keywords | {"error": 1e6}).prior_1.item()
    assert np.isfinite(prior)
    return (md.letkf(ensemble, table.assign(value=prior + 3), **keywords)[name] != ensemble[name]).any("member") & ds[
        name
    ].notnull()


def assert_changes(found, latitude, longitude, lat, lon, km):
    near = xr.apply_ufunc(oracle.great_circle, latitude, longitude, lat, lon, dask="allowed") <= km
    assert 0 < near.sum() < near.size
    np.testing.assert_array_equal(found, near.broadcast_like(found).transpose(*found.dims))


def columns(name, levels, attrs, profile=0.0):
    """An ensemble of T on levels, and of sfc without them."""
    t = np.ones((len(levels), 5, 5)) * np.reshape(profile, (-1, 1, 1))
    ds = xr.Dataset({"T": ((name, "lat", "lon"), t), "sfc": (("lat", "lon"), np.zeros((5, 5)))})
    return ensemble_of(ds.assign_coords({name: (name, levels, attrs), "lat": np.arange(5.0), "lon": np.arange(5.0)}))


def priors(ds, table, radius, **keywords):
    """The mean of each row's."""
    rows = table | {"value": 0.0} if isinstance(table, dict) else table.assign(value=0.0 * table.get("t", 0))
    return (
        md.observe(ds, rows, radius=radius, error=1e3, **keywords).filter(regex=r"^prior(_\d+)?$").mean(axis=1).values
    )


def unrotated(ds, north="grid_latitude", east="grid_longitude", pole=(37.5, 177.5)):
    """Return the true positions of a rotated grid, by turning the sphere without pyproj."""
    lat, lon = (np.radians(each.astype(float)) for each in xr.broadcast(ds[north], ds[east]))
    tilt, x = np.radians(90 - pole[0]), np.cos(lat) * np.cos(lon)
    up, ahead = x * np.sin(tilt) + np.sin(lat) * np.cos(tilt), x * np.cos(tilt) - np.sin(lat) * np.sin(tilt)
    return np.degrees(np.arcsin(up)), np.degrees(np.arctan2(np.cos(lat) * np.sin(lon), ahead)) + pole[1] - 180
