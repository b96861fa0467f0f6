"""Assimilate made-up wind speeds into WRF, on its staggered, curvilinear grid, with a radius in log-pressure.

The truth is the storm where the file has it, and each member is that storm moved by a few cells. The members are saved
as files, and a cluster turns them into an analysis file without loading them into this process.

python examples/wrf.py WRFOUT.nc PICTURE.png
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from distributed import Client

import mammoth_dask as md
from mammoth_dask.io import write


def speed(ds):
    """Return the wind speed at the centres of the cells, which lie between the points of U and those of V."""
    u = ds.U.values
    v = ds.V.values
    return np.hypot(u[..., 1:] + u[..., :-1], v[..., 1:, :] + v[..., :-1, :]) / 2


def moved(ds, north, east):
    """Shift every variable by whole cells, and repeat the values at the edges."""

    def shift(field):
        rows, columns = field.shape[-2:]
        values = field.values.take(np.arange(rows) - north, axis=-2, mode="clip")
        values = values.take(np.arange(columns) - east, axis=-1, mode="clip")
        return field.copy(data=values)

    return ds.assign({name: shift(ds[name]) for name in ds})


def assimilate(members, observations, output):
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        analysis = md.letkf(
            md.open_state(members),
            observations,
            radius={"horizontal": "120 km", "pressure": "0.5 scale heights"},
            operator=lambda state: np.hypot(state.U, state.V),
            sample="linear",
            error=1,
        )
        write(analysis, output)


def main(path, picture):
    wrf = md.open_state(path).isel(Time=0).load()
    rng = np.random.default_rng(0)
    temperature = "THM" if "THM" in wrf else "T"  # WRF 4 starts from THM, and only reports T
    pressure = (wrf.P + wrf.PB).assign_attrs(units="Pa")
    truth = wrf[["U", "V", temperature, "PSFC"]].assign_coords(pressure=pressure)

    shifts = rng.normal(-3, 3, (20, 2)).round().astype(int)
    members = [moved(truth, north, east) for north, east in shifts]
    ensemble = xr.concat(members, "member", coords="minimal", compat="override")

    k, j, i = (rng.integers(1, size - 1, 600) for size in pressure.shape)
    observations = {
        "latitude": truth.XLAT.values[j, i],
        "longitude": truth.XLONG.values[j, i],
        "pressure": truth.pressure.values[k, j, i],
        "value": speed(truth)[k, j, i] + rng.normal(size=600),
    }

    with TemporaryDirectory() as folder:
        for number, member in enumerate(members, 1):
            member.drop_encoding().to_netcdf(Path(folder, f"member{number}.nc"))
        assimilate(Path(folder, "member*.nc"), observations, Path(folder, "analysis.nc"))
        analysis = xr.load_dataset(Path(folder, "analysis.nc"))

    fields = {"Truth": speed(truth), "Forecast": speed(ensemble).mean(axis=0), "Analysis": speed(analysis).mean(axis=0)}
    errors = {name: np.sqrt(np.mean((field - fields["Truth"]) ** 2)) for name, field in fields.items()}
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.6), sharey=True, layout="constrained")
    for ax, (name, field) in zip(axes, fields.items()):
        mesh = ax.pcolormesh(truth.XLONG, truth.XLAT, field[3], vmin=0, vmax=fields["Truth"][3].max())
        ax.set(title=name if name == "Truth" else f"{name}: error {errors[name]:.1f} m/s", xlabel="longitude")
    axes[0].set_ylabel("latitude")
    figure.colorbar(mesh, ax=axes, label="wind speed at level 3 (m/s)")
    figure.savefig(picture, dpi=90)

    surface_errors = [float(abs(each.PSFC.mean("member") - truth.PSFC).mean()) for each in (ensemble, analysis)]
    return errors, surface_errors


if __name__ == "__main__":
    main(*sys.argv[1:])
