"""Allocate the large arrays of per-point transitions, and reuse their memory once an aggregate has finished with it.

The allocator gives such large arrays back to the system, which zeroes every page before it hands them out again. That
takes longer than filling them. A slab is one such piece of memory.
"""

import math
import threading
import weakref

import numpy as np

_SMALLEST = 2**20
_SPARE = 2**28
"""The bytes that may be kept for reuse, plus a quarter of those in use, since use rises and falls by about that."""

_lock = threading.RLock()  # a slab can come back inside `_lend`, from the garbage collector
_spare: list[np.ndarray] = []
_lent = 0


def room(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return an uninitialised array, like `np.empty`. A large one lies in a slab, which is reused after it."""
    count = math.prod(shape)
    if (size := count * dtype.itemsize) < _SMALLEST:
        return np.empty(shape, dtype)
    slab = _lend(size)
    # Through a memoryview, so that every view of the result keeps `loan` alive, and not just the slab.
    loan = np.frombuffer(slab.data, dtype, count)
    weakref.finalize(loan, _take_back, slab).atexit = False
    return loan.reshape(shape)


def _lend(size: int) -> np.ndarray:
    global _lent
    with _lock:
        fitting = [slab for slab in _spare if size <= len(slab) <= 1.25 * size]
        slab = fitting[-1] if fitting else np.empty(size + size // 16, np.uint8)
        _spare[:] = [each for each in _spare if each is not slab]
        _lent += len(slab)
        return slab


def _take_back(slab: np.ndarray) -> None:
    """Keep a slab for reuse. No more is kept than is still in use, so nothing stays once a run has ended."""
    global _lent
    with _lock:
        _lent -= len(slab)
        _spare.append(slab)
        while sum(map(len, _spare)) > min(_SPARE + _lent // 4, _lent):
            del _spare[0]
