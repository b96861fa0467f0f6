"""Files and URLs: states and observations are read here, and results are written.

- `states/` opens a gridded state, and `tables/` reads observations. Both tell and decode a file with `formats/`.
- `writing/` drafts a result, or a restart file for each member.
- `storage/` makes paths and URLs work alike, and puts drafts in their place: whole, or not at all.
"""

from .states import adopting
from .states.opening import open_state
from .tables.reading import read_observations
from .writing.members import write_members
from .writing.output import write
from .writing.targets import check_output

__all__ = ["check_output", "open_state", "read_observations", "write", "write_members"]

adopting.install()
