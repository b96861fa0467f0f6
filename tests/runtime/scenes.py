"""Runs with a hot spot, in which sleep stands in for work."""

import time

import dask.array as da
import numba
import numpy as np
import xarray as xr

import mammoth_dask as md
from mammoth_dask.runtime import events
from mammoth_dask.runtime.worker import splitting

SIDE = 10


def sleep(seconds):
    if seconds:  # even a sleep of no time lets other threads in, which is slow on a busy machine
        time.sleep(seconds)


def trigger(state, obs):
    sleep(obs.pause)
    if obs.value == -1:
        raise KeyError("a bad report")
    return {"innovation": obs.value - state.t}


@md.batched
def batched_trigger(state, obs):
    sleep(obs.pause.sum())
    return {"innovation": obs.value - state.t}


def per_point_trigger(state, obs, reach):
    sleep(obs.pause)
    return {"innovation": (obs.value - state.t) / (1 + reach.distance)}


def aggregate(transitions, state):
    sleep(state.pause)
    return {"t": state.t + np.cumsum(transitions.innovation)[-1] / 7}


@md.batched
def batched_aggregate(transitions, state):
    sleep(state.pause.sum())
    return {"t": state.t + np.add.reduceat(transitions.innovation, transitions.starts[:-1])}


BATCHED = batched_trigger, batched_aggregate


@numba.njit
def spinning_aggregate(transitions, state):
    total = 0.0
    for step in range(int(state.pause * 2e7)):
        total += np.sin(step + total)
    return {"t": state.t + transitions.innovation.sum() + total}


def scene(role="trigger", seconds=3.0, blocks=4, others=0.02, hot=(1, 2), seed=0):
    """A state and a table. The block `hot` takes `seconds` in one role, and each other block takes `others`."""
    rng = np.random.default_rng(seed)
    size = blocks * SIDE
    pause = np.full((size, size), others / SIDE**2)
    pause[tuple(slice(at * SIDE, (at + 1) * SIDE) for at in hot)] = seconds / SIDE**2
    y, x = np.indices((size, size)).reshape(2, -1)[:, rng.permutation(size * size)]
    fields = {"t": rng.normal(size=(size, size)), "pause": pause * (role == "aggregate")}
    ds = xr.Dataset({name: (("y", "x"), da.from_array(values, SIDE)) for name, values in fields.items()})
    return ds, {
        "y": y,
        "x": np.maximum(x - 0.25, 0),
        "value": rng.random(y.size),
        "pause": pause[y, x] * (role == "trigger"),
    }


def run(ds, table, functions=(trigger, aggregate), **keywords):
    return md.run(ds, *functions, radius=1.5, observations=table, blocks={"y": SIDE, "x": SIDE}, **keywords)


def answer(ds, table, functions=(trigger, aggregate)):
    """With no cluster, no blocks and no sleep."""
    ds = ds.compute(scheduler="sync").assign(pause=lambda ds: 0 * ds.pause)
    table = table | {"pause": 0}
    result = md.run(ds, *functions, radius=1.5, observations=table, blocks=dict(ds.sizes))
    return result.t.compute(scheduler="sync")


def wait_until(condition, seconds=60, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return found


def leftovers(client):
    """What the scheduler, its plugins and the workers still hold."""

    def on_scheduler(dask_scheduler):
        plugin = dask_scheduler.plugins[events.NAME]
        relay = dask_scheduler.plugins[events.RELAYED]
        return list(map(str, [*dask_scheduler.tasks, *plugin.sweeps, *plugin.parts, *relay.clients, *relay.losses]))

    def on_worker(dask_worker):
        return list(map(str, [*dask_worker.state.tasks.values(), *dask_worker.data, *splitting._running]))

    return list(client.run_on_scheduler(on_scheduler)) or [
        each for held in client.run(on_worker, on_error="ignore").values() for each in held
    ]


def assert_nothing_is_left(client, seconds=60):
    wait_until(lambda: not leftovers(client), seconds, pause=0.2)


def processing(client, prefix):
    """The workers that have a task whose name starts so."""
    return [
        worker for worker, keys in client.processing().items() if any(str(key[0]).startswith(prefix) for key in keys)
    ]
