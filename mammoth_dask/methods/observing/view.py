"""Decide what an operator sees of the state. Stencils are large, so no more is fetched than it can read."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ...conventions.formulas import Result
from ...functions.preparing import may_read
from ...functions.reading import names_read
from .call import Call
from .coordinates import Computed, Coordinate, Profile, along_columns, is_placed_coordinate, vertical_coordinates
from .operator import ALL_OTHERS, Operator, sources_of
from .winds import pair_of

_SMALL_PARAMETER = 2**12
"""A parameter of at most so many numbers is sampled for any operator that could read it."""


class View(NamedTuple):
    sampled: tuple[str, ...]
    coordinates: Mapping[str, Coordinate]
    """Those of the levels that are not sampled."""
    offered: Sequence[str]
    """All that it could have read."""
    needed: tuple[str, ...]
    """The variables on the grid that it does read, as far as its code settles that."""

    def unit_of(self, call: Call, name: str) -> str | None:
        """Return the unit of an input that the operator declares. Refuse one that it cannot have."""
        if name in self.coordinates:
            return self.coordinates[name].unit
        if name in self.sampled:
            return call.unit_of(name)
        if any(name in formula.names for formula in call.source.meaning.formulas):
            raise ValueError(
                f"it reads {name!r}, which a formula gives on the levels of ds. Columns have that if ds has all its "
                f"terms, and a point has it if the radius has the entry {name!r} too"
            )
        others = [each for each in self.offered if each != name]
        raise ValueError(f"it reads {name!r}, which ds does not have on its grid: ds has {others}")


def view_of(call: Call, operator: Operator, winds: tuple[str, ...]) -> View:
    declared = [source for source, _ in sources_of(operator.reads).values()]
    shared, placed = along_columns(call) if operator.column else ({}, [])
    placed += [name for name in declared if is_placed_coordinate(call, name)]
    parameters = [name for name in call.parameters if name in declared or _is_shown(call, operator, name)]
    own = list(dict.fromkeys([*call.on_grid, *placed, *parameters, *shared]))

    read = _read(operator)
    named = sorted(read) if read is not None else [*declared, *_possible_coordinates(call, operator)]
    coordinates = {}
    if call.on_grid:
        others = [name for name in named if name not in own]
        coordinates = vertical_coordinates(call, others, _deepest(call, named), bool(operator.column))
    offered = [*own, *coordinates]

    seen = _seen(call, operator, offered)
    seen |= {other for name in seen for other in pair_of(name, winds)}
    sampled = [name for name in own if name in seen and name not in shared]
    for name, values in shared.items():
        profile = Profile.of(values, call.member) if name in seen else None
        if profile:
            coordinates[name] = profile
    for coordinate in coordinates.values():
        if isinstance(coordinate, Computed):
            sampled += [term.name for term in coordinate.sampled.values()]
    sampled = list(dict.fromkeys(sampled))
    needed = [name for name in sampled if name in call.on_grid]
    if read and read <= set(own):
        needed = [name for name in needed if name in read]
    return View(tuple(sampled), coordinates, offered, tuple(needed))


def _read(operator: Operator) -> frozenset[str] | None:
    """Return the names in the state that an operator reads, or None if that is unsure."""
    if not operator.reads:
        return names_read(operator.function)
    if ALL_OTHERS in operator.reads:
        return None
    return frozenset(source for source, _ in sources_of(operator.reads).values())


def _possible_coordinates(call: Call, operator: Operator) -> list[str]:
    """List the names of coordinates that a function may read, where its code does not settle that."""
    plain = [name for result in Result for name in result.value]
    return [name for name in [*plain, *map(str, call.source.ds.coords)] if may_read(operator.function, name)]


def _deepest(call: Call, named: Collection[str]) -> str:
    """Return the variable whose levels an operator means: of those that it names, the one with the most dimensions."""
    candidates = [name for name in named if name in call.on_grid] or call.source.split(call.on_grid)[0]
    return max(candidates, key=lambda name: len(set(call.source.ds.variables[name].dims) - {call.member}))


def _seen(call: Call, operator: Operator, offered: Sequence[str]) -> set[str]:
    """Return what an operator can read of all that is offered."""
    read = _read(operator)
    if read and operator.reads:
        return set(read)
    # If it reads a name that is not there, the error should list all that are.
    if operator.has_stencil and read and read <= set(offered) and read & set(call.on_grid):
        return set(read)
    return set(offered)


def _is_shown(call: Call, operator: Operator, parameter: str) -> bool:
    """Tell whether to sample a parameter. Every block holds it whole, so a large one must be named in the function."""
    read = names_read(operator.function)
    if read is not None:
        return parameter in read
    return call.ds.variables[parameter].size <= _SMALL_PARAMETER or may_read(operator.function, parameter)
