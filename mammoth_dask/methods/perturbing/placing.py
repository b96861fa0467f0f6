"""Turn the length scale into the coordinates of one variable, and the bases that span them."""

import math
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...conventions.angles import without_fills
from ...conventions.dimensions import twins
from ...grids.axes import Frame, Spatial
from ...grids.grids import Grids
from ...grids.radius import SPHERE
from .bases import Line, Separate, Sphere
from .noise import Span

_FARTHEST = 1e14
"""In length scales. Beyond it, float64 cannot tell a position from its nodes."""


class Placing(NamedTuple):
    """Where a variable's points lie."""

    coordinates: list[xr.Variable]
    """On some of the variable's dimensions: degrees on the sphere, and otherwise in units of the length scale."""
    across: tuple[Span, ...]
    along: tuple[Span, ...] = ()

    @property
    def horizontal_dims(self) -> set[str]:
        numbers = [number for span in self.across for number in span.coordinates]
        return {str(dim) for number in numbers for dim in self.coordinates[number].dims}


def of_parameter(values: xr.Variable, member: str) -> Placing:
    """Give each entry of a variable without a position noise of its own."""
    dims = sorted((dim for dim in values.dims if dim != member), key=str)
    shape = [values.sizes[dim] for dim in dims]
    numbers = xr.Variable(dims, np.arange(math.prod(shape)).reshape(shape))
    return Placing([numbers], (Span(Separate(), (0,)),))


def refuse_unplaced(grids: Grids, name: str, member: str) -> None:
    """Refuse a variable that has no position, but has a dimension of some grid and so is no parameter."""
    ds = grids.ds
    frames = [grids.frame_of(other) for other in grids.variables()]
    dims = [str(dim) for dim in ds.variables[name].dims if dim != member]
    grid_dims = {dim for frame in frames if frame for axis in frame.axes if not axis.clock for dim in axis.span}
    shared = [dim for dim in dims if any(dim == own or twins(ds, own, dim) for own in grid_dims)]
    if shared or (dims and not frames):
        raise ValueError(
            f"{name!r} has the dimensions {tuple(dims)}, which give it no position that length_scale spans. Give it "
            f"coordinates, or perturb it in a call of its own, as in length_scale={{{(shared or dims)[0]!r}: 5}}"
        )


def on_frame(frame: Frame, name: str, values: xr.Variable, member: str) -> Placing:
    """Place a variable on its grid. It is the same along an axis that it lacks, as a surface field lacks levels."""
    if frame.ellipse:
        raise ValueError(
            "length_scale names 'east' and 'north', but no noise on a sphere has that correlation, since the two "
            "directions turn about the poles. Give one distance, or away from the poles name the coordinates, as in "
            "length_scale={'lat': '2 deg', 'lon': '6 deg'}"
        )

    coordinates = []
    across = []
    along = []
    on_sphere = [axis for axis in frame.axes if axis.angle]
    for axis in on_sphere:
        assert axis.angle
        coordinates.append(_fitted(axis.name, axis.angle.degrees, name, values, member))
    if on_sphere:
        _check_latitudes(on_sphere[0].name, coordinates[0].values)
        radius = SPHERE[str(on_sphere[0].cutoff.unit)] / on_sphere[0].radius
        _check_reach(on_sphere[0], radius)
        across.append(Span(Sphere(radius), (0, 1)))

    for axis in frame.axes:
        if axis.angle or axis.cutoff.is_endless or not set(axis.span) <= set(values.dims):
            continue
        span = Span(Line(axis.period / axis.radius), (len(coordinates),))
        coordinates.append(_scaled(axis, _fitted(axis.name, axis.values, name, values, member)))
        if axis.is_horizontal:
            across.append(span)
        else:
            along.append(span)
    return Placing(coordinates, tuple(across), tuple(along))


def _fitted(label: str, coordinate: xr.Variable, name: str, values: xr.Variable, member: str) -> xr.Variable:
    """Return a coordinate without the members, and without the dimensions that the variable `name` lacks."""
    coordinate = coordinate.to_base_variable().compute()
    for dim in coordinate.dims:
        if dim != member and dim in values.dims:
            continue
        first = coordinate.isel({dim: 0})
        if not coordinate.broadcast_equals(first):
            raise ValueError(
                f"{label!r} changes along {dim!r}, so the points of {name!r} have no one position: "
                f"give them one, as in ds.assign_coords({label}=ds.{label}.isel({dim}=0, drop=True))"
            )
        coordinate = first
    if not np.isfinite(coordinate.values).any():
        raise ValueError(f"the coordinate {label!r} of ds holds no finite number: give it the points' positions")
    return coordinate


def _scaled(axis: Spatial, coordinate: xr.Variable) -> xr.Variable:
    positions = without_fills(coordinate.values)
    if axis.log:
        if (positions <= 0).any():
            raise ValueError(
                f"{axis.name!r} has the value {np.nanmin(positions):g}: scale heights need a positive pressure"
            )
        positions = np.log(positions)
    positions = positions / axis.radius
    _check_reach(axis, np.nanmax(abs(positions)))
    return xr.Variable(coordinate.dims, positions)


def _check_reach(axis: Spatial, farthest: float) -> None:
    if farthest > _FARTHEST:
        raise ValueError(
            f"length_scale is {axis.cutoff.size:g} along {axis.name!r}, which is below the precision of its positions: "
            f"a tenth of the points' spacing already makes them independent"
        )


def _check_latitudes(label: str, latitudes: np.ndarray) -> None:
    beyond = latitudes[abs(latitudes) > 90.001]
    if len(beyond):
        raise ValueError(f"ds has the latitude {beyond[0]:g} in {label!r}: latitudes lie from -90 to 90")
