import gzip
import sys

import netCDF4
import numpy as np
import pytest

from mammoth_dask.io import open_state, read_observations


def refusal(reader, path):
    with pytest.raises((ValueError, OSError)) as caught:
        reader(path)
    assert str(path) in str(caught.value)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("fraction", [0.001, 0.5, 0.98])
@pytest.mark.parametrize(
    "pattern", ["clim-sst*/*", "obs-sao/*", "ens-ifs*/*", "hdf4/av*", "hdf4/MOD*", "hdf5*/*", "*/*.vol.h5", "*/*GSI*"]
)
def test_truncated_real_files(data, tmp_path, pattern, fraction):
    content = next(data.glob(pattern)).read_bytes()
    (tmp_path / "cut").write_bytes(content[: max(40, int(fraction * len(content)))])
    refusal(open_state, tmp_path / "cut")
    assert "truncated" in refusal(read_observations, tmp_path / "cut")


@pytest.mark.parametrize("version", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize(("length", "names"), [(5, "ab"), (None, "a"), (None, "ab")])
def test_classic_netcdf_short_of_its_last_value(tmp_path, version, length, names):
    path = tmp_path / "file.nc"
    with netCDF4.Dataset(path, "w", format=version) as file:
        file.title = "odd"
        file.createDimension("time", length)
        file.createDimension("x", 3)
        for name in names:
            file.createVariable(name, "i2", ("time", "x"))[:] = np.full((5, 3), 0x0707)
    with open_state(path) as ds:
        assert ds.a.sum() == 15 * 0x0707
    content = path.read_bytes()
    path.write_bytes(content[: content.rindex(b"\x07")])
    assert "truncated" in refusal(open_state, path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"GRIB\0\0\0\2", "GRIB"),
        (b"<!DOCTYPE html><p>Not found", "HTML"),
        (gzip.compress(b"lat,lon\n", mtime=0), "gzip"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not netCDF"),
        (b"PAR1 and no more", "Parquet"),
    ],
)
def test_wrong_kind(tmp_path, content, cause):
    (tmp_path / "file.nc").write_bytes(content)
    assert cause in refusal(open_state, tmp_path / "file.nc")
    assert cause in refusal(read_observations, tmp_path / "file.nc")


@pytest.mark.parametrize("reader", [open_state, read_observations])
def test_no_file(tmp_path, reader):
    assert "No such file" in refusal(reader, tmp_path / "absent.nc")
    assert "folder" in refusal(reader, tmp_path)


@pytest.mark.parametrize(
    ("pattern", "module", "extra"),
    [("*/*.vol.h5", "xradar", "radar"), ("*/*GSI*", "pydartdiags.obs_sequence.obs_sequence", "dart")],
)
def test_missing_extra(data, monkeypatch, pattern, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        read_observations(next(data.glob(pattern)))
