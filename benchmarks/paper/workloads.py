"""Seeded stand-ins for the paper's two datasets, and the arithmetic that every contender shares."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import numba
import numpy as np
import xarray as xr
import zarr
from pyhdf.SD import SD, SDC

import mammoth_dask as md

RADIUS = 5
MEMBERS = 40
SHAPES = {1: (1323, 963), 2: (400, 400)}
VALUES = {1: 1295, 2: 1719}
"""Float64 values a point, for the paper's 13.2 GB and 2.2 GB a layer."""


def density(shape, pattern):
    """The chance that a point is observed."""
    y, x = np.meshgrid(*(np.linspace(-0.5, 0.5, size) for size in shape), indexing="ij")
    if pattern == "hot spot":
        return 0.01 + 0.9 * np.exp(-(y * y + x * x) / (2 * 0.08**2))
    if pattern == "one-sided":
        return 0.3 * np.where(y < 0, 1.8, 0.2)
    return np.full(shape, 0.3)


def block_of(shape):
    """The size of a block when a layer is cut into 10 x 10."""
    return tuple(math.ceil(size / 10) for size in shape)


def spans(size, step):
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def observe(shape, pattern, layer):
    rng = np.random.default_rng([1, layer])
    return np.where(rng.random(shape) < density(shape, pattern), rng.normal(size=shape), np.nan)


@dataclass(frozen=True)
class Workload:
    """One HDF4 file of state and one of observations for each layer, since HDF4 ends at 2 GB."""

    folder: Path
    dataset: int
    pattern: str
    layers: int
    values: int
    method: str  # "per-point" or "LETKF"

    @property
    def shape(self):
        return SHAPES[self.dataset]

    @property
    def block(self):
        return block_of(self.shape)

    def windows(self):
        """The paper's 100 blocks a layer, in C order."""
        rows, columns = map(spans, self.shape, self.block)
        return list(product(range(self.layers), rows, columns))

    def state_path(self, layer):
        return self.folder / f"state-{self.dataset}-{self.values}-{layer}.hdf"

    def observations_path(self, layer):
        return self.folder / f"obs-{self.dataset}-{self.pattern}-{layer}.hdf"

    def write(self):
        for layer in range(self.layers):
            if not self.state_path(layer).exists():
                state = np.random.default_rng([0, layer]).random((*self.shape, self.values))
                _write(self.state_path(layer), "t", state, ("y", "x", "member"))
            _write(self.observations_path(layer), "obs", observe(self.shape, self.pattern, layer), "yx")
        return self

    def read(self, name, layer, *window):
        """With the package's own reader, which is faster than the HDF4 library."""
        path = self.state_path(layer) if name == "t" else self.observations_path(layer)
        return _opened(path, name)[window].values

    def open(self):
        chunks = dict(zip("yx", self.block)) | {"member": -1}
        states = []
        observed = []
        for layer in range(self.layers):
            states.append(md.open_state(self.state_path(layer), chunks=chunks))
            observed.append(md.open_state(self.observations_path(layer)).obs.compute(scheduler="sync"))
        return xr.concat(states, "z"), xr.concat(observed, "z")

    def analysis(self, state, observed, **keywords):
        keywords |= {"radius": RADIUS, "observations": observed, "blocks": dict(zip("zyx", (1, *self.block)))}
        if self.method == "LETKF":
            return md.letkf(state, error=1, **keywords)
        return md.run(state, trigger, aggregate, **keywords)

    def mammoth(self, output, **keywords):
        self.analysis(*self.open(), **keywords).t.data.store(self.create(output), lock=False)

    def create(self, output):
        shape = (self.layers, *self.shape, self.values)
        chunks = (1, *self.block, self.values)
        settings = {"compressors": None, "overwrite": True, "config": {"write_empty_chunks": True}}
        return zarr.create_array(output, shape=shape, chunks=chunks, dtype=float, **settings)

    def __str__(self):
        size = self.layers * np.prod(self.shape) * self.values * 8 / 1e9
        about = f"{self.method}, dataset {self.dataset}, {self.pattern}"
        return f"{about}, {self.layers} layers x {self.values} values ({size:.2f} GB)"


@cache
def _opened(path, name):
    return md.open_state(path, chunks=None)[name].variable


def _write(path, name, values, dims):
    file = SD(str(path), SDC.WRITE | SDC.CREATE | SDC.TRUNC)
    array = file.create(name, SDC.FLOAT64, values.shape)
    for axis, dim in enumerate(dims):
        array.dim(axis).setname(dim)
    array[:] = values
    array.endaccess()
    file.end()


@numba.njit(nogil=True, cache=True, boundscheck=False)
def push(innovation, distance, values):
    """What one observation adds to each value of each covered point: every value has its own length scale."""
    pushes = np.empty((len(distance), values))
    for point in range(len(distance)):
        for value in range(values):
            pushes[point, value] = innovation * np.exp(-(distance[point] ** 2) * (0.05 + value / values))
    return pushes


@numba.njit(nogil=True, cache=True, boundscheck=False)
def combine(pushes, state):
    total = np.zeros(len(state))
    for transition in range(len(pushes)):
        for value in range(len(state)):
            total[value] += pushes[transition, value]
    return state + total / (1 + len(pushes))


@numba.njit
def trigger(state, obs, reach):
    return {"push": push(obs.value - state.t[0], reach.distance, len(state.t))}


@numba.njit
def aggregate(transitions, state):
    return {"t": combine(transitions.push, state.t)}
