"""Watching work while it runs."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from tqdm import tqdm

from . import cluster, installation
from .events import Event, listeners
from .report import Report


@contextmanager
def monitor(progress: bool = True) -> Iterator[Report]:
    """Show a progress bar for what is computed inside the block, and keep a report of it.

    Parameters
    ----------
    progress : bool
        Whether to show the bar.

    Examples
    --------
    >>> with md.monitor() as report:  # doctest: +SKIP
    ...     analysis = md.letkf(ensemble, observations, radius=10).compute()
    >>> report.dropped  # doctest: +SKIP
    {'no value': 3}
    """
    report = Report()
    lock = threading.Lock()
    began = time.monotonic()
    client = cluster.active_client()
    # A notebook paints what comes on stderr as a warning.
    stream = sys.stdout if "ipykernel" in sys.modules else None
    bar = tqdm(desc="mammoth", unit=" tasks", disable=not progress, file=stream)

    def listen(event: Event) -> None:
        if client and event.get("client", client.id) != client.id:
            return
        with lock:
            report._record(event)
            done, total = report._progress()
            bar.total = total
            bar.unit = " iterations" if report.iterations and not total else " tasks"
            bar.update(done - bar.n)
            if event["kind"] == "step":
                bar.set_postfix_str(f"step {event['number']} of {event['steps']}, misfit {event['misfit']:.3g}")

    listeners.append(listen)
    try:
        with installation.listening(client) if client else nullcontext():
            yield report
    finally:
        listeners.remove(listen)
        bar.close()
        report.seconds = time.monotonic() - began

    threads_used = {event["thread"] for event in report._attempts.values()}
    is_synchronous = not client and threads_used == {threading.get_ident()}
    report.threads = 1 if is_synchronous else cluster.machine().threads
