"""Events: the small dictionaries by which running work tells the plugins and the monitors what happened."""

from collections.abc import Callable
from typing import Any

from ..version import __version__

Event = dict[str, Any]

NAME = f"mammoth-{__version__}"
"""The name of the plugins, of their handlers and of the topic that workers log to. It differs between versions."""
RELAYED = f"{NAME}-relayed"
"""The name of the relay, and of the topic on which it passes events to the clients that have a monitor open."""
WARNINGS = f"{NAME}-warnings"
"""The topic of warnings, which every client hears."""

PHASES = ("trigger", "aggregate")
"""The roles of the tasks that do a run's work. Tasks of every other role only pass data on, and run at once."""

listeners: list[Callable[[Event], None]] = []


def publish(event: Event) -> None:
    """Hand an event to every monitor that is open in this process. Its `kind` says what happened."""
    for listener in list(listeners):
        listener(event)
