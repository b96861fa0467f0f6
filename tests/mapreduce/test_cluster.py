"""Where tasks run, what travels, and lost workers."""

import os
import threading
import time
from collections import Counter

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker

import mammoth_dask as md
from tests.mapreduce.jobs import Log, add, echo, eventually, loaders, once_each, only, stop_after, traffic

pytestmark = pytest.mark.slow

PROCESSES = True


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


@pytest.fixture
def growing():
    """A client with one worker in this process, and a function that adds a second."""
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(processes=False, protocol="tcp://", **options) as cluster, Client(cluster) as client:

        def grow():
            cluster.scale(2)
            client.wait_for_workers(2)

        yield grow


def where(key, part, broadcast):
    yield key, get_worker().name


def test_a_worker_that_joins_takes_its_share_and_nothing_is_loaded_again(growing, log, heard):
    parts, history = [*loaders(log, 4), *(np.ones(2) for _ in range(4))], []

    def merge(hosts, done):
        history.append(hosts)
        if not done:
            growing()
        return stop_after(3)(hosts, done)

    md.iterate(parts, where, only, merge, 0)
    assert [sorted(Counter(hosts.values()).values()) for hosts in history] == [[8], [4, 4], [4, 4]]
    # A later job on one worker's parts alone moves none of them.
    own = {key: parts[key] for key, host in history[1].items() if host == history[1][0]}
    assert md.iterate(own, where, only) == {key: history[1][0] for key in own}
    assert history[2] == history[1] and log.counts() == once_each(4)
    assert traffic(heard) == [(8, 0), (0, 8), (0, 8), (0, 4)]


def test_parts_that_are_persisted_or_cannot_be_pickled_stay_when_a_worker_joins(growing):
    locks = [dask.delayed(lambda: threading.Lock())() for _ in range(2)]
    parts = [*locks, *dask.persist(dask.delayed(abs)(-1), dask.delayed(abs)(-2)), np.ones(2)]

    def merge(hosts, earlier):
        if earlier:
            return md.Done([key for key in hosts if hosts[key] != earlier[key]])
        growing()
        return hosts

    assert md.iterate(parts, where, only, merge) == [4]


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


@pytest.mark.parametrize("lazy", [True, False])
def test_a_replaced_worker_takes_parts_back_and_may_be_lost_again(client, log, lazy):
    parts = loaders(log, 4) if lazy else [np.array([number]) for number in range(4)]
    survivor, pids = min(client.run(os.getpid).values()), []

    def mapper(key, part, done):
        if done in (1, 3) and os.getpid() in set(pids[-1]) - {survivor}:
            os._exit(1)
        yield part[0], os.getpid()

    def merge(reduced, done):
        assert list(reduced) == [0, 1, 2, 3]
        pids.append(list(reduced.values()))
        if done == 1:
            client.wait_for_workers(2)
        return stop_after(4)(reduced, done)

    md.iterate(parts, mapper, only, merge, 0)
    assert sorted(Counter(pids[2]).values()) == [2, 2] and set(pids[2]) != set(pids[0])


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
