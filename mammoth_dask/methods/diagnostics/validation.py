"""Cross-validation: estimating each observation from all the others, in one pass over the state."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr

from ...core import run
from ...docstrings import shares_keywords
from ...grids.radius import Radius
from ...inputs import Observations, as_dataset
from ...observations.table import Table
from ..findings import PRIORS, Findings, inspections_of, tabulated
from ..method import Method
from .choosing import DESCRIBING, solver_of
from .own_estimates import cross_validated
from .own_verdicts import call_of
from .report import RowReport, column_of, index_of, warn_of_dropped


@shares_keywords(*DESCRIBING)
def cross_validate(
    method: Callable[..., Any],
    ds: xr.Dataset | xr.DataArray,
    observations: Observations | None = None,
    *,
    radius: Radius,
    trigger: Callable[..., Any] | None = None,
    aggregate: Callable[..., Any] | None = None,
    **keywords: Any,
) -> pd.DataFrame:
    """Estimate each observation from all the others.

    Give the keywords that you would give the method; each method takes only its own. The state is read at once,
    but only where observations lie.

    Parameters
    ----------
    method : function
        `optimal_interpolation`, `letkf`, `ensemble_filter` with `transform=`, or one pass of `cressman` or `barnes`.
        Or `run`, for your own functions.
    trigger, aggregate : callable, optional
        For `run`, your own functions. The aggregate is called at each row's own place, with the other rows'
        transitions. The trigger may not take `reach`.
    outputs : list or mapping, optional
        For `run`, each becomes a column. For other methods it adds nothing to the result, but a `transform` that
        returns outputs still needs them declared here.
    stride : int
        Has no effect: each estimate is made at the observation's own place.

    Returns
    -------
    pandas.DataFrame
        The input's rows, with `value` and `error` in the state's unit; `prior`; `estimate`, which is the prior plus
        the increment that the other rows make at that very place; `estimate_error`, its standard deviation, if the
        method has one; and `rejected`, the reason why the row is not used, or "". Rejected rows are estimated too.
        For a lazy table it is a Dask DataFrame, of which one task makes all the estimates.
        For `run`, it has the input's rows as they are, `rejected`, and `NAME_estimate` for each name that the
        aggregate returns.

    Examples
    --------
    >>> table = {"x": [0, 1, 2], "value": [1.0, 5.0, 3.0]}
    >>> cross_validate(md.cressman, xr.Dataset(coords={"x": [0, 1, 2]}), table, radius=2).estimate.tolist()
    [5.0, 2.0, 5.0]
    """
    if method is run:
        if trigger is None or aggregate is None:
            raise TypeError("cross_validate(md.run, ...) needs your functions: pass trigger= and aggregate=")
        return cross_validated(call_of(ds, observations, trigger, aggregate, radius, keywords), index_of(observations))
    if trigger is not None or aggregate is not None:
        raise TypeError("trigger= and aggregate= are the keywords of md.run: pass that as the method")

    chosen = replace(Method.of(solver_of(method, "cross_validate"), radius, keywords), is_cross_validated=True)
    dataset = as_dataset(ds)
    table = chosen.table(dataset, observations)
    analysis = chosen.lay_out(dataset, table)
    if any(part.estimator is None for part in analysis.parts):
        raise TypeError(
            f"cross_validate takes a method that has estimates in one pass, not {method.__name__}, in which each row "
            f"changes the later ones. Use md.letkf"
        )

    inspections = inspections_of(analysis, with_estimates=True)
    warn_of_dropped(inspections)
    tabulate = partial(_with_estimates, RowReport.of(chosen, analysis))
    return tabulated(table, index_of(observations), tabulate, inspections)  # type: ignore[no-any-return]


def _with_estimates(report: RowReport, given: Table, findings: Sequence[Findings]) -> pd.DataFrame:
    columns = {name: column_of(given, findings, name) for name in findings[0].columns if name != PRIORS}
    return report.frame(given, findings, columns, stale="prior|estimate(_error)?|rejected")
