"""The `mammoth-dask` command.

`commands.py` has the commands, `spellings.py` reads the values of their options, and `compiling.py` serves `compile`.
"""

from .commands import main

__all__ = ["main"]
