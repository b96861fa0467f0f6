import weakref

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

from mammoth_dask.io import check_output, open_state, write

pytestmark = pytest.mark.filterwarnings("ignore:.*subtracted before scaling")
PACKING = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 0.0, "_FillValue": -32768}


@pytest.fixture(params=["out.nc", "out.zarr"])
def out(request, tmp_path):
    (tmp_path / "results").mkdir()
    return tmp_path / "results" / request.param


def state(values=range(12), **encoding):
    ds = xr.Dataset({"t": ("x", np.array(values, float), {"units": "K"})}, attrs={"title": "test"})
    ds.t.encoding = encoding
    return ds.chunk(x=4)


def failing():
    def fail_late(block):
        if block[0] == 8:
            raise RuntimeError("the analysis failed")
        return block

    return state().copy(data={"t": state().t.data.map_blocks(fail_late, meta=np.empty(0))})


@pytest.mark.filterwarnings("ignore:.*scale factor 0")
@pytest.mark.parametrize("pattern", ["clim-um*/*", "*/ostia*", "wrf*/*", "hdf4/A803*", "hdf4/av*", "hdf5*/*"])
def test_real_states_come_back(data, out, pattern):
    ds = open_state(next(data.glob(pattern)))
    ds = ds[[name for name in ds if ds[name].dtype.kind != "S"][:6]]
    write(ds, out)
    back = open_state(out)
    xr.testing.assert_allclose(back, ds, rtol=1e-12)
    assert [back[name].attrs.keys() for name in ds] == [ds[name].attrs.keys() for name in ds]
    assert list(back.attrs.values()) == list(ds.attrs.values())
    assert list(out.parent.iterdir()) == [out]


def test_refuses_before_computing(out):
    write(state(), out)
    with pytest.raises(FileExistsError, match="--overwrite"):
        write(failing(), out)
    with pytest.raises(FileNotFoundError, match="create the folder"):
        write(failing(), out.parent / "absent" / out.name)
    with pytest.raises(IsADirectoryError, match="never replaced"):
        check_output(out.parent, True)


def test_whole_or_not_at_all(out):
    with pytest.raises(RuntimeError, match="analysis failed"):
        write(failing(), out)
    assert not list(out.parent.iterdir())
    write(state() + 1, out)
    with pytest.raises(RuntimeError, match="analysis failed"):
        write(failing(), out, overwrite=True)
    assert list(out.parent.iterdir()) == [out]
    xr.testing.assert_equal(open_state(out), state() + 1)


@pytest.mark.parametrize("on_workers", [False, True])
def test_over_its_own_input_and_reopened_at_once(out, request, on_workers):
    if on_workers:
        request.getfixturevalue("client")
    write(state(), out)
    for step in (1, 2):
        write(open_state(out, chunks=3) + 1, out, overwrite=True)
        xr.testing.assert_equal(open_state(out), state() + step)


def test_workers_do_not_wrap_either(out, client):
    with pytest.warns(UserWarning, match="unpacked"):
        write(state([1, 2, 3, 4, 400], **PACKING), out)
    assert open_state(out).t[4] == 400


def test_packing_is_kept_where_it_fits(out):
    write(state([-327.67, 327.67, np.nan, 1.234], **PACKING), out)
    back = open_state(out).t
    assert back.encoding["dtype"] == "int16"
    np.testing.assert_allclose(back, [-327.67, 327.67, np.nan, 1.23])


def test_scaled_integers_with_no_stored_type_are_not_packed(out):
    ds = state().astype(int)
    ds.t.encoding = {"scale_factor": 0.5}
    write(ds, out)
    np.testing.assert_array_equal(open_state(out).t, range(12))


@pytest.mark.parametrize("lazy", [True, False])
@pytest.mark.parametrize(
    ("value", "encoding"),
    [
        (327.68, PACKING),
        (-327.68, PACKING),  # it would come back as missing
        (np.inf, PACKING),
        (np.nan, {"dtype": "int16", "scale_factor": 0.5}),
        (-1, {"dtype": "int8", "_Unsigned": "true", "scale_factor": 0.5, "_FillValue": -1}),
        (0.4, {"dtype": "int16", "_FillValue": -1}),
    ],
)
def test_what_does_not_fit_is_written_unpacked(out, value, encoding, lazy):
    ds = state([1, value], **encoding)
    with pytest.warns(UserWarning, match="'t' has the value .* unpacked"):
        write(ds if lazy else ds.compute(), out)
    np.testing.assert_array_equal(open_state(out).t, [1, value])
    assert ds.t.encoding == encoding


@pytest.mark.filterwarnings("ignore:Consolidated")
def test_stale_encoding_irregular_chunks_and_foreign_attributes(out, tmp_path):
    state().assign_attrs(run={"id": 1}, final=True).to_zarr(tmp_path / "in.zarr", zarr_format=2)
    ds = open_state(tmp_path / "in.zarr").isel(x=slice(1, None)).chunk(x=(2, 6, 3))
    write(ds.assign(label=("x", np.array(list("abcdefghijk"), object))).chunk(x=(2, 6, 3)), out)
    back = open_state(out)
    xr.testing.assert_equal(back.t, ds.t)
    assert back.label[2] == "c"
    assert back.attrs["run"] in ({"id": 1}, '{"id": 1}')


@pytest.mark.slow
def test_streams(out):
    alive, peak = weakref.WeakValueDictionary(), []

    def make(block_id):
        alive[block_id] = block = np.zeros(10)
        peak.append(len(alive))
        return block

    values = da.map_blocks(make, chunks=((10,) * 40,), meta=np.empty(0))
    with dask.config.set(num_workers=2):
        write(xr.Dataset({"t": ("x", values)}), out)
    assert len(peak) == 40
    assert max(peak) < 8
