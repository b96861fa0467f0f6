"""Local ordinary kriging, and kriging with external drift."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from ...geometry.space import Space
from ...grids.outputs import cleared
from ...grids.radius import Radius
from ...inputs import Observations, State
from ...observations.table import Table
from ...planning.schedule import Use
from ...units import convert
from ..correcting import (
    correctable,
    limits_before_turning,
)
from ..counting import COUNT
from ..creating import with_empty_variables, without_priors
from ..keywords import Spelling, is_number, keyword, limits, optional, positive_or_text, some_of
from ..method import Method, Solver, built_in
from ..observing.background import BackgroundError
from ..observing.columns import DRIFTS
from ..observing.keywords import ObservingKeywords
from ..observing.rows import MeasuredRows, Needs, measured_rows
from ..observing.terrain import check_one_number
from ..parts import Analysis
from .covariance import Covariance, function_of_distance
from .estimation import Estimation
from .kriged import DEVIATION, KrigingAggregate, KrigingOthers, Model

_FAR = 1000.0
"""Under an infinite radius, the distance up to which the covariance is tried beforehand."""


def _root_of_nugget(name: str, value: Any) -> float | str:
    is_scalar = is_number(value) or getattr(value, "shape", None) == ()
    return 0.0 if is_scalar and value == 0 else positive_or_text(name, value)


def _columns_by_variable(name: str, value: Any) -> dict[str, str]:
    names = [value] if isinstance(value, str) else value
    if names is None:
        return {}
    if isinstance(names, Iterable) and not isinstance(names, xr.Dataset):
        pairs = list(names.items()) if isinstance(names, Mapping) else [(each, each) for each in names]
        if all(isinstance(variable, str) and isinstance(column, str) for variable, column in pairs):
            return dict(pairs)
    raise TypeError(
        f"{name} must list names that both ds and the table have, such as ['elevation'], or map each variable to its "
        f"column, such as {{'orog': 'elevation'}}. It is {value!r:.60}"
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class _ObservingWithNuggets(ObservingKeywords):
    error: float | str | None = keyword(
        None,
        kind="float or str, optional",
        about="The square root of the nugget, in the unit of the values, or the column that holds it. It may be 0. By "
        'default it is the column that is named after the values, such as "TEMP_error", or else "error".',
        check=optional(_root_of_nugget),
        spelling=Spelling.VALUE,
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class Kriging(Solver):
    covariance: Callable[[np.ndarray], Any] = keyword(
        kind="callable",
        about="A NumPy function of distance, in the radius's unit, such as a GSTools model's `.covariance`. It gives "
        "the covariance of the field without the nugget, in the square of the variable's unit.",
        check=function_of_distance,
    )
    drift: Any = keyword(
        (),
        kind="list of str or mapping, optional",
        about="Variables or coordinates of `ds` that the table has too, on which the mean depends linearly. A mapping "
        'names the column of each, as in `{"orog": "elevation"}`.',
        check=_columns_by_variable,
    )
    outputs: Any = keyword(
        (),
        kind="list of str, optional",
        about='"count" adds `observation_count`, and "error" adds `NAME_error`: the kriging standard deviation of the '
        "field itself, without the nugget.",
        check=some_of("count", "error"),
        spelling=Spelling.WORDS,
    )

    observing: ClassVar[type[ObservingKeywords]] = _ObservingWithNuggets

    def lay_out(self, method: Method, ds: xr.Dataset, table: Table) -> Analysis:
        return _Kriging(self, method, cleared(ds, [COUNT] if "count" in self.outputs else []), table)


@built_in(Kriging)
def kriging(ds: State, observations: Observations | None = None, *, radius: Radius, **keywords: Any) -> State:
    """Estimate each point by ordinary kriging, or kriging with external drift, from the observations that cover it.

    Parameters
    ----------
    ds : xarray.Dataset or xarray.DataArray
        The state, whose innovations are kriged. If it has no such variable, the values are kriged, and the new
        variable is NaN where no observation reaches. It is named by `variable`, or else after the column of values.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The analysis. It is lazy, and otherwise like `ds`.

    Examples
    --------
    >>> grid = xr.Dataset(coords={"x": [0, 1, 2, 9]})
    >>> table = {"x": [0, 2], "value": [1, 3]}
    >>> kriging(grid, table, radius=3, covariance=lambda d: np.exp(-d), error=0).value.values
    array([ 1.,  2.,  3., nan])
    """
    return Method.of(Kriging, radius, keywords).analyse(ds, observations)


class _Kriging(Estimation):
    solver: Kriging
    error_output = DEVIATION

    def __init__(self, solver: Kriging, method: Method, ds: xr.Dataset, table: Table) -> None:
        self.solver = solver
        self.keywords = keywords = method.observing
        self.drift: dict[str, str] = dict(solver.drift)

        describing = list(self.drift.values())
        self.call = method.call(ds, table, describing=describing)
        self._check_drift(table)
        self.is_creating = self._lacks_the_variable(table)
        if self.is_creating:
            self.call = method.call(with_empty_variables(self.call, table, keywords), table, describing=describing)
        call = self.call
        leading = call.grids.cutoffs[0]
        self.covariance = Covariance.of(solver.covariance, _FAR if leading.is_endless else leading.size)

        choices = correctable(call, keywords, besides=list(self.drift))
        needs = Needs(
            choices=[name for name in choices if name not in ds or not self.is_creating],
            has_errors=method.needs_errors(table),
            one_for_one=True,
            background=self._background_error(),
            has_nuggets=True,
        )
        self.rows = measured_rows(call, table, keywords, needs)
        if self.is_creating:
            self.rows = without_priors(self.rows)
        if self.drift:
            units = [call.unit_of(name) for name in self.drift]
            self.rows = self.rows.apply(partial(_with_drifts, describing, units))

        self.limits = limits(solver.bounds, call.floats(), self.rows.names)
        self.parts = [self._part(rows, list(self.drift)) for rows in self.rows.by_quantity(call)]

    def _check_drift(self, table: Table) -> None:
        ds = self.call.ds
        for name in self.drift:
            if name not in ds.coords:
                check_one_number(self.call, table, "drift", name)
            if ds[name].dtype.kind not in "biuf":
                raise TypeError(f"drift={name!r} holds {ds[name].dtype}, but must hold numbers")
            if name == self.keywords.variable:
                raise ValueError(f"drift={name!r} is the variable that is kriged: give the result another variable=")

    def _lacks_the_variable(self, table: Table) -> bool:
        variable = self.keywords.variable
        others = [name for name in self.call.on_grid if name not in self.drift]
        if variable is None:
            if len(others) == 1:
                self._refuse_a_likely_drift(others[0], table)
            return not others
        return variable.casefold() not in {name.casefold() for name in others}

    def _refuse_a_likely_drift(self, name: str, table: Table) -> None:
        """Refuse to correct the state's only variable with values that lie beside a column of that very name."""
        column = table.find(name)
        values = table.find(self.keywords.value)
        if column and values and column != values and not table.find("variable") and not self.keywords.prior:
            raise ValueError(
                f"ds has only {name!r}, and the table has a column {column!r} beside its values in {values!r}. Pass "
                f"variable={name!r} to correct it with those values, drift={name!r} to make it a drift, or another "
                f"variable= to create that one"
            )

    def _background_error(self) -> BackgroundError | None:
        """Return what `outlier=` measures an innovation by, beside its row's error."""
        if self.keywords.outlier in (None, math.inf):
            return None
        if self.is_creating:
            raise TypeError("outlier= compares the values with a first guess, which ds does not have: use buddy=")
        if not self.covariance.sill > 0:
            raise ValueError("outlier= needs the field's variance, but covariance is not positive at 0: use buddy=")
        return BackgroundError(math.sqrt(self.covariance.sill))

    def _transition_and_estimator(self, space: Space, rows: MeasuredRows, name: str) -> tuple[Any, KrigingOthers]:
        model = self._model(rows, name)
        return model.transition, KrigingOthers(space, model)

    def _model(self, rows: MeasuredRows, name: str) -> Model:
        return Model(
            covariance=self.covariance,
            drift=tuple(self.drift),
            most=self.solver.max_observations,
            limits=limits_before_turning(self.limits, rows, name),
            is_creating=self.is_creating,
        )

    def _aggregating(self, use: Use, rows: MeasuredRows, name: str, with_error: bool) -> Use:
        ds = self.call.ds
        for each in self.drift.keys() & ds.coords.keys():
            if not set(ds[each].dims) <= set(use.layout.dims):
                raise ValueError(
                    f"drift={each!r} has the dimensions {ds[each].dims}, so it has no one value at each point of "
                    f"{name!r}, which lie along {use.layout.dims}: select or interpolate it onto those"
                )

        aggregate = KrigingAggregate(
            name=name,
            member=use.layout.variables[name].member,
            model=self._model(rows, name),
            with_error=with_error,
        )
        return replace(use, aggregate=aggregate, outputs={DEVIATION: np.dtype(float)} if with_error else {})


def _with_drifts(columns: list[str], units: list[str | None], table: Table) -> Table:
    """Add the rows' drifts, each in the unit of the state's."""
    drifts = np.empty((len(table), len(columns)))
    for number, (name, unit) in enumerate(zip(columns, units)):
        column = table.require([name], "for the drift; name it with drift={variable: column}")
        drifts[:, number] = convert(table.numbers(column), table.units.get(column), unit, what=f"the column {column!r}")
    return table.assign(**{DRIFTS: drifts})
