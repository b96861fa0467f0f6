"""A cycle's diagnostics describe the calls that its analysis made, whatever function that is."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md

RNG = np.random.default_rng(0)
DIMS = ("member", "x")
FIRST = xr.Dataset({name: (DIMS, RNG.uniform(1, 3, (8, 16))) for name in ("t", "q")}, {"x": np.arange(16.0)})
ROWS = pd.DataFrame({"x": [1, 1.2, 5, 9, 9.1, 13], "value": RNG.uniform(1, 3, 6), "error": 0.3})
KEYWORDS = {"radius": 4, "variable": "t"}
LETKF = partial(md.letkf, **KEYWORDS)
SCORES = ["value", "error", "prior", "prior_spread", "posterior", "posterior_spread"]


def forecast(ds):
    return ds.roll(x=1)


BACKGROUND = forecast(FIRST)


def recorded(folder, analysis, rows=ROWS):
    """Return the analysis of one cycle, and its table."""
    (result,) = md.cycle(FIRST, [rows], analysis, forecast, diagnostics=folder)
    return result, pd.concat(map(pd.read_csv, sorted(folder.rglob("*.csv"))))


def assert_describes(table, background, analysis, rows, **keywords):
    expected = md.diagnose(background, analysis, rows, **KEYWORDS | keywords).observations
    np.testing.assert_allclose(table[SCORES], expected[SCORES], rtol=1e-12)


def test_the_rows_are_those_that_the_method_was_given(tmp_path):
    def analysis(state, observations):
        return LETKF(state, md.thin(observations, 2, average=True))

    result, table = recorded(tmp_path, analysis)
    assert len(table) == 4
    assert_describes(table, BACKGROUND, result, md.thin(ROWS, 2, average=True))


def test_the_priors_are_those_of_a_state_that_is_perturbed_lazily_and_at_random(tmp_path):
    seen = []

    def noisy(values):
        seen.append(values + np.random.default_rng().normal(size=values.shape))
        return seen[-1]

    def analysis(state, observations):
        noise = state.t.chunk().data.map_blocks(noisy, meta=np.empty((0, 0)))
        return md.letkf(state.assign(t=(DIMS, noise)), observations, **KEYWORDS)

    result, table = recorded(tmp_path, analysis)
    (perturbed,) = seen
    assert_describes(table, BACKGROUND.assign(t=(DIMS, perturbed)), result, ROWS)


def test_a_transformed_state_is_described_as_the_method_saw_it(tmp_path):
    def analysis(state, observations):
        state["t"] = np.log(state.t)
        result = LETKF(state, observations.assign(value=np.log(observations.value)))
        result["t"] = np.exp(result.t)
        return result

    result, table = recorded(tmp_path, analysis)
    assert_describes(table, np.log(BACKGROUND), np.log(result), ROWS.assign(value=np.log(ROWS.value)))


def test_the_posteriors_are_those_of_a_result_that_is_clipped_afterwards(tmp_path):
    result, table = recorded(tmp_path, lambda state, observations: LETKF(state, observations).clip(1.8, 2.2))
    assert_describes(table, BACKGROUND, result, ROWS)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_each_call_of_a_chain_has_its_own_rows(tmp_path, is_lazy):
    def analysis(state, observations):
        return md.ensrf(LETKF(state, observations).compute(), ROWS[:2], radius=3, variable="q")

    result, table = recorded(tmp_path, analysis, dd.from_pandas(ROWS, npartitions=2) if is_lazy else ROWS)
    between = LETKF(BACKGROUND, ROWS).compute()
    assert table.method_call.tolist() == ["1 letkf"] * 6 + ["2 ensrf"] * 2
    assert_describes(table[:6], BACKGROUND, between, ROWS)
    assert_describes(table[6:], between, result, ROWS[:2], radius=3, variable="q")
    assert md.statistics(tmp_path).table("variable")["count"].to_dict() == {"q": 2, "t": 6}


def test_a_call_that_is_tried_and_not_taken_is_left_out(tmp_path):
    def analysis(state, observations):
        return [LETKF(state, observations, radius=radius) for radius in (2, 4, 6)][1]

    result, table = recorded(tmp_path, analysis)
    assert_describes(table, BACKGROUND, result, ROWS)


def test_the_posteriors_of_esmda_come_from_one_more_run_of_its_model(tmp_path):
    runs = []

    def forward(ds):
        runs.append(md.letkf(ds, ROWS[:0], **KEYWORDS).t ** 2)  # a call inside the model is no analysis
        return runs[-1].to_dataset()

    result, table = recorded(tmp_path, partial(md.esmda, forward=forward, steps=2, radius=4))
    assert len(runs) == 3
    assert_describes(table, BACKGROUND**2, result**2, ROWS)


def test_a_function_may_call_run(tmp_path):
    def trigger(state, obs):
        return {"step": obs.value - state.t.mean()} if obs.x > 2 else None

    def aggregate(transitions, state):
        return {"t": state.t + transitions.step.mean()}

    def analysis(state, observations):
        return md.run(state.t, trigger, aggregate, radius=1, observations=observations[1:]).to_dataset()

    result, table = recorded(tmp_path, analysis)
    assert table.rejected.notna().tolist() == [True] + [False] * 4
    assert_describes(table, BACKGROUND[["t"]], result, ROWS[1:])


def test_an_analysis_without_a_method_is_refused_in_the_first_cycle_that_has_rows(tmp_path):
    cycles = md.cycle(FIRST, [ROWS[:0], ROWS], lambda state, observations: state + 1, diagnostics=tmp_path)
    next(cycles)
    with pytest.raises(TypeError, match="calls none of them"):
        next(cycles)


def test_an_analysis_whose_code_names_no_method_is_called_once_a_cycle(tmp_path):
    methods = iter([LETKF, LETKF])
    cycles = md.cycle(FIRST, [ROWS] * 2, lambda ds, observations: next(methods)(ds, observations), diagnostics=tmp_path)
    assert len(list(cycles)) == 2


def test_a_cycle_that_calls_no_method_has_an_empty_table(tmp_path):
    def analysis(state, observations):
        if len(observations) > 1:
            return LETKF(state, observations)
        return state + 1

    with pytest.warns(UserWarning, match="cycle 2 changed the state without calling") as warnings:
        assert len(list(md.cycle(FIRST, [ROWS[:0], ROWS, ROWS[:1]], analysis, diagnostics=tmp_path))) == 3
    assert len(warnings) == 1
    assert md.statistics(tmp_path).table("cycle")["count"].to_dict() == {1: 6}
