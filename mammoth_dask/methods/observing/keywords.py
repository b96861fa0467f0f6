"""The keywords that say what is observed, and how it is checked."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...observations.table import Table
from ...units import full_turn
from ..keywords import Spelling, is_number, keyword, optional, positive, positive_or_infinite, positive_or_text
from .operator import operators_in, sources_of

Operators = Callable[..., Any] | Mapping[str, Callable[..., Any]]

OF_COLUMNS = "whole_column"
"""The user's column that marks the given priors which were made from whole columns."""


def _column(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name}={value!r} must be the name of a column of observations")
    return value


def _column_of_priors(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(
            f"prior must name a column, not be a {type(value).__name__}: add the priors to the observations, "
            f"as in table.assign(hx=list(priors)), and pass prior='hx'"
        )
    return value


def _lapse_rate(name: str, value: Any) -> Any:
    rates = value.values() if isinstance(value, Mapping) else [value]
    if not all(is_number(rate) and math.isfinite(rate) for rate in rates):
        raise ValueError(f"{name}={value!r} must be a change for each metre of height, such as -0.0065")
    return value


def _elevation(name: str, value: Any) -> Any:
    is_pair = isinstance(value, tuple | list) and len(value) == 2
    if not (isinstance(value, str) or is_pair):
        raise TypeError(f"{name}={value!r} must be a name, or a pair of the variable's name and the column's")
    return value


@dataclass(frozen=True, kw_only=True, eq=False)
class ObservingKeywords:
    variable: str | None = keyword(
        None,
        kind="str, optional",
        about="The observed variable. It is needed unless the table has a `variable` column, or `ds` has only one "
        "variable.",
        spelling=Spelling.WORD,
    )
    value: str = keyword("value", kind="str", about="The column of values.", check=_column, spelling=Spelling.WORD)
    error: float | str | None = keyword(
        None,
        kind="float or str, optional",
        about="The observations' standard deviation, in the unit of the values, or the column that holds it. By "
        'default it is the column that is named after the values, such as "TEMP_error", or else "error".',
        check=optional(positive_or_text),
        spelling=Spelling.VALUE,
    )
    member: str | None = keyword(
        None,
        kind="str, optional",
        about="The dimension of members, if it is not called member, number, realization, ensemble or ens.",
        spelling=Spelling.WORD,
    )
    operator: Operators | None = keyword(
        None,
        kind="callable or mapping, optional",
        about="`operator(state, obs)` returns the observed quantity, for each member, from the sampled state. A "
        "mapping gives one for names in the `variable` column. `md.Operator` adds a unit, columns or a footprint. "
        "Outside the ensemble filters, the innovations still correct the observed variable one for one.",
    )
    prior: str | None = keyword(
        None,
        kind="str, optional",
        about="Priors computed elsewhere: a column with a value for each member, or the stem of `NAME_1`, `NAME_2`, "
        "and so on. Rows where all are NaN take theirs from the state, as do all rows in later passes.",
        check=optional(_column_of_priors),
        spelling=Spelling.WORD,
    )
    winds: Sequence[str] | None = keyword(
        None,
        kind="pair of str, optional",
        about='The components along the grid\'s x and y, such as `("U", "V")`, whose observations are eastward and '
        "northward. `()` says that the observations follow the grid too.",
        spelling=Spelling.WORDS,
    )
    at: Any = keyword(
        None,
        kind="time or list of times, optional",
        about="The time to analyse, if `ds` is a forecast at several times. Each prior is interpolated to its "
        "observation's time, and all observations act on the state at `at`. The result is shaped like "
        "`ds.sel(time=at)`. A list gives a smoother.",
        spelling=Spelling.VALUES,
    )
    lapse_rate: float | Mapping[str, float] | None = keyword(
        None,
        kind="float or mapping, optional",
        about="The observed variable's change with each metre of height, such as -0.0065, or a mapping of that by "
        "variable. Each prior gains it times the station's elevation less the state's there.",
        check=optional(_lapse_rate),
        spelling=Spelling.NUMBERS_BY_NAME,
    )
    elevation: str | tuple[str, str] = keyword(
        "elevation",
        kind="str or pair of str",
        about="The name of the elevation in `ds` and in the table, or the two names.",
        check=_elevation,
        spelling=Spelling.VALUES,
    )
    outlier: float | None = keyword(
        None,
        kind="float, optional",
        about="Reject innovations beyond this many times sqrt(error² + prior variance). By default only gross errors "
        "are rejected, beyond 50, and `np.inf` keeps those too.",
        check=optional(positive_or_infinite),
        spelling=Spelling.NUMBER,
    )
    buddy: float | None = keyword(
        None,
        kind="float, optional",
        about="Reject rows that lie over this many standard deviations from what the others estimate at their place.",
        check=optional(positive),
        spelling=Spelling.NUMBER,
    )

    @property
    def ground(self) -> str:
        """The name of the state's elevation."""
        return self.elevation if isinstance(self.elevation, str) else self.elevation[0]

    @property
    def elevation_column(self) -> str:
        return self.elevation if isinstance(self.elevation, str) else self.elevation[1]

    @property
    def operators_columns(self) -> list[str]:
        """The columns that operators declare as footprints or as angles, such as a beam's elevation."""
        found = []
        for operator in operators_in(self.operator):
            found += [name for name, unit in sources_of(operator.columns).values() if full_turn(unit)]
            if isinstance(operator.footprint, str):
                found.append(operator.footprint)
        return found

    @property
    def error_columns(self) -> list[str]:
        """The columns that may hold the errors, the best first. Each of several quantities may have its own."""
        if self.error is None:
            return [f"{self.value}_error", "error"]
        return [self.error] if isinstance(self.error, str) else []

    @property
    def asks_for_errors(self) -> bool:
        """Whether a check is asked for that cannot be made without errors."""
        return self.buddy is not None or self.outlier not in (None, math.inf)

    def of_columns(self) -> "ObservingKeywords":
        """Return only the keywords that name the values and errors, which workers need to read a lazy table."""
        return ObservingKeywords(value=self.value, error=self.error)

    def has_column_rows(self, table: Table) -> bool:
        """Tell whether some rows' priors may be made from whole columns, by an operator or elsewhere."""
        is_declared = self.prior is not None and table.find(OF_COLUMNS) is not None
        return is_declared or any(operator.column for operator in operators_in(self.operator))

    def finds_errors(self, table: Table) -> bool:
        return self.error is not None or table.find(*self.error_columns) is not None
