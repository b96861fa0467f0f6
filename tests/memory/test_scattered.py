import numpy as np
import pytest

from mammoth_dask.memory.scattered import Column


@pytest.mark.parametrize("shape", [(), (3,), (2, 70), (0,)])
@pytest.mark.parametrize("dtypes", [("f8", "f8"), ("i2", "f4"), ("?", "?"), (">f8", "c16")])
def test_rows_are_read_where_they_lie(shape, dtypes):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(0, 9, (40, *shape)).astype(dtype)[::2] for dtype in dtypes]
    groups, rows = rng.integers(0, 2, 30), rng.integers(0, 20, 30)
    read, expected = Column.of(arrays).at(groups, rows)[4:25], np.stack(arrays)[groups, rows][4:25]
    np.testing.assert_array_equal(read, expected, strict=True)
