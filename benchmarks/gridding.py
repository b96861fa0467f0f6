"""Cressman and optimal interpolation on one core, against SciPy, Py-ART and gridpp."""

import os
from pathlib import Path

import gridpp
import numba
import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import cKDTree

import mammoth_dask as md
from benchmarks.timing import best, cores, versus

os.environ["PYART_QUIET"] = "1"
import pyart

RADIUS = 10
GATES_A_RAY = 500
DATA = Path(os.environ.get("MAMMOTH_DATA", Path(__file__).parents[2] / "shared" / "data"))


def workload(size=1000, count=200_000):
    rng = np.random.default_rng(0)
    y, x = rng.uniform(0, size - 1, (2, count))
    grid = xr.Dataset(coords={"y": np.arange(size, dtype=float), "x": np.arange(size, dtype=float)})
    return grid, pd.DataFrame({"y": y, "x": x, "value": rng.normal(size=count)})


def scipy_cressman(grid, table, rows=50):
    """A band of rows at a time, which is faster than all at once."""
    tree = cKDTree(table[["y", "x"]].to_numpy())
    values = table.value.to_numpy()
    bands = []
    for start in range(0, grid.y.size, rows):
        points = np.stack(np.meshgrid(grid.y[start : start + rows], grid.x, indexing="ij"), -1).reshape(-1, 2)
        pairs = cKDTree(points).sparse_distance_matrix(tree, RADIUS, output_type="ndarray")
        squared = pairs["v"] ** 2
        weights = (RADIUS**2 - squared) / (RADIUS**2 + squared)
        weighted = np.bincount(pairs["i"], weights * values[pairs["j"]], len(points))
        bands.append(weighted / np.bincount(pairs["i"], weights, len(points)))
    return np.concatenate(bands).reshape(grid.y.size, -1)


def as_radar(table):
    """A radar whose gates lie where the observations do."""

    def by_ray(column):
        return np.asarray(column, np.float32).reshape(-1, GATES_A_RAY)

    radar = pyart.testing.make_empty_ppi_radar(GATES_A_RAY, len(table) // GATES_A_RAY, 1)
    radar.add_field("value", {"data": np.ma.array(by_ray(table.value))})
    radar.gate_x["data"] = by_ray(table.x)
    radar.gate_y["data"] = by_ray(table.y)
    radar.gate_z["data"] = by_ray(table.get("z", np.zeros(len(table))))
    return radar


def pyart_cressman(radar, field, axes, radius, **keywords):
    shape = tuple(map(len, axes))
    limits = [(axis[0], axis[-1]) for axis in axes]
    keywords |= {"weighting_function": "Cressman", "roi_func": "constant", "constant_roi": radius, "toa": 1e9}
    return pyart.map.map_gates_to_grid(radar, shape, limits, fields=[field], **keywords)[field].filled(np.nan)


@numba.njit
def trigger(state, obs):
    return {"value": obs.value}


@numba.njit
def aggregate(transitions, state):
    total = 0.0
    weights = 0.0
    for scaled, value in zip(transitions.scaled_distance, transitions.value):
        weight = (1 - scaled * scaled) / (1 + scaled * scaled)
        total += weight * value
        weights += weight
    return {"value": total / weights}


def cressman():
    grid, table = workload()
    radar = as_radar(table)
    empty = grid.assign(value=(("y", "x"), np.full((1000, 1000), np.nan)))
    (ours, users, scipy, art), results = best(
        lambda: md.cressman(grid, table, radius=RADIUS).value.values,
        lambda: md.run(empty, trigger, aggregate, radius=RADIUS, observations=table).value.values,
        lambda: scipy_cressman(grid, table),
        lambda: pyart_cressman(radar, "value", ([0], grid.y.values, grid.x.values), RADIUS)[0],
    )
    for result, tolerance in zip(results[1:], (1e-12, 1e-12, 1e-4)):
        np.testing.assert_allclose(result, results[0], atol=tolerance)
    versus("Cressman", ours, scipy, "cKDTree with NumPy", "10x")
    versus("Cressman", ours, art, "Py-ART", "3x")
    versus("Cressman as a user's njit functions", users, scipy, "cKDTree with NumPy", "3x")


def radar_volume(radius=2000):
    """Both sides start from gates in memory, at the same positions, and skip those with no echo."""
    path = DATA / "radar-brisbane" / "IDR66_20100206_111233.vol.h5"
    if not path.exists():
        print(f"radar volume: skipped, no {path}")
        return
    gates = md.read_observations(path)[["x", "y", "z", "DBZH"]].astype(np.float32)
    gates = gates[: len(gates) // GATES_A_RAY * GATES_A_RAY]
    axes = {"z": np.arange(0, 20001, 500.0), "y": np.arange(-150e3, 150001, 1000), "x": np.arange(-150e3, 150001, 1000)}
    radar = as_radar(gates.rename(columns={"DBZH": "value"}))
    grid = xr.Dataset(coords=axes)

    times, (ours, theirs) = best(
        lambda: md.cressman(grid, gates, radius=dict.fromkeys(axes, radius), value="DBZH").DBZH.values,
        lambda: pyart_cressman(radar, "value", axes.values(), radius),
    )
    gap = np.abs(ours - theirs)
    differing = (np.isnan(ours) != np.isnan(theirs)).sum()
    print(f"radar volume: {differing} of {np.isfinite(ours).sum():,} points differ in cover; differences in dBZ:")
    print("  median {:.1e}, 99.9% {:.1e}, most {:.1e}".format(*np.nanquantile(gap, [0.5, 0.999, 1])))
    versus("radar volume", *times, "Py-ART", "3x")


def optimal_interpolation(size=200, count=8400, scale=30e3):
    """A 0.1° grid. gridpp cuts off at 3.64565 length scales, where there are about 60 observations."""
    rng = np.random.default_rng(0)
    axis = np.arange(size) / 10 - 10
    ds = xr.Dataset({"t": (("y", "x"), rng.normal(size=(size, size)))}, {"lat": ("y", axis), "lon": ("x", axis)})
    table = pd.DataFrame(rng.uniform(axis[0], axis[-1], (count, 2)), columns=["lat", "lon"])
    table["value"] = rng.normal(size=count)
    keywords = {"radius": f"{3.64565 * scale} m", "length_scale": scale, "background_error": 1, "error": 0.5**0.5}
    gridpp.set_omp_threads(1)

    def theirs():
        grid = gridpp.Grid(*np.meshgrid(axis, axis, indexing="ij"))
        points = gridpp.Points(table.lat.values, table.lon.values)
        priors = gridpp.bilinear(grid, points, ds.t.values)
        structure = gridpp.BarnesStructure(scale)
        ratios = np.full(count, 0.5)  # of the observations' variance to the background's
        no_limit = 0  # to the number of observations at a point
        return gridpp.optimal_interpolation(
            grid, ds.t.values, points, table.value.values, ratios, priors, structure, no_limit
        )

    times, results = best(lambda: md.optimal_interpolation(ds, table, **keywords).t.values, theirs, repeat=2)
    np.testing.assert_allclose(*results, atol=0.05)
    each = float(md.diagnose(ds, ds, table, radius=keywords["radius"]).count.mean())
    versus(f"optimal interpolation, {each:.0f} observations a point", *times, "gridpp", "10x")


def main():
    with cores(1):
        cressman()
        radar_volume()
        optimal_interpolation()


if __name__ == "__main__":
    main()
