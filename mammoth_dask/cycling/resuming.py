"""Check that a store belongs to a call of `cycle`, and read back the state to go on from."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import xarray as xr

from ..inputs import as_dataset, like
from ..runtime import cluster
from .digests import has_rows, is_lazy, observations_digest, other_digests
from .setup import Setup
from .store import Store


def restored(setup: Setup, store: Store, number: int) -> Any:
    """Return the stored analysis of a cycle, or the first state for the number -1."""
    if number < 0:
        return setup.first
    first = as_dataset(setup.first)
    store.check(number, first)
    ds = store.analysis(number)
    for name in ds.variables.keys() & first.variables.keys():
        ds.variables[name].encoding = dict(first.variables[name].encoding)
        # Version 0.1.0 wrote such dates as NaT.
        if first[name].dtype in ("M8[s]", "M8[ms]") and ds[name].isnull().all() and first[name].notnull().any():
            raise ValueError(f"the store {store.path} has lost the dates of {name!r}: start again with another")
    return like(setup.first, ds if cluster.active_client() else ds.load(), len(ds.data_vars) > 1)


def skip_finished(
    setup: Setup, described: dict[str, str], sets: Iterator[Any], store: Store, allow_changes: bool
) -> int:
    """Take the finished cycles' observations from `sets`, and return the number of those cycles.

    A store that another state, other observations or other functions made is refused, and nothing is written to it.
    """
    about = store.about()
    if about is None:
        return 0
    if about["state"] != described["state"]:
        raise _refusal(store, "it began from another state")
    first = as_dataset(setup.first)
    digests = store.digests()
    # The last cycle, and the last that had any rows, each as a mapping from its number to its observations.
    last: dict[int, Any] = {}
    last_with_rows: dict[int, Any] = {}
    for number, given in enumerate(islice(sets, len(digests))):
        observations = setup.opened(given)
        last = {number: observations}
        if _check_observations(setup, store, number, observations, int(digests[number])):
            last_with_rows = last
    if len(digests) - 1 not in last:  # there are fewer sets than finished cycles, so nothing is left to do
        return len(digests)
    # An upgrade or an edit changes the code's hash. What matters then is whether the code still does the same.
    is_doubted = about["functions"] != described["functions"] and not allow_changes
    to_repeat = last | last_with_rows if is_doubted else {}
    for number, observations in to_repeat.items():
        if not _reproduces(setup, store, number, observations):
            which = "last cycle" if number in last else f"cycle {number}"
            fix = "If the change is meant, pass allow_changes=True"
            raise _refusal(store, f"this analysis and forecast do not reproduce its {which}. {fix}")
    store.check(len(digests) - 1, first, and_earlier=True)
    store.repair_metadata()
    return len(digests)


def _check_observations(setup: Setup, store: Store, number: int, observations: Any, stored: int) -> bool:
    """Refuse a set that is not the one that a finished cycle had. Return whether it has any rows."""
    table = setup.read(observations)
    first = as_dataset(setup.first)
    digest = observations_digest(table, first)
    if digest != stored:
        # Version 0.1.0 read some files differently, so for its cycles it is enough that the analysis is the same.
        is_old = store.is_from_first_release(number)
        is_same = stored in other_digests(table, first, is_old)
        if not is_same and not (is_old and _reproduces(setup, store, number, observations)):
            fix = "To resume, pass the same sets from the start"
            if is_lazy(table):
                fix += ", in memory if they were then"
            raise _refusal(store, f"its cycle {number} had other observations. {fix}")
    return has_rows(table, first, digest)


def _refusal(store: Store, cause: str) -> ValueError:
    return ValueError(f"the store {store.path} is from another set-up: {cause}. Repeat its call, or give another store")


def _reproduces(setup: Setup, store: Store, number: int, observations: Any) -> bool:
    """Run a finished cycle again, and tell whether it agrees with the store."""
    again = as_dataset(setup.analysed(setup.background(restored(setup, store, number - 1)), observations))
    store.check(number, as_dataset(setup.first))
    stored = store.analysis(number)
    if again.data_vars.keys() != stored.data_vars.keys() or again.sizes != stored.sizes:
        return False
    numeric = [name for name, values in stored.data_vars.items() if values.dtype.kind in "biuf"]
    checks = {name: _close(again.variables[name], stored.variables[name]).all() for name in numeric}
    return all(xr.Dataset(checks).compute().values())


def _close(new: xr.Variable, old: xr.Variable) -> xr.Variable:
    """Compare to rounding, which differs between processors and between releases."""
    if old.dtype.kind != "f":
        return new == old
    finite = old.where(abs(old) < np.inf)
    tolerance = max(1e-11, 4 * float(np.finfo(old.dtype).eps)) * abs(finite).max()
    return (new == old) | (abs(new - finite) <= tolerance) | (new.isnull() & old.isnull())
