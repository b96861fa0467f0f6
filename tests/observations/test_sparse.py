import pytest
import xarray as xr
from numpy import nan

import mammoth_dask as md
from tests.cases import GRID, LINE, SPARSE, copied


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "sparse", [SPARSE, SPARSE.T, SPARSE.T.chunk(1), SPARSE.drop_vars(["x", "y"]), SPARSE.to_dataset(name="obs")]
)
def test_sparse_grids(sparse):
    expected = SPARSE.fillna(0).values.tolist()
    assert copied(GRID, sparse) == expected
    assert copied(GRID.assign(obs=sparse.obs if isinstance(sparse, xr.Dataset) else sparse)) == expected


@pytest.mark.filterwarnings("error")
def test_an_empty_cell_of_a_one_dimensional_grid_is_no_loss():
    assert copied(LINE.assign(obs=("x", [nan, 1, nan, 2])).rename(x="cell")) == [0, 1, 0, 2]


@pytest.mark.parametrize(("sparse", "order"), [(SPARSE, 123), (SPARSE.T, 213), (SPARSE.T.chunk(1), 213)])
def test_a_sparse_grid_is_read_in_its_own_c_order(sparse, order):
    functions = lambda state, obs: {"value": obs.value}, lambda arrived, state: {"t": arrived.value @ [100, 10, 1]}
    assert (md.run(GRID.assign(obs=sparse), *functions, radius=99).t == order).all()


def test_other_fields_inside_the_state():
    ds = GRID.assign(obs=SPARSE.T, obs_error=0.5, obs_weight=("x", [1, 2, 3]))
    trigger = lambda state, obs: {"t": obs.value * obs.error * obs.weight}
    result = md.run(ds, trigger, lambda arrived, state: {"t": arrived.t[0]}, radius=1)
    assert result.t.values.tolist() == [[0, 1, 0], [1, 0, 4.5]]
    xr.testing.assert_identical(result.drop_vars("t"), ds.drop_vars("t"))


def test_a_table_inside_the_state():
    ds = GRID.assign(obs=("n", [1, 2]), obs_x=("n", [0, 10]), obs_y=("n", [0, 10]))
    assert copied(ds) == [[1, 0, 0], [0, 2, 0]]
