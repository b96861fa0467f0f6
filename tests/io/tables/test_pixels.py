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
        ("scan_time", "scan", [0, 5400], {"units": "s", "long_name": "scan time relative to granule start"}),
        ("line", "scan", [0, 5400e6], {"units": "microseconds", "long_name": "Time offset of scan line"}),
        ("timeDifference", "scan", [0, 90], {"units": "minutes"}),
        ("dt", "scan", [0, 5400], {"units": "s", "standard_name": "time", "comment": "time minus reference_time"}),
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


@pytest.mark.parametrize("offset", ["time_offset", "time"])
def test_a_reference_time_under_another_name(read, offset):
    attrs = {"units": "s", "long_name": "time from base time"}
    table = read(swath(base_time=((), 0, NOON), **{offset: ("scan", [0, 5400], attrs)}))
    assert table.time.dt.strftime("%H:%M").tolist() == ["12:00", "12:00", "13:30", "13:30"]


def test_an_offset_from_something_else_is_not_added(read):
    attrs = {"units": "hour", "long_name": "time difference of the wind from the SST"}
    table = read(swath(time=((), 0, NOON), wind_dtime=(SWATH, np.ones((2, 2)), attrs)))
    assert (table.time == pd.Timestamp("2021-03-24 12:00")).all()


def test_a_footprint_beats_its_aircraft(read):
    aircraft = {"platform_lat": ("obs", [0.0], NORTH), "platform_lon": ("obs", [0.0], EAST)}
    footprint = {"footprint_lat": ("obs", [10.0], NORTH), "footprint_lon": ("obs", [5.0], EAST)}
    assert read(xr.Dataset({"sst": ("obs", [290.0])} | aircraft | footprint)).latitude.tolist() == [10]


@pytest.mark.parametrize(
    ("code", "attrs", "unit"),
    [
        (3413, {"epsg_code": "EPSG:3413"}, "m"),
        (3413, {"proj4_string": "+proj=stere +lat_0=90 +lat_ts=70 +lon_0=-45 +datum=WGS84"}, "m"),
        (2263, {"epsg": 2263}, "US_survey_foot"),
    ],
)
def test_a_map_that_is_defined_without_cf(read, code, attrs, unit):
    x, y = pyproj.Transformer.from_crs(4326, code, always_xy=True).transform(-74, 41)
    fields = {"sst": (("y", "x"), [[290.0]], {"grid_mapping": "crs"}), "crs": ((), 0, attrs)}
    table = read(xr.Dataset(fields, {"y": ("y", [y], {"units": unit}), "x": ("x", [x], {"units": unit})}))
    np.testing.assert_allclose(table[["latitude", "longitude"]], [[41, -74]], atol=1e-6)


@pytest.mark.parametrize("origin", ["2021010106", "2021-01-01 0600", "Jan 1 2021 01:00 EST", "01-Jan-2021 07:00 +1"])
def test_origins_of_time(read, origin):
    table = read(swath(time=((), 6, {"units": f"hours since {origin}"})).set_coords("time"))
    assert (table.time == pd.Timestamp("2021-01-01 12:00")).all()


def test_cells_that_are_declared_as_nodata_are_no_rows(read):
    assert read(swath(sst=(SWATH, [[290.0, -1], [-1, 293]], {"nodata": -1.0}))).sst.tolist() == [290, 293]


def test_a_scans_time_in_parts(read):
    """As in NASA's level-2 products of ocean colour."""
    day = ("scan", [83, 83], {"long_name": "Scan day of year"})
    msec = ("scan", [43_200_000, 48_600_000], {"units": "milliseconds", "long_name": "Scan time, milliseconds of day"})
    table = read(swath(year=("scan", [2021, 2021]), day=day, msec=msec))
    assert table.time.tolist() == [pd.Timestamp("2021-03-24 12:00")] * 2 + [pd.Timestamp("2021-03-24 13:30")] * 2
