"""A result's keys say which functions made it."""

import sys

import numba
import pytest

from mammoth_dask.functions.fingerprint import fingerprint
from tests.cases import defined, result, values


@pytest.mark.parametrize("speed", [lambda function: function, numba.njit])
def test_a_function_redefined_under_its_old_name(speed):
    first, second = (speed(defined(f"def f(state, obs): return {{'k': {k}}}")["f"]) for k in (1.0, 2.0))
    assert result(first).data.name == result(first).data.name
    assert values(result(first), result(second)) == [1, 2]


@pytest.mark.parametrize(
    "using",
    [
        lambda module: module.trigger,
        lambda module: lambda state, obs: {"k": module.plain()},
        lambda module: numba.njit(lambda state, obs: {"k": module.K}),
        lambda module: defined("f = lambda s, o: {'k': edited.settings.K}", edited=sys.modules["edited"])["f"],
    ],
)
def test_an_edited_and_reloaded_module(edit, using):
    before = result(using(edit(1.0)))
    assert values(before, result(using(edit(2.0)))) == [1, 2]


def test_an_object_is_known_by_its_attributes_and_by_what_they_name(edit):
    holder = defined("class Holder: pass", __name__="__main__")["Holder"]()
    holder.module = edit(1)
    function = lambda: holder.module.K
    before = fingerprint(function)
    assert fingerprint(function) == before
    edit(2)
    assert fingerprint(function) != before


@pytest.mark.parametrize("body", ["import edited.settings; return edited.settings.K", "return module.cached()"])
def test_keys_see_through_local_imports_and_caches(edit, body):
    function = defined(f"def f(): {body}", module=edit(1))["f"]
    before = fingerprint(function)
    edit(2)
    assert fingerprint(function) != before
