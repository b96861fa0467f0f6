"""Observations against the background and the analysis, over many cycles."""

import io
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd

from ...display import pyplot
from ...io.storage.locations import Location, StorageOptions, files_below, locate
from .diagnose import CRPS, Diagnostics
from .ranks import draw_ranks

USED = "used"
_KEYS = ("cycle", "variable", "level", "reason")
_COLOURS = {"prior": "#e69f00", "posterior": "#0072b2"}
_MOST_PANELS = 48


Tables = Callable[[], Iterable[tuple[int, Any]]]
"""It yields each table of diagnostics with its cycle's number, afresh at each call."""


class _Levels(NamedTuple):
    """A column, and the levels that its values are rounded to."""

    column: str
    labels: np.ndarray

    def nearest(self, rows: pd.DataFrame) -> np.ndarray:
        if self.column not in rows:
            return np.full(len(rows), np.nan)
        heights = rows[self.column].to_numpy(float)
        nearest = abs(np.nan_to_num(heights)[:, None] - self.labels).argmin(axis=1)
        return np.where(np.isnan(heights), np.nan, self.labels[nearest])


class Statistics:
    """The result of `md.statistics`. Print it, or call `table`, `rank_histogram`, `plot` or `plot_ranks`."""

    def __init__(self, tables: Tables, levels: _Levels | None) -> None:
        self._tables = tables
        self._levels = levels
        self._sums = self._summed(partial(_sums, levels, []))

    def _summed(self, summing: Callable[[int, pd.DataFrame], pd.DataFrame]) -> pd.DataFrame:
        """Read every table, and join what `summing` makes of each, given its cycle's number."""
        sums = []
        for cycle, table in self._tables():
            if isinstance(table, pd.DataFrame):
                sums.append(summing(cycle, table))
            else:
                sums += dask.compute(*map(dask.delayed(partial(summing, cycle)), table.to_delayed()))
        filled = [each for each in sums if len(each)]
        return pd.concat(filled) if filled else pd.DataFrame()

    def table(self, by: str | Sequence[str] = _KEYS) -> pd.DataFrame:
        """Return the statistics of each group of observations.

        Parameters
        ----------
        by : str or list of str
            Some of "cycle", "variable", "level" and "reason", or of the tables' own columns, such as "system".
            Without "reason", only the rows that were used count.

        Returns
        -------
        pandas.DataFrame
            One row for each group. `count` is its size. The prior and the posterior each have a `_bias` (the estimate
            less the value), an `_rmse`, and a total `_spread` that combines the ensemble's spread with the
            observations' error. `error` is the error that was given. `desroziers_error` estimates the true one, as the
            root of the mean product of the prior's and the posterior's misfits. `crps` and `posterior_crps` are
            the mean scores of the rows that have one.
        """
        by = [by] if isinstance(by, str) else list(by)
        columns = [name for name in by if name not in _KEYS]
        rows = self._summed(partial(_sums, self._levels, columns)) if columns else self._sums
        _check_groups(by, rows)
        if "reason" not in by:
            rows = rows[rows["reason"] == USED]
        sums = rows.drop(columns=[key for key in _KEYS if key not in by]).groupby(by, dropna=False).sum()

        def mean(name: str) -> pd.Series:
            return sums[name] / sums[f"{name} count"].where(sums[f"{name} count"] > 0)

        table = {"count": sums["row count"]}
        for stage in _COLOURS:
            table[f"{stage}_bias"] = mean(f"{stage} misfit")
            table[f"{stage}_rmse"] = mean(f"{stage} square") ** 0.5
            table[f"{stage}_spread"] = mean(f"{stage} variance") ** 0.5
        products = mean("product")
        table["error"] = mean("error square") ** 0.5
        table["desroziers_error"] = products.where(products >= 0) ** 0.5
        for column in CRPS.values():
            table[column] = mean(column)
        return pd.DataFrame(table)

    def rank_histogram(self, by: str | Sequence[str] = "variable") -> pd.DataFrame:
        """Count the observations at each rank in their prior ensemble, over all cycles.

        Parameters
        ----------
        by : str or list of str
            The groups, as in `table`.

        Returns
        -------
        pandas.DataFrame
            One row for each group, and a column for each rank from 0 to the number of members. A calibrated ensemble
            gives equal counts. Tables without the column `members` are left out: their ranks ignore the errors.
        """
        by = [by] if isinstance(by, str) else list(by)
        rows = self._summed(partial(_rank_counts, self._levels, by))
        if len(rows) and "reason" not in by:
            rows = rows[rows["reason"] == USED]
        if not len(rows):
            raise ValueError(
                "no observation that was used has a rank: the state must have members, and the tables the column "
                "'members', which those of version 0.1.0 lack"
            )
        _check_groups(by, rows)
        sizes = rows.groupby(by, dropna=False)["members"].nunique()
        if sizes.max() > 1:
            raise ValueError(
                f"the ensemble had {sorted(set(map(int, rows['members'])))} members, and ranks among different numbers "
                f"cannot be added: pass by={[*by, 'members']}"
            )

        every_rank = pd.RangeIndex(rows["members"].max() + 1, name="rank")
        counts = rows.groupby([*by, "rank"], dropna=False, observed=True)["row count"].sum()
        return counts.unstack("rank", fill_value=0).reindex(columns=every_rank, fill_value=0)

    def __repr__(self) -> str:
        return self.table(["variable", "reason"]).to_string(float_format="{:.3g}".format)

    def _repr_html_(self) -> str:
        return self.table(["variable", "reason"]).to_html(float_format="{:.3g}".format)

    def plot(self, variable: str | None = None, reason: str = USED) -> Any:
        """Draw one variable's RMSE, total spread and bias against the cycle and the level, and return the figure.

        Parameters
        ----------
        variable : str, optional
            The observed variable. By default, the first that has rows with this `reason`.
        reason : str
            Which rows to draw: "used", or a reason for rejection.
        """
        known = list(dict.fromkeys(zip(self._sums["variable"], self._sums["reason"])))
        variable = next((name for name, why in known if why == reason), None) if variable is None else variable
        if (variable, reason) not in known:
            raise ValueError(f"there are no rows of {variable!r} with the reason {reason!r}; there are {known}")
        by_cycle = self.table(["variable", "reason", "cycle"]).loc[(variable, reason)]
        by_level = self.table(["variable", "reason", "level"]).loc[(variable, reason)]
        vertical = self._levels.column if self._levels else None
        has_levels = by_level.index.notna().sum() > 1
        figure, axes = pyplot().subplot_mosaic(
            "TTL;TTL;CCL" if has_levels else "T;T;C", figsize=(10, 5.5), layout="constrained"
        )
        for stage, colour in _COLOURS.items():
            for name, label, style in (("rmse", "RMSE", "-"), ("spread", "total spread", "--"), ("bias", "bias", ":")):
                axes["T"].plot(by_cycle[f"{stage}_{name}"], style, color=colour, label=f"{stage} {label}")
                if has_levels:
                    axes["L"].plot(by_level[f"{stage}_{name}"], by_level.index, style, color=colour, marker=".")
        axes["T"].set_title(f"{variable}, {reason}")
        figure.legend(*axes["T"].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
        axes["C"].plot(by_cycle["count"], color="grey")
        axes["C"].set(xlabel="cycle", ylabel="observations", ylim=(0, 1.1 * by_cycle["count"].max()))
        if has_levels:
            axes["L"].set(title="All cycles", ylabel=vertical)
            grows_downwards = any(word in str(vertical).lower() for word in ("pres", "dep", "sigma"))
            axes["L"].yaxis.set_inverted(grows_downwards)
        return figure

    def plot_ranks(self, by: str | Sequence[str] = "variable") -> Any:
        """Draw each group's `rank_histogram` in a panel of its own, and return the figure."""
        histograms = self.rank_histogram(by)
        if len(histograms) > _MOST_PANELS:
            raise ValueError(
                f"by={by!r} gives {len(histograms)} groups, and a figure holds {_MOST_PANELS}: "
                f"use fewer keys, or draw some rows of rank_histogram yourself"
            )
        columns = min(len(histograms), 4)
        rows = math.ceil(len(histograms) / columns)
        figure = pyplot().figure(figsize=(1 + 3 * columns, 2.8 * rows), layout="constrained")
        for number, (group, counts) in enumerate(histograms.iterrows(), 1):
            labels = dict(zip(histograms.index.names, group if isinstance(group, tuple) else [group]))
            title = ", ".join(f"{name} {label}" for name, label in labels.items()).removeprefix("variable ")
            possible = counts.to_numpy()[: labels.get("members", len(counts)) + 1]
            draw_ranks(figure.add_subplot(rows, columns, number), possible, title)
        return figure


def _check_groups(by: Sequence[str], rows: pd.DataFrame) -> None:
    empty = [name for name in by if name not in _KEYS and rows[name].isna().all()]
    if not by or empty:
        raise ValueError(f"by={by!r} must name some of {list(_KEYS)}, or columns that the observations have")


def statistics(
    cycles: str | os.PathLike[str] | Iterable[Diagnostics | pd.DataFrame],
    levels: Mapping[str, Sequence[float]] | None = None,
    *,
    storage_options: StorageOptions = None,
) -> Statistics:
    """Sum up the diagnostics of many cycles, by variable, level and reason.

    Parameters
    ----------
    cycles : path, URL or iterable
        The folder that `md.cycle` was given as `diagnostics=`, or a result of `md.diagnose` for each cycle.
    levels : mapping, optional
        A column and its levels, such as `{"pressure": [850, 500, 250]}`. Each row goes to the nearest.
    storage_options : dict, optional
        Options for the fsspec file system of a URL, such as credentials.

    Returns
    -------
    Statistics
        Print it, or call its `table`, `rank_histogram`, `plot` or `plot_ranks`.

    Examples
    --------
    >>> ds, table = xr.Dataset({"t": ("x", [0.0, 0.0])}), {"x": [0], "value": [4], "variable": "t"}
    >>> statistics([md.diagnose(ds, ds + 3, table, radius=2)]).table("variable")[["prior_bias", "posterior_rmse"]]
              prior_bias  posterior_rmse
    variable
    t               -4.0             1.0
    """
    if levels is not None and (not isinstance(levels, Mapping) or len(levels) != 1):
        raise ValueError(f"levels={levels!r} must map one column to its levels, such as {{'pressure': [850, 500]}}")
    rounding = None
    for column, labels in (levels or {}).items():
        rounding = _Levels(column, np.array(labels, float))

    tables: Tables
    if isinstance(cycles, str | os.PathLike):
        folder = locate(cycles, storage_options)
        tables = partial(_recorded, folder)
        shown = str(folder)
    else:
        tables = partial(enumerate, [each.observations if isinstance(each, Diagnostics) else each for each in cycles])
        shown = "cycles"

    result = Statistics(tables, rounding)
    if not len(result._sums):
        raise ValueError(f"{shown!r} holds no diagnostics: give md.cycle a folder as diagnostics=, and name it here")
    if rounding and result._sums["level"].isna().all():
        raise ValueError(f"levels names {rounding.column!r}, but no observation has a value in such a column")
    return result


def _recorded(folder: Location) -> Iterator[tuple[int, pd.DataFrame]]:
    """Read the tables that `md.cycle` wrote, one at a time, each with its cycle's number."""
    for name in sorted(files_below(folder)):
        found = re.fullmatch(r"cycle-(\d+)(/part-\d+)?\.csv", name)
        if found:
            text = io.BytesIO((folder / name).read_bytes())
            yield int(found[1]), pd.read_csv(text, dtype={"variable": str, "system": str, "rejected": str})


def _sums(levels: _Levels | None, columns: Sequence[str], cycle: int, rows: pd.DataFrame) -> pd.DataFrame:
    """Return one table's sums and counts by group. Unlike means, they can be added over cycles."""
    if not len(rows):
        return pd.DataFrame()
    rows = rows.reset_index(drop=True)
    unknown = pd.Series(np.nan, rows.index)
    variance = rows.get("error", unknown) ** 2
    misfits = {stage: rows[stage] - rows["value"] for stage in _COLOURS}

    terms = {"error square": variance, "product": misfits["prior"] * misfits["posterior"]}
    for stage, misfit in misfits.items():
        terms[f"{stage} misfit"] = misfit
        terms[f"{stage} square"] = misfit**2
        terms[f"{stage} variance"] = rows[f"{stage}_spread"] ** 2 + variance
        terms[CRPS[stage]] = rows.get(CRPS[stage], unknown)
    counts = {f"{name} count": each.notna() for name, each in terms.items()}

    keys = _keys(levels, columns, cycle, rows)
    table = pd.DataFrame(keys | terms | counts | {"row count": 1})
    return table.groupby(list(keys), dropna=False, observed=True).sum().reset_index()


def _rank_counts(levels: _Levels | None, by: Sequence[str], cycle: int, rows: pd.DataFrame) -> pd.DataFrame:
    """Return how many of one table's rows have each rank, by group, by reason and by the number of members."""
    if not {"rank", "members", *CRPS.values()} <= set(rows.columns):  # an earlier version's, or the user's own
        return pd.DataFrame()
    rows = rows[rows["rank"].notna() & (rows["members"] > 1)].reset_index(drop=True)
    keys = _keys(levels, [name for name in by if name not in _KEYS], cycle, rows)
    keys = {name: keys[name] for name in (*by, "reason")}
    keys |= {name: rows[name].astype(int) for name in ("members", "rank")}
    table = pd.DataFrame(keys | {"row count": 1})
    return table.groupby(list(keys), dropna=False, observed=True).sum().reset_index()


def _keys(levels: _Levels | None, columns: Sequence[str], cycle: int, rows: pd.DataFrame) -> dict[str, Any]:
    """Return what rows are grouped by: the usual keys, and these further columns."""
    blank = pd.Series(np.nan, rows.index, object)
    keys = {
        "cycle": cycle,
        "variable": rows.get("variable", "value"),
        "level": levels.nearest(rows) if levels else np.nan,
        "reason": rows["rejected"].fillna("").replace("", USED),
        **{name: rows.get(name, blank) for name in columns},
    }
    if "system" in columns:  # a row without one belongs to the system of its variable
        keys["system"] = keys["system"].astype(object).where(keys["system"].notna(), keys["variable"])
    return keys
