"""Allocate large arrays, and reuse their memory once nothing can see it any more.

The allocator gives such arrays back to the system, which zeroes every page before it hands them out again. That adds a
quarter or more to the time of a deep analysis. A slab is one such piece of memory. It comes back only when its array
and every view of that array are gone, so nothing that a result or another task can see is ever written again.
"""

import _thread
import math
import os
import threading
import time
import weakref
from typing import NamedTuple

import numpy as np

_SMALLEST = 2**20
_ALIGNMENT = 64
_SPARE = 2**28
"""The bytes that may be kept for reuse, plus a quarter of those in use, since use rises and falls by about that."""
_LINGER_SECONDS = 5.0


class _Lingering(NamedTuple):
    """A spare slab that waits for the next call, until a time of the monotonic clock."""

    slab: np.ndarray
    until: float


class _Loan:
    """What an array in a slab has as its base, so that the array and all of its views keep this alive."""

    def __init__(self, slab: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.slab = slab
        first = slab.ctypes.data + -slab.ctypes.data % _ALIGNMENT
        self.__array_interface__ = {"version": 3, "data": (first, False), "shape": shape, "typestr": dtype.str}


_lock = threading.RLock()  # a slab can come back inside `_lend`, from the garbage collector
_spare: list[np.ndarray] = []
_lingering: list[_Lingering] = []
_lingering_limit = 0
_is_sweeping = False
_lent = 0
_most_lent = 0
_holds = 0


def room(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return an uninitialised array, like `np.empty`. A large one lies in a slab, which is reused within the run."""
    return _allocate(shape, dtype, lingers=False)


def state_room(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Like `room`, for a block of the state. Those outlive their run, so the slab waits a little for the next one."""
    return _allocate(shape, dtype, lingers=_lingering_limit > 0)


def let_linger(limit: int) -> None:
    """Let so many bytes of `state_room` wait for a few seconds. As with `hold`, this is not for a Dask worker."""
    global _lingering_limit
    with _lock:
        _lingering_limit = limit
        _trim_lingering()


def is_original(array: np.ndarray) -> bool:
    """Tell whether an array is the one for which its memory was allocated, and no view of another."""
    return array.base is None or isinstance(array.base, _Loan)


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


def _allocate(shape: tuple[int, ...], dtype: np.dtype, lingers: bool) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALLEST or dtype.kind not in "biufc":
        return np.empty(shape, dtype)
    slab = _lend_lingering(size + _ALIGNMENT) if lingers else _lend(size + _ALIGNMENT)
    loan = _Loan(slab, shape, dtype)
    weakref.finalize(loan, _linger if lingers else _take_back, slab).atexit = False
    return np.asarray(loan)


def _fits(slab: np.ndarray, size: int) -> bool:
    return size <= len(slab) <= 1.25 * size


def _lend(size: int) -> np.ndarray:
    global _lent, _most_lent
    with _lock:
        fitting = [slab for slab in _spare if _fits(slab, size)]
        slab = fitting[-1] if fitting else np.empty(size + size // 16, np.uint8)
        _remove(_spare, slab)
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


def _lend_lingering(size: int) -> np.ndarray:
    """Return the latest slab that fits. If none does, free as much as is needed, so that waiting raises no peak."""
    with _lock:
        fitting = [each for each in _lingering if _fits(each.slab, size)]
        if fitting:
            _remove(_lingering, fitting[-1])
            return fitting[-1].slab
        freed = 0
        while _lingering and freed < size:
            freed += len(_lingering.pop(0).slab)
    return np.empty(size, np.uint8)


def _linger(slab: np.ndarray) -> None:
    global _is_sweeping
    with _lock:
        _lingering.append(_Lingering(slab, time.monotonic() + _LINGER_SECONDS))
        _trim_lingering()
        if _is_sweeping:
            return
        try:
            _thread.start_new_thread(_sweep, ())  # `threading` takes locks, which the collector may have interrupted
            _is_sweeping = True
        except RuntimeError:
            _lingering.clear()


def _trim_lingering() -> None:
    while _lingering and sum(len(each.slab) for each in _lingering) > _lingering_limit:
        del _lingering[0]


def _sweep() -> None:
    """Free each lingering slab when its time is up, and end when none is left."""
    global _is_sweeping
    while True:
        with _lock:
            while _lingering and _lingering[0].until <= time.monotonic():
                del _lingering[0]
            if not _lingering:
                _is_sweeping = False
                return
            seconds = _lingering[0].until - time.monotonic()
        time.sleep(max(seconds, 0))


def _remove(items: list, item: object) -> None:  # type: ignore[type-arg]
    """Remove by identity, since arrays do not compare as a whole."""
    items[:] = [each for each in items if each is not item]


def _forget_in_child() -> None:
    """A forked process has no sweeping thread, which may even have held the lock."""
    global _lock, _is_sweeping
    _lock = threading.RLock()
    _is_sweeping = False
    _lingering.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
