"""Each format of observations, in a small file that is laid out like a real one and written without our code."""

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from mammoth_dask.io import open_state, read_observations
from tests import oracle

NAN = np.nan
NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}


def write_netcdf(path, variables, kind="NETCDF3_CLASSIC", **attrs):
    """Write name=(dimensions, stored values, attributes) exactly as given. A slash in a name makes a group."""
    with netCDF4.Dataset(path, "w", format=kind) as file:
        file.setncatts(attrs)
        for name, (dims, values, own) in variables.items():
            values, own = np.asarray(values), dict(own)
            for dim, size in zip(dims.split(), values.shape):
                if dim not in file.dimensions:
                    file.createDimension(dim, size)
            variable = file.createVariable(name, values.dtype, dims.split(), fill_value=own.pop("_FillValue", None))
            variable.set_auto_maskandscale(False)
            variable[...] = values
            variable.setncatts(own)
    return path


def letters(*rows):
    return np.array([list(row) for row in rows], "S1")


def argo(**more):
    """Two profiles of three levels. The first is in real time and one level short, and the second is adjusted."""
    dims, fill, blank = "N_PROF N_LEVELS", 99999.0, {"_FillValue": b" "}
    days = {"standard_name": "time", "units": "days since 1950-01-01 00:00:00 UTC"}
    variables = {
        "PLATFORM_NUMBER": ("N_PROF STRING8", letters("2901623 ", "2901623 "), blank),
        "DATA_MODE": ("N_PROF", letters("RD")[0], blank),
        "JULD": ("N_PROF", [21915.25, 21925.5], days),
        "LATITUDE": ("N_PROF", [10.0, 11.0], {"standard_name": "latitude", "units": "degree_north"}),
        "LONGITUDE": ("N_PROF", [130.0, 131.0], {"standard_name": "longitude", "units": "degree_east"}),
        "POSITION_QC": ("N_PROF", letters("11")[0], blank),
    }
    for name, unit, raw, adjusted, flags in (
        ("PRES", "decibar", [[5, 50, fill], [6, 60, 600]], [4, 58, 598], ("11 ", "111")),
        ("TEMP", "degree_Celsius", [[28, 25, fill], [29, 26, 7]], [28.5, 25.5, 6.5], ("14 ", "111")),
    ):
        attrs = {"units": unit, "_FillValue": fill}
        variables[name] = dims, np.float32(raw), attrs
        variables[f"{name}_QC"] = dims, letters(*flags), blank
        variables[f"{name}_ADJUSTED"] = dims, np.float32([[fill] * 3, adjusted]), attrs
        variables[f"{name}_ADJUSTED_QC"] = dims, letters("   ", "113" if name == "TEMP" else "111"), blank
        variables[f"{name}_ADJUSTED_ERROR"] = dims, np.float32([[fill] * 3, [0.25] * 3]), attrs
    return variables | more


def test_argo(tmp_path):
    path = write_netcdf(tmp_path / "prof.nc", argo())
    table = read_observations(path, variables="TEMP")
    np.testing.assert_array_equal(
        table[["latitude", "longitude", "pressure", "TEMP", "TEMP_error"]].T,
        [
            [10, 10, 11, 11, 11],
            [130, 130, 131, 131, 131],
            [5, 50, 4, 58, 598],
            [28, NAN, 28.5, 25.5, NAN],
            [NAN, NAN, 0.25, 0.25, 0.25],
        ],
    )
    assert table.time.unique().tolist() == [pd.Timestamp("2010-01-01 06:00"), pd.Timestamp("2010-01-11 12:00")]
    assert (table.attrs["units"]["TEMP"], table.attrs["units"]["pressure"]) == ("degree_Celsius", "decibar")
    assert read_observations(path, variables="TEMP", qc=False).TEMP.tolist() == [28, 25, 28.5, 25.5, 6.5]


def test_argo_with_a_bad_position_and_a_mode_for_each_parameter(tmp_path):
    variables = argo(
        POSITION_QC=("N_PROF", letters("41")[0], {}),
        STATION_PARAMETERS=("N_PROF N_PARAM STRING4", [letters("PRES", "TEMP")] * 2, {}),
        PARAMETER_DATA_MODE=("N_PROF N_PARAM", letters("RR", "DR"), {}),
    )
    table = read_observations(write_netcdf(tmp_path / "prof.nc", variables), variables="TEMP")
    np.testing.assert_array_equal(
        table[["latitude", "pressure", "TEMP"]].T, [[NAN, NAN, 11, 11, 11], [5, 50, 4, 58, 598], [28, NAN, 29, 26, 7]]
    )


def obs_sequence(copies, flags, observations):
    """DART's text. An observation is its copies and flags, its position, its type, more lines, and its variance."""
    count = len(observations)
    lines = [" obs_sequence", "obs_type_definitions", " 2", " 5 RADIOSONDE_TEMPERATURE", " 68 ACARS_TEMPERATURE"]
    lines += [f" num_copies: {len(copies)} num_qc: {len(flags)}", f" num_obs: {count} max_num_obs: {count}"]
    lines += [*copies, *flags, f" first: 1 last: {count}"]
    for number, (values, (lon, lat, vertical, code), kind, more, variance) in enumerate(observations, 1):
        lines += [f" OBS {number}", *(f" {value:.6f}" for value in values)]
        lines += [f" {number - 1 or -1} {number + 1 if number < count else -1} -1", "obdef", "loc3d"]
        lines += [f" {np.radians(lon):.15f} {np.radians(lat):.15f} {vertical:.1f} {code}", "kind", f" {kind}", *more]
        lines += [" 75600 153005", f" {variance}"]  # seconds, and days since 1601
    return "\n".join(lines) + "\n"


def test_dart(tmp_path):
    copies = ["observation", "prior ensemble member      1", "prior ensemble member      2"]
    observations = [
        ([250.5, 250, 251, 1, 0], (10, 45, 50000, 2), 5, [], 2.25),
        ([220.0, -888888, -888888, 1, 4], (20, -30, 11000, 3), 68, [], 4.0),
    ]
    text = obs_sequence(copies, ["Data QC", "DART quality control"], observations)
    (path := tmp_path / "obs_seq.final").write_text(text)
    table = read_observations(path)
    np.testing.assert_allclose(
        table[["longitude", "latitude", "pressure", "height", "value", "error", "prior_1", "prior_2"]],
        [[10, 45, 50000, NAN, 250.5, 1.5, 250, 251], [20, -30, NAN, 11000, 220, 2, NAN, NAN]],
    )
    assert table.variable.tolist() == ["RADIOSONDE_TEMPERATURE", "ACARS_TEMPERATURE"]
    assert table.time[0] == pd.Timestamp("2019-12-01 21:00")
    np.testing.assert_array_equal(read_observations(path, qc=1).value, [250.5, NAN])
    path.write_text(text[:-2])
    with pytest.raises(ValueError, match="is truncated"):
        read_observations(path)


def test_dart_with_priors_from_another_program(tmp_path):
    priors = ["external_FO       4       1", " 249.0 250.0 251.0", " 252.5"]
    text = obs_sequence(["observation"], ["GSI Quality Control"], [([250.5, 1], (10, 45, 50000, 2), 5, priors, 1.0)])
    (tmp_path / "obs_seq.out").write_text(text)
    assert read_observations(tmp_path / "obs_seq.out").filter(like="prior").values.tolist() == [[249, 250, 251, 252.5]]


def test_ioda_soundings(tmp_path):
    kelvin = {"units": "K", "_FillValue": -3e38}
    variables = {
        "MetaData/latitude": ("Location", np.float32([40, 40, 52]), NORTH),
        "MetaData/longitude": ("Location", np.float32([255, 255, 5]), EAST),
        "MetaData/pressure": ("Location", np.float32([85000, 50000, 70000]), {"units": "Pa"}),
        "MetaData/dateTime": ("Location", [0, 600, 3600], {"units": "seconds since 2020-11-01T12:00:00Z"}),
        "ObsValue/airTemperature": ("Location", np.float32([280, 255, 270]), kelvin),
        "ObsError/airTemperature": ("Location", np.float32([1, 0.5, -3e38]), kelvin),
    }
    table = read_observations(write_netcdf(tmp_path / "sondes.nc", variables, "NETCDF4"))
    np.testing.assert_array_equal(
        table[["latitude", "longitude", "pressure", "airTemperature", "error"]],
        [[40, 255, 85000, 280, 1], [40, 255, 50000, 255, 0.5], [52, 5, 70000, 270, NAN]],
    )
    assert table.time.dt.strftime("%F %R").tolist() == ["2020-11-01 12:00", "2020-11-01 12:10", "2020-11-01 13:00"]
    assert (table.attrs["units"]["airTemperature"], table.attrs["units"]["pressure"]) == ("K", "Pa")


def test_padded_profiles(tmp_path):
    variables = {
        "profile": ("profile", np.int32([1, 2]), {"cf_role": "profile_id"}),
        "time": ("profile", [0.0, 6.0], {"units": "hours since 2011-05-21", "standard_name": "time"}),
        "latitude": ("profile", [60.0, 61.0], NORTH),
        "longitude": ("profile", [-172.0, -173.0], EAST),
        "z": ("z", [1.0, 2.0, 3.0], {"units": "m", "positive": "down", "standard_name": "depth", "axis": "Z"}),
        "temperature": ("profile z", [[4.0, 3, -9999.9], [2, 1, 0]], {"_FillValue": -9999.9, "units": "degC"}),
    }
    table = read_observations(write_netcdf(tmp_path / "ctd.nc", variables, featureType="profile"))
    np.testing.assert_array_equal(
        table[["latitude", "depth", "temperature"]].T, [[60, 60, 61, 61, 61], [1, 2, 1, 2, 3], [4, 3, 2, 1, 0]]
    )
    assert table.time.dt.hour.tolist() == [0, 0, 6, 6, 6]


RADAR = {"latitude": -27.5, "longitude": 153.0, "altitude": 175.0}


def assert_gates_are_placed(table):
    """By the usual model, in which the beam is straight over an Earth of 4/3 the radius."""
    slant, azimuth, elevation = table["range"], np.radians(table.azimuth), np.radians(table.elevation)
    radius = 4 / 3 * 6371e3
    height = np.sqrt(slant**2 + radius**2 + 2 * slant * radius * np.sin(elevation)) - radius
    ground = radius * np.arcsin(slant * np.cos(elevation) / (radius + height))
    np.testing.assert_allclose(table.altitude, height + RADAR["altitude"], atol=1)
    np.testing.assert_allclose([table.x, table.y], [ground * np.sin(azimuth), ground * np.cos(azimuth)], atol=5)
    km = oracle.great_circle(table.latitude.values, table.longitude.values, RADAR["latitude"], RADAR["longitude"])
    np.testing.assert_allclose(km * 1000, ground, rtol=5e-3)  # a sphere, against the ellipsoid
    assert ((table.latitude > RADAR["latitude"]) == (np.cos(azimuth) > 0)).all()
    assert ((table.longitude > RADAR["longitude"]) == (np.sin(azimuth) > 0)).all()


@pytest.mark.parametrize("packing_in", ["data1/what", "what"])
def test_odim(tmp_path, packing_in):
    stored = np.zeros((2, 4, 3), np.uint8)  # by sweep, ray and gate
    stored[0, 0, 0], stored[0, 1, 1], stored[0, 2, 2], stored[1, 3, 2] = 104, 255, 65, 150
    with h5py.File(tmp_path / "volume.h5", "w") as file:

        def describe(group, **attrs):
            file.require_group(group).attrs.update(
                {k: np.bytes_(v) if isinstance(v, str) else v for k, v in attrs.items()}
            )

        describe("/", Conventions="ODIM_H5/V2_2")
        describe("what", object="PVOL", version="H5rad 2.2", date="20100206", time="111200", source="RAD:XX01")
        describe("where", lat=RADAR["latitude"], lon=RADAR["longitude"], height=RADAR["altitude"])
        for sweep, angle, values in zip(("dataset1", "dataset2"), (0.5, 10.0), stored):
            file[f"{sweep}/data1/data"] = values
            describe(f"{sweep}/what", startdate="20100206", starttime="111200", enddate="20100206", endtime="111240")
            describe(f"{sweep}/where", elangle=angle, nrays=4, nbins=3, rscale=20000.0, rstart=0.0, a1gate=0)
            describe(f"{sweep}/how", astart=-5.0)
            describe(f"{sweep}/data1/what", quantity="DBZH")
            describe(f"{sweep}/{packing_in}", gain=0.5, offset=-32.0, nodata=255.0, undetect=0.0)
    table = read_observations(tmp_path / "volume.h5")
    np.testing.assert_array_equal(
        table[["DBZH", "azimuth", "range", "elevation"]], [[20, 40, 1e4, 0.5], [0.5, 220, 5e4, 0.5], [43, 310, 5e4, 10]]
    )
    assert table.attrs["units"]["DBZH"] == "dBZ" and (table.time.dt.strftime("%F %R") == "2010-02-06 11:12").all()
    assert_gates_are_placed(table)


def test_cfradial(tmp_path):
    reflectivity = np.full((4, 2), 9.999e20, np.float32)
    reflectivity[0, 1], reflectivity[3, 0] = 35, 12
    variables = {name: ("", value, {}) for name, value in RADAR.items()} | {
        "time": ("time", [0.0, 1, 2, 3], {"units": "seconds since 2023-08-01T20:00:00Z"}),
        "range": ("range", np.float32([5000, 60000]), {"units": "meters"}),
        "azimuth": ("time", np.float32([300, 30, 120, 210]), {"units": "degrees"}),
        "elevation": ("time", np.float32([2] * 4), {"units": "degrees"}),
        "sweep_number": ("sweep", np.int32([0]), {}),
        "sweep_mode": ("sweep string_length", letters("azimuth_surveillance"), {}),
        "fixed_angle": ("sweep", np.float32([2]), {"units": "degrees"}),
        "sweep_start_ray_index": ("sweep", np.int32([0]), {}),
        "sweep_end_ray_index": ("sweep", np.int32([3]), {}),
        "DBZH": ("time range", reflectivity, {"units": "dBZ", "_FillValue": np.float32(9.999e20)}),
    }
    path = write_netcdf(tmp_path / "sweep.nc", variables, Conventions="CF/Radial")
    table = read_observations(path).sort_values("azimuth")
    np.testing.assert_array_equal(table[["DBZH", "azimuth", "range"]], [[12, 210, 5000], [35, 300, 60000]])
    assert table.time.dt.second.tolist() == [3, 0]
    assert_gates_are_placed(table)

    import xradar

    tree = xradar.transform.to_cfradial2(xr.load_dataset(path))
    tree.attrs["history"] = ""
    xradar.io.to_cfradial2(tree, tmp_path / "version2.nc")
    second = read_observations(tmp_path / "version2.nc").sort_values("azimuth")
    np.testing.assert_array_equal(second[["DBZH", "latitude", "altitude"]], table[["DBZH", "latitude", "altitude"]])


def test_a_modis_swath(make_hdf4):
    dims = "Cell_Along_Swath:mod04", "Cell_Across_Swath:mod04"
    seconds = (pd.Timestamp("2001-03-07") - pd.Timestamp("1993-01-01")).total_seconds() + 5  # with 5 leap seconds
    packing = {"scale_factor": 0.001, "add_offset": 0.0, "_FillValue": -9999, "valid_range": [0, 5000]}
    path = make_hdf4(
        Latitude=(np.float32([[60, 61], [62, 63]]), dims, {"units": "Degrees_north"}),
        Longitude=(np.float32([[179, -179], [178, -178]]), dims, {"units": "Degrees_east"}),
        Scan_Start_Time=(
            seconds + np.float64([[0, 0], [2, 2]]),
            dims,
            {"units": "Seconds since 1993-1-1 00:00:00.0 0", "long_name": "TAI Time at Start of Scan"},
        ),
        Optical_Depth=(np.int16([[126, -9999], [6000, 40]]), dims, packing),
    )
    table = read_observations(path, variables="Optical_Depth")
    np.testing.assert_allclose(
        table[["latitude", "longitude", "Optical_Depth"]], [[60, 179, 0.126], [63, -178, 0.04]], 1e-6
    )
    assert table.time.tolist() == [pd.Timestamp("2001-03-07 00:00:00"), pd.Timestamp("2001-03-07 00:00:02")]
    np.testing.assert_allclose(open_state(path).Optical_Depth, [[0.126, NAN], [NAN, 0.04]], 1e-6)


def test_a_gpm_swath(tmp_path):
    echoes = np.full((2, 3, 4), -9999.9, np.float32)
    echoes[0, 2, 1], echoes[1, 0, 3] = 20.5, 50.25
    clock = {"Year": 2014, "Month": 12, "DayOfMonth": 6, "Hour": 9, "Minute": 50, "Second": [2, 3], "MilliSecond": 500}
    arrays = {f"ScanTime/{name}": ("nscan", np.full(2, value, np.int16), "") for name, value in clock.items()}
    arrays["Latitude"] = "nscan,nray", np.float32([[-25, -26, -27], [-28, -29, -30]]), "degrees"
    arrays["Longitude"] = "nscan,nray", np.float32([[150, 151, 152], [153, 154, 155]]), "degrees"
    arrays["SLV/zFactorCorrected"] = "nscan,nray,nbin", echoes, "dBZ"
    with h5py.File(tmp_path / "2A.HDF5", "w") as file:
        for name, (dims, values, unit) in arrays.items():
            attrs = {"DimensionNames": np.bytes_(dims), "units": np.bytes_(unit)}
            file.create_dataset(f"NS/{name}", data=values).attrs.update(attrs, _FillValue=values.dtype.type(-9999.9))
    table = read_observations(tmp_path / "2A.HDF5")
    np.testing.assert_array_equal(
        table[["latitude", "longitude", "nbin", "zFactorCorrected"]], [[-27, 152, 1, 20.5], [-28, 153, 3, 50.25]]
    )
    assert table.time.tolist() == [pd.Timestamp("2014-12-06 09:50:02.5"), pd.Timestamp("2014-12-06 09:50:03.5")]
