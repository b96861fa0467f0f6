from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md

DARTS = md.AdaptiveInflation(sd=0.6, damping=0.9)


def test_giving_both_of_darts_settings_chooses_its_rule():
    assert DARTS.like_dart and not md.AdaptiveInflation(0.6, 0.9, like_dart=False).like_dart
    for inflation in (md.AdaptiveInflation(), md.AdaptiveInflation(sd=0.6), md.AdaptiveInflation(damping=1)):
        assert not inflation.like_dart and not replace(inflation, bounds=(1, 5)).like_dart
    with pytest.raises(TypeError, match="like_dart='no'"):
        md.AdaptiveInflation(like_dart="no")


@pytest.mark.parametrize("method", [md.letkf, md.ensrf])
@pytest.mark.parametrize("before", [1, 1.5, 4])
def test_the_larger_the_innovation_the_larger_the_factor(method, before):
    """Each point has the same members, and a row of its own."""
    innovations = np.geomspace(3, 45, 30)
    members = np.broadcast_to([[-1.0], [0], [1]], (3, 30))
    ds = xr.Dataset({"t": (("member", "x"), members), "t_inflation": before})
    table = {"x": np.arange(30), "value": innovations}
    analyse = partial(method, ds, table, error=0.5, radius=0.5)
    factors = analyse(inflation=md.AdaptiveInflation()).t_inflation.values
    assert factors[0] > before and (np.diff(factors) > 0).all() and factors[-1] < 2 * before
    assert analyse(inflation=DARTS).t_inflation[-1] <= before


def test_the_step_is_the_mode_of_the_linearised_posterior_and_damping_is_given_back():
    members = np.array([[-1.0, -1, 1], [0, 1, 2], [1, 0, 4]])  # the first two points have the correlation 0.5
    ds = xr.Dataset({"t": (("member", "x"), members), "t_inflation": 2.0}, {"x": [0, 0.001, 9]})
    result = md.letkf(ds, {"x": [0], "value": [9]}, error=1, radius=3, inflation=md.AdaptiveInflation())

    damped = 1.9
    shape = np.roots(np.polysub(0.6**2 * np.poly([2, 2, 3]), [damped**2, 0, 0])).real.max()
    trials = np.linspace(damped, 4, 200_001)
    for point, gamma in enumerate([1, 0.5]):
        variance = damped / (1 + gamma * (damped**0.5 - 1)) ** 2

        def log_likelihood(factor, gamma=gamma, variance=variance):
            expected = ((1 + gamma * (factor**0.5 - 1)) ** 2 - 1 / 3) * variance + 1
            return -np.log(expected) / 2 - 81 / expected / 2

        slope = (log_likelihood(damped + 1e-6) - log_likelihood(damped - 1e-6)) / 2e-6
        log_posterior = np.log1p(slope * (trials - damped)) - shape * (np.log(trials) + damped / trials)
        assert float(result.t_inflation[point]) == pytest.approx(
            trials[log_posterior.argmax()] + gamma * 0.095, abs=1e-4
        )
    assert float(result.t_inflation[2]) == pytest.approx(damped)


def test_a_store_that_was_begun_with_the_old_defaults_resumes_with_them_or_is_refused(tmp_path):
    rng = np.random.default_rng(0)
    ds = xr.Dataset({"t": (("member", "x"), rng.normal(size=(5, 8)))})
    table = pd.DataFrame({"x": [2, 5], "value": [3, -3], "error": 0.5})

    def run(count, inflation, **keywords):
        analyse = partial(md.letkf, radius=3, inflation=inflation)
        return list(md.cycle(ds, [table] * count, analyse, store=tmp_path / "s.zarr", **keywords))

    run(2, DARTS)
    with pytest.raises(ValueError, match="allow_changes=True"):
        run(3, md.AdaptiveInflation())
    assert len(run(3, md.AdaptiveInflation(0.6, 0.9))) == 1
    assert len(run(4, md.AdaptiveInflation(), allow_changes=True)) == 1
