"""A pixel has its own position and time, not those of its platform or of its file."""

import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr

import mammoth_dask as md

NORTH = {"standard_name": "latitude", "units": "degrees_north"}
EAST = {"standard_name": "longitude", "units": "degrees_east"}
SWATH = ("scan", "pixel")
NOON = {"units": "seconds since 2021-03-24 12:00:00", "standard_name": "time"}


@pytest.fixture
def read(tmp_path):
    def read(ds, **options):
        ds.to_netcdf(tmp_path / "product.nc")
        return md.read_observations(tmp_path / "product.nc", **options)

    return read


def swath(**more):
    fields = {"sst": (SWATH, [[290.0, 291], [292, 293]])}
    positions = {"lat": (SWATH, [[10.0, 11], [12, 13]]), "lon": (SWATH, [[5.0, 6], [7, 8]])}
    return xr.Dataset(fields | positions | more)


@pytest.mark.parametrize("platform", ["nominal_satellite_subpoint_{}", "{}"])
def test_scan_angles_give_positions(read, platform):
    """The first pixel is the example in the product guide of GOES-R. The second looks past the Earth."""
    mapping = {"grid_mapping_name": "geostationary", "perspective_point_height": 35786023.0, "sweep_angle_axis": "x"}
    mapping |= {"semi_major_axis": 6378137.0, "semi_minor_axis": 6356752.31414}
    mapping |= {"latitude_of_projection_origin": 0.0, "longitude_of_projection_origin": -75.0}
    ds = xr.Dataset({"sst": (("y", "x"), [[290.0, 291]], {"grid_mapping": "view"}), "view": ((), 0, mapping)})
    ds = ds.assign_coords(y=("y", [0.095340], {"units": "rad"}), x=("x", [-0.024052, 0.15], {"units": "rad"}))
    ds = ds.assign({platform.format("lat"): ((), 0.0, NORTH), platform.format("lon"): ((), -75.2, EAST)})
    found = read(ds)[["latitude", "longitude"]]
    np.testing.assert_allclose(found, [[33.846162, -84.690932], [np.nan, np.nan]], atol=1e-5)


def test_real_ice_from_goes(data):
    table = md.read_observations(data / "obs-goes/icec_abi_g16_1.nc", variables="IceConc")
    assert len(table) == 169 and table.latitude.between(66.5, 68.5).all()


def test_a_cell_in_one_projection_changes_a_state_in_another(read):
    def grid(epsg, latitude, step_km, values):
        x, y = pyproj.Transformer.from_crs(4326, epsg, always_xy=True).transform(0, latitude)
        steps = step_km * (np.arange(len(values)) - len(values) // 2)
        axes = {"xc": ("xc", x / 1000 + steps, {"units": "km", "standard_name": "projection_x_coordinate"})}
        axes["yc"] = "yc", y / 1000 + steps, {"units": "km", "standard_name": "projection_y_coordinate"}
        fields = {"ice": (("yc", "xc"), values, {"grid_mapping": "crs"}), "crs": ((), 0, pyproj.CRS(epsg).to_cf())}
        return xr.Dataset(fields, axes)

    table = read(grid(3413, 80, 10, np.pad([[1.0]], 1, constant_values=np.nan)))
    np.testing.assert_allclose(table[["latitude", "longitude"]], [[80, 0]], atol=1e-6)
    state = grid(6931, 80, 100, np.zeros((5, 5)))
    result = md.cressman(state, table[["latitude", "longitude", "ice"]], variable="ice", value="ice", radius="50 km")
    np.testing.assert_array_equal(result.ice, np.pad([[1.0]], 2))


def test_a_rotated_pole(read):
    pole = {"grid_mapping_name": "rotated_latitude_longitude"}
    pole |= {"grid_north_pole_latitude": 40.0, "grid_north_pole_longitude": -170.0}
    fields = {"t": (("rlat", "rlon"), [[1.0], [2]], {"grid_mapping": "pole"}), "pole": ((), 0, pole)}
    table = read(xr.Dataset(fields, {"rlat": [0.0, 5], "rlon": [0.0]}))
    np.testing.assert_allclose(table[["latitude", "longitude"]], [[50, 10], [55, 10]], atol=1e-9)


@pytest.mark.parametrize(("name", "dims"), [("sat_{}", "scan"), ("{}itude", "scan"), ("spacecraft_{}", ())])
def test_the_pixels_positions_beat_the_platforms(read, name, dims):
    track = np.zeros(2 if dims else ())
    platform = {name.format("lat"): (dims, track, NORTH), name.format("long"): (dims, track, EAST)}
    assert read(swath(**platform)).latitude.tolist() == [10, 11, 12, 13]
    renamed = swath(**platform).rename(lat="pixel_lat", lon="pixel_lon")
    assert read(renamed).longitude.tolist() == read(renamed, variables="sst").longitude.tolist() == [5, 6, 7, 8]


def test_a_satellites_position_alone_places_no_pixel(read):
    ds = swath(sat_lat=("scan", [0.0, 1], NORTH), sat_lon=("scan", [0.0, 1], EAST)).drop_vars(["lat", "lon"])
    assert not read(ds).filter(regex="lat|lon").size


@pytest.mark.parametrize(
    ("name", "dims", "values", "attrs"),
    [
        ("sst_dtime", SWATH, [[0, 0], [5400, 5400]], {"units": "second"}),
        ("delta_time", "scan", [0, 5_400_000], {"units": "milliseconds"}),
        ("lag", "scan", [0, 1.5], {"units": "hours", "long_name": "time difference from reference time"}),
        ("delta_time", "scan", [0, 90], {"units": "minutes since 2021-03-24 12:00"}),
        ("lag", "scan", [0, 5400], {"units": "seconds since reference time"}),
        ("when", "scan", [0, 5400], NOON),
    ],
)
@pytest.mark.parametrize("variables", [None, "sst"])
def test_a_pixels_own_time(read, name, dims, values, attrs, variables):
    others = {
        "wind_speed_dtime_from_sst": (SWATH, np.ones((2, 2)), {"units": "hour"}),
        "wave_period": (SWATH, np.ones((2, 2)), {"units": "s"}),
    }
    ds = swath(**others, **{name: (dims, values, attrs)}).assign_coords(time=("time", [0], NOON))
    expected = [pd.Timestamp("2021-03-24 12:00")] * 2 + [pd.Timestamp("2021-03-24 13:30")] * 2
    assert read(ds, variables=variables).time.tolist() == expected
