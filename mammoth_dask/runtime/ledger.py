"""Adding up what the triggers of a run drop, wherever they report to."""

import threading
import warnings
from weakref import WeakKeyDictionary

from ..compiler.losses import Losses, Lost
from .events import Event

_lock = threading.Lock()
_reported: WeakKeyDictionary[Losses, dict[int, Lost]] = WeakKeyDictionary()


def enter(losses: Losses | None, event: Event) -> str | None:
    """Note a finished task. After the last trigger of a computation, return the warning if one is due."""
    if losses is None or "lost" not in event:
        return None
    with _lock:
        by_block = _reported.setdefault(losses, {})
        by_block[event["block"]] = event["lost"]
        if len(by_block) < losses.triggers:
            return None
        del _reported[losses]
    return losses.warning(entry for block in sorted(by_block) for entry in by_block[block])


def enter_here(losses: Losses | None, event: Event) -> None:
    """The same without a cluster."""
    if message := enter(losses, event):
        warnings.warn(message, stacklevel=1)
