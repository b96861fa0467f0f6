"""Make hourly maps of rain from private gauges, some of which are faulty, and score them by cross-validation.

python examples/rain_gauges.py GAUGES.nc PICTURE.png
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import mammoth_dask as md

SETTINGS = {
    "value": "rainfall",
    "error": "error",
    "window": "ending",
    "radius": "8 km",
    "length_scale": "4 km",
    "correlation": "soar",
    "background_error": "spread",
    "max_observations": 30,
    "bounds": (0, None),
}


def hourly(path):
    """Return a first guess for each hour, which is the gauges' median, and the gauges' hourly totals."""
    gauges = xr.load_dataset(path).rainfall.resample(time="h", closed="right", label="right").sum(min_count=12)
    median = gauges.median("id").dropna("time")
    gauges = gauges.sel(time=median.time)

    # Errors grow with the wetter gauges' rain. The median would make a shower over part of the city look like a fault.
    scale = gauges.quantile(0.9, "id").drop_vars("quantile")
    gauges = gauges.to_dataset().assign(error=(0.1 + 0.2 * scale).broadcast_like(gauges))

    grid = {"latitude": np.arange(52.24, 52.445, 0.004), "longitude": np.arange(4.66, 5.07, 0.006)}
    guess = xr.Dataset({"rain": median, "spread": 0.2 + 0.5 * scale}).expand_dims(grid).transpose("time", ...)
    return guess, gauges.where(gauges.rainfall.notnull())


def main(path, picture):
    guess, gauges = hourly(path)
    before = md.cross_validate(md.optimal_interpolation, guess, gauges, **SETTINGS)
    after = md.cross_validate(md.optimal_interpolation, guess, gauges, buddy=3, **SETTINGS)

    # Both are scored on the same rows, so that leaving out the hard ones wins nothing.
    wet = (after.rejected == "") & (after.prior > 0.1)
    scores = [float((rows.estimate - rows.value)[wet].pow(2).mean() ** 0.5) for rows in (before, after)]
    print(f"RMS error in wet hours: {scores[0]:.2f} mm before the buddy check, {scores[1]:.2f} after")
    print(f"It rejects {(after.rejected == 'buddy').mean():.2%} of {len(after):,} hourly totals")

    misses = after.estimate[(after.rejected == "buddy") & (after.value == 0)]
    hour = misses.groupby(after.time).sum().idxmax()  # when gauges that are stuck at zero miss the most rain
    maps = []
    for buddy in (None, 3):
        analysis = md.optimal_interpolation(guess, gauges, buddy=buddy, outputs=["error"], **SETTINGS)
        maps.append(analysis.sel(time=hour).compute())
    draw(*maps, rows=after[after.time == hour]).savefig(picture, dpi=90)
    return scores


def draw(raw, checked, rows):
    figure, axes = plt.subplots(1, 3, figsize=(13, 3.8), sharey=True, layout="constrained")
    colours = {"vmin": 0, "vmax": float(checked.rain.max()), "cmap": "Blues"}
    for ax, field, title in zip(axes, (raw.rain, checked.rain), ("All gauges", "After the buddy check")):
        mesh = ax.pcolormesh(field.longitude, field.latitude, field, **colours)
        ax.scatter(rows.longitude, rows.latitude, s=22, c=rows.value, edgecolors="grey", **colours)
        ax.set(title=title, xlabel="longitude")

    rejected = rows[rows.rejected == "buddy"]
    axes[1].scatter(rejected.longitude, rejected.latitude, s=60, c="#d55e00", marker="x", label="rejected")
    axes[1].legend()
    figure.colorbar(mesh, ax=axes[:2], label=f"rain in the hour to {rows.time.iloc[0]:%d %B %H:%M} (mm)")

    mesh = axes[2].pcolormesh(checked.longitude, checked.latitude, checked.rain_error, vmin=0, cmap="Greys")
    figure.colorbar(mesh, label="standard deviation (mm)")
    axes[0].set_ylabel("latitude")
    axes[2].set(title="Its error", xlabel="longitude")
    return figure


if __name__ == "__main__":
    main(*sys.argv[1:])
