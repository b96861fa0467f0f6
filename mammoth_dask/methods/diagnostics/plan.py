"""`plan`: what `run` or a built-in method would do, found without reading the state."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import xarray as xr

from ...conventions.dimensions import members_of
from ...core import RunKeywords, checked_most, understood
from ...docstrings import shares_keywords
from ...functions.preparing import prepare
from ...grids.outputs import declared
from ...grids.radius import Radius
from ...inputs import Observations, as_dataset, as_table
from ...planning.losses import warn_of_losses
from ...planning.plan import Plan
from ...planning.schedule import Schedule, Use, make_schedule
from ...runtime import cluster
from ..method import SOLVERS, Method
from ..unplaced import SHARE, parameters_of
from .choosing import DESCRIBING, method_for, method_keywords


@shares_keywords(*DESCRIBING)
def plan(
    ds: xr.Dataset | xr.DataArray,
    trigger: Callable[..., Any] | None = None,
    *,
    radius: Radius | Sequence[Radius],
    observations: Observations | None = None,
    method: Callable[..., Any] | None = None,
    **keywords: Any,
) -> Plan:
    """Say what a call would do with these arguments, reading no state. It refuses what that call would refuse.

    The call is that of a built-in method if `method` or any keyword of a method is given, and otherwise that of `run`.
    Of several passes, the first is shown.

    Parameters
    ----------
    trigger : callable, optional
        Give the trigger of `run` if it takes `reach`, since its transitions then need far more memory.

    Examples
    --------
    >>> ds = xr.Dataset({"t": ("x", [0.0, 0.0, 0.0, 0.0])})
    >>> plan(ds, radius=1, observations={"x": [0, 0, 3]}, blocks={"x": 2}).observations_per_block
    array([2, 1])
    """
    if not (trigger is None or callable(trigger)):
        raise TypeError(f"plan's second argument is a trigger, not a {type(trigger).__name__}: write observations=...")
    if any(trigger is function for function in SOLVERS):
        method, trigger = trigger, None
    dataset = as_dataset(ds)

    if trigger is not None:  # `run` takes these too, and they change nothing that a plan shows
        checked_most(keywords.pop("max_observations", None))
        declared(keywords.pop("outputs", None))
    of_methods = keywords.keys() & method_keywords()
    if method is None and not of_methods and not isinstance(radius, list | tuple):
        return _of_run(dataset, observations, trigger, radius, keywords)
    if trigger is not None:
        raise TypeError("plan takes a trigger of your own or the keywords of a built-in method, but not both")
    return _of_method(dataset, observations, method_for(method, dataset, radius, keywords, "plan"))


def _of_run(
    ds: xr.Dataset,
    observations: Observations | None,
    trigger: Callable[..., Any] | None,
    radius: Any,
    keywords: Mapping[str, Any],
) -> Plan:
    running = RunKeywords(**keywords)
    per_point = trigger is not None and prepare(trigger, "trigger").per_point
    grids, table = understood(ds, as_table(observations, ds, running.storage_options), radius, running)
    layout = grids.main()
    use = Use(layout, sampled=tuple(layout.variables))
    schedule = make_schedule([use], table, running.options(), cluster.machine(), per_point=per_point)
    parameters = parameters_of(grids, grids, next(iter(members_of(ds)), None), sampled_along=None)
    return _planned([schedule], grids.account(layout) | _fates(parameters, updated=()), is_serial=False)


def _of_method(ds: xr.Dataset, observations: Observations | None, method: Method) -> Plan:
    analysis = method.lay_out(ds, method.table(ds, observations))
    analysis.check()
    schedules = [part.schedule(analysis.call) for part in analysis.parts]
    call = analysis.call
    updated = [each.name for each in analysis.parts[0].unplaced if each.name in call.ds.variables]
    has_grid = SHARE not in call.ds.dims
    account = call.source.account(schedules[0].home.layout) if has_grid else {}
    account = account | _fates(call.parameters, updated) | analysis.account()
    return _planned(schedules, account, is_serial=analysis.parts[0].is_serial, parameters=updated, has_grid=has_grid)


def _fates(parameters: Sequence[str], updated: Sequence[str]) -> dict[str, str]:
    """Return the rows of the account that say what becomes of the parameters."""
    rows = {
        "parameters updated": [name for name in parameters if name in updated],
        "parameters that stay": [name for name in parameters if name not in updated],
    }
    return {title: ", ".join(names) for title, names in rows.items() if names}


def _planned(
    schedules: Sequence[Schedule],
    account: Mapping[str, str],
    is_serial: bool,
    parameters: Sequence[str] = (),
    has_grid: bool = True,
) -> Plan:
    planned = Plan(schedules, account, is_serial, parameters, has_grid)
    for schedule in schedules:
        warn_of_losses(schedule)
    return planned
