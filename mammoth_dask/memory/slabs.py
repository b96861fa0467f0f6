"""Allocate the large arrays of per-point transitions, and reuse their memory once an aggregate has finished with it.

The allocator gives such large arrays back to the system, which zeroes every page before it hands them out again.
Without huge pages, that adds a quarter to the time of a run. A slab is one such piece of memory.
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
_most_lent = 0
_holds = 0


def room(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return an uninitialised array, like `np.empty`. A large one lies in a slab, which is reused after it."""
    count = math.prod(shape)
    size = count * dtype.itemsize
    if size < _SMALLEST:
        return np.empty(shape, dtype)
    slab = _lend(size)
    # Through a memoryview, so that every view of the result keeps `loan` alive, and not just the slab.
    loan = np.frombuffer(slab.data, dtype, count)
    weakref.finalize(loan, _take_back, slab).atexit = False
    return loan.reshape(shape)


def hold() -> None:
    """Until `release`, keep as much memory as has been in use at once, so that the next layer finds it ready.

    This is not for a Dask worker, which spills data to disk and expects its memory to shrink.
    """
    global _holds
    with _lock:
        _holds += 1


def release() -> None:
    """End one `hold`."""
    global _holds, _most_lent
    with _lock:
        _holds -= 1
        if not _holds:
            _most_lent = 0
        _trim()


def _lend(size: int) -> np.ndarray:
    global _lent, _most_lent
    with _lock:
        fitting = [slab for slab in _spare if size <= len(slab) <= 1.25 * size]
        slab = fitting[-1] if fitting else np.empty(size + size // 16, np.uint8)
        _spare[:] = [each for each in _spare if each is not slab]
        _lent += len(slab)
        if _holds:
            _most_lent = max(_most_lent, _lent)
        _trim()
        return slab


def _take_back(slab: np.ndarray) -> None:
    """Keep a slab for reuse."""
    global _lent
    with _lock:
        _lent -= len(slab)
        _spare.append(slab)
        _trim()


def _trim() -> None:
    """Free the oldest spare slabs. Without a hold, no more is kept than is in use, so nothing stays after a run."""
    if _holds:
        returned = _most_lent - _lent
        limit = returned + min(_SPARE, _most_lent // 4)
    else:
        limit = min(_SPARE + _lent // 4, _lent)

    while _spare and sum(map(len, _spare)) > limit:
        del _spare[0]
