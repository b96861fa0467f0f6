"""Run a model's programs side by side, so that none outlives the job."""

import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import TypeVar

import psutil

T = TypeVar("T")
_GRACE = 10.0
"""The seconds that a program has to end by itself, once it is told to."""


class Programs:
    """The programs of one forecast."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._running: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()
        self._is_stopped = False

    def run(self, arguments: Sequence[str], log: Path) -> int:
        """Run a program to its end, and return its status."""
        with self._lock, log.open("wb") as file:
            if self._is_stopped:
                raise InterruptedError("the forecast was stopped")
            process = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=file, stderr=file, cwd=self._folder)
            self._running.append(process)
        return process.wait()

    def run_all(self, tasks: Sequence[Callable[[], T]], parallel: int) -> list[T]:
        """Call tasks that use `run`, some at a time. The first failure, or a signal to end, stops them all."""
        with _signals_as_exits(), ThreadPoolExecutor(parallel) as pool:
            try:
                futures = [pool.submit(task) for task in tasks]
                done, _ = wait(futures, return_when=FIRST_EXCEPTION)
                return [future.result() for future in futures if future in done]
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
                self._stop()

    def _stop(self) -> None:
        """End each program that still runs, with those that it has started, such as a script's mpirun."""
        with self._lock:
            self._is_stopped = True
        family = []
        for process in self._running:
            with suppress(psutil.NoSuchProcess):
                if process.returncode is None:
                    parent = psutil.Process(process.pid)
                    family += [parent, *parent.children(recursive=True)]
        for member in family:
            with suppress(psutil.Error):
                member.terminate()
        _, alive = psutil.wait_procs(family, timeout=_GRACE)
        for member in alive:
            with suppress(psutil.Error):
                member.kill()


@contextmanager
def _signals_as_exits() -> Iterator[None]:
    """Turn the signals that would end the process at once, as a batch system's does, into an orderly exit."""

    def leave(number: int, frame: FrameType | None) -> None:
        raise SystemExit(128 + number)

    numbers = []
    if threading.current_thread() is threading.main_thread():
        known = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
        numbers = [number for number in known if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
