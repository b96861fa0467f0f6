"""Call a user's `numba.njit` function for a batch, in a loop that is compiled around it."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from numba import njit
from numba.core.errors import NumbaError

from ..memory.scattered import Scattered
from ..memory.slabs import room
from .arguments import NO_TRANSITION, Argument, Batch, Fields, Lazy, Outcome, Record, record_of
from .checks import as_mapping, as_numbers, check_names, check_point_shape
from .literals import TuplePipeline
from .loops import LoopWriter, as_tuple, loop_around
from .plain import Plain

_lock = threading.Lock()  # so that threads which start together compile once
_ONE_TYPE = (
    "Numba makes a dict's numbers one type, unless each return is itself a literal with the same keys. "
    "Return such literals, or a NamedTuple whose fields each keep one type: 0.0, not 0, for a float"
)


def chosen_options(function: Any) -> dict[str, Any]:
    """Return the options of a jitted function that are kept when it is compiled again."""
    options = function.targetoptions
    return {"fastmath": options.get("fastmath", False), "boundscheck": options.get("boundscheck") is not False}


def safely(function: Callable[..., Any], options: Mapping[str, Any], pipeline: Any = None) -> Any:
    """Compile a function so that 0/0 is NaN and a bad index raises, as in plain and batched functions."""
    more: dict[str, Any] = {"pipeline_class": pipeline} if pipeline else {}
    return njit(error_model="numpy", nogil=True, **options, **more)(function)


@dataclass(frozen=True)
class Compiled:
    """A user's jitted function, which is compiled once in each process for each `token`.

    `function` is the Python function under the decorator.
    """

    token: str
    function: Callable[..., Any] = field(compare=False)
    mentioned: frozenset[str] = field(compare=False)
    """Every name in its code: only these fields are gathered."""
    literal: tuple[str, ...] | None = field(compare=False)
    """The keys of the dict that it returns, where that is compiled as a tuple. See `literals`."""
    options: Mapping[str, Any] = field(compare=False)
    compiled: ClassVar[bool] = True

    def __call__(self, batch: Batch) -> Outcome:
        arguments = [Argument(self._mentioned(each.values, each.scattered), each.starts) for each in batch.arguments]
        narrowed = batch._replace(arguments=tuple(arguments))
        try:
            return self._stacked(narrowed) or Plain(self._once)(narrowed)
        except NumbaError as error:
            offered = "; ".join(", ".join(dir(argument.values)) for argument in batch.arguments)
            error.add_note(f"Numba could not compile {batch.role}. Its arguments offer: {offered}")
            if "Dict" in str(error) or "unify" in str(error):
                error.add_note(_ONE_TYPE)
            raise
        except TypeError as error:
            if "LiteralStrKey" in str(error):  # a dict of mixed types that a helper built
                error.add_note(_ONE_TYPE)
            raise

    def _mentioned(self, values: Lazy, scattered: Mapping[str, Callable[[], Scattered]]) -> Lazy:
        """Keep only the fields that the function's code names, in types that Numba knows."""

        def make(name: str) -> Any:
            if name in scattered:
                rows = scattered[name]()
                if rows.column.arrays[0].dtype != np.float16:
                    return rows
            value = values[name]
            return self._mentioned(value, {}) if isinstance(value, Lazy) else _typed(value)

        return Lazy(self.mentioned.intersection(dir(values)), make)

    def _once(self, *records: Record) -> Any:
        """Call the compiled function for one item."""
        with _lock:
            function = _compile(self)
        result = function(*map(as_tuple, records))
        return result if self.literal is None else dict(zip(self.literal, result))

    def _stacked(self, batch: Batch) -> Outcome | None:
        """Run the compiled loop over a batch.

        Return None if some result differs from the first in its names or shapes. `Plain` then goes through the batch
        item by item, and either copes or says what is wrong.
        """
        call = LoopWriter(batch)
        examples = _examples(self)
        input_types = tuple((each.dtype, each.shape[1:]) for each in call.inputs)
        kind = (batch.role, tuple(call.layouts), input_types)
        if kind in examples:
            outcome = self._looped(batch, call, examples[kind])
            if outcome:
                return outcome

        example = self._first_result(batch)
        if example is None:
            return Outcome({}, {NO_TRANSITION: np.ones(batch.size, bool)})
        examples[kind] = example
        return self._looped(batch, call, example)

    def _looped(self, batch: Batch, call: LoopWriter, example: Any) -> Outcome | None:
        """Run the loop that is written for results like `example`. Return None if one is not."""
        try:
            outputs = _outputs(batch, example)
        except (TypeError, ValueError):
            return None
        silent = np.ones(batch.size, bool)  # the items that return None
        flags = np.zeros(2, np.int64)  # the item that the loop has reached, and whether it has seen a NaN
        source = call.source(example, literal=self.literal is not None)
        with _lock:
            loop = _loop(self, source, tuple(call.layouts))

        try:
            if not loop(silent, flags, *call.inputs, *outputs.values()):
                return None
        except Exception as error:
            error.add_note(f"in {batch.role}, for {batch.describe(int(flags[0]))}")
            raise
        return Outcome(outputs, {NO_TRANSITION: silent}, may_hold_nan=bool(flags[1]))

    def _first_result(self, batch: Batch) -> Any:
        """Return the first result that is not None, which shows the names, shapes and types."""
        for item in range(batch.size):
            records = [_item(each.values, each.starts and each.starts(), item) for each in batch.arguments]
            try:
                result = self._once(*records)
                if result is not None:
                    as_mapping(result, batch.role)
                    return result
            except Exception as error:
                error.add_note(f"in {batch.role}, for {batch.describe(item)}")
                raise
        return None


def _outputs(batch: Batch, example: Any) -> Fields:
    """Allocate the arrays for a batch of results like `example`."""
    role = batch.role
    outputs = {}
    result = as_mapping(example, batch.role)
    if batch.current is not None:
        check_names(result, batch)
    for name, value in result.items():
        value = as_numbers(value, name, role)
        if batch.current is not None:
            check_point_shape(value.shape, batch, name)
        if batch.starts is None:
            outputs[name] = np.zeros((batch.size, *value.shape), value.dtype)
        elif value.ndim:
            outputs[name] = room((int(batch.starts[-1]), *value.shape[1:]), value.dtype)
        else:
            raise ValueError("one entry is needed for each covered point")
    return outputs


def _typed(values: np.ndarray) -> np.ndarray:
    """Convert an array to a type that Numba knows, and that is the same in every batch."""
    dtype: Any = values.dtype.newbyteorder("=")
    if values.dtype == object:
        dtype = str
    elif values.dtype == np.float16:
        dtype = np.float32
    return np.require(values, dtype, ["C", "W"])


def _item(values: Lazy, starts: Any, item: int) -> Record:
    """Return one item of a batch's argument."""
    index = item if starts is None else slice(starts[item], starts[item + 1])
    fields = {}
    for name in dir(values):
        column = values[name]
        fields[name] = _item(column, starts, item) if isinstance(column, Lazy) else column[index]
    return record_of(fields)


@lru_cache(maxsize=64)
def _compile(speed: Compiled) -> Any:
    return safely(speed.function, speed.options, TuplePipeline)


@lru_cache(maxsize=64)
def _loop(speed: Compiled, source: str, layouts: tuple[tuple[str, ...], ...]) -> Any:
    return loop_around(_compile(speed), source, layouts)


@lru_cache(maxsize=64)
def _examples(speed: Compiled) -> dict[Any, Any]:
    """Return the store of this function's example results, which has one for each type of arguments.

    The result's Numba type follows from those of the arguments, and the loop checks its names and shapes.
    """
    return {}
