import gc
import tracemalloc

import numpy as np

from mammoth_dask.kernels.slabs import room

SHAPE, FLOAT = (1000, 300), np.dtype(float)


def test_room_is_used_again_only_when_no_view_of_it_is_left():
    held, first = room(SHAPE, FLOAT), room(SHAPE, FLOAT)
    address, view = first.ctypes.data, first[5:7].T
    del first
    second = room(SHAPE, FLOAT)
    assert not np.shares_memory(second, view) and not np.shares_memory(second, held)
    del view
    assert room(SHAPE, FLOAT).ctypes.data == address


def test_nothing_is_kept_once_nothing_is_in_use():
    gc.collect()
    tracemalloc.start()
    arrays = [room(SHAPE, FLOAT) for _ in range(5)]
    del arrays
    left, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert left < 10**5 and peak > 10**7
