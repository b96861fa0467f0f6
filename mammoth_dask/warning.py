"""Giving warnings at a call: from the user's own line, and each once."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

PACKAGE = str(Path(__file__).parent) + os.sep
"""How the path of each of the package's own files begins."""

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def warn(message: str) -> None:
    """Warn from the user's own line, however deep the call."""
    messages = _collected.get()
    if messages is not None:
        return messages.append(message)
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, stacklevel=level)


class Warnings(set[str]):
    """Gives each warning of a call once, however many grids and passes find it. An empty message gives none."""

    def __call__(self, message: str) -> None:
        if message and message not in self:
            if _collected.get() is None:
                self.add(message)
            warn(message)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Put warnings into a list instead of giving them, so that a task can send them back to the caller."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)
