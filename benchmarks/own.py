"""A weighted mean written as two plain Python functions, against the same as a loop over cKDTree's pairs."""

from itertools import pairwise

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import cKDTree

import mammoth_dask as md
from benchmarks.timing import best, cores, versus

SIZE = 300
ROWS = 20_000
RADIUS = 5.0


def trigger(state, obs):
    return {"value": obs.value}


def aggregate(transitions, state):
    weights = 1.01 - transitions.scaled_distance**2
    return {"t": (weights * transitions.value).sum() / weights.sum()}


def by_hand(ds, table):
    """Ask the tree for each point's neighbours, and loop over the points."""
    sites = table[["y", "x"]].to_numpy()
    values = table["value"].to_numpy()
    points = np.stack(np.meshgrid(ds.y.values, ds.x.values, indexing="ij"), axis=-1).reshape(-1, 2)
    means = ds.t.values.ravel().copy()
    for number, near in enumerate(cKDTree(sites).query_ball_point(points, RADIUS)):
        if near:
            near = np.array(near)
            gaps = sites[near] - points[number]
            weights = 1.01 - (np.hypot(gaps[:, 0], gaps[:, 1]) / RADIUS) ** 2
            means[number] = (weights * values[near]).sum() / weights.sum()
    return means.reshape(ds.t.shape)


def by_pairs(ds, table):
    """Ask the tree for all pairs with their distances, sort them by point, and loop over the points."""
    points = np.stack(np.meshgrid(ds.y.values, ds.x.values, indexing="ij"), axis=-1).reshape(-1, 2)
    pairs = cKDTree(points).sparse_distance_matrix(cKDTree(table[["y", "x"]]), RADIUS, output_type="ndarray")
    pairs = pairs[np.argsort(pairs["i"], kind="stable")]
    starts = np.searchsorted(pairs["i"], np.arange(len(points) + 1)).tolist()
    values = table["value"].to_numpy()[pairs["j"]]
    scaled = pairs["v"] / RADIUS
    means = ds.t.values.ravel().copy()
    for number, (start, stop) in enumerate(pairwise(starts)):
        if start < stop:
            weights = 1.01 - scaled[start:stop] ** 2
            means[number] = (weights * values[start:stop]).sum() / weights.sum()
    return means.reshape(ds.t.shape)


def main():
    rng = np.random.default_rng(0)
    axis = np.arange(float(SIZE))
    ds = xr.Dataset({"t": (("y", "x"), np.zeros((SIZE, SIZE)))}, {"y": axis, "x": axis})
    table = pd.DataFrame(rng.uniform(0, SIZE - 1, (ROWS, 3)), columns=["y", "x", "value"])

    def ours():
        return md.run(ds, trigger, aggregate, radius=RADIUS, observations=table).t.values

    with cores(1):
        seconds, results = best(ours, lambda: by_hand(ds, table), lambda: by_pairs(ds, table), repeat=3)
    for result in results[1:]:
        np.testing.assert_allclose(results[0], result)
    versus("Plain functions", seconds[0], seconds[1], "a loop over cKDTree's neighbours", aim=2)
    versus("Plain functions", seconds[0], seconds[2], "a loop over cKDTree's sorted pairs", aim=2)


if __name__ == "__main__":
    main()
