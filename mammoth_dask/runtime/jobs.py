"""What `iterate` tells the dashboard of a job."""

from contextlib import suppress
from dataclasses import dataclass
from types import TracebackType

from distributed import Client

from .events import NAME


@dataclass
class JobReport:
    """The state of one job. Inside its `with` block it is sent whenever it changes, if there is a cluster."""

    client: Client | None
    name: str
    parts: int
    most: int
    """The limit on the iterations."""
    iterations: int = 0
    seconds: float = 0.0
    """The time of the last iteration."""
    loads: int = 0
    state: str = "running"

    def __enter__(self) -> "JobReport":
        self._send()
        return self

    def note_iteration(self, seconds: float, loads: int) -> None:
        self.iterations += 1
        self.seconds = seconds
        self.loads += loads
        self._send()

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.state = "done"
        elif isinstance(error, Exception):
            self.state = f"failed with {type(error).__name__}"  # its text may never have left the caller
        else:
            self.state = "stopped"
        with suppress(Exception):  # a lost scheduler must not hide the error that ended the job
            self._send()

    def _send(self) -> None:
        if self.client:
            self.client.log_event(NAME, vars(self) | {"kind": "job", "client": self.client.id})
