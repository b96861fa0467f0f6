"""Check that a store belongs to a call of `cycle`, and read back the state to go on from."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import xarray as xr

from ..grids.outputs import INFLATION
from ..inputs import as_dataset, like
from ..io.writing.members import member_dimension
from ..io.writing.spilling import with_small_loaded
from ..runtime import cluster
from ..version import __version__
from .digests import digest_if_lazy, has_rows, is_lazy, observations_digest
from .setup import Background, Setup
from .store import Store

_IF_MEANT = "If the change is meant, pass allow_changes=True"


def restored(setup: Setup, store: Store, number: int) -> Any:
    """Return the stored analysis of a cycle, or the first state for the number -1. A model gets its files back."""
    setup.watch.reset()
    if setup.model:
        setup.model.start_from(store.restarts(number, setup.model.count))
    if number < 0:
        return setup.first

    first = as_dataset(setup.first)
    store.check(number, first)
    ds = store.analysis(number)
    for name in ds.variables.keys() & first.variables.keys():
        ds.variables[name].encoding = dict(first.variables[name].encoding)
        is_coarse = first[name].dtype in ("M8[s]", "M8[ms]")  # the earliest stores have NaT for such dates
        if is_coarse and ds[name].isnull().all() and first[name].notnull().any():
            raise ValueError(f"the store {store.path} has lost the dates of {name!r}: start again with another")
    if setup.streams(ds):
        ds = with_small_loaded(ds)
    elif not cluster.active_client():
        ds = ds.load()
    return like(setup.first, ds, len(ds.data_vars) > 1)


def skip_finished(
    setup: Setup, described: dict[str, str], sets: Iterator[Any], store: Store, allow_changes: bool
) -> int:
    """Take the finished cycles' observations from `sets`, and return the number of those cycles.

    A store that another state, other observations or other functions made is refused, and nothing is written to it.
    """
    about = store.about()
    if about is None:
        return 0
    checks = _Checks(setup, store, allow_changes)
    is_same_state = about["state"] == described["state"]
    if not is_same_state:
        checks.refuse_other_state()

    digests = store.digests()
    # The last cycle, and the last that had any rows, each as a mapping from its number to its observations.
    last: dict[int, Any] = {}
    last_with_rows: dict[int, Any] = {}
    for number, given in enumerate(islice(sets, len(digests))):
        observations = setup.opened(given)
        if number == 0 and not is_same_state:
            checks.require_same_result(0, observations, "it began from another state")
        last = {number: observations}
        if checks.check_observations(number, observations, digests[number]):
            last_with_rows = last
    if len(digests) - 1 not in last:  # there are fewer sets than finished cycles, so nothing is left to do
        return len(digests)

    # An upgrade or an edit changes the code's hash. What matters then is whether the code still does the same.
    # A user's own function keeps its hash, but the defaults of adaptive inflation differ between releases.
    has_inflation = any(name.endswith(INFLATION) for name in about["data"])
    may_have_other_defaults = has_inflation and store.is_from_another_release(len(digests) - 1)
    if about["functions"] != described["functions"] or may_have_other_defaults:
        for number, observations in (last | last_with_rows).items():
            which = "last cycle" if number in last else f"cycle {number}"
            checks.require_same_result(number, observations, f"this analysis and forecast do not reproduce its {which}")
    store.check(len(digests) - 1, as_dataset(setup.first), and_earlier=True)
    store.tidy()
    return len(digests)


def refuse_one_for_all(ds: xr.Dataset, store: Store) -> None:
    """Refuse a store of version 0.1.0 that has one value for all members, of a variable in which they differ."""
    member = member_dimension(ds)
    if member is None or not store.is_from_another_release(0):
        return
    stored = store.dimensions()
    for name, variable in ds.variables.items():
        if member in variable.dims and name in stored and member not in stored[str(name)]:
            raise ValueError(
                f"the store {store.path} cannot be resumed: each member's file has its own {name!r}, but the store has "
                f"one for all. Version 0.1.0 gave every member the first one's scalars, text and coordinates, so its "
                f"cycles were made with the wrong ones. The store still opens. Start again with another"
            )


class _Checks:
    """The comparisons of a call with its store. Where hashes cannot vouch for a cycle, it is run again, once."""

    def __init__(self, setup: Setup, store: Store, allow_changes: bool) -> None:
        self.setup = setup
        self.store = store
        self.allow_changes = allow_changes
        self.first = as_dataset(setup.first)
        self._reproduced: set[int] = set()

    def refuse_other_state(self) -> None:
        """Refuse a first state with another hash, unless another version may have read the same files that way."""
        if not self.store.is_from_another_release(0):
            raise self._refusal("it began from another state")
        refuse_one_for_all(self.first, self.store)

    def check_observations(self, number: int, observations: Any, stored: int) -> bool:
        """Refuse a set that is not the one that a finished cycle had. Return whether it has any rows."""
        table = self.setup.read(observations)
        digest = observations_digest(table, self.first)
        is_same = digest == stored or (not is_lazy(table) and digest_if_lazy(table, self.first) == stored)
        if not is_same:
            cause = f"its cycle {number} had other observations. To resume, pass the same sets from the start"
            if is_lazy(table):
                cause += ", in memory if they were then"
            if not self.store.is_from_another_release(number):
                raise self._refusal(cause)
            self.require_same_result(number, observations, cause)
            self.store.accept(number, digest)
        return has_rows(table, self.first, digest)

    def require_same_result(self, number: int, observations: Any, cause: str) -> None:
        """Run a finished cycle again, and refuse the store for `cause` if the result is another."""
        if self.allow_changes or number in self._reproduced:
            return
        background = self.setup.background(restored(self.setup, self.store, number - 1), kept=self.store.dimensions())
        refuse_one_for_all(as_dataset(background.state), self.store)
        self.store.check(number, self.first)
        try:
            if self._reproduces(number, background, observations):
                self._reproduced.add(number)
                return
        except ValueError as error:
            cause += f" (the analysis of cycle {number} is now refused: {error})"
        if not self.store.is_from_another_release(number):
            raise self._refusal(f"{cause}. {_IF_MEANT}")
        raise ValueError(
            f"the store {self.store.path} is from another version, and {cause}. If your call is the same as then, "
            f"the cause is that some results and some readings of files were corrected in {__version__}: see the "
            f"changelog. To go on from the stored analyses with the corrected code, pass allow_changes=True"
        )

    def _reproduces(self, number: int, background: Background, observations: Any) -> bool:
        again = as_dataset(self.setup.analysed(background.state, observations, background.before))
        stored = self.store.analysis(number)
        if again.data_vars.keys() != stored.data_vars.keys() or again.sizes != stored.sizes:
            return False
        numeric = [name for name, values in stored.data_vars.items() if values.dtype.kind in "biuf"]
        agreements = {name: _close(again.variables[name], stored.variables[name]).all() for name in numeric}
        return all(xr.Dataset(agreements).compute().values())

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"the store {self.store.path} is from another set-up: {cause}. Repeat its call, or give another store"
        )


def _close(new: xr.Variable, old: xr.Variable) -> xr.Variable:
    """Compare to rounding, which differs between processors and between releases."""
    if old.dtype.kind != "f":
        return new == old
    finite = old.where(abs(old) < np.inf)
    rounding = max(1e-11, 4 * float(np.finfo(old.dtype).eps))
    is_near = abs(new - finite) <= rounding * abs(finite).max()
    return (new == old) | is_near | (new.isnull() & old.isnull())
