"""`run` against brute force, and its promise of one answer."""

import queue

import dask
import numba
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests import oracle
from tests.oracle import nudge_aggregate, nudge_trigger

pytestmark = pytest.mark.filterwarnings("ignore:dropped|every observation")


def nudge(ds, table, **keywords):
    return md.run(ds, nudge_trigger, nudge_aggregate, observations=table, **keywords)


def random_chunks(rng, size):
    cuts = np.flatnonzero(rng.random(size - 1) < 0.3) + 1
    return tuple(np.diff([0, *cuts, size]).tolist())


def random_case(seed):
    rng = np.random.default_rng(seed)
    names = ["z", "y", "x"][rng.integers(3) :]
    axes = {
        n: np.cumsum(rng.uniform(0.3, 1.7, rng.integers(1, 40 // len(names)) + 1))[:: rng.choice([1, -1])]
        for n in names
    }
    periods = {n: np.ptp(points) + 1 for n, points in axes.items() if rng.random() < 0.3}
    field = rng.normal(size=[len(points) for points in axes.values()])
    field[rng.random(field.shape) < 0.1] = np.nan
    count = rng.integers(1, 60)
    table = {n: rng.uniform(points.min() - 1, points.max() + 1, count) for n, points in axes.items()}
    table["value"] = np.where(rng.random(count) < 0.1, np.nan, rng.normal(size=count))
    radius = {n: rng.choice([0.4, 2, 3.3, 30]) for n in names}
    first = radius[names[0]]
    if rng.random() < 0.4:
        table["radius"] = rng.uniform(0.2, 1, count) * first
    distances = oracle.euclidean(axes, table, periods, {n: first / each for n, each in radius.items()})
    innovations = table["value"] - oracle.linear(field, axes, table, periods)
    expected = oracle.ordered_nudge(field, distances, table.get("radius", first), innovations)
    return rng, xr.Dataset({"t": (names, field)}, axes), table, {"radius": radius, "periodic": periods}, expected


@pytest.mark.parametrize("seed", range(60))
def test_random_grids_equal_brute_force_for_any_chunks_and_blocks(seed):
    rng, ds, table, keywords, expected = random_case(seed)
    whole = nudge(ds, table, blocks=dict(ds.sizes), **keywords).compute(scheduler="sync")
    np.testing.assert_allclose(whole.t, expected, atol=1e-11)
    chunked = ds.chunk({dim: random_chunks(rng, size) for dim, size in ds.sizes.items()})
    blocks = {dim: int(rng.integers(max(size // 5, 1), size + 1)) for dim, size in ds.sizes.items()}
    order = rng.choice(["wavefront", "scan", "max_outdegree", "random"])
    xr.testing.assert_identical(nudge(chunked, table, blocks=blocks, order=order, **keywords).compute(), whole)
    xr.testing.assert_identical(nudge(chunked, table, **keywords).compute(), whole)


def reach_trigger(state, obs, reach):
    return {"innovation": obs.value - state.t + 0 * reach.distance}


@pytest.mark.parametrize("seed", range(100, 125))
def test_per_point_transitions_equal_brute_force(seed):
    rng, ds, table, keywords, expected = random_case(seed)
    blocks = {dim: int(rng.integers(max(size // 4, 1), size + 1)) for dim, size in ds.sizes.items()}
    result = md.run(ds, reach_trigger, nudge_aggregate, observations=table, blocks=blocks, **keywords)
    np.testing.assert_allclose(result.t, expected, atol=1e-11)


def test_reach_lists_points_in_the_grids_order_whatever_the_blocks():
    def trigger(state, obs, reach):
        return {"turn": np.arange(len(reach.distance)), "x": reach.offset.x, "y": reach.offset["y"]}

    def aggregate(transitions, state):
        return {name: transitions[name][0] for name in ("turn",)} | {"dx": transitions.x[0], "dy": transitions.y[0]}

    ds = xr.Dataset({name: (("y", "x"), np.full((3, 8), np.nan)) for name in ("turn", "dx", "dy")})
    table, keywords = {"x": [0], "y": [1]}, {"radius": 1, "periodic": {"x": 8}, "blocks": {"x": 1, "y": 2}}
    result = md.run(ds, trigger, aggregate, observations=table, **keywords).compute()
    covered = result.turn.notnull().values
    assert result.turn.values[covered].tolist() == [0, 1, 2, 3, 4]
    assert result.dx.values[covered].tolist() == [0, 0, 1, -1, 0]
    assert result.dy.values[covered].tolist() == [-1, 0, 0, 0, 1]


@md.batched
def batched_aggregate(transitions, state):
    first, counts = transitions.starts[:-1], np.diff(transitions.starts)
    turn = np.arange(counts.sum()) - np.repeat(first, counts) + 1
    weights = (1.5 - transitions.scaled_distance**2) * turn
    return {"t": state.t + np.add.reduceat(weights * transitions.innovation, first) / np.add.reduceat(weights, first)}


@pytest.mark.parametrize(
    "functions",
    [
        (numba.njit(nudge_trigger), numba.njit(nudge_aggregate)),
        (numba.njit(reach_trigger), numba.njit(nudge_aggregate)),
        (md.batched(nudge_trigger), batched_aggregate),
        (
            md.batched(lambda s, o, reach: {"innovation": np.repeat(o.value - s.t, np.diff(reach.starts))}),
            batched_aggregate,
        ),
    ],
)
@pytest.mark.slow
def test_the_three_speeds_agree(functions):
    for seed in range(8):
        _, ds, table, keywords, expected = random_case(seed)
        np.testing.assert_allclose(md.run(ds, *functions, observations=table, **keywords).t, expected, atol=1e-11)


@pytest.mark.parametrize(("size", "chunk", "radius"), [(11, 5, 2), (12, 1, 3), (7, 2, 100)])
@pytest.mark.parametrize("periodic", [False, True])
def test_small_chunks_and_large_radii_reach_each_point_once(size, chunk, radius, periodic):
    ds = xr.Dataset({"t": ("x", np.zeros(size))}).chunk(x=chunk)
    table, periods = {"x": np.arange(0, size - 0.5, 0.5)}, {"x": size} if periodic else None
    result = md.run(
        ds,
        lambda s, o: {},
        lambda t, s: {"t": len(t.distance)},
        radius=radius,
        observations=table,
        periodic=periods,
        blocks={"x": chunk},
    )
    np.testing.assert_array_equal(result.t, (oracle.euclidean({"x": np.arange(size)}, table, periods) <= radius).sum(1))


@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_sums_are_taken_in_input_order(size):
    ds = xr.Dataset({"t": ("x", np.zeros(8))})
    table = {"x": [5.5, 2.0, 4.0, 2.0], "value": [1e16, 1.0, -1e16, 3.0]}
    functions = lambda s, o: {"v": o.value}, lambda t, s: {"t": np.cumsum(t.v)[-1]}
    assert md.run(ds, *functions, radius=8, observations=table, blocks={"x": size}).t.values.tolist() == [3.0] * 8


def test_a_hot_spot_one_observation_and_none():
    rng = np.random.default_rng(0)
    axes = {"y": np.arange(30.0), "x": np.arange(30.0)}
    ds = xr.Dataset({"t": (("y", "x"), rng.normal(size=(30, 30)))})
    table = pd.DataFrame(
        {name: np.r_[rng.uniform(0, 29, 20), rng.uniform(11, 19, 380)] for name in ("y", "x", "value")}
    )
    for rows in (table, table[:1], table[:0]):
        innovations = rows.value.values - oracle.linear(ds.t.values, axes, rows)
        expected = oracle.ordered_nudge(ds.t.values, oracle.euclidean(axes, rows), 3, innovations)
        np.testing.assert_allclose(nudge(ds, rows, radius=3, blocks={"x": 10, "y": 10}).t, expected, atol=1e-12)
    xr.testing.assert_identical(nudge(ds, pd.DataFrame(), radius=3).compute(), ds)


def test_the_result_is_like_the_input_which_is_left_alone():
    ds = xr.Dataset(
        {
            "t": (("x", "y"), np.zeros((4, 3), np.float32), {"units": "K"}),
            "mask": (("y", "x"), np.ones((3, 4), np.int8)),
            "label": ("x", list("abcd")),
            "profile": ("level", [1.0, 2.0]),
        },
        {"x": [0, 10, 20, 30], "y": [0, 10, 20], "time": np.datetime64("2020-01-01", "ns")},
        {"title": "a state"},
    )
    original = ds.copy(deep=True)
    result = nudge(ds, {"x": [10], "y": [10], "value": [2]}, radius=5)
    xr.testing.assert_identical(ds, original)
    ds.t[:] = 99  # after the call, before computing
    original.t[1, 1] = 2
    xr.testing.assert_identical(result.compute(), original)
    assert {name: each.dtype for name, each in result.compute().items()} == {k: v.dtype for k, v in ds.items()}
    xr.testing.assert_identical(nudge(original.t, {"x": [10], "y": [10], "value": [2]}, radius=5).compute(), original.t)


def test_the_call_reads_observations_but_no_state():
    reads = []
    obs = np.full((8, 8), np.nan)
    obs[2, 5] = 4
    lazy = dask.array.zeros((8, 8), chunks=4).map_blocks(lambda block: reads.append(1) or block, meta=np.empty((0, 0)))
    ds = xr.Dataset({"t": (("y", "x"), lazy), "obs": (("y", "x"), dask.array.from_array(obs, 3))})
    result = md.run(ds, nudge_trigger, nudge_aggregate, radius=1)
    assert not reads
    assert result.t.sum() == 20
    assert reads
    xr.testing.assert_identical(result.obs, ds.obs)


def test_layers_and_ride_along_dimensions():
    ds = xr.Dataset(
        {"t": (("member", "z", "x", "band"), np.zeros((2, 3, 5, 4))), "ground": ("x", np.arange(5.0))},
        {"z": [100, 200, 400], "band": [1, 2, 3, 4]},
    )
    table = {"x": [1, 3, 3, 3], "z": [160, 499, 501, 49], "member": [0] * 4, "value": [1.0, 2.0, 3.0, 4.0]}

    def trigger(state, obs):
        assert state.t.shape == (2, 4)
        return {"value": obs.value + state.t}

    with md.monitor(progress=False) as report:
        aggregate = lambda t, s: {"t": t.value[0] * s.band + s.ground + s.z}
        result = md.run(ds, trigger, aggregate, radius=0.5, observations=table).compute()
    expected = np.zeros((2, 3, 5, 4))
    expected[:, 1, 1], expected[:, 2, 3] = 201 + np.arange(1, 5), 403 + 2 * np.arange(1, 5)
    np.testing.assert_array_equal(result.t, expected)
    assert (report.used, report.dropped) == (2, {"outside the layers": 2})
    plan = md.plan(ds, radius=0.5, observations=table)
    assert (plan.spatial, plan.layers, plan.ride_along) == (("x",), ("z",), ("member", "band"))


def test_only_observations_that_cover_a_point_trigger_and_nan_is_counted():
    ds = xr.Dataset({"t": ("x", [0.0, np.nan, 0.0])})
    table, seen = {"x": [0.0, 0.5, -0.2, 9.0, 1.0, 2.0], "value": [1.0] * 6}, queue.SimpleQueue()

    def trigger(state, obs):
        seen.put(obs.x)
        return None if obs.x == 2 else {"innovation": obs.value - state.t}

    with md.monitor(progress=False) as report:
        result = md.run(ds, trigger, nudge_aggregate, radius=0.25, observations=table).compute()
    assert [seen.get() for _ in range(seen.qsize())] == [0, -0.2, 1, 2]
    assert report.dropped == {"out of reach": 2, "NaN in transition": 2, "no transition": 1}
    np.testing.assert_array_equal(result.t, [1, np.nan, 0])
    assert nudge(ds, table, radius=0.25, skipna=False).t[0].isnull()


def test_a_one_dimensional_grid_sees_its_scalar_and_ride_along_coordinates():
    ds = xr.Dataset({"t": (("band", "x"), np.zeros((2, 3)))}, {"level": 5, "band": [1.0, 2.0]})
    result = md.run(ds, lambda s, o: {}, lambda t, s: {"t": s.level * s.band}, radius=9, observations={"x": [1]})
    assert result.t.values.tolist() == [[5] * 3, [10] * 3]


def test_nearest_sampling():
    ds = xr.Dataset({"t": ("x", [0.0, 10.0, 20.0])})
    functions = lambda s, o: {"t": s.t}, lambda t, s: {"t": t.t[0]}
    assert md.run(ds, *functions, radius=9, observations={"x": [1.6]}, sample="nearest", blocks={"x": 1}).t[0] == 20


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"radius": 0}, ValueError, "radius=0 must be positive"),
        ({"radius": -2}, ValueError, "radius=-2 must be positive"),
        ({"radius": np.nan}, ValueError, "radius=nan must be positive"),
        ({"radius": None}, TypeError, "radius=None is no distance"),
        ({"radius": "wide"}, ValueError, "'wide' is no distance"),
        ({"radius": "3 km"}, ValueError, "declares no unit"),
        ({"radius": {"row": 2}}, ValueError, "'row', which is no dimension"),
        ({"blocks": {"x": 0}}, ValueError, r"blocks\['x'\]=0"),
        ({"blocks": {"q": 2}}, ValueError, "'q', which is not in ds"),
        ({"blocks": 4}, TypeError, "blocks=4 must map"),
        ({"periodic": {"x": True}}, ValueError, "must be the period"),
        ({"periodic": {"q": 3}}, ValueError, "periodic names 'q'"),
        ({"sample": "cubic"}, ValueError, "sample='cubic'"),
        ({"order": "zigzag"}, ValueError, "order='zigzag'"),
        ({"split": "yes"}, TypeError, "split='yes'"),
        ({"observations": None}, ValueError, "pass observations="),
        ({"observations": [1, 2]}, TypeError, "not list"),
        ({"observations": {"value": [1]}}, ValueError, "no column 'x'"),
        ({"observations": {"x": [1], "value": [1, 2]}}, ValueError, "differ in length"),
        ({"observations": {"x": ["left"]}}, TypeError, "'x' of observations must hold one number"),
        ({"observations": {"x": [1], "radius": [3]}}, ValueError, "the radius 3 in row 0"),
        ({"ds": np.zeros(3)}, TypeError, "not ndarray"),
        ({"ds": xr.Dataset(coords={"x": [1, 2]})}, ValueError, "Add the variable first"),
        ({"trigger": 3}, TypeError, "trigger=3 must be a function"),
        ({"trigger": lambda state, obs, cover: None}, TypeError, "must be named 'reach'"),
        ({"trigger": nudge_aggregate, "aggregate": nudge_trigger}, TypeError, "swapped"),
    ],
)
def test_mistakes_are_raised_by_the_call(keywords, error, message):
    call = {"ds": xr.Dataset({"t": ("x", np.zeros(4))}), "trigger": nudge_trigger, "aggregate": nudge_aggregate}
    with pytest.raises(error, match=message):
        md.run(**call | {"radius": 2, "observations": {"x": [1], "value": [1]}} | keywords)


def test_observations_in_a_methods_order_are_told_where_to_go():
    ds, table = xr.Dataset({"t": ("x", [0.0, 0.0])}), pd.DataFrame({"x": [1], "value": [5]})
    for arguments in [(table,), (table, nudge_trigger, nudge_aggregate), (nudge_trigger, nudge_aggregate, "a.csv")]:
        with pytest.raises(TypeError, match=r"radius=\.\.\., observations=table"):
            md.run(ds, *arguments, radius=1)


@pytest.mark.parametrize("speed", [lambda function: function, numba.njit, md.batched], ids=["plain", "njit", "batched"])
def test_the_length_of_transitions_is_refused_since_numba_would_count_their_fields(speed):
    def count(arrived, state):
        return {"t": state.t + len(arrived)}

    ds = xr.Dataset({"t": ("x", [0.0, 0.0])})
    with pytest.raises(TypeError, match=r"calls len\(arrived\).*len\(transitions.distance\)"):
        md.run(ds, nudge_trigger, speed(count), radius=1, observations={"x": [1], "value": [5]})


def test_the_length_of_a_field_counts_the_transitions():
    def by_field(transitions, state):
        return {"t": state.t + len(transitions.distance)}

    def by_new_name(transitions, state):
        transitions = transitions.distance
        return {"t": state.t + len(transitions)}

    ds, table = xr.Dataset({"t": ("x", [0.0, 0.0, 0.0])}), {"x": [0, 0, 1], "value": [5, 5, 5]}
    for count in (by_field, by_new_name):
        assert md.run(ds, lambda state, obs: {}, count, radius=1, observations=table).t.values.tolist() == [3, 3, 1]


def test_bounds_that_vary_in_space_are_told_to_clip():
    ds, table = xr.Dataset({"t": (("member", "x"), [[0.0, 1.0], [1.0, 0.0]])}), {"x": [1], "value": [5], "error": [1]}
    with pytest.raises(TypeError, match=r"analysis\['t'\].clip"):
        md.letkf(ds, table, radius=1, bounds={"t": (ds.t.min("member"), None)})


@pytest.mark.parametrize("blocks", [None, {"x": 2}])
def test_reach_holds_only_valid_points(blocks):
    def trigger(state, obs, reach):
        weights = 1.1 - reach.scaled_distance
        return {"share": obs.value * weights / weights.sum()}

    def aggregate(transitions, state):
        return {"mass": transitions.share.sum()}

    ds = xr.Dataset({"mass": (("y", "x"), np.zeros((3, 12))), "sea": ("x", np.arange(12) >= 6)})
    table = {"y": 1.0, "x": [0.0, 5.5, 7.0, 1.0], "value": [100.0, 1.0, 2.0, 100.0]}
    with pytest.warns(UserWarning, match="2 out of reach"), md.monitor(progress=False) as report:
        mass = md.run(ds, trigger, aggregate, radius=3, observations=table, mask="sea", blocks=blocks).mass.values
    assert mass.sum() == pytest.approx(3)
    assert (report.used, report.dropped) == (2, {"out of reach": 2})


@pytest.mark.parametrize("kind", [int, float])
def test_an_aggregate_reads_the_output_of_an_earlier_call(kind):
    def step(ds, x):
        def aggregate(transitions, state):
            return {"n": np.nan_to_num(state.n).astype(kind) + 1}

        return md.run(ds, lambda state, obs: {}, aggregate, radius=0.5, observations={"x": x}, outputs={"n": kind})

    twice = step(step(xr.Dataset(coords={"x": [0.0, 1, 2]}), x=[0, 1]), x=[0, 2])
    assert list(twice.data_vars) == ["n"]
    assert twice.n.fillna(0).values.tolist() == [2, 0, 1]
