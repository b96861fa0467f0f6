import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import h5py
import numpy as np
import pytest
import xarray as xr
from pyhdf.SD import SD

from mammoth_dask.io import open_state

PACKED = (np.int16([[15000, -1, 0]]), None, {"scale_factor": 0.01, "add_offset": -15000.0, "_FillValue": -1})
FIELD = np.arange(6 * 8, dtype="f4").reshape(6, 8)


def member(value, **coords):
    return xr.Dataset({"t": (("y", "x"), FIELD + value), "crs": 0}, {"y": range(6), "x": range(8), **coords})


def no_computing(*args, **kwargs):
    raise AssertionError("something was computed")


@pytest.mark.parametrize(
    "pattern",
    [
        "clim-sst*/*",
        "clim-um*/*",
        "ens-era5/*",
        "ens-ifs*/*",
        "ocean*/*",
        "*/ostia*",
        "*/*0p5.nc",
        "*/*O160.nc",
        "wrf*/*",
    ],
)
def test_real_netcdf_is_lazy_and_as_xarray_reads_it(data, pattern):
    (path,) = data.glob(pattern)
    with dask.config.set(scheduler=no_computing):
        ds = open_state(path)
    assert all(variable.chunks for variable in ds.data_vars.values() if variable.ndim)
    expected = xr.load_dataset(path, engine="netcdf4", decode_timedelta=False)
    for variable in expected.values():
        variable.attrs.pop("valid_range", None)
    xr.testing.assert_identical(ds.compute(), expected)


@pytest.mark.filterwarnings("ignore:.*scale factor 0")
@pytest.mark.parametrize(
    ("pattern", "name", "index", "value"),
    [
        ("hdf4/avhrr.hdf", "Data-Set-2", (95, 120), 0.432),
        ("hdf4/A803*", "GISST22_NOR1DG_6190", (0, 90, 0), 28.36),
        ("hdf4/MOD04*", "Optical_Depth_Land_And_Ocean", (161, 126), 0.126),
        ("radar-brisbane/*.HDF", "correctZFactor", (59, 24, 74), 58.18),
        ("hdf5-plain/*", "zFactorCorrected", (77, 29, 168), 50.61),
        ("hdf4-synthetic/swf32*", "fakeDim1", (2,), 20),
    ],
)
def test_real_hdf_values(data, pattern, name, index, value):
    (path,) = data.glob(pattern)
    assert float(open_state(path)[name][index]) == pytest.approx(value, rel=1e-6)


def test_quirks_of_real_hdf4(data):
    avhrr = open_state(data / "hdf4/avhrr.hdf")
    assert not avhrr.coords  # its scales are junk
    assert avhrr["Data-Set-2"].count() == 15685  # the codes below valid_min are not values
    sst = open_state(data / "hdf4/A803sn1d.hdf")
    assert sst.attrs["Source_Name"] == "GOSTA 8"
    assert sst.GISST22_NOR1DG_6190.units == "Degree Celsius"
    assert sst.GISST22_NOR1DG_6190.isnull().sum() == 250308
    with pytest.warns(UserWarning, match="'Error_Path_Radiance_Land' has scale factor 0"):
        modis = open_state(next(data.glob("hdf4/MOD04*")))
    assert set(modis.coords) == {"Latitude", "Longitude"}
    with pytest.warns(UserWarning, match="left out.*SDSszip"):
        compressed = open_state(data / "hdf4-synthetic/sds_compressed.hdf").load()
    assert compressed.SDSgzip[0].values.tolist() == [1, 2, 3, 4, 5]
    assert compressed.SDSgzip.dims == compressed.SDSskiphuff.dims


@pytest.mark.parametrize(("rule", "value"), [(None, 300), ("hdf4", 300), ("cf", -14850), ("divide", 3e6)])
def test_scale_rules_decode_once(make_hdf4, tmp_path, rule, value):
    path = make_hdf4(t=PACKED)
    for ds in (open_state(path, scale_rule=rule), xr.open_dataset(path, chunks={}, scale_rule=rule)):
        np.testing.assert_allclose(xr.decode_cf(ds).t[0, :2], [value, np.nan])
    ds.to_netcdf(tmp_path / "copy.nc")
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "copy.nc").t, ds.t)
    stored = xr.open_dataset(path, scale_rule=rule, mask_and_scale=False)
    assert stored.t[0, 0] == 15000
    np.testing.assert_allclose(xr.decode_cf(stored).t, ds.t)


def test_scale_rules_give_separate_keys(make_hdf4):
    path = make_hdf4(t=PACKED)
    first, second = dask.compute(open_state(path).t, open_state(path, scale_rule="cf").t)
    assert (first[0, 0], second[0, 0]) == (300, -14850)
    with pytest.raises(ValueError, match="scale_rule must be one of"):
        open_state(path, scale_rule="modis")


@pytest.mark.parametrize("key", [np.s_[2], np.s_[-1, 3], np.s_[1:5:3, ::-2], np.s_[3:3], np.s_[[4, 0], 1:2]])
def test_hdf4_slices(make_hdf4, key):
    ds = open_state(make_hdf4(t=(FIELD, ("y", "x"), {})), chunks=None)
    np.testing.assert_array_equal(ds.t[key].values, FIELD[key], strict=True)


def test_hdf4_reads_only_the_chunk(make_hdf4, monkeypatch):
    from pyhdf.SD import SDS

    monkeypatch.setattr("mammoth_dask.io.formats.hdf4.plain_array", lambda *_: None)  # as for a compressed array
    ds = open_state(make_hdf4(t=(FIELD, ("y", "x"), {})), chunks={"y": 2, "x": 4})
    calls, get = [], SDS.get
    monkeypatch.setattr(SDS, "get", lambda sds, *args: calls.append(args) or get(sds, *args))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(ds)).t.data.blocks[1, 1], FIELD[2:4, 4:])
    assert calls == [([2, 4], [2, 4], [1, 1])]


def test_plain_hdf5_finds_its_axes(tmp_path):
    with h5py.File(tmp_path / "state.dat", "w", userblock_size=512) as file:
        file["grid/lon"], file["grid/lat"] = np.arange(4.0) + 100, np.arange(4.0)
        file["a/t"], file["b/t"] = np.ones((3, 4, 4), ">f4"), np.full((4, 4), 7, "i2")
        file["b/t"].attrs.update(scale_factor=0.5, add_offset=1.0, Units=np.bytes_("K"))
        file["note"] = "text"
    ds = open_state(tmp_path / "state.dat")
    assert ds.a_t.dims == ("phony_dim_0", "lat", "lon")
    assert (ds.b_t.sel(lon=102, lat=1), ds.b_t.units, ds.note.item()) == (4.5, "K", "text")
    assert list(open_state(tmp_path / "state.dat", group="a")) == ["t"]
    with pytest.raises(ValueError, match="no group 'c'"):
        open_state(tmp_path / "state.dat", group="c")


def test_netcdf_groups_and_odd_times(tmp_path):
    ds = member(0).assign_coords(time=("time", [1], {"units": "months since 2000-01-01"}))
    ds.to_netcdf(tmp_path / "a.nc", group="model")
    for group in (None, "model"):
        xr.testing.assert_equal(open_state(tmp_path / "a.nc", group=group), ds)


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize("version", [2, 3])
def test_zarr_by_content(tmp_path, version):
    member(0).chunk(y=2).to_zarr(tmp_path / "store", zarr_format=version)
    ds = open_state(tmp_path / "store", chunks={})
    assert ds.t.chunks == ((2, 2, 2), (8,))
    xr.testing.assert_identical(ds.compute(), member(0))
    with pytest.raises(ValueError, match=r"chunks names \['lat'\]"):
        open_state(tmp_path / "store", chunks={"lat": 2})


def test_one_file_per_member(tmp_path):
    for number in (10, 2, 1):
        member(number, number=[number]).assign(lat=("y", np.arange(6.0))).to_netcdf(tmp_path / f"mem{number}.nc")
    ds = open_state(tmp_path / "mem*.nc", chunks={"x": 4, "member": -1})
    assert ds.t.chunks == ((3,), (6,), (4, 4))
    assert ds.t[:, 0, 0].values.tolist() == ds.number.values.tolist() == [1, 2, 10]
    assert (ds.t.dims, ds.lat.dims, ds.crs.dims) == (("member", "y", "x"), ("y",), ())
    assert open_state([tmp_path / "mem10.nc", tmp_path / "mem1.nc"]).t[:, 0, 0].values.tolist() == [10, 1]
    with pytest.raises(FileNotFoundError, match="no file matches"):
        open_state(tmp_path / "ens*.nc")


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (member(1, x=np.arange(8) + 1), "'x' has other values"),
        (member(1).isel(x=slice(4)), "sizes"),
        (member(1).rename(t="u"), "only one of them has"),
    ],
)
def test_members_must_share_a_grid(tmp_path, other, cause):
    member(0).to_netcdf(tmp_path / "m1.nc")
    other.to_netcdf(tmp_path / "m2.nc")
    with pytest.raises(ValueError, match=f"m2.nc: .*{cause}"):
        open_state(tmp_path / "m?.nc")


@pytest.fixture
def three_formats(make_hdf4, tmp_path):
    member(0).to_netcdf(tmp_path / "file.nc", encoding={"t": {"zlib": True}})
    with h5py.File(tmp_path / "file.h5", "w") as file:
        file["fields/t"] = FIELD
    return [make_hdf4(t=(FIELD, None, {"_FillValue": -1.0})), tmp_path / "file.nc", tmp_path / "file.h5"]


def test_many_threads_open_and_read(three_formats):
    def total(path):
        with open_state(path, chunks=3) as ds:
            return ds.t.values.sum()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(total, three_formats * 20)) == {FIELD.sum()}


def test_worker_processes(three_formats, make_hdf4, client):
    for path in three_formats:
        np.testing.assert_array_equal(open_state(path, chunks=3).t, FIELD)
    held = open_state(three_formats[0]).persist()
    np.testing.assert_array_equal(held.t, xr.open_dataset(three_formats[0], chunks={}).t)
    make_hdf4(t=(FIELD + 1, None, {}))
    np.testing.assert_array_equal(open_state(three_formats[0]).t, FIELD + 1)


def test_trmm_rule_can_be_overruled(data):
    (path,) = data.glob("radar-brisbane/*.HDF")
    stored = SD(str(path)).select("correctZFactor")[:]
    np.testing.assert_array_equal(open_state(path).correctZFactor, np.where(stored < 0, np.nan, stored / 100))
    assert open_state(path, scale_rule="hdf4").correctZFactor[59, 24, 74] == 581800


def test_import_loads_no_file_library():
    heavy = {"xradar", "pydartdiags", "matplotlib", "h5py", "netCDF4", "pyhdf", "zarr", "pint"}
    code = f"import sys, mammoth_dask.io; loaded = {heavy} & set(sys.modules); assert not loaded, loaded"
    subprocess.run([sys.executable, "-c", code], check=True)
