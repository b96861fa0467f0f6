"""Correct a temperature forecast with station reports, and check it at stations that were withheld.

python examples/stations.py FORECAST.nc REPORTS.csv
"""

import sys

import numpy as np

import mammoth_dask as md


def trigger(state, obs):
    return {"innovation": obs.t2m_K - state.t2m}


def aggregate(transitions, state):
    weights = np.exp(-0.5 * (transitions.distance / 60) ** 2)
    return {"t2m": state.t2m + weights @ transitions.innovation / (weights.sum() + 0.5)}


def main(forecast_path, reports_path):
    forecast = md.open_state(forecast_path)
    reports = md.read_observations(reports_path).dropna(subset="t2m_K")
    withheld = reports[::5]
    used = reports.drop(reports.index[::5])
    states = {
        "forecast": forecast,
        "our own two functions": md.run(forecast, trigger, aggregate, radius="250 km", observations=used),
        "optimal interpolation": md.optimal_interpolation(
            forecast, used, value="t2m_K", radius="365 km", length_scale="100 km", background_error=2, error=1.4
        ),
    }

    errors = {}
    for name, state in states.items():
        rows = md.diagnose(forecast, state, withheld, radius="100 km", value="t2m_K").observations
        errors[name] = ((rows.value - rows.posterior) ** 2).mean() ** 0.5
        print(f"{name}: RMS error {errors[name]:.2f} K at {len(withheld)} withheld stations")
    return errors


if __name__ == "__main__":
    main(*sys.argv[1:])
