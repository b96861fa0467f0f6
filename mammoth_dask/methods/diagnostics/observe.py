"""The *observe* step by itself: each observation's prior, and whether a method would use it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...docstrings import shares_keywords
from ...grids.radius import Radius
from ...inputs import Observations, as_dataset
from ...observations.table import WHOLE_COLUMN, Table
from ..findings import Findings, inspections_of, samplings_of, tabulated
from ..observing.keywords import OF_COLUMNS
from .choosing import DESCRIBING, method_for
from .report import RowReport, index_of, warn_of_dropped


@shares_keywords(*DESCRIBING)
def observe(
    ds: xr.Dataset | xr.DataArray,
    observations: Observations | None = None,
    *,
    radius: Radius | Sequence[Radius],
    method: Callable[..., Any] | None = None,
    **keywords: Any,
) -> pd.DataFrame:
    """Compute each observation's prior, and say whether a method would use it.

    Give the keywords that you would give the method. The state is read at once, but only where observations lie.
    With `static=`, the verdicts are those of the blended ensemble, and the priors are those of `ds`.

    Returns
    -------
    pandas.DataFrame
        The input's rows and columns, with `value` and `error` in the state's units; `prior_1` to `prior_N`, or
        `prior` without members; and `rejected`, the reason why a row would not be used, or "". If an operator
        takes columns, `whole_column` marks its rows. A method that is given this table and `prior="prior"` has the
        same result as with the input. For a Dask DataFrame or a Parquet folder the result is a Dask DataFrame, and
        the state is read only when that is computed.

    Examples
    --------
    >>> ds = xr.Dataset({"t": (("member", "x"), [[0.0, 2.0], [4.0, 8.0]])})
    >>> observe(ds, {"x": [0.5, 9], "value": [3, 3]}, error=1, radius=2)
         x  value  error  prior_1  prior_2      rejected
    0  0.5    3.0    1.0      1.0      6.0
    1  9.0    3.0    1.0      NaN      NaN  out of reach
    """
    dataset = as_dataset(ds)
    chosen = method_for(method, dataset, radius, keywords, "observe")
    table = chosen.table(dataset, observations)
    analysis = chosen.lay_out(dataset, table)

    inspections = inspections_of(analysis)
    warn_of_dropped(inspections)
    shown = [] if analysis.own_state is None else [samplings_of(analysis, analysis.own_state)]
    tabulate = partial(_tabulate, RowReport.of(chosen, analysis))
    return tabulated(table, index_of(observations), tabulate, inspections, *shown)  # type: ignore[no-any-return]


def _tabulate(
    report: RowReport, given: Table, findings: Sequence[Findings], shown: Sequence[Findings] | None = None
) -> pd.DataFrame:
    """Return the table of `observe`. It marks the rows of columns, so that their priors are localised as they were."""
    frame = report.with_priors(given, findings, shown)
    tables = [each.table for each in findings if WHOLE_COLUMN in each.table.columns]
    if tables:
        marks = np.zeros(len(given), bool)
        for table in tables:
            marks[table.rows] = table.columns[WHOLE_COLUMN]
        frame[OF_COLUMNS] = marks
    return frame
