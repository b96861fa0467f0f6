"""The form in which a task calls a user's function, and the speed of functions that take a whole batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import update_wrapper
from typing import Any, ClassVar, Protocol

import numpy as np

from .arguments import NO_TRANSITION, Argument, Batch, Lazy, Outcome
from .checks import as_mapping, as_numbers, check_entries, check_names, check_point_shape, check_shape, say_where
from .mixing import Trials, check_part, run_parts


class batched:
    """Mark a trigger, an aggregate or a transform that takes many observations or points at once.

    Every field gains a leading axis. Transitions, and a trigger's `reach`, are flat: item `i` has the entries
    `starts[i]:starts[i + 1]`, and at least one. A trigger may also return `"drop"`: a boolean for each
    observation, or a mapping of such arrays by reason.

    An item's result must not depend on the rest of its batch. Some batches are also run in parts, and the call is
    refused if the results differ by more than rounding. BLAS (`@`, `np.dot`) rounds a row differently in another
    batch; `np.add.reduceat` and elementwise arithmetic do not.

    Parameters
    ----------
    function : callable
        The function to mark. Write `@md.batched` above its definition.

    Examples
    --------
    >>> @batched
    ... def aggregate(transitions, state):
    ...     sums = np.add.reduceat(transitions.innovation, transitions.starts[:-1])
    ...     return {"t": state.t + sums / np.diff(transitions.starts)}
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"batched takes a function, not {function!r}: write @md.batched above its def")
        update_wrapper(self, function, updated=())
        self.function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


class Speed(Protocol):
    """A user's function, wrapped so that it takes a batch: `Plain`, `Batched` or `Compiled`."""

    @property
    def compiled(self) -> bool:
        """Whether it runs as compiled code."""

    def __call__(self, batch: Batch) -> Outcome: ...


@dataclass(frozen=True)
class Batched:
    """A function that was marked with `md.batched`."""

    function: Callable[..., Any]
    trials: Trials | None = None
    """For a user's function, which of its batches are also run in parts, to see that it keeps its items apart."""
    compiled: ClassVar[bool] = False

    def __call__(self, batch: Batch) -> Outcome:
        # The parts go first, since the function may scribble on its arguments.
        parts = run_parts(self._call, batch) if self.trials and self.trials.is_due(batch) else []
        try:
            outcome = self._call(batch)
        except Exception as error:
            say_where(error, f"in {batch.role}, for a batch of {batch.size} that begins with {batch.describe(0)}")
            raise
        for part in parts:
            check_part(part, batch, outcome)
        return outcome

    def _call(self, batch: Batch) -> Outcome:
        role = batch.role
        result = self.function(*map(whole, batch.arguments))
        if result is None:
            return Outcome({}, {NO_TRANSITION: np.ones(batch.size, bool)})

        result = dict(as_mapping(result, role))
        drop = result.pop("drop", {}) if role == "trigger" else {}
        reasons = drop if isinstance(drop, Mapping) else {NO_TRANSITION: drop}
        dropped = {reason: np.asarray(mask, bool) for reason, mask in reasons.items()}
        for mask in dropped.values():
            check_shape(mask.shape, (batch.size,), "drop", role, "one boolean for each observation")

        fields = {name: as_numbers(value, name, role) for name, value in result.items()}
        if batch.current is not None:
            check_names(fields, batch)
        for name, values in fields.items():
            if batch.current is not None:
                check_point_shape(values.shape, batch, name, stacked=True)
            elif batch.starts is None:
                check_entries(values, batch.size, name, role, per_point=False)
            else:
                check_entries(values, int(batch.starts[-1]), name, role, per_point=True)
        return Outcome(fields, dropped)


def whole(argument: Argument) -> Lazy:
    """Return an argument as a batched function sees it."""
    if argument.starts is None:
        return argument.values
    values = argument.values
    extras = {"starts": argument.starts, **argument.extras}
    return Lazy([*dir(values), *extras], lambda name: values[name] if name in values else extras[name]())
