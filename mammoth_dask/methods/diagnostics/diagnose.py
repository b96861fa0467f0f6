"""What an analysis did: to each observation, and at each point."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...core import compile_run
from ...display import as_html, as_text, by_reason, pyplot
from ...docstrings import shares_keywords
from ...functions.arguments import Fields, Lazy
from ...functions.preparing import vectorised
from ...grids.radius import Radius
from ...inputs import Observations, as_dataset, as_table, in_memory
from ...observations.table import Table
from ...planning.schedule import Use
from ..counting import COUNT, counting
from ..observing.background import with_ground
from ..observing.call import Call
from ..observing.measurements import SAMPLED
from ..observing.preparing import Operator
from .observe import observe
from .reading import Reading

_ORANGE, _BLUE = "#e69f00", "#0072b2"


class Diagnostics:
    """The result of `md.diagnose`. Print it, show it in a notebook, or call `plot`.

    Attributes
    ----------
    observations : pandas.DataFrame
        A row for each row of the input, with its columns and: `value` and `error` in the state's unit; `prior`,
        `posterior` and their `_spread`; `innovation`; `rank`, the number of members below the value; and
        `rejected`, the reason why it was not used, or "".
    count : xarray.DataArray
        Lazy: how many of the observations that were used cover each point.
    """

    def __init__(
        self,
        observations: pd.DataFrame,
        count: xr.DataArray,
        fields: tuple[xr.DataArray, xr.DataArray],
        member: str | None,
    ) -> None:
        self.observations = observations
        self.count = count
        self._fields = fields
        self._member = member

    def _used(self) -> pd.DataFrame:
        return self.observations[self.observations["rejected"] == ""]

    def _rows(self) -> dict[str, str]:
        used = self._used()
        rejected = self.observations["rejected"]
        rows = {"used": f"{len(used):,}", "rejected": by_reason(rejected[rejected != ""].value_counts().to_dict())}
        for stage in ("prior", "posterior"):
            misfit = used["value"] - used[stage]
            spread = used[f"{stage}_spread"]
            rows[f"value - {stage}"] = f"mean {misfit.mean():.4g}, RMS {(misfit**2).mean() ** 0.5:.4g}"
            rows[f"value - {stage}"] += f"; spread {(spread**2).mean() ** 0.5:.4g}" * bool(self._member)
        return rows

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
        before, after = self._fields
        member = self._member
        used = self._used()
        units = after.attrs.get("units", "")
        increment = (after - before).mean(member) if member else after - before
        self._map(increment.assign_attrs(units=units), axes[0, 0], f"Increment of {after.name}", index, center=0)
        if member:
            spread = after.std(member, ddof=1).assign_attrs(units=units)
            self._map(spread, axes[0, 1], "Posterior spread", index, vmin=0)
            axes[1, 1].hist(used["rank"], np.arange(after.sizes[member] + 2) - 0.5, color=_BLUE)
            title = "Rank of each value in its prior ensemble"
            axes[1, 1].set(title=title, xlabel="members below", ylabel="observations")
        else:
            self._map(self.count, axes[0, 1], "Observations that reach each point", index, vmin=0)
            axes[1, 1].plot(used["prior"], used["value"], ".", markersize=3, color=_BLUE)
            axes[1, 1].set(title="Values against priors", xlabel="prior", ylabel="value")
        _draw_misfits(axes[1, 0], used, units)
        return figure

    def _map(self, field: xr.DataArray, ax: Any, title: str, index: dict[str, int], **colours: Any) -> None:
        shown = [dim for dim in self.count.dims if dim not in index][-2:]
        field = field.isel({dim: index.get(str(dim), 0) for dim in field.dims if dim not in shown})
        units = field.attrs.get("units", "")
        if field.ndim == 2:
            field.plot.pcolormesh(ax=ax, cbar_kwargs={"label": units}, **colours)
            ax.set_facecolor("lightgrey")  # so that land is not taken for an increment of zero
        else:
            field.plot.line(ax=ax)
            ax.set_ylabel(units)
        ax.set_title(title)


def _draw_misfits(ax: Any, used: pd.DataFrame, units: str) -> None:
    misfits = {f"value - {stage}": (used["value"] - used[stage]).dropna() for stage in ("prior", "posterior")}
    bins = np.histogram_bin_edges(np.concatenate(list(misfits.values())), 40)
    for (label, misfit), colour in zip(misfits.items(), (_ORANGE, _BLUE)):
        ax.hist(misfit, bins, label=label, color=colour, alpha=0.6)
    ax.set(title="Innovations and residuals", xlabel=units, ylabel="observations")
    ax.margins(y=0.25)  # room for the legend
    ax.legend(frameon=False)


@shares_keywords(observe)
def diagnose(
    background: xr.Dataset | xr.DataArray,
    analysis: xr.Dataset | xr.DataArray,
    observations: Observations | None = None,
    *,
    radius: Radius | Sequence[Radius],
    member: str | None = None,
    outlier: float | None = None,
    background_error: float | str | None = None,
    variable: str | None = None,
    value: str = "value",
    error: float | str | None = "error",
    operator: Operator | None = None,
    prior: str | None = None,
    elevation: str | tuple[str, str] = "elevation",
    elevation_scale: float | str | None = None,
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
    keywords |= {"member": member, "outlier": outlier, "background_error": background_error, "variable": variable}
    keywords |= {"value": value, "error": error, "operator": operator, "prior": prior}
    keywords |= {"elevation": elevation, "elevation_scale": elevation_scale}
    table = in_memory(as_table(observations, before, keywords.get("storage_options")), "md.diagnose")
    reading = Reading.of(before, table, radius, keywords)
    seen = reading.seen(reading.call)[1]
    name = reading.updated[0]
    posteriors = _posteriors(reading, after) if not reading.call.trajectory else seen.priors * np.nan
    columns = row_statistics(reading.observed.table.columns["value"], seen.priors, posteriors)
    frame = reading.report.frame(columns, seen.used)
    count = _count(reading.call, name, seen.used)
    return Diagnostics(frame, count, (reading.call.ds[name], after[name]), reading.call.member)


def _posteriors(reading: Reading, analysis: xr.Dataset) -> np.ndarray:
    """Observe the analysis as the background was observed. Rows that are not sampled get NaN."""
    background = reading.observed.observer.background
    observed = reading.observed
    background = background._replace(error=1.0) if background and background.lapse_rate else None
    if background:
        analysis = with_ground(analysis, background.elevation, background.lapse_rate)
    later = reading.call.on(analysis)
    # Nothing is checked the second time, so the background's errors are not needed.
    observed = replace(observed, observer=replace(observed.observer, background=background, has_errors=False, units=()))
    lacking = [name for name in observed.sampled() if name not in later.on_grid]
    if lacking:
        raise ValueError(f"analysis lacks {lacking[0]!r}, which background has: pass the whole result of the method")
    updated = [name for name in reading.updated if name in later.on_grid]
    posteriors = reading._replace(observed=observed, updated=updated, settings={}).seen(later)[1].priors
    posteriors[~observed.table.columns.get(SAMPLED, np.ones(len(posteriors), bool))] = np.nan
    return posteriors


def row_statistics(values: np.ndarray, priors: np.ndarray, posteriors: np.ndarray) -> Fields:
    """Return each row's rank and innovation, and the mean and spread of its prior and posterior."""
    before, after = (each if each.ndim > 1 else each[:, None] for each in (priors, posteriors))
    columns = {"rank": np.where(np.isnan(before).any(axis=1), np.nan, (values > before.T).sum(axis=0))}
    for stage, members in (("prior", before), ("posterior", after)):
        columns[stage] = members.mean(axis=1)
        columns[f"{stage}_spread"] = members.std(axis=1, ddof=1) if priors.ndim > 1 else np.full(len(values), np.nan)
    return columns | {"innovation": values - columns["prior"]}


def _count(call: Call, name: str, used: Table) -> xr.DataArray:
    """Return a lazy map of how many of the `used` observations cover each point."""
    use = counting(Use(call.grids.layout([name], ()).only(())))
    new = compile_run([use], used, vectorised(_mark), call.options, call.runtime, counted=False)
    return call.ds.assign(new)[COUNT]


def _mark(state: Lazy, obs: Lazy) -> Fields:
    """Give each observation an empty transition, since only their number matters."""
    return {}
