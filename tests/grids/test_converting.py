"""Heights beside pressures in one table, and depths beside pressures."""

from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.grids.sea_pressure import depth_at, pressure_at

DIMS = ("member", "level", "y", "x")
SHAPE = (5, 6, 5, 7)
PRESSURES = np.array([1000.0, 850, 700, 500, 300, 200])
IN_PRESSURE = {"horizontal": 3, "pressure": "0.6 scale heights"}
IN_HEIGHT = {"horizontal": 3, "altitude": "4 km"}
BLOCKS = {"x": 3, "y": 2, "level": 4}


def on_pressure_levels() -> xr.Dataset:
    """A state whose layers thicken eastwards, and differ between members."""
    rng = np.random.default_rng(0)
    scale_height = 7000 + 150 * np.arange(7) + rng.normal(0, 40, (5, 1, 5, 7))
    heights = 80 + scale_height * np.log(1000 / PRESSURES)[:, None, None] ** 0.95
    variables = {
        "t": (DIMS, rng.normal(size=SHAPE)),
        "z": (DIMS, 9.80665 * heights, {"units": "m**2 s**-2", "standard_name": "geopotential"}),
        "t2m": (("member", "y", "x"), rng.normal(size=(5, 5, 7))),
    }
    return xr.Dataset(variables, {"level": ("level", PRESSURES, {"units": "hPa"}), "y": range(5), "x": range(7)})


def on_height_levels() -> xr.Dataset:
    rng = np.random.default_rng(1)
    heights = np.array([50.0, 1500, 3000, 5500, 9000, 12000])
    pressure = 1e5 * np.exp(-((heights[:, None, None] / (7000 + 150 * np.arange(7))) ** 1.05))
    variables = {
        "t": (DIMS, rng.normal(size=SHAPE)),
        "pres": (DIMS, pressure * rng.normal(1, 0.002, SHAPE), {"units": "Pa"}),
    }
    levels = ("level", heights, {"units": "m", "standard_name": "altitude"})
    return xr.Dataset(variables, {"level": levels, "y": range(5), "x": range(7)})


def mixed() -> pd.DataFrame:
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"x": rng.uniform(0, 6, 10), "y": rng.uniform(0, 4, 10), "value": rng.normal(size=10)})
    table["pressure"] = np.where(np.arange(10) % 2, rng.uniform(300, 950, 10), np.nan)
    table["height"] = np.where(np.arange(10) % 2, np.nan, rng.uniform(300, 9000, 10))
    table.attrs["units"] = {"pressure": "hPa"}
    return table.assign(variable="t", error=0.8)


def column_of(field: xr.DataArray, row) -> np.ndarray:
    return field.interp(x=row.x, y=row.y).values


def with_pressures(table: pd.DataFrame) -> pd.DataFrame:
    heights = on_pressure_levels().z.mean("member") / 9.80665
    found = [np.exp(np.interp(row.height, column_of(heights, row), np.log(PRESSURES))) for row in table.itertuples()]
    return table.assign(pressure=table.pressure.fillna(pd.Series(found))).drop(columns="height")


analyse = partial(md.letkf, update=["t"])


@pytest.mark.parametrize("radius", [IN_PRESSURE, 3], ids=["entry", "layers"])
def test_heights_join_pressures(radius):
    ds, table = on_pressure_levels(), mixed()
    result = analyse(ds, table, radius=radius).t.compute()
    np.testing.assert_allclose(result, analyse(ds, with_pressures(table), radius=radius).t, atol=1e-10)

    lazy_table = dd.from_pandas(table.rename(columns={"pressure": "pressure_hPa"}), npartitions=3)
    lazy_state = ds.chunk(member=2, x=4)
    xr.testing.assert_identical(analyse(lazy_state, lazy_table, radius=radius, blocks=BLOCKS).t.compute(), result)


@pytest.mark.parametrize(
    ("name", "factor", "attrs"),
    [("gh", 1, {"units": "gpm"}), ("zg", 0.1, {"units": "dam", "standard_name": "geopotential_height"})],
)
def test_only_heights(name, factor, attrs):
    ds = on_pressure_levels()
    table = mixed().dropna(subset="height").reset_index(drop=True)
    expected = analyse(ds, with_pressures(table), radius=IN_PRESSURE).t
    ds[name] = (DIMS, ds.z.values / 9.80665 * factor, attrs)
    in_km = table.assign(altitude_km=table.height / 1000).drop(columns=["pressure", "height"])
    np.testing.assert_allclose(analyse(ds.drop_vars("z"), in_km, radius=IN_PRESSURE).t, expected, atol=1e-10)


def test_pressures_join_heights():
    ds, table = on_height_levels(), mixed().rename(columns={"height": "altitude"})
    logs = -np.log(ds.pres.mean("member") / 100)
    found = [np.interp(-np.log(row.pressure), column_of(logs, row), ds.level) for row in table.itertuples()]
    by_hand = table.assign(altitude=table.altitude.fillna(pd.Series(found))).drop(columns="pressure")
    result = analyse(ds, table, radius=IN_HEIGHT, blocks=BLOCKS).t
    np.testing.assert_allclose(result, analyse(ds, by_hand, radius=IN_HEIGHT).t, atol=1e-10)


def test_each_system_may_have_its_own_column():
    ds, table = on_pressure_levels(), mixed()
    expected = analyse(ds, table, radius=IN_PRESSURE)
    is_radar = table.index < 5
    table["altitude"] = table.height.where(is_radar)
    table["z"] = table.altitude - 1000  # above the antenna, as the radar's reader gives it
    table["height"] = table.height.mask(is_radar)
    xr.testing.assert_identical(analyse(ds, table, radius=IN_PRESSURE), expected)


def test_given_priors_under_an_infinite_entry_need_no_conversion():
    ds = on_pressure_levels().drop_vars("z")
    table = mixed().assign(h=list(np.random.default_rng(4).normal(size=(10, 5))))
    expected = analyse(ds, table.drop(columns=["pressure", "height"]), radius=3, prior="h")
    xr.testing.assert_allclose(analyse(ds, table, radius={"horizontal": 3, "pressure": np.inf}, prior="h"), expected)


def test_grids_whose_levels_have_different_units():
    ds = on_pressure_levels()
    ds["q"] = (("member", "plev", "y", "x"), ds.t.values)
    ds["plev"] = ("plev", 100 * PRESSURES, {"units": "Pa"})
    result = md.letkf(ds, mixed(), radius=IN_PRESSURE, update=["t", "q"])
    np.testing.assert_allclose(result.q, result.t, atol=1e-10)


def sampling(state, obs):
    return {"t": state.t}


def averaging(transitions, state):
    return {"t": transitions.t.mean()}


def test_run():
    ds = on_pressure_levels().mean("member", keep_attrs=True)
    run = partial(md.run, ds, sampling, averaging, radius=IN_PRESSURE)
    np.testing.assert_allclose(run(observations=mixed()).t, run(observations=with_pressures(mixed())).t, atol=1e-10)
    assert "converted to pressure, through the mean z" in repr(md.plan(ds, observations=mixed(), radius=IN_PRESSURE))


def test_an_operators_rows_with_heights_are_not_at_the_surface():
    ds, table = on_pressure_levels(), mixed()
    table.loc[table.height.notna(), "variable"] = "radar"
    observe = partial(md.observe, ds, radius=IN_PRESSURE, operator={"radar": lambda state: 2 * state.t})
    np.testing.assert_allclose(observe(table).prior_1, observe(with_pressures(table)).prior_1)


def test_a_surface_variable_stays_at_the_surface():
    ds, table = on_pressure_levels().drop_vars("z"), mixed()
    table.loc[table.height.notna(), "variable"] = "t2m"
    expected = analyse(ds, table.drop(columns="height"), radius=IN_PRESSURE)
    xr.testing.assert_identical(analyse(ds, table, radius=IN_PRESSURE), expected)


def test_a_row_above_the_top_is_dropped():
    table = mixed()
    table.loc[0, "height"] = 16000
    assert (md.observe(on_pressure_levels(), table, radius=IN_PRESSURE).rejected != "").tolist() == [True] + [False] * 9


def test_a_row_may_give_both():
    ds, table = on_pressure_levels(), mixed()
    table.loc[1, "pressure"] = 500
    expected = analyse(ds, table, radius=IN_PRESSURE)
    table.loc[1, "height"] = 5500
    xr.testing.assert_identical(analyse(ds, table, radius=IN_PRESSURE), expected)
    table.loc[1, "height"] = 120
    with pytest.raises(ValueError, match=r"height 120 in row 1.*contradict each other"):
        analyse(ds, table, radius=IN_PRESSURE)


def test_refusals():
    ds, table = on_pressure_levels(), mixed()
    refused = partial(analyse, radius=IN_PRESSURE)
    with pytest.raises(ValueError, match="does not give the height of its levels. Give ds its geopotential"):
        refused(ds.drop_vars("z"), table)
    with pytest.raises(ValueError, match="counts from the ground, but 'z' of ds from the sea"):
        refused(ds, table.rename(columns={"height": "height_agl"}))
    with pytest.raises(ValueError, match="either could be their vertical position"):
        refused(ds, table.assign(altitude=30.0))

    with pytest.raises(ValueError, match="counts from the ground, but 'level' of ds from the sea"):
        analyse(on_height_levels(), table.rename(columns={"height": "z_agl"}), radius=IN_HEIGHT)

    plateau = ds.assign(z=ds.z.copy(data=ds.z.values + 9.80665 * 2000))
    with pytest.raises(ValueError, match="as if it counted from the ground"):
        refused(plateau, table.assign(height=table.height / 10))
    above_ground = ds.assign(z=(DIMS, ds.z.values / 9.81, {"units": "m", "standard_name": "height"}))
    with pytest.raises(ValueError, match="counts from the sea, but 'z' of ds from the ground"):
        refused(above_ground, table.rename(columns={"height": "altitude"}))


def test_the_standard_ocean():
    assert depth_at(np.array(10000.0), np.array(30.0)) == pytest.approx(9712.653, abs=1e-3)  # UNESCO's check value
    assert pressure_at(np.array(9712.653), np.array(30.0)) == pytest.approx(10000, abs=1e-3)

    depths = ("depth", [5.0, 100, 500, 2000, 4000], {"units": "m"})
    values = np.random.default_rng(3).normal(size=(5, 5, 3, 3))
    ds = xr.Dataset(
        {"t": (("member", "depth", "lat", "lon"), values)}, {"depth": depths, "lat": [59, 60, 61], "lon": [0, 1, 2]}
    )
    row = {"lat": [60.0, 60], "lon": [1.0, 1], "value": 1.0, "error": 1.0}
    analyse = partial(md.letkf, ds, radius={"horizontal": "200 km", "depth": 1500})
    expected = analyse(row | {"depth": [300, float(depth_at(np.array(2000.0), np.array(60.0)))]})
    xr.testing.assert_allclose(analyse(row | {"depth": [300, np.nan], "pressure_dbar": [np.nan, 2000]}), expected)
    with pytest.raises(ValueError, match="declare the unit 'dbar'"):
        analyse(row | {"depth": [300, np.nan], "pressure": [np.nan, 2000]})


@pytest.mark.slow
@pytest.mark.parametrize("vertical", [{"pressure": "0.5 scale heights"}, {"height": "3 km"}])
def test_wrf(data, vertical):
    with xr.open_dataset(data / "wrf-katrina" / "wrfout_katrina.nc") as file:
        ds = file.isel(Time=0).load()
    interfaces = (ds.PH.values.astype(float) + ds.PHB.values) / 9.81
    heights = (interfaces[1:] + interfaces[:-1]) / 2
    pressures = ds.P.values.astype(float) + ds.PB.values

    at = (np.array([2, 5, 8, 11]), np.array([5, 20, 30, 44]), np.array([7, 25, 40, 43]))
    has_height = np.array([True, False, True, False])
    table = {
        "lat": ds.XLAT.values[at[1:]],
        "lon": ds.XLONG.values[at[1:]],
        "height": np.where(has_height, heights[at], np.nan),
        "pressure": np.where(has_height, np.nan, pressures[at]),
        "value": ds["T"].values[at],
    }
    rows = md.observe(ds, table, variable="T", error=1, radius={"horizontal": "60 km"} | vertical)
    np.testing.assert_allclose(rows.prior, rows.value, atol=1e-4)


def test_the_members_are_read_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr("mammoth_dask.conventions.levels._READ_BYTES", 1)
    ds = on_pressure_levels()
    reads = []

    def counted(block):
        reads[-1] += len(block)
        return block

    def scheduler(*args, **keywords):
        reads.append(0)
        return dask.get(*args, **keywords)

    lazy = ds.assign(z=ds.z.copy(data=ds.z.chunk(member=2).data.map_blocks(counted, meta=np.empty((0,) * 4))))
    with dask.config.set(scheduler=scheduler):
        result = analyse(lazy, mixed(), radius=IN_PRESSURE)
    assert [each for each in reads if each] == [2, 2, 1]
    xr.testing.assert_identical(result.t, analyse(ds, mixed(), radius=IN_PRESSURE).t)
