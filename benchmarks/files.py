"""The LETKF from members' files to restart files, against a stand-in for a program in Fortran.

    python benchmarks/files.py [PART ...] [--rows 180] [--folder FOLDER] [--kind netCDF-4]

The stand-in copies the files and rewrites their variables with netCDF4, and does the analysis in LAPACK alone. Times
are processor time on one thread, unless they say otherwise. With 180 rows, the 40 members hold 1.1 GB of float32.
The parts are formats, cores, routes, sizes, variables and workers.
"""

import argparse
import shutil
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import psutil
import xarray as xr
from distributed import Client, LocalCluster
from models import lapack_alone
from scipy.ndimage import gaussian_filter
from timing import cores as on_cores
from timing import sampling

import mammoth_dask as md
from mammoth_dask.io.storage.placing import remove
from mammoth_dask.memory import slabs

MEMBERS = 40
LEVELS = 40
COLUMNS = 240
RADIUS = 10
ROWS_FOR_LAPACK = 60
"""LAPACK's time is taken on so many rows and scaled up, since it needs the state in memory, in float64."""
FORMATS = {
    "netCDF-3": ("NETCDF3_64BIT_OFFSET", {}),
    "netCDF-4": ("NETCDF4", {}),
    "deflated netCDF-4": ("NETCDF4", {"compression": "zlib", "complevel": 1}),
}


@contextmanager
def members(rows, kind="netCDF-4", variables=4, levels=LEVELS):
    """Yield a folder of members' files. Each has variables with levels, and `sst`, which is observed."""
    file_format, compression = FORMATS[kind]
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory(dir=OPTIONS.folder) as name:
        for member in range(1, MEMBERS + 1):
            surface = gaussian_filter(rng.standard_normal((rows, COLUMNS), np.float32), 3)
            surface /= surface.std()
            field = surface * np.linspace(1, 0.2, levels, dtype=np.float32)[:, None, None]
            with netCDF4.Dataset(f"{name}/mem{member}.nc", "w", format=file_format) as file:
                file.set_fill_off()
                for dim, size in zip(("level", "y", "x"), field.shape):
                    file.createDimension(dim, size)
                    file.createVariable(dim, "f8", dim)
                file.createVariable("sst", "f4", ("y", "x"), **compression)
                chunks = {"chunksizes": (1, rows, COLUMNS)} if compression else {}
                for number in range(variables):
                    file.createVariable(f"v{number}", "f4", ("level", "y", "x"), **compression, **chunks)

                for dim, size in zip(("level", "y", "x"), field.shape):
                    file[dim][:] = np.arange(size)
                file["sst"][:] = surface
                for number in range(variables):
                    file[f"v{number}"][:] = field + number
        yield Path(name)


def observations(rows):
    """About 94 within the radius of each point."""
    rng = np.random.default_rng(1)
    count = int(0.3 * rows * COLUMNS)
    positions = {"y": rng.uniform(0, rows - 1, count), "x": rng.uniform(0, COLUMNS - 1, count)}
    return pd.DataFrame(positions | {"value": rng.normal(size=count), "error": 0.5, "variable": "sst"})


def with_xarray(pattern):
    files = [pattern.with_name(f"mem{member}.nc") for member in range(1, MEMBERS + 1)]
    return xr.open_mfdataset(files, combine="nested", concat_dim="member", data_vars="all")


def job(folder, rows, opener=md.open_state, output=None):
    analysis = md.letkf(opener(folder / "mem*.nc"), observations(rows), radius=RADIUS)
    if output:
        md.io.write(analysis, folder / output)
    else:
        md.io.write_members(analysis, folder / "mem*.nc", folder / "new{member}.nc")


def measured(folder, rows, **route):
    """Run the job, and return its processor time, its time by the clock and the rise in memory over the state."""
    slabs.let_linger(0)  # or the memory of the last run would be used again, and hide the rise
    process = psutil.Process()
    with sampling(lambda: process.memory_info().rss, 0.02) as sizes:
        began = time.process_time(), time.perf_counter()
        job(folder, rows, **route)
        seconds = time.process_time() - began[0]
        by_the_clock = time.perf_counter() - began[1]
    for file in folder.glob("new*"):
        remove(file)
    with md.open_state(folder / "mem*.nc") as state:
        return seconds, by_the_clock, (max(sizes) - sizes[0]) / state.nbytes


def rewritten(folder):
    """The processor time of copying the files and rewriting their variables."""
    began = time.process_time()
    for path in folder.glob("mem*.nc"):
        with netCDF4.Dataset(shutil.copy(path, path.with_name(f"new-{path.name}")), "r+") as file:
            file.set_auto_maskandscale(False)
            for variable in file.variables.values():
                if variable.ndim > 1:
                    variable[:] = variable[:] + np.float32(1)
    seconds = time.process_time() - began
    for file in folder.glob("new*"):
        file.unlink()
    return seconds


def in_lapack(folder, rows):
    some = min(rows, ROWS_FOR_LAPACK)
    with md.open_state(folder / "mem*.nc") as state:
        part = xr.Dataset(state.isel(y=slice(some)).compute().data_vars)
    seconds, _ = lapack_alone(part, observations(some), {"y": RADIUS, "x": RADIUS})
    return seconds * rows / some


def formats():
    lapack = None
    for kind in FORMATS:
        with members(OPTIONS.rows, kind) as folder, on_cores(1):
            seconds, _, rise = measured(folder, OPTIONS.rows)
            rewrite = rewritten(folder)
            lapack = lapack or in_lapack(folder, OPTIONS.rows)
        print(
            f"{kind}: {seconds:.1f} s; rewriting {rewrite:.1f} s and LAPACK alone {lapack:.1f} s; "
            f"{(rewrite + lapack) / seconds:.2f}x as fast; memory rose by {rise:.0%} of the state",
            flush=True,
        )


def cores():
    """The clock also waits for the disk, so a folder in memory shows what the cores alone do."""
    times = []
    with members(OPTIONS.rows, OPTIONS.kind) as folder:
        for count in (1, 2):
            with on_cores(count):
                _, by_the_clock, rise = measured(folder, OPTIONS.rows)
            times.append(by_the_clock)
            print(f"{count} cores: {by_the_clock:.1f} s by the clock; memory rose by {rise:.0%}", flush=True)
    print(f"two cores are {times[0] / times[1]:.2f}x as fast as one")


def routes():
    """The other ways in and out, against that from `md.open_state` to restart files."""
    others = {
        "from xr.open_mfdataset": {"opener": with_xarray},
        "to one netCDF file": {"output": "new.nc"},
        "to Zarr, which compresses": {"output": "new.zarr"},
    }
    with members(OPTIONS.rows) as folder, on_cores(1):
        usual, _, _ = measured(folder, OPTIONS.rows)
        for name, route in others.items():
            seconds, _, rise = measured(folder, OPTIONS.rows, **route)
            print(f"{name}: {seconds:.1f} s, {seconds / usual:.2f}x as long; memory rose by {rise:.0%}", flush=True)


def sizes():
    for rows in (OPTIONS.rows, 10 * OPTIONS.rows):
        with members(rows) as folder, on_cores(1):
            seconds, _, rise = measured(folder, rows)
        print(f"{rows} rows: {seconds:.1f} s; memory rose by {rise:.0%} of the state", flush=True)


def variables():
    for count in (30, 300):
        with members(24, variables=count, levels=2) as folder, on_cores(1):
            print(f"{count} variables: {measured(folder, 24)[0]:.1f} s", flush=True)


def workers():
    rows = 9 * OPTIONS.rows
    local = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2, "threads_per_worker": 1}
    with members(rows) as folder, LocalCluster(memory_limit="1.5GB", **local) as cluster, Client(cluster):
        processes = [psutil.Process(worker.pid) for worker in cluster.workers.values()]
        with sampling(lambda: max(each.memory_info().rss for each in processes), 0.1) as peaks:
            _, by_the_clock, _ = measured(folder, rows)
        seconds = sum(sum(each.cpu_times()[:2]) for each in processes)
    print(
        f"{rows} rows on two workers of 1.5 GB: {by_the_clock:.0f} s by the clock, and {seconds:.0f} s of their "
        f"processor time; a worker held at most {max(peaks) / 1e9:.2f} GB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["formats", "cores", "variables"])
    parser.add_argument("--rows", type=int, default=180)
    parser.add_argument("--folder", help="where the files are written")
    parser.add_argument("--kind", choices=FORMATS, default="netCDF-4", help="the files of the part cores")
    OPTIONS = parser.parse_args()
    with members(16) as small:  # compile the kernels
        job(small, 16)
    for part in OPTIONS.parts:
        {each.__name__: each for each in (formats, cores, routes, sizes, variables, workers)}[part]()
