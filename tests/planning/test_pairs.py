"""The pairs of a call are estimated in its plan, and a call with too many is refused before any work."""

import dask
import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.grids.blocks import Machine
from mammoth_dask.runtime import cluster

GLOBE = xr.Dataset(coords={"lat": np.arange(-90.0, 91), "lon": np.arange(360.0)})


def everywhere(count):
    rng = np.random.default_rng(0)
    return {"lat": rng.uniform(-80, 80, count), "lon": rng.uniform(0, 360, count), "value": 0.0, "error": 1.0}


def test_the_plan_estimates_the_pairs():
    rng = np.random.default_rng(0)
    ds = xr.Dataset({"t": (("y", "x"), np.zeros((400, 500)))})
    table = {"y": rng.uniform(0, 399, 900), "x": rng.uniform(0, 499, 900), "value": 0.0}
    pairs = md.cressman(ds, table, radius=12, outputs=["count"]).observation_count.sum()
    assert md.plan(ds, observations=table, radius=12).pairs == pytest.approx(float(pairs), rel=0.1)


def test_many_rows_that_each_cover_the_globe_are_refused_unless_the_limit_is_raised():
    table = everywhere(200_000)
    with pytest.raises(ValueError, match=r"1\.3e\+10 pairs.*mammoth.limits.pairs"):
        md.cressman(GLOBE, table, radius="21000 km")
    assert md.plan(GLOBE, observations=table, radius="300 km").pairs < 1e8
    with dask.config.set({"mammoth.limits.pairs": 1e11}):
        assert md.plan(GLOBE, observations=table, radius="21000 km").pairs == 200_000 * 181 * 360


def test_the_serial_step_says_what_it_needs(monkeypatch):
    coarse = GLOBE.isel(lat=slice(None, None, 30), lon=slice(None, None, 30))
    ds = coarse.assign(t=(("member", "lat", "lon"), np.zeros((3, 7, 12))))
    monkeypatch.setattr(cluster, "machine", lambda *_: Machine(threads=1, memory=2**30, worker_memory=2**30))
    with pytest.raises(ValueError, match=r"serial step.*60,000 observations.*needs about 2\.\d+ GiB"):
        md.ensrf(ds, everywhere(60_000), radius="21000 km")
