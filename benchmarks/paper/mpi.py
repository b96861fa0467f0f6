"""The MPI baseline: each rank owns a static slab of every layer, and exchanges halos without blocking."""

import pickle
import shutil
import subprocess
import sys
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


def per_point(world, state, observed, above, below):
    """`above` and `below` are the neighbours' observations within RADIUS of the slab, or None at the edge."""
    rank, height, requests, theirs, held = world.rank, len(state), [], {}, {}
    for side, edge in ((-1, above), (1, below)):
        rows = () if edge is None else slabs.row_starts(edge)[slice(-RADIUS, None) if side < 0 else slice(RADIUS)]
        for number, starts in enumerate(rows):
            pushes = np.empty((starts[-1], state.shape[2]))
            theirs[number if side < 0 else height - RADIUS + number] = side, starts, pushes
            requests.append(world.Irecv(pushes, rank + side, number))
    for y, starts, pushes in slabs.finished_rows(state, observed, slabs.row_starts(observed)):
        if y < 0 and above is not None:
            requests.append(world.Isend(pushes.copy(), rank - 1, y + RADIUS))
        elif y >= height and below is not None:
            requests.append(world.Isend(pushes.copy(), rank + 1, y - height))
        elif y in theirs:
            held[y] = starts, pushes.copy()
        elif 0 <= y < height:
            slabs.aggregate_row(state[y], starts, pushes)
    for request in requests:
        request.Wait()
    for y, (side, *arrived) in theirs.items():
        (first, a), (second, b) = (arrived, held[y])[::-side]
        merged = np.concatenate(
            [part for pair in zip(np.split(a, first[1:-1]), np.split(b, second[1:-1])) for part in pair]
        )
        slabs.aggregate_row(state[y], first + second, merged)


def letkf(world, state, observed, top):
    own, bottom = slabs.reports(state, observed, top), top + len(state)
    leaving = {-1: own[own[:, 0] < top + RADIUS], 1: own[own[:, 0] >= bottom - RADIUS]}
    sides = [side for side in leaving if 0 <= world.rank + side < world.size]
    requests = [world.isend(leaving[side], world.rank + side) for side in sides]
    arrived = {side: world.recv(source=world.rank + side) for side in sides}
    slabs.letkf(state, np.concatenate([arrived.get(-1, own[:0]), own, arrived.get(1, own[:0])]), top)
    for request in requests:
        request.wait()


def main(job, output):
    from mpi4py import MPI

    world, target = MPI.COMM_WORLD, zarr.open_array(output).with_config({"write_empty_chunks": True})
    top, bottom = (min(10 * rank // world.size * job.block[0], job.shape[0]) for rank in (world.rank, world.rank + 1))
    warm = np.random.default_rng(0).random((20, 20, 8))
    slabs.letkf(slabs.per_point(warm, warm[..., 0].copy()), slabs.reports(warm, warm[..., 0])[::50])
    job.read("t", 0, slice(1))
    world.Barrier()
    began = MPI.Wtime()
    for layer in range(job.layers):
        state, observed = job.read("t", layer, slice(top, bottom)), job.read("obs", layer)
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
