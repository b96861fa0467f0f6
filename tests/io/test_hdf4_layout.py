import numpy as np
import pytest
from pyhdf.SD import SD, SDC

from mammoth_dask.io.formats.hdf4_layout import plain_array


def found_in(path):
    """Each array that is found, beside what the library reads."""
    file = SD(str(path))
    for index in range(file.info()[0]):
        sds = file.select(index)
        name, _, shape, code, _ = sds.info()
        dtype = {SDC.INT16: ">i2", SDC.FLOAT32: ">f4", SDC.FLOAT64: ">f8", SDC.UINT8: "u1"}.get(code)
        if dtype and (values := plain_array(str(path), sds.ref(), shape, dtype)) is not None:
            yield name, values, sds.get()


def test_only_arrays_in_one_piece_are_found(tmp_path):
    file, values = SD(str(tmp_path / "a.hdf"), SDC.WRITE | SDC.CREATE), np.arange(12.0).reshape(3, 4)
    for name in ("unwritten", "compressed", "unlimited", *map(str, range(40))):  # more than one block of descriptors
        sds = file.create(name, SDC.FLOAT64, (SDC.UNLIMITED if name == "unlimited" else 3, 4))
        if name == "compressed":
            sds.setcompress(SDC.COMP_DEFLATE, 5)
        if name != "unwritten":
            sds[0:3] = values = values + 1
        sds.endaccess()
    file.end()
    found = list(found_in(tmp_path / "a.hdf"))
    assert [name for name, _, _ in found] == list(map(str, range(40)))
    assert all(np.array_equal(ours, theirs) for _, ours, theirs in found)


@pytest.mark.parametrize("name", ["hdf4/avhrr.hdf", "hdf4/A803sn1d.hdf"])
def test_real_files_agree_with_the_library(data, name):
    found = list(found_in(data / name))
    assert found
    for _, ours, theirs in found:
        np.testing.assert_array_equal(ours, theirs)
