import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.planning import halos


@pytest.mark.parametrize("periodic", [None, {"x": 40}])
@pytest.mark.parametrize(("sites", "entries"), [(1, 1), (50, 200), (10**6, 10**6)])
def test_halos_reach_every_point_however_they_are_searched_for(monkeypatch, periodic, sites, entries):
    monkeypatch.setattr(halos, "_SITES", sites)
    monkeypatch.setattr(halos, "_ENTRIES", entries)
    y, x, radius = np.random.default_rng(0).uniform([[-3], [0], [0.5]], [[32], [40], [9]], (3, 300))
    count = md.run(
        xr.DataArray(np.zeros((30, 40)), dims=("y", "x"), name="t"),
        lambda state, obs: {"one": 1},
        lambda transitions, state: {"t": transitions.one.sum()},
        radius=9,
        observations={"y": y, "x": x, "radius": radius},
        blocks={"y": 7, "x": 6},
        periodic=periodic,
    )
    dy, dx = np.abs(np.arange(30)[:, None, None] - y), np.abs(np.arange(40)[:, None] - x)
    distance = np.hypot(dy, np.minimum(dx, 40 - dx) if periodic else dx)
    np.testing.assert_array_equal(count, (distance <= radius).sum(axis=2))
