"""Kriging on one core, against SciPy and PyKrige, and its score on real temperatures."""

import os
import sys
from functools import partial
from pathlib import Path

import gstools
import numpy as np
import pandas as pd
import xarray as xr
from pykrige import OrdinaryKriging
from scipy.spatial import cKDTree

import mammoth_dask as md
from benchmarks.timing import best, cores, run_chosen, versus

SIDE = 400
NEAREST = 16
LENGTH = 20
NUGGET = 0.1
DATA = Path(os.environ.get("MAMMOTH_DATA", Path(__file__).parents[2] / "shared" / "data"))


def covariance(distance):
    return np.exp(-distance / LENGTH)


def workload(count):
    rng = np.random.default_rng(0)
    y, x = rng.uniform(0, SIDE - 1, (2, count))
    grid = xr.Dataset(coords={"y": np.arange(SIDE, dtype=float), "x": np.arange(SIDE, dtype=float)})
    return grid, pd.DataFrame({"y": y, "x": x, "value": rng.normal(size=count)})


def ours(grid, table):
    """The radius holds about 150 rows, so that even a corner has its nearest 16."""
    radius = SIDE * np.sqrt(150 / np.pi / len(table))
    keywords = {"covariance": covariance, "error": NUGGET**0.5, "max_observations": NEAREST, "outputs": ["error"]}
    result = md.kriging(grid, table, radius=radius, **keywords).compute()
    return result.value.values, result.value_error.values**2


def with_scipy(grid, table, batch=500):
    """Some hundred points at a time, which is faster than all at once."""
    x, y, values = (table[name].to_numpy() for name in ("x", "y", "value"))
    points = np.stack(np.meshgrid(grid.y, grid.x, indexing="ij"), -1).reshape(-1, 2)
    distances, nearest = cKDTree(np.column_stack([y, x])).query(points, NEAREST)

    results = np.empty((2, len(points)))
    matrices = np.ones((batch, NEAREST + 1, NEAREST + 1))
    matrices[:, -1, -1] = 0
    sides = np.ones((batch, NEAREST + 1))
    for start in range(0, len(points), batch):
        own = slice(start, start + batch)
        rows = nearest[own]
        east, north = x[rows], y[rows]
        squared = (east[:, :, None] - east[:, None]) ** 2 + (north[:, :, None] - north[:, None]) ** 2
        matrices[:, :-1, :-1] = covariance(np.sqrt(squared)) + NUGGET * np.eye(NEAREST)
        sides[:, :-1] = covariance(distances[own])
        weights = np.linalg.solve(matrices, sides[..., None])[..., 0]
        results[:, own] = (weights[:, :-1] * values[rows]).sum(axis=1), 1 - (weights * sides).sum(axis=1)
    return results.reshape(2, SIDE, SIDE)


def with_pykrige(grid, table):
    """Its C back end is the faster of the two that take the nearest rows."""
    model = {"psill": 1, "range": 3 * LENGTH, "nugget": NUGGET}
    kriging = OrdinaryKriging(table.x, table.y, table.value, "exponential", model)
    values, variances = kriging.execute("grid", grid.x.values, grid.y.values, backend="C", n_closest_points=NEAREST)
    return values, variances - NUGGET


def compare(count, other, name, aim):
    grid, table = workload(count)
    times, results = best(partial(ours, grid, table), partial(other, grid, table), repeat=3)
    np.testing.assert_allclose(*results, rtol=0, atol=1e-8)
    versus(f"kriging from the nearest {NEAREST} of {count:,}", *times, name, aim)


def scipy():
    compare(100_000, with_scipy, "cKDTree with a batched solve", "2x")


def pykrige():
    """PyKrige holds a matrix of all pairs of rows, which for 100,000 would take 80 GB."""
    compare(10_000, with_pykrige, "PyKrige", "10x")


def fitted(reports, values, drift):
    """Return the keywords of kriging for a variogram of what a straight line in the drift leaves of `values`."""
    line = np.column_stack([np.ones(len(reports)), reports[drift]])
    residuals = values - line @ np.linalg.lstsq(line, values)[0]
    sphere = {"latlon": True, "geo_scale": gstools.KM_SCALE}
    bins = gstools.vario_estimate((reports.latitude, reports.longitude), residuals, np.arange(0, 401, 25), **sphere)
    model = gstools.Exponential(**sphere)
    model.fit_variogram(*bins)
    return {"covariance": model.cov_yadrenko, "error": model.nugget**0.5, "drift": drift}


def temperatures():
    """Each station is estimated from the others, at its own elevation. So the grid's elevation is never read."""
    folder = DATA / "pair-t2m-synop"
    if not folder.exists():
        print(f"temperatures: skipped, no {folder}")
        return
    forecast = xr.load_dataset(folder / "t2m_fc_europe_0p5.nc")
    forecast["elevation_m"] = xr.zeros_like(forecast.t2m).drop_attrs(deep=False)
    reports = pd.read_csv(folder / "synop_2018112012.csv").drop(columns="time").dropna(subset=["t2m_K", "elevation_m"])
    settings = {"variable": "t2m", "value": "t2m_K", "radius": "400 km"}
    priors = md.observe(forecast, reports, **settings).prior

    estimates = {"the forecast": priors}
    for name, ds, values in [
        ("values", forecast.drop_vars("t2m"), reports.t2m_K),
        ("innovations", forecast, reports.t2m_K - priors),
    ]:
        for drift in ([], ["elevation_m"]):
            keywords = settings | fitted(reports, values, drift)
            scored = md.cross_validate(md.kriging, ds, reports, max_observations=32, **keywords)
            estimates[f"kriging the {name}, drift {drift}"] = scored.estimate.where(scored.estimate_error.notna())

    misfits = pd.DataFrame(estimates).sub(reports.t2m_K, axis=0).dropna()
    print(f"RMS misfit in K, at the {len(misfits):,} of {len(reports):,} stations that every method estimates:")
    print(((misfits**2).mean() ** 0.5).round(2).to_string())


if __name__ == "__main__":
    with cores(1):
        run_chosen([scipy, pykrige, temperatures], sys.argv[1:])
