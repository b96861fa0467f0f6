"""The errors of reading and writing, which name the file and the cause."""

from __future__ import annotations

import importlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType

from ..warning import warn


class FileError(ValueError):
    """A file is damaged, ambiguous or of the wrong kind."""


class StorageError(OSError):
    """A request to remote storage failed, for another reason than a missing object or denied access."""


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Return a context in which every failure becomes an error that names the path."""
    try:
        yield
    except (ImportError, MemoryError, Warning, StorageError):
        raise
    except Exception as error:
        text = " ".join(str(error).split())
        if isinstance(error, FileError):
            is_named = text.startswith((f"{path}: ", f"{path}/"))
            raise FileError(text if is_named else f"{path}: {text}") from None
        if isinstance(error, FileNotFoundError | PermissionError) and str(path) in text:
            raise
        # On a damaged file the libraries raise anything, from KeyError to RuntimeError.
        cause = f"{type(error).__name__}: {text}"
        raise FileError(f"{path}: cannot be read; it may be truncated or damaged ({cause})") from error


def report_left_out(path: object, reasons: Mapping[Hashable, str], wanted: Sequence[str] | None) -> None:
    """Refuse a call that wants a variable that cannot be read. Warn a call that does not say which it wants."""
    for name in wanted or ():
        if name in reasons:
            raise FileError(f"{name!r} {reasons[name]}")
    if reasons and wanted is None:
        first = next(iter(reasons))
        warn(f"{path}: left out {list(reasons)}, since {first!r} {reasons[first]}")


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        library = module.partition(".")[0]
        advice = f'run pip install ".[{extra}]" in a checkout of mammoth_dask'
        raise ImportError(f"{purpose} needs {library}: {advice}") from error
