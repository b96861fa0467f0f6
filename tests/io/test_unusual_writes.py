"""What is written by windows holds what the netCDF library would have written."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from xarray.backends.locks import HDF5_LOCK

import mammoth_dask as md


@pytest.mark.parametrize("is_lazy", [False, True])
def test_cells_that_a_later_record_leaves_unwritten_are_missing(tmp_path, is_lazy):
    ds = xr.Dataset({"t": (("time", "x"), np.full((3, 4), 280.0)), "count": ("time", [1, 2, 3])})
    ds.t.encoding["chunksizes"] = (2, 4)
    ds.encoding["unlimited_dims"] = {"time"}
    md.io.write(ds.chunk() if is_lazy else ds, tmp_path / "out.nc")

    with netCDF4.Dataset(tmp_path / "out.nc", "a") as file:
        file["t"][4, :2] = 281
        file["count"][4] = 5
    with netCDF4.Dataset(tmp_path / "out.nc") as file:
        assert file["t"][2:].tolist() == [[280] * 4, [None] * 4, [281, 281, None, None]]
        assert file["count"][:].tolist() == [1, 2, 3, None, 5]


def test_an_enumeration_without_zero_is_written(tmp_path):
    kind = np.dtype("u1", metadata={"enum": {"land": 1, "sea": 2}, "enum_name": "surface"})
    mask = xr.Variable("x", np.array([1, 2, 2, 1, 1], kind), encoding={"dtype": kind})
    md.io.write(xr.Dataset({"mask": mask}).chunk(2), tmp_path / "out.nc")

    with netCDF4.Dataset(tmp_path / "out.nc") as file:
        assert file["mask"].datatype.enum_dict == {"land": 1, "sea": 2}
        assert file["mask"][:].tolist() == [1, 2, 2, 1, 1]


@pytest.mark.parametrize("zlib", [False, True])
def test_the_rounding_of_the_input_is_not_applied_to_a_result(tmp_path, zlib):
    values = np.random.default_rng(0).normal(size=8).astype("f4")
    ds = xr.Dataset({"t": ("x", values, {"_QuantizeBitRoundNumberOfSignificantBits": np.int32(6)})})
    ds.t.encoding["zlib"] = zlib
    md.io.write(ds.chunk(4), tmp_path / "out.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "out.nc"), ds.drop_attrs())
    assert ds.t.attrs


def test_the_file_is_laid_out_under_the_lock_of_the_library(tmp_path, monkeypatch):
    prepare_variable = xr.backends.NetCDF4DataStore.prepare_variable
    was_locked = []

    def watched(*arguments, **keywords):
        was_locked.append(HDF5_LOCK.locked())
        return prepare_variable(*arguments, **keywords)

    xr.Dataset({"t": ("x", np.arange(5.0))}).to_netcdf(tmp_path / "in.nc")
    monkeypatch.setattr(xr.backends.NetCDF4DataStore, "prepare_variable", watched)
    with xr.open_dataset(tmp_path / "in.nc", cache=False) as ds:  # whose reads take that lock too
        md.io.write(ds, tmp_path / "out.nc")
    assert was_locked == [True]
    np.testing.assert_array_equal(xr.load_dataset(tmp_path / "out.nc").t, np.arange(5.0))


def test_a_name_that_the_library_normalises_is_written(tmp_path):
    ds = xr.Dataset({"e\N{COMBINING ACUTE ACCENT}": ("x", np.arange(5.0))})
    md.io.write(ds.chunk(2), tmp_path / "out.nc")
    written = xr.load_dataset(tmp_path / "out.nc")
    np.testing.assert_array_equal(written["\N{LATIN SMALL LETTER E WITH ACUTE}"], np.arange(5.0))


@pytest.mark.parametrize("keywords", [{"mask_and_scale": False}, {"decode_cf": False}])
@pytest.mark.parametrize("packing", [{"scale_factor": 0.01}, {"add_offset": 280.0}])
def test_stored_numbers_are_not_packed_again(tmp_path, keywords, packing):
    files = [tmp_path / f"mem{number}.nc" for number in (1, 2)]
    for file in files:
        encoding = {"t": {"dtype": "i4", "_FillValue": -9, **packing}}
        xr.Dataset({"t": ("x", [281.0, 282.0])}).to_netcdf(file, encoding=encoding)

    with xr.open_mfdataset(files, combine="nested", concat_dim="member", **keywords) as ds:
        with pytest.raises(ValueError, match=r"'t', which seems to be still packed.*decode_cf"):
            md.io.write_members(ds, files, tmp_path / "next{member}.nc")
        md.io.write_members(xr.decode_cf(ds), files, tmp_path / "next{member}.nc")
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "next2.nc").t, [281, 282])
