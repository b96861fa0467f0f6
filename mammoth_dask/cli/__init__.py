"""The `mammoth-dask` command. `commands.py` has the commands, and `spellings.py` reads the values of their options."""

from .commands import main

__all__ = ["main"]
