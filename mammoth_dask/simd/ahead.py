"""Compiling on a second core. Numba compiles one kernel at a time, so the second needs a process of its own.

A method says which kernels it will need last. If this process then has to compile anything, another begins on those,
and leaves them in the cache on disk. Should that process fail, they are simply compiled here.
"""

import atexit
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numba

_POLL_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 120


@dataclass
class _Errand:
    """Some kernels, and a function that compiles them by calling them."""

    exercise: Callable[[], None]
    functions: list[Callable[..., Any]]
    has_begun: bool = False
    process: subprocess.Popen[bytes] | None = None


_errands: dict[Callable[[], None], _Errand] = {}


def expect(exercise: Callable[[], None], kernels: Sequence[Any]) -> None:
    """Note that these kernels will be needed. `exercise` is a module's function that calls them. Nothing starts yet."""
    if exercise not in _errands:
        _errands[exercise] = _Errand(exercise, [kernel.py_func for kernel in kernels])


def begin(missing: Callable[..., Any]) -> None:
    """Start the other processes, now that a kernel was not found on disk."""
    for errand in list(_errands.values()):
        if not errand.has_begun:
            errand.has_begun = True
            if missing not in errand.functions:  # or this process would only wait for that one
                with suppress(OSError):
                    errand.process = _start(errand.exercise)


def chances(missing: Callable[..., Any]) -> Iterator[None]:
    """Yield each time that it is worth looking on disk again, for as long as another process works on this kernel."""
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    for errand in list(_errands.values()):
        if errand.process is None or missing not in errand.functions:
            continue
        while errand.process.poll() is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            yield
        yield


def _start(exercise: Callable[[], None]) -> subprocess.Popen[bytes]:
    code = f"from {exercise.__module__} import {exercise.__name__}; {exercise.__name__}()"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    if numba.config.CACHE_DIR:
        environment["NUMBA_CACHE_DIR"] = numba.config.CACHE_DIR
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", code],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    atexit.register(_end, process)
    return process


def _end(process: subprocess.Popen[bytes]) -> None:
    """Leave no process behind. The cache's files are replaced whole, so a kill cannot damage them."""
    process.kill()
    process.wait()
