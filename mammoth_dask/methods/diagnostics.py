"""What an analysis did: to each observation, and at each point."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr

from ..compiler.functions import prepare
from ..compiler.layout import placing
from ..compiler.radius import Radius
from ..compiler.schedule import make_schedule
from ..compiler.table import Table, as_frame
from ..core import compile_run
from ..display import as_html, as_text, by_reason, pyplot
from ..inputs import Observations, as_dataset, as_table
from ..kernels.records import Fields, Lazy
from ..kernels.speeds import batched
from .background import HEIGHT, Background, read_background, unusable
from .ensemble import Observing, Operator, observe
from .keywords import by_pass, optional_positive
from .measurements import error_names
from .observation_space import as_batch
from .priors import GIVEN, priors, screen
from .problem import Problem

_COUNT = "observation_count"
_ORANGE, _BLUE = "#e69f00", "#0072b2"
_SOLVER_ONLY = {"taper", "inflation", "rtps", "rtpp", "update", "bounds", "max_observations", "length_scale"}
"""Keywords of the methods that reject nothing. They are accepted, so that one mapping serves both calls."""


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
        self.observations, self.count = observations, count
        self._fields, self._member = fields, member

    def _used(self) -> pd.DataFrame:
        return self.observations[self.observations["rejected"] == ""]

    def _rows(self) -> dict[str, str]:
        used, rejected = self._used(), self.observations["rejected"]
        rows = {"used": f"{len(used):,}", "rejected": by_reason(rejected[rejected != ""].value_counts().to_dict())}
        for stage in ("prior", "posterior"):
            misfit, spread = used["value"] - used[stage], used[f"{stage}_spread"]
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
        (before, after), member, used = self._fields, self._member, self._used()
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
    ax.legend(frameon=False)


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
    elevation_scale: float | None = None,
    **keywords: Any,
) -> Diagnostics:
    """Compare observations with the state before and after an analysis, by any method.

    Give the keywords that the method was given, so that the same observations are rejected. Other observations
    work too, such as withheld ones. Both states are computed where observations lie, so compute or persist a lazy
    analysis first if it is needed again. With `prior=`, there are no posteriors.

    Examples
    --------
    >>> ds, table = xr.Dataset({"t": ("x", [0.0, 0.0, 0.0])}), {"x": [0, 9], "value": [4, 4]}
    >>> diagnose(ds, md.cressman(ds, table, radius=2), table, radius=2).observations[["prior", "posterior", "rejected"]]
       prior  posterior      rejected
    0    0.0        4.0
    1    NaN        NaN  out of reach
    """
    before, after = as_dataset(background), as_dataset(analysis)
    given, outlier = as_table(observations, before), optional_positive("outlier", outlier)
    running: Any = {name: each for name, each in keywords.items() if name not in _SOLVER_ONLY}
    # Of several passes, the first says what is rejected.
    first: Any = next(iter(by_pass(radius)), radius)
    problem, later = (Problem(ds, given, first, member, running) for ds in (before, after))
    described = None
    if background_error is not None:
        described = read_background(problem, background_error, elevation, elevation_scale)
    choices = _observable(problem, described.read if described else [])
    if error == "error" and outlier is None and not given.find(*error_names("error", value)):
        error = None
    observing = observe(problem, choices, variable, value, error, operator, prior)
    columns = _statistics(problem, later, observing)
    name = next((source for source in observing.sources if isinstance(source, str)), choices[0])
    used = _used(problem, name, _reasons(problem, columns, described, outlier))
    frame = as_frame(given.columns).set_axis(given.rows)
    frame = frame.assign(**{k: pd.Series(v, problem.table.rows) for k, v in columns.items()}, rejected="")
    for reason, rows in used.rejected:
        frame.loc[rows, "rejected"] = reason
    return Diagnostics(frame, _count(problem, name, used), (before[name], after[name]), problem.member)


def _observable(problem: Problem, besides: list[str]) -> list[str]:
    names = [name for name in problem.floats() if name not in besides]
    return [name for name in names if not problem.member or problem.member in problem.ds.variables[name].dims]


def _statistics(problem: Problem, later: Problem, observing: Observing) -> Fields:
    if lacking := [name for name in observing.sampled if name not in later.on_grid]:
        raise ValueError(f"analysis lacks {lacking[0]!r}, which background has: pass the whole result of the method")
    table = problem.table
    samples = dask.compute(*(each.sample(observing.sampled, table) for each in (problem, later)))
    columns: Fields = {name: table.columns[name] for name in ("value", "error") if name in table.columns}
    for stage, sample in zip(("prior", "posterior"), samples):
        members = priors(as_batch(*sample), as_batch(table.columns), observing.sources, observing.members)
        members = members.reshape(len(table), *observing.members or [1])
        if stage == "prior":
            below = (columns["value"] > members.T).sum(axis=0)
            columns["rank"] = np.where(np.isnan(members).any(axis=1), np.nan, below)
        elif GIVEN in table.columns:
            members = members * np.nan
        columns[stage] = members.mean(axis=1)
        columns[f"{stage}_spread"] = members.std(axis=1, ddof=1) if observing.members else np.full(len(table), np.nan)
    return columns | {"innovation": columns["value"] - columns["prior"]}


def _reasons(problem: Problem, columns: Fields, background: Background | None, outlier: float | None) -> Fields:
    """What the method's trigger drops."""
    table = problem.table
    innovation, error = columns["innovation"], columns.get("error", np.zeros(len(table)))
    if background is None:
        return screen(innovation, np.hypot(error, np.nan_to_num(columns["prior_spread"])), outlier)
    sigma = background.error_in(as_batch(*dask.compute(*problem.sample(background.sampled, table))))
    return unusable(innovation, error, sigma, table.columns[HEIGHT], outlier)


def _used(problem: Problem, name: str, reasons: Fields) -> Table:
    """The observations that cover a point of the variable, and that no reason drops."""
    table, layout = problem.table, problem.grids.layout([name])
    used = make_schedule(layout, table, problem.options, problem.runtime.machine, sampled=()).table
    for reason, mask in reasons.items():
        used = used.without(mask[np.searchsorted(table.rows, used.rows)], reason)
    return used


def _count(problem: Problem, name: str, used: Table) -> xr.DataArray:
    layout = problem.grids.layout([name])
    zeros = xr.Variable(layout.dims, np.broadcast_to(0, layout.grid.shape))
    ds = problem.ds.assign({_COUNT: zeros})
    layout = replace(layout, ds=ds, variables={_COUNT: placing(zeros, layout.dims)})
    functions = prepare(batched(_mark), "trigger"), prepare(batched(_tally), "aggregate")
    used = replace(used, carried=())
    arrays = compile_run(layout, used, *functions, problem.options, problem.runtime, sampled=(), counted=False)
    return ds[_COUNT].copy(data=arrays[_COUNT])


def _mark(state: Lazy, obs: Lazy) -> Fields:
    return {}


def _tally(transitions: Lazy, state: Lazy) -> Fields:
    return {_COUNT: np.diff(transitions.starts)}
