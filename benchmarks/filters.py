"""The DEnKF against LAPACK alone, and what the K-factor, sampling correction and the degrees of freedom add.

LAPACK alone is as in `benchmarks.models`, with a Cholesky solve in the cheaper space in place of `eigh`. Everything
runs on one core.

python -m benchmarks.filters [denkf] [k_factor] [sampling_correction] [dfs]
"""

import sys

import numpy as np
from scipy.linalg import lapack

import mammoth_dask as md
from benchmarks import models
from benchmarks.timing import best, computed, cores, run_chosen, versus


def inverses(matrices):
    """Invert symmetric, positive matrices in place, by Cholesky's method. This is faster than solving with them."""
    for matrix in matrices:
        factor, _ = lapack.dpotrf(matrix.T, clean=True, overwrite_a=True)
        lapack.dpotri(factor, overwrite_c=True)
    whole = matrices + matrices.mT
    np.einsum("pii->pi", whole)[:] /= 2
    return whole


def half_gain(before, s, delta):
    """The DEnKF's members less their old mean, for a batch of points."""
    _, rows, size = s.shape
    if rows >= size:
        inverse = inverses(s.mT @ s + np.eye(size))
        return before @ ((inverse + np.eye(size)) / 2 + inverse @ (s.mT @ delta))
    inverse = inverses(s @ s.mT + np.eye(rows))
    if before.shape[1] < size:
        return before + before @ s.mT @ inverse @ (delta - s / 2)
    return before @ (np.eye(size) + s.mT @ inverse @ (delta - s / 2))


def surface(variables):
    """About 30 observations reach each point."""
    ds, table = models.workload({"y": 200, "x": 200}, variables, count=4000)
    return ds, table, {"y": 10, "x": 10}


def columns():
    """A quarter of the ocean, for the comparisons that need many repeats."""
    ds, table, radius = models.ocean(np.float32)
    inside = table.query("y < 59 and x < 59").reset_index(drop=True)
    return ds.isel(y=slice(60), x=slice(60)).copy(deep=True), inside, radius


def denkf():
    cases = [
        ("ocean columns, float32", lambda: models.ocean(np.float32), "3x", 1e-5),
        ("one field", lambda: surface(1), "none", 1e-10),
    ]
    for name, make, aim, tolerance in cases:
        ds, table, radius = make()
        runs = [models.lapack_alone(ds, table, radius, update=half_gain) for _ in range(2)]
        calls = (computed(method, ds, table, radius=radius) for method in (md.denkf, md.letkf))
        (ours, letkf), (result, _) = best(*calls, repeat=3)
        assert abs(models.by_point(result, list(radius)) - runs[0][1]).max() < tolerance
        versus(f"DEnKF, {name}", ours, min(seconds for seconds, _ in runs), "LAPACK alone", aim)
        print(f"  the LETKF takes {letkf / ours:.2f} times as long")


def added(method, keywords, aim, repeat):
    """Print how much some keywords add to a method's time."""
    cases = {
        "one field": (surface(1), repeat),
        "five fields": (surface(5), repeat // 2),
        "ocean columns": (columns(), 3),
    }
    for name, ((ds, table, radius), count) in cases.items():
        calls = (computed(method, ds, table, radius=radius, **more) for more in ({}, keywords))
        (plain, longer), _ = best(*calls, repeat=count)
        print(f"{method.__name__}, {name}: {keywords} adds {longer / plain - 1:.0%} to {plain:.3f} s (aim {aim})")


def k_factor():
    added(md.denkf, {"k_factor": 2}, aim="5%", repeat=10)


def sampling_correction():
    added(md.ensrf, {"sampling_correction": True}, aim="50%", repeat=10)


def dfs():
    added(md.letkf, {"outputs": ["dfs"]}, aim="none", repeat=4)


if __name__ == "__main__":
    with cores(1):
        run_chosen([denkf, k_factor, sampling_correction, dfs], sys.argv[1:])
