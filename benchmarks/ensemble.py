"""The LETKF and the EnSRF on one core, against NumPy."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.spatial import cKDTree

import mammoth_dask as md
from benchmarks.timing import best, computed, cores, versus

RADIUS = 10


def workload(variables=1, size=200, members=40, count=4000):
    rng = np.random.default_rng(0)
    fields = gaussian_filter(rng.normal(size=(variables, members, size, size)), (0, 0, 3, 3))
    fields /= fields.std()
    ds = xr.Dataset({f"v{number}": (("member", "y", "x"), field) for number, field in enumerate(fields)})
    y, x = rng.uniform(0, size - 1, (2, count))
    return ds, pd.DataFrame({"y": y, "x": x, "value": rng.normal(size=count), "error": 1.0, "variable": "v0"})


def gaspari_cohn(scaled_distance):
    z = np.maximum(2 * scaled_distance, 1e-100)
    inner = (((0.5 - 0.25 * z) * z + 0.625) * z - 5 / 3) * z * z + 1
    outer = ((((z / 12 - 0.5) * z + 0.625) * z + 5 / 3) * z - 5) * z + 4 - 2 / (3 * z)
    return np.maximum(np.where(z <= 1, inner, outer), 0)


def by_point(ds):
    """The members as (point, variable, member)."""
    state = np.stack([ds[name].values for name in ds]).transpose(2, 3, 0, 1).copy()
    return state.reshape(-1, *state.shape[2:])


def prepared(ds, table):
    """The members by point, the points' positions, the observations' positions, and their priors."""
    state = by_point(ds)
    shape = (ds.sizes["y"], ds.sizes["x"])
    points = np.indices(shape, float).reshape(2, -1).T
    sites = table[["y", "x"]].to_numpy()

    observed = state[:, 0].reshape(*shape, -1)
    j, i = sites.astype(int).T
    up, right = (sites % 1).T[..., None]
    below = (1 - right) * observed[j, i] + right * observed[j, i + 1]
    above = (1 - right) * observed[j + 1, i] + right * observed[j + 1, i + 1]
    return state, points, sites, (1 - up) * below + up * above


def numpy_letkf(ds, table, batch=256):
    """A k-d tree, then padded batches of points through matmul and eigh."""
    state, points, sites, priors = prepared(ds, table)
    size = state.shape[2]
    spread = priors - priors.mean(1, keepdims=True)
    innovations = table.value.values - priors.mean(1)
    pairs = cKDTree(points).sparse_distance_matrix(cKDTree(sites), RADIUS, output_type="coo_matrix").tocsr()
    weights = gaspari_cohn(pairs.data / RADIUS) / table.error.values[pairs.indices] ** 2

    for start in range(0, len(points), batch):
        starts = pairs.indptr[start : start + batch + 1]
        slots = starts[:-1, None] + np.arange(np.diff(starts).max())
        is_real = slots < starts[1:, None]
        slots = np.where(is_real, slots, 0)
        rows = pairs.indices[slots]
        local = spread[rows]
        gain = (local * np.where(is_real, weights[slots], 0)[..., None]).mT

        values, vectors = np.linalg.eigh(gain @ local + (size - 1) * np.eye(size))
        shift = vectors @ (vectors.mT @ (gain @ innovations[rows][..., None]) / values[..., None])
        transform = (vectors * np.sqrt((size - 1) / values)[:, None]) @ vectors.mT + shift

        members = state[start : start + batch]
        mean = members.mean(2, keepdims=True)
        members[:] = mean + (members - mean) @ transform
    return state


def numpy_ensrf(ds, table):
    """One observation at a time. Priors are further rows of the state, and one k-d tree query finds all pairs."""
    state, points, sites, priors = prepared(ds, table)
    size = state.shape[2]
    joint = np.concatenate([state[:, 0], priors])
    mean = joint.mean(1)
    spread = joint - mean[:, None]

    everything = cKDTree(np.concatenate([points, sites]))
    pairs = cKDTree(sites).sparse_distance_matrix(everything, RADIUS, output_type="ndarray")
    pairs = pairs[np.argsort(pairs["i"], kind="stable")]
    starts = np.searchsorted(pairs["i"], np.arange(len(sites) + 1))
    reached = pairs["j"].copy()
    weights = gaspari_cohn(pairs["v"] / RADIUS)

    for row, (value, error) in enumerate(zip(table.value, table.error)):
        own = slice(starts[row], starts[row + 1])
        near = reached[own]
        local = spread[near]
        prior = spread[len(points) + row].copy()
        variance = prior @ prior / (size - 1) + error**2
        gain = local @ prior * weights[own] / ((size - 1) * variance)
        mean[near] += gain * (value - mean[len(points) + row])
        spread[near] = local - np.outer(gain / (1 + error / variance**0.5), prior)
    return (mean[:, None] + spread)[: len(points), None]


def compare(name, method, baseline, variables, aim, repeat):
    ds, table = workload(variables)
    calls = computed(method, ds, table, radius=RADIUS), lambda: baseline(ds, table)
    times, (ours, theirs) = best(*calls, repeat=repeat)
    np.testing.assert_allclose(by_point(ours), theirs, atol=1e-10)
    versus(f"{name}, {variables} variables", *times, "NumPy", aim)


def main():
    with cores(1):
        for variables, aim in ((1, "8x"), (10, "6x"), (50, "2x")):
            compare("LETKF", md.letkf, numpy_letkf, variables, aim, repeat=2)
        compare("EnSRF", md.ensrf, numpy_ensrf, variables=1, aim="10x", repeat=7)


if __name__ == "__main__":
    main()
