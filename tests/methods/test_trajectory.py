"""`at=`: the four-dimensional filters and the smoother."""

from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests.methods.cases import both, model
from tests.methods.test_models import Held

TIMES = pd.date_range("2020-01-01", periods=5, freq="3h")


@both
@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_with_a_linear_model_it_is_the_kalman_smoother(method, calendar):
    rng, size = np.random.default_rng(0), 6
    step, start = np.eye(size) + 0.3 * rng.normal(size=(size, size)), rng.normal(size=(size, 12))
    powers = [np.linalg.matrix_power(step, n) for n in range(5)]
    hours = xr.date_range("2020-01-01", periods=13, freq="h", calendar=calendar)
    ds = xr.Dataset({"u": (("time", "x", "member"), [each @ start for each in powers])}, {"time": hours[::3]})
    when, where, values = rng.integers(0, 12, 9), rng.integers(0, size, 9), rng.normal(size=9)
    h = np.array([(1 - t % 3 / 3) * powers[t // 3][x] + t % 3 / 3 * powers[t // 3 + 1][x] for t, x in zip(when, where)])
    prior = np.cov(start)
    gain = prior @ h.T @ np.linalg.inv(h @ prior @ h.T + 0.25 * np.eye(9))
    mean, covariance = start.mean(1) + gain @ (values - h @ start.mean(1)), prior - gain @ h @ prior

    call = partial(
        method, ds, {"time": hours.values[when], "x": where, "value": values}, error=0.5, radius=99, taper="box"
    )
    smoothed = call(at=hours[[0, 6, 12]], blocks={"time": 1, "x": 4}).u.compute()
    for members, power in zip(smoothed.values, powers[::2]):
        np.testing.assert_allclose(members.mean(1), power @ mean, atol=1e-10)
        np.testing.assert_allclose(np.cov(members), power @ covariance @ power.T, atol=1e-10)
    xr.testing.assert_allclose(call(at="2020-01-01 06:00").u, smoothed.isel(time=1))


def trajectory():
    ds, table = model()
    ds = xr.concat([ds + number for number in range(5)], "time").assign_coords(time=TIMES)
    return ds, table.assign(time=TIMES[1] + pd.to_timedelta(np.linspace(0, 180, len(table)).round(), "min"))


@pytest.mark.parametrize(
    "method",
    [
        md.letkf,
        partial(md.letkf, stride=2),
        md.ensrf,
        md.cressman,
        partial(md.optimal_interpolation, length_scale=2, background_error=1),
    ],
)
@pytest.mark.parametrize("at", [TIMES[3], [TIMES[0], TIMES[3]]])
def test_it_equals_giving_the_priors_and_reads_only_the_times_it_needs(method, at):
    ds, table = trajectory()
    keywords, read = {"radius": {"horizontal": 4, "level": 2}}, set()

    def noting(chunk, block_id=None):
        read.add(block_id[0])
        return chunk

    lazy = ds.chunk(time=1, x=5)
    lazy["t"] = lazy.t.dims, lazy.t.data.map_blocks(noting, meta=lazy.t.data._meta)
    result = method(lazy, table, at=at, **keywords).compute()
    assert read == {1, 2, 3, *([0] if isinstance(at, list) else [])}
    xr.testing.assert_identical(result, method(ds, table, at=at, **keywords, blocks={"y": 5, "level": 4}))
    assert result.sizes == ds.sel(time=at).sizes
    shifted = table.assign(value=table.value - (table.time - TIMES[3]) / pd.Timedelta("3h")).drop(columns="time")
    xr.testing.assert_allclose(
        result.sel(time=TIMES[3]) if isinstance(at, list) else result,
        method(ds.sel(time=TIMES[3]), shifted, **keywords),
        atol=1e-4,
    )


def test_a_trajectory_streams():
    field = da.random.default_rng(0).standard_normal((5, 8, 160, 160), chunks=(1, -1, 16, 16))
    ds, rng = xr.Dataset({"t": (("time", "member", "y", "x"), field)}, {"time": TIMES}), np.random.default_rng(0)
    table = dict(
        zip("yx", rng.uniform(0, 159, (2, 900))),
        value=0,
        error=1,
        time=TIMES[0] + pd.to_timedelta(rng.uniform(0, 12, 900), "h"),
    )
    with Held() as held:
        md.letkf(ds, table, radius=4, at=TIMES[2], blocks={"y": 16, "x": 16}).std().compute(scheduler="sync")
    assert 0 < held.peak < ds.nbytes / 4


def test_rows_outside_the_trajectory_are_counted():
    ds, table = trajectory()
    table.loc[:2, "time"] = TIMES[-1] + pd.Timedelta("1min")
    seen = md.observe(ds, table, radius={"horizontal": 4, "level": 2}, at=TIMES[0])
    assert seen.rejected[:3].tolist() == ["outside the trajectory"] * 3


@pytest.mark.parametrize(
    ("at", "message"),
    [
        ("2020-01-02", "outside the trajectory"),
        ("2020-01-01 01:00", "between the labels"),
        ("soon", "cannot be read"),
        ([], "no time"),
    ],
)
def test_mistakes(at, message):
    with pytest.raises(ValueError, match=message):
        md.letkf(*trajectory(), radius={"horizontal": 4, "level": 2}, at=at)
