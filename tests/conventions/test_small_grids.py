"""Each kind of grid, in a small file that is laid out like its model's own.

One observation must change exactly the points that brute force finds. The grids of GRIB files are tested with that
format, and those that need no file in `test_horizontal.py` and `test_vertical.py`.
"""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests import oracle
from tests.conventions.cases import EAST, NORTH, assert_changes, changed, priors, unrotated


@pytest.fixture
def through_a_file(tmp_path):
    def reopen(variables):
        xr.Dataset(variables).to_netcdf(tmp_path / "model.nc")
        return md.open_state(tmp_path / "model.nc")

    return reopen


def tilted(rows, columns, north=0.0, east=0.0):
    """Return latitudes and longitudes near 45 N, 10 E on a turned grid, shifted by these fractions of a cell."""
    j, i = np.meshgrid(np.arange(rows) + north, np.arange(columns) + east, indexing="ij")
    return 44 + 0.25 * j + 0.05 * i, 9 + 0.35 * i - 0.07 * j


def midway(values, axis):
    values = np.moveaxis(values, axis, 0)
    return np.moveaxis((values[1:] + values[:-1]) / 2, 0, axis)


def assert_ellipsoid(found, lat, lon, at, km, vertical):
    """`vertical` is each point's offset from the observation, divided by the vertical radius."""
    expected = np.hypot(oracle.great_circle(lat, lon, *at["lat"], *at["lon"]) / km, vertical) <= 1
    assert 0 < expected.sum() < expected.size
    np.testing.assert_array_equal(found.squeeze(), expected)


AT = {"lat": [45.02], "lon": [10.03]}
HILL = 400 * np.sin(np.arange(7.0)[:, None] / 2) ** 2 + 60 * np.arange(8.0)


@pytest.fixture
def wrf(through_a_file):
    """Four levels over a hill. T falls by 1 K a level, and PH and P hold a part of the height and the pressure."""
    eta = np.array([1, 0.9, 0.7, 0.45, 0.2])
    heights = HILL + (1 - eta[:, None, None]) * (10000 - HILL)
    pressure = 1e5 * np.exp(-midway(heights, 0) / 8000)
    mass, full = ("bottom_top", "south_north", "west_east"), ("bottom_top_stag", "south_north", "west_east")
    variables = {
        "T": (mass, 10 - np.arange(4.0)[:, None, None] + 0 * HILL, {"units": "K"}),
        "U": ((*mass[:2], "west_east_stag"), np.zeros((4, 7, 9)), {"units": "m s-1"}),
        "W": (full, 0 * heights, {"units": "m s-1"}),
        "T2": (mass[1:], 0 * HILL, {"units": "K"}),
        "P": (mass, 0.1 * pressure, {"units": "Pa"}),
        "PB": (mass, 0.9 * pressure, {"units": "Pa"}),
        "PH": (full, 0.2 * 9.81 * heights, {"units": "m2 s-2"}),
        "PHB": (full, 0.8 * 9.81 * heights, {"units": "m2 s-2"}),
    }
    for suffix, dims, (lat, lon) in (
        ("", mass[1:], tilted(7, 8)),
        ("_U", variables["U"][0][1:], tilted(7, 9, 0, -0.5)),
    ):
        variables |= {f"XLAT{suffix}": (dims, lat, {"units": "degree_north"})}
        variables |= {f"XLONG{suffix}": (dims, lon, {"units": "degree_east"})}
    variables = {name: (("Time", *dims), values[None], attrs) for name, (dims, values, attrs) in variables.items()}
    return through_a_file(variables | {"Times": ("Time", [b"2005-08-28_12:00:00"])}), heights, pressure


@pytest.mark.parametrize("name", ["T", "U", "W", "T2"])
def test_wrf_by_height(wrf, name):
    ds, full, _ = wrf
    half = midway(full, 0)
    edges = np.concatenate([2 * half[..., :1] - half[..., 1:2], half, 2 * half[..., -1:] - half[..., -2:-1]], axis=2)
    heights = {"T": half, "U": midway(edges, 2), "W": full, "T2": full[0]}[name]
    found = changed(ds, name, AT | {"height": [1500.0]}, {"horizontal": "80 km", "height": "1400 m"}, "T", winds=())
    assert_ellipsoid(found, *(tilted(7, 9, 0, -0.5) if name == "U" else tilted(7, 8)), AT, 80, (heights - 1500) / 1400)


def test_a_sounding_in_wrf(wrf):
    (ds, _, pressure), (lat, lon) = wrf, tilted(7, 8)
    table = {"lat": lat[3, 5], "lon": lon[3, 5], "pressure": [8e4, 6e4, 5e4], "time": np.datetime64("2005-08-28T12")}
    radius = {"horizontal": "50 km", "pressure": "100 hPa"}
    expected = np.interp(table["pressure"], pressure[::-1, 3, 5], [7, 8, 9, 10])
    np.testing.assert_allclose(priors(ds, table, radius, variable="T"), expected)
    with pytest.raises(ValueError, match=r"ds lacks \['PB'\]"):
        priors(ds.drop_vars("PB"), table, radius, variable="T")


@pytest.mark.parametrize("transform", [1, 2])
@pytest.mark.parametrize("name", ["temp", "u", "v"])
def test_roms(through_a_file, name, transform):
    s, floor, zeta, critical = np.array([-0.875, -0.625, -0.375, -0.125]), 40 + HILL / 5, 0.5 + 0 * HILL, 20.0
    positions = {"rho": tilted(7, 8), "u": tilted(7, 7, 0, 0.5), "v": tilted(6, 8, 0.5, 0)}
    variables = {"s_rho": ("s_rho", s), "Cs_r": ("s_rho", -(s**2)), "hc": critical, "Vtransform": transform}
    variables |= {"h": (("eta_rho", "xi_rho"), floor), "zeta": (("ocean_time", "eta_rho", "xi_rho"), zeta[None])}
    for field, (grid, (lat, lon)) in zip(("temp", "u", "v"), positions.items()):
        dims = f"eta_{grid}", f"xi_{grid}"
        variables |= {f"lat_{grid}": (dims, lat), f"lon_{grid}": (dims, lon)}
        variables[field] = ("ocean_time", "s_rho", *dims), np.zeros((1, 4, *lat.shape))
    s, stretched = s[:, None, None], -(s[:, None, None] ** 2)
    if transform == 1:
        still = critical * (s - stretched) + floor * stretched
        z = still + zeta * (1 + still / floor)
    else:
        z = zeta + (zeta + floor) * (critical * s + floor * stretched) / (critical + floor)
    z, grid = {"temp": (z, "rho"), "u": (midway(z, 2), "u"), "v": (midway(z, 1), "v")}[name]
    radius = {"horizontal": "80 km", "depth": "25 m"}
    found = changed(through_a_file(variables), name, AT | {"depth": [30]}, radius, "temp", winds=())
    assert_ellipsoid(found, *positions[grid], AT, 80, (-z - 30) / 25)


def test_mpas_edges_take_their_height_from_the_cells(through_a_file):
    (lat, lon), levels = tilted(7, 8), np.array([0.0, 1000, 3000, 6000])
    edge_lat, edge_lon = midway(lat, 1).ravel(), midway(lon, 1).ravel()
    ds = through_a_file(
        {
            "latCell": ("nCells", np.radians(lat).ravel()),
            "lonCell": ("nCells", np.radians(lon).ravel()),
            "latEdge": ("nEdges", np.radians(edge_lat)),
            "lonEdge": ("nEdges", np.radians(edge_lon)),
            "zgrid": (("nCells", "nVertLevelsP1"), HILL.reshape(-1, 1) + levels),
            "theta": (("Time", "nCells", "nVertLevels"), np.zeros((1, 56, 3))),
            "u": (("Time", "nEdges", "nVertLevels"), np.zeros((1, 49, 3))),
        }
    )
    found = changed(ds, "u", AT | {"zgrid": [1600]}, {"horizontal": "80 km", "zgrid": 1000}, "theta")
    heights = midway(HILL, 1).reshape(-1, 1) + midway(levels, 0)
    assert_ellipsoid(found, edge_lat[:, None], edge_lon[:, None], AT, 80, (heights - 1600) / 1000)


def unified_model():
    pole = {"grid_north_pole_latitude": 37.5, "grid_north_pole_longitude": 177.5}
    hybrid = {"standard_name": "atmosphere_hybrid_height_coordinate", "units": "m", "positive": "up"}
    hybrid["formula_terms"] = "a: level_height b: sigma orog: surface_altitude"
    dims = "model_level_number", "grid_latitude", "grid_longitude"
    listed = {"grid_mapping": "pole", "coordinates": "level_height sigma surface_altitude"}
    return {
        "theta": (dims, np.zeros((3, 7, 8)), listed),
        "pole": ((), 0, pole | {"grid_mapping_name": "rotated_latitude_longitude"}),
        dims[1]: (dims[1], np.arange(7) / 2 - 2, {"standard_name": dims[1], "units": "degrees"}),
        dims[2]: (dims[2], np.arange(8) / 2 + 359, {"standard_name": dims[2], "units": "degrees"}),
        "level_height": (dims[0], [20.0, 500, 1500], hybrid),
        "sigma": (dims[0], [0.99, 0.8, 0.4]),
        "surface_altitude": (dims[1:], HILL, {"units": "m"}),
    }


def test_hybrid_heights_on_a_rotated_pole(through_a_file):
    ds, london = through_a_file(unified_model()), {"lat": [51.5], "lon": [-0.1]}
    found = changed(ds, "theta", london | {"altitude": [700.0]}, {"horizontal": "150 km", "height": "500 m"})
    heights = np.array([20 + 0.99 * HILL, 500 + 0.8 * HILL, 1500 + 0.4 * HILL])
    assert_ellipsoid(found, *(each.values for each in unrotated(ds)), london, 150, (heights - 700) / 500)
    with pytest.raises(ValueError, match="no grid mapping that says where the pole is"):
        md.plan(ds.drop_vars("pole"), radius="150 km", observations=london)


def cube(size=6):
    """Return the latitudes and longitudes of the cells' centres, by face, row and column."""
    a, b = np.meshgrid(*[np.tan((np.arange(size) + 0.5) / size * np.pi / 2 - np.pi / 4)] * 2)
    one = np.ones_like(a)
    faces = [(one, a, b), (-a, one, b), (-b, a, one), (-one, -a, b), (a, -one, b), (b, a, -one)]
    x, y, z = np.moveaxis(faces, 1, 0)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x)) % 360


CORNER = {"lat": [35.0], "lon": [44.0]}


def test_geos_across_the_faces_of_its_cube(through_a_file):
    (lat, lon), dims = cube(), ("nf", "Ydim", "Xdim")
    variables = {"lats": (dims, lat, NORTH), "lons": (dims, lon, EAST), "nf": ("nf", np.arange(1, 7))}
    variables |= {"Ydim": ("Ydim", lat[0, :, 3], NORTH), "Xdim": ("Xdim", np.arange(1.0, 7), EAST)}  # only for GrADS
    variables["T"] = ("time", *dims), np.zeros((1, 6, 6, 6)), {"coordinates": "lons lats"}
    found = changed(through_a_file(variables), "T", CORNER, "2500 km", blocks={"nf": 2, "Xdim": 4})
    assert_ellipsoid(found, lat, lon, CORNER, 2500, 0)
    assert found.any(["time", "Ydim", "Xdim"]).sum() == 3


def test_fv3_needs_its_grid_spec(through_a_file):
    (lat, lon), dims = cube(), ("tile", "grid_yt", "grid_xt")
    ak, bk, surface = np.array([100.0, 15000, 8000, 0]), np.array([0, 0.2, 0.6, 1]), 1e5 - 200 * abs(lat)
    variables = {"grid_yt": ("grid_yt", np.arange(1.0, 7), NORTH), "grid_xt": ("grid_xt", np.arange(1.0, 7), EAST)}
    variables |= {"pfull": ("pfull", [175.0, 515, 840], {"units": "mb"}), "ps": (dims, surface, {"units": "Pa"})}
    variables |= {"pk": ("phalf", ak, {"units": "pascal"}), "bk": ("phalf", bk)}
    variables["temp"] = ("pfull", *dims), np.zeros((3, 6, 6, 6))
    ds, table = through_a_file(variables), CORNER | {"pressure": [60000.0]}
    radius = {"horizontal": "3000 km", "pressure": "250 hPa"}
    with pytest.raises(ValueError, match="only number the points of a tile.*grid_spec"):
        changed(ds, "temp", table, radius)
    found = changed(ds.assign(grid_latt=(dims, lat, NORTH), grid_lont=(dims, lon, EAST)), "temp", table, radius)
    pressure = midway(np.array([a + b * surface for a, b in zip(ak, bk)]), 0)
    assert_ellipsoid(found, lat, lon, CORNER, 3000, (pressure - 60000) / 25000)


def test_cam_along_its_columns(through_a_file):
    lat, lon = (each.ravel() for each in cube())
    a, b, surface = np.array([0.1, 0.15, 0.02]), np.array([0.1, 0.4, 0.9]), 1e5 - 200 * abs(lat)
    variables = {"lat": ("ncol", lat, NORTH), "lon": ("ncol", lon, EAST), "PS": ("ncol", surface, {"units": "Pa"})}
    variables |= {"lev": ("lev", 1000 * (a + b)), "hyam": ("lev", a), "hybm": ("lev", b), "P0": 1e5}
    variables["T"] = ("lev", "ncol"), np.zeros((3, len(lat)))
    radius = {"horizontal": "3000 km", "pressure": "300 hPa"}
    found = changed(through_a_file(variables), "T", CORNER | {"pressure": [65000.0]}, radius)
    assert_ellipsoid(found, lat, lon, CORNER, 3000, (1e5 * a[:, None] + b[:, None] * surface - 65000) / 30000)


def test_cams_staggered_latitudes(through_a_file):
    lat, lon = np.arange(-90.0, 91, 15), np.arange(0.0, 360, 20)
    variables = {"lat": ("lat", lat, NORTH), "slat": ("slat", midway(lat, 0), NORTH), "lon": ("lon", lon, EAST)}
    ds = through_a_file(
        variables | {"T": (("lat", "lon"), np.zeros((13, 18))), "US": (("slat", "lon"), np.zeros((12, 18)))}
    )
    assert_changes(changed(ds, "US", {"lat": [70], "lon": [355]}, "2500 km", "T"), ds.slat, ds.lon, 70, 355, 2500)


@pytest.mark.parametrize(
    ("dims", "north", "east", "level_attrs", "metres"),
    [
        (("deptht", "y", "x"), "nav_lat", "nav_lon", {}, 1),  # NEMO
        (("z_t", "nlat", "nlon"), "TLAT", "TLONG", {"units": "centimeters"}, 0.01),  # POP
        (("zl", "yh", "xh"), "geolat", "geolon", {"units": "meter"}, 1),  # MOM6
    ],
)
def test_oceans_on_fixed_depths(through_a_file, dims, north, east, level_attrs, metres):
    (lat, lon), depths = tilted(7, 8), np.array([5.0, 20, 50, 120])
    sea = depths[:, None, None] < 600 - HILL
    variables = {north: (dims[1:], lat, NORTH), east: (dims[1:], lon, EAST), "temp": (dims, np.where(sea, 9, np.nan))}
    ds = through_a_file(variables | {dims[0]: (dims[0], depths / metres, level_attrs)})
    at = {"lat": [44.6], "lon": [9.6]}
    table = pd.DataFrame(at | {"depth": [15.0]})
    table.attrs["units"] = {"depth": "m"}
    found = changed(ds, "temp", table, {"horizontal": "150 km", "depth": "60 m"})
    assert_ellipsoid(found, lat, lon, at, 150, np.where(sea, (depths[:, None, None] - 15) / 60, np.inf))
