"""On models' own files, one observation changes exactly the points that brute force finds."""

import dask
import numpy as np
import pyproj
import pytest
import xarray as xr

import mammoth_dask as md
from tests import oracle
from tests.conventions.cases import assert_changes, changed, ensemble_of, priors, unrotated

LONDON = {"latitude": [51.5], "longitude": [-0.1]}


@pytest.mark.parametrize("names", [("grid_latitude", "grid_longitude"), ("rlat", "rlon"), ("lat", "lon"), ("y", "x")])
@pytest.mark.parametrize("declared", [True, False])
def test_a_rotated_pole(data, names, declared):
    ds = md.open_state(data / "grids/rotated_pole.nc").rename(dict(zip(("grid_latitude", "grid_longitude"), names)))
    for name in () if declared else names:
        ds[name].attrs = {}
    found = changed(ds, "air_pressure_at_sea_level", LONDON, "600 km")
    assert_changes(found, *unrotated(ds, *names), 51.5, -0.1, 600)
    with pytest.warns(UserWarning, match="every observation is outside"):
        md.plan(ds, radius="600 km", observations={"lat": [5.6], "lon": [-0.2]})


def test_a_rotated_grid_without_its_pole_takes_only_rotated_positions(data):
    ds = md.open_state(data / "grids/rotated_pole.nc")[["air_pressure_at_sea_level"]]
    with pytest.raises(ValueError, match="no grid mapping that says where the pole is"):
        md.plan(ds, radius="600 km", observations=LONDON)
    found = changed(ds, "air_pressure_at_sea_level", {"grid_latitude": [0], "grid_longitude": [0]}, "600 km")
    assert_changes(found, ds.grid_latitude, ds.grid_longitude, 0, 0, 600)


def test_hybrid_height(data):
    ds = md.open_state(data / "grids/hybrid_height.nc").compute()
    (lat, lon), height = unrotated(ds), ds.level_height.astype(float) + ds.sigma.astype(float) * ds.surface_altitude
    at = {"latitude": [lat[50, 40].item()], "longitude": [lon[50, 40].item()], "altitude": [600.0]}
    found = changed(ds, "air_potential_temperature", at, {"horizontal": "2 km", "height": "200 m"})
    scaled = np.hypot(oracle.great_circle(lat, lon, lat[50, 40], lon[50, 40]) / 2, (height.values - 600) / 200)
    np.testing.assert_array_equal(found, scaled <= 1)


@pytest.mark.parametrize("where", ["Cell", "Edge", "Vertex"])
def test_mpas_in_radians(data, where):
    ds = md.open_state(data / "grids/mesh.QU.1920km.151026.nc")
    ds["t"] = 0 * ds[f"x{where}"]
    found = changed(ds, "t", {"lat": [0], "lon": [3]}, "3000 km")
    assert_changes(found, np.degrees(ds[f"lat{where}"]), np.degrees(ds[f"lon{where}"]), 0, 3, 3000)


def test_mpas_edges_take_their_height_from_the_cells(data, tmp_path):
    ds = md.open_state(data / "grids/mesh.QU.1920km.151026.nc").compute()
    edges = ds.cellsOnEdge.values - 1
    ds = ds[["latCell", "lonCell", "latEdge", "lonEdge"]]
    ds["zgrid"] = xr.DataArray([0.0, 1000, 3000, 6000], dims="nVertLevelsP1") + 500 * np.cos(ds.lonCell)
    ds["theta"], ds["u"] = (
        (("nCells", "nVertLevels"), np.zeros((162, 3))),
        (("nEdges", "nVertLevels"), np.zeros((480, 3))),
    )
    for number, member in enumerate(ensemble_of(ds, "theta", "u").isel(member=[each]) for each in range(3)):
        member.drop_encoding().to_netcdf(tmp_path / f"member{number}.nc")
    assert md.open_state(tmp_path / "member*.nc").latCell.dims == ("nCells",)
    found = changed(
        ds, "u", {"lat": [10], "lon": [3], "zgrid": [2200]}, {"horizontal": "4000 km", "zgrid": 2000}, "theta"
    )
    height = ds.zgrid.T.values[edges].mean(axis=1)
    across = oracle.great_circle(np.degrees(ds.latEdge), np.degrees(ds.lonEdge), 10, 3)[:, None] / 4000
    np.testing.assert_array_equal(found, np.hypot(across, ((height[:, 1:] + height[:, :-1]) / 2 - 2200) / 2000) <= 1)
    assert found.any()


@pytest.mark.parametrize("order", [("nf", "Ydim", "Xdim"), ("Xdim", "nf", "Ydim")])
@pytest.mark.parametrize("extra", [{}, {"nf": [1]}])
def test_the_cubed_sphere_across_its_faces(data, order, extra):
    ds = md.open_state(data / "grids/test-c12.native.nc4", drop_variables="anchor").transpose(..., *order)
    found = changed(
        ds[["T"]].isel(lev=20), "T", {"lat": [35], "lon": [35]} | extra, "2000 km", blocks={"nf": 2, "Xdim": 5}
    )
    assert_changes(found, ds.lats, ds.lons, 35, 35, 2000)
    assert found.any(["time", "Ydim", "Xdim"]).sum() == 3


def test_linear_sampling_and_a_stride_on_the_cube(data):
    ds = md.open_state(data / "grids/test-c12.native.nc4")[["PHIS"]].squeeze().rename(nf="other").compute()
    ds["PHIS"] = np.sin(np.radians(ds.lats))
    rng = np.random.default_rng(0)
    table = {"lat": rng.uniform(-90, 90, 300), "lon": rng.uniform(0, 360, 300)}
    errors = abs(priors(ds, table, "1000 km", sample="linear") - np.sin(np.radians(table["lat"])))
    assert np.median(errors) < 0.003 < errors.max() < 0.08
    full, strided = (
        md.letkf(ensemble_of(ds), table | {"value": 1.0}, radius="3000 km", error=1, stride=n) for n in (1, 2)
    )
    xr.testing.assert_allclose(*(each.isel(Ydim=[0, 2, 11], Xdim=[0, 4]) for each in (full, strided)))


@pytest.mark.parametrize(("name", "grid"), [("temp", "rho"), ("u", "u"), ("v", "v")])
def test_roms(data, name, grid):
    ds = md.open_state(data / "grids/ocean_his_0001.nc").isel(ocean_time=0).compute()
    lat, lon = ds.lat_rho[4, 6].item() + 0.01, ds.lon_rho[4, 6].item()
    found = changed(
        ds, name, {"lat": [lat], "lon": [lon], "depth": [30]}, {"horizontal": "60 km", "depth": "40 m"}, "temp"
    )
    depth = -(ds.zeta + (ds.zeta + ds.h) * ds.Cs_r).transpose("s_rho", ...).values
    depth = {"rho": depth, "u": (depth[..., 1:] + depth[..., :-1]) / 2, "v": (depth[:, 1:] + depth[:, :-1]) / 2}[grid]
    across = oracle.great_circle(ds[f"lat_{grid}"], ds[f"lon_{grid}"], lat, lon) / 60
    np.testing.assert_array_equal(found, np.hypot(across, (depth - 30) / 40) <= 1)
    assert found.any()
    top = priors(ds, {"lat": [lat], "lon": [lon], "depth": [0]}, {"horizontal": "60 km", "depth": 9}, variable="temp")
    assert top == pytest.approx(ds.temp[-1, 4, 6].item(), abs=0.3)


def test_roms_surface_currents_are_turned_by_the_files_own_angle(data):
    ds = md.open_state(data / "grids/WCOFS_subset.nc").isel(ocean_time=0).compute()
    ds.u_sur[:], ds.v_sur[:] = 1, 0
    row = {"lat": [ds.lat_rho[30, 10].item()], "lon": [ds.lon_rho[30, 10].item()]}
    with pytest.raises(ValueError, match="winds="):
        priors(ds, row, "20 km", variable="v_sur")
    northward = priors(ds, row, "20 km", variable="v_sur", winds=("u_sur", "v_sur"))
    assert northward == pytest.approx(np.sin(ds.angle[30, 10].item()), abs=0.005)


def test_perfect_sondes_in_wrf(data):
    ds, rng = md.open_state(data / "wrf-katrina/wrfout_katrina.nc").isel(Time=[0]).compute(), np.random.default_rng(0)
    (j, i), wanted = rng.integers(0, 48, (2, 50)), rng.uniform(6e4, 9e4, 50)
    pressure, theta = ((ds.P.astype(float) + ds.PB).values[0, ::-1, j, i], ds["T"].values[0, ::-1, j, i])
    table = {"lat": ds.XLAT.values[0, j, i], "lon": ds.XLONG.values[0, j, i], "pressure": wanted}
    found = priors(ds, table, {"horizontal": "50 km", "pressure": "100 hPa"}, variable="T")
    np.testing.assert_allclose(found, list(map(np.interp, wanted, pressure, theta)), atol=1e-9)
    with pytest.raises(ValueError, match=r"ds lacks \['PB'\]"):
        priors(ds.drop_vars("PB"), table, {"horizontal": "50 km", "pressure": 1}, variable="T")


@pytest.mark.parametrize(
    ("file", "name", "lat", "lon", "km"),
    [
        ("alternate-scanning.grib", "t2m", 45, 3, 90),
        ("nam.t00z.awp21100.tm00.grib2", "t2m", 40, -100, 300),
        ("regular_gg_ml_g2.grib", "t", -3, -0.3, 500),
        ("rotated_wind_20x20.grib", "u10", 45, 3, 3000),
        ("z500_ens.grib", "z", 50, -1, 400),
    ],
)
def test_grib(data, file, name, lat, lon, km):
    ds = md.open_state(data / "grib" / file)[[name]].isel(number=0, hybrid=0, missing_dims="ignore")
    found = changed(ds, name, {"lat": [lat], "lon": [lon]}, f"{km} km", winds=())
    assert_changes(found, ds.latitude, ds.longitude, lat, lon, km)


def test_the_plan_gives_reasons_and_reads_no_state(data):
    def refuse(*args, **kwargs):
        raise AssertionError("the state was read")

    ds = md.open_state(data / "grids/test-c12.native.nc4")
    ds = ds.assign_coords(lats=ds.lats.compute(), lons=ds.lons.compute())
    with dask.config.set(scheduler=refuse):
        plan = md.plan(ds, radius={"horizontal": "2000 km", "lev": 100}, observations=LONDON | {"pressure": [500]})
    assert "truer than Xdim Ydim" in plan.coordinates["lats"] and "faces" in plan.coordinates["nf"]
    assert "pressure, positive down, by its CF attributes; the surface is at index 0" in repr(plan)


def test_a_radars_gates_are_placed_by_latitude_and_longitude(data):
    gates = md.read_observations(data / "radar-brisbane/IDR66_20100206_111233.vol.h5")[::5000]
    gates = gates[["latitude", "longitude", "x", "y", "DBZH"]]
    crs = pyproj.CRS.from_epsg(32756)
    axes = {
        "y": ("y", np.arange(6.7e6, 7.2e6, 5e3), {"units": "m"}),
        "x": ("x", np.arange(3e5, 8e5, 5e3), {"units": "m"}),
    }
    grid = xr.Dataset(coords=axes | {"spatial_ref": ((), 0, {"crs_wkt": crs.to_wkt()})})
    result = md.cressman(grid, gates, value="DBZH", radius="8 km")
    x, y = pyproj.Proj(crs)(gates.longitude, gates.latitude)
    xr.testing.assert_allclose(
        result, md.cressman(grid, {"x": x, "y": y, "DBZH": gates.DBZH}, value="DBZH", radius="8 km")
    )
    assert result.DBZH.count() > 100
