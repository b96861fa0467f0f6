"""Blocks that read their own windows of the members' files, and write their own windows of the restart files."""

import threading

import netCDF4
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from xarray.backends.netCDF4_ import NetCDF4ArrayWrapper

import mammoth_dask as md
from mammoth_dask.dask_tools.windows import windows_of
from mammoth_dask.io.formats.deflate import Deflate
from mammoth_dask.io.states import adopting
from mammoth_dask.io.states.arrays import FileArray
from mammoth_dask.io.storage import flushing
from mammoth_dask.io.storage.extents import Extents
from mammoth_dask.io.writing import netcdf_writer
from tests.runtime.conftest import LOCAL

SHAPE = (1, 3, 12, 70)
DIMS = ("time", "level", "y", "x")
LAYOUTS = {
    "classic": ("NETCDF3_64BIT_OFFSET", True, {}),
    "contiguous": ("NETCDF4", False, {}),
    "chunked": ("NETCDF4", True, {"chunksizes": (1, 2, 5, 70)}),
    "deflated": ("NETCDF4", True, {"chunksizes": (1, 1, 12, 70), "compression": "zlib"}),
    "deflated with edges": ("NETCDF4", True, {"chunksizes": (2, 2, 5, 64), "compression": "zlib", "shuffle": False}),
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
    assert not any("rechunk" in name for name in analysis.t.data.dask.layers)
    if "deflated" not in layout:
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
        md.io.write(analysis, tmp_path / "whole.nc")
        md.io.write_members(analysis, pattern, tmp_path / "mem{member}.nc", overwrite=True)
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "whole.nc")[["t", "u"]], expected[["t", "u"]])
    xr.testing.assert_equal(md.open_state(pattern)[["t", "u", "sst"]].compute(), expected[["t", "u", "sst"]])


def test_a_compressed_array_that_xarray_opened_is_unpacked_once_and_joined_into_one_piece(tmp_path, monkeypatch):
    unpacked = []
    slabs = adopting._Adopted.slabs
    monkeypatch.setattr(adopting._Adopted, "slabs", lambda array: unpacked.append(array.key) or slabs(array))
    pattern = str(write_members(tmp_path, "deflated"))
    ds = xr.open_mfdataset(pattern, combine="nested", concat_dim="member", data_vars="all")
    for _ in range(2):
        analysed(ds.isel(time=0)).compute()
    assert len(unpacked) == len(set(unpacked)) == 3 * 3
    assert ds.t.data.npartitions == 9 and len(windows_of(ds.t.variable).pieces) == 3


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_netcdf_file_is_written_by_windows_as_xarray_would_write_it(tmp_path, monkeypatch, layout):
    analysis = analysed(md.open_state(write_members(tmp_path, layout)))
    analysis["is_warm"] = analysis.t > 0
    analysis["rounded"] = analysis.sst.copy()
    analysis.rounded.encoding = {"least_significant_digit": 1}
    analysis.encoding["unlimited_dims"] = {"time"} if LAYOUTS[layout][1] else ()
    md.io.write(analysis.compute(), tmp_path / "expected.nc")

    through_library = set()
    write = NetCDF4ArrayWrapper.__setitem__

    def noted(array, key, values):
        through_library.add(array.variable_name)
        write(array, key, values)

    monkeypatch.setattr(NetCDF4ArrayWrapper, "__setitem__", noted)
    md.io.write(analysis, tmp_path / "new.nc")
    compressed = {"t", "packed", "u", "kept"} if "deflated" in layout else set()
    assert through_library == {"member", "rounded", *compressed}
    new, expected = (xr.load_dataset(tmp_path / name, decode_cf=False) for name in ("new.nc", "expected.nc"))
    xr.testing.assert_identical(new, expected)
    with netCDF4.Dataset(tmp_path / "new.nc") as file:
        assert file["t"][:].mask[..., -1].all()


@pytest.mark.parametrize("rows", [(7, 7, 7, 3), (6, 9, 9), (24,)])
def test_no_compressed_chunk_of_a_large_result_is_cut_by_a_block(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(netcdf_writer, "_CACHE_BYTES", 0)
    ds = xr.Dataset({"t": (("level", "y", "x"), np.random.default_rng(0).normal(size=(3, 24, 50)))}).chunk(y=rows)
    ds.t.encoding = {"zlib": True, "chunksizes": (1, 24, 50)}
    md.io.write(ds, tmp_path / "new.nc")
    new = xr.load_dataset(tmp_path / "new.nc")
    assert new.equals(ds) and new.t.encoding["zlib"]
    assert not (np.cumsum(rows)[:-1] % new.t.encoding["chunksizes"][1]).any()
    assert len(rows) > 1 or new.t.encoding["chunksizes"] == (1, 24, 50)


def test_many_runs_that_meet_the_end_of_a_file_or_a_closed_one_raise(tmp_path):
    (tmp_path / "a").write_bytes(bytes(4 * 30 * 8))
    extents = Extents.contiguous((40, 8), np.dtype("f4"), 0)
    box = (slice(0, 40), slice(2, 5))
    with open(tmp_path / "a", "rb") as file:
        with pytest.raises(OSError, match="ends before"):
            extents.read(file.fileno(), box)
        with pytest.raises(OSError, match="Bad file descriptor"):
            extents.write(file.fileno(), box, np.zeros((40, 3), "f4"))


def test_drafts_are_flushed_as_they_fill_and_a_lost_write_is_not_forgotten(tmp_path, monkeypatch):
    has_flushed = threading.Event()

    def failing(draft):
        has_flushed.set()
        raise OSError("lost")

    monkeypatch.setattr(flushing, "flush", failing)
    monkeypatch.setattr(flushing, "_FEWEST_BYTES", 1)
    shares = iter([0.0])
    monkeypatch.setattr(flushing._Flusher, "_filled", lambda _: next(shares, 0.5))
    (tmp_path / "draft").write_bytes(b"half")
    with pytest.raises(OSError, match="lost"), flushing.flushing_behind([tmp_path / "draft"]):
        assert has_flushed.wait(60)


@pytest.mark.parametrize("endian", ["little", "big"])
def test_deflated_chunks_are_read_and_written_as_the_library_does_and_unpacked_twice(tmp_path, monkeypatch, endian):
    values = np.random.default_rng(0).normal(size=(2, 3, 12, 70))
    values[..., :3] = np.nan
    for member, own in enumerate(values):
        with netCDF4.Dataset(tmp_path / f"mem{member}.nc", "w") as file:
            for dim, size in zip(DIMS[1:], own.shape):
                file.createDimension(dim, size)
            dtype = np.dtype("f8").newbyteorder(endian)
            storage = {"compression": "zlib", "chunksizes": (1, 7, 70), "endian": endian}
            file.createVariable("t", dtype, DIMS[1:], fill_value=-999, **storage)[:] = np.ma.masked_invalid(own)

    unpacked = []
    unpack = Deflate.unpack_into
    monkeypatch.setattr(Deflate, "unpack_into", lambda *arguments: unpacked.append(1) or unpack(*arguments))
    ds = md.open_state(tmp_path / "mem*.nc", chunks={"y": 4})
    md.io.write_members(ds + 1, tmp_path / "mem*.nc", tmp_path / "new{member}.nc")
    assert len(unpacked) == 2 * 12
    np.testing.assert_array_equal(xr.load_dataset(tmp_path / "new2.nc").t, values[1] + 1)


@pytest.mark.slow
def test_what_xarray_opened_is_unpacked_by_workers_in_other_processes(tmp_path):
    pattern = write_members(tmp_path, "deflated")
    expected = analysed(md.open_state(pattern, chunks=None).load()).compute()[["t", "u", "sst"]]
    with LocalCluster(n_workers=2, processes=True, **LOCAL) as cluster, Client(cluster):
        analysis = analysed(xr.open_mfdataset(str(pattern), combine="nested", concat_dim="member", data_vars="all"))
        assert not any("rechunk" in name for name in analysis.t.data.dask.layers)
        md.io.write(analysis, tmp_path / "whole.nc")
        md.io.write_members(analysis, pattern, tmp_path / "mem{member}.nc", overwrite=True)
    for written in (md.open_state(pattern), xr.load_dataset(tmp_path / "whole.nc")):
        for name, values in expected.items():
            np.testing.assert_array_equal(written[name], values)
