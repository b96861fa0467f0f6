import dask
import pytest

import mammoth_dask as md
from tests.compiler.test_graph import BLOCKS, CENTRES, STATE


def test_the_plan_counts_observations_and_refuses_what_is_past_a_limit():
    plan = md.plan(STATE, radius=6, observations=CENTRES, blocks=BLOCKS)
    assert plan.observations_per_block.tolist() == [[1] * 4] * 4
    assert "16 of (y: 10, x: 10)" in repr(plan)
    with dask.config.set({"mammoth.limits.transitions-per-block": 3}), pytest.raises(ValueError, match="limit of 3"):
        md.plan(STATE, radius=6, observations=CENTRES, blocks=BLOCKS)
