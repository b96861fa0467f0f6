"""Correct a temperature forecast in GRIB with station reports in BUFR, and plot the analysis.

python examples/grib_and_bufr.py FORECAST.grib REPORTS.bufr PICTURE.png
"""

import sys

import mammoth_dask as md

SETTINGS = {"radius": "365 km", "length_scale": "100 km", "background_error": 2, "error": 1.4}
EUROPE = {"xlim": (-12, 35), "ylim": (35, 59), "vmin": 262, "vmax": 296, "marker": "s", "s": 70, "edgecolors": "face"}


def main(forecast_path, reports_path, picture):
    forecast = md.open_state(forecast_path)
    reports = md.read_observations(reports_path).dropna(subset="airTemperatureAt2M")
    analysis = md.optimal_interpolation(forecast, reports, value="airTemperatureAt2M", **SETTINGS).compute()

    longitude = (analysis.longitude.variable + 180) % 360 - 180
    points = analysis.reset_coords().assign(longitude=longitude)
    drawn = points.plot.scatter(x="longitude", y="latitude", hue="t2m", **EUROPE)
    drawn.figure.savefig(picture, dpi=90)
    return analysis


if __name__ == "__main__":
    main(*sys.argv[1:])
