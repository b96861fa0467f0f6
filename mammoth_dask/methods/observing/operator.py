"""`Operator`: a user's operator, with what it needs to be given and what it gives."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any

import numpy as np

from ...functions.fingerprint import Described

Inputs = Mapping[str, str | tuple[str, str | None] | None]
"""For each name that a function reads, the unit that it wants, or a pair of the source's name and that unit."""
ALL_OTHERS = "*"


@dataclass(frozen=True, eq=False)
class Operator(Described):
    """An operator with a unit, or one that sees whole columns or the mean over a footprint.

    Pass it wherever `operator=` takes a function: alone, or in a mapping by the names in the column `variable`.

    Parameters
    ----------
    function : callable
        `function(state, obs)` or `function(state)` returns the observed quantity for each member. It may be plain
        Python, `numba.njit` or `md.batched`. If it is an `Operator` itself, that one's settings are the defaults.
    units : str, optional
        The unit of the function's result. The rows' values and errors are converted to it.
    column : bool
        Give the function whole columns at the row's horizontal position, whatever the radius. Each variable is
        (members, levels), in the state's order of levels, with no dimension of length one. A row with a vertical
        position is localised about it, and a row without one has no vertical limit.
    footprint : float or str, optional
        A distance such as "25 km", or the name of a column of them. The function gets the mean of the valid points
        within that distance, weighted by area. If there are none, it gets the ordinary sample.
    reads : mapping, optional
        The variables and coordinates that the function sees, each with the unit in which it gets them, or None. A call
        that lacks one is refused at once. An entry such as `"pressure": ("p", "Pa")` shows `p` under another name, and
        the key "*" adds all the others.
    columns : mapping, optional
        The same for columns of the table, but the function sees the others too. "latitude" and "longitude" are the
        row's position, whatever its columns are called.

    Examples
    --------
    >>> ds = xr.Dataset({"q": (("member", "level", "x"), np.arange(8.0).reshape(2, 2, 2))})
    >>> total = Operator(lambda state: state.q.sum(axis=-1), units="mm", column=True)
    >>> table = {"x": [0.5], "value": [0.7], "error": [0.1], "units": "cm"}
    >>> md.observe(ds, table, radius=2, operator=total)[["value", "error", "prior_1", "prior_2"]]
       value  error  prior_1  prior_2
    0    7.0    1.0      3.0     11.0
    """

    function: Callable[..., Any]
    units: str | None = None
    column: bool = False
    footprint: float | str | None = None
    _: KW_ONLY
    reads: Inputs = field(default_factory=dict)
    columns: Inputs = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._check()
        inner = self.function
        settings: dict[str, Any] = {"reads": dict(self.reads), "columns": dict(self.columns)}
        if isinstance(inner, Operator):
            settings = {
                "function": inner.function,
                "units": inner.units if self.units is None else self.units,
                "column": inner.column or self.column,
                "footprint": inner.footprint if self.footprint is None else self.footprint,
                "reads": {**inner.reads, **self.reads},
                "columns": {**inner.columns, **self.columns},
            }
        for name, value in settings.items():
            object.__setattr__(self, name, value)

    def _check(self) -> None:
        if not callable(self.function):
            raise TypeError(
                f"function={self.function!r:.60} must be a function: operator(state, obs) or operator(state)"
            )
        if not isinstance(self.units, str | None):
            raise TypeError(f"units={self.units!r} must be the unit of the function's result, such as 'K' or 'kg m-2'")
        if not isinstance(self.column, bool | np.bool_):
            raise TypeError(f"column={self.column!r} must be True or False")
        for name in ("reads", "columns"):
            given = getattr(self, name)
            if not (isinstance(given, Mapping) and all(map(_is_input, given.values()))):
                raise TypeError(f"{name}={given!r} must map each name to a unit or to None, as in {{'height': 'm'}}")
        inner = self.function
        if isinstance(inner, Operator) and inner.units and self.units not in (None, inner.units):
            raise ValueError(
                f"units={self.units!r} contradicts the operator that is given, whose result is in {inner.units!r}. "
                f"Leave it out, and declare the unit of the table's values instead"
            )

    @property
    def has_stencil(self) -> bool:
        """Whether it samples more than the corners of a row's cell."""
        return bool(self.column) or self.footprint is not None

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def description(self) -> tuple[Any, ...]:
        return tuple(getattr(self, each.name) for each in fields(self))


def _is_input(entry: Any) -> bool:
    if isinstance(entry, tuple | list):
        return len(entry) == 2 and isinstance(entry[0], str) and isinstance(entry[1], str | None)
    return isinstance(entry, str | None)


def sources_of(inputs: Inputs) -> dict[str, tuple[str, str | None]]:
    """Return the source and the wanted unit of each input."""
    named = {name: entry for name, entry in inputs.items() if name != ALL_OTHERS}
    return {name: (name, entry) if isinstance(entry, str | None) else entry for name, entry in named.items()}


def operators_in(given: Any) -> list[Operator]:
    """List the `Operator`s in the keyword `operator`."""
    candidates = given.values() if isinstance(given, Mapping) else [given]
    return [each for each in candidates if isinstance(each, Operator)]
