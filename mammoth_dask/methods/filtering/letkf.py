"""The local ensemble transform Kalman filter of Hunt, Kostelich and Szunyogh (2007)."""

from dataclasses import dataclass
from typing import Unpack

import numpy as np

from ...core import run
from ...docstrings import shares_keywords
from ...functions.arguments import Fields
from ...grids.radius import Radius
from ...inputs import Observations, State
from .analysis import EnsembleKeywords, analyse
from .inflation import AdaptiveInflation
from .matrices import set_identity
from .scratch import Scratch
from .tapers import Taper
from .transform.forming import Scaled, new_workspace, scale
from .transform.matrix import transform_matrices
from .transform.paths import choose_paths
from .transform.precise import transform_precisely
from .transform.quadrature import OCTAVES, quadrature
from .transform.vectors import transform_lanes
from .weighing import BuiltIn, Local, padded


@shares_keywords(run)
def letkf(
    ds: State,
    observations: Observations | None = None,
    *,
    radius: Radius,
    member: str | None = None,
    taper: Taper = "gaspari_cohn",
    inflation: float | AdaptiveInflation = 1.0,
    rtps: float = 0,
    rtpp: float = 0,
    outlier: float | None = None,
    stride: int = 1,
    **more: Unpack[EnsembleKeywords],
) -> State:
    """Update an ensemble with the local ensemble transform Kalman filter.

    Parameters
    ----------
    member : str, optional
        The dimension of members, if it is not called member, number, realization, ensemble or ens.
    taper : {"gaspari_cohn", "box"} or callable
        The localisation: a weight that multiplies each observation's inverse error variance, and is zero beyond
        `radius`. A function `taper(transitions, state)` sees the distances and the table's columns, and returns the
        weights.
    inflation : float or AdaptiveInflation
        Multiplies the prior covariance at the points that a usable observation covers.
    rtps, rtpp : float
        Relaxation of the posterior to the prior's spread (`rtps`) or perturbations (`rtpp`): 0 is none, and 1 is full.
    outlier : float, optional
        Reject innovations beyond this many times sqrt(error² + prior variance).
    variable : str, optional
        The observed variable. It is needed unless the table has a `variable` column, or `ds` has only one variable.
    value : str
        The column of values, by default "value".
    error : float or str
        The observations' standard deviation, in the unit of the values, or the column that holds it. By default,
        the column "error".
    operator : callable or mapping, optional
        `operator(state, obs)` returns the observed quantity for each member, from the sampled state. A mapping
        gives one for each name in the `variable` column that is no variable of `ds`.
    prior : str, optional
        Priors computed elsewhere: a column with a value for each member, or the stem of `NAME_1`, `NAME_2`, ...
        Rows where all are NaN take theirs from the state.
    winds : pair of str, optional
        The components along the grid's x and y, such as `("U", "V")`, whose observations are eastward and northward.
    at : time or list of times, optional
        The time to analyse, if `ds` is a forecast at several times. Each prior is interpolated to its observation's
        time, and all observations act on the state at `at`. The result is shaped like `ds.sel(time=at)`. A list
        gives a smoother.
    static : xarray.Dataset, optional
        Members of a climatology on the same grid, whose covariance is blended in. `ds` then needs no members.
    static_weight : float, optional
        The static ensemble's share of the covariance: by default 0.5, or 1 if `ds` has no members.
    update : str, list or mapping, optional
        The variables to update: by default, every float variable with members. A mapping gives, for names in the
        `variable` column, the only variables that those rows may update.
    bounds : mapping, optional
        The lowest and highest value of a variable, such as `{"q": (0, None)}`. Covered points are clipped.
    max_observations : int, optional
        Use only this many observations at each point, the nearest.
    stride : int
        On a structured grid, make the matrix at every so many points along each horizontal dimension, and
        interpolate it between them. This is an approximation, which saves time on deep states.
    outputs : list of str, optional
        "count" adds `observation_count`: how many observations are used at each point of the main grid.
    skipna : bool
        Has no effect: a built-in method always drops and counts the observations that it cannot use.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The analysis. It is lazy, and otherwise like `ds`.

    Examples
    --------
    >>> ds = xr.Dataset({"t": (("member", "x"), [[-1.0], [0.0], [1.0]])})
    >>> round(float(letkf(ds, {"x": [0], "value": [4]}, error=1, radius=1).t.mean()), 9)
    2.0
    """
    return analyse(ds, observations, radius, Letkf(), member, taper, inflation, rtps, rtpp, outlier, stride, more)


@dataclass(frozen=True)
class Letkf(BuiltIn):
    """The LETKF's transform. It either updates perturbations in place or forms each point's matrix."""

    def update(self, local: Local, perturbations: np.ndarray, scratch: Scratch) -> None:
        _transform(local, perturbations, scratch, as_matrices=False)

    def matrices(self, local: Local, matrices: np.ndarray, scratch: Scratch) -> Fields:
        _transform(local, matrices, scratch, as_matrices=True)
        return {}


def _transform(local: Local, out: np.ndarray, scratch: Scratch, as_matrices: bool) -> None:
    """Transform each point in the space of its observations or of the members, whichever is cheaper.

    Points with very precise observations take a slower, more accurate path.
    """
    fields = local.fields
    size = local.fields["perturbations"].shape[1]
    vectors = out.shape[1]
    innovations, errors = (np.array(fields[name], float) for name in ("innovation", "error"))
    seen = padded(fields["perturbations"], scratch)
    scaled = Scaled(local.starts, local.index, local.weights, seen, innovations, size)
    bounds, sizes = scale(scaled, errors)  # for each point: a bound on its eigenvalues, and its number of observations
    room = scratch.once(new_workspace, size)
    few, many, precise = choose_paths(bounds, 2.0**OCTAVES, sizes, size, vectors, as_matrices)
    if as_matrices:  # `transform_matrices` fills its points whole
        set_identity(out if len(many) < local.count else out[-1:])
    if len(few):
        transform_lanes(scaled, quadrature(), few, bounds, sizes, True, out, room)
    if len(many) and as_matrices:
        transform_matrices(scaled, quadrature(), many, bounds, out, room)
    elif len(many):
        transform_lanes(scaled, quadrature(), many, bounds, sizes, False, out, room)
    if len(precise):
        transform_precisely(scaled, precise, out)
