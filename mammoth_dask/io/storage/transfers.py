"""Move many runs of bytes between memory and a file in one call.

Python gives up the GIL at each call to the system, and threads that make thousands of them mostly wait for each other.
"""

import numpy as np
from numba import types

from ...simd.jit import kernel

_SIGNATURE = types.intp(types.intc, types.uintp, types.uintp, types.int64)
_pread = types.ExternalFunction("pread", _SIGNATURE)
_pwrite = types.ExternalFunction("pwrite", _SIGNATURE)


@kernel
def transfer(descriptor: int, memory: np.ndarray, positions: np.ndarray, ends: np.ndarray, is_write: bool) -> int:
    """Move the runs that lie one after another in the bytes `memory`, and at `positions` in the file.

    Return the number of runs before the first that was cut short or failed.
    """
    address = np.int64(memory.ctypes.data)
    done = 0
    for run in range(len(ends)):
        length = ends[run] - done
        if is_write:
            count = _pwrite(descriptor, address + done, length, positions[run])
        else:
            count = _pread(descriptor, address + done, length, positions[run])
        if count != length:
            return run
        done += length
    return len(ends)
