"""The command's whole path, with Lorenz-96 as another program."""

import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr
from click.testing import CliRunner

import mammoth_dask as md
from examples.lorenz96 import advance
from mammoth_dask.cli import main
from tests.runtime.scenes import wait_until
from tests.servers import memory  # noqa: F401

MODEL = """
import os, shutil, sys, time
import netCDF4, numpy as np

source, target, member, cycle, text = sys.argv[1:]
assert text == "$HOME; {other}"
if os.path.exists(f"fail-{member}-{cycle}"):
    sys.exit("the time step is too long")
if os.path.exists(f"hang-{member}-{cycle}"):
    os.rename(f"hang-{member}-{cycle}", "hanging")
    time.sleep(60)
with netCDF4.Dataset(shutil.copy(source, target), "r+") as file:
    x = np.array(file["u"][:])
    slope = lambda x: (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8
    a = slope(x); b = slope(x + 0.025 * a); c = slope(x + 0.025 * b)
    file["u"][:] = x + 0.05 / 6 * (a + 2 * b + 2 * c + slope(x + 0.05 * c))
"""
COMMAND = [sys.executable, "model.py", "{input}", "{output}", "{member}", "{cycle}", "$HOME; {other}"]
JOB = f"""
members = "mem*.nc"
observations = "obs*.csv"
store = "cycles.zarr"
diagnostics = "diagnostics"

[method]
name = "ensrf"
radius = 6
periodic = {{x = 12}}
inflation = {{sd = 0.5}}

[forecast]
command = {json.dumps(COMMAND)}
parallel = 2
"""


@pytest.fixture
def folder(tmp_path):
    rng, folder = np.random.default_rng(0), tmp_path / "my job"
    folder.mkdir()
    for number in (1, 2, 10):
        xr.Dataset({"u": ("x", rng.normal(size=12))}, {"x": np.arange(12.0)}).to_netcdf(folder / f"mem{number}.nc")
        rows = pd.DataFrame({"x": np.arange(0, 12, 2), "value": rng.normal(size=6).round(3), "error": 0.5})
        rows.to_csv(folder / f"obs{number}.csv", index=False)
    (folder / "model.py").write_text(MODEL)
    (folder / "job.toml").write_text(JOB)
    return folder


def run(folder, *flags):
    return CliRunner().invoke(main, ["cycle", str(folder / "job.toml"), *flags])


def assert_is_the_plain_loop(folder):
    state, stored = md.open_state(str(folder / "mem*.nc")).compute(), xr.open_zarr(folder / "cycles.zarr")
    analyse = partial(md.ensrf, radius=6, periodic={"x": 12}, inflation=md.AdaptiveInflation(0.5))
    for cycle, number in enumerate((1, 2, 10)):
        state = state.assign(u=state.u.copy(data=advance(state.u.values)))
        state = analyse(state, pd.read_csv(folder / f"obs{number}.csv")).compute()
        for name in ("u", "u_inflation"):
            np.testing.assert_array_equal(stored[name][cycle], state[name])
    assert list(md.statistics(folder / "diagnostics").table("cycle")["count"]) == [6, 6, 6]


@pytest.mark.slow
def test_a_failed_member_is_named_and_the_job_resumes_after_it_and_after_a_kill(folder):
    (folder / "fail-2-1").touch()
    failed = run(folder)
    assert failed.exit_code == 1 and "member 2 in cycle 1" in failed.output and "step is too long" in failed.output
    assert xr.open_zarr(folder / "cycles.zarr").sizes["cycle"] == 1

    (folder / "fail-2-1").rename(folder / "hang-3-2")
    command = [sys.executable, "-c", "from mammoth_dask.cli import main; main()", "cycle", str(folder / "job.toml")]
    with subprocess.Popen(command, start_new_session=True) as job:
        try:
            wait_until((folder / "hanging").exists, 120)
        finally:
            os.killpg(job.pid, signal.SIGKILL)
    assert "3 cycles, of which 1 are new" in run(folder).output
    assert_is_the_plain_loop(folder)
    assert "of which 0 are new" in run(folder).output


def test_a_function_as_the_forecast_and_a_change_that_is_meant(folder):
    function = "from examples.lorenz96 import advance\nf = lambda ds: ds.assign(u=ds.u.copy(data=advance(ds.u.values)))"
    (folder / "step.py").write_text(function)
    (folder / "job.toml").write_text(job := JOB.split("command")[0] + 'function = "step.py:f"')
    assert "3/3" in run(folder).output
    assert_is_the_plain_loop(folder)
    (folder / "obs11.csv").write_text("x,value,error\n1,2,1\n")
    (folder / "job.toml").write_text(job.replace("radius = 6", "radius = 3"))
    assert "--allow-changes" in run(folder).output
    assert "of which 1 are new" in run(folder, "--allow-changes").output


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("members", "membres", "did you mean 'members'"),
        ("radius", "Radius", "did you mean 'radius'"),
        ("sd =", "std =", "did you mean 'sd'"),
        ('"ensrf"', '"EnSRF"', "did you mean 'ensrf'"),
        (json.dumps(COMMAND), '"model {input}"', "never goes through a shell"),
        (json.dumps(COMMAND), '["./absent", "{input}"]', "could not start './absent'"),
        ("obs*", "none*", "none*"),
        ("[method]", "[method", "not valid TOML"),
    ],
)
def test_a_bad_job_is_refused_with_its_cause(folder, old, new, message):
    (folder / "job.toml").write_text(JOB.replace(old, new, 1))
    result = run(folder)
    assert result.exit_code == 1 and message in result.output and not (folder / "cycles.zarr").exists()


KEEPER = """
import sys, netCDF4
with netCDF4.Dataset(sys.argv[1], "r+") as file:
    print(sys.argv[2], file.iday, file["ice/age"][0], file["seed"][...], file=open("seen", "a"))
    file.iday += 1
    file["ice/age"][0] += int(sys.argv[2])
    if file.iday > 2:
        file["seed"][...] = int(sys.argv[2])
"""


@pytest.fixture
def keeper(tmp_path):
    """A model with a clock among its attributes, a group, and a scalar in which its members begin to differ late."""
    for member in (1, 2):
        root = xr.Dataset({"u": ("x", [0.0, member]), "seed": 0}, attrs={"iday": 1})
        tree = xr.DataTree.from_dict({"/": root, "/ice": xr.Dataset({"age": ("y", [0])})})
        tree.to_netcdf(tmp_path / f"mem{member}.nc")
    (tmp_path / "obs1.csv").write_text("x,value,error\n1,1,1\n")
    (tmp_path / "model.py").write_text(KEEPER)
    command = json.dumps([sys.executable, "model.py", "{input}", "{member}"])
    job = 'members = "mem*.nc"\nobservations = "obs*.csv"\nstore = "run.zarr"\n[method]\nname = "letkf"\nradius = 2\n'
    (tmp_path / "job.toml").write_text(f"{job}[forecast]\ncommand = {command}\n")
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_model_gets_back_its_own_last_file_also_after_a_resume(keeper, memory, is_remote):  # noqa: F811
    store = f"{memory.url}/run.zarr" if is_remote else str(keeper / "run.zarr")
    (keeper / "job.toml").write_text((keeper / "job.toml").read_text().replace('"run.zarr"', json.dumps(store)))
    assert run(keeper).exit_code == 0
    shutil.rmtree(keeper / ".run.zarr.forecast")
    for number in (2, 3):
        shutil.copy(keeper / "obs1.csv", keeper / f"obs{number}.csv")
    assert "of which 2 are new" in run(keeper).output
    assert (keeper / "seen").read_text().split("\n")[1::2] == ["2 1 0 0", "2 2 2 0", "2 3 4 2"]
    assert xr.open_zarr(store, consolidated=False).seed.values.tolist() == [[0, 0], [1, 2], [1, 2]]

    # Only the files of the last two cycles are kept, and they are the templates for a forecast from the analysis.
    with pytest.raises(FileNotFoundError):
        md.open_state(f"{store}/mammoth_restarts/0-*/*.nc")
    last = xr.open_zarr(store).isel(cycle=-1)
    md.io.write_members(last, f"{store}/mammoth_restarts/2-*/*.nc", keeper / "latest{member}.nc")
    latest = xr.load_dataset(keeper / "latest2.nc")
    assert latest.iday == 4 and (latest.u == last.u[1]).all()


@pytest.mark.slow
def test_an_edited_model_resumes_only_if_it_does_the_same(keeper):
    assert run(keeper).exit_code == 0
    shutil.copy(keeper / "obs1.csv", keeper / "obs2.csv")
    (keeper / "model.py").write_text(KEEPER + "# a comment\n")
    assert "of which 1 are new" in run(keeper).output
    (keeper / "model.py").write_text(KEEPER + "    file['u'][:] += 1\n")
    assert "--allow-changes" in run(keeper).output


@pytest.mark.slow
def test_no_forecast_outlives_a_job_that_is_told_to_end(keeper):
    (keeper / "model.py").write_text(
        "import os, subprocess\nchild = subprocess.Popen(['sleep', '100'])\n"
        "print(os.getpid(), child.pid, file=open('p', 'w'), flush=True); os.rename('p', 'started'); child.wait()"
    )
    with subprocess.Popen([sys.executable, "-m", "mammoth_dask", "cycle", keeper / "job.toml"]) as job:
        try:
            wait_until((keeper / "started").exists, 120)
            family = [psutil.Process(int(pid)) for pid in (keeper / "started").read_text().split()]
        finally:
            job.terminate()
    assert job.returncode == 128 + signal.SIGTERM
    assert not [each for each in family if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
