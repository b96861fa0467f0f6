"""Reading and writing at URLs: on an S3 server, in memory, and from a web server."""

import logging
import pickle
import traceback

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import mammoth_dask as md
from mammoth_dask.cli import main
from mammoth_dask.io.storage import claims, copies, credentials
from mammoth_dask.io.storage.locations import Remote
from tests.servers import KEY, SECRET, bucket, memory, s3, s3_options, web  # noqa: F401

# ruff: noqa: F811


def state(shift=0.0):
    t = xr.DataArray(np.arange(12.0).reshape(2, 6) + shift, dims=("y", "x"), attrs={"units": "K"})
    coords = {"x": np.arange(6.0), "y": [0.0, 1.0], "time": np.datetime64("2020-01-01", "ns")}
    return xr.Dataset({"t": t, "count": shift}, coords)


def opened(bucket, name, **keywords):
    """By xarray alone."""
    return xr.open_zarr(f"{bucket.url}/{name}", storage_options=bucket.options or None, **keywords).load()


@pytest.fixture(autouse=True)
def _short_lease(monkeypatch):
    monkeypatch.setattr(claims, "LEASE", 1.0)


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_a_result_comes_back_and_is_replaced_only_on_request(bucket, name):
    url, options = f"{bucket.url}/{name}", {"storage_options": bucket.options}
    md.io.write(state().chunk(x=4), url, **options)
    with pytest.raises(FileExistsError, match=f"{url} already exists"):
        md.io.write(state(), url, **options)
    for shift in (1, 2):  # from itself, so the old values must last until the end
        ds = md.open_state(url, chunks={"x": 3}, **options)
        md.io.write(
            ds.assign(t=(ds.t + 1).assign_attrs(units="K"), count=ds["count"] + 1), url, overwrite=True, **options
        )
        xr.testing.assert_identical(md.open_state(url, **options).load(), state(shift))
        for consolidated in (True, False) if name == "a.zarr" else ():
            xr.testing.assert_identical(opened(bucket, name, consolidated=consolidated), state(shift))
    assert len(bucket.objects()) == (1 if name == "a.nc" else 1 + 5 + 6)  # the root, 5 arrays and their 6 chunks


@pytest.mark.slow
def test_an_overwrite_that_stops_at_any_request_leaves_the_old_store_or_the_new(memory, monkeypatch):
    class Killed(BaseException):
        pass

    url, request, left, seen = f"{memory.url}/a.zarr", Remote.request, [0], set()
    monkeypatch.setattr(claims, "LEASE", 0.05)
    monkeypatch.setattr(claims.Claim, "_keep", lambda claim: None)

    def mortal(remote, action, verb="read"):
        left[0] -= verb in ("write", "delete")
        if left[0] < 0:
            raise Killed
        return request(remote, action, verb)

    for step in range(99):
        md.io.write(state(), url, overwrite=True)  # which also takes over from the writer that was killed
        left[0] = step
        with monkeypatch.context() as patch:
            patch.setattr(Remote, "request", mortal)
            try:
                md.io.write(state(1).chunk(x=3), url, overwrite=True)
                break
            except Killed:
                pass
        found = opened(memory, "a.zarr")
        xr.testing.assert_identical(found, state(float(found["count"])))
        seen.add(float(found["count"]))
    assert seen == {0, 1} and step < 98


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_a_failed_result_leaves_nothing(s3, name):
    def fail(block, block_id=None):
        return 1 // 0 if block_id == (0, 2) else block

    ds = state().chunk(x=2)
    ds["t"].data = da.map_blocks(fail, ds.t.data, meta=ds.t.data._meta)
    with pytest.raises(ZeroDivisionError):
        md.io.write(ds, f"{s3.url}/{name}", storage_options=s3.options)
    assert not s3.objects()


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_of_two_writers_one_is_refused(s3, name, monkeypatch):
    url, refused = f"{s3.url}/{name}", []

    def rival():
        monkeypatch.undo()
        try:
            md.io.write(state(1), url, storage_options=s3.options)
        except FileExistsError:
            refused.append("rival")

    kind, step = (Remote, "upload") if name == "a.nc" else (claims.Claim, "commit")
    last_step = getattr(kind, step)
    monkeypatch.setattr(kind, step, lambda *arguments: rival() or last_step(*arguments))
    try:
        md.io.write(state(), url, storage_options=s3.options)
    except FileExistsError:
        refused.append("first")
    (loser,) = refused
    xr.testing.assert_identical(md.open_state(url, storage_options=s3.options).load(), state(float(loser == "first")))


def test_other_objects_are_never_replaced_but_a_store_of_zarr_2_is(s3):
    s3.fs.pipe_file(f"{s3.url}/mine.zarr/notes.txt", b"keep")
    with pytest.raises(IsADirectoryError, match="never replaced"):
        md.io.write(state(), f"{s3.url}/mine.zarr", overwrite=True, storage_options=s3.options)
    assert s3.objects() == {"mine.zarr/notes.txt": b"keep"}
    state().to_zarr(url := f"{s3.url}/old.zarr", zarr_format=2, storage_options=s3.options)
    md.io.write(md.open_state(url, storage_options=s3.options) * 2, url, overwrite=True, storage_options=s3.options)
    np.testing.assert_array_equal(opened(s3, "old.zarr").t, state().t * 2)
    assert not [key for key in s3.objects() if "/.z" in key]


def test_values_that_outgrow_their_packing_are_written_unpacked(memory):
    ds = state(1e6).chunk(x=3)
    ds.t.encoding = {"dtype": "int16", "scale_factor": 0.1, "_FillValue": -1}
    with pytest.warns(UserWarning, match="unpacked"):
        md.io.write(ds, f"{memory.url}/a.zarr")
    xr.testing.assert_identical(opened(memory, "a.zarr"), state(1e6))


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_a_lazy_state_whose_source_was_replaced_is_refused(memory, name):
    md.io.write(state(), url := f"{memory.url}/{name}")
    ds = md.open_state(url)
    md.io.write(state(1), url, overwrite=True)
    copies._copies.clear()  # as on a worker that has not read it yet
    with pytest.raises(ValueError, match=f"{url}: has changed since it was opened"):
        ds.load()


@pytest.mark.slow
def test_members_from_a_pattern_and_back_through_a_cluster(s3, client, tmp_path):
    options = {"storage_options": s3.options}
    for number in (1, 2, 10):
        state(number).to_netcdf(tmp_path / f"mem{number}.nc")
        s3.fs.put_file(tmp_path / f"mem{number}.nc", f"{s3.url}/in/mem{number}.nc")
    ds = md.open_state(f"{s3.url}/in/mem*.nc", **options)
    xr.testing.assert_identical(ds.compute(), md.open_state(f"file://{tmp_path}/mem*.nc").compute())
    for folder, templates in (("a", f"{s3.url}/in/mem?*.nc"), ("b", tmp_path / "mem*.nc")):
        md.io.write_members(ds[["t"]] + 1, templates, f"{s3.url}/{folder}/{{member}}.nc", **options)
        written = md.open_state([f"{s3.url}/{folder}/{number}.nc" for number in (1, 2, 3)], **options)
        np.testing.assert_array_equal(written.t[:, 0, 0], [2, 3, 11])
    md.io.write(ds, f"{s3.url}/all.nc", **options)
    xr.testing.assert_identical(md.open_state(f"{s3.url}/all.nc", **options).compute(), ds.compute())
    assert len(s3.objects()) == 10


def test_workers_in_other_processes_are_not_given_an_empty_memory(memory, client):
    md.io.write(state(), f"{memory.url}/a.zarr")
    with pytest.raises(ValueError, match="cannot see"):
        md.open_state(f"{memory.url}/a.zarr").load()
    with pytest.raises(OSError, match="cannot see"):
        md.io.write(state().chunk(x=3), f"{memory.url}/b.zarr")


def test_members_that_cannot_all_be_published_are_put_back(memory, tmp_path, monkeypatch):
    for number in (1, 2):
        md.io.write(state(number), f"{memory.url}/mem{number}.nc")
    before, copy_to = memory.objects(), Remote.copy_to
    monkeypatch.setattr(
        Remote, "copy_to", lambda one, other: 1 // 0 if other.name == "mem2.nc" else copy_to(one, other)
    )
    ds = md.open_state(pattern := f"{memory.url}/mem*.nc")
    with pytest.raises(ZeroDivisionError):
        md.io.write_members(ds + 1, pattern, f"{memory.url}/mem{{member}}.nc", overwrite=True)
    assert memory.objects() == before


def test_every_kind_of_source_reads_as_it_does_from_a_disk(s3, web, tmp_path, make_hdf4):
    table = pd.DataFrame({"lat": [1.0, 2.0], "lon": [3.0, 4.0], "t [K]": [280.0, 281.0]})
    table.to_csv(tmp_path / "a.csv", index=False)
    table.to_parquet(tmp_path / "a.parquet")
    table.to_parquet(tmp_path / "folder", partition_cols=["lat"])
    md.io.write(state(), tmp_path / "a.zarr")
    make_hdf4("a.hdf", t=(np.arange(6, dtype="int16").reshape(2, 3), ("y", "x"), {"scale_factor": 0.5}))
    s3.fs.put(f"{tmp_path}/", f"{s3.url}/", recursive=True)
    options = {"storage_options": {"s3": s3.options}}
    for root in (s3.url, f"http://{web}"):
        for name in ("a.csv", "a.parquet", "a.zarr"):
            remote, local = md.read_observations(f"{root}/{name}", **options), md.read_observations(tmp_path / name)
            pd.testing.assert_frame_equal(remote, local)
        for name in ("a.zarr", "a.hdf"):
            ds = pickle.loads(pickle.dumps(md.open_state(f"{root}/{name}", **options)))
            copies._copies.clear()
            xr.testing.assert_identical(ds.load(), md.open_state(tmp_path / name).load())
    lazy, local = md.read_observations(f"{s3.url}/folder/", **options), md.read_observations(tmp_path / "folder")
    pd.testing.assert_frame_equal(lazy.compute(), local.compute())
    assert options["storage_options"]["s3"].keys() == {"endpoint_url", "key", "secret"}


def test_messages_about_a_downloaded_file_name_its_url(memory):
    memory.fs.pipe({f"{memory.url}/a.csv": b"lat,lon,t\n1,2,3\n4,5\n6,7,8\n", f"{memory.url}/a.nc": b"CDF\x01\0"})
    with pytest.raises(ValueError, match=f"^{memory.url}/a.csv: .*line 3"):
        md.read_observations(f"{memory.url}/a.csv")
    with pytest.raises(ValueError, match=f"^{memory.url}/a.nc: (is|cannot)"):
        md.open_state(f"{memory.url}/a.nc")


def failure(action, url, **keywords):
    """The error, and the text of its whole chain, suppressed links included."""
    with pytest.raises(OSError) as caught:
        action(url, **keywords)
    texts, error = [], caught.value
    while error:
        texts += traceback.format_exception_only(error)
        error = error.__cause__ or error.__context__
    return caught.value, "".join(texts)


@pytest.mark.parametrize("action", [md.open_state, md.read_observations])
def test_a_missing_or_denied_object_is_named_without_credentials(action, s3, web, caplog):
    caplog.set_level(logging.DEBUG, "fsspec")
    caplog.set_level(logging.DEBUG, "botocore")
    denying = s3.options | {"endpoint_url": f"http://{web}", "token": "made-up-token"}
    for url, options, shown, kind in [
        (f"{s3.url}/a.nc", s3.options, f"{s3.url}/a.nc", FileNotFoundError),
        (f"{s3.url}/a.zarr", s3.options, f"{s3.url}/a.zarr", FileNotFoundError),
        ("s3://no-bucket/a.nc", s3.options, "s3://no-bucket/a.nc", FileNotFoundError),
        ("s3://denied/a.nc", denying, "s3://denied/a.nc", PermissionError),
        (f"s3://{KEY}:made-up/pass+word@bucket/a.nc", s3.options, "s3://bucket/a.nc", OSError),
        (f"http://me:made-up-password@{web}/a.nc", None, f"http://{web}/a.nc", FileNotFoundError),
        (f"http://{web}/denied.nc?sig=made-up%2Fsignature", None, f"http://{web}/denied.nc", PermissionError),
    ]:
        error, chain = failure(action, url, storage_options=options)
        assert isinstance(error, kind) and f"{shown}: " in str(error), error
        assert "made-up" not in chain
    assert "Authorization" in caplog.text and f"http://{web}/denied.nc" in caplog.text and "made-up" not in caplog.text


def test_an_output_that_cannot_be_written_is_refused_before_any_work(s3, web):
    for url, options, words in [
        ("s3://no-bucket/a.nc", s3.options, "the bucket does not exist"),
        ("s3://denied/a.zarr", s3.options | {"endpoint_url": f"http://{web}"}, "access is denied"),
        (f"http://{web}/a.nc", None, "a web server is only read"),
    ]:
        assert f"{url}: {words}" in str(failure(md.io.check_output, url, storage_options=options)[0])


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_a_state_shows_and_stores_no_credentials(web, tmp_path, name):
    md.io.write(state(), tmp_path / name)
    ds = md.open_state(f"http://me:made-up-password@{web}/{name}?token=made-up-token")
    encodings = [ds.encoding, *(variable.encoding for variable in ds.variables.values())]
    assert ds.encoding["source"] == f"http://{web}/{name}"
    assert "made-up" not in repr([ds, ds.attrs, encodings, dict(ds.__dask_graph__())])
    xr.testing.assert_identical(ds.load(), state())


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://bucket/mem?.nc", "s3://bucket/mem?.nc"),
        ("s3://bucket/me@home/a.nc", "s3://bucket/me@home/a.nc"),
        ("https://host:8080/a@b/c.nc", "https://host:8080/a@b/c.nc"),
        ("https://token@host/a.nc?a", "https://host/a.nc"),
        ("ftp://me:p@ss@host/a.nc", "ftp://host/a.nc"),
        ("az://container/a.nc?sig=abc/d", "az://container/a.nc"),
        ("zip://a.nc::https://me:pass@host/b.zip?sig=abc", "zip://a.nc::https://host/b.zip"),
    ],
)
def test_how_a_url_is_shown(url, shown):
    assert credentials.shown(url) == shown


@pytest.mark.slow
def test_the_command_takes_urls(s3):
    md.io.write(state().drop_vars(["time", "count"]), f"{s3.url}/in.zarr", storage_options=s3.options)
    job = 'members = "in.zarr"\nobservations = "obs/day*"\nstore = "run.zarr"\ndiagnostics = "seen"\n'
    job += '[method]\nname = "cressman"\nradius = 0.5\n'
    s3.fs.pipe({f"{s3.url}/obs/1.csv": b"x,y,value\n1,0,5\n", f"{s3.url}/job.toml": job.encode()})
    s3.fs.pipe_file(f"{s3.url}/obs/day1/a.parquet", pd.DataFrame({"x": [1], "y": [0], "value": [5.0]}).to_parquet())
    options = [
        "--storage-options",
        f"client_kwargs.endpoint_url={s3.options['endpoint_url']},key={KEY},secret={SECRET}",
    ]
    analyse = ["analyse", f"{s3.url}/in.zarr", f"{s3.url}/obs/1.csv", "--method=cressman", "--radius=0.5", "-o"]
    for arguments in ([*analyse, f"{s3.url}/out.zarr"], ["cycle", f"{s3.url}/job.toml"]):
        result = CliRunner().invoke(main, [*arguments, *options, "--quiet"])
        assert result.exit_code == 0 and s3.url in result.output, result.output
    assert opened(s3, "out.zarr").t[0, 1] == opened(s3, "run.zarr").t[0, 0, 1] == 5
    assert md.statistics(f"{s3.url}/seen", storage_options=s3.options).table("cycle").prior_bias[0] == -4
    assert not any(b"made-up" in content for content in s3.objects().values())
    result = CliRunner().invoke(main, [*analyse, "a.nc", "--storage-options", f"secret:{SECRET}"])
    assert result.exit_code == 2 and "--storage-options" in result.output and SECRET not in result.output
