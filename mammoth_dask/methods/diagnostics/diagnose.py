"""What an analysis did: to each observation, and at each point."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr

from ...display import as_html, as_text, by_reason, pyplot
from ...docstrings import shares_keywords
from ...functions.arguments import Fields, Lazy
from ...grids.radius import Radius
from ...inputs import Observations, as_dataset
from ...observations.table import SAMPLED, Table
from ...planning.schedule import Use
from ...planning.verdicts import as_judged
from ..counting import COUNT, counting
from ..filtering.esmda.steps import Steps
from ..findings import PRIORS, Findings, inspections_of, reach_only, samplings_of, tabulated
from ..method import Method
from ..observing.terrain import with_ground
from ..parts import Analysis
from .choosing import DESCRIBING, method_for
from .crps import crps_of
from .ranks import draw_ranks, ranks_of
from .report import RowReport, column_of, index_of

_ORANGE = "#e69f00"
_BLUE = "#0072b2"
_STAGES = ("prior", "posterior")
CRPS = {"prior": "crps", "posterior": "posterior_crps"}
"""The column of each stage's score."""
_MOST_PLOTTED = 1_000_000
"""Of a lazy table with more rows, a sample is drawn."""


class Diagnostics:
    """The result of `md.diagnose`. Print it, show it in a notebook, or call `plot`.

    Attributes
    ----------
    observations : pandas.DataFrame
        A row for each row of the input, with its index, its columns and: `value` and `error` in the state's unit;
        `prior`, `posterior` and their `_spread`; `innovation`; `crps` and `posterior_crps`; `rank`, how many of the
        prior's `members` lie below the value once noise of the row's error is added to them; and `rejected`, the
        reason why it was not used, or "". For a lazy table it is a Dask DataFrame.
    count : xarray.DataArray
        Lazy: how many of the observations that were used cover each point.
    """

    def __init__(self, observations: pd.DataFrame, laid_out: Analysis, before: xr.Dataset, after: xr.Dataset) -> None:
        self.observations = observations
        self._laid_out = laid_out
        self._before = before
        self._after = after
        self._name = _first_variable(laid_out)
        self._member = laid_out.call.member if laid_out.call.member in before.dims else None

    @cached_property
    def count(self) -> xr.DataArray:
        if self._name in self._laid_out.call.parameters:  # every row that is used reaches it
            return xr.DataArray(len(self._used()), name=COUNT)
        return _count(self._laid_out, self._name)

    def _used(self) -> pd.DataFrame:
        return self.observations[self.observations["rejected"] == ""]

    def _rows(self) -> dict[str, str]:
        used = self._used()
        figures = {}
        for stage in _STAGES:
            misfit = used["value"] - used[stage]
            variance = used[f"{stage}_spread"] ** 2
            figures[stage] = misfit.mean(), (misfit**2).mean(), variance.mean(), used[CRPS[stage]].mean()
        verdicts, figures = dask.compute(self.observations["rejected"].value_counts(), figures)

        counts = verdicts.sort_index().sort_values(ascending=False, kind="stable").to_dict()
        rows = {"used": f"{counts.pop('', 0):,}", "rejected": by_reason(counts)}
        for stage, (mean, square, variance, crps) in figures.items():
            spread = f"; spread {variance**0.5:.4g}; CRPS {crps:.4g}" if self._member else ""
            rows[f"value - {stage}"] = f"mean {mean:.4g}, RMS {square**0.5:.4g}{spread}"
        return rows

    def _plotted(self) -> pd.DataFrame:
        used = self._used()[["value", "rank", *_STAGES]]
        if isinstance(used, pd.DataFrame):
            return used
        return used.sample(frac=min(1, _MOST_PLOTTED / max(len(used), 1)), random_state=0).compute()

    def __repr__(self) -> str:
        return as_text("Diagnostics", self._rows())

    def _repr_html_(self) -> str:
        return as_html("Diagnostics", self._rows())

    def plot(self, **index: int) -> Any:
        """Draw the increment, the spread, the innovations and the rank histogram, and return the figure.

        The maps are of the first observed variable. Keywords such as `level=3` choose the index along other
        dimensions, by default the first. With no members, the count of observations replaces spread and ranks.
        """
        figure, axes = pyplot().subplots(2, 2, figsize=(10, 7.5), layout="constrained")
        before = self._before[self._name]
        after = self._after[self._name]
        member = self._member
        used = self._plotted()
        units = after.attrs.get("units", "")
        increment = (after - before).mean(member) if member else after - before
        self._map(increment.assign_attrs(units=units), axes[0, 0], f"Increment of {after.name}", index, center=0)
        if member:
            spread = after.std(member, ddof=1).assign_attrs(units=units)
            self._map(spread, axes[0, 1], "Posterior spread", index, vmin=0)
            counts = np.bincount(used["rank"].dropna().astype(int), minlength=after.sizes[member] + 1)
            draw_ranks(axes[1, 1], counts, "Rank of each value in its prior ensemble")
        else:
            self._map(self.count, axes[0, 1], "Observations that reach each point", index, vmin=0)
            axes[1, 1].plot(used["prior"], used["value"], ".", markersize=3, color=_BLUE)
            axes[1, 1].set(title="Values against priors", xlabel="prior", ylabel="value")
        _draw_misfits(axes[1, 0], used, units)
        return figure

    def _map(self, field: xr.DataArray, ax: Any, title: str, index: dict[str, int], **colours: Any) -> None:
        shown = [dim for dim in self.count.dims or field.dims if dim not in index][-2:]
        field = field.isel({dim: index.get(str(dim), 0) for dim in field.dims if dim not in shown})
        units = field.attrs.get("units", "")
        if field.ndim == 2:
            field.plot.pcolormesh(ax=ax, cbar_kwargs={"label": units}, **colours)
            ax.set_facecolor("lightgrey")  # so that land is not taken for an increment of zero
        elif field.ndim == 0:
            ax.bar([self._name], [float(field)], color=_BLUE)
            ax.set_ylabel(units)
        else:
            field.plot.line(ax=ax)
            ax.set_ylabel(units)
        ax.set_title(title)


def _draw_misfits(ax: Any, used: pd.DataFrame, units: str) -> None:
    misfits = {f"value - {stage}": (used["value"] - used[stage]).dropna() for stage in _STAGES}
    bins = np.histogram_bin_edges(np.concatenate(list(misfits.values())), 40)
    for (label, misfit), colour in zip(misfits.items(), (_ORANGE, _BLUE)):
        ax.hist(misfit, bins, label=label, color=colour, alpha=0.6)
    ax.set(title="Innovations and residuals", xlabel=units, ylabel="observations")
    ax.margins(y=0.25)  # room for the legend
    ax.legend(frameon=False)


@shares_keywords(*DESCRIBING)
def diagnose(
    background: xr.Dataset | xr.DataArray,
    analysis: xr.Dataset | xr.DataArray,
    observations: Observations | None = None,
    *,
    radius: Radius | Sequence[Radius],
    method: Callable[..., Any] | None = None,
    **keywords: Any,
) -> Diagnostics:
    """Compare observations with the state before and after an analysis, by any method.

    Give the keywords that the method was given, so that the same observations are rejected. Other observations
    work too, such as withheld ones. Both states are computed where observations lie, so compute or persist a lazy
    analysis first if it is needed again. With `at=`, and for rows with `prior=`, there are no posteriors.

    Parameters
    ----------
    background, analysis : xarray.Dataset or xarray.DataArray
        The state before and after the analysis.

    Examples
    --------
    >>> ds, table = xr.Dataset({"t": ("x", [0.0, 0.0, 0.0])}), {"x": [0, 9], "value": [4, 4]}
    >>> diagnose(ds, md.cressman(ds, table, radius=2), table, radius=2).observations[["prior", "posterior", "rejected"]]
       prior  posterior      rejected
    0    0.0        4.0
    1    NaN        NaN  out of reach
    """
    before = as_dataset(background)
    after = as_dataset(analysis)
    chosen = method_for(method, before, radius, keywords, "diagnose")
    table = chosen.table(before, observations)
    return diagnostics_of(chosen, chosen.lay_out(before, table), table, after, index_of(observations))


def diagnostics_of(
    chosen: Method, laid_out: Analysis, table: Table, after: xr.Dataset, index: pd.Index | None = None
) -> Diagnostics:
    """Diagnose a method that is laid out already."""
    call = laid_out.call

    own_state = laid_out.own_state
    priors = [] if own_state is None else samplings_of(laid_out, own_state)
    posteriors = [] if call.trajectory else samplings_of(laid_out, with_ground(after, chosen.observing))
    modelled = laid_out.posteriors(after) if isinstance(laid_out, Steps) else None
    tabulate = partial(with_statistics, RowReport.of(chosen, laid_out), modelled=modelled)
    frame = tabulated(table, index, tabulate, inspections_of(laid_out), priors, posteriors)
    return Diagnostics(frame, laid_out, call.ds if own_state is None else call.on(own_state).ds, after)


def with_statistics(
    report: RowReport,
    given: Table,
    findings: Sequence[Findings],
    of_background: Sequence[Findings],
    of_analysis: Sequence[Findings],
    modelled: np.ndarray | None = None,
) -> pd.DataFrame:
    """Return the table of `diagnose`. Without findings `of_background`, the priors are those that the method saw.

    `modelled` are the posteriors, where a model of the user's has given them.
    """
    priors = column_of(given, of_background or findings, PRIORS)
    posteriors = column_of(given, of_analysis, PRIORS) if of_analysis else np.full(priors.shape, np.nan)
    for each in findings:
        if SAMPLED in each.table.columns:
            posteriors[each.table.rows[~each.table.columns[SAMPLED]]] = np.nan
    if modelled is not None:
        posteriors = modelled

    measured = report.measured(given, findings)
    rows = given.rows if given.row_numbers is None else given.row_numbers
    columns = {"rank": ranks_of(measured["value"], measured.get("error"), _by_member(priors), rows)}
    columns["members"] = np.full(len(priors), _by_member(priors).shape[1])
    for stage, values in zip(_STAGES, (priors, posteriors)):
        columns[stage] = _by_member(values).mean(axis=1)
        columns[f"{stage}_spread"] = values.std(axis=1, ddof=1) if values.ndim > 1 else np.full(len(values), np.nan)
        columns[CRPS[stage]] = crps_of(measured["value"], _by_member(values))
    columns["innovation"] = measured["value"] - columns["prior"]
    return report.frame(given, findings, columns)


def _by_member(values: np.ndarray) -> np.ndarray:
    return values if values.ndim > 1 else values[:, None]


def _first_variable(analysis: Analysis) -> str:
    """Return the variable that the maps show: the first that is observed, or else the first that is updated."""
    part = analysis.parts[0]
    updated = [name for use in part.uses for name, variable in use.layout.variables.items() if variable.writable]
    updated = updated or [each.name for each in part.unplaced]
    return next((name for name in part.rows.names if name in updated), updated[0])


def _count(analysis: Analysis, name: str) -> xr.DataArray:
    """Return a lazy map of how many of the observations that are used cover each point of a variable."""
    call = analysis.call
    counted = counting(Use(call.grids.layout([name], written=()).only(())))
    counts = []
    for part in analysis.parts:
        only_counting = replace(
            part,
            rows=replace(part.rows, table=as_judged(part.rows.table)),
            uses=[*map(reach_only, part.uses), counted],
            transition=part.transition if part.buddies else _nothing,
            step=None,
            unplaced=(),
        )
        (results,) = only_counting.results(call)
        counts.append(results[COUNT])
    return call.ds.assign({COUNT: sum(counts[1:], counts[0])})[COUNT]


def _nothing(state: Lazy, obs: Lazy, priors: np.ndarray) -> Fields:
    """Give each observation an empty transition, since only their number matters."""
    return {}
