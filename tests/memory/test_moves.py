import tracemalloc

import numpy as np

from mammoth_dask.memory.moves import gather


def test_a_block_that_came_unaligned_from_another_worker_is_not_copied_whole():
    block = np.frombuffer(bytearray(4 * 500 * 400 + 1), np.float32, offset=1).reshape(500, 400)
    block[:] = np.arange(block.size).reshape(block.shape)
    assert not block.flags.aligned
    tracemalloc.start()
    values = gather(block, block.shape, np.array([7, 199_999]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert values.tolist() == [7, 199_999]
    assert peak < block.nbytes / 10
