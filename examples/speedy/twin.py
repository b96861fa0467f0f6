"""A twin experiment: radiosondes observe one run of SPEEDY, and an ensemble that starts elsewhere has to find it.

python examples/speedy/twin.py FOLDER
"""

import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr

MEMBERS = 20
STATIONS = 400
CYCLES = 28
SPIN_UP = 160  # forecasts of twelve hours
APART = 8  # the forecasts between one first state and the next
ERRORS = {"u": 1.0, "v": 1.0, "t": 1.0, "ps": 1.0}
TITLES = {"u": "Eastward wind (m/s)", "t": "Temperature (K)", "ps": "Surface pressure (hPa)"}


def run(forecast, state, count):
    """Return the states after each of `count` forecasts in a row."""
    states = []
    for _ in range(count):
        state = forecast(state)
        states.append(state)
    return states


def network(land, rng):
    """Draw stations, ten times as densely on land as at sea, and three times as densely north of 20° N."""
    lon = rng.uniform(0, 360, 20_000)
    lat = np.degrees(np.arcsin(rng.uniform(-0.99, 0.99, 20_000)))
    places = xr.Dataset({"lon": ("station", lon), "lat": ("station", lat)})
    odds = np.where(land.sel(places, method="nearest") > 0.5, 10, 1) * np.where(lat > 20, 3, 1)
    return places.isel(station=rng.choice(len(odds), STATIONS, replace=False, p=odds / odds.sum()))


def soundings(truth, stations, rng):
    """Interpolate the truth to the stations, and add noise. Surface pressure has no `sigma`."""
    wrapped = xr.concat([truth, truth.isel(lon=[0]).assign_coords(lon=[360.0])], "lon")
    seen = wrapped.interp(lon=stations.lon, lat=stations.lat)
    table = pd.concat(
        seen[name].to_dataframe("value").reset_index().assign(variable=name, error=error)
        for name, error in ERRORS.items()
    )
    return table.assign(value=rng.normal(table.value, table.error))


def prepare(folder):
    """Write the job, its members and its observations, and then the truth and the free run to score it against."""
    import model  # slow, and not needed to resume or to score

    for name in ("members", "observations"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name in ("job.toml", "model.py"):
        shutil.copy(Path(__file__).with_name(name), folder)

    print("Spinning up", flush=True)
    spun_up = run(model.forecast, model.at_rest(), SPIN_UP + APART * (MEMBERS + 1))
    *members, start = spun_up[SPIN_UP::APART]
    for number, member in enumerate(members, 1):
        member.squeeze("member").to_netcdf(folder / f"members/{number:02}.nc")

    print("Running and observing the truth", flush=True)
    truth = xr.concat(run(model.forecast, start, CYCLES), "cycle").squeeze("member")
    truth["land"] = ("lon", "lat"), np.asarray(model.TERRAIN.fmask)
    rng = np.random.default_rng(0)
    stations = network(truth.land, rng)
    for cycle in range(CYCLES):
        table = soundings(truth.isel(cycle=cycle), stations, rng)
        table.to_csv(folder / f"observations/{cycle + 1:02}.csv", index=False)
    truth.to_netcdf(folder / "truth.nc")

    print("Running the ensemble without observations", flush=True)
    free = run(model.forecast, xr.concat(members, "member"), CYCLES)
    xr.concat([state.mean("member") for state in free], "cycle").to_netcdf(folder / "free.nc")


def root_mean(squares):
    """Return the root of the mean over the globe's area and over the levels."""
    return np.sqrt(squares.mean(["sigma", "lon"]).weighted(np.cos(np.radians(squares.lat))).mean("lat"))


def score(folder):
    """Print the means of the second half of the run, and draw the whole."""
    truth = xr.load_dataset(folder / "truth.nc")
    free = xr.load_dataset(folder / "free.nc")
    analyses = xr.open_zarr(folder / "analyses.zarr")[list(free)].compute()
    squares = (analyses.mean("member") - truth) ** 2
    curves = {
        "free run's error": root_mean((free - truth) ** 2),
        "analysis error": root_mean(squares),
        "analysis spread": root_mean(analyses.var("member", ddof=1)),
    }
    late = {"cycle": slice(CYCLES // 2, None)}
    means = {label: curve.isel(late).mean().to_pandas() for label, curve in curves.items()}
    print(pd.DataFrame(means).astype(float).to_string(float_format="{:.3g}".format))

    layout = [list(TITLES), ["map"] * len(TITLES)]
    figure, axes = plt.subplot_mosaic(layout, figsize=(10, 7.5), height_ratios=[3, 5], layout="constrained")
    for name, title in TITLES.items():
        for (label, curve), style in zip(curves.items(), ["k-", "C0-", "C0--"]):
            axes[name].plot(np.arange(1, CYCLES + 1) / 2, curve[name], style, label=label)
        axes[name].set(title=title, xlabel="day", xlim=(0, None), ylim=(0, None))
    axes["u"].legend(frameon=False)

    stations = pd.read_csv(folder / "observations/01.csv").drop_duplicates("station")
    error = np.sqrt(squares.u.isel(late).mean(["cycle", "sigma"]))
    error.plot(x="lon", ax=axes["map"], cmap="YlOrRd", vmin=0, cbar_kwargs={"label": "m/s"})
    truth.land.plot.contour(x="lon", ax=axes["map"], levels=[0.5], colors="grey", linewidths=0.8)
    axes["map"].plot(stations.lon, stations.lat, "k.", markersize=4)
    title = f"The {len(stations)} stations, and the analysis error of the eastward wind after day {CYCLES // 4}"
    axes["map"].set(title=title, xlabel="longitude", ylabel="latitude")
    figure.savefig(folder / "speedy.png", dpi=90)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    if not (folder / "free.nc").exists():
        prepare(folder)
    subprocess.run([sys.executable, "-m", "mammoth_dask", "cycle", folder / "job.toml"], check=True)
    score(folder)
