"""`iterate`: MapReduce in a loop over cached parts of the data, after Twister4Azure. It uses none of the gridded code.

Begin with `loop`. It reads the `parts`, cutting up any `datasets`, and gives each iteration to the runner in `local` or
`cluster`. Both find the parts in the `cache`, fill it by `loading`, and run the tasks of `graph`, whose functions are
in `steps` and `shuffle`. On a cluster, `placement` decides which worker is each part's host: the one that
maps it.
"""

from .loop import Done, NotConverged, iterate

__all__ = ["Done", "NotConverged", "iterate"]
