"""GRIB and BUFR, in small files that ecCodes writes from its own samples."""

import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.io import open_state, read_observations
from mammoth_dask.io.formats.messages import eccodes_for
from tests.conventions.cases import assert_changes, changed, unrotated

eccodes = eccodes_for("GRIB")

BOX = {"Ni": 4, "Nj": 3, "iDirectionIncrementInDegrees": 2, "jDirectionIncrementInDegrees": 2}
BOX |= {"latitudeOfFirstGridPointInDegrees": 4, "latitudeOfLastGridPointInDegrees": 0}
BOX |= {"longitudeOfFirstGridPointInDegrees": 0, "longitudeOfLastGridPointInDegrees": 6}
VALUES = np.arange(12.0).reshape(3, 4)


def set_keys(message, keys):
    for key, value in keys.items():
        (eccodes.codes_set_array if np.ndim(value) else eccodes.codes_set)(message, key, value)


def grib(values=VALUES, sample="regular_ll_pl_grib2", grid=BOX, **keys):
    message = eccodes.codes_grib_new_from_samples(sample)
    set_keys(message, grid | {"dataDate": 20240102, "dataTime": 600, "shortName": "t", "bitsPerValue": 16} | keys)
    eccodes.codes_set_values(message, np.ravel(values))
    return eccodes.codes_get_message(message)


def sounding(station, latitude, pressure, temperature):
    message = eccodes.codes_bufr_new_from_samples("BUFR4")
    keys = {"dataCategory": 2, "inputExtendedDelayedDescriptorReplicationFactor": [len(pressure)]}
    keys |= {"inputDelayedDescriptorReplicationFactor": [0], "unexpandedDescriptors": 309052}
    keys |= {"blockNumber": 10, "stationNumber": station, "latitude": latitude, "longitude": 9.5}
    keys |= {"year": 2024, "month": 1, "day": 2, "hour": 11, "minute": 30}
    set_keys(message, keys | {"pressure": pressure, "airTemperature": temperature, "pack": 1})
    return eccodes.codes_get_message(message)


@pytest.fixture
def file_of(tmp_path):
    def write(*messages):
        (tmp_path / "messages").write_bytes(b"".join(messages))
        return tmp_path / "messages"

    return write


@pytest.mark.parametrize("edition", [1, 2])
def test_a_control_and_its_members_on_pressure_levels(file_of, edition):
    ensemble = {"setLocalDefinition": 1, "localDefinitionNumber": 1, "stream": "enfo"}
    ensemble |= {"productDefinitionTemplateNumber": 1} if edition == 2 else {}
    messages = [
        grib(
            VALUES + 100 * number + level,
            f"regular_ll_pl_grib{edition}",
            **ensemble | {"type": "pf" if number else "cf", "number": number, "level": level, "step": 12},
        )
        for number in (2, 0, 1)
        for level in (850, 500)
    ]
    ds = open_state(file_of(*messages))
    expected = xr.DataArray(VALUES, {"latitude": [4, 2, 0], "longitude": [0, 2, 4, 6]})
    expected = 100 * ds.number + ds.isobaricInhPa + expected
    assert (sorted(ds.number.values), sorted(ds.isobaricInhPa.values)) == ([0, 1, 2], [500, 850])
    np.testing.assert_array_equal(ds.t, expected.transpose(*ds.t.dims))
    assert ds.valid_time == np.datetime64("2024-01-02T18:00")
    with pytest.warns(UserWarning, match="1 messages are left out"):
        open_state(file_of(messages[0], messages[0]))


def test_several_types_of_level_and_a_bitmap(file_of):
    land = np.where(VALUES > 8, 9999, VALUES)
    path = file_of(
        grib(level=850),
        grib(VALUES + 1, level=500),
        grib(VALUES + 2, typeOfLevel="tropopause"),
        grib(land, shortName="2t", bitmapPresent=1),
    )
    ds = open_state(path)
    np.testing.assert_array_equal([ds.t.sel(isobaricInhPa=500), ds.t_tropopause], [VALUES + 1, VALUES + 2])
    np.testing.assert_array_equal(ds.t2m, np.where(VALUES > 8, np.nan, VALUES))
    assert set(open_state(path, group="heightAboveGround")) == {"t2m"}


def test_alternate_rows_are_turned(file_of):
    stored = [VALUES[0], VALUES[1, ::-1], VALUES[2]]
    np.testing.assert_array_equal(open_state(file_of(grib(stored, alternativeRowScanning=1))).t, VALUES)


@pytest.mark.parametrize("surface", ["sp", "lnsp"])
def test_model_levels_have_a_pressure(file_of, surface):
    halves = [0.0, 20000, 10000, 0, 0, 0.25, 0.5, 1]  # a, and then b
    hybrid = {"typeOfLevel": "hybrid", "PVPresent": 1, "pv": halves}
    messages = [grib(VALUES + 100 * level, **hybrid, level=level) for level in (1, 2, 3)]
    if surface == "sp":
        messages.append(grib(0 * VALUES + 80000, shortName="sp", typeOfLevel="surface"))
    else:
        messages.append(grib(0 * VALUES + np.log(80000), shortName="lnsp", **hybrid, level=1))
    # The half levels are at 0, 400, 500 and 800 hPa, so the full ones are at 200, 450 and 650.
    table = {"lat": 2, "lon": 4, "pressure": [20000, 32500, 65000], "value": 200}
    radius = {"horizontal": "300 km", "pressure": "300 hPa"}
    seen = md.observe(open_state(file_of(*messages)), table, variable="t", radius=radius)
    np.testing.assert_allclose(seen.prior, [106, 156, 306], atol=0.01)


def test_a_reduced_gaussian_grid(file_of):
    rows = np.array([8, 12, 16, 20, 20, 16, 12, 8])
    latitudes = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(8)[0]))[::-1]
    grid = {"N": 4, "Nj": 8, "pl": rows, "longitudeOfLastGridPointInDegrees": 342}
    grid |= {"latitudeOfFirstGridPointInDegrees": latitudes[0], "latitudeOfLastGridPointInDegrees": latitudes[-1]}
    ds = open_state(file_of(grib(np.arange(rows.sum(), dtype=float), "reduced_gg_pl_32_grib2", grid)))
    lat = xr.DataArray(np.repeat(latitudes, rows), dims="values")
    lon = xr.DataArray(np.concatenate([np.arange(count) * 360 / count for count in rows]), dims="values")
    assert_changes(changed(ds, "t", {"lat": [40], "lon": [-5]}, "3500 km"), lat, lon, 40, -5, 3500)


def test_a_rotated_grid(file_of):
    pole = {"latitudeOfSouthernPoleInDegrees": -37.5, "longitudeOfSouthernPoleInDegrees": 357.5}
    ds = open_state(file_of(grib(sample="rotated_ll_pl_grib2", grid=BOX | pole)))
    axes = xr.Dataset(coords={"rlat": ("y", [4.0, 2, 0]), "rlon": ("x", [0.0, 2, 4, 6])})
    assert_changes(changed(ds, "t", {"lat": [54], "lon": [2]}, "250 km"), *unrotated(axes, "rlat", "rlon"), 54, 2, 250)


def test_a_lambert_grid(file_of):
    grid = {"gridType": "lambert", "shapeOfTheEarth": 6, "Nx": 4, "Ny": 3, "DxInMetres": 80000, "DyInMetres": 80000}
    grid |= {"latitudeOfFirstGridPointInDegrees": 40, "longitudeOfFirstGridPointInDegrees": 250, "jScansPositively": 1}
    grid |= {"LaDInDegrees": 25, "Latin1InDegrees": 25, "Latin2InDegrees": 25, "LoVInDegrees": 265}
    ds = open_state(file_of(grib(grid=grid)))
    lambert = pyproj.Proj("+proj=lcc +lat_1=25 +lat_2=25 +lat_0=25 +lon_0=265 +R=6371229")
    x, y = lambert(250, 40)
    positions = lambert(*np.meshgrid(x + 8e4 * np.arange(4), y + 8e4 * np.arange(3)), inverse=True)
    lon, lat = (xr.DataArray(each, dims=("y", "x")) for each in positions)
    assert_changes(changed(ds, "t", {"lat": [40.5], "lon": [-109]}, "100 km"), lat, lon, 40.5, -109, 100)


def test_soundings(file_of):
    first = sounding(393, 52.25, [100000.0, 85000, 50000], [280.5, 271.25, 245.0])
    table = read_observations(file_of(first, sounding(868, 48.5, [92500.0, 70000], [275.0, 262.5])))
    np.testing.assert_allclose(
        table[["latitude", "pressure", "airTemperature"]].T,
        [[52.25] * 3 + [48.5] * 2, [100000, 85000, 50000, 92500, 70000], [280.5, 271.25, 245, 275, 262.5]],
    )
    assert table.station.tolist() == ["10393"] * 3 + ["10868"] * 2
    assert (table.time == pd.Timestamp("2024-01-02 11:30")).all() and table.attrs["units"]["pressure"] == "Pa"


@pytest.mark.parametrize(
    ("make", "read"), [(grib, open_state), (lambda: sounding(1, 50.0, [5e4, 4e4], [250.0, 240.0]), read_observations)]
)
def test_a_truncated_file_is_refused(file_of, make, read):
    message = make()
    for cut in (message[:50], message + message[:-1], message + message[:60] + message):
        with pytest.raises(ValueError, match="is truncated"):
            read(file_of(cut))


def test_a_repeated_message_with_other_values_stops_only_its_variable(file_of):
    # With the message for 850 hPa at step 6 missing, the count of messages alone shows nothing.
    rivals = [grib(level=500), grib(VALUES + 1, level=500), grib(level=850), grib(level=500, step=6)]
    with pytest.raises(ValueError, match=r"messages of 't' repeat .* other values"):
        open_state(file_of(*rivals))
    path = file_of(*rivals, grib(shortName="2t"))
    np.testing.assert_array_equal(open_state(path, drop_variables="t").compute().t2m, VALUES)
    with pytest.raises(ValueError, match="messages of 't' repeat"):
        open_state(path).t.compute()


def report(template, category, counts, values, **header):
    """Return a message. `counts` are the lengths of its loops, by the kind of their counter."""
    message = eccodes.codes_bufr_new_from_samples("BUFR4")
    set_keys(message, {"dataCategory": category, "masterTablesVersionNumber": 36} | header)
    set_keys(message, {f"input{kind}DelayedDescriptorReplicationFactor": each for kind, each in counts.items()})
    set_keys(message, {"unexpandedDescriptors": template})
    place = {"#1#year": 2024, "#1#month": 1, "#1#day": 2, "#1#hour": 0, "#1#latitude": 50.0, "#1#longitude": -20.0}
    set_keys(message, place | values | {"pack": 1})
    return eccodes.codes_get_message(message)


@pytest.mark.parametrize(
    ("template", "key", "more"),
    [(309052, "nonCoordinateGeopotentialHeight", {"pressure": [1e5, 5e4]}), (309051, "geopotentialHeight", {})],
)
@pytest.mark.parametrize("variables", [None, "windSpeed"])
def test_a_level_has_its_own_height_and_not_that_of_the_launch(file_of, template, key, more, variables):
    values = {"height": 120, key: [130, 5600], "windSpeed": [3.0, 20]} | more
    path = file_of(report(template, 2, {"": [0], "Extended": [2]}, values))
    assert read_observations(path, variables=variables)[["height", "windSpeed"]].values.tolist() == [
        [130, 3],
        [5600, 20],
    ]


def test_the_height_of_a_profiler_or_an_aircraft_is_its_own(file_of):
    profiler = report(
        [301011, 301012, 301021, 102000, 31001, 7007, 11002],
        2,
        {"": [2]},
        {"height": [500, 900], "windSpeed": [3.0, 4]},
    )
    aircraft = report(311001, 4, {}, {"height": 9000, "windSpeed": 30.0})
    assert read_observations(file_of(profiler, aircraft)).height.tolist() == [500, 900, 9000]


@pytest.mark.parametrize("category", [1, 31])
@pytest.mark.parametrize("compressed", [0, 1])
def test_profiles_of_the_sea(file_of, category, compressed):
    template = [301011, 301012, 301021, 12101, 103000, 31001, 7062, 22043, 22064, 102000, 31001, 7062, 22031]
    values = {"#1#airTemperature": 281.0, "#1#salinity": 35.0, "#1#speedOfCurrent": 0.5}
    values |= {f"#{n}#depthBelowWaterSurface": depth for n, depth in enumerate([5.0, 100, 30], 1)}
    values |= {"#1#oceanographicWaterTemperature": 285.0, "#2#oceanographicWaterTemperature": 280.0}
    table = read_observations(file_of(report(template, category, {"": [2, 1]}, values, compressedData=compressed)))
    nan = np.nan
    np.testing.assert_allclose(
        table[["depth", "airTemperature", "oceanographicWaterTemperature", "salinity", "speedOfCurrent"]],
        [[nan, 281, nan, nan, nan], [5, nan, 285, 35, nan], [100, nan, 280, nan, nan], [30, nan, nan, nan, 0.5]],
    )
    assert np.allclose(table.latitude, 50) and (table.time == pd.Timestamp("2024-01-02")).all()


def test_two_floats_in_one_message(file_of):
    values = {"#2#year": 2024, "#2#month": 1, "#2#day": 3, "#2#hour": 0, "#2#latitude": 51.0, "#2#longitude": -20.0}
    values |= {"waterPressure": [5e4, 1e6, 6e4], "oceanographicWaterTemperature": [285.0, 280, 286]}
    table = read_observations(file_of(report(315003, 31, {"Extended": [2, 1]}, values, numberOfSubsets=2)))
    found = table[["latitude", "pressure", "oceanographicWaterTemperature"]]
    np.testing.assert_allclose(found, [[50, 5e4, 285], [50, 1e6, 280], [51, 6e4, 286]])
    assert table.attrs["standard_name"]["pressure"] == "sea_water_pressure" and table.time.dt.day.tolist() == [2, 2, 3]


def test_the_codes_of_a_surface_report_are_no_values(file_of):
    keys = ["cloudCoverTotal", "totalSnowDepth", "totalPrecipitationPast24Hours", "windDirection"]
    reports = [
        report(
            307080, 0, {"": [1, 1]}, {f"#1#{key}": value for key, value in zip(keys, values)} | {"#1#windSpeed": 2.0}
        )
        for values in ([113, -0.02, -0.1, 0], [100, 0.0, 0.1, 360])
    ]
    np.testing.assert_allclose(read_observations(file_of(*reports))[keys], [[np.nan] * 4, [100, 0, 0.1, 360]])


def test_a_sounding_at_the_south_pole(file_of):
    values = {"#1#latitude": -90.0, "pressure": [6e4, 5e4], "airTemperature": [240.0, 230]}
    values |= {"latitudeDisplacement": [0.0, -0.1], "longitudeDisplacement": [0.0, 0]}
    table = read_observations(file_of(report(309052, 2, {"": [0], "Extended": [2]}, values)))
    np.testing.assert_allclose(table[["latitude", "longitude"]], [[-90, -20], [-89.9, 160]])
    assert table.latitude.min() == -90


def test_each_level_of_an_aircrafts_ascent_has_its_own_height_and_place(file_of):
    values = {"flightLevel": [3000, 4000], "airTemperature": [280.0, 275]}
    values |= {"latitude": [50.0, 50.5, 51], "longitude": [9.0, 9, 9]}
    single = report(311001, 4, {}, {"height": 9000, "airTemperature": 230.0})
    table = read_observations(file_of(report(311009, 4, {"": [2]}, values), single))
    expected = [[50.5, 3000, 280], [51, 4000, 275], [50, np.nan, 230]]
    np.testing.assert_allclose(table[["latitude", "flightLevel", "airTemperature"]], expected)
    assert table.time.tolist() == [pd.Timestamp("2024-01-02")] * 3


def test_a_descending_sonde(file_of):
    values = {"height": 30000, "pressure": [2.5e4, 5e4], "nonCoordinateGeopotentialHeight": [10400, 5600]}
    message = report(309056, 2, {"": [0], "Extended": [2], "Short": [0]}, values | {"airTemperature": [220.0, 255]})
    table = read_observations(file_of(message))
    np.testing.assert_allclose(table[["latitude", "height", "airTemperature"]], [[50, 10400, 220], [50, 5600, 255]])


@pytest.mark.parametrize("variables", [None, ["eastward_wind", "northward_wind"]])
def test_a_profiler_reports_components(file_of, variables):
    values = {"height": [500, 900], "u": [3.0, 4], "v": [-1.0, 2]}
    table = read_observations(file_of(report(309021, 2, {"": [2]}, values)), variables=variables)
    expected = [[50, 500, 3, -1], [50, 900, 4, 2]]
    np.testing.assert_allclose(table[["latitude", "height", "eastward_wind", "northward_wind"]], expected)
