"""Files: states and observations in, analyses out."""

from .members import write_members
from .observations import read_observations
from .output import check_output, write
from .state import open_state

__all__ = ["check_output", "open_state", "read_observations", "write", "write_members"]
