"""Adding up the observations that the triggers of a run drop, in order to warn once if they are many."""

import threading
from itertools import chain
from weakref import WeakKeyDictionary

from ..planning.losses import Losses, Lost
from .events import Event

_lock = threading.Lock()
_reported: WeakKeyDictionary[Losses, dict[int, Lost]] = WeakKeyDictionary()
"""For each unfinished run, what the trigger of each block has dropped."""


def enter(losses: Losses, event: Event) -> str | None:
    """Note what a finished trigger dropped. After the run's last trigger, return the warning if one is due."""
    with _lock:
        by_block = _reported.setdefault(losses, {})
        by_block[event["block"]] = event["lost"]
        if len(by_block) < losses.triggers:
            return None
        del _reported[losses]
    in_order = [by_block[block] for block in sorted(by_block)]
    return losses.warning(chain.from_iterable(in_order))
