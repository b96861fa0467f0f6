"""Move many runs of bytes between memory and a file in one call.

Python gives up the GIL at each call to the system, and threads that make thousands of them mostly wait for each other.
"""

import numpy as np
from numba import types

from ...simd.jit import kernel, read_only

_SIGNATURE = types.intp(types.intc, types.uintp, types.uintp, types.int64)
_pread = types.ExternalFunction("pread", _SIGNATURE)
_pwrite = types.ExternalFunction("pwrite", _SIGNATURE)


@kernel
def transfer(descriptor: int, memory: np.ndarray, offsets: np.ndarray, runs: np.ndarray, is_write: bool) -> int:
    """Move the runs that lie one after another in the bytes `memory`.

    Each row of `runs` has a chunk, the run's start in it and its end in `memory`. The chunks are at `offsets` in the
    file. Return the number of runs before the first that was cut short or failed.
    """
    address = np.int64(memory.ctypes.data)
    done = 0
    for run in range(len(runs)):
        position = offsets[runs[run, 0]] + runs[run, 1]
        length = runs[run, 2] - done
        if is_write:
            count = _pwrite(descriptor, address + done, length, position)
        else:
            count = _pread(descriptor, address + done, length, position)
        if count != length:
            return run
        done += length
    return len(runs)


def compile_transfer() -> None:
    """Call the kernel on no runs, with the types that a window gives it."""
    transfer(-1, read_only(np.zeros(0, np.uint8)), np.zeros(0, np.int64), np.zeros((0, 3), np.int64), False)
