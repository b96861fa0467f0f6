"""What a file declares is obeyed, and nothing else."""

import shutil

import h5py
import netCDF4
import numpy as np
import pyproj
import pytest
import xarray as xr
from pyhdf.SD import SD, SDC

import mammoth_dask as md
from mammoth_dask.io import open_state, read_observations, write

NAN = np.nan


def test_default_fills_and_valid_ranges_in_a_state(tmp_path):
    with netCDF4.Dataset(tmp_path / "state.nc", "w") as file:
        file.createDimension("x", 3)
        file.createVariable("unwritten", "f4", "x")[:2] = [1, 2]
        file.createVariable("t", "f4", "x")[:] = [11, 999, 35]
        file.createVariable("packed", "i2", "x")[:] = [-1, 100, 101]
        file["t"].valid_range, file["packed"].scale_factor = np.float32([-2, 35]), 0.1
        file["packed"].valid_range = np.int16([0, 100])
    for ds in (open_state(tmp_path / "state.nc"), open_state(tmp_path / "state.nc", chunks=None)):
        np.testing.assert_allclose(ds.to_dataarray(), [[1, 2, NAN], [11, NAN, 35], [NAN, 10, NAN]])
    md.cressman(ds[["t"]], {"x": [2], "value": [40]}, radius=0.5).to_netcdf(tmp_path / "a.nc")
    with pytest.warns(UserWarning, match="outside its valid range"):
        write(xr.load_dataset(tmp_path / "state.nc")[["t"]].copy(data={"t": [0.0, 0, 40]}).chunk(), tmp_path / "b.nc")
    assert open_state(tmp_path / "a.nc").t[2] == open_state(tmp_path / "b.nc").t[2] == 40


@pytest.mark.parametrize(
    ("attrs", "stored", "expected"),
    [
        ({"scale_factor": 0.1, "missing_value": -999.0}, [-9990, -999, 215], [NAN, NAN, 21.5]),
        ({"scale_factor": 0.1, "missing_value": np.float32(-99.9)}, [-999, -998, 215], [NAN, -99.8, 21.5]),
        ({"scale_factor": 0.1, "missing_value": np.int16(-999)}, [-9990, -999, 215], [-999, NAN, 21.5]),
        ({"scale_factor": 0.1, "missing_value": 999.0}, [9990, 999, 215], [999, NAN, 21.5]),
        # The limits are values, as in NCEP's reanalyses, or else stored numbers.
        ({"scale_factor": 0.01, "add_offset": 450.0, "valid_range": [150.0, 350]}, [-16000, 32766], [290, NAN]),
        ({"scale_factor": 0.02, "valid_range": [7500.0, 20000]}, [0, 14500], [NAN, 290]),
        ({"scale_factor": 0.1, "valid_min": 0.0}, [-1, 0, 32000], [NAN, 0, 3200]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*written unpacked")  # where no fill value can store a NaN
def test_packed_integers_whose_codes_and_limits_are_floats(tmp_path, attrs, stored, expected):
    with netCDF4.Dataset(tmp_path / "state.nc", "w") as file:
        file.createDimension("x", len(stored))
        file.createVariable("t", "i2", "x")[:] = stored
        file["t"].setncatts(attrs)
    state = open_state(tmp_path / "state.nc")
    np.testing.assert_allclose(state.t, expected)
    write(state, tmp_path / "again.nc")
    np.testing.assert_allclose(open_state(tmp_path / "again.nc").t, expected)


def test_only_cfs_attributes_unpack_netcdf(tmp_path):
    xr.Dataset({"t": ("n", [10.0], {"slope": 2, "offset": 0.5}), "x": ("n", [0])}).to_netcdf(tmp_path / "a.nc")
    assert read_observations(tmp_path / "a.nc").t[0] == 10


@pytest.mark.parametrize(
    ("stored", "attrs", "expected"),
    [
        (245, {"scale_factor": 0.002, "add_offset": 0.49, "Emis_31": "Emis_31 data * scale_factor + add_offset"}, 0.98),
        (5000, {"scale_factor": 10000.0, "add_offset": 0.0, "units": "reflectance", "calibrated_nt": 5}, 0.5),
        (4500, {"scale_factor": 100.0, "units": "degrees"}, 45),
        (3000, {"scale_factor": 25.0, "units": "meters"}, 75000),
        (182, {"scale_factor": 0.008, "add_offset": 128.0, "calibrated_nt": 21}, 0.432),
        (-7768, {"SCALE FACTOR": 0.01, "OFFSET": 327.68}, 250),
        (17200, {"Scaling": "logarithmic", "Slope": 5.813776e-5, "Intercept": -2.0, "Base": 10.0}, 0.1),
    ],
)
def test_hdf4_products_own_rules(make_hdf4, tmp_path, stored, attrs, expected):
    ds = open_state(make_hdf4(v=(np.int16([[stored]]), None, attrs)))
    write(ds, tmp_path / "again.nc")
    assert [each.v.values.item() for each in (ds, open_state(tmp_path / "again.nc"))] == pytest.approx(
        [expected] * 2, rel=1e-3
    )


@pytest.mark.parametrize("attrs", [{"scale_factor": 0.5, "add_offset": 2.0}, {"scale_factor": 1000.0}])
def test_an_open_scale_rule_stops_only_those_who_read_the_variable(make_hdf4, attrs):
    packed = np.int16([[10]]), None, attrs
    with pytest.raises(ValueError, match=r"'v' has scale factor.*scale_rule='cf'"):
        open_state(make_hdf4(v=packed))

    path = make_hdf4(v=packed, t=(np.float32([[3]]), None, {}))
    ds = open_state(path)
    assert ds.t.values.item() == read_observations(path, variables="t").t[0] == 3
    for read in (ds.v.compute, lambda: read_observations(path), lambda: read_observations(path, variables="v")):
        with pytest.raises(ValueError, match=r"file.hdf: 'v' has scale factor"):
            read()
    assert open_state(path, scale_rule="cf").v.values.item() == 10 * attrs["scale_factor"] + attrs.get("add_offset", 0)


def test_a_variable_with_a_scale_of_zero_is_left_out(make_hdf4):
    path = make_hdf4(v=(np.int16([[1, 2]]), None, {"scale_factor": 0.0}), t=(np.float32([[3, 4]]), None, {}))
    with pytest.warns(UserWarning, match=r"left out \['v'\]"):
        assert list(open_state(path)) == ["t"]
    assert read_observations(path, variables="t").t.tolist() == [3, 4]
    with pytest.raises(ValueError, match="'v' has scale factor 0"):
        read_observations(path, variables="v")


STRUCTURE = """GROUP=GridStructure
\tGROUP=GRID_1
\t\tGridName="G"
\t\tXDim=4
\t\tYDim=2
\t\tUpperLeftPointMtrs=({})
\t\tLowerRightMtrs=({})
\t\tProjection={}
\t\tProjParams=(6371007.181000,0,0,0,0,0,0,0,0,0,0,0,0)
\t\tSphereCode=-1
\t\tGROUP=DataField
\t\t\tOBJECT=DataField_1
\t\t\t\tDataFieldName="v"
\t\t\t\tDimList=("YDim","XDim")
\t\t\tEND_OBJECT=DataField_1
\t\tEND_GROUP=DataField
\tEND_GROUP=GRID_1
END_GROUP=GridStructure
"""


def test_an_hdf_eos_grid_gets_coordinates_and_a_crs(make_hdf4):
    path = make_hdf4(v=(np.arange(8.0).reshape(2, 4), ("YDim:G", "XDim:G"), {}))
    file = SD(str(path), SDC.WRITE)
    setattr(file, "StructMetadata.0", STRUCTURE.format("0,5e6", "4e5,4.8e6", "GCTP_SNSOID"))
    file.end()
    lon, lat = pyproj.Proj("+proj=sinu +R=6371007.181")(2.5e5, 4.85e6, inverse=True)
    seen = md.observe(open_state(path), {"lat": [lat], "lon": [lon], "value": [6]}, radius="50 km")
    assert seen.prior[0] == pytest.approx(6)


def test_hdf_eos5_and_soft_links(tmp_path):
    with h5py.File(tmp_path / "a.he5", "w") as file:
        file["HDFEOS/GRIDS/G/Data Fields/v"] = np.zeros((2, 4))
        corners = "-10030000,60000000", "29030000,40000000", "HE5_GCTP_GEO"
        file["HDFEOS INFORMATION/StructMetadata.0"] = np.bytes_(STRUCTURE.format(*corners))
        file["alias"], file["v"] = (h5py.SoftLink("/HDFEOS/GRIDS/G/Data Fields/v") for _ in range(2))
        file["dangling"] = h5py.SoftLink("/nowhere")
    ds = open_state(tmp_path / "a.he5")
    assert [ds[dim].values.tolist() for dim in ds.v.dims] == [[55, 45], [-5.5, 4.5, 14.5, 24.5]]
    xr.testing.assert_equal(ds.alias, ds.v)


def test_odim_inherits_its_packing_from_the_sweep(data, tmp_path):
    path = shutil.copyfile(data / "radar-brisbane/IDR66_20100206_111233.vol.h5", tmp_path / "copy")
    with h5py.File(path, "a") as file:
        for number in range(2, 15):
            del file[f"dataset{number}"]
    expected = read_observations(path).DBZH
    for keys in (["gain", "offset"], ["nodata", "undetect"], ["quantity"]):
        with h5py.File(path, "a") as file:
            for key in keys:
                file["dataset1/what"].attrs[key] = file["dataset1/data1/what"].attrs.pop(key)
        np.testing.assert_array_equal(read_observations(path).DBZH, expected)


def test_an_argo_parameter_has_its_own_mode(data, tmp_path):
    path = shutil.copyfile(data / "obs-argo-bgc/BD3902131_001.nc", tmp_path / "copy.nc")
    adjusted = read_observations(path, qc=False).DOXY.dropna()
    with netCDF4.Dataset(path, "a") as file:
        raw = file["DOXY"][:].compressed()
        file["PARAMETER_DATA_MODE"][:, 4] = b"R"
    np.testing.assert_array_equal(read_observations(path, qc=False).DOXY.dropna(), raw)
    assert adjusted.mean() != pytest.approx(raw.mean())


def test_ioda_fills_shapes_and_flags(tmp_path):
    with netCDF4.Dataset(tmp_path / "old.nc", "w") as file:
        file.createDimension("nlocs", 3)
        for name in ("latitude@MetaData", "longitude@MetaData", "t@PreQC"):
            file.createVariable(name, "f4", "nlocs")[:] = [1, 9, 2]
        file.createVariable("t@ObsValue", "f4", "nlocs")[:2] = [280, 281]
    for qc, expected in ((None, [280, 281, NAN]), (True, [280, NAN, NAN]), (0, [NAN] * 3), (9, [280, 281, NAN])):
        np.testing.assert_array_equal(read_observations(tmp_path / "old.nc", qc=qc).t, expected)
    with netCDF4.Dataset(tmp_path / "new.nc", "w") as file:
        for dim, size in {"Location": 2, "Channel": 3, "Level": 2}.items():
            file.createDimension(dim, size)
        for name in ("latitude", "longitude"):
            file.createVariable(f"MetaData/{name}", "f4", "Location")[:] = [10, 20]
        file.createVariable("ObsValue/tb", "f4", ("Location", "Channel"))[:] = [[1, 2, 3], [4, 5, 6]]
        file.createVariable("ObsValue/o3", "f4", ("Location", "Level"))[:] = [[7, 8], [9, 10]]
    table = read_observations(tmp_path / "new.nc")
    assert table.groupby("latitude")[["tb", "o3"]].sum().to_numpy().tolist() == [[6, 15], [15, 19]]


def test_darts_flags(data):
    path = data / "obs-dart/obs_seq.final.ascii.small"
    table = read_observations(path)
    is_bad = (table.DART_quality_control > 3) | (table.Data_QC > 1)
    assert table.value.notna().all() and is_bad.any()
    np.testing.assert_array_equal(read_observations(path, qc=1).value, table.value.mask(is_bad))


def test_the_world_ocean_database(tmp_path):
    ds = xr.Dataset({"lat": ("casts", [1.0, 2]), "lon": ("casts", [3.0, 4])}, attrs={"featureType": "Profile"})
    for name, values, counts in (
        ("z", [0, 9, 0, 5, 8], [2, 3]),
        ("Temperature", [20, 19, 9, 8, 7], [2, 3]),
        ("Salinity", [33, 34, 35], [0, 3]),
    ):
        ds[name] = f"{name}_obs", np.float32(values)
        ds[f"{name}_row_size"] = "casts", counts, {"sample_dimension": f"{name}_obs"}
        ds[f"{name}_row_size"].encoding["_FillValue"] = 0
    ds.z.attrs = {"standard_name": "altitude", "positive": "down", "axis": "Z", "units": "m"}
    ds.to_netcdf(tmp_path / "wod.nc")
    found = read_observations(tmp_path / "wod.nc")[["latitude", "depth", "Temperature", "Salinity"]]
    np.testing.assert_array_equal(
        found.T, [[1, 1, 2, 2, 2], [0, 9, 0, 5, 8], [20, 19, 9, 8, 7], [NAN, NAN, 33, 34, 35]]
    )

    ds["Oxygen"] = "Oxygen_obs", np.float32([1, 2, 3, 4, 5, 6])
    ds["Oxygen_row_size"] = "casts", [1, 5], {"sample_dimension": "Oxygen_obs"}
    ds.to_netcdf(tmp_path / "odd.nc")
    assert read_observations(tmp_path / "odd.nc", variables="Temperature").depth.tolist() == [0, 9, 0, 5, 8]
    with pytest.raises(ValueError, match="'Oxygen' has no positions"):
        read_observations(tmp_path / "odd.nc", variables="Oxygen")


def test_a_slash_in_a_name_is_refused(tmp_path):
    with pytest.raises(ValueError, match="'a/b' cannot be written"):
        write(xr.Dataset({"a/b": ("x", [1])}), tmp_path / "out.zarr")


@pytest.mark.filterwarnings("ignore:Consolidated")
def test_a_store_rewritten_in_place_gives_its_new_values(tmp_path, client):
    ds = xr.Dataset({"t": ("x", np.ones(4))})
    ds.to_zarr(tmp_path / "a.zarr")
    old = open_state(tmp_path / "a.zarr").persist()
    assert old.t.sum() == 4
    (2 * ds).to_zarr(tmp_path / "a.zarr", region={"x": slice(None)})
    assert open_state(tmp_path / "a.zarr").t.sum() == 8
