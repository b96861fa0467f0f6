"""Copies that go around the cache, and the copy of a state that is hashed on the way."""

import numpy as np
import pytest

from mammoth_dask.memory import hashing
from mammoth_dask.simd.streams import LINE, copy_around_cache


def test_a_stream_writes_its_own_bytes_and_no_others_at_any_alignment():
    source = np.arange(1, 100, dtype=np.int32)
    for first in range(LINE // 4 + 1):
        for count in range(70):
            target = np.zeros(100, np.int32)
            copy_around_cache(target[first:].ctypes.data, source[3:].ctypes.data, 4 * count)
            expected = np.zeros(100, np.int32)
            expected[first : first + count] = source[3 : 3 + count]
            np.testing.assert_array_equal(target, expected)


VIEWS = {
    "whole": lambda values: values,
    "window": lambda values: values[:, 3:20, 5:-1],
    "transposed": lambda values: values.T,
    "reversed": lambda values: values[::-1, :, ::-2],
    "one row": lambda values: values.ravel()[::3],
    "broadcast": lambda values: np.broadcast_to(values[:, :1], values.shape),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", ["f4", ">f8", "i2", "c16"])
def test_a_large_copy_and_its_hash_do_not_depend_on_the_layout(monkeypatch, view, dtype):
    monkeypatch.setattr(hashing, "_LARGE_BYTES", 1)
    monkeypatch.setattr(hashing, "_PIECE_BYTES", 1000)
    values = VIEWS[view](np.arange(5 * 23 * 37).reshape(5, 23, 37).astype(dtype))
    digest = hashing.Digest()
    copy = hashing.hashed_copy(values, digest)
    assert copy.flags.c_contiguous and not np.shares_memory(copy, values)
    np.testing.assert_array_equal(copy, values, strict=True)
    assert digest.intdigest() == hashing.Digest(values.tobytes()).intdigest()
