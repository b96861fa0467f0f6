"""The GETKF on real models' grids, and through the command and a job file."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.cli import main
from tests.methods.test_getkf import RADIUS, case


def shifted(ds, names, members=5):
    """Make each member of a state from another window of its fields."""
    across = {dim for name in names for dim in ds[name].dims[-2:]}
    windows = []
    for member in range(members):
        windows.append(ds.isel({dim: slice(member, ds.sizes[dim] - members + member) for dim in across}))
    stacked = {name: xr.Variable.concat([each[name].variable for each in windows], "member") for name in names}
    return windows[0].assign(stacked)


def check(ds, table, radius, vertical, blocks, **keywords):
    endless = radius | {vertical: np.inf}
    expected = md.letkf(ds, table, radius=endless, **keywords).compute()
    xr.testing.assert_allclose(md.getkf(ds, table, radius=endless, **keywords), expected, rtol=1e-5, atol=1e-5)

    found = md.getkf(ds, table, radius=radius, **keywords).compute()
    in_blocks = md.getkf(ds.chunk(member=2), table, radius=radius, blocks=blocks, **keywords)
    xr.testing.assert_identical(in_blocks.compute(), found)
    return found


@pytest.mark.slow
def test_wrf_with_soundings_surface_pressure_and_precipitable_water(data):
    wrf = md.open_state(data / "wrf-katrina/wrfout_katrina.nc").isel(Time=0).drop_vars("XTIME")
    wrf = wrf.isel({dim: slice(size - 36) for dim, size in wrf.sizes.items() if dim.startswith(("south", "west"))})
    names = ["U", "V", "W", "QVAPOR", "P", "PSFC"]
    ds = shifted(wrf[[*names, "PB"]].load(), names)
    operator = md.operators.column_integral("QVAPOR", pressure=lambda state: state.P + state.PB)
    table = pd.DataFrame({"lat": ds.XLAT[4, 3:7].values, "lon": ds.XLONG[4, 3:7].values})
    table = table.assign(variable=["U", "V", "PSFC", "water"], pressure=[8e4, 7e4, np.nan, np.nan], error=1.0)
    radius = {"horizontal": "60 km", "pressure": "0.4 scale heights"}
    keywords = {"operator": {"water": operator}, "winds": ("U", "V")}
    seen = md.observe(ds, table.assign(value=0), radius=radius, outlier=np.inf, **keywords)
    table["value"] = seen.prior_1 + 1

    found = check(ds, table, radius, "pressure", {"west_east": 4}, **keywords)
    assert all((found[name] != ds[name]).any() for name in names)


@pytest.mark.slow
def test_roms_with_a_profile_and_the_sea_level(data):
    roms = md.open_state(data / "grids/ocean_his_0001.nc").isel(ocean_time=0).load()
    names = ["temp", "u", "zeta"]
    rng = np.random.default_rng(0)
    ds = roms.copy()
    for name in names:
        members = roms[name].expand_dims(member=4)
        ds[name] = members.copy(data=members.values + rng.normal(0, 0.1, members.shape))
    place = {"lat": ds.lat_rho[2, 3].item(), "lon": ds.lon_rho[2, 3].item()}
    table = pd.DataFrame(place | {"variable": ["temp", "temp", "zeta"], "depth": [5, 12, np.nan], "error": 0.1})
    radius = {"horizontal": "60 km", "depth": "200 m"}
    table["value"] = md.observe(ds, table.assign(value=0), radius=radius, outlier=np.inf).prior_1 + 0.1

    found = check(ds, table, radius, "depth", {"xi_rho": 3})
    assert abs(found.temp - ds.temp).max() > 0


@pytest.mark.slow
def test_the_command_and_a_job_file(tmp_path):
    ds, table = case()
    for member in range(ds.sizes["member"]):
        ds.isel(member=member).to_netcdf(tmp_path / f"member{member}.nc")
    table.to_parquet(tmp_path / "rows.parquet")
    expected = md.getkf(ds, table, radius=RADIUS, modes=0.8).compute()

    files = [str(tmp_path / "member*.nc"), str(tmp_path / "rows.parquet"), "-o", str(tmp_path / "analysis.nc")]
    options = ["--method", "getkf", "--radius", "horizontal=3,level=4", "--modes", "0.8", "--quiet"]
    main(["analyse", *files, *options], standalone_mode=False)
    with xr.open_dataset(tmp_path / "analysis.nc") as written:
        np.testing.assert_array_equal(written.t, expected.t)

    job = """
        members = "member*.nc"
        observations = ["rows.parquet"]
        store = "cycles.zarr"
        diagnostics = "diagnostics"
        method = {name = "getkf", radius = {horizontal = 3, level = 4}, modes = 0.8}
    """
    (tmp_path / "job.toml").write_text(job)
    main(["cycle", str(tmp_path / "job.toml"), "--quiet"], standalone_mode=False)
    np.testing.assert_array_equal(md.open_state(tmp_path / "cycles.zarr").t.squeeze(), expected.t)
    assert len(pd.read_csv(tmp_path / "diagnostics" / "cycle-000000.csv")) == len(table)
