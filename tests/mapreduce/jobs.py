"""Small loaders, mappers and reducers, and ways to watch them."""

import gc
import os
import time
from collections import Counter, namedtuple

import dask

import mammoth_dask as md

Pair = namedtuple("Pair", "first second")


class Log:
    """Lines written from any process."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def add(self, *words):
        with open(self.path, "a") as file:
            file.write(" ".join(map(str, words)) + "\n")

    def counts(self):
        return Counter(self.path.read_text().splitlines())


def load(log, number):
    log.add(number)
    return number, os.getpid()


def loaders(log, count):
    return [dask.delayed(load)(log, number) for number in range(count)]


def once_each(count):
    return Counter(map(str, range(count)))


def echo(key, value, broadcast):
    yield key, value


def only(key, values):
    (value,) = values
    return value


def add(key, values):
    return sum(values)


def stop_after(iterations):
    return lambda reduced, done: md.Done(reduced) if done + 1 == iterations else done + 1


def traffic(heard):
    return [(event["loads"], event["cache_hits"]) for event in heard]


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        gc.collect()
        time.sleep(0.02)
