import dask
import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.runtime import cluster
from tests.graph.test_graph import BLOCKS, CENTRES, STATE


def test_the_plan_counts_observations_and_refuses_what_is_past_a_limit():
    plan = md.plan(STATE, radius=6, observations=CENTRES, blocks=BLOCKS)
    assert plan.observations_per_block.tolist() == [[1] * 4] * 4
    assert "16 of (y: 10, x: 10)" in repr(plan)
    with dask.config.set({"mammoth.limits.transitions-per-block": 3}), pytest.raises(ValueError, match="limit of 3"):
        md.plan(STATE, radius=6, observations=CENTRES, blocks=BLOCKS)


def test_a_block_or_a_chunk_of_a_file_that_no_worker_can_hold_is_refused(tmp_path, monkeypatch):
    xr.Dataset({"t": (("y", "x"), np.zeros((600, 600)))}).to_netcdf(tmp_path / "state.nc")
    monkeypatch.setattr(cluster, "MEMORY_LIMIT", 2**21)

    def plan(chunks, side):
        with xr.open_dataset(tmp_path / "state.nc", chunks=chunks) as ds:
            return md.plan(ds, radius=1, observations={"y": [0], "x": [0]}, blocks={"y": side, "x": side})

    with pytest.raises(ValueError, match="one block of .* choose smaller blocks"):
        plan(None, 600)
    with pytest.raises(ValueError, match="a chunk of 't' is 2.75 MiB.*chunks={'y': 50, 'x': 50}"):
        plan(-1, 50)
    assert plan(None, 50).blocks == plan({"y": 50, "x": 50}, 50).blocks == {"y": 50, "x": 50}
