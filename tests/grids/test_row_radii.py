"""The columns `radius` and `radius_NAME`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md

RNG = np.random.default_rng(0)
X, DEPTH = np.arange(0.0, 12e3, 1e3), np.arange(0.0, 500, 50)
GRID = xr.Dataset(
    coords={"x": ("x", X, {"units": "m"}), "deptht": ("deptht", DEPTH, {"units": "m", "positive": "down"})}
)
ROWS = pd.DataFrame({"x": RNG.uniform(0, 11e3, 9), "depth": RNG.uniform(0, 450, 9)})
ACROSS, DOWN = RNG.uniform(1e3, 4e3, 9), RNG.uniform(60, 200, 9)


def nearness(ds, table, radius, **keywords):
    """Return the sum of 1 - scaled_distance at each point."""
    aggregate = lambda transitions, state: {"sum": (1 - transitions.scaled_distance).sum()}
    keywords |= {"radius": radius, "observations": table, "outputs": {"sum": float}}
    return md.run(ds, lambda state, obs: {}, aggregate, **keywords)["sum"].fillna(0)


def expected(across, down):
    scaled = np.hypot((X[:, None, None] - ROWS.x.values) / across, (DEPTH[:, None] - ROWS.depth.values) / down)
    return np.maximum(1 - scaled, 0).sum(axis=-1)


@pytest.mark.parametrize("radius", [{"horizontal": "4 km", "depth": 200}, {"deptht": "0.2 km", "horizontal": 4000}])
@pytest.mark.parametrize(
    ("columns", "across", "down"),
    [
        ({"radius": ACROSS}, ACROSS, 200),
        ({"radius_depth": DOWN}, 4000, DOWN),
        (
            {"radius": ACROSS, "radius_deptht": np.where(DOWN > 150, np.nan, DOWN)},
            ACROSS,
            np.where(DOWN > 150, 200, DOWN),
        ),
    ],
)
def test_each_column_sets_only_its_own_entry(radius, columns, across, down):
    table = ROWS.assign(**columns)
    table.attrs["units"] = dict.fromkeys(columns, "metres")
    result = nearness(GRID, table, radius, blocks={"x": 5, "deptht": 3})
    np.testing.assert_allclose(result.transpose("x", "deptht"), expected(across, down), atol=1e-12)


def test_without_a_horizontal_entry_the_column_radius_shrinks_them_all():
    result = nearness(GRID, ROWS.assign(radius=ACROSS), {"x": 4000, "depth": 200})
    np.testing.assert_allclose(result.transpose("x", "deptht"), expected(ACROSS, ACROSS / 20), atol=1e-12)


@pytest.mark.parametrize(("size", "unit"), [(150, "km"), (150e3, "m"), (1.349, "degrees")])
def test_a_declared_unit_is_converted_on_the_sphere(size, unit):
    grid = xr.Dataset(coords={"lat": np.arange(-5.0, 6), "lon": np.arange(0.0, 21)})
    table = pd.DataFrame({"lat": [0.0], "lon": 10.0, "value": 1.0, "radius": size})
    table.attrs["units"] = {"radius": unit}
    assert md.cressman(grid, table, radius="300 km").value.count() == 5


@pytest.mark.parametrize("own", [1.5, pd.Timedelta("90min")])
def test_a_rows_radius_in_time(own):
    hours = pd.date_range("2024", periods=4, freq="h")
    table = pd.DataFrame({"x": [0], "time": hours[0], "radius_time": own})
    result = nearness(xr.Dataset(coords={"time": hours, "x": [0.0]}), table, {"horizontal": 1, "time": "3 h"})
    assert result.values.ravel() == pytest.approx([1, 1 / 3, 0, 0])


@pytest.mark.parametrize(
    ("columns", "radius", "message"),
    [
        (
            {"radius_depth": 300.0},
            {"horizontal": 4000, "depth": 200},
            "radius_depth 300 in row 0.*at most the call's, 200",
        ),
        ({"radius": 0.0}, 4000, "must be positive"),
        ({"radius_depth": 100.0}, 4000, "radius has no entry 'depth'"),
    ],
)
def test_mistakes(columns, radius, message):
    with pytest.raises(ValueError, match=message):
        nearness(GRID, ROWS.assign(**columns), radius)
