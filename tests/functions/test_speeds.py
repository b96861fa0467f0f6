"""What a user's function may return at each speed, and what it is told otherwise."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import xarray as xr
from numba import njit
from numba.core.errors import TypingError

import mammoth_dask as md

STATE = xr.Dataset({"t": ("x", np.zeros(3)), "n": ("x", np.zeros(3, int))})
LARGE = 2**60 + 1
TABLE = {"x": [0, 1, 2], "value": [1.0, 2.0, 3.0], "serial": [LARGE] * 3}


def plain(function):
    return function


def trigger(state, obs):
    return {"value": obs.value}


def aggregate(transitions, state):
    return {"t": transitions.value[0]}


def run(trigger=trigger, aggregate=aggregate, **keywords):
    return md.run(STATE, trigger, aggregate, radius=0.5, observations=TABLE, **keywords).compute()


class Transition(NamedTuple):
    value: float
    serial: int


class Point(NamedTuple):
    t: float
    n: int


@pytest.mark.parametrize("speed", [plain, njit])
def test_a_named_tuple_or_none(speed):
    result = run(
        speed(lambda state, obs: Transition(obs.value, obs.serial) if obs.x != 1 else None),
        speed(lambda arrived, state: Point(arrived.value[0], arrived.serial[0]) if state.x else None),
    )
    assert (result.t.values.tolist(), result.n.values.tolist()) == ([0, 0, 3], [0, 0, LARGE])


def test_a_compiled_dict_keeps_each_numbers_type():
    result = run(
        njit(lambda state, obs: {"serial": obs.serial, "value": obs.value / 2}),
        njit(lambda arrived, state: {"n": arrived.serial[0], "t": arrived.value[0]}),
    )
    assert (result.t.values.tolist(), result.n.values.tolist()) == ([0.5, 1, 1.5], [LARGE] * 3)


def test_a_compiled_dict_of_two_types_is_explained():
    @njit
    def growing(state, obs):
        fields = dict()
        fields["count"] = 1
        fields["value"] = obs.value / 2
        return fields

    with pytest.raises(TypingError, match="one type.*NamedTuple"):
        run(growing)


def test_what_numba_cannot_compile_is_refused_by_the_call():
    call = partial(md.run, STATE, aggregate=aggregate, radius=1, observations=TABLE)
    with pytest.raises(TypeError, match="dict or None.*NamedTuple"):
        call(njit(lambda state, obs: {"value": obs.value} if obs.x else None))
    with pytest.raises(TypeError, match="use a closure"):
        call(partial(njit(lambda state, obs, k: {"value": k}), k=1.0))


@pytest.mark.parametrize("speed", [plain, njit, md.batched])
def test_a_transition_needs_no_fields(speed):
    assert run(speed(lambda state, obs: {}), lambda arrived, state: {"t": len(arrived.distance)}).t.sum() == 3


def test_compiled_zero_over_zero_is_nan():
    assert run(njit(lambda state, obs: {"value": state.t / state.t}), skipna=False).t.isnull().all()


@pytest.mark.parametrize("speed", [plain, njit])
def test_a_bad_index_raises_with_its_point(speed):
    with pytest.raises(IndexError) as caught:
        run(aggregate=speed(lambda arrived, state: {"t": arrived.value[state.x]}), blocks={"x": 3})
    assert caught.value.__notes__ == ["in aggregate, for the point at x=1"]


@pytest.mark.parametrize("speed", [plain, njit])
def test_an_exception_keeps_its_type_and_names_its_observation(speed):
    def failing(state, obs):
        if obs.value > 2:
            raise KeyError("no")
        return {"value": obs.value}

    with pytest.raises(KeyError) as caught:
        run(speed(failing))
    assert "observation 2 (x=2, value=3.0" in caught.value.__notes__[0]


@pytest.mark.parametrize("speed", [plain, njit, md.batched])
@pytest.mark.parametrize(
    ("role", "function", "error", "message"),
    [
        ("trigger", lambda s, o: o.value, TypeError, "expected a mapping or NamedTuple"),
        ("trigger", lambda s, o: {"value": "a"}, TypeError, "'value' as str 'a'; expected a number"),
        ("trigger", lambda s, o: {"distance": o.value}, ValueError, "another name"),
        ("trigger", lambda s, o, reach: {"value": 1.0}, ValueError, "one entry for each covered point"),
        ("aggregate", lambda t, s: {"q": s.t}, ValueError, "'q', which is no variable.*add the variable"),
        ("aggregate", lambda t, s: {"x": s.t}, ValueError, "'x', which is a coordinate"),
        ("aggregate", lambda t, s: {"t": np.zeros(7)}, ValueError, r"shape \(7,\); expected"),
    ],
)
def test_a_wrong_result_is_told_what_was_expected_and_where(speed, role, function, error, message):
    with pytest.raises(error, match=message) as caught:
        run(**{role: speed(function)})
    assert caught.value.__notes__[0].startswith(f"in {role}, for")


@pytest.mark.parametrize("speed", [plain, njit, md.batched])
def test_a_fraction_is_not_squeezed_into_an_integer(speed):
    with pytest.raises(TypeError, match="0.5; expected a value that int64"):
        run(aggregate=speed(lambda arrived, state: {"n": state.t + 0.5}))


@pytest.mark.parametrize("speed", [plain, njit])
def test_a_trigger_keeps_its_shapes(speed):
    with pytest.raises(ValueError, match=r"shape \(2,\); expected \(1,\), as for another observation"):
        run(speed(lambda state, obs: {"value": np.zeros(obs.x + 1)}), blocks={"x": 3})


def test_the_precision_of_a_transition_does_not_depend_on_its_block():
    functions = (
        lambda state, obs: {"value": np.float32(0.1) if obs.x else 0.1},
        lambda arrived, state: {"t": arrived.value[0] / 3},
    )
    xr.testing.assert_identical(run(*functions, blocks={"x": 1}), run(*functions, blocks={"x": 3}))


def test_a_record_says_which_names_it_has():
    assert run(lambda state, obs: {"value": ("serial" in obs) + 2 * ("error" in obs)}).t.sum() == 3
    with pytest.raises(AttributeError, match="no 'error' here; the names are serial, value, x"):
        run(lambda state, obs: {"value": obs.error})


@pytest.mark.parametrize("speed", [plain, njit])
def test_any_name_can_be_read_as_an_item(speed):
    table = TABLE | {"wind speed": [10.0, 20.0, 30.0], "class": 100}
    result = md.run(
        STATE.rename(t="2 m"),
        speed(lambda state, obs: {"the sum": obs["value"] + obs["wind speed"] + obs["class"]}),
        speed(lambda arrived, state: {"2 m": state["2 m"] + arrived["the sum"][0]}),
        radius=0.5,
        observations=table,
    )
    assert result["2 m"].values.tolist() == [111, 122, 133]


@pytest.mark.parametrize("speed", [plain, md.batched])
def test_a_misspelt_name_is_shown_where_xarray_hides_it(speed, caplog):
    lazy = md.run(STATE, speed(lambda state, obs: {"value": obs.valeu}), aggregate, radius=1, observations=TABLE)
    with pytest.raises(AttributeError):
        float(lazy.t.sum())
    assert "no 'valeu' here" in caplog.text


@pytest.mark.parametrize("speed", [plain, njit, md.batched])
def test_a_missing_return_is_refused(speed):
    def forgetful(arrived, state):
        if state.t.size:
            {"t": arrived.value[0]}

    with pytest.raises(TypeError, match="aggregate returns nothing"):
        md.run(STATE, trigger, speed(forgetful), radius=1, observations=TABLE)


@pytest.mark.filterwarnings("error")
def test_returning_nothing_sometimes_is_no_mistake():
    assert run(lambda state, obs: (obs.x > 0 and {"value": 2.0 * (obs.x == 1)}) or None).t.sum() == 2


def test_a_compiled_function_may_turn_its_bounds_checks_off():
    def peek(state, obs):
        return {"value": np.arange(5.0)[:2][3]}

    assert run(njit(boundscheck=False)(peek)).t.sum() == 9
    with pytest.raises(IndexError):
        run(njit(peek))


def test_a_compiled_function_is_not_held_to_the_shapes_of_an_earlier_run():
    functions = njit(lambda state, obs: {"value": np.ones(obs.size)}), lambda arrived, state: {"t": arrived.value.sum()}
    for size in (2, 5):
        assert md.run(STATE, *functions, radius=0.5, observations={"x": [1], "size": size}).t[1].values == size


def test_wide_transitions_arrive_whole_and_are_dropped_for_a_nan():
    @njit
    def trigger(state, obs, reach):
        pushes = np.empty((11, len(reach.distance)))
        for level in range(11):
            for point, distance in enumerate(reach.distance):
                pushes[level, point] = np.nan if (level, distance) == (obs.value, 1) else obs.value + level * distance
        return {"push": pushes.T}

    ds = xr.Dataset({"t": (("x", "level"), np.zeros((12, 11)))})
    table, expected = {"x": [0, 4, 5, 11], "value": [0.0, 10.0, 20.0, 4.0]}, np.zeros((12, 11))
    for x, value in zip(*table.values()):
        for point in range(max(x - 2, 0), min(x + 3, 12)):
            if abs(point - x) != 1 or value > 10:
                expected[point] += value + np.arange(11) * abs(point - x)
    keywords = {"radius": {"x": 2}, "observations": table, "blocks": {"x": 5}}
    result = md.run(ds, trigger, lambda transitions, state: {"t": transitions.push.sum(axis=0)}, **keywords)
    np.testing.assert_array_equal(result.t, expected)
