"""The LETKF on states shaped like real models', on one core, against LAPACK alone.

LAPACK alone is only the batched matrix products and `eigh` of the same points, in float64 NumPy. Its clock stops
while it searches, gathers and relaxes, and it takes points of like size together, so that it multiplies little
padding. Our time is the whole call, from the caller's arrays to the computed result.

python -m benchmarks.models [CASE ...]
"""

import sys
import time
from functools import partial
from typing import NamedTuple

import numba
import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.spatial import cKDTree

import mammoth_dask as md
from benchmarks.ensemble import gaspari_cohn
from benchmarks.timing import best, computed, cores, versus


def workload(sizes, variables, count, members=40, error=1.0, dtype=np.float64):
    """Smooth fields of unit spread, with members first as in a model's files, and observations of the first."""
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((members, *sizes.values()), np.float32)
    scales = [2 if dim == "level" else 3 for dim in sizes]
    first = gaussian_filter(noise, (0, *scales), truncate=3)
    first = (first / first.std()).astype(dtype)
    fields = [first] + [0.6 * first + 0.8 * np.roll(first, number, 0) + number for number in range(1, variables)]
    coordinates = {dim: np.arange(size, dtype=float) for dim, size in sizes.items()}
    ds = xr.Dataset({f"v{number}": (("member", *sizes), each) for number, each in enumerate(fields)}, coordinates)
    table = pd.DataFrame({dim: rng.uniform(0, size - 1, count) for dim, size in sizes.items()})
    return ds, table.assign(value=rng.normal(size=count), error=error, variable="v0")


def ocean(dtype):
    """Columns of 201 fields. About 94 surface temperatures reach each."""
    ds, table = workload({"level": 50, "y": 120, "x": 120}, variables=4, count=4600, error=0.5, dtype=dtype)
    ds["sst"] = ds.v0.isel(level=0, drop=True).copy()
    return ds, table.drop(columns="level").assign(variable="sst"), {"y": 10, "x": 10}


def atmosphere():
    """About 205 observations reach each point."""
    ds, table = workload({"level": 30, "y": 80, "x": 80}, variables=5, count=41000, dtype=np.float32)
    return ds, table, {"y": 8, "x": 8, "level": 4}


def dense(members, error):
    """About 1,000 observations reach each point."""
    ds, table = workload({"y": 40, "x": 40}, variables=5, count=16148, members=members, error=error)
    return ds, table, {"y": 6, "x": 6}


def by_point(ds, dims):
    """The members as (point, field, member)."""
    count = np.prod([ds.sizes[dim] for dim in dims])
    size = ds.sizes["member"]
    fields = [each.transpose(*dims, ..., "member").values.reshape(count, -1, size) for each in ds.values()]
    return np.concatenate(fields, axis=1)


def square_root(before, s, delta):
    """The LETKF's members less their old mean, for a batch of points."""
    values, vectors = np.linalg.eigh(s.mT @ s + np.eye(s.shape[2]))
    shift = vectors @ (vectors.mT @ (s.mT @ delta) / values[..., None])
    return before @ ((vectors / np.sqrt(values)[:, None]) @ vectors.mT + shift)


def lapack_alone(ds, table, radius, rtps=0.0, batch=64, update=square_root):
    """The seconds in `update`, which is the products and `eigh`, and the analysis by point."""
    state = by_point(ds, list(radius)).astype(float)
    size = ds.sizes["member"]
    seconds = 0.0
    priors = ds[table.variable[0]].astype(float).interp({dim: ("row", table[dim]) for dim in radius}).values
    priors = priors.T if priors.shape[0] == size else priors
    spread = priors - priors.mean(1, keepdims=True)
    innovations = table.value.values - priors.mean(1)

    cutoffs = np.array(list(radius.values()))
    points = np.indices([ds.sizes[dim] for dim in radius]).reshape(len(radius), -1).T / cutoffs
    sites = table[list(radius)].to_numpy() / cutoffs
    tree = cKDTree(sites)
    order = np.argsort(tree.query_ball_point(points, 1, return_length=True))

    for at in np.array_split(order, len(order) // batch):
        near = tree.query_ball_point(points[at], 1)
        counts = np.array([len(rows) for rows in near])
        is_real = np.arange(counts.max()) < counts[:, None]
        rows = np.zeros(is_real.shape, int)
        rows[is_real] = np.concatenate(near)
        distances = np.linalg.norm(sites[rows] - points[at, None], axis=2)
        weights = np.where(is_real, gaspari_cohn(distances), 0)
        roots = np.sqrt(weights / (size - 1)) / table.error.values[rows]
        s = spread[rows] * roots[..., None]
        delta = (innovations[rows] * roots)[..., None]
        mean = state[at].mean(2, keepdims=True)
        before = state[at] - mean

        began = time.perf_counter()
        after = update(before, s, delta)
        seconds += time.perf_counter() - began

        moved = after.mean(2, keepdims=True)
        was = before.std(2, keepdims=True)
        now = after.std(2, keepdims=True)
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


class Contender(NamedTuple):
    name: str
    method: object
    aim: str
    tolerance: float | None
    """The largest difference from LAPACK's answer, or None for a method that only approximates it."""


class Case(NamedTuple):
    make: object
    contenders: list[Contender]
    rtps: float = 0


CASES = {
    "ocean32": Case(
        partial(ocean, np.float32),
        [
            Contender("ocean columns, float32", md.letkf, aim="3x", tolerance=1e-5),
            Contender("the same with stride=3", strided, aim="5x", tolerance=None),
            Contender("the same as a user's njit ETKF", users_filter, aim="0.67x", tolerance=1e-5),
        ],
        rtps=0.8,
    ),
    "ocean64": Case(
        partial(ocean, np.float64),
        [Contender("ocean columns, float64", md.letkf, aim="2.3x", tolerance=1e-10)],
        rtps=0.8,
    ),
    "atmosphere": Case(atmosphere, [Contender("atmosphere, float32", md.letkf, aim="6.5x", tolerance=1e-5)]),
    "members": Case(
        partial(dense, members=100, error=1.0),
        [Contender("100 members, 1,000 observations", md.letkf, aim="3x", tolerance=1e-10)],
    ),
    "precise": Case(
        partial(dense, members=40, error=0.01),
        [Contender("precise observations", md.letkf, aim="1.5x", tolerance=1e-7)],
    ),
    "extreme": Case(
        partial(dense, members=40, error=1e-4),
        [Contender("observations 100 times as precise", md.letkf, aim="none", tolerance=1e-2)],
    ),
}


def compare(case):
    ds, table, radius = case.make()
    baseline, expected = lapack_alone(ds, table, radius, case.rtps)
    if "level" not in radius:  # that case is too long to repeat
        for _ in range(2):
            seconds, _ = lapack_alone(ds, table, radius, case.rtps)
            baseline = min(baseline, seconds)

    for contender in case.contenders:
        call = computed(contender.method, ds, table, radius=radius, rtps=case.rtps)
        (seconds,), (result,) = best(call, repeat=4)
        versus(contender.name, seconds, baseline, "LAPACK alone", contender.aim)

        difference = by_point(result, list(radius)) - expected
        if contender.tolerance:
            assert abs(difference).max() < contender.tolerance, abs(difference).max()
        else:
            increment = expected - by_point(ds, list(radius))
            print(f"  it differs from the full analysis by {difference.std() / increment.std():.1%} of the increment")


def nearest_only():
    """In dense data, `max_observations` should save time."""
    ds, table = workload({"y": 100, "x": 100}, variables=1, count=200_000)
    nearest = computed(md.letkf, ds, table, radius=10, max_observations=50)
    times, _ = best(nearest, computed(md.letkf, ds, table, radius=10), repeat=2)
    versus("the nearest 50 of 6,000 observations", *times, "all of them", "none")


def serial_growth():
    """At a fixed density, the EnSRF's time should be linear in the observations."""
    calls = []
    for side in (150, 600):
        ds, table = workload({"y": side, "x": side}, variables=1, count=side * side // 2, members=20)
        calls.append(computed(md.ensrf, ds, table, radius=5))
    (small, large), _ = best(*calls, repeat=2)
    print(f"the EnSRF on 16 times the points and observations takes {large / small:.1f} times as long")


def main(*names):
    parts = {name: partial(compare, case) for name, case in CASES.items()}
    parts |= {"nearest": nearest_only, "serial": serial_growth}
    with cores(1):
        for name in names or parts:
            parts[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
