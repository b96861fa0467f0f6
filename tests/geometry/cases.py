"""Grids on the sphere, and runs that show who covers whom and what is sampled."""

from queue import SimpleQueue

import numpy as np
import xarray as xr

import mammoth_dask as md
from tests import oracle


def census(ds, table, name="t", **keywords):
    """At each point, the sum over its transitions of 1000 + distance: it shows any pair that is wrong."""
    ds = ds.assign({name: ds[name].copy(data=np.zeros(ds[name].shape))})
    aggregate = md.batched(lambda t, s: {name: np.add.reduceat(1000 + t.distance, t.starts[:-1])})
    return md.run(ds, md.batched(lambda s, o: {}), aggregate, observations=table, **keywords)[name].values


def expected_census(distances, radius):
    return np.where(distances <= radius, 1000 + distances, 0).sum(-1)


def distances_on(lat, lon, table):
    return oracle.great_circle(np.asarray(lat)[..., None], np.asarray(lon)[..., None], table["lat"], table["lon"])


def sampled(ds, table, name="t", **keywords):
    queue = SimpleQueue()

    def trigger(state, obs):
        queue.put((int(obs.row), state[name]))
        return {}

    rows = range(len(next(iter(table.values()))))
    md.run(ds, trigger, lambda t, s: {}, observations=table | {"row": rows}, **keywords).compute()
    seen = dict(queue.get() for _ in range(queue.qsize()))
    return np.array([seen.get(row, np.nan) for row in rows])


def globe(lat, lon):
    field = np.cos(np.radians(lat))[:, None] * np.sin(np.radians(np.asarray(lon) % 360))
    return xr.Dataset({"t": (("lat", "lon"), field)}, {"lat": lat, "lon": lon})


def scattered(count, seed=0):
    rng = np.random.default_rng(seed)
    lat, lon = np.degrees(np.arcsin(rng.uniform(-1, 1, count))), rng.uniform(-400, 400, count)
    return {"lat": np.r_[lat, 0.3, 89.5, -90, 90], "lon": np.r_[lon, 179.9, 0, 17, 0]}
