"""Kernels that compile at once, for other processes to import."""

from mammoth_dask.simd.jit import kernel


@kernel
def early(x):
    return x + 1


@kernel
def late(x):
    return 2 * x


def exercise():
    late(1)


def fail():
    raise SystemExit(1)


def compilations(function):
    return sum(function.stats.cache_misses.values())


def call_late():
    return late(20), compilations(late)
