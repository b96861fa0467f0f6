"""The LETKF on states shaped like real models', on one core, against LAPACK alone.

LAPACK alone is only the batched matrix products and `eigh` of the same points, in float64 NumPy. Its clock stops
while it searches, gathers and relaxes, and it takes points of like size together, so that it multiplies little
padding. Our time is the whole call, from the caller's arrays to the computed result.

python -m benchmarks.models [CASE ...]
"""

import sys
import time
from functools import partial

import numba
import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.spatial import cKDTree

import mammoth_dask as md
from benchmarks.ensemble import gaspari_cohn
from benchmarks.timing import best, cores, versus


def workload(sizes, variables, members, count, error, dtype=np.float64):
    """Smooth fields of unit spread, with members first as in a model's files, and observations of the first."""
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((members, *sizes.values()), np.float32)
    first = gaussian_filter(noise, (0, *(2 if dim == "level" else 3 for dim in sizes)), truncate=3)
    first = (first / first.std()).astype(dtype)
    fields = [first] + [0.6 * first + 0.8 * np.roll(first, number, 0) + number for number in range(1, variables)]
    coordinates = {dim: np.arange(size, dtype=float) for dim, size in sizes.items()}
    ds = xr.Dataset({f"v{number}": (("member", *sizes), each) for number, each in enumerate(fields)}, coordinates)
    table = pd.DataFrame({dim: rng.uniform(0, size - 1, count) for dim, size in sizes.items()})
    return ds, table.assign(value=rng.normal(size=count), error=error, variable="v0")


def ocean(dtype):
    """Columns of 201 fields. About 94 surface temperatures reach each."""
    ds, table = workload({"level": 50, "y": 120, "x": 120}, 4, 40, 4600, 0.5, dtype)
    ds["sst"] = ds.v0.isel(level=0, drop=True).copy()
    return ds, table.drop(columns="level").assign(variable="sst"), {"y": 10, "x": 10}


def atmosphere():
    """About 205 observations reach each point."""
    ds, table = workload({"level": 30, "y": 80, "x": 80}, 5, 40, 41000, 1.0, np.float32)
    return ds, table, {"y": 8, "x": 8, "level": 4}


def dense(members, error):
    """About 1,000 observations reach each point."""
    return *workload({"y": 40, "x": 40}, 5, members, 16148, error), {"y": 6, "x": 6}


def by_point(ds, dims):
    """The members as (point, field, member)."""
    count, size = np.prod([ds.sizes[dim] for dim in dims]), ds.sizes["member"]
    return np.concatenate(
        [each.transpose(*dims, ..., "member").values.reshape(count, -1, size) for each in ds.values()], 1
    )


def lapack_alone(ds, table, radius, rtps=0.0, batch=64):
    """The seconds in products and `eigh`, and the analysis by point."""
    state, size, seconds = by_point(ds, list(radius)).astype(float), ds.sizes["member"], 0.0
    priors = ds[table.variable[0]].astype(float).interp({dim: ("row", table[dim]) for dim in radius}).values
    priors = priors.T if priors.shape[0] == size else priors
    spread, innovations = priors - priors.mean(1, keepdims=True), table.value.values - priors.mean(1)
    cutoffs = np.array(list(radius.values()))
    points = np.indices([ds.sizes[dim] for dim in radius]).reshape(len(radius), -1).T / cutoffs
    sites = table[list(radius)].to_numpy() / cutoffs
    tree = cKDTree(sites)
    order = np.argsort(tree.query_ball_point(points, 1, return_length=True))
    for at in np.array_split(order, len(order) // batch):
        near = tree.query_ball_point(points[at], 1)
        real = np.arange(max(map(len, near))) < np.array(list(map(len, near)))[:, None]
        rows = np.zeros(real.shape, int)
        rows[real] = np.concatenate(near)
        weights = gaspari_cohn(np.linalg.norm(sites[rows] - points[at, None], axis=2)) * real
        roots = np.sqrt(weights / (size - 1)) / table.error.values[rows]
        s, delta = spread[rows] * roots[..., None], (innovations[rows] * roots)[..., None]
        mean = state[at].mean(2, keepdims=True)
        before = state[at] - mean

        began = time.perf_counter()
        values, vectors = np.linalg.eigh(s.mT @ s + np.eye(size))
        shift = vectors @ (vectors.mT @ (s.mT @ delta) / values[..., None])
        after = before @ ((vectors / np.sqrt(values)[:, None]) @ vectors.mT + shift)
        seconds += time.perf_counter() - began

        moved, was, now = after.mean(2, keepdims=True), before.std(2, keepdims=True), after.std(2, keepdims=True)
        state[at] = mean + moved + (after - moved) * (1 + rtps * (was - now) / now)
    return seconds, state


@numba.njit
def etkf(local):
    """The same filter, as a user would write it."""
    size = local.perturbations.shape[1]
    roots = np.sqrt(local.weight / (size - 1)) / local.error
    s = local.perturbations * roots.reshape(-1, 1)
    values, vectors = np.linalg.eigh(s.T @ s + np.eye(size))
    shift = vectors @ (vectors.T @ (s.T @ (local.innovation * roots)) / values)
    return (vectors / np.sqrt(values)) @ vectors.T + shift.reshape(-1, 1)


def users_filter(ds, table, **keywords):
    return md.ensemble_filter(ds, table, etkf, **keywords)


def strided(ds, table, **keywords):
    return md.letkf(ds, table, stride=3, **keywords)


# A workload, its relaxation, and for each method its aim and the largest difference from LAPACK's answer.
CASES = {
    "ocean32": (
        partial(ocean, np.float32),
        0.8,
        {
            "ocean columns, float32": (md.letkf, "3x", 1e-5),
            "the same with stride=3": (strided, "5x", None),
            "the same as a user's njit ETKF": (users_filter, "0.67x", 1e-5),
        },
    ),
    "ocean64": (partial(ocean, np.float64), 0.8, {"ocean columns, float64": (md.letkf, "2.3x", 1e-10)}),
    "atmosphere": (atmosphere, 0, {"atmosphere, float32": (md.letkf, "6.5x", 1e-5)}),
    "members": (partial(dense, 100, 1.0), 0, {"100 members, 1,000 observations": (md.letkf, "3x", 1e-10)}),
    "precise": (partial(dense, 40, 0.01), 0, {"precise observations": (md.letkf, "1.5x", 1e-7)}),
    "extreme": (partial(dense, 40, 1e-4), 0, {"observations 100 times as precise": (md.letkf, "none", 1e-2)}),
}


def compare(make, rtps, methods):
    ds, table, radius = make()
    runs = [lapack_alone(ds, table, radius, rtps) for _ in range(1 if "level" in radius else 3)]
    baseline, expected = min(seconds for seconds, _ in runs), runs[0][1]
    del runs
    for name, (method, aim, tolerance) in methods.items():
        call = partial(method, ds, table, radius=radius, rtps=rtps)
        (seconds,), (result,) = best(lambda call=call: call().compute(), repeat=4)
        versus(name, seconds, baseline, "LAPACK alone", aim)
        difference = by_point(result, list(radius)) - expected
        if tolerance:
            assert abs(difference).max() < tolerance, abs(difference).max()
        else:
            share = difference.std() / (expected - by_point(ds, list(radius))).std()
            print(f"  it differs from the full analysis by {share:.1%} of the increment")


def nearest_only():
    """In dense data, `max_observations` should save time."""
    ds, table = workload({"y": 100, "x": 100}, 1, 40, 200_000, 1.0)
    call = partial(md.letkf, ds, table, radius=10)
    times, _ = best(lambda: call(max_observations=50).compute(), lambda: call().compute(), repeat=2)
    versus("the nearest 50 of 6,000 observations", *times, "all of them", "none")


def serial_growth():
    """At a fixed density, the EnSRF's time should be linear in the observations."""
    small, large = (workload({"y": side, "x": side}, 1, 20, side * side // 2, 1.0) for side in (150, 600))
    times, _ = best(*(lambda case=case: md.ensrf(*case, radius=5).compute() for case in (small, large)), repeat=2)
    print(f"the EnSRF on 16 times the points and observations takes {times[1] / times[0]:.1f} times as long")


def main(*names):
    others = {"nearest": nearest_only, "serial": serial_growth}
    with cores(1):
        for name in names or (*CASES, *others):
            others[name]() if name in others else compare(*CASES[name])


if __name__ == "__main__":
    main(*sys.argv[1:])
