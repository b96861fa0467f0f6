import numpy as np
import pytest
import xarray as xr
from numba import njit

import mammoth_dask as md
from mammoth_dask.memory.streaming import copy_past_cache


@pytest.mark.parametrize("count", [0, 1, 7, 8, 9, 16, 29])
def test_a_copy_is_exact_and_finds_every_nan_at_any_alignment(count):
    for offset in range(8):
        for place in [None, *range(count)]:
            source, memory = np.r_[np.inf, -0.0, np.arange(count)][:count], np.full(count + 16, 7.0)
            if place is not None:
                source[place] = np.nan
            assert copy_past_cache(source, memory[offset : offset + count]) == (place is not None)
            assert memory.tobytes() == np.r_[[7.0] * offset, source, [7.0] * (16 - offset)].tobytes()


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
