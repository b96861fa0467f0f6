"""Observations against the background and the analysis, over many cycles."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...display import pyplot
from ...io.storage.locations import Location, StorageOptions, files_below, locate
from .diagnose import Diagnostics

USED = "used"
_KEYS = ("cycle", "variable", "level", "reason")
_COLOURS = {"prior": "#e69f00", "posterior": "#0072b2"}


class Statistics:
    """The result of `md.statistics`. Print it, or call `table` or `plot`."""

    def __init__(self, sums: pd.DataFrame, vertical: str | None) -> None:
        self._sums = sums
        self._vertical = vertical

    def table(self, by: str | Sequence[str] = _KEYS) -> pd.DataFrame:
        """Return the statistics of each group of observations.

        Parameters
        ----------
        by : str or list of str
            Some of "cycle", "variable", "level" and "reason". Without "reason", only the rows that were used count.

        Returns
        -------
        pandas.DataFrame
            One row for each group. `count` is its size. The prior and the posterior each have a `_bias` (the estimate
            less the value), an `_rmse`, and a total `_spread` that combines the ensemble's spread with the
            observations' error. `error` is the error that was given. `desroziers_error` estimates the true one, as the
            root of the mean product of the prior's and the posterior's misfits.
        """
        by = [by] if isinstance(by, str) else list(by)
        if not by or set(by) - set(_KEYS):
            raise ValueError(f"by={by!r} must name some of {list(_KEYS)}")
        rows = self._sums if "reason" in by else self._sums[self._sums["reason"] == USED]
        sums = rows.drop(columns=[key for key in _KEYS if key not in by]).groupby(by, dropna=False).sum()

        def mean(name: str) -> pd.Series:
            return sums[name] / sums[f"{name} count"].where(sums[f"{name} count"] > 0)

        table = {"count": sums["count"]}
        for stage in _COLOURS:
            table[f"{stage}_bias"] = mean(f"{stage} misfit")
            table |= {
                f"{stage}_rmse": mean(f"{stage} square") ** 0.5,
                f"{stage}_spread": mean(f"{stage} variance") ** 0.5,
            }
        products = mean("product")
        return pd.DataFrame(
            table | {"error": mean("error") ** 0.5, "desroziers_error": products.where(products >= 0) ** 0.5}
        )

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
        by_cycle, by_level = (
            self.table(["variable", "reason", key]).loc[(variable, reason)] for key in ("cycle", "level")
        )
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
            axes["L"].set(title="All cycles", ylabel=self._vertical)
            grows_downwards = any(word in str(self._vertical).lower() for word in ("pres", "dep", "sigma"))
            axes["L"].yaxis.set_inverted(grows_downwards)
        return figure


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
        Print it, or call its `table` or `plot`.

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
    vertical, labels = next(iter(levels.items())) if levels else (None, ())
    tables: Iterable[tuple[int, Any]]
    if isinstance(cycles, str | os.PathLike):
        folder = locate(cycles, storage_options)
        tables = _recorded(folder)
        shown = str(folder)
    else:
        tables = enumerate(each.observations if isinstance(each, Diagnostics) else each for each in cycles)
        shown = "cycles"
    sums = [_sums(number, rows, vertical, np.array(labels, float)) for number, rows in tables if len(rows)]
    if not sums:
        raise ValueError(f"{shown!r} holds no diagnostics: give md.cycle a folder as diagnostics=, and name it here")
    if vertical and all(each["level"].isna().all() for each in sums):
        raise ValueError(f"levels names {vertical!r}, but no observation has a value in such a column")
    return Statistics(pd.concat(sums), vertical)


def _recorded(folder: Location) -> Iterator[tuple[int, pd.DataFrame]]:
    """Read the tables that `md.cycle` wrote, one at a time, each with its cycle's number."""
    for name in sorted(files_below(folder)):
        found = re.fullmatch(r"cycle-(\d+)(/part-\d+)?\.csv", name)
        if found:
            text = io.BytesIO((folder / name).read_bytes())
            yield int(found[1]), pd.read_csv(text, dtype={"variable": str, "rejected": str})


def _sums(cycle: int, rows: pd.DataFrame, vertical: str | None, labels: np.ndarray) -> pd.DataFrame:
    """Return one cycle's sums and counts by group. Unlike means, they can be added over cycles."""
    rows = rows.reset_index(drop=True)
    variance = rows.get("error", pd.Series(np.nan, rows.index)) ** 2
    level = np.full(len(rows), np.nan)
    if vertical in rows:
        heights = rows[vertical].to_numpy(float)
        nearest = abs(np.nan_to_num(heights)[:, None] - labels).argmin(axis=1)
        level = np.where(np.isnan(heights), np.nan, labels[nearest])
    terms = {"error": variance, "product": (rows["prior"] - rows["value"]) * (rows["posterior"] - rows["value"])}
    for stage in _COLOURS:
        misfit = rows[stage] - rows["value"]
        terms |= {f"{stage} misfit": misfit, f"{stage} square": misfit**2}
        terms[f"{stage} variance"] = rows[f"{stage}_spread"] ** 2 + variance
    keys = {"cycle": cycle, "variable": rows.get("variable", "value"), "level": level}
    keys["reason"] = rows["rejected"].fillna("").replace("", USED)
    counts = {f"{name} count": each.notna() for name, each in terms.items()} | {"count": 1}
    return pd.DataFrame(keys | terms | counts).groupby(list(_KEYS), dropna=False).sum().reset_index()
