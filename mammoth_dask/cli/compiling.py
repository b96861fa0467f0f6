"""Tiny analyses that between them call the kernels that real ones need, so that those are compiled and kept."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
import xarray as xr

from ..methods.catalogue import METHODS
from ..methods.diagnostics.diagnose import diagnose
from ..methods.diagnostics.validation import cross_validate
from ..methods.filtering.analysis import EnsembleFilter
from ..methods.filtering.inflation import AdaptiveInflation
from ..methods.method import SOLVERS
from ..methods.observing.operator import Operator
from ..simd.streams import copy_around_cache

_MEMBERS = 12
_LEVELS = 20
"""Enough for the filters to form each point's matrix, where they update whole columns."""
_SIDE = 12
_ROWS = 60
_RADIUS = "250 km"


class _Scene(NamedTuple):
    """An ensemble, with observations and a radius for it."""

    ensemble: xr.Dataset
    table: pd.DataFrame
    radius: Any


def _covariance(distance: np.ndarray) -> np.ndarray:
    return np.exp(-distance / 80)


def _mean(state: Any) -> np.ndarray:
    return np.asarray(state.t.reshape(_MEMBERS, -1).mean(axis=1))


_Keywords = dict[str, Any]
_PRECISE: _Keywords = {"error": 1e-5, "outlier": np.inf}
_FILTER: list[_Keywords] = [{}, {"stride": 2}, {"inflation": AdaptiveInflation()}, {"max_observations": 5}]
_VARIANTS: dict[str, list[_Keywords]] = {
    "letkf": [*_FILTER, _PRECISE, {"buddy": 4}, {"outputs": ["dfs"]}, {"operator": Operator(_mean, column=True)}],
    "denkf": [*_FILTER, _PRECISE, {"buddy": 4}],
    "getkf": [{}, {"modes": 0.2}, {"inflation": AdaptiveInflation()}],
    "ensrf": [*_FILTER, {"sampling_correction": True}],
    "optimal_interpolation": [
        {"length_scale": "80 km", "background_error": 1},
        {"length_scale": "80 km", "background_error": 1, "buddy": 4, "outputs": ["error"], "max_observations": 5},
    ],
    "kriging": [{"covariance": _covariance}, {"covariance": _covariance, "max_observations": 5, "outputs": ["error"]}],
    "cressman": [{}],
    "barnes": [{"length_scale": "80 km"}],
}
"""For each method, sets of keywords that lead to different kernels."""

COMPILABLE = tuple(_VARIANTS)


def compile_method(name: str) -> None:
    """Compile what one method needs, on each kind of grid and for both precisions."""
    method = METHODS[name]
    is_filter = issubclass(SOLVERS[method], EnsembleFilter)
    if is_filter:
        copy_around_cache(0, 0, 0)  # only a large state needs it
    with dask.config.set(scheduler="sync"):
        for dtype in (np.float32, np.float64):
            for scene in _scenes(dtype):
                has_vertical_radius = isinstance(scene.radius, dict)
                if name == "getkf" and not has_vertical_radius:
                    continue
                state = scene.ensemble if is_filter else scene.ensemble.isel(member=0)
                for keywords in _VARIANTS[name]:
                    _analyse(method, state, scene, keywords)
                if is_filter and not has_vertical_radius:
                    method(state, scene.table, radius=np.inf).compute()
                if not is_filter:
                    cross_validate(method, state, scene.table, radius=scene.radius, **_VARIANTS[name][0])
                diagnose(state, state, scene.table, radius=scene.radius)


def _analyse(method: Callable[..., Any], state: xr.Dataset, scene: _Scene, keywords: _Keywords) -> None:
    """Run a call in one block and in several, which need halos."""
    if "stride" in keywords and "cell" in state.dims:  # a mesh has no rows to stride along
        return
    several = {dim: size // 2 for dim, size in state.sizes.items() if dim in ("lat", "lon", "y", "x", "cell")}
    for blocks in (None, several):
        method(state, scene.table, radius=scene.radius, blocks=blocks, **keywords).compute()


def _scenes(dtype: type) -> Iterator[_Scene]:
    """Yield a scene for each kind of grid."""
    rng = np.random.default_rng(0)
    values: np.ndarray = rng.normal(size=(_MEMBERS, _LEVELS, _SIDE, _SIDE)).astype(dtype)
    degrees = np.arange(_SIDE, dtype=float)
    lat, lon = rng.uniform(1, _SIDE - 2, (2, _ROWS))
    table = pd.DataFrame({"lat": lat, "lon": lon, "value": rng.normal(size=_ROWS), "error": 1.0, "variable": "t"})

    height = xr.Variable("height", 100.0 * np.arange(_LEVELS), {"units": "m", "positive": "up"})
    deep = xr.Dataset(
        {"t": (("member", "height", "lat", "lon"), values)}, {"height": height, "lat": degrees, "lon": degrees}
    )
    flat = deep.isel(height=0, drop=True).copy(deep=True)
    aloft = table.assign(height=rng.uniform(0, 100 * (_LEVELS - 1), _ROWS))
    yield _Scene(flat, table, _RADIUS)
    yield _Scene(deep, aloft, {"horizontal": _RADIUS, "height": "500 m"})
    yield _Scene(flat.assign(column=deep.t), table, _RADIUS)

    kilometres = xr.Variable("x", 100 * degrees, {"units": "km"})
    on_a_map = flat.rename(lat="y", lon="x").assign_coords(x=kilometres, y=("y", kilometres.values, kilometres.attrs))
    yield _Scene(on_a_map, table.assign(y=100 * lat, x=100 * lon).drop(columns=["lat", "lon"]), _RADIUS)

    lat_2d, lon_2d = np.meshgrid(degrees, degrees, indexing="ij")
    lat_2d += lon_2d / 50
    curved = {"lat": (("y", "x"), lat_2d), "lon": (("y", "x"), lon_2d)}
    yield _Scene(xr.Dataset({"t": (("member", "y", "x"), flat.t.values)}, curved), table, _RADIUS)

    mesh = {"lat": ("cell", lat_2d.ravel()), "lon": ("cell", lon_2d.ravel())}
    yield _Scene(xr.Dataset({"t": (("member", "cell"), flat.t.values.reshape(_MEMBERS, -1))}, mesh), table, _RADIUS)
