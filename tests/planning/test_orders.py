import numpy as np
import pytest

from mammoth_dask.planning.orders import ranks


@pytest.mark.parametrize("layer_axis", [0, 2])
def test_the_wavefront_enters_a_layer_as_it_leaves_the_last(layer_axis):
    shape, is_layer = np.insert([4, 4], layer_axis, 3), np.arange(3) == layer_axis
    rank = np.moveaxis(ranks("wavefront", shape.tolist(), is_layer, None).reshape(shape), layer_axis, 0)
    assert sorted(rank.ravel()) == list(range(48))
    assert all((np.diff(rank, axis=axis) > 0).all() for axis in range(3))
    assert rank[0, 3, 0] < rank[1, 0, 0] < rank[0, 3, 3] < rank[2, 0, 0]
