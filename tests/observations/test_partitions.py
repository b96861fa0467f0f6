"""A lazy table gives the bits, warnings and errors of the same table in memory, and the caller never holds it."""

import warnings
from functools import partial
from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import mammoth_dask as md
from mammoth_dask.observations import examples
from tests.runtime.conftest import LOCAL

BLOCKS = {"y": 8, "x": 10}
OI = partial(md.optimal_interpolation, length_scale=2, background_error=1)


@pytest.fixture(autouse=True)
def _small_batches():
    with dask.config.set({"mammoth.rows-per-task": 70}):
        yield


def ensemble():
    """Float32 members on a staggered grid, with land."""
    rng = np.random.default_rng(0)
    t, u = 280 + rng.normal(size=(6, 24, 30)), rng.normal(size=(6, 24, 31))
    t[:, :4, :5] = np.nan
    variables = {"t": (("member", "y", "x"), t, {"units": "K"}), "u": (("member", "y", "x_stag"), u, {"units": "m/s"})}
    coordinates = {"y": np.arange(24.0), "x": np.arange(30.0), "x_stag": np.arange(31.0) - 0.5}
    return xr.Dataset(variables, coordinates).astype("float32")


def table(count=300):
    """Only late rows observe u or lack an error, so no early partition knows of them."""
    rng = np.random.default_rng(1)
    y, x = rng.uniform(-0.7, [[24], [30]], (2, count))
    is_u = (np.arange(count) > 0.7 * count) & (rng.random(count) < 0.6)
    frame = pd.DataFrame({"y": y, "x": x, "value": np.where(is_u, 0, 7) + rng.normal(size=count), "error": 0.8})
    frame = frame.assign(
        variable=np.where(is_u, "u", "t"), units=np.where(is_u, "knots", "degC"), station=y.astype(str)
    )
    frame.loc[[3, 150], "value"], frame.loc[count - 2, "error"], frame.loc[77, "x"] = np.nan, np.nan, np.nan
    frame.loc[90, "y"], frame.loc[120, "value"] = 500, 19
    return frame


def lazily(frame, cuts=(0.1, 0.1, 0.35, 0.6, 0.62)):
    """In uneven partitions, of which one is empty."""
    edges = [0, *(int(cut * len(frame)) for cut in cuts), len(frame)]
    return dd.from_delayed([dask.delayed(frame.iloc[a:b]) for a, b in pairwise(edges)], meta=frame.iloc[:0])


def outcome(call, observations):
    with warnings.catch_warnings(record=True) as caught, md.monitor(progress=False) as report:
        warnings.simplefilter("always")
        result = call(observations).compute()
    return result, {str(each.message) for each in caught}, report.dropped


def assert_same(call, frame, lazy=None):
    (expected, *said), (result, *lazily_said) = (
        outcome(call, frame),
        outcome(call, lazily(frame) if lazy is None else lazy),
    )
    xr.testing.assert_identical(result, expected)
    assert lazily_said == said
    return expected, said[0]


@md.batched
def each_point(state, obs, reach):
    return {"step": np.repeat(obs.value, np.diff(reach.starts)) / (1 + reach.distance)}


def in_order(transitions, state):
    return {"t": state.t + (transitions.step * 0.9 ** np.arange(len(transitions.step))).sum()}


def by_station(transitions, state):
    return np.array([0.5 + len(name) % 2 for name in transitions.station]) / (1 + transitions.distance)


CALLS = {
    "letkf": lambda ds, t: md.letkf(ds, t, radius=3, blocks=BLOCKS, outlier=4, outputs=["count"]),
    "ensrf": lambda ds, t: md.ensrf(ds, t, radius=3, blocks=BLOCKS),
    "systems": lambda ds, t: md.letkf(ds, t, radius=3, update={"u": "u", "t": ["t", "u"]}, outputs=["count"]),
    "taper": lambda ds, t: md.ensrf(ds[["t"]], t[t.variable == "t"], radius=1.5, taper=by_station),
    "passes": lambda ds, t: md.cressman(ds.mean("member", keep_attrs=True), t, radius=[4, 2], blocks=BLOCKS),
    "new variables": lambda ds, t: md.barnes(ds[["y", "x"]], t, radius=3, length_scale=1),
    "buddy": lambda ds, t: OI(ds.isel(member=0, drop=True), t, radius=4, buddy=3, blocks=BLOCKS),
    "reach": lambda ds, t: md.run(ds[["t"]], each_point, in_order, radius=2, observations=t, blocks=BLOCKS),
}


@pytest.mark.parametrize("name", CALLS)
def test_each_method_gives_the_same_bits_warnings_and_counts(name):
    ds = ensemble()
    result, said = assert_same(partial(CALLS[name], ds), table())
    assert not result.t.equals(ds.t)
    assert any("NaN or masked" in message for message in said)


def test_what_the_whole_table_decides_holds_in_a_batch_that_would_decide_otherwise():
    """Most depths count up from the surface, but not in the last partition. Each day lies in a partition of its own."""
    days = pd.date_range("2024-01-01 12:00", periods=3)
    ds = xr.Dataset({"t": (("time", "depth", "x"), np.zeros((3, 4, 9)))}, {"time": days, "depth": [0.0, 10, 20, 30]})
    ds.depth.attrs = {"units": "m", "positive": "down", "standard_name": "depth"}
    rng, rows = np.random.default_rng(0), np.arange(350)
    frame = pd.DataFrame(
        {"x": rng.uniform(0, 8, 350), "depth": rng.uniform(0, 30, 350) * np.where(rows < 210, -1, 0.01)}
    )
    frame = frame.assign(value=rng.normal(size=350), time=pd.Timestamp("2023-12-31") + pd.to_timedelta(rows // 70, "D"))
    call = lambda observations: md.cressman(ds, observations, radius={"x": 2, "depth": 12})
    result, _ = assert_same(call, frame, lazily(frame, (0.2, 0.4, 0.6, 0.8)))
    frame.attrs = {"positive": {"depth": "up"}}
    xr.testing.assert_identical(result, outcome(call, frame)[0])
    assert result.t.isel(time=0).any()


def test_a_table_is_refused_for_all_of_its_rows_and_never_for_one_batch():
    ds, stations = ensemble().assign_coords(time=pd.Timestamp("2024-01-02")), table()[4:64]
    call = lambda observations: md.letkf(ds, observations, radius=3)
    window = pd.concat([stations.assign(date=f"2024-01-0{each}") for each in ("1 18:30", "2 05:30")], ignore_index=True)
    assert_same(call, window, lazily(window, (0.5,)))

    days = pd.concat([stations.assign(date=f"2024-01-0{day}") for day in (1, 2, 3)], ignore_index=True)
    profiles = pd.concat([stations.assign(z=level) for level in (1.0, 2, 3)], ignore_index=True)
    for frame, message in ((days, "span 2 days"), (profiles, "several levels")):
        said = []
        for each in (frame, lazily(frame, (1 / 3, 2 / 3))):
            with pytest.raises(ValueError, match=message) as caught:
                call(each)
            said.append(str(caught.value))
        assert said[0] == said[1]
        pd.testing.assert_frame_equal(
            md.thin(lazily(frame, (1 / 3, 2 / 3)), 99).compute().reset_index(drop=True).astype({"value": float}),
            md.thin(frame, 99),
            check_dtype=False,
        )


def test_rows_between_levels_with_radii_of_their_own():
    ds = ensemble()[["t"]].expand_dims(depth=[0.0, 10, 30], axis=1)
    ds["t"] = (ds.t - ds.depth.astype("float32")).assign_attrs(units="K")
    frame = table().query("variable == 't'").dropna()
    frame = frame.assign(depth=frame.x, radius=1 + frame.y.abs() % 2)
    blocks = BLOCKS | {"depth": 1}
    for radius in (3, {"horizontal": 3, "depth": 15}):
        assert_same(partial(md.letkf, ds, radius=radius, blocks=blocks, outlier=99), frame)


@pytest.mark.parametrize(("column", "labels"), [("system", list("abc")), ("monitored", [False, True])])
def test_every_kind_of_row_has_an_example(column, labels):
    frame = pd.DataFrame({"x": 0.0, column: np.repeat(labels, 50)})
    assert examples.survey(frame).examples[column].tolist() == labels


def test_a_trajectory_with_surface_rows_on_members_own_levels():
    rng, times = np.random.default_rng(0), pd.date_range("2024-01-01", periods=5, freq="h")
    dims, pressure = ("member", "time", "level", "y", "x"), np.array([1000.0, 850, 700])[:, None, None]
    variables = {
        "t": (dims, rng.normal(size=(5, 5, 3, 6, 7))),
        "t2": (dims[:2] + dims[3:], rng.normal(size=(5, 5, 6, 7))),
    }
    ds = xr.Dataset(
        variables | {"p": (dims, pressure + rng.normal(size=(5, 5, 3, 6, 7)), {"units": "hPa"})}, {"time": times}
    )
    y, x, p, minutes = rng.uniform([[0], [0], [710], [70]], [[5], [6], [990], [300]], (4, 200))
    frame = pd.DataFrame({"y": y, "x": x, "p": p, "value": rng.normal(size=200), "variable": "t"})
    frame["time"] = times[0] + pd.to_timedelta(minutes, "min")
    frame.loc[180:, ["p", "variable"]] = np.nan, "t2"
    keywords = {"radius": {"y": 2, "x": 2, "p": 200}, "error": 1, "at": times[2], "update": ["t", "t2"]}
    result, _ = assert_same(lambda t: md.letkf(ds, t, blocks={"y": 3}, **keywords), frame)
    assert not result.t2.equals(ds.t2.isel(time=2))


@pytest.mark.filterwarnings("ignore:dropped")
@pytest.mark.parametrize("keywords", [{"outlier": 3}, {"background_error": 1, "length_scale": 2, "buddy": 3}])
def test_observe_is_lazy_and_its_table_serves_a_method(keywords):
    ds, frame = ensemble(), table().set_axis(np.arange(300) * 7 % 301)
    ds = ds.isel(member=0, drop=True) if "buddy" in keywords else ds
    expected, lazy = (md.observe(ds, each, radius=4, blocks=BLOCKS, **keywords) for each in (frame, lazily(frame)))
    assert isinstance(lazy, dd.DataFrame)
    assert lazy.dtypes.to_dict() == expected.dtypes.to_dict()
    pd.testing.assert_frame_equal(lazy.compute(), expected, check_exact=True)
    assert {"buddy", "outlier"} & set(expected.rejected)
    method = md.optimal_interpolation if "buddy" in keywords else md.letkf
    assert_same(lambda t: method(ds, t, radius=4, prior="prior", **keywords), expected, lazy)


@pytest.mark.parametrize("average", [False, True])
def test_thin_is_lazy_and_keeps_the_same_rows(average):
    frame = table().assign(profile=list(np.arange(600.0).reshape(300, 2)))
    with dask.config.set({"dataframe.convert-string": False}):
        expected, lazy = (md.thin(each, 4, average=average) for each in (frame, lazily(frame)))
    assert isinstance(lazy, dd.DataFrame)
    pd.testing.assert_frame_equal(lazy.compute().reset_index(drop=True), expected, check_exact=True)
    assert_same(lambda t: md.letkf(ensemble(), md.thin(t, 6), radius=3), expected, lazy)


def test_partitions_in_other_units_and_types_are_converted(tmp_path):
    frame = table().query("variable == 't'").dropna()[["y", "x", "value"]]
    cold, warm = frame[:100].assign(x=frame.x[:100].round().astype(int)), frame[100:].assign(value=frame.value + 273.15)
    for number, (part, unit) in enumerate([(cold, "degC"), (warm, "K")]):
        part.rename(columns={"value": f"value [{unit}]"}).to_parquet(tmp_path / f"part-{number}.parquet", index=False)
    whole = pd.concat([md.read_observations(tmp_path / f"part-{number}.parquet") for number in range(2)])
    assert_same(lambda t: md.letkf(ensemble(), t, variable="t", error=1, radius=3), whole, tmp_path)
    cold.attrs, warm.attrs = {"units": {"value": "degC"}}, {"units": {"value": "K"}}
    with pytest.raises(ValueError, match="different units for the column 'value'"):
        md.plan(
            ensemble(), radius=3, observations=dd.from_map(lambda n: [cold, warm][n], [0, 1], enforce_metadata=False)
        )


@pytest.mark.filterwarnings("ignore:dropped")
@pytest.mark.parametrize(("row", "column", "value"), [(201, "error", -1), (5, "variable", "w"), (260, "radius", 9)])
def test_a_bad_row_is_refused_by_its_number_in_the_whole_table(row, column, value):
    frame, said = table(), []
    frame.loc[row, column] = value
    for each in (frame, lazily(frame)):
        with pytest.raises(ValueError) as caught:
            md.letkf(ensemble(), each, radius=3)
        said.append(str(caught.value))
    assert said[0] == said[1]


def test_rows_that_contradict_each_other_are_refused_across_partitions():
    frame = table().query("variable == 't'").dropna().assign(error=1e-9).reset_index(drop=True)
    frame.loc[len(frame) - 1, ["y", "x"]] = frame.loc[0, ["y", "x"]]
    with pytest.raises(ValueError, match="in row 0 and 1 more.*contradict"):
        md.ensrf(ensemble(), lazily(frame), radius=3)


@pytest.mark.filterwarnings("ignore:dropped")
def test_a_table_that_changes_after_the_call_is_refused():
    frame = table()
    noisy = lazily(frame).map_partitions(lambda part: part.assign(value=part.value + np.random.default_rng().random()))
    with pytest.raises(ValueError, match="gave other rows"):
        md.letkf(ensemble(), noisy, radius=3).compute()


def test_an_empty_table_changes_nothing():
    ds, empty = ensemble(), lazily(table()[:0])
    xr.testing.assert_identical(md.letkf(ds, empty, radius=3).compute(), ds)
    assert not len(md.observe(ds, empty, radius=3))
    assert not len(md.thin(empty, 2))


def test_example_rows_are_few_whatever_the_size():
    assert len(examples.survey(table(50_000)).examples) < 30


@pytest.mark.filterwarnings("ignore:dropped")
@pytest.mark.slow
def test_on_a_cluster_only_workers_read_rows_and_a_serial_step_must_fit(monkeypatch):
    def on_a_worker(part):
        from distributed import get_worker

        return part if not len(part) or get_worker() else None

    ds, frame = ensemble().chunk(BLOCKS), table()
    expected = md.letkf(ds, md.thin(frame, 0.5), radius=3).compute()
    with (
        LocalCluster(n_workers=2, processes=False, **LOCAL) as cluster,
        Client(cluster) as client,
    ):
        lazy = lazily(frame).map_partitions(on_a_worker, meta=frame[:0])
        xr.testing.assert_identical(md.letkf(ds, md.thin(lazy, 0.5), radius=3).compute(), expected)
        assert "which a worker can hold" in repr(md.plan(ds, radius=3, observations=lazy))
        for worker in client.cluster.scheduler.workers.values():
            monkeypatch.setattr(worker, "memory_limit", 90_000)
        keywords = {"radius": 1, "blocks": {"y": 2, "x": 3}}
        assert "they would be refused" in repr(md.plan(ds, observations=lazy, **keywords))
        with pytest.raises(ValueError, match="holds all 296 observations in one task"):
            md.ensrf(ds, lazy, **keywords)
