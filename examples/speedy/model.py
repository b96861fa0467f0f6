"""The global atmosphere SPEEDY (Molteni 2003), from the package jcm, as a function from a Dataset to a Dataset."""

import warnings
from importlib.resources import files

import jax
import numpy as np
import xarray as xr
from jcm.forcing import ForcingData
from jcm.model import Model
from jcm.physics.speedy.speedy_coords import get_speedy_coords
from jcm.physics_interface import PhysicsState
from jcm.terrain import TerrainData

warnings.filterwarnings("ignore", category=FutureWarning, module="jcm")

HOURS = 12
UNITS = {"u": "m s-1", "v": "m s-1", "t": "K", "q": "kg kg-1", "ps": "hPa"}

BOUNDARIES = files("jcm") / "data/bc/t30/clim"
GRID = get_speedy_coords(layers=8, spectral_truncation=21)
TERRAIN = TerrainData.from_file(BOUNDARIES / "terrain.nc", GRID)
FORCING = ForcingData.from_file(BOUNDARIES / "forcing.nc", GRID)
MODEL = Model(coords=GRID, terrain=TERRAIN)
COORDS = {
    "sigma": ("sigma", np.array(GRID.vertical.centers, float), {"positive": "down", "units": "1"}),
    "lon": ("lon", np.degrees(GRID.horizontal.longitudes), {"units": "degrees_east"}),
    "lat": ("lat", np.degrees(GRID.horizontal.latitudes), {"units": "degrees_north"}),
}


def _fields(spectral):
    state = MODEL.dycore.to_physics_state(spectral)
    return (
        state.u_wind,
        state.v_wind,
        state.temperature,
        state.specific_humidity,
        state.normalized_surface_pressure * 1000,
    )


@jax.jit
def _advance(u, v, t, q, ps):
    """Every forecast starts on 1 January, so the season stands still and the result depends on the fields alone."""
    start = MODEL.initial_state(PhysicsState(u, v, t, q, 0 * t, ps / 1000, {}))  # the model derives the geopotential
    end, _ = MODEL.run_from_state(start, FORCING, save_interval=HOURS / 24, total_time=HOURS / 24)
    return _fields(end.dynamics)


def _ensemble(members):
    variables = {}
    for (name, units), values in zip(UNITS.items(), map(np.stack, zip(*members))):
        variables[name] = (["member", *list(COORDS)[1 - values.ndim :]], values, {"units": units})
    return xr.Dataset(variables, COORDS)


def at_rest():
    """Return an ensemble of one member, from which to spin the model up."""
    return _ensemble([_fields(MODEL.initial_state())])


def forecast(state):
    """Advance each member by twelve hours. The fields of adaptive inflation pass through unchanged."""
    fields = state[list(UNITS)].transpose("member", *COORDS).compute()
    new = _ensemble([_advance(*member) for member in zip(*(fields[name].values for name in UNITS))])
    return state.assign(new.data_vars)
