"""Blocks that read their own windows of the members' files, and write their own windows of the restart files."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import mammoth_dask as md
from mammoth_dask.dask_tools.windows import windows_of
from mammoth_dask.io.states.arrays import FileArray
from mammoth_dask.io.storage.extents import Extents
from tests.runtime.conftest import LOCAL

SHAPE = (1, 3, 12, 70)
DIMS = ("time", "level", "y", "x")
LAYOUTS = {
    "classic": ("NETCDF3_64BIT_OFFSET", True, {}),
    "contiguous": ("NETCDF4", False, {}),
    "chunked": ("NETCDF4", True, {"chunksizes": (1, 2, 5, 70)}),
    "deflated": ("NETCDF4", True, {"chunksizes": (1, 1, 12, 70), "compression": "zlib"}),
}
ROWS = {"y": [1.0, 5.5, 10], "x": [3.0, 30, 60], "value": [1.0, -1, 2], "error": 0.5, "variable": "sst"}


def write_members(folder, layout):
    """Floats with land, packed integers, a field with a checksum, and one that is not updated."""
    file_format, has_records, storage = LAYOUTS[layout]
    rng = np.random.default_rng(0)
    for member in (1, 2, 3):
        with netCDF4.Dataset(folder / f"mem{member}.nc", "w", format=file_format) as file:
            for dim, size in zip(DIMS, SHAPE):
                file.createDimension(dim, None if has_records and dim == "time" else size)
            land = np.broadcast_to(np.arange(70) > 66, SHAPE)
            file.createVariable("t", "f4", DIMS, fill_value=-999, **storage)
            file.createVariable("packed", "i2", DIMS, **storage).scale_factor = 0.01
            file.createVariable("u", "f8", DIMS, **storage).checksum = "7FE0A"
            file.createVariable("kept", "f4", DIMS, **storage).checksum = "7FE0A"
            file.createVariable("sst", "f4", ("y", "x"))[:] = rng.normal(size=SHAPE[2:])
            for name in ("t", "packed", "u", "kept"):
                file[name][:] = np.ma.masked_array(rng.normal(size=SHAPE), land & (name == "t"))
    return folder / "mem*.nc"


def analysed(ds, method=md.letkf):
    return method(ds, ROWS, radius=4, update=["t", "packed", "u", "sst"], blocks={"y": 4})


@pytest.mark.parametrize("seed", range(20))
def test_any_box_of_any_chunks(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 6, rng.integers(1, 5)).tolist())
    chunk_shape = tuple(int(rng.choice([size, rng.integers(1, size + 2)])) for size in shape)
    values = rng.normal(size=shape).astype(">f4")
    padded = np.pad(values, [(0, -size % chunk) for size, chunk in zip(shape, chunk_shape)])
    corners = np.ndindex(*(size // chunk for size, chunk in zip(padded.shape, chunk_shape)))
    chunks = [padded[tuple(slice(i * n, i * n + n) for i, n in zip(corner, chunk_shape))] for corner in corners]
    (tmp_path / "a").write_bytes(b"head" + b"".join(chunk.astype(">f4").tobytes() for chunk in reversed(chunks)))
    extents = Extents(shape, values.dtype, chunk_shape, 4 + chunks[0].nbytes * np.arange(len(chunks))[::-1])

    box = tuple(slice(*sorted(rng.choice(size + 1, 2, replace=False).tolist())) for size in shape)
    with open(tmp_path / "a", "r+b") as file:
        np.testing.assert_array_equal(extents.read(file.fileno(), box), values[box])
        values[box] += 1
        extents.write(file.fileno(), box, values[box])
        np.testing.assert_array_equal(extents.read(file.fileno(), tuple(slice(0, size) for size in shape)), values)


@pytest.mark.parametrize("opener", ["open_state", "open_mfdataset"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_from_files_to_files_with_the_bits_of_the_analysis_in_memory(tmp_path, monkeypatch, layout, opener):
    pattern = write_members(tmp_path, layout)
    in_memory = analysed(md.open_state(pattern, chunks=None).load().isel(time=0)).compute()
    md.io.write_members(in_memory, pattern, tmp_path / "expected{member}.nc")

    if opener == "open_state":
        ds = md.open_state(pattern)
    else:
        ds = xr.open_mfdataset(str(pattern), combine="nested", concat_dim="member", data_vars="all")
    analysis = analysed(ds.isel(time=0))
    has_windows = opener == "open_state" or layout in ("classic", "contiguous")
    assert any("rechunk" in name for name in analysis.t.data.dask.layers) != has_windows
    if layout != "deflated":
        monkeypatch.setattr("mammoth_dask.io.writing.staging._save", None)
    md.io.write_members(analysis, pattern, tmp_path / "new{member}.nc")

    for member in (1, 2, 3):
        new = xr.load_dataset(tmp_path / f"new{member}.nc", decode_cf=False)
        xr.testing.assert_identical(new, xr.load_dataset(tmp_path / f"expected{member}.nc", decode_cf=False))
        assert "checksum" in new.kept.attrs and "checksum" not in new.u.attrs and (new.t[..., -1] == -999).all()
    assert not new.t.equals(xr.load_dataset(tmp_path / "mem3.nc", decode_cf=False).t)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_windows_that_have_not_changed_give_the_template_byte_for_byte(tmp_path, layout):
    pattern = write_members(tmp_path, layout)
    md.io.write_members(md.open_state(pattern, chunks={"y": 5}) * 1, pattern, tmp_path / "new{member}.nc")
    assert (tmp_path / "new2.nc").read_bytes() == (tmp_path / "mem2.nc").read_bytes()


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.roll(y=5),
        lambda t: t.roll(member=1),
        lambda t: t.isel(y=slice(None, None, -1)),
        lambda t: t.isel(member=[0, 0, 2]),
        lambda t: xr.concat([t.isel(level=[0]), t.isel(level=slice(0, 2))], "level"),
    ],
)
def test_pieces_of_the_files_in_another_order_are_read_and_written_as_such(tmp_path, change):
    pattern = write_members(tmp_path, "contiguous")
    changed = change(md.open_state(pattern).kept)
    expected = change(md.open_state(pattern, chunks=None).kept).values
    windows = windows_of(changed.variable)
    if windows:
        box = (slice(1, 3), slice(0, 1), slice(0, 3), slice(2, 9), slice(1, 70))
        np.testing.assert_array_equal(windows.read(box), expected[box])
    md.io.write_members(changed, pattern, tmp_path / "new{member}.nc")
    np.testing.assert_array_equal(md.open_state(tmp_path / "new*.nc").kept, expected)


def test_an_array_that_is_persisted_or_assigned_to_is_no_longer_read_from_its_files(tmp_path):
    u = md.open_state(write_members(tmp_path, "classic")).u
    assert windows_of(u.variable) and not windows_of(u.persist().variable)
    u.data[0] = 0
    assert not windows_of(u.variable)


def test_a_compressed_array_is_unpacked_once_for_all_blocks(tmp_path, monkeypatch):
    unpacked = []
    slabs = FileArray.slabs
    monkeypatch.setattr(FileArray, "slabs", lambda array: unpacked.append(array) or slabs(array))
    analysed(md.open_state(write_members(tmp_path, "deflated"))).compute()
    assert len(unpacked) == len(set(unpacked)) == 3 * 3


def test_the_plan_counts_no_chunk_of_a_file_and_only_the_observed_field_while_a_block_waits(tmp_path):
    ds = md.open_state(write_members(tmp_path, "classic"))
    plans = [md.plan(each, observations=ROWS, radius=4, blocks={"y": 1}, method=md.letkf) for each in (ds, ds * 1)]
    assert plans[0].memory < plans[1].memory / 2


@pytest.mark.slow
@pytest.mark.parametrize("method", [md.letkf, md.ensrf])
@pytest.mark.parametrize("layout", ["classic", "deflated"])
def test_on_a_cluster(tmp_path, layout, method):
    pattern = write_members(tmp_path, layout)
    expected = analysed(md.open_state(pattern, chunks=None).load(), method).compute()
    with LocalCluster(n_workers=2, processes=False, **LOCAL) as cluster, Client(cluster):
        analysis = analysed(md.open_state(pattern), method)
        md.io.write_members(analysis, pattern, tmp_path / "mem{member}.nc", overwrite=True)
    xr.testing.assert_equal(md.open_state(pattern)[["t", "u", "sst"]].compute(), expected[["t", "u", "sst"]])
