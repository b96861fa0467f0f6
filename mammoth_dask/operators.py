"""Ready operators for common instruments. Each function returns an `Operator`, to be passed as `operator=`.

An input is the name of a variable or of a vertical coordinate, which is converted from its own unit. Or it is a
function of the sampled state, such as `lambda state: state.P + state.PB`, in the unit that its description names.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .functions.arguments import Lazy
from .functions.reading import names_read
from .functions.speeds import batched
from .grids.radius import EARTH_KM
from .methods.observing.operator import Operator

__all__ = ["column_integral", "radial_wind", "reflectivity", "refractivity"]

Input = str | Callable[[Any], Any]

_GRAVITY = 9.80665
_DRY_AIR = 287.05
"""Its gas constant, in J/(kg K)."""
_EPSILON = 0.622
"""The molar mass of water over that of dry air."""
_EARTH = 1000 * EARTH_KM
_EFFECTIVE_EARTH = 4 / 3 * _EARTH
"""The radius of an Earth over which a radar's beam, which the air bends, would be straight."""

_PARTICLES = {
    # The density in kg/m³, the intercept of the sizes in 1/m⁴, and the dielectric factor over that of water
    "rain": (1000.0, 8e6, 1.0),
    "snow": (100.0, 2e7, 0.224),
    "graupel": (400.0, 4e6, 0.224),
}


def radial_wind(
    u: Input,
    v: Input,
    w: Input | None = None,
    *,
    fall_speed: Input | None = None,
    azimuth: str = "azimuth",
    elevation: str = "elevation",
    flat: bool = False,
) -> Operator:
    """A Doppler radar's velocity along its beam, in m/s and positive away from the radar.

    The table needs the columns `azimuth`, `elevation` and `range`, as `read_observations` gives them for a radar.

    Parameters
    ----------
    u, v : str or callable
        The eastward and northward wind, in m/s. If they follow a turned grid, name them in the method's `winds=` too.
    w : str or callable, optional
        The upward wind, in m/s.
    fall_speed : str or callable, optional
        How fast the rain or snow falls through the air, in m/s and positive downwards.
    azimuth, elevation : str
        The columns of the beam's angles, in degrees.
    flat : bool
        Take `azimuth` and `elevation` as the beam's direction at the gate. By default they are those at the antenna,
        and are followed round the Earth, which needs each row's range and latitude.
    """

    @batched
    def operator(state: Lazy, obs: Lazy) -> np.ndarray:
        bearing = np.radians(obs["azimuth="])
        tilt = np.radians(obs["elevation="])
        if not flat:
            bearing, tilt = _at_gate(bearing, tilt, obs.range, np.radians(obs.latitude))
        east = np.sin(bearing) * np.cos(tilt)
        north = np.cos(bearing) * np.cos(tilt)
        up = np.sin(tilt)

        state = _by_member(state)
        upward = _read(state, "w", w) - _read(state, "fall_speed", fall_speed)
        return east[:, None] * _read(state, "u", u) + north[:, None] * _read(state, "v", v) + up[:, None] * upward

    columns: dict[str, Any] = {"azimuth=": (azimuth, "degrees"), "elevation=": (elevation, "degrees")}
    if not flat:
        columns |= {"range": "m", "latitude": "degrees"}
    reads = _reads(u=(u, "m s-1"), v=(v, "m s-1"), w=(w, "m s-1"), fall_speed=(fall_speed, "m s-1"))
    return Operator(operator, units="m s-1", reads=reads, columns=columns)


def _at_gate(
    azimuth: np.ndarray, elevation: np.ndarray, slant: np.ndarray, latitude: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a beam's azimuth and elevation at a gate, given those at the antenna and the gate's latitude."""
    rise = np.arctan2(slant * np.cos(elevation), _EFFECTIVE_EARTH + slant * np.sin(elevation))
    arc = rise * _EFFECTIVE_EARTH / _EARTH

    # The pole, the antenna and the gate make a spherical triangle.
    northward = np.sin(arc) * np.cos(azimuth)
    sine = np.sin(latitude) / np.hypot(np.cos(arc), northward)
    antenna = np.arcsin(np.clip(sine, -1, 1)) - np.arctan2(northward, np.cos(arc))
    east = np.cos(antenna) * np.sin(azimuth)
    north = np.cos(antenna) * np.cos(azimuth) * np.cos(arc) - np.sin(antenna) * np.sin(arc)
    return np.arctan2(east, north), elevation + rise


def reflectivity(
    rain: Input,
    snow: Input | None = None,
    graupel: Input | None = None,
    *,
    pressure: Input,
    temperature: Input,
    vapour: Input | None = None,
    floor: float = 0.0,
) -> Operator:
    """A radar's equivalent reflectivity factor in dBZ, for particles whose sizes are distributed exponentially.

    Parameters
    ----------
    rain, snow, graupel : str or callable
        Their mixing ratios, in kg/kg. A negative one counts as none.
    pressure, temperature : str or callable
        The air's, in Pa and K.
    vapour : str or callable, optional
        The mixing ratio of water vapour, in kg/kg. It changes the result by less than 0.1 dB.
    floor : float
        The least that is returned, in dBZ. Raise weaker observations to it too.
    """
    ratios = {"rain": rain, "snow": snow, "graupel": graupel}

    @batched
    def operator(state: Lazy) -> np.ndarray:
        state = _by_member(state)
        moisture = np.maximum(_read(state, "vapour", vapour), 0)
        virtual = _read(state, "temperature", temperature) * (1 + moisture / _EPSILON) / (1 + moisture)
        with np.errstate(divide="ignore"):
            air = _read(state, "pressure", pressure) / (_DRY_AIR * virtual)

        factor = 0.0
        for kind, (density, intercept, dielectric) in _PARTICLES.items():
            ratio = np.maximum(_read(state, kind, ratios[kind]), 0)
            _refuse_unreal_air(air, where=ratio > 1e-6)
            sixth_moment = 720 * (air * ratio / (np.pi * density)) ** 1.75 / intercept**0.75
            factor = factor + 1e18 * dielectric * (density / 1000) ** 2 * sixth_moment
        return 10 * np.log10(np.maximum(factor, 10 ** (floor / 10)))

    if not np.isfinite(floor):
        raise ValueError(f"floor={floor!r} must be a finite number of dBZ, which air without rain or snow then gives")
    reads = _reads(pressure=(pressure, "Pa"), temperature=(temperature, "K"), vapour=(vapour, "kg kg-1"))
    reads |= _reads(**{kind: (ratio, "kg kg-1") for kind, ratio in ratios.items()})
    return Operator(operator, units="dBZ", reads=reads)


def _refuse_unreal_air(density: np.ndarray, where: np.ndarray) -> None:
    """Refuse a density that no cloud has. In decibels, the mistake would look plausible."""
    is_unreal = where & ((density < 0.03) | (density > 2))
    if is_unreal.any():
        found = np.broadcast_to(density, is_unreal.shape)[is_unreal][0]
        raise ValueError(
            f"pressure= and temperature= give a cloud's air the density {found:.3g} kg/m³. Declare their units, and "
            f"give the whole pressure and the true temperature: WRF's P and T are only perturbations"
        )


def column_integral(
    variable: Input,
    *,
    pressure: Input | None = None,
    height: Input | None = None,
    surface_pressure: Input | None = None,
    units: str = "kg kg-1",
    average: bool = False,
    kernel: str | ArrayLike | None = None,
    a_priori: str | ArrayLike | None = None,
) -> Operator:
    """The integral of a variable through the column, over the air's mass or over height.

    Parameters
    ----------
    variable : str or callable
        What is integrated. Levels where it is NaN, as below the sea's floor, add nothing.
    pressure : str or callable, optional
        Integrate over mass. It is the pressure in Pa, at the variable's levels or at the edges of its layers.
    height : str or callable, optional
        Integrate over height or depth instead. It is in metres, at the levels or at the edges.
    surface_pressure : str or callable, optional
        Where the column ends, in Pa. The lowest layer is stretched to it, and whatever lies below it is left out.
    units : str
        The unit in which `variable` is integrated. The result is in this unit times kg/m², or times metres.
    average : bool
        Divide by the column's mass or height. The result is then in `units`.
    kernel : array_like or str, optional
        An averaging kernel, with one number for each of the state's levels and in their order. Or the name of a column
        that has such an array in each row.
    a_priori : array_like or str, optional
        The profile that the retrieval assumed, in `units`, and given as `kernel` is. It is 0 by default.
    """
    if (pressure is None) == (height is None):
        raise ValueError("give either pressure= or height=, as what the column is integrated over")
    if surface_pressure is not None and pressure is None:
        raise ValueError("surface_pressure= ends a column of pressure=, and has no meaning with height=")
    if a_priori is not None and kernel is None:
        raise ValueError("a_priori= is what a retrieval keeps where it is not sensitive, so it needs kernel=")

    def operator(state: Any, obs: Any) -> np.ndarray:
        values = np.atleast_1d(_read(state, "variable", variable))
        levels = values.shape[-1]
        surface = None if surface_pressure is None else _read(state, "surface_pressure", surface_pressure)
        layers = _layers(_read(state, "over", pressure or height), levels, surface)
        is_counted = ~np.isnan(values) & (layers > 0)

        if kernel is not None:
            assumed = 0.0 if a_priori is None else _profile(obs, "a_priori", a_priori, levels)
            values = assumed + _profile(obs, "kernel", kernel, levels) * (values - assumed)

        extent = np.where(is_counted, layers, 0).sum(axis=-1)
        total = np.where(is_counted, values * layers, 0).sum(axis=-1)
        total = np.where(extent > 0, total, np.nan)
        if average:
            return total / extent
        return total / _GRAVITY if pressure else total

    reads = _reads(variable=(variable, units), over=(pressure, "Pa") if pressure else (height, "m"))
    reads |= _reads(surface_pressure=(surface_pressure, "Pa"))
    columns = {name: unit for name, unit in [(kernel, None), (a_priori, units)] if isinstance(name, str)}
    over = "kg m-2" if pressure else "m"
    result = units if average else f"{units.replace('degC', 'delta_degC')} {over}".removeprefix("kg kg-1 ")
    return Operator(operator, units=result, column=True, reads=reads, columns=columns)


def _layers(positions: np.ndarray, levels: int, surface: np.ndarray | None) -> np.ndarray:
    """Return the thickness of each level's layer. Without given edges, layers meet midway between the levels."""
    positions = np.atleast_1d(positions)
    if positions.shape[-1] not in (levels, levels + 1) or positions.shape[-1] < 2:
        raise ValueError(
            f"the variable has {levels} levels, and the pressure or height has {positions.shape[-1]}: give that at "
            f"each level, or at the {levels + 1} edges of their layers"
        )
    steps = np.diff(positions)
    if (steps > 0).any() and (steps < 0).any():
        raise ValueError("the pressure or height both rises and falls along a column: give it whole, as WRF's P + PB")

    edges = positions
    if positions.shape[-1] == levels:
        above = np.concatenate([positions[..., :1], positions], axis=-1)
        below = np.concatenate([positions, positions[..., -1:]], axis=-1)
        edges = (np.fmin(above, below) + np.fmax(above, below)) / 2  # a column may end early, in NaN
    if surface is not None:
        surface = np.asarray(surface)[..., None]
        lowest = np.fmax.reduce(edges, axis=-1, keepdims=True)
        _refuse_far_surface(lowest, surface)
        edges = np.where(edges == lowest, surface, np.minimum(edges, surface))
    return abs(np.diff(edges))


def _refuse_far_surface(lowest: np.ndarray, surface: np.ndarray) -> None:
    if ((lowest < surface / 3) | (lowest > 4 * surface)).any():
        raise ValueError(
            f"the lowest level is at {np.nanmax(lowest):.6g} Pa, and the surface at {np.nanmax(surface):.6g} Pa: "
            f"declare the units of pressure= and surface_pressure=, and give both whole"
        )


def _profile(obs: Any, keyword: str, given: str | ArrayLike, levels: int) -> np.ndarray:
    """Return one row's kernel or a priori profile."""
    numbers = obs[given] if isinstance(given, str) else given
    if isinstance(numbers, str):
        raise TypeError(
            f"the column {given!r} holds text, such as {numbers!r:.40}, where {keyword}= needs an array. CSV files "
            f"keep no arrays, and nor does dask.dataframe unless its setting dataframe.convert-string is False"
        )
    profile = np.asarray(numbers, float)
    if profile.shape != (levels,):
        raise ValueError(
            f"{keyword}= has the shape {profile.shape}, but the state has {levels} levels: interpolate it to the "
            f"state's levels, in their order"
        )
    return profile


def refractivity(
    *, pressure: Input, temperature: Input, vapour: Input | None = None, specific_humidity: Input | None = None
) -> Operator:
    """The air's refractivity for radio waves, as GNSS occultations measure it, in N-units.

    Parameters
    ----------
    pressure, temperature : str or callable
        The air's, in Pa and K.
    vapour : str or callable, optional
        The mixing ratio of water vapour, in kg for each kg of dry air.
    specific_humidity : str or callable, optional
        In its place, the kg of water vapour in each kg of moist air.
    """
    if (vapour is None) == (specific_humidity is None):
        raise ValueError("give either vapour=, which is a mixing ratio, or specific_humidity=")

    @batched
    def operator(state: Lazy) -> np.ndarray:
        state = _by_member(state)
        total = _read(state, "pressure", pressure)
        kelvin = _read(state, "temperature", temperature)
        water = _read(state, "water", vapour or specific_humidity)
        dry = 1 if vapour else 1 - water
        partial = total * water / (_EPSILON * dry + water)
        return 0.776 * total / kelvin + 3730 * partial / kelvin**2

    reads = _reads(pressure=(pressure, "Pa"), temperature=(temperature, "K"))
    reads |= _reads(water=(vapour or specific_humidity, "kg kg-1"))
    return Operator(operator, reads=reads)


def _reads(**inputs: tuple[Input | None, str]) -> dict[str, Any]:
    """Return what an operator reads of the state. A named input is converted under a key that no variable has."""
    reads: dict[str, Any] = {}
    for keyword, (given, unit) in inputs.items():
        if isinstance(given, str):
            reads[f"{keyword}="] = (given, unit)
        elif callable(given):
            reads |= dict.fromkeys(sorted(names_read(given) or "*"))
        elif given is not None:
            raise TypeError(f"an input must be a variable's name or a function of the state, not {given!r:.40}")
    return reads


def _read(state: Any, keyword: str, given: Input | None) -> np.ndarray:
    """Return an input's values, or 0 for one that is left out."""
    if given is None:
        return np.zeros(())
    return np.asarray(state[f"{keyword}="] if isinstance(given, str) else given(state), float)


def _by_member(state: Lazy) -> Lazy:
    """Give each variable of a batch the shape (rows, members), or (rows, 1), so that they broadcast together."""
    return Lazy(dir(state), lambda name: state[name].reshape(len(state[name]), -1))
