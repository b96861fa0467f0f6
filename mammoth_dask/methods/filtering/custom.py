"""An ensemble filter of the user's own. They write the transform; the LETKF's machinery does the rest."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...functions.arguments import Argument, Batch, Fields, Lazy
from ...functions.checks import cast
from ...functions.preparing import Function, prepare
from ...grids.outputs import declared
from ...grids.radius import Radius
from ...inputs import Observations, State
from ...kernels.aggregate import unreached
from ...memory.moves import take_rows
from ...memory.scattered import Column
from ...simd.jit import read_only
from ...simd.lanes import WIDTH
from ..keywords import keyword, some_of
from ..method import Method, built_in
from .analysis import EnsembleFilter
from .freedom import degrees_of_freedom
from .local import Local
from .matrices import to_lanes
from .scratch import Scratch
from .weighing import Transform

_MATRIX = "transform"
_SHARED = ("perturbations", "innovation", "error")


def _outputs(name: str, value: Any) -> Any:
    """Check `outputs=`, which declares those of the transform, or asks for the built-in ones."""
    names = [value] if isinstance(value, str) else value
    if isinstance(names, list | tuple) and all(each in ("count", "dfs") for each in names):
        return some_of("count", "dfs")(name, value)
    outputs = declared(value)
    if _MATRIX in outputs:
        raise ValueError(f"outputs names {_MATRIX!r}, which is the transform's matrix: give the output another name")
    return outputs


@dataclass(frozen=True, kw_only=True, eq=False)
class UsersFilter(EnsembleFilter):
    transform: Function = keyword(
        kind="callable",
        about="`transform(local)` is called for each point that K > 0 observations cover. `local.perturbations` has "
        "the shape (K, N), and holds their priors' perturbations, inflated. `local.innovation`, `local.error` and the "
        "taper's `local.weight` have the shape (K,). It returns T, or None for the identity: member j becomes the mean "
        "plus the sum over i of perturbation i times `T[i, j]`. It may be plain Python, `numba.njit` or `md.batched`.",
        check=lambda name, function: prepare(function, name),
    )
    outputs: Any = keyword(
        (),
        kind="mapping or list of str, optional",
        about='New variables with one number for each point of the main grid, and their types, such as `{"ess": '
        'float}`. The transform then returns `{"transform": T, "ess": ...}`. Or a list: "count" adds '
        '`observation_count`, and "dfs" adds `degrees_of_freedom`, those of a Kalman update from the same `local`.',
        check=_outputs,
    )

    def make_transform(self) -> Transform:
        return UsersTransform(self.transform, self.outputs if isinstance(self.outputs, Mapping) else {})


@built_in(UsersFilter)
def ensemble_filter(
    ds: State, observations: Observations | None, transform: Callable[..., Any], *, radius: Radius, **keywords: Any
) -> State:
    """Update an ensemble of N members with a filter of your own, which gives each point an N × N matrix.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The analysis. It is lazy, and otherwise like `ds`.

    Examples
    --------
    >>> def halve_the_spread(local):
    ...     return np.eye(local.perturbations.shape[1]) / 2
    >>> ds = xr.Dataset({"t": (("member", "x"), [[0.0], [4.0]])})
    >>> ensemble_filter(ds, {"x": [0], "value": [9]}, halve_the_spread, error=1, radius=1).t.values
    array([[1.],
           [3.]])
    """
    return Method.of(UsersFilter, radius, keywords | {"transform": transform}).analyse(ds, observations)


@dataclass(frozen=True)
class UsersTransform:
    """A user's function, in the form that the filtering engine calls."""

    function: Function
    outputs: Mapping[str, np.dtype]
    has_matrix = True

    @property
    def steady(self) -> bool:
        return self.function.steady

    def matrices(self, local: Local, matrices: np.ndarray, scratch: Scratch) -> Fields:
        """Fill `matrices` with each point's T, or the identity where there is none. Return the declared outputs."""
        size = matrices.shape[1]
        width = matrices.shape[2] - 1
        by_point = scratch.lanes("by point", len(matrices) * WIDTH, size, width // WIDTH).reshape(-1, size, width)
        outputs = unreached((local.count,), self.outputs)
        idle = np.ones(len(by_point), bool)
        if len(local.covered):
            returned, answered = self._call(local, size)
            points = local.covered[answered]
            for name, values in returned.items():
                if name == _MATRIX:
                    by_point[points, :, :size] = values
                    idle[points] = False
                else:
                    outputs[name][points] = cast(values, self.outputs[name], name, "transform")
        by_point[idle] = np.eye(size, width)
        to_lanes(by_point, matrices)
        return outputs

    def freedom(self, local: Local, scratch: Scratch) -> np.ndarray:
        return degrees_of_freedom(local, scratch)

    def _call(self, local: Local, size: int) -> tuple[Fields, np.ndarray]:
        """Call the function. Return its results, and the indices among the covered points of those that have one."""
        count = len(local.covered)
        state = local.state

        def unchanged(name: str) -> np.ndarray:
            return np.tile(np.eye(size), (count, 1, 1)) if name == _MATRIX else unreached((count,), self.outputs)[name]

        shapes = {_MATRIX: (size, size)} | dict.fromkeys(self.outputs, ())
        current = Lazy(shapes, unchanged)
        batch = Batch("transform", count, (_argument(local),), state.describe, current=current, shapes=shapes)
        fields, skipped, _ = self.function.speed(batch)
        is_skipped = np.logical_or.reduce([np.zeros(count, bool), *skipped.values()])
        answered = np.flatnonzero(~is_skipped)
        if is_skipped.any():
            fields = {name: values[answered] for name, values in fields.items()}
        if _MATRIX in fields:
            fields[_MATRIX] = matrices = cast(fields[_MATRIX], np.dtype(float), _MATRIX, "transform")
            if not np.isfinite(matrices).all():
                point, row, column = np.argwhere(~np.isfinite(matrices))[0]
                raise ValueError(
                    f"in transform, for {state.describe(answered[point])}: transform returned "
                    f"{matrices[point, row, column]} in T[{row}, {column}]; expected a {size} × {size} matrix of "
                    f"finite numbers, with no NaN. To leave the point's members as they are, return None"
                )
        return fields, answered


def _argument(local: Local) -> Argument:
    """Build the `local` that the user's function sees."""
    fields = local.fields
    index = local.index
    starts = np.append(local.starts[local.covered], local.starts[-1])
    values = Lazy(
        [*_SHARED, "weight"], lambda name: take_rows(fields[name], index) if name in _SHARED else local.weights
    )
    extras = {"shared": lambda: Lazy(_SHARED, lambda name: read_only(fields[name])), "index": lambda: index}
    in_place = {"perturbations": lambda: Column.of([fields["perturbations"]]).at(np.zeros_like(index), index)}
    return Argument(values, lambda: starts, extras, in_place)
