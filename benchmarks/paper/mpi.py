"""The MPI baseline: each rank owns a static slab of every layer, and exchanges halos without blocking."""

import pickle
import shutil
import subprocess
import sys
from itertools import chain
from pathlib import Path

import numpy as np
import zarr

from benchmarks.paper import slabs
from benchmarks.paper.workloads import RADIUS


def run(job, output, ranks=2):
    """The seconds from file to file, leaving out start-up as a warm cluster does."""
    job.create(output)
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    command = [launcher, "-n", str(ranks), sys.executable, "-m", __name__, pickle.dumps((job, output)).hex()]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL).stdout)


def receive_halos(world, state, above, below):
    """Begin to receive the neighbours' transitions. Return the requests and, by row, the starts and the buffers."""
    halos = {}
    requests = []

    def receive(rank, first_row, rows):
        for tag, starts in enumerate(rows):
            pushes = np.empty((starts[-1], state.shape[2]))
            halos[first_row + tag] = starts, pushes
            requests.append(world.Irecv(pushes, rank, tag))

    if above is not None:
        receive(world.rank - 1, first_row=0, rows=slabs.row_starts(above)[-RADIUS:])
    if below is not None:
        receive(world.rank + 1, first_row=len(state) - RADIUS, rows=slabs.row_starts(below)[:RADIUS])
    return requests, halos


def interleave(earlier, later):
    """Join two sets of one row's transitions, each given as its starts and its pushes, point by point."""
    by_point = [np.split(pushes, starts[1:-1]) for starts, pushes in (earlier, later)]
    pushes = np.concatenate(list(chain.from_iterable(zip(*by_point))))
    return earlier[0] + later[0], pushes


def per_point(world, state, observed, above, below):
    """`above` and `below` are the neighbours' observations within RADIUS of the slab, or None at the edge."""
    height = len(state)
    requests, halos = receive_halos(world, state, above, below)

    held = {}
    for y, starts, pushes in slabs.finished_rows(state, observed, slabs.row_starts(observed)):
        if y < 0 and above is not None:
            requests.append(world.Isend(pushes.copy(), world.rank - 1, y + RADIUS))
        elif y >= height and below is not None:
            requests.append(world.Isend(pushes.copy(), world.rank + 1, y - height))
        elif y in halos:
            held[y] = starts, pushes.copy()
        elif 0 <= y < height:
            slabs.aggregate_row(state[y], starts, pushes)

    for request in requests:
        request.Wait()
    for y, halo in halos.items():
        in_input_order = (halo, held[y]) if y < RADIUS else (held[y], halo)
        slabs.aggregate_row(state[y], *interleave(*in_input_order))


def letkf(world, state, observed, top):
    own = slabs.reports(state, observed, top)
    bottom = top + len(state)
    leaving = {-1: own[own[:, 0] < top + RADIUS], 1: own[own[:, 0] >= bottom - RADIUS]}
    sides = [side for side in leaving if 0 <= world.rank + side < world.size]
    requests = [world.isend(leaving[side], world.rank + side) for side in sides]
    arrived = {side: world.recv(source=world.rank + side) for side in sides}
    nothing = own[:0]
    slabs.letkf(state, np.concatenate([arrived.get(-1, nothing), own, arrived.get(1, nothing)]), top)
    for request in requests:
        request.wait()


def first_row(job, rank, ranks):
    """Where a rank's slab begins. Slabs are made of whole rows of blocks."""
    return min(10 * rank // ranks * job.block[0], job.shape[0])


def main(job, output):
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    target = zarr.open_array(output).with_config({"write_empty_chunks": True})
    top = first_row(job, world.rank, world.size)
    bottom = first_row(job, world.rank + 1, world.size)

    warm = np.random.default_rng(0).random((20, 20, 8))
    slabs.letkf(slabs.per_point(warm, warm[..., 0].copy()), slabs.reports(warm, warm[..., 0])[::50])
    job.read("t", 0, slice(1))

    world.Barrier()
    began = MPI.Wtime()
    for layer in range(job.layers):
        state = job.read("t", layer, slice(top, bottom))
        observed = job.read("obs", layer)
        if job.method == "LETKF":
            letkf(world, state, observed[top:bottom], top)
        else:
            above = observed[top - RADIUS : top] if top else None
            below = observed[bottom : bottom + RADIUS] if bottom < job.shape[0] else None
            per_point(world, state, observed[top:bottom], above, below)
        target[layer, top:bottom] = state
    world.Barrier()
    if world.rank == 0:
        print(MPI.Wtime() - began)


if __name__ == "__main__":
    main(*pickle.loads(bytes.fromhex(sys.argv[1])))
