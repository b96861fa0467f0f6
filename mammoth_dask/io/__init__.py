"""Files and URLs: states and observations are read here, and results are written.

- `state.py` and `observations.py` tell a file's format with `formats.py`, and pass it to the module of that format.
  The readers that make tables are in `readers/`.
- `output.py` writes a result, and `members.py` writes restart files. Each appears whole or not at all.
- `storage.py` makes paths and URLs work alike. `copies.py`, `credentials.py`, `claims.py` and the `zarr_` modules
  add what remote storage needs.
"""

from .states.opening import open_state
from .tables.reading import read_observations
from .writing.members import write_members
from .writing.output import check_output, write

__all__ = ["check_output", "open_state", "read_observations", "write", "write_members"]
