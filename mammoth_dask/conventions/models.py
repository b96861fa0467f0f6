"""The conventions that particular models follow but do not declare in their files."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import xarray as xr


class Model(NamedTuple):
    """One model's conventions. The keys of its tables, and `winds`, are regular expressions for names."""

    name: str
    marks: set[str]
    """A dataset is taken to come from this model if it has a variable or a dimension with one of these names."""
    angles: Mapping[str, str] = {}
    """The unit of its latitudes and longitudes, by name: "degrees", "radians", or "either"."""
    positions: Mapping[str, str] = {}
    """Where several grids share dimensions: the longitude and latitude of each variable, by name or `grid_loc`."""
    levels: Mapping[str, Mapping[str, str]] = {}
    """The CF attributes that its vertical coordinates and dimensions should have."""
    formulas: Callable[[xr.Dataset], list[tuple[str, str]]] = lambda ds: []
    """The standard name and `formula_terms` that its vertical coordinates should have."""
    winds: str = ""
    """The names of the wind or current components that follow the grid's axes."""
    normal_winds: str = ""
    """The names of those that cross the edges of its mesh."""


def _roms(ds: xr.Dataset) -> list[tuple[str, str]]:
    if "Vtransform" not in ds.variables:
        return []
    form = f"ocean_s_coordinate_g{int(ds.variables['Vtransform'].values.flat[0])}"
    return [(form, f"s: {s} C: {c} eta: zeta depth: h depth_c: hc") for s, c in (("s_rho", "Cs_r"), ("s_w", "Cs_w"))]


def _cam(ds: xr.Dataset) -> list[tuple[str, str]]:
    return [("atmosphere_hybrid_sigma_pressure_coordinate", f"a: hya{at} b: hyb{at} p0: P0 ps: PS") for at in "mi"]


def _fv3(ds: xr.Dataset) -> list[tuple[str, str]]:
    terms = f"b: bk ap: {'pk' if 'pk' in ds.variables else 'ak'} ps: ps"
    return [("atmosphere_hybrid_sigma_pressure_coordinate", terms)]


def _grib(ds: xr.Dataset) -> list[tuple[str, str]]:
    if "lnsp" in ds.variables:
        return [("hybrid_log_pressure", "b: hybrid_b ap: hybrid_ap lnps: lnsp")]
    return [("atmosphere_hybrid_sigma_pressure_coordinate", "b: hybrid_b ap: hybrid_ap ps: sp")]


_UP = {"positive": "up"}
_DOWN = {"positive": "down"}
_DEPTH = _DOWN | {"standard_name": "depth"}

MODELS = (
    Model(
        "WRF",
        {"XLAT", "XLAT_U", "XLAT_V", "bottom_top", "bottom_top_stag"},
        levels={"bottom_top(_stag)?": _UP, "ZN[UW]": _DOWN},
        formulas=lambda ds: [("wrf_pressure", "p: P base: PB"), ("wrf_height", "ph: PH base: PHB")],
        winds="[UV](10)?",
    ),
    # MPAS's first level is at the surface, in the atmosphere and in the ocean.
    Model(
        "MPAS",
        {"latCell", "latEdge", "latVertex"},
        angles={"(lat|lon)(Cell|Edge|Vertex)": "radians"},
        levels={"nVertLevels(P1)?": _UP},
        normal_winds="[uv]|normalVelocity",
    ),
    Model("SCRIP", {"grid_center_lat"}, angles={"grid_center_(lat|lon)": "either"}),
    Model(
        "ROMS",
        {"eta_rho", "xi_rho", "xi_u", "eta_v"},
        angles={"(lat|lon)_(rho|u|v|psi|vert)": "degrees"},
        levels={"s_(rho|w)": _UP | {"standard_name": "ocean_s_coordinate"}},
        formulas=_roms,
        winds="[uv](bar)?",
    ),
    Model(
        "POP",
        {"TLAT", "ULAT"},
        positions={
            r"\d22\d|([UV]VEL|[UV]BTROP)\w*|S[UV]|TAU[XY]|KMU|HU|UAREA|D[XY]U|ANGLE": "ULONG ULAT",
            r"\d11\d|(TEMP|SALT|SSH|PSURF|WVEL|IAGE)\w*|SS[ST]|RHO|PD|[HXT]MXL|KMT|HT|TAREA|D[XY]T": "TLONG TLAT",
        },
        levels={r"z_[tw]\w*": _DEPTH},
        winds="[UV]VEL",
    ),
    Model(
        "NEMO",
        {"nav_lat", "gphit"},
        positions={
            "u[nbo]|uoce|vozocrtx|ssu_m|umask|utau|sozotaux": "glamu gphiu",
            "v[nbo]|voce|vomecrty|ssv_m|vmask|vtau|sometauy": "glamv gphiv",
        },
        levels={"nav_lev|depth[tuvw]|olevel": _DEPTH | {"units": "m"}},
        winds="[uv][nbo]|[uv]oce|vozocrtx|vomecrty",
    ),
    Model("MOM6", {"xh", "yh", "xq", "yq", "lonh"}, levels={"z_?[li]|Layer|Interface": _DEPTH}, winds="[uv]o?"),
    Model("CAM", {"hyam", "hyai"}, levels={"i?lev": _DOWN}, formulas=_cam),
    Model("FV3", {"pfull", "phalf"}, levels={"pfull|phalf": _DOWN}, formulas=_fv3),
    Model("GRIB", {"hybrid_ap"}, formulas=_grib),
)


def models_of(ds: xr.Dataset) -> list[Model]:
    """Return the models whose marks the dataset has."""
    names = {*ds.variables, *ds.dims}
    return [model for model in MODELS if not model.marks.isdisjoint(names)]


def known(models: Sequence[Model], table: str, name: str) -> tuple[str, str | Mapping[str, str]] | None:
    """Look a name up in one table of the models, such as "levels". Return the first model's name and entry, or None."""
    entries = ((model.name, *entry) for model in models for entry in getattr(model, table).items())
    return next(((model, value) for model, pattern, value in entries if re.fullmatch(pattern, name)), None)
