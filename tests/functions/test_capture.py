"""A result is that of the functions as they were at the call."""

import collections
import contextlib
import functools
import pickle
import queue
import threading
from types import SimpleNamespace

import cloudpickle
import numba
import numpy as np
import pandas as pd
import pytest
import toolz
import xarray as xr

import mammoth_dask as md
from mammoth_dask.functions.capture import snapshot
from tests.cases import defined, result, values

CLASSES = """
SCALE = 1
class Gain:
    def __init__(self, k): self.set(k)
    def set(self, k): self.k = k
    def __call__(self, state, obs): return {"k": self.k * SCALE}
class Slotted:
    __slots__ = ["k"]
    def __init__(self, k): self.k = k
class Settings:
    k = 1
    def scaled(self): return self.k * SCALE
class Derived(Settings):
    def scaled(self): return super(Derived, self).scaled() + 0
class Scaling(Settings):
    def scaled(self): return super().scaled() / SCALE * SCALE
from dataclasses import dataclass, field, replace
from functools import cached_property
@dataclass(frozen=True)
class Frozen:
    k: list = field(default_factory=list)
    @cached_property
    def first(self): return self.k[0]
class Forwarding:
    def __init__(self, inner): self.inner = inner
    def __getattr__(self, name): return self.inner[name]
    def __getstate__(self): return vars(self)
    def __dask_tokenize__(self): return self.inner
from typing import NamedTuple, Protocol
class Scales(Protocol):
    def scaled(self): ...
class Follows(Scales):
    def scaled(self): return SCALE
class Pair(NamedTuple):
    k: int
    def scaled(self): return self.k * SCALE
class Table(dict):
    def scaled(self): return self["k"] * SCALE
def storing(read):
    def f(state, obs):
        out = {}
        out["k"] = np.add.reduceat(np.ones(1), [0])[0] * read()
        return out
    return f
"""


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("k = 1\nf = lambda state, obs: {'k': k}", "k = 2"),
        ("k = np.ones(1)\nf = lambda state, obs: {'k': k[0]}", "k += 1"),
        ("k = np.ones(1)\nf = njit(lambda state, obs: {'k': k[0]})", "k += 1"),
        ("k = np.ones(1)\nf = lambda state, obs, k=k: {'k': k[0]}", "k += 1"),
        ("k = np.ones(1)\nf = batched(lambda state, obs: {'k': k})", "k += 1"),
        ("k = np.ones(1)\nf = partial(lambda state, obs, k: {'k': k[0]}, k=k)", "k += 1"),
        ("k = {'a': [1]}\nf = lambda state, obs: {'k': k['a'][0]}", "k['a'][0] = 2"),
        ("k = SimpleNamespace(a=1)\nf = lambda state, obs: {'k': k.a}", "k.a = 2"),
        ("k = 1\nsteps = [lambda: k]\nf = lambda state, obs: {'k': steps[0]()}", "k = 2"),
        ("f = lambda state, obs: {'k': f.k}\nf.k = 1", "f.k = 2"),
        ("k = 1\ng = batched(lambda s, o: {'k': k})\nf = lambda state, obs: g(state, obs)", "k = 2"),
        ("f = Gain(1)", "f.set(2)"),
        ("f = Gain(np.ones(()))", "f.k += 1"),
        ("f = Gain(1)", "SCALE = 2"),
        ("gain = Gain(1)\nf = gain.__call__", "gain.k = 2"),
        ("gain = Gain(1)\nf = partial(gain)", "gain.k = 2"),
        ("gain = Gain(np.ones(1))\nf = batched(gain)", "gain.k *= 2"),
        ("gain = Gain(1)\ngain.me = gain\nf = lambda state, obs: {'k': gain.me.k}", "gain.k = 2"),
        ("slotted = Slotted(1)\nf = lambda state, obs: {'k': slotted.k}", "slotted.k = 2"),
        ("key = Gain(0)\nk = {key: 1}\nf = lambda state, obs: {'k': k[key]}", "k[key] = 2"),
        ("P = {'k': 1}\ndef f(s, o): return {'k': np.add.reduceat([P['k']], [0])[0]}", "P['k'] = 2"),
        ("P = {'k': 1}\ndef f(s, o):\n out = {}\n out['k'] = P['k']\n return out", "P['k'] = 2"),
        ("P = {'k': 1, 'n': 0}\ndef f(s, o):\n P['n'] += 1\n return {'k': P['k']}", "P['k'] = 2"),
        ("P, n = [1], 0\ndef f(s, o):\n global n\n n += 1\n return {'k': P[0]}", "P[0] = 2"),
        ("P = {}\nf = lambda state, obs: {'k': P.get('k', 1)}", "P['k'] = 2"),
        ("k = np.ones(1)\nf = storing(lambda: k[0])", "k += 1"),
        ("P = collections.defaultdict(int, k=1)\nf = storing(lambda: P['k'])", "P['k'] = 2"),
        ("P = collections.deque([1])\nf = storing(lambda: P[-1])", "P.append(2)"),
        ("P = collections.namedtuple('P', 'k')(np.ones(1))\nf = storing(lambda: P.k[0])", "P.k[0] = 2"),
        ("P = pd.Series({'k': 1})\nf = storing(lambda: P['k'])", "P['k'] = 2"),
        ("P = xr.Dataset({'k': ('x', [1])})\nf = storing(lambda: P.k.values[0])", "P.k[0] = 2"),
        ("P = xr.DataArray([1])\nf = storing(lambda: P.values[0])", "P[0] = 2"),
        ("f = storing(lambda: Settings.k)", "Settings.k = 2"),
        ("P = Settings()\nf = storing(lambda: P.scaled())", "SCALE = 2"),
        ("P = Derived()\nf = storing(lambda: P.scaled() * isinstance(P, Settings))", "Settings.k = 2"),
        ("P = Scaling()\nf = storing(lambda: P.scaled())", "SCALE = 2"),
        ("P = Frozen([1])\nf = storing(lambda: replace(P).k[0])", "P.k[0] = 2"),
        ("P = Follows()\nf = storing(lambda: P.scaled())", "SCALE = 2"),
        ("P = Pair(1)\nf = storing(lambda: P.scaled())", "SCALE = 2"),
        ("P = Table(k=1)\nf = storing(lambda: P.scaled())", "SCALE = 2"),
        ("P = np.array([Gain(1)])\nf = storing(lambda: P[0].k)", "P[0].k = 2"),
        ("P = Frozen([1])\nf = storing(lambda: P.first)", "P.k[0] = 2"),
        ("P = Forwarding({'k': 1})\nf = storing(lambda: P.k)", "P.inner['k'] = 2"),
        ("P = {'k': 1}\nget = P.get\nf = storing(lambda: get('k'))", "P['k'] = 2"),
        ("k = np.ones(1)\ng = partial(np.interp, 0, [0], k)\nf = storing(g)", "k += 1"),
        ("k = 1\ng = np.vectorize(lambda x: k)\nf = storing(lambda: g(0))", "k = 2"),
        ("k = 1\n@njit\ndef g(n): return g(n - 1) if n else k\nf = storing(lambda: g(2))", "k = 2"),
    ],
)
def test_a_change_after_the_call_does_not_reach_its_result(source, change):
    tools = {"njit": numba.njit, "batched": md.batched, "partial": functools.partial}
    tools |= {"collections": collections, "pd": pd, "xr": xr}
    scope = defined(CLASSES + source, __name__="__main__", np=np, SimpleNamespace=SimpleNamespace, **tools)
    before = result(scope["f"])
    exec(change, scope)
    assert values(before, result(scope["f"])) == [1, 2]


def test_what_a_function_stores_stays_in_its_copy():
    seen, counts, hits, calls = [], {"calls": 0}, np.zeros(1), 0

    def trigger(state, obs):
        nonlocal calls
        calls += 1
        counts["calls"] += 1
        hits[0] += 1
        seen.append(obs.x)
        return {"k": 1}

    assert values(result(trigger), result(trigger)) == [1, 1]
    assert (seen, counts, hits[0], calls) == ([], {"calls": 0}, 0, 0)


def test_a_queue_a_lock_and_an_exception_are_the_callers_own():
    seen, lock = queue.Queue(), threading.Lock()

    class Odd(Exception):
        pass

    def trigger(state, obs):
        with lock:
            seen.put((obs.x, lock.locked()))
        raise Odd

    with pytest.raises(Odd):
        result(trigger).compute()
    assert seen.get_nowait() == (0, True)


def test_a_copied_class_reaches_a_worker():
    source = "P = Derived()\nf = lambda: P.scaled() * isinstance(P, Settings) * Frozen([1]).first"
    scope = defined(CLASSES + source, __name__="__main__")
    pickled = cloudpickle.dumps(snapshot(scope["f"]))
    assert pickle.loads(pickled)() == 1


@pytest.mark.parametrize(
    "wrap",
    [
        np.vectorize,
        lambda function: np.vectorize(function, otypes=[float]),
        lambda function: np.frompyfunc(function, 1, 1),
        functools.cache,
        functools.singledispatch,
        np.errstate(all="ignore"),
        contextlib.contextmanager(lambda: (yield))(),
        lambda function: toolz.compose(float, function),
        numba.vectorize,
    ],
)
def test_a_wrapped_function_of_a_module_is_as_it_was_at_the_call(edit, wrap):
    module = edit(1)
    module.scaled = wrapped = wrap(module.scaled)
    wrapped(3.0)  # some wrappers keep what they make at their first call
    trigger = lambda state, obs: {"k": float(wrapped(1.0))}
    before = result(trigger)
    module.K = 2
    assert values(before, result(trigger)) == [1, 2]


def test_a_snapshot_carries_its_module_to_a_worker_that_has_another_edit(edit):
    module = edit(1)
    pickled = cloudpickle.dumps(snapshot(lambda: module.plain() * module.cached()))
    edit(2)
    assert pickle.loads(pickled)() == 1


def test_an_operator_is_as_it_was_at_the_call():
    ensemble, gain = xr.Dataset({"t": (("member", "x"), [[-1.0], [0.0], [1.0]])}), np.ones(1)
    analyse = functools.partial(md.letkf, ensemble, {"x": [0], "value": [4]}, radius=1, error=1)
    before = analyse(operator=lambda state: gain[0] * state.t).t.mean()
    gain *= 2
    assert values(before, analyse(operator=lambda state: gain[0] * state.t).t.mean()) == pytest.approx([2, 1.6])
