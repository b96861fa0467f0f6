"""A batched function that mixes the items of its batch is refused, and one that only rounds differently is not."""

import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md

RNG = np.random.default_rng(0)
ENSEMBLE = xr.Dataset({"t": (("member", "x"), 280 + RNG.normal(size=(6, 200)))})
TABLE = {"x": RNG.uniform(0, 199, 150), "value": 280 + RNG.normal(size=150), "error": 1.0}
WEIGHTS = np.full(6, 1 / 6)


def trigger(state, obs):
    return {"d": obs.value - state.t.mean(axis=-1)}


def aggregate(transitions, state):
    return {"t": state.t + transitions.d.mean()}


def run(trigger=trigger, aggregate=aggregate, **keywords):
    return md.run(ENSEMBLE, trigger, aggregate, radius=3, observations=TABLE, **keywords).compute()


def means(values, starts):
    return (np.add.reduceat(values, starts[:-1]) / np.diff(starts))[:, None]


@pytest.mark.parametrize("size", [5, 200])
@pytest.mark.parametrize(
    ("role", "function"),
    [
        ("aggregate", lambda t, s: {"t": s.t + t.d.mean()}),
        ("aggregate", lambda t, s: {"t": s.t + t.shared.d.mean() + 0 * t.starts[1:, None]}),
        ("aggregate", lambda t, s: {"t": s.t - s.t.mean(axis=0) + means(t.d, t.starts)}),
        ("aggregate", lambda t, s: {"t": s.t + np.cumsum(t.d)[t.starts[1:] - 1, None]}),
        ("aggregate", lambda t, s: {"t": s.t + np.random.normal(size=s.t.shape)}),
        ("trigger", lambda s, o: {"d": o.value - s.t.mean()}),
        ("trigger", lambda s, o: {"d": o.value, "drop": o.value > np.median(o.value)}),
        ("trigger", lambda s, o, reach: {"d": reach.offset.x / reach.distance.sum()}),
    ],
)
def test_mixing_is_refused(role, function, size):
    with pytest.raises(ValueError, match=f"batched {role} mixes"):
        run(**{role: md.batched(function)}, blocks={"x": size})


def test_mixing_is_refused_inside_a_method():
    with pytest.raises(ValueError, match="batched operator mixes"):
        md.letkf(ENSEMBLE, TABLE, radius=3, operator=md.batched(lambda s: s.t * 280 / s.t.max())).compute()
    with pytest.raises(ValueError, match="batched taper mixes"):
        md.letkf(ENSEMBLE, TABLE, radius=3, taper=md.batched(lambda t, s: t.distance / t.distance.sum())).compute()
    shrink = md.batched(lambda local: np.tile(np.eye(6) * local.weight.mean(), (len(local.starts) - 1, 1, 1)))
    with pytest.raises(ValueError, match="batched transform mixes"):
        md.ensemble_filter(ENSEMBLE, TABLE, shrink, radius=3).compute()


def by_running_sums(transitions, state):
    sums = np.diff(np.r_[0, np.cumsum(transitions.d)][transitions.starts])
    return {"t": state.t + (sums / np.diff(transitions.starts))[:, None]}


def in_place(transitions, state):
    state.t += means(transitions.shared.d[transitions.index], transitions.starts)
    return {"t": state.t}


def in_single_precision(state, obs):
    return {"d": obs.value - state.t.astype("f4") @ WEIGHTS.astype("f4")}


@pytest.mark.parametrize("size", [5, 200])
@pytest.mark.parametrize(
    ("role", "function"),
    [("aggregate", by_running_sums), ("aggregate", in_place), ("trigger", in_single_precision)],
)
def test_rounding_and_scribbling_are_no_mixing(role, function, size):
    xr.testing.assert_allclose(run(**{role: md.batched(function)}, blocks={"x": size}), run(), rtol=1e-6)


@pytest.mark.filterwarnings("ignore:dropped")
def test_nan_and_none_are_no_mixing():
    def warm_only(state, obs):
        warm = obs.value > 281
        return {"d": np.where(warm, obs.value - state.t.mean(axis=-1), np.nan)} if warm.any() else None

    def east_only(transitions, state):
        east = state.x[:, None] > 102
        return {"t": state.t + east * means(transitions.d, transitions.starts)} if east.any() else None

    expected = run(warm_only, lambda t, s: aggregate(t, s) if s.x > 102 else None)
    xr.testing.assert_allclose(run(md.batched(warm_only), md.batched(east_only), blocks={"x": 20}), expected)
