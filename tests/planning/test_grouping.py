import numpy as np
import pytest

from mammoth_dask.planning.grouping import Grouping

BLOCKS = np.array([3, 0, 3, 2, 0, 3], np.int32)
COLUMNS = {
    "numbers": np.arange(6.0),
    "strided rows": np.arange(48).reshape(6, 2, 4)[..., ::2],
    "empty rows": np.empty((6, 0)),
    "text": np.array(list("abcdefghijkl")).reshape(6, 2),
    "objects": np.array([[None, each] for each in range(6)]),
    "times": np.arange(12).astype("M8[s]").reshape(2, 6).T,
    "one value": np.broadcast_to(np.float32(2), (6, 3)),
}


@pytest.mark.parametrize("values", COLUMNS.values(), ids=COLUMNS)
def test_each_block_has_its_own_rows_in_input_order(values):
    grouping = Grouping(BLOCKS, 5)
    assert list(grouping.spans) == [0, 2, 3]
    for block, span in grouping.spans.items():
        np.testing.assert_array_equal(grouping.arranged(values)[span], values[block == BLOCKS], strict=True)
