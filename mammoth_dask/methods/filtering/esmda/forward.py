"""Run the user's model, and name the member for which it fails."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
import xarray as xr

from ....inputs import as_dataset
from ....observations.table import Table
from ....runtime import witness
from ...method import Method
from ...observing.call import Call
from ...observing.roster import Roster
from . import arrays, holding
from .fields import Sampling
from .predictions import PREDICTED, Predictions

_MOST_NAMED = 10
_FOR_FIELDS = ("operator", "winds", "lapse_rate")
"""The keywords that say how a state is observed."""


@dataclass(frozen=True)
class Forward:
    model: Callable[[Any], Any]
    method: Method
    table: Table
    call: Call
    """That of the LETKF on the unknowns."""

    @property
    def member(self) -> str:
        return str(self.call.member)

    @property
    def roster(self) -> Roster:
        return Roster.of(self.call.ds, self.member)

    def predictions(self, ds: xr.Dataset, when: str) -> Predictions:
        """Run the model, and return the rows with their priors. `when` names the step, for errors."""
        predictions = self._predicted(ds, when)
        priors = predictions.table.columns[PREDICTED]
        if len(priors) and not np.isfinite(priors).any():
            raise ValueError(
                f"forward gave no finite prior {when}: it has NaN for every member at every row, or the rows lie "
                f"outside the grid or the times of its result"
            )
        if self.method.observing.outlier != math.inf:
            self.roster.refuse_fills(priors, f"what forward gave {when}")
        return predictions

    def _predicted(self, ds: xr.Dataset, when: str) -> Predictions:
        with self._naming_a_failure(ds, when):
            returned = self._run(ds)
            is_state = arrays.is_state(returned, self.table, self.call)
            if not is_state:
                (returned,) = dask.compute(returned, traverse=isinstance(returned, list | tuple))
        if is_state:
            return self._of_state(ds, as_dataset(returned), when)

        keywords = self.method.observing
        priors = arrays.as_priors(returned, self.table, ds, self.member)
        for name in _FOR_FIELDS:
            if getattr(keywords, name):
                raise ValueError(
                    f"{name}= is for observing a Dataset, but forward returned the priors themselves: leave it out, "
                    f"or return the model's fields as a Dataset"
                )
        unit = returned.attrs.get("units") if isinstance(returned, xr.DataArray) else None
        return Predictions.of_array(self.table, priors, unit, keywords)

    def _of_state(self, ds: xr.Dataset, state: xr.Dataset, when: str) -> Predictions:
        state = arrays.with_members_of(state, ds, self.member)
        if self.method.observing.operator or self.table.find("variable"):
            state = self._with_parameters(state, ds)
        try:
            sampling = Sampling(self.method, state, ds, self.table, self.member)
        except (TypeError, ValueError) as error:
            error.add_note("Here, ds is the Dataset that forward returned. The priors themselves go in an array")
            raise
        if not dask.is_dask_collection(state):
            return Predictions.of_fields(self.table, sampling.computed(), self.method.observing)
        with self._naming_a_failure(ds, when):  # the model runs only now
            return Predictions.of_fields(self.table, sampling.computed(), self.method.observing)

    def _with_parameters(self, state: xr.Dataset, ds: xr.Dataset) -> xr.Dataset:
        """Add the parameters that the model has not returned, for operators to read and rows to name."""
        taken = set(state.dims) - {self.member}
        lacking = [name for name in self.call.parameters if name not in state.variables]
        return state.assign({name: ds.variables[name] for name in lacking if taken.isdisjoint(ds[name].dims)})

    def _run(self, ds: xr.Dataset) -> Any:
        """Call the model on a copy, which it may change."""
        with witness.looking_away():
            return self.model(holding.lent(ds, self.call.ds))

    @contextmanager
    def _naming_a_failure(self, ds: xr.Dataset, when: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            index = self._failing_member(ds)
            if index is None:
                error.add_note(f"in forward, {when}")
            else:
                _begin_with(error, f"forward failed {when}, for the member {self._labels([index])}")
            raise

    def _failing_member(self, ds: xr.Dataset) -> int | None:
        """Find a member for which the model fails by itself, by halving. Return None unless it works for others."""

        def fails(members: np.ndarray) -> bool:
            try:
                returned = self._run(ds.isel({self.member: members}))
                dask.compute(returned.count() if isinstance(returned, xr.Dataset | xr.DataArray) else returned)
            except Exception:
                return True
            return False

        everyone = np.arange(ds.sizes[self.member])
        suspects = everyone
        works_for_others = False
        while len(suspects) > 1:
            half, rest = np.array_split(suspects, 2)
            if fails(half):
                suspects = half
            else:
                suspects = rest
                works_for_others = True

        others = everyone[[-1, len(everyone) // 2]]
        works_for_others = works_for_others or not all(fails(np.array([other])) for other in others)
        return int(suspects[0]) if works_for_others and fails(suspects) else None

    def refuse_gaps(self, rows: Table, when: str, even_for_all: bool = False) -> None:
        """Refuse rows at which some members have no prior, or with `even_for_all`, at which none has one."""
        is_absent = ~np.isfinite(rows.columns[PREDICTED])
        has_none = is_absent.all(axis=1)
        if even_for_all and has_none.any():
            raise ValueError(
                f"forward gave NaN for every member {when}, in row {rows.rows[has_none][0]} of observations, which the "
                f"first step used. Has the update left the range in which the model works? Limit it with bounds="
            )

        is_absent[has_none] = False
        members = np.flatnonzero(is_absent.any(axis=0)).tolist()
        if members:
            lacking = rows.rows[is_absent.any(axis=1)]
            raise ValueError(
                f"forward gave NaN or infinity {when}, for the member {self._labels(members)}, in {len(lacking):,} "
                f"of the rows, such as row {lacking[0]}. Repair the model or limit the unknowns with bounds=, or "
                f"leave out those rows, or the members with ds.drop_isel({self.member}={members})"
            )

    def _labels(self, members: list[int]) -> str:
        labels = self.roster.labels
        named = ", ".join(f"{self.member}={labels[index]}" for index in members[:_MOST_NAMED])
        return f"{named} and {len(members) - _MOST_NAMED} more" if len(members) > _MOST_NAMED else named


def _begin_with(error: Exception, words: str) -> None:
    """Put some words before an error's message, or in a note if its class makes the message in its own way."""
    if type(error).__str__ is BaseException.__str__ and len(error.args) <= 1:
        error.args = (f"{words}: {error}",)
    else:
        error.add_note(words)
