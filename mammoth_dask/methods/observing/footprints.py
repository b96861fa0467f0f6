"""Read `footprint=`: a distance, or a column of them."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...grids.radius import EARTH_KM, parse_length, unit_name
from ...kernels.stencils import FOOTPRINT
from ...observations.schema import level_unit
from ...observations.table import Table
from ...planning.surfaces import Plane
from .call import Call
from .columns import QUANTITY
from .instruments import naming, systems_in


class Footprint(NamedTuple):
    """Gives each row of one system the radius of its footprint, in the unit of the grid's `Surface`."""

    system: str | None
    column: str | None
    size: float
    """The radius or, with a column, what converts that."""
    most: float

    def of(self, table: Table) -> np.ndarray:
        sizes = table.numbers(self.column) if self.column else np.ones(len(table))
        limit = f"at most half the Earth's circumference, {self.most:,.0f} km" if self.most < math.inf else "finite"
        is_bad = (sizes < 0) | np.isinf(sizes) | (sizes * self.size > self.most)
        with naming(lambda: systems_in(self.system, table)):
            rule = f"a footprint is a distance from the row, which is not negative and is {limit}; or NaN for none"
            table.refuse(is_bad, "the footprint", sizes if self.column else sizes * self.size, rule)
        return sizes * self.size


def footprint_of(call: Call, table: Table, system: str | None, given: Any) -> Footprint:
    """Check the footprint of one system's operator."""
    plane = Plane.of(call.source.layout(call.source.split(call.on_grid)[0][:1], written=()))
    most = math.pi * EARTH_KM * (1 + 1e-9) if plane.is_sphere else math.inf

    column = table.find(given) if isinstance(given, str) else None
    if column:
        factor = plane.factor(unit_name(level_unit(table, column)), f"the column {column!r}")
        return Footprint(system, column, factor, most)
    if isinstance(given, str) and not re.match(r"\s*[-+.\d]", given):
        if not len(table):
            return Footprint(system, None, math.nan, most)
        raise ValueError(
            f"footprint={given!r} is neither a distance, such as '25 km', nor one of the columns {table.names}"
        )
    size, unit = parse_length(given, "footprint")
    return Footprint(system, None, size * plane.factor(unit, f"footprint={given!r}"), most)


def with_footprints(footprints: Mapping[int, Footprint], table: Table) -> Table:
    """Give each row the radius of its footprint, or NaN."""
    radii = np.full(len(table), np.nan)
    for number, footprint in footprints.items():
        rows = np.flatnonzero(table.columns[QUANTITY] == number)
        radii[rows] = footprint.of(table.take(rows))
    return table.assign(**{FOOTPRINT: radii})
