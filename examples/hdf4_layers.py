"""Assimilate sparse observations into a state, layer by layer, with both in HDF4 files as in the Mammoth paper.

The script first writes the two files into a folder. Each holds one array over z, y and x.

python examples/hdf4_layers.py FOLDER PICTURE.png
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numba
import numpy as np
from pyhdf.SD import SD, SDC

import mammoth_dask as md


@numba.njit
def trigger(state, obs, reach):
    weight = (1 - reach.scaled_distance**2) ** 2
    return {"weight": weight, "push": weight * (obs.value - state.t)}


@numba.njit
def aggregate(transitions, state):
    return {"t": state.t + transitions.push.sum() / (transitions.weight.sum() + 0.05)}


def write_hdf4(path, name, values):
    file = SD(str(path), SDC.WRITE | SDC.CREATE | SDC.TRUNC)
    array = file.create(name, SDC.FLOAT64, values.shape)
    for axis, dim in enumerate("zyx"):
        array.dim(axis).setname(dim)
    array.setfillvalue(-9999.0)
    array[:] = np.nan_to_num(values, nan=-9999.0)
    array.endaccess()
    file.end()
    return path


def main(folder, picture):
    z, y, x = np.mgrid[:3, :120, :160]
    truth = np.sin(x / 12 + z) * np.cos(y / 15 - z)
    density = 0.002 + 0.3 * np.exp(-((x - 80) ** 2 + (y - 60) ** 2) / 900)  # observations crowd in the middle
    seen = np.random.default_rng(0).random(truth.shape) < density
    state = md.open_state(write_hdf4(Path(folder) / "state.hdf", "t", 0.2 * truth))
    observations = write_hdf4(Path(folder) / "observations.hdf", "obs", np.where(seen, truth, np.nan))

    print(md.plan(state, trigger, radius=5, observations=observations))
    analysis = md.run(state, trigger, aggregate, radius=5, observations=observations).t.compute()
    analysis.plot(col="z", size=2.8, aspect=1.2).fig.savefig(picture, dpi=90)
    plt.close()

    before = abs(state.t.values - truth)[seen].mean()
    after = abs(analysis.values - truth)[seen].mean()
    return before, after


if __name__ == "__main__":
    main(*sys.argv[1:])
