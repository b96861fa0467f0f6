"""Decide what is to be done about land that a variable may store as 0.

A variable of the sea takes the mask that its dataset holds, if there is one. Any variable that cannot well be 0 beside
values far from 0 is watched for such coasts, and refused if it has one. Rain, ice and wind can be, and are not watched.
What a variable declares decides first, and its name only where that leaves the question open.
"""

import re
from collections.abc import Hashable
from enum import Enum, auto
from functools import cached_property

import numpy as np
import xarray as xr

from ..conventions.dimensions import is_time_dim
from ..conventions.meaning import Meaning
from ..kernels.coasts import Limits
from ..units import convert, is_length, is_pressure, is_speed, is_temperature

# The masks of NEMO and CICE, ROMS, MITgcm, MOM and POP. Where a velocity has none, the tracers' mask hides no sea.
_TRACER_MASKS = ("tmask", "mask_rho", "maskC", "hFacC", "wet", "KMT")
_X_MASKS = ("umask", "mask_u", "maskW", "hFacW", "wet_u", "KMU")
_Y_MASKS = ("vmask", "mask_v", "maskS", "hFacS", "wet_v", "KMU")
_LEVEL_COUNTS = ("KMT", "KMU")
"""These hold the number of wet levels in each column."""

_OF_THE_SEA = r"\b(sea|seawater|ocean|oceanic|salinity)\b"
_NOT_OF_THE_SEA = r"\b(air|atmosphere|wind|soil|land|snow\w*|rain\w*|precip\w*)\b"
_SALINITY_UNIT = r"psu|pss(.?78)?|practical.salinity.*"
_SALINITY_NAME = r"(salt|salinity|saln?|psal|sss|sos?|s[nb]|vosaline|sosaline)(_(cur|old))?"
_SEA_TEMPERATURE_NAME = r"sst|tos|thetao|bigthetao|votemper|sosstsst|water_temp"
_TEMPERATURE_NAME = r"(t|t[nb]|temp|temperature|theta|ptemp)(_(cur|old))?"
_HEIGHT_NAME = r"ssh[nb]?|zos|sossheig"
_MODEL_HEIGHT_NAME = r"zeta|etan?|sfc|psurf(_(cur|old))?"
_MODEL_ICE_NAME = r"[av]icen?|vsnon?|h[is]"
_X_VELOCITY_NAME = r"(u[nbo]?|ubar|uoce|uvel|ubtrop|vozocrtx)(_(cur|old))?"
_Y_VELOCITY_NAME = r"(v[nbo]?|vbar|voce|vvel|vbtrop|vomecrty)(_(cur|old))?"
_OFTEN_ZERO_NAME = (
    r".*(rain|prec|prcp|snow|ice|cloud|wind|gust|speed|refl|dbz|flux|conc|frac|count).*|pr|tp|sic|hi|hs|q\w*|[uvw]\d*"
)

_BY_SPREAD = Limits(beside_one=0, beside_two=0, spreads=8)
"""For an ensemble of no known scale: all members are 0 beside members that agree closely on another value."""


class Kind(Enum):
    """What a variable measures, as far as that bears on its zeros."""

    SALINITY = auto()
    TEMPERATURE = auto()
    SEA_LEVEL = auto()
    X_VELOCITY = auto()
    Y_VELOCITY = auto()
    DENSITY = auto()
    AIR_PRESSURE = auto()
    OTHER = auto()
    UNKNOWN = auto()


class Quantity:
    """What one variable of a dataset is, by its standard name, its unit, its description and its name."""

    def __init__(self, name: str, values: xr.Variable) -> None:
        self.name = name.lower()
        self.unit = str(values.attrs.get("units", "")).strip("\0 ")
        self.standard_name = str(values.attrs.get("standard_name", "")).strip("\0 ")
        described = self.standard_name or values.attrs.get("long_name") or values.attrs.get("description") or ""
        self.words = str(described).lower().replace("_", " ")

    def _says(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.words))

    def _is_named(self, *patterns: str) -> bool:
        return any(re.fullmatch(pattern, self.name) for pattern in patterns)

    @cached_property
    def kind(self) -> Kind:
        if self._says(r"\b(anomaly|increment|tendency|difference|error|spread|variance|deviation|flux|ice)\b"):
            return Kind.OTHER
        if is_temperature(self.unit):
            return Kind.TEMPERATURE
        if self._says(r"\bsalinity\b") or re.fullmatch(_SALINITY_UNIT, self.unit.lower()):
            return Kind.SALINITY
        if self._says(r"sea surface (height|elevation)|free.surface"):
            return Kind.SEA_LEVEL
        if self._says(r"^sea water (potential |neutral )?density$"):
            return Kind.DENSITY
        if self._says(r"^(surface )?air pressure( at (mean )?sea level)?$") and is_pressure(self.unit):
            return Kind.AIR_PRESSURE
        if self._says(r"x velocity|eastward.*velocity"):
            return Kind.X_VELOCITY
        if self._says(r"y velocity|northward.*velocity"):
            return Kind.Y_VELOCITY
        if self._says(r"\btemperature\b") and not self.unit:
            return Kind.TEMPERATURE
        return Kind.OTHER if self.standard_name else self._kind_by_name()

    def _kind_by_name(self) -> Kind:
        unit = self.unit
        if self._is_named(_SALINITY_NAME) and not is_length(unit):
            return Kind.SALINITY
        if self._is_named(_SEA_TEMPERATURE_NAME, _TEMPERATURE_NAME) and not unit:
            return Kind.TEMPERATURE
        if self._is_named(_HEIGHT_NAME) and (not unit or is_length(unit)):
            return Kind.SEA_LEVEL
        if self._is_named(_X_VELOCITY_NAME) and (not unit or is_speed(unit)):
            return Kind.X_VELOCITY
        if self._is_named(_Y_VELOCITY_NAME) and (not unit or is_speed(unit)):
            return Kind.Y_VELOCITY
        if unit or self.words or self._is_named(_OFTEN_ZERO_NAME):
            return Kind.OTHER
        return Kind.UNKNOWN

    @property
    def is_of_the_sea(self) -> bool:
        """Whether the variable itself says that it exists only at sea."""
        if self.is_not_of_the_sea:
            return False
        if self.kind in (Kind.SALINITY, Kind.SEA_LEVEL) or self._says(_OF_THE_SEA):
            return True
        return self.kind is Kind.TEMPERATURE and self._is_named(_SEA_TEMPERATURE_NAME)

    @property
    def is_not_of_the_sea(self) -> bool:
        if self.kind is Kind.SEA_LEVEL:
            return False
        return self._says(_NOT_OF_THE_SEA) or self._says(r"\bsea level\b|\bmask\b")

    @property
    def may_be_a_models_own(self) -> bool:
        """Whether the variable belongs to the sea if it is found beside an ocean model's mask."""
        if self.is_not_of_the_sea:
            return False
        if self.kind in (Kind.TEMPERATURE, Kind.X_VELOCITY, Kind.Y_VELOCITY):
            return True
        return self._is_named(_MODEL_HEIGHT_NAME, _MODEL_ICE_NAME)


class Land:
    """What one dataset says about its land."""

    def __init__(self, meaning: Meaning) -> None:
        self.meaning = meaning
        self.ds = meaning.ds

    @cached_property
    def _declared_masks(self) -> dict[str, str]:
        """The standard name of each variable that is CF's mask of the land or of the sea."""
        found = {}
        for name, values in self.ds.variables.items():
            standard_name = str(values.attrs.get("standard_name"))
            if standard_name in ("sea_binary_mask", "land_binary_mask"):
                found[str(name)] = standard_name
        return found

    @cached_property
    def _has_a_sea(self) -> bool:
        """Whether the dataset has a mask or a salinity, which suggest that its temperature is the sea's."""
        if self._declared_masks or any(name in self.ds.variables for name in _TRACER_MASKS):
            return True
        return any(Quantity(str(name), values).kind is Kind.SALINITY for name, values in self.ds.variables.items())

    @cached_property
    def _has_depths(self) -> bool:
        for name, values in self.ds.coords.variables.items():
            if values.attrs.get("standard_name") == "depth" or str(name).lower().startswith("depth"):
                return True
        return False

    def mask_names(self, name: str, horizontal: frozenset[str]) -> list[str]:
        """List the dataset's own masks that may serve a variable on these dimensions, the most fitting first."""
        values = self.ds.variables[name]
        models = [each for each in (*_X_MASKS, *_Y_MASKS, *_TRACER_MASKS) if each in self.ds.variables]
        if values.dtype.kind != "f" or name in models or not (models or self._declared_masks):
            return []

        def fits(mask: str) -> bool:
            return horizontal <= set(self.ds.variables[mask].dims)

        quantity = Quantity(name, values)
        names: list[str] = []
        if quantity.is_of_the_sea or quantity.may_be_a_models_own:
            staggered = {Kind.X_VELOCITY: _X_MASKS, Kind.Y_VELOCITY: _Y_MASKS}.get(quantity.kind, ())
            names += [each for each in (*staggered, *_TRACER_MASKS) if each in models]
        if quantity.is_of_the_sea:
            names += filter(fits, self._declared_masks)

        # A model's mask on other dimensions can be moved, as MOM6's must be for its restarts.
        return sorted(names, key=fits, reverse=True)

    def mask(self, name: str, dims: tuple[Hashable, ...]) -> xr.Variable:
        """Return the dataset's mask of this name, as booleans that are True at sea, for a variable with `dims`."""
        values = self.ds.variables[name].to_base_variable()
        if self._declared_masks.get(name) == "land_binary_mask":
            return values < 1  # some hold the share of land, and a cell that is partly sea has the sea's values

        others = [dim for dim in dims if dim not in values.dims and dim not in self.meaning.members]
        others = [dim for dim in others if not is_time_dim(self.ds, str(dim))]
        if name in _LEVEL_COUNTS and len(others) == 1:
            levels = xr.Variable(others, np.arange(self.ds.sizes[others[0]]))
            return values > levels
        return values > 0

    def limits(self, name: str) -> Limits | None:
        """Return what counts as far from 0 for a variable. Return None if its zeros are never taken for land."""
        values = self.ds.variables[name]
        if values.dtype.kind != "f":
            return None
        quantity = Quantity(name, values)
        member = self.meaning.member
        has_members = member in values.dims and self.ds.sizes[member] > 1

        match quantity.kind:
            case Kind.SALINITY:  # a river's mouth may be 0 beside a few grams in a kilogram
                return Limits(beside_one=10, beside_two=5, never_small=True)
            case Kind.DENSITY:
                return Limits(beside_one=500, beside_two=500)
            case Kind.AIR_PRESSURE:
                size = float(convert(500.0, "hPa", quantity.unit, what=name))
                return Limits(beside_one=size, beside_two=size)
            case Kind.SEA_LEVEL if has_members:
                return Limits(beside_one=0, beside_two=0)
            case Kind.TEMPERATURE:
                return self._temperature_limits(quantity, has_members)
            case Kind.UNKNOWN if has_members:
                return _BY_SPREAD
        return None

    def _temperature_limits(self, quantity: Quantity, has_members: bool) -> Limits | None:
        is_absolute = bool(quantity.unit) and convert(0.0, quantity.unit, "K", what=quantity.name) == 0
        if is_absolute:  # an increment or an anomaly in kelvins is never so large
            return Limits(beside_one=150, beside_two=150, never_small=quantity.standard_name.startswith("sea_"))

        if has_members:
            return Limits(beside_one=0, beside_two=0) if quantity.is_of_the_sea else _BY_SPREAD
        # The sea may be at exactly 0 °C, where its values are rounded, but it is then cold all around.
        is_suggested = self._has_a_sea or (self._has_depths and bool(quantity.unit))
        if quantity.is_of_the_sea or (is_suggested and not quantity.is_not_of_the_sea):
            return Limits(beside_one=10, beside_two=2)
        return None
