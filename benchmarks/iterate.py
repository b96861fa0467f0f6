"""Measure `md.iterate` on two one-thread workers: python -m benchmarks.iterate"""

import argparse
import gc
import os
import statistics
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import dask
import numpy as np
import psutil
from distributed import Client, LocalCluster, get_worker, wait
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

import mammoth_dask as md
from examples.mapreduce import kmeans, word_count

WORKERS = 2
PARTS = 16
DIMENSIONS = 20
CENTRES = 100


def read(path):
    """Read a compressed part, and leave a line in a log so that reads can be counted from outside."""
    note(path.with_name("reads"), path.name)
    with np.load(path) as archive:
        return archive["points"]


def read_and_map(key, path, centres):
    return kmeans.mapper(key, read(path), centres)


def lloyd(parts, mapper, start, iterations):
    try:
        md.iterate(parts, mapper, kmeans.reducer, kmeans.move, start, max_iterations=iterations)
    except md.NotConverged as stopped:
        return stopped.broadcast


def scikit_learn(points, start, iterations):
    with threadpool_limits(WORKERS):
        model = KMeans(CENTRES, init=start, n_init=1, max_iter=iterations, tol=0, algorithm="lloyd").fit(points)
    assert model.n_iter_ == iterations, "it converged early, so the work differs"
    return model.cluster_centers_


def cpu_seconds(client):
    return time.process_time() + sum(client.run(time.process_time).values())


def compare_kmeans(client, folder, size, iterations, repeats):
    points = np.random.default_rng(0).normal(size=(size, DIMENSIONS))
    start = points[:CENTRES].copy()
    paths = [folder / f"{number}.npz" for number in range(PARTS)]
    for path, part in zip(paths, np.array_split(points, PARTS)):
        np.savez_compressed(path, points=part)

    def from_files():
        return lloyd([dask.delayed(read)(path) for path in paths], kmeans.mapper, start, iterations)

    # Every run makes its parts anew, so each time includes sending or reading them.
    runs = {
        "scikit-learn, from memory": lambda: scikit_learn(points, start, iterations),
        "iterate, from memory": lambda: lloyd(np.array_split(points, PARTS), kmeans.mapper, start, iterations),
        "iterate, files read once": from_files,
        "iterate, files read each iteration": lambda: lloyd(paths, read_and_map, start, iterations),
    }
    lloyd(np.array_split(points[:1000], PARTS), kmeans.mapper, start, 1)  # compile on the workers
    scikit_learn(points[:20_000], start, 1)

    times = {name: [] for name in runs}
    cpu = {name: [] for name in runs}
    reads = {}
    centres = []
    for _ in range(repeats):
        for name, run in runs.items():
            (folder / "reads").write_text("")
            used = cpu_seconds(client)
            began = time.perf_counter()
            centres.append(run())
            times[name].append(time.perf_counter() - began)
            cpu[name].append(cpu_seconds(client) - used)
            reads[name] = len((folder / "reads").read_text().split())
            np.testing.assert_allclose(centres[-1], centres[0], atol=1e-8)

    print(f"k-means: {size:,} points, {DIMENSIONS} dimensions, {CENTRES} centres, {iterations} iterations")
    for name, seconds in times.items():
        wall = f"{statistics.median(seconds):6.2f} s  ({min(seconds):.2f} to {max(seconds):.2f})"
        print(f"  {name:36}{wall}, CPU {statistics.median(cpu[name]):.1f} s, {reads[name]} reads")
    peer, memory, cached, reloaded = map(statistics.median, times.values())
    print(f"  time over scikit-learn's: {memory / peer:.2f} from memory, {cached / peer:.2f} from files (aim: 1.5)")
    print(f"  speed-up over reloading: {reloaded / cached:.2f} (aim: 2)")


def resident_mib():
    gc.collect()
    return psutil.Process().memory_info().rss / 2**20


def empty_iterations(client, iterations):
    """Time iterations that do nothing, and watch the memory of every process and the scheduler's tasks."""
    seconds = []
    marks = {iterations // 5, iterations // 2, iterations}
    began = time.perf_counter()

    def merge(reduced, done):
        nonlocal began
        seconds.append(time.perf_counter() - began)
        if done + 1 in marks:
            workers = ", ".join(f"{size:.1f}" for size in client.run(resident_mib).values())
            tasks = len(client.cluster.scheduler.tasks)
            print(
                f"  after {done + 1}: client and scheduler {resident_mib():.1f} MiB, workers {workers}, {tasks} tasks"
            )
        began = time.perf_counter()
        return md.Done() if done + 1 == iterations else done + 1

    print(f"{iterations} empty iterations over {PARTS} parts")
    parts = [dask.delayed(np.ones)(1000) for _ in range(PARTS)]
    md.iterate(parts, lambda key, part, done: [(key, 0)], kmeans.reducer, merge, broadcast=0, max_iterations=iterations)
    median, slow = 1000 * np.percentile(seconds[1:], [50, 95])

    bare = []
    for _ in range(50):
        began = time.perf_counter()
        client.gather(client.map(abs, range(PARTS), pure=False))
        bare.append(1000 * (time.perf_counter() - began))
    print(f"  median {median:.0f} ms, 95th percentile {slow:.0f} ms (aim: 100)")
    print(f"  {median / np.median(bare):.1f} times a bare Client.map and gather, at {np.median(bare):.0f} ms")


def note(log, word):
    with open(log, "a") as file:
        print(word, file=file)


@contextmanager
def counting(label, log):
    """Print how often each word is noted within the block."""
    log.write_text("")
    yield
    counts = Counter(log.read_text().split())
    print(f"  {label:56}", ", ".join(f"{count} {word}" for word, count in counts.items()) or "none")


class Travelling:
    """A value that notes each time that it arrives in a process other than the one that made it."""

    def __init__(self, log, word, size):
        self.log = log
        self.word = word
        self.ballast = bytes(size)
        self.maker = os.getpid()

    def __setstate__(self, state):
        self.__dict__.update(state)
        if os.getpid() != self.maker:
            note(self.log, self.word)

    def __sizeof__(self):
        return len(self.ballast)


def count_chained_loads(log):
    def load():
        note(log, "loads")

    def two_jobs(parts):
        """Run five iterations of two jobs. `parts()` gives the parts of a job."""

        def merge(reduced, done):
            md.iterate(parts(), lambda *_: None)
            return md.Done() if done == 4 else done + 1

        md.iterate(parts(), lambda *_: None, merge=merge, broadcast=0)

    def loaders():
        return [dask.delayed(load)() for _ in range(PARTS)]

    with counting("two jobs an iteration for 5 iterations, sharing parts", log):
        shared = loaders()
        two_jobs(lambda: shared)
    with counting("  each job with parts of its own", log):
        two_jobs(loaders)


def count_broadcasts(client, log):
    value = Travelling(log, "copies", 2**20)
    with counting("a broadcast of 1 MiB", log):
        md.iterate(range(PARTS), lambda *_: None, broadcast=value)
    with counting("  as an argument of each task", log):
        wait([client.submit(lambda *_: None, part, value, pure=False) for part in range(PARTS)])
    with counting("  by Client.scatter(broadcast=True)", log):
        future = client.scatter(value, broadcast=True, hash=False)
        wait([client.submit(lambda *_: None, part, future, pure=False) for part in range(PARTS)])


def count_shuffled(client, log):
    def mapper(key, value, broadcast):
        return [(number, Travelling(log, "values", 2**14)) for number in range(10)]

    def reduce_share(number, *outputs):
        pairs = chain.from_iterable(outputs)
        return len([key for key, _ in pairs if key % WORKERS == number])

    workers = list(client.nthreads())
    with counting(f"sent between workers, of {10 * PARTS} mapped", log):
        md.iterate(range(PARTS), mapper, lambda key, values: len(values))
    with counting("  with each reducer fetching whole map results", log):
        maps = [client.submit(mapper, key, 0, 0, workers=workers[key % WORKERS], pure=False) for key in range(PARTS)]
        wait([client.submit(reduce_share, number, *maps, workers=worker) for number, worker in enumerate(workers)])

    texts = [" ".join(map(str, words)) for words in np.random.default_rng(0).zipf(1.5, (PARTS, 10_000))]
    for label, combiner in {"word count with a combiner": word_count.add, "  without": None}.items():
        lengths = md.iterate(texts, word_count.mapper, lambda word, counts: len(counts), combiner=combiner)
        print(f"  {label:56} {sum(lengths.values())} values reach the reducers")


def compare_uneven(client, log, iterations=5):
    """One worker is four times as slow. Dask may steal its tasks, and must then copy their parts."""
    slow = min(client.nthreads())

    def mapper(key, part, broadcast):
        time.sleep(0.08 if get_worker().address == slow else 0.02)

    def loaders():
        return [dask.delayed(Travelling)(log, "copies", 2**20) for _ in range(PARTS)]

    def count_iterations(reduced, done):
        return md.Done() if done == iterations else done + 1

    parts = loaders()
    md.iterate(parts, mapper)
    with counting(f"parts moved in {iterations} iterations with a slow worker", log):
        began = time.perf_counter()
        md.iterate(parts, mapper, merge=count_iterations, broadcast=1)
        ours = time.perf_counter() - began
    workers = list(client.nthreads())
    futures = [client.compute(part, workers=workers[key % WORKERS]) for key, part in enumerate(loaders())]
    wait(client.map(mapper, range(PARTS), futures, broadcast=None, pure=False))
    with counting("  by Client.map over persisted parts", log):
        began = time.perf_counter()
        for _ in range(iterations):
            wait(client.map(mapper, range(PARTS), futures, broadcast=None, pure=False))
        theirs = time.perf_counter() - began
    print(f"  iterate takes {ours / theirs:.2f} times as long as Client.map: {ours:.1f} s against {theirs:.1f} s")


def count_recovery(client, log):
    """One worker dies as it reduces. Its replacement then joins the job."""
    victim = min(client.run(os.getpid).values())

    def load():
        note(log, "loads")

    def mapper(key, part, broadcast):
        note(log, "maps")
        yield key, os.getpid()

    def reducer(key, pids):
        if os.getpid() == victim:
            os._exit(1)
        return pids[0]

    for label, reduce in {"one pass": None, "  when a worker dies in the reduce step": reducer}.items():
        parts = [dask.delayed(load)() for _ in range(PARTS)]
        with counting(label, log):
            hosts = md.iterate(parts, mapper, reduce)
    print(f"  parts on each worker after that: {sorted(Counter(hosts.values()).values())}")
    client.wait_for_workers(WORKERS, timeout=120)
    print("  a new worker has joined")
    with counting("  the next pass", log):
        hosts = md.iterate(parts, mapper, reducer)
    print(f"  parts on each worker after that: {sorted(Counter(hosts.values()).values())}")


def mechanisms(client, log):
    print(f"mechanisms, over {PARTS} parts")
    count_chained_loads(log)
    count_broadcasts(client, log)
    count_shuffled(client, log)
    compare_uneven(client, log)
    count_recovery(client, log)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=2_000_000)
    parser.add_argument("--iterations", type=int, default=20, help="of k-means")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--empty", type=int, default=500, help="empty iterations")
    parser.add_argument("--only", choices=["empty", "kmeans", "mechanisms"])
    options = parser.parse_args()
    # By default, the cluster gives up on a worker that takes over 15 s to restart.
    dask.config.set({"distributed.deploy.lost-worker-timeout": "600s"})
    cluster = LocalCluster(n_workers=WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client, tempfile.TemporaryDirectory() as folder:
        if options.only in (None, "empty"):
            empty_iterations(client, options.empty)
        if options.only in (None, "kmeans"):
            compare_kmeans(client, Path(folder), options.points, options.iterations, options.repeats)
        if options.only in (None, "mechanisms"):  # last, since it ends a worker
            mechanisms(client, Path(folder) / "notes")


if __name__ == "__main__":
    main()
