"""What every kind of write promises: whole or not at all, after a kill, on a full disk and beside another writer."""

import errno
import os
import pickle
import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.io.storage import claims
from mammoth_dask.io.storage.locations import Remote
from tests.conftest import ROOT
from tests.servers import KEY, SECRET, bucket, memory, s3, s3_options  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated")
KINDS = ["netcdf", "zarr", "members", "new members", "cycle"]


def state(value=0.0, size=2):
    return xr.Dataset({name: (("member", "x"), np.full((3, size), value)) for name in "tu"})


def add_one(ds, observations=None):
    return ds + 1


def add_noise(ds, observations=None):
    """Return what no codec can compress."""
    return ds + np.random.default_rng(0).random(ds.t.shape)


class Job:
    """One kind of write, in a folder or at a URL. It adds 1 to a state of zeros, in place where it can."""

    def __init__(self, kind, folder, options=None, size=2, change=add_one):
        self.size = size
        self.change = change
        self.kind = kind
        self.folder = folder
        self.options = {"storage_options": options}
        self.path = f"{folder}/" + {"netcdf": "a.nc", "zarr": "a.zarr", "cycle": "a.zarr"}.get(kind, "mem*.nc")

    def prepare(self):
        first = state(size=self.size)
        if "members" in self.kind:
            for number in range(3):
                md.io.write(first.isel(member=number), f"{self.folder}/mem{number + 1}.nc", **self.options)
        elif self.kind == "cycle":
            self.cycles(1)
        else:
            md.io.write(first, self.path, **self.options)

    def cycles(self, count):
        list(md.cycle(state(-1.0, self.size), [{"value": [1]}] * count, self.change, store=self.path, **self.options))

    def run(self):
        if self.kind == "cycle":
            return self.cycles(2)
        ds = self.change(md.open_state(self.path, **self.options))
        if "members" not in self.kind:
            return md.io.write(ds, self.path, overwrite=True, **self.options)
        name = "new" if self.kind == "new members" else "mem"
        paths = f"{self.folder}/{name}{{member}}.nc"
        return md.io.write_members(ds, self.path, paths, overwrite=name == "mem", **self.options)

    def found(self):
        """Return 0 if what opens is wholly old, and 1 if it is wholly new."""
        try:
            ds = md.open_state(f"{self.folder}/new*.nc" if self.kind == "new members" else self.path, **self.options)
        except FileNotFoundError:
            assert self.kind == "new members"
            return 0
        ds = ds.isel(cycle=-1, missing_dims="ignore")
        (value,) = np.unique([ds.t.values, ds.u.values])
        assert ds.sizes["member"] == 3
        return value


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


KILLED_AT_EACH_STEP = """
import gc, os, shutil, signal, sys, warnings
import dask
from tests.io.test_publishing import Job

warnings.simplefilter("ignore")
dask.config.set(scheduler="sync")
kind, folder = sys.argv[1:]
os.mkdir(f"{folder}/0")
Job(kind, f"{folder}/0").prepare()
Job(kind, shutil.copytree(f"{folder}/0", f"{folder}/warm")).run()  # so that no child has to import anything
gc.collect()

def mortal(event, arguments):
    global left
    if event in ("os.rename", "os.link", "os.remove") and (left := left - 1) == 0:
        os.kill(os.getpid(), signal.SIGKILL)

for step in range(1, 199):
    shutil.copytree(f"{folder}/0", f"{folder}/{step}")
    if (child := os.fork()) == 0:
        left = step
        sys.addaudithook(mortal)
        Job(kind, f"{folder}/{step}").run()
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    if status != signal.SIGKILL:
        print(step)
        sys.exit(status != 0)
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_kill_at_each_rename_link_and_deletion_on_a_disk(tmp_path, kind):
    command = [sys.executable, "-c", KILLED_AT_EACH_STEP, kind, tmp_path]
    steps = int(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    seen = []
    for step in range(1, steps + 1):
        folder = tmp_path / str(step)
        if step % 2:  # the journal must not depend on where the files are, or on their dates
            folder = Path(shutil.copytree(folder, tmp_path / f"copy{step}", copy_function=shutil.copy))
        job = Job(kind, folder)
        seen.append(job.found())
        if seen[-1] == 0:
            job.run()
            assert job.found() == 1
            assert not list(folder.glob(".*"))
    assert seen == sorted(seen) and seen[0] == 0 and seen[-1] == 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_kill_at_each_request_to_a_bucket(bucket, monkeypatch, kind):
    class Killed(BaseException):
        pass

    def mortal(remote, action, verb="read"):
        nonlocal left
        # The S3 server is slow, so the requests for drafts and locks are left to the bucket in memory.
        is_skipped = bucket.options and re.search(r"\.partial(?!/journal|/old)|\.lock", str(remote))
        if verb in ("write", "delete") and not is_skipped:
            left -= 1
        if left < 0:
            raise Killed
        return request(remote, action, verb)

    monkeypatch.setattr(claims, "LEASE", 0.02)
    monkeypatch.setattr(claims.Lease, "_keep", lambda lease: None)
    request = Remote.request
    Job(kind, f"{bucket.url}/first", bucket.options).prepare()
    first = bucket.objects()
    seen = []
    for step in range(99):
        bucket.fs.pipe({f"{bucket.url}/{step}/{key.removeprefix('first/')}": data for key, data in first.items()})
        job = Job(kind, f"{bucket.url}/{step}", bucket.options)
        left = step
        with monkeypatch.context() as patch:
            patch.setattr(Remote, "request", mortal)
            try:
                job.run()
                break
            except Killed:
                pass
        seen.append(job.found())
        if seen[-1] == 0:
            job.run()
            assert job.found() == 1
    assert seen == sorted(seen) and seen[0] == 0 and job.found() == 1 and step < 98


def interrupt(job, monkeypatch, name):
    """Leave what a kill leaves just before the file `name` is replaced."""
    replace = os.replace

    def copying(source, target):
        if Path(target).name == name and not os.path.exists(killed):
            shutil.copytree(job.folder, killed)
        replace(source, target)

    killed = f"{job.folder}-killed"
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copying)
        job.run()
    return Job(job.kind, Path(killed))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "job").mkdir()
    return tmp_path / "job"


def test_any_one_member_undoes_them_all_but_not_a_file_that_was_made_since(folder, monkeypatch):
    job = Job("members", folder)
    job.prepare()
    killed = interrupt(job, monkeypatch, "mem3.nc").folder
    assert [xr.load_dataset(killed / f"mem{number}.nc").t[0] for number in (1, 2, 3)] == [1, 1, 0]
    state(7.0).isel(member=0).to_netcdf(killed / "mem2.nc")
    md.open_state(killed / "mem3.nc")
    assert [xr.load_dataset(killed / f"mem{number}.nc").t[0] for number in (1, 2, 3)] == [0, 7, 0]


def test_a_pattern_finds_a_store_that_a_kill_left_without_its_name(folder, monkeypatch):
    job = Job("zarr", folder)
    for name in ("a", "b", "c"):
        md.io.write(state().isel(member=0), folder / f"{name}.zarr")
    killed = interrupt(job, monkeypatch, "a.zarr").folder
    assert not (killed / "a.zarr").exists()
    assert md.open_state(killed / "*.zarr").t.values.tolist() == [[0, 0]] * 3


FULL_DISK = """
import gc, os, shutil, sys, warnings
from tests.io.test_publishing import KINDS, Job, add_noise, contents

warnings.simplefilter("ignore")
for kind in KINDS:
    for room in (0, 12_000, 300_000):
        os.mkdir(folder := f"{sys.argv[1]}/job")
        job = Job(kind, folder, size=20_000, change=add_noise)
        job.prepare()
        before = contents(folder)
        gc.collect()  # deleted files that are still open would give room later
        with open(f"{sys.argv[1]}/ballast", "wb") as file:
            file.write(bytes(shutil.disk_usage(folder).free - room))
        try:
            job.run()
        except OSError as error:
            assert "the disk is full" in str(error), (kind, room, error)
        else:
            raise AssertionError((kind, room))
        assert contents(folder) == before, (kind, room)
        os.remove(file.name)
        job.run()
        shutil.rmtree(folder)
"""


@pytest.mark.slow
def test_a_disk_that_really_is_full(tmp_path):
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=8m none "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"]).returncode:
        pytest.skip("needs a file system of its own")
    subprocess.run([*mount, sys.executable, "-c", FULL_DISK, tmp_path], cwd=ROOT, check=True)


@pytest.mark.parametrize("kind", KINDS)
def test_a_quota_that_shows_only_at_the_flush(folder, monkeypatch, kind):
    def refuse(descriptor):
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    job = Job(kind, folder)
    job.prepare()
    before = contents(folder)
    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(OSError, match="the disk is full.*quota"):
        job.run()
    assert contents(folder) == before


@pytest.mark.parametrize("kind", KINDS)
def test_permissions_and_links_stay(folder, tmp_path, kind):
    Job(kind, folder).prepare()
    (tmp_path / "links").mkdir()
    for path in folder.iterdir():
        (tmp_path / "links" / path.name).symlink_to(path)
    for path in folder.rglob("*"):
        path.chmod(0o750 if path.is_dir() else 0o640)

    job = Job(kind, tmp_path / "links")
    job.run()
    assert job.found() == 1
    assert all(path.is_symlink() or path.name.startswith("new") for path in job.folder.iterdir())
    for path in [*folder.rglob("*"), *job.folder.glob("new*")]:
        assert path.stat().st_mode & 0o777 == (0o750 if path.is_dir() else 0o640), path


@pytest.mark.parametrize("name", ["mem1.nc", "mem3.nc"])
def test_a_second_writer_of_any_member_is_refused_but_a_reader_is_not(folder, name):
    def rival(block):
        with pytest.raises(FileExistsError, match="in use by another run"):
            md.io.write(state(), folder / name, overwrite=True)
        return block + 1 + md.open_state(folder / name, chunks=None).t.values

    def change(ds):
        ds = ds.chunk(member=-1)
        return (ds + 1).assign(t=ds.t.copy(data=ds.t.data.map_blocks(rival, meta=ds.t.data._meta)))

    job = Job("members", folder, change=change)
    job.prepare()
    job.run()
    assert job.found() == 1


@pytest.mark.parametrize("code", [None, errno.ENOSYS, errno.ENOLCK])
def test_a_running_cycle_is_not_overwritten_even_where_there_are_no_locks(folder, monkeypatch, code):
    def refuse(*arguments):
        raise OSError(code, os.strerror(code))

    if code:
        monkeypatch.setattr("fcntl.lockf", refuse)
        monkeypatch.setattr(claims, "LEASE", 4.0)
    running = md.cycle(state(), [{"value": [1]}] * 2, add_one, store=folder / "a.zarr")
    next(running)
    with monkeypatch.context() as patch, pytest.raises(FileExistsError, match="in use by another run"):
        if code:  # as in another process, which only the lease keeps out
            patch.setattr("mammoth_dask.io.storage.locks._held", {})
        md.io.write(state(), folder / "a.zarr", overwrite=True)
    assert len(list(running)) == 1
    assert [path.name for path in folder.iterdir()] == ["a.zarr"]


@pytest.mark.parametrize("kind", ["netcdf", "zarr", "members"])
def test_a_lazy_result_never_reads_what_replaced_its_input(folder, kind):
    job = Job(kind, folder)
    job.prepare()
    here = md.open_state(job.path) + 1
    sent = pickle.dumps(here)
    job.run()
    job.run()  # which may give the first file's inode to the third
    with pytest.raises(ValueError, match="has changed since it was opened"):
        pickle.loads(sent).load()
    if kind != "zarr":  # the files are still open, until xarray needs room for others
        assert (here.t.values == 1).all()
        with xr.set_options(file_cache_maxsize=1):
            job.found()
    with pytest.raises(ValueError, match="has changed since it was opened"):
        here.load()


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_lazy_state_outlives_new_cycles_but_not_two_writes(folder, memory, is_remote):
    job = Job("cycle", memory.url if is_remote else folder)
    job.prepare()
    early = md.open_state(job.path)
    job.run()
    assert (early.t.values == 0).all()

    md.io.write(state(), job.path, overwrite=True)
    opened = md.open_state(job.path)
    for value in (1.0, 2.0):  # at a URL, the second has the metadata and the keys that `opened` knows
        md.io.write(state(value), job.path, overwrite=True)
    with pytest.raises(ValueError, match="has changed since it was opened"):
        opened.load()


def tree():
    ice = xr.Dataset({"h": ("x", [1.0, np.nan]), "name": ("n", ["a", "é"])}, attrs={"day": 3})
    ice.h.encoding = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}
    return xr.DataTree.from_dict({"/": state(), "/ice": ice, "/ice/snow": xr.Dataset({"t": ("y", [5])})})


@pytest.mark.filterwarnings("ignore:.*Zarr V3")
@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize(("name", "group"), [("a.nc", None), ("a.nc", "ice"), ("a.zarr", None)])
def test_writing_in_place_keeps_the_other_groups(folder, memory, name, group, is_remote):
    local = folder / name
    tree().to_netcdf(local) if name == "a.nc" else tree().to_zarr(local)
    path = f"{memory.url}/{name}" if is_remote else local
    if is_remote:
        memory.fs.put(str(local), path, recursive=True)
    ds = md.open_state(path, group=group)
    changed = "h" if group else "t"
    md.io.write(ds.assign({changed: ds[changed] + 1}), path, overwrite=True)
    if is_remote:
        memory.fs.get(path, str(local := folder / f"back-{name}"), recursive=True)

    expected = tree()
    expected[group or "/"][changed] = expected[group or "/"][changed] + 1
    with xr.open_datatree(local) as found:
        xr.testing.assert_identical(found.load(), expected)


def test_groups_that_cannot_be_kept_are_refused_but_an_unrelated_file_is_replaced(folder):
    groups = {"/a": state().t.to_dataset(), "/b": state().u.to_dataset()}
    xr.DataTree.from_dict(groups).to_netcdf(folder / "a.nc")
    before = contents(folder)
    with pytest.raises(ValueError, match="groups that a write in its place would lose"):
        md.io.write(md.open_state(folder / "a.nc") + 1, folder / "a.nc", overwrite=True)
    assert contents(folder) == before
    md.io.write(xr.Dataset({"other": 1}), folder / "a.nc", overwrite=True)
    with netCDF4.Dataset(folder / "a.nc") as file:
        assert not file.groups


def refusal(code, status):
    import werkzeug

    return werkzeug.Response(f"<Error><Code>{code}</Code></Error>", status)


def like_ceph(s3, request, respond):
    is_quoted = request["REQUEST_METHOD"] == "PUT" and request.get("HTTP_IF_MATCH", "").startswith('"')
    return (refusal("PreconditionFailed", 412) if is_quoted else s3)(request, respond)


def losing_replies(answered, s3, request, respond):
    """Carry out the first conditional write of each object, but report a failure."""
    path = request["PATH_INFO"]
    if request["REQUEST_METHOD"] != "PUT" or "HTTP_IF_NONE_MATCH" not in request or path in answered:
        return s3(request, respond)
    answered.add(path)
    s3(request, lambda *_: None)
    return refusal("InternalError", 500)(request, respond)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["netcdf", "zarr", "cycle"])
@pytest.mark.parametrize("quirk", [like_ceph, partial(losing_replies, set())], ids=["ceph", "lost replies"])
def test_servers_as_they_really_are(s3, quirk, kind):
    import werkzeug.serving
    from moto.server import DomainDispatcherApplication, create_backend_app

    app = partial(quirk, DomainDispatcherApplication(create_backend_app))
    server = werkzeug.serving.make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        job = Job(kind, s3.url, {"key": KEY, "secret": SECRET, "endpoint_url": f"http://127.0.0.1:{server.port}"})
        job.prepare()
        job.run()
        assert job.found() == 1
    finally:
        server.shutdown()


@pytest.mark.parametrize("kind", ["netcdf", "zarr", "members"])
def test_an_analysis_of_what_xarray_opened_does_not_read_its_own_output_either(folder, kind):
    job = Job(kind, folder)
    job.prepare()
    if kind == "members":
        ds = xr.open_mfdataset(job.path, combine="nested", concat_dim="member", data_vars="all")
    else:
        ds = xr.open_dataset(job.path, chunks={})
    spread = xr.DataArray([-1.0, 0, 1], dims="member")
    rows = {"x": [0], "value": [1.0], "error": 1.0, "variable": "u"}
    analysis = md.letkf(ds.assign(u=ds.u + spread), rows, radius=9)
    if kind == "members":
        md.io.write_members(analysis, job.path, folder / "mem{member}.nc", overwrite=True)
    else:
        md.io.write(analysis, job.path, overwrite=True)
    assert np.allclose(md.open_state(job.path).u[:, 0].mean(), 0.5)
    ds.close()
    with pytest.raises(ValueError, match="has changed since it was opened"):
        analysis.t.load()
