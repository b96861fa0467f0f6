"""The conventions that particular models follow but do not declare in their files."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import xarray as xr

from ..units import is_length


class Terms(NamedTuple):
    """The attributes `standard_name` and `formula_terms` that a vertical coordinate should have."""

    standard_name: str
    formula_terms: str
    dim: str | None = None
    """The dimension of the levels, where the formula needs to be told."""


class Model(NamedTuple):
    """One model's conventions. The keys of its tables, and its lists of names, are regular expressions."""

    name: str
    marks: set[str]
    """A dataset is taken to come from this model if it has a variable or a dimension with one of these names."""
    angles: Mapping[str, str] = {}
    """The unit of its latitudes and longitudes, by name: "degrees", "radians", or "either"."""
    nominal_angles: str = ""
    """The names of latitudes and longitudes that only label the rows and columns of a curvilinear grid."""
    positions: Mapping[str, str] = {}
    """Where several grids share dimensions: the longitude and latitude of each variable, by name or `grid_loc`."""
    levels: Mapping[str, Mapping[str, str]] = {}
    """The CF attributes that its vertical coordinates and dimensions should have."""
    nominal_levels: str = ""
    """The long names of vertical coordinates that only label layers, which lie wherever the flow has put them."""
    formulas: Callable[[xr.Dataset], list[Terms]] = lambda ds: []
    """How its pressures, heights or depths are computed."""
    winds: str = ""
    """The names of the wind or current components that follow the grid's axes."""
    normal_winds: str = ""
    """The names of those that cross the edges of its mesh."""


class Habit(NamedTuple):
    """An entry of a model's table, with the model's name."""

    model: str
    value: Any


_HYBRID = "atmosphere_hybrid_sigma_pressure_coordinate"
_MOM6_LAYERS = r".*\b(rho|sigma|[Dd]ensity|hybrid|adaptive)\b.*"


def _wrf(ds: xr.Dataset) -> list[Terms]:
    return [Terms("wrf_pressure", "p: P base: PB"), Terms("wrf_height", "ph: PH base: PHB")]


def _roms(ds: xr.Dataset) -> list[Terms]:
    if "Vtransform" not in ds.variables:
        return []
    form = f"ocean_s_coordinate_g{int(ds.variables['Vtransform'].values.flat[0])}"
    return [
        Terms(form, "s: s_rho C: Cs_r eta: zeta depth: h depth_c: hc"),
        Terms(form, "s: s_w C: Cs_w eta: zeta depth: h depth_c: hc"),
    ]


def _mom6(ds: xr.Dataset) -> list[Terms]:
    """Depth is the sum of the thicknesses of the layers above. Only z* layers can do without them."""
    for dim in ("Layer", "zl"):
        for name in ("h", "thkcello"):
            if name in ds.variables and dim in ds.variables[name].dims:
                unit = ds.variables[name].attrs.get("units", "m")
                form = "layer_thickness" if is_length(unit) else "layer_mass"
                return [Terms(form, f"h: {name}", dim)]
        if dim in ds.variables and re.fullmatch(_MOM6_LAYERS, str(ds.variables[dim].attrs.get("long_name"))):
            return [Terms("layer_thickness", "h: h", dim)]
    return []


def _cam(ds: xr.Dataset) -> list[Terms]:
    return [Terms(_HYBRID, "a: hyam b: hybm p0: P0 ps: PS"), Terms(_HYBRID, "a: hyai b: hybi p0: P0 ps: PS")]


def _fv3(ds: xr.Dataset) -> list[Terms]:
    constant = "pk" if "pk" in ds.variables else "ak"
    return [Terms(_HYBRID, f"b: bk ap: {constant} ps: ps")]


def _grib(ds: xr.Dataset) -> list[Terms]:
    if "lnsp" in ds.variables:
        return [Terms("hybrid_log_pressure", "b: hybrid_b ap: hybrid_ap lnps: lnsp")]
    return [Terms(_HYBRID, "b: hybrid_b ap: hybrid_ap ps: sp")]


def _icon(ds: xr.Dataset) -> list[Terms]:
    """The heights of the levels and of their interfaces, and the pressure, are variables."""
    heights = [Terms("given_height", f"z: {name}") for name in ("z_mc", "z_ifc", "HHL") if name in ds.variables]
    if "pres" in ds.variables and ds.variables["pres"].ndim > 1:
        return [*heights, Terms("given_pressure", "p: pres")]
    return heights


_UP = {"positive": "up"}
_DOWN = {"positive": "down"}
_DEPTH = _DOWN | {"standard_name": "depth"}

MODELS = (
    Model(
        "WRF",
        marks={"XLAT", "XLAT_U", "XLAT_V", "bottom_top", "bottom_top_stag"},
        levels={"bottom_top(_stag)?": _UP, "ZN[UW]": _DOWN},
        formulas=_wrf,
        winds="[UV](10|_[12])?",
    ),
    Model(
        "MPAS",
        marks={"latCell", "latEdge", "latVertex"},
        angles={"(lat|lon)(Cell|Edge|Vertex)": "radians"},
        levels={"nVertLevels(P1)?": _UP},  # the first is at the surface, in the atmosphere and in the ocean
        normal_winds="[uv]|normalVelocity",
    ),
    Model("SCRIP", marks={"grid_center_lat"}, angles={"grid_center_(lat|lon)": "either"}),
    Model("ICON", marks={"clat", "elat", "z_mc", "z_ifc", "HHL"}, formulas=_icon, normal_winds="v[nt]|VN"),
    Model(
        "ROMS",
        marks={"eta_rho", "xi_rho", "xi_u", "eta_v"},
        angles={"(lat|lon)_(rho|u|v|psi|vert)": "degrees"},
        levels={"s_(rho|w)": _UP | {"standard_name": "ocean_s_coordinate"}},
        formulas=_roms,
        winds="[uv](bar)?",
    ),
    Model("FVCOM", marks={"siglay", "siglev"}, levels={"sigl(ay|ev)": _UP | {"standard_name": "ocean_sigma"}}),
    Model(
        "CICE",
        marks={"TLON", "ULON", "aicen"},
        positions={
            "[uv]velE": "ELON ELAT",
            "[uv]velN": "NLON NLAT",
            r"[uv]vel(_\w)?|iceumask": "ULON ULAT",
            r"(aice|vice|vsno|Tsfc)n|aice|h[is]|(sice|qice|qsno)\d+|stress(p|m|12)_\d|strocn[xy]T": "TLON TLAT",
            r"iage|FY|[av]lvl|[ahi]pnd|dhs|ffrac|fsnow|frz_onset|sst|frzmlt|sw[vi]d[rf]|scale_factor": "TLON TLAT",
        },
        winds=r"[uv]vel[EN]?(_\w)?",
    ),
    Model(
        "POP",
        marks={"TLAT", "ULAT"},
        positions={
            r"\d22\d|([UV]VEL|[UV]BTROP)\w*|S[UV]|TAU[XY]|KMU|HU|UAREA|D[XY]U|ANGLE": "ULONG ULAT",
            r"\d11\d|(TEMP|SALT|SSH|PSURF|WVEL|IAGE)\w*|SS[ST]|RHO|PD|[HXT]MXL|KMT|HT|TAREA|D[XY]T": "TLONG TLAT",
        },
        levels={r"z_[tw]\w*": _DEPTH},
        winds="[UV]VEL",
    ),
    Model(
        "NEMO",
        marks={"nav_lat", "gphit"},
        positions={
            "u[nbo]|uoce|vozocrtx|ssu_m|umask|utau|sozotaux": "glamu gphiu",
            "v[nbo]|voce|vomecrty|ssv_m|vmask|vtau|sometauy": "glamv gphiv",
        },
        levels={"nav_lev|depth[tuvw]|olevel": _DEPTH | {"units": "m"}},
        winds="[uv][nbo]|[uv]oce|vozocrtx|vomecrty",
    ),
    Model(
        "MOM6",
        marks={"xh", "yh", "xq", "yq", "lonh", "lath"},
        nominal_angles="lat[hq]",
        levels={"z_?[li]|Layer|Interface": _DEPTH},
        nominal_levels=_MOM6_LAYERS,
        formulas=_mom6,
        winds="[uv]o?",
    ),
    Model("CAM", marks={"hyam", "hyai"}, levels={"i?lev": _DOWN}, formulas=_cam),
    Model("FV3", marks={"pfull", "phalf"}, levels={"pfull|phalf": _DOWN}, formulas=_fv3),
    Model("GRIB", marks={"hybrid_ap"}, formulas=_grib),
)


def models_of(ds: xr.Dataset) -> list[Model]:
    """Return the models whose marks the dataset has."""
    names = {*ds.variables, *ds.dims}
    return [model for model in MODELS if not model.marks.isdisjoint(names)]


def known(models: Sequence[Model], table: str, name: str) -> Habit | None:
    """Look a name up in one table of the models, such as "levels". Return the first entry that matches, or None."""
    for model in models:
        for pattern, value in getattr(model, table).items():
            if re.fullmatch(pattern, name):
                return Habit(model.name, value)
    return None
