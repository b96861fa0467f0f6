import numpy as np
import pytest
import xarray as xr
from numpy import nan

import mammoth_dask as md
from tests import oracle
from tests.cases import FRAME, GRID, SPARSE
from tests.methods.cases import AXES, both, case


@both
def test_vertical_localisation_and_surface_variables(method):
    ds, table = case(levels=4)
    ds = ds.assign_coords(level=("level", [0.0, 100, 200, 300], {"units": "m"}))
    table = table.assign(variable="u", level=np.linspace(0, 300, len(table)))
    axes, stretch = AXES | {"level": ds.level.values}, {"level": 4 / 150}
    weights = oracle.gaspari_cohn(oracle.euclidean(axes, table, stretch=stretch) / 4)
    given = oracle.linear(ds.u.values, axes, table), table.value.values, table.error.values
    between = np.sqrt(sum(((table[n].values - table[n].values[:, None]) * stretch.get(n, 1)) ** 2 for n in axes))
    result = method(ds, table, radius={"horizontal": 4, "level": 150}, blocks={"level": 3, "x": 4})
    for name, own in (("u", weights), ("t", weights[:, :, 0])):
        solve, second = (
            (oracle.letkf, own > 0) if method is md.letkf else (oracle.ensrf, oracle.gaspari_cohn(between / 4))
        )
        np.testing.assert_allclose(result[name], solve(ds[name].values, own, second, *given), atol=1e-10)


def test_staggered_variables_are_updated_at_their_own_positions(data):
    wrf = xr.open_dataset(data / "wrf-katrina/wrfout_katrina.nc").isel(
        Time=0, south_north=slice(12), south_north_stag=slice(13)
    )
    rng, names = np.random.default_rng(0), {"T": "", "U": "_U", "V": "_V", "W": ""}
    ds = wrf[list(names)].astype(float).expand_dims(member=5)
    ds = ds.copy(data={name: each.values + rng.normal(size=each.shape) for name, each in ds.items()})
    height = ((wrf.PH + wrf.PHB) / 9.81).values.astype(float)
    ds.coords["z"] = wrf["T"].dims, (height[1:] + height[:-1]) / 2
    at = {"bottom_top": 4, "south_north": 6, "west_east": 20}
    lat, lon, z = (float(ds["T"].isel(at)[name]) for name in ("XLAT", "XLONG", "z"))
    table = {"lat": [lat], "lon": [lon], "z": [z], "value": [3.0]}
    result = md.letkf(ds, table, radius={"horizontal": "40 km", "z": 900}, variable="T", error=1)
    for name, suffix in names.items():
        heights = ds.z.values
        for axis in np.flatnonzero(np.array(ds[name].shape[1:]) > heights.shape):
            heights = np.apply_along_axis(
                lambda v: np.r_[1.5 * v[0] - v[1] / 2, (v[1:] + v[:-1]) / 2, 1.5 * v[-1] - v[-2] / 2], axis, heights
            )
        scaled = np.hypot(
            oracle.great_circle(ds["XLAT" + suffix], ds["XLONG" + suffix], lat, lon) / 40, (heights - z) / 900
        )[..., None]
        members = np.moveaxis(ds[name].values, 0, -1)
        expected = oracle.letkf(
            members,
            oracle.gaspari_cohn(scaled),
            scaled <= 1,
            ds["T"].isel(at).values[None],
            np.array([3.0]),
            np.ones(1),
        )
        assert (expected != members).any()
        np.testing.assert_allclose(np.moveaxis(result[name].values, 0, -1), expected, atol=1e-9)


@pytest.mark.parametrize("none", [{}, FRAME[:0], GRID.t * nan])
@pytest.mark.parametrize(
    ("method", "keywords"),
    [
        (md.letkf, {"error": 1, "inflation": 2}),
        (md.ensrf, {"error": 1, "inflation": 2}),
        (md.optimal_interpolation, {"error": 1, "length_scale": 1, "background_error": 1}),
        (md.cressman, {}),
        (md.barnes, {"length_scale": 1}),
    ],
)
def test_no_observations_change_nothing(method, keywords, none):
    ds = GRID + xr.DataArray([1.0, 3.0], dims="member") if "inflation" in keywords else GRID + 1
    xr.testing.assert_identical(method(ds, none, radius=30, **keywords).compute(), ds)


def test_a_state_of_integers_is_told_to_become_floats():
    with pytest.raises(TypeError, match="'t' holds int64.*astype"):
        md.cressman(GRID.astype(int), SPARSE, radius=1)
