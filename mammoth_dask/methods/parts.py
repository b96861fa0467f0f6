"""A method, laid out for one state and one table: the runs that it takes, and how their results are put together."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
import xarray as xr
from dask.tokenize import tokenize

from ..core import compile_run
from ..functions.arguments import Batch, Fields, Lazy, Outcome
from ..graph.aggregating import Results
from ..graph.building import Triggers
from ..graph.reducing import Unplaced
from ..graph.tasks import SerialResult
from ..kernels.transitions import Transitions
from ..kernels.trigger import DoubtedOutcome
from ..planning.schedule import Schedule, Use, make_schedule
from .observing.buddies import BuddyCheck
from .observing.call import Call
from .observing.control import BUDDY, QualityControl
from .observing.priors import Priors
from .observing.rows import MeasuredRows

Transition = Callable[[Lazy, Lazy, np.ndarray], Fields]
"""Given `state`, `obs` and the priors, it returns the fields that a solver needs.

A field whose name begins with an underscore is only for a serial step, and goes no further.
"""

SolverStep = Callable[[Sequence[Transitions], np.ndarray], Sequence[Fields]]
"""A solver's serial step. Given each updated grid's transitions, and which may act, it returns their new fields."""


class Estimator(Protocol):
    """Estimates each row from the others, for `cross_validate`."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of what `estimates` returns."""

    def fields(self, state: Lazy, obs: Lazy, priors: np.ndarray) -> Fields:
        """Return what it needs of each row, beside the row's transition."""

    def estimates(self, transitions: Transitions, priors: np.ndarray, usable: np.ndarray) -> Fields:
        """Return the columns of the result, given every row's transition and prior, and which rows may act."""


@dataclass(frozen=True)
class Part:
    """One run of a method. No row is in two parts of a call, so each row has one verdict."""

    rows: MeasuredRows
    uses: Sequence[Use]
    """The grids, with the main one first."""
    transition: Transition
    estimator: Estimator | None
    """None where the mathematics gives no estimates in one pass."""
    buddies: BuddyCheck | None = None
    step: SolverStep | None = None
    unplaced: Sequence[Unplaced] = ()
    """The results that lie on no grid: parameters, and what goes with them."""

    @property
    def is_serial(self) -> bool:
        return bool(self.buddies or self.step)

    def schedule(self, call: Call) -> Schedule:
        # In a serial step, an observation that covers no point still acts on those that do.
        machine = call.runtime.machine
        return make_schedule(self.uses, self.rows.table, call.options, machine, keep_unreached=self.is_serial)

    def results(self, call: Call) -> Sequence[Results]:
        """Return the lazy results of each grid that has an aggregate, and then the unplaced ones, if there are any."""
        schedule = self.schedule(call)
        trigger = _Trigger(self.rows.priors, self.rows.control, self.transition)
        triggers = Triggers(
            function=trigger,
            token=tokenize(trigger),
            steady=True,
            has_doubts=schedule.gives_verdicts,
            serial=_SerialStep(self.buddies, self.step) if self.is_serial else None,
            name=call.name,
        )
        return compile_run(schedule, triggers, call.runtime, self.unplaced)


class Analysis(ABC):
    """What a method would do with one state and one table."""

    call: Call
    parts: Sequence[Part]
    own_state: xr.Dataset | None = None
    """The state whose priors the tools report, if the method observes a larger ensemble than the user's."""

    def check(self) -> None:  # noqa: B027
        """Refuse what only an analysis would get wrong. The tools that look at the rows do not call this."""

    def account(self) -> dict[str, str]:
        """Say, for `plan`, what becomes of the variables that the method could change."""
        return {}

    @abstractmethod
    def result(self) -> xr.Dataset:
        """Return the lazy analysis."""


@dataclass(frozen=True)
class _Trigger:
    """The trigger of every built-in method: make each row's prior, check it, and return the solver's transition."""

    priors: Priors
    control: QualityControl
    transition: Transition
    compiled: ClassVar[bool] = False

    def __call__(self, batch: Batch) -> DoubtedOutcome:
        state, obs = (argument.values for argument in batch.arguments)
        priors = self.priors(state, obs)
        checked = self.control(state, obs, priors)
        fields = contiguous(self.transition(state, obs, priors))
        return DoubtedOutcome(Outcome(fields, checked.dropped, may_hold_nan=False), checked.tested, checked.signs)


def contiguous(fields: Fields) -> Fields:
    """Return the fields as the kernels take them: in C order, and in this machine's order of bytes."""
    return {name: np.ascontiguousarray(values, values.dtype.newbyteorder("=")) for name, values in fields.items()}


@dataclass(frozen=True)
class _SerialStep:
    """The buddy check, and then the solver's own serial step."""

    buddies: BuddyCheck | None
    step: SolverStep | None

    def __call__(self, by_grid: Sequence[Transitions]) -> SerialResult:
        acting = np.ones(len(by_grid[0]), bool)
        rejected = {}
        if self.buddies:
            rejected[BUDDY] = self.buddies.failing(by_grid[0], acting)
            acting = ~rejected[BUDDY]

        fields = self.step(by_grid, acting) if self.step else [each.fields for each in by_grid]
        onward = [{name: values for name, values in own.items() if not name.startswith("_")} for own in fields]
        return SerialResult(onward, rejected)
