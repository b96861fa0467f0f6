"""Account for the variables of an ensemble: each is updated, or left out by `update=`, or the call is refused."""

from collections.abc import Mapping, Sequence

import xarray as xr

from ...conventions.dimensions import twins
from ...grids.classes import holds_classes
from ...grids.layout import Layout
from ...observations.sparse import observation_names
from ..observing.call import Call

_SMALL = 2**24
"""The most values of a variable that are read at the call, to see whether its members differ at all."""


def updatable(call: Call) -> list[str]:
    """List the variables on a grid that a filter can update."""
    ds = call.ds
    if call.member is None:
        raise ValueError(f"ds has no dimension of members: name one of {list(ds.dims)} with member=")
    if ds.sizes[call.member] < 2:
        raise ValueError(f"{call.member!r} has {ds.sizes[call.member]} member: an ensemble filter needs at least 2")

    return [name for name in call.floats() if call.has_members(name) and not holds_classes(ds.variables[name])]


def parameters(call: Call) -> list[str]:
    """List the parameters that a filter can update."""
    floats = [name for name in call.parameters if call.ds.variables[name].dtype.kind == "f"]
    return [name for name in floats if not holds_classes(call.ds.variables[name])]


def updated(call: Call, update: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None) -> list[str]:
    """List the variables that `update=` lets some row change. A parameter is among them only if it is named."""
    fields = updatable(call)
    unplaced = parameters(call)
    if not fields and not unplaced:
        raise ValueError(
            f"ds has no float variable on the grid with the dimension {call.member!r}: convert one with astype"
        )
    if not isinstance(update, Mapping | None):
        return _chosen_of(call, update, [*fields, *unplaced])

    named = {name for names in (update or {}).values() for name in _chosen_of(call, names, [*fields, *unplaced])}
    names = [*fields, *(name for name in unplaced if name in named)]
    return names or unplaced  # such a call can only be observed


def refuse_none_named(call: Call, update: object) -> None:
    """Refuse to analyse a state that has only parameters, if `update=` names none."""
    if update or updatable(call):
        return
    unplaced = parameters(call)
    raise ValueError(
        f"ds has no float variable on the grid with the dimension {call.member!r}, but only {unplaced}, which "
        f"have no position. If they are parameters, name those to estimate, as in update={unplaced[:3]}. If they "
        f"are fields, give them coordinates, or name their dimensions in the radius"
    )


def _chosen_of(call: Call, update: str | Sequence[str], choices: Sequence[str]) -> list[str]:
    """Like `chosen`, but say what keeps a variable of the state from being updated."""
    for name in [update] if isinstance(update, str) else update:
        if name in call.ds.variables and name not in choices:
            raise ValueError(
                f"update={update!r} must name float variables on the grid that have members, or parameters, which have "
                f"members and no position. But {name!r} {_obstacle(call, name)}"
            )
    return chosen(update, choices)


def _obstacle(call: Call, name: str) -> str:
    values = call.ds.variables[name]
    if not call.has_members(name):
        return f"has no dimension {call.member!r}. To estimate it, give it a spread, as md.perturb does"
    if values.dtype.kind != "f":
        return f"has the type {values.dtype}: convert it with astype(float)"
    if holds_classes(values):
        return "holds classes or flags, which have no mean"
    return (
        f"has the dimensions {values.dims}, which give it only part of a position. To let every row reach it as a "
        f"parameter, rename those that it shares with the grid"
    )


def chosen(update: str | Sequence[str], choices: Sequence[str]) -> list[str]:
    """Check a name or a list of names in `update=`."""
    names = [update] if isinstance(update, str) else list(dict.fromkeys(update))
    if not names or set(names) - set(choices):
        raise ValueError(
            f"update={update!r} must name float variables on the grid that have members, or parameters, which have "
            f"members and no position: some of {list(choices)}"
        )
    return names


def with_members(call: Call) -> list[str]:
    """List the float variables that have members, whether they lie on a grid or not."""
    others = observation_names(call.ds).keys() | call.grids.masks.names
    names = [name for name in call.ds.data_vars if isinstance(name, str) and name not in others]
    return [name for name in names if call.has_members(name) and call.ds.variables[name].dtype.kind == "f"]


def refuse_unplaced(call: Call, layouts: Sequence[Layout], choices: Sequence[str]) -> None:
    """Refuse a variable whose members vary along a grid, but which cannot be placed on it and so would not change."""
    grid_dims = set()
    positions = set()
    for layout in layouts:
        grid_dims |= set(layout.dims) - {layer.dim for layer in layout.layers if layer.clock}
        positions |= {axis.name for axis in layout.frame.axes}

    for name in with_members(call):
        values = call.ds.variables[name]
        if name in choices or name in positions or holds_classes(values):
            continue
        dims = [str(dim) for dim in values.dims if dim != call.member]
        shared = [dim for dim in dims if any(dim == own or twins(call.ds, own, dim) for own in grid_dims)]
        if shared and _members_differ(values, str(call.member)):
            raise ValueError(
                f"{name!r} has members and the grid's dimension {shared[0]!r}, but its dimensions {values.dims} give "
                f"it no position that the radius spans, so it cannot be updated. Give it coordinates of its own, or "
                f"name the variables to update, as in update={list(choices)[:3]}"
            )


def _members_differ(values: xr.Variable, member: str) -> bool:
    if values.size > _SMALL:
        return True
    values = values.compute()
    return not values.broadcast_equals(values.isel({member: 0}))
