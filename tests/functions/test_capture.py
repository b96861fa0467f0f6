"""A result is that of the functions as they were at the call."""

import collections
import functools
import pickle
from types import SimpleNamespace

import cloudpickle
import numba
import numpy as np
import pandas as pd
import pytest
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
    ],
)
def test_a_change_after_the_call_does_not_reach_its_result(source, change):
    tools = {"njit": numba.njit, "batched": md.batched, "partial": functools.partial}
    tools |= {"collections": collections, "pd": pd, "xr": xr}
    scope = defined(CLASSES + source, __name__="__main__", np=np, SimpleNamespace=SimpleNamespace, **tools)
    before = result(scope["f"])
    exec(change, scope)
    assert values(before, result(scope["f"])) == [1, 2]


def test_a_function_may_still_keep_a_log():
    counts, seen = {"calls": 0}, []

    def trigger(state, obs):
        counts["calls"] += 1
        seen.append(obs.x)
        return {"k": 1}

    result(trigger).compute()
    assert (counts, seen) == ({"calls": 1}, [0])


def test_the_logs_of_several_lazy_results_add_up():
    settings, by_gain, hits, calls = {"gain": 0, "calls": 0}, {}, np.zeros(2, int), 0

    def trigger(state, obs):
        nonlocal calls
        calls += 1
        settings["calls"] += 1
        hits[1] += 1
        by_gain.setdefault("seen", []).append(settings["gain"])
        return {"k": settings["gain"]}

    results = []
    for settings["gain"] in (1, 2, 3):
        results.append(result(trigger))
    assert values(*results) == [1, 2, 3]
    assert (settings, sorted(by_gain["seen"]), hits.tolist(), calls) == ({"gain": 3, "calls": 3}, [1, 2, 3], [0, 3], 3)


def test_a_copied_class_reaches_a_worker():
    scope = defined(CLASSES + "P = Derived()\nf = lambda: P.scaled() * isinstance(P, Settings)", __name__="__main__")
    pickled = cloudpickle.dumps(snapshot(scope["f"])[0])
    assert pickle.loads(pickled)() == 1


class Counter:
    def __init__(self):
        self.calls = 0

    def __call__(self, state, obs):
        self.count()

    def count(self):
        self.calls += 1


@pytest.mark.parametrize("using", [lambda counter: counter, lambda counter: lambda state, obs: counter.count()])
@pytest.mark.filterwarnings("ignore:dropped")
def test_an_object_may_still_keep_a_log(using):
    counter = Counter()
    result(using(counter)).compute()
    assert counter.calls == 1


def test_a_snapshot_carries_its_module_to_a_worker_that_has_another_edit(edit):
    module = edit(1)
    pickled = cloudpickle.dumps(snapshot(lambda: module.plain())[0])
    edit(2)
    assert pickle.loads(pickled)() == 1


def test_an_operator_is_as_it_was_at_the_call():
    ensemble, gain = xr.Dataset({"t": (("member", "x"), [[-1.0], [0.0], [1.0]])}), np.ones(1)
    analyse = functools.partial(md.letkf, ensemble, {"x": [0], "value": [4]}, radius=1, error=1)
    before = analyse(operator=lambda state: gain[0] * state.t).t.mean()
    gain *= 2
    assert values(before, analyse(operator=lambda state: gain[0] * state.t).t.mean()) == pytest.approx([2, 1.6])
