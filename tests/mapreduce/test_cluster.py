"""Where tasks run, what travels, and lost workers."""

import os
import time
from collections import Counter

import dask
import numpy as np
import pytest
from distributed import Client

import mammoth_dask as md
from tests.mapreduce.jobs import Log, add, echo, eventually, loaders, once_each, only, stop_after, traffic


class Tracked:
    """A broadcast that says where it is unpacked."""

    def __init__(self, log, number, size):
        self.log, self.number, self.ballast = log, number, bytes(size)

    def __setstate__(self, state):
        self.__dict__.update(state)
        self.log.add(self.number, os.getpid())


def test_maps_and_reducers_use_both_workers(client):
    def mapper(key, value, broadcast):
        yield key, os.getpid()

    reduced = md.iterate([None] * 8, mapper, lambda key, pids: (pids[0], os.getpid()))
    for pids in zip(*reduced.values()):
        assert sorted(Counter(pids).values()) == [4, 4]


def test_the_scheduler_does_not_grow_and_ends_empty(client, cluster, log):
    scheduler, groups = cluster.scheduler, []
    parts = [*loaders(log, 2), np.ones(3), [1, 2]]

    def merge(reduced, done):
        eventually(lambda: len(scheduler.tasks) <= 9)  # the parts, and one for each kind of step
        groups.append(sum(len(span.groups) for span in scheduler.extensions["spans"].spans.values()))
        return stop_after(6)(reduced, done)

    md.iterate(parts, echo, only, merge, 0)
    assert len(set(groups)) == 1
    eventually(lambda: len(scheduler.tasks) == 3)  # a list is kept only for its job
    del parts
    eventually(lambda: not scheduler.tasks)


def test_maps_stay_with_their_parts_while_the_other_worker_idles(client, log):
    parts = loaders(log, 8)
    slow = md.iterate(parts, echo, only)[0][1]

    def mapper(key, part, done):
        time.sleep(0.1 * (part[1] == slow))
        yield "at home", part[1] == os.getpid()

    assert md.iterate(parts, mapper, add, stop_after(2), 0) == {"at home": 8}


@pytest.mark.parametrize("size", [0, 100_000])
def test_the_broadcast_reaches_each_worker_once(client, log, size):
    def merge(reduced, sent):
        assert set(reduced) == {sent.number}
        return md.Done() if sent.number == 2 else Tracked(log, sent.number + 1, size)

    md.iterate(range(8), lambda key, value, sent: [(sent.number, 1)], add, merge, Tracked(log, 0, size))
    assert log.counts() == Counter(f"{number} {pid}" for number in range(3) for pid in client.run(os.getpid).values())


# Lost workers: last, since the cluster has to start new ones


@pytest.mark.parametrize(("lazy", "step"), [(True, "map"), (False, "map"), (True, "reduce")])
def test_a_crash_costs_only_that_workers_parts(client, log, tmp_path, heard, lazy, step):
    parts = loaders(log, 6) if lazy else [np.array([number]) for number in range(6)]
    pids = md.iterate(parts, lambda key, part, _: [(key, os.getpid())], only)
    victim, maps = pids[0], Log(tmp_path / "maps")
    lost = {number for number, pid in pids.items() if pid == victim}

    def crash(at):
        if at == step and os.getpid() == victim:
            os._exit(1)

    def mapper(key, part, done):
        crash("map")
        maps.add(key, done)
        yield from [(0, part[0]), (1, 1)]

    def reducer(key, values):
        crash("reduce")
        return values

    assert md.iterate(parts, mapper, reducer, stop_after(2), 0) == {0: list(range(6)), 1: [1] * 6}
    assert traffic(heard)[1:] == [(len(lost), 6 - len(lost)), (0, 6)]
    assert all(maps.counts()[f"{number} 0"] == 1 for number in set(range(6)) - lost)
    if lazy:
        assert log.counts() == once_each(6) + Counter(map(str, lost))


def test_parts_follow_a_retiring_worker(client, log, heard):
    def merge(reduced, done):
        if not done:
            client.retire_workers([min(client.nthreads())], close_workers=True)
        return stop_after(2)(reduced, done)

    reduced = md.iterate(loaders(log, 4), lambda key, part, _: [(os.getpid(), part[0])], None, merge, 0)
    assert list(reduced.values()) == [[0, 1, 2, 3]]
    assert traffic(heard) == [(4, 0), (0, 4)]


def test_a_mapper_that_always_crashes_is_given_up(cluster):
    settings = dask.config.set({"distributed.scheduler.allowed-failures": 0})
    with Client(cluster), settings, pytest.raises(RuntimeError, match="lost in 1 attempts"):
        md.iterate([1], lambda *_: os._exit(1))
