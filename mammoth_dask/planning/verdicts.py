"""Each row of a call has one verdict: it is used, or it is dropped for one reason.

The first run that sees a row gives that verdict. A later pass over the same rows gets them marked as judged, so that
it neither counts them nor warns of them again.
"""

import numpy as np

from ..observations.table import Table

_JUDGED = "_judged"


def as_judged(table: Table) -> Table:
    """Return the table, marked as having its verdicts already."""
    return table.apply(_marked)


def is_judged(table: Table) -> bool:
    return _JUDGED in table.columns


def _marked(table: Table) -> Table:
    return table.assign(**{_JUDGED: np.ones(len(table), bool)})
