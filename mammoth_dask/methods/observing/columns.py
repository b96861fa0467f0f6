"""The columns that *observe* adds to a table. Their names begin with an underscore, so users never see them."""

from ...kernels.stencils import ANGLE
from ...observations.table import SAMPLED

QUANTITY = "_quantity"
"""The number of what each row measures."""

OBSERVED = "_observed"
"""In place of the column `variable`, the name of what each row measures, where a system has an operator of its own."""

LEVEL = "_level"
"""For an operator that reads it, the row's position along the state's vertical coordinate."""

GIVEN = "_prior"
"""The priors that were computed elsewhere."""

WAS_OUTLIER = "_was_outlier"
FAILED_BUDDIES = "_failed_buddies"
"""Whether the call of `md.observe` that made the table rejected the row, by one check or by the other."""

IS_MONITORED = "_monitored"
"""Whether a row is only scored, and never assimilated."""

IS_FILL = "_fill"
"""For a method without errors, whether the value is a code for a missing one."""

ELEVATION = "_elevation"
"""The station's elevation, in the unit of the state's."""

HEIGHT = "_height"
"""The station's elevation divided by `elevation_scale`."""

DRIFTS = "_drifts"
"""For kriging, the row's value of each drift, in the unit of the state's."""

READ_BY_TRIGGERS = (
    QUANTITY,
    GIVEN,
    SAMPLED,
    WAS_OUTLIER,
    FAILED_BUDDIES,
    IS_MONITORED,
    IS_FILL,
    ELEVATION,
    HEIGHT,
    DRIFTS,
    ANGLE,
)
