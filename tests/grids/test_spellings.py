"""One problem with times, levels, land and bad values, written in many ways, gives one answer or an error."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md

RNG = np.random.default_rng(0)
TIMES = pd.date_range("2021-03-01 06:00", periods=3, freq="12h")
LAT, LON, DEPTH = np.arange(40.0, 45), np.arange(-3.0, 3), np.array([2.0, 10, 30, 70])
IS_WET = DEPTH[:, None, None] < RNG.uniform(-30, 200, (5, 6))
SALT = 35 + 0.02 * DEPTH[:, None, None] + 0.2 * RNG.normal(size=(5, 3, 4, 5, 6))
ROWS = pd.DataFrame(
    {
        "lat": RNG.uniform(40, 44, 40),
        "lon": RNG.uniform(-3, 2, 40),
        "depth": RNG.uniform(2, 70, 40),
        "time": TIMES[RNG.integers(0, 3, 40)] + pd.to_timedelta(RNG.integers(-5, 6, 40), "h"),
    }
)
ROWS = ROWS.assign(value=35 + 0.02 * ROWS.depth + 0.2 * RNG.normal(size=40), error=0.2)
SEEDS = range(60)


def state(pick):
    dims = "member", pick("time", "time_counter", "t0"), pick("depth", "deptht", "lev", "k"), "lat", "lon"
    land = pick(np.nan, np.nan, 0.0)
    attrs = {"standard_name": "sea_water_salinity"}
    ds = xr.Dataset({"salt": (dims, np.where(IS_WET, SALT, land), attrs)}, {dims[1]: TIMES, "lat": LAT, "lon": LON})
    way, sign = pick(("down", 1), ("up", -1))
    ds.coords[pick(dims[2], "z")] = dims[2], sign * DEPTH, {"units": "m", "positive": way}
    if pick(False, True):
        ds["tmask"] = dims[2:], IS_WET.astype("int8"), {"standard_name": "sea_binary_mask"}
    return ds


def with_times(table, pick):
    times = pd.DatetimeIndex(table.pop("time"))
    name = pick("time", "date", "JULD", "when")
    return pick(
        lambda: table.assign(**{name: times}),
        lambda: table.assign(**{name: times.strftime("%Y-%m-%dT%H:%MZ")}),
        lambda: table.assign(**{name: times.strftime("%d/%m/%Y %H:%M")}),
        lambda: table.assign(**{name: times.strftime("%Y%m%d%H").astype(int)}),
        lambda: table.set_index(times.rename(None)),
        lambda: table.set_index(times.rename(name).tz_localize("UTC").tz_convert("America/Lima")),
        lambda: table.assign(date=times.normalize(), hour=times.hour),
        lambda: table.assign(date=times.strftime("%Y-%m-%d"), time=times.strftime("%H:%M")),
        lambda: table.assign(YYYY=times.year, MM=times.month, DD=times.day, hh=times.hour),
    )()


def observations(pick):
    table = ROWS
    fill = pick(None, None, np.nan, -999.0, 9.96921e36)
    if fill is not None:
        table = pd.concat([ROWS[:20], ROWS[5:8].assign(value=fill), ROWS[20:]], ignore_index=True)

    north, east = pick(("lat", "lon"), ("Latitude", "lng"), ("float_lat", "float_lon"))
    depth, scale = pick(
        ("depth", 1), ("DEPH", 1), ("z", -1), ("z", 1), ("depth_km", 1e-3), ("sensor_depth", 1), ("d", 1)
    )
    table = table.assign(depth=table.depth * scale).rename(columns={"lat": north, "lon": east, "depth": depth})
    return with_times(table, pick)


def increments(method, rng=None):
    """Return them from the problem as it is, or as a random generator spells it. Only dropped rows may be warned of."""

    def pick(*choices):
        return choices[rng.integers(len(choices))] if rng else choices[0]

    ds, table = state(pick), observations(pick)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "dropped")
        result = method(ds, table, radius="200 km", variable="salt").compute()
    return np.nan_to_num(result.salt.values - ds.salt.values)


@pytest.mark.parametrize("method", [md.letkf, md.cressman])
def test_every_spelling_gives_the_one_answer_or_an_error(method):
    expected = increments(method)
    assert (expected != 0).mean() > 0.3

    answered = 0
    for seed in SEEDS:
        try:
            found = increments(method, np.random.default_rng(seed))
        except ValueError:
            continue
        np.testing.assert_allclose(found, expected, atol=1e-9, err_msg=f"seed {seed}")
        answered += 1
    assert answered > len(SEEDS) / 2
