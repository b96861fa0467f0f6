"""Refusing a cluster whose Python, or whose version of this package, differs from the caller's.

Dask sends a local function as bytecode, which can crash another version of Python as soon as it is unpickled. So the
questions here are functions of the standard library, which travel by name. Ask them before sending anything else.
"""

import pkgutil
import platform
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from weakref import WeakKeyDictionary

from distributed import Client

from ..version import __version__
from .requests import Survey, run_on_worker

_lock = threading.Lock()
_surveys: WeakKeyDictionary[Client, Survey] = WeakKeyDictionary()
"""For each client whose scheduler has passed, what its workers have answered."""


def require_same(client: Client) -> list[str]:
    """Raise `RuntimeError` if the scheduler or a worker differs. Otherwise return the addresses of the workers."""
    with _lock:
        if client not in _surveys:
            _refuse("the scheduler", client.sync(_difference, client.run_on_scheduler))
            _surveys[client] = Survey(_difference_of_worker)

        workers = list(client.nthreads())
        for address, difference in _surveys[client].answers(client, workers).items():
            _refuse(f"the worker {address}", difference)
        return workers


def _refuse(where: str, difference: str | None) -> None:
    if difference:
        raise RuntimeError(
            f"{where} {difference}. Install that same version in the environment or image of the cluster's scheduler "
            "and workers, and start the cluster again"
        )


async def _difference_of_worker(client: Client, address: str) -> str | None:
    return await _difference(partial(run_on_worker, client, address))


async def _difference(run_there: Callable[..., Awaitable[str]]) -> str | None:
    """Describe how another process differs from this one, or return None if it does not."""
    their_python = _release(await run_there(platform.python_version))
    our_python = _release(platform.python_version())
    if their_python != our_python:
        return f"has Python {their_python}, and this process has Python {our_python}"

    try:
        theirs = await run_there(pkgutil.resolve_name, "mammoth_dask:__version__")
    except (ImportError, AttributeError):  # a folder of that name, which is not the package, gives the second
        return f"cannot import mammoth_dask, and this process has {__version__}"
    if theirs != __version__:
        return f"has mammoth_dask {theirs}, and this process has {__version__}"
    return None


def _release(version: str) -> str:
    """Return "3.12" for "3.12.4". Bytecode does not change within such a release."""
    major, minor, *_ = version.split(".")
    return f"{major}.{minor}"
