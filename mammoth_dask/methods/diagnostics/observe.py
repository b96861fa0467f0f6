"""The *observe* step by itself: each observation's prior, and whether a method would use it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from ...dask_tools.layers import with_layer
from ...docstrings import shares_keywords
from ...graph.tasks import gather
from ...grids.radius import Radius
from ...inputs import Observations, as_dataset, as_table
from ...kernels.transitions import Transitions
from ...observations.partitions import LazyTable, TableBatch
from ...planning.losses import warn_of_losses
from ...planning.routing import Router
from ...planning.schedule import OnWorkers
from ...warning import collected_warnings
from ..filtering.custom import ensemble_filter
from ..filtering.letkf import letkf
from ..interpolation.optimal import optimal_interpolation
from ..observing.preparing import About
from ..observing.priors import Observer
from .reading import Reading, Seen, failing_buddies
from .report import RowReport


@shares_keywords(letkf, optimal_interpolation, ensemble_filter)
def observe(
    ds: xr.Dataset | xr.DataArray,
    observations: Observations | None = None,
    *,
    radius: Radius | Sequence[Radius],
    **keywords: Any,
) -> pd.DataFrame:
    """Compute each observation's prior, and say whether a method would use it.

    Give the keywords that you would give the method. The state is read at once, but only where observations lie.

    Parameters
    ----------
    taper, rtps, rtpp, stride, outputs, transform, static, static_weight
        These have no effect. They are accepted so that one mapping of keywords serves every call.

    Returns
    -------
    pandas.DataFrame
        The input's rows and columns, with `value` and `error` in the state's units; `prior_1` to `prior_N`, or
        `prior` without members; and `rejected`, the reason why a row would not be used, or "". A method that is
        given this table and `prior="prior"` has the same result as with the input. For a Dask DataFrame or a
        Parquet folder the result is a Dask DataFrame, and the state is read only when that is computed.

    Examples
    --------
    >>> ds = xr.Dataset({"t": (("member", "x"), [[0.0, 2.0], [4.0, 8.0]])})
    >>> observe(ds, {"x": [0.5, 9], "value": [3, 3]}, error=1, radius=2)
         x  value  error  prior_1  prior_2      rejected
    0  0.5    3.0    1.0      1.0      6.0
    1  9.0    3.0    1.0      NaN      NaN  out of reach
    """
    dataset = as_dataset(ds)
    table = as_table(observations, dataset, keywords.get("storage_options"))
    reading = Reading.of(dataset, table, radius, keywords)
    if isinstance(table, LazyTable):
        return _lazily(reading)  # type: ignore[no-any-return]
    schedule, seen = reading.seen(reading.call)
    warn_of_losses(schedule)
    frame = reading.report.with_priors(seen.priors, seen.used)
    return frame.set_axis(observations.index) if isinstance(observations, pd.DataFrame) else frame


def _lazily(reading: Reading) -> Any:
    """Send each row to its home block for its priors, and the priors back to the row's partition."""
    triggers = reading.graph(reading.call)
    settings = list(reading.settings.values())
    schedule = triggers.schedule
    assert isinstance(schedule.rows, OnWorkers)
    warn_of_losses(schedule)
    graph, found = triggers.transitions_by_batch()
    failed: Any = np.arange(0)
    if any(each.buddy for each in settings):
        triggers.budgets[schedule.home].check_serial()
        everything = Task(None, gather, *(piece for pieces in found for piece in pieces))
        key = f"buddies-{triggers.token}"
        space = schedule.grids[0].layout.grid.metric.space
        layer: dict[Key, Task] = {key: Task(key, partial(failing_buddies, space, settings), everything)}
        graph = with_layer(graph, key, layer)
        failed = TaskRef(key)
    finish = partial(_of_batch, schedule.router, reading.about, reading.observed.observer, reading.given.thinned)
    given, table = (each.in_memory() for each in (reading.given, reading.observed.table))
    with collected_warnings():
        like = finish(TableBatch(given, table, reading.given.partitions.index[:0]), np.arange(0))  # type: ignore[attr-defined]
    return schedule.rows.partitions.frame(finish, like, graph, [[failed, *pieces] for pieces in found])


def _of_batch(
    router: Router,
    about: About,
    observer: Observer,
    thinned: int,
    batch: TableBatch,
    failed: np.ndarray,
    *pieces: Sequence[Transitions],
) -> pd.DataFrame:
    """Return one partition of the result. Its example rows are there until the end, to give all the same types."""
    given, table, index = batch
    assert table.row_numbers is not None
    own_rows = table.row_numbers[table.examples :]

    def in_batch(rows: np.ndarray) -> np.ndarray:
        return table.examples + np.searchsorted(own_rows, rows)

    found = gather(*pieces)
    if found:
        found = Transitions(found.fields, found.routes | {"row": in_batch(found.routes["row"])})
    routed = router.route(table, with_examples=True)
    failed = in_batch(failed[np.isin(failed, own_rows)])
    seen = Seen.of(table, routed, found, failed, observer.members)
    report = RowReport(replace(given, thinned=thinned), table, about, observer)
    return report.with_priors(seen.priors, seen.used).iloc[table.examples :].set_axis(index)
