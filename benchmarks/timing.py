"""Timing whole calls, warm, side by side."""

import os
import threading
import time
from contextlib import contextmanager

import dask
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_limits


def best(*functions, repeat=5):
    """The least time and the result of each function. They take turns, so that noise hits all alike."""
    results = [function() for function in functions]
    times = [[] for _ in functions]
    for _ in range(repeat):
        for function, seconds in zip(functions, times):
            began = time.perf_counter()
            function()
            seconds.append(time.perf_counter() - began)
    return [min(seconds) for seconds in times], results


@contextmanager
def cores(count):
    """Confine this process, Dask's threads and BLAS to some cores."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    scheduler = "threads" if count > 1 else "sync"
    try:
        with threadpool_limits(1), dask.config.set(scheduler=scheduler, num_workers=count):
            yield
    finally:
        os.sched_setaffinity(0, allowed)


@contextmanager
def cluster(workers, **keywords):
    """One-thread workers, by default each in its own process."""
    local = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": 50,
        "memory_limit": 0,
    }
    with LocalCluster(n_workers=workers, threads_per_worker=1, **local | keywords) as made, Client(made) as client:
        yield client


def timed(function):
    """The time and the result of one call."""
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


@contextmanager
def sampling(measure, interval):
    """Yield a list that fills with the values of `measure()`, from before the block until its end."""
    samples = [measure()]
    done = threading.Event()

    def sample():
        while not done.wait(interval):
            samples.append(measure())

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def computed(method, *arguments, **keywords):
    """A function that makes a whole call of a method, and computes its result."""
    return lambda: method(*arguments, **keywords).compute()


def run_chosen(parts, names):
    """Run the functions with these names, or all of them if none is named."""
    for part in parts:
        if not names or part.__name__ in names:
            part()


def versus(name, ours, theirs, baseline, aim):
    print(f"{name}: {ours:.3f} s; {baseline} {theirs:.3f} s; {theirs / ours:.2f}x as fast (aim {aim})", flush=True)
