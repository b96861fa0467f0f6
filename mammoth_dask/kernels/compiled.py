"""Calling a user's `numba.njit` function for a batch, in a loop that is compiled around it."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from numba import njit
from numba.core.errors import NumbaError

from .checks import as_mapping, as_numbers, check_names, check_point_shape
from .literals import TuplePipeline
from .loops import LoopWriter, as_tuple, loop_around
from .records import Argument, Batch, Fields, Lazy, Outcome, Record
from .scattered import Scattered
from .slabs import room
from .speeds import NO_TRANSITION, Plain

_lock = threading.Lock()  # so that threads which start together compile once
_ONE_TYPE = (
    "Numba makes a dict's numbers one type, unless each return is itself a literal with the same keys. "
    "Return such literals, or a NamedTuple whose fields each keep one type: 0.0, not 0, for a float"
)


def chosen_options(function: Any) -> dict[str, Any]:
    """Those of a jitted function's options that are kept when it is compiled again."""
    options = function.targetoptions
    return {"fastmath": options.get("fastmath", False), "boundscheck": options.get("boundscheck") is not False}


def safely(function: Callable[..., Any], options: Mapping[str, Any], pipeline: Any = None) -> Any:
    """Under Numba, where 0/0 is NaN and a bad index raises, as in the other two speeds."""
    more: dict[str, Any] = {"pipeline_class": pipeline} if pipeline else {}
    return njit(error_model="numpy", nogil=True, **options, **more)(function)


@dataclass(frozen=True)
class Compiled:
    """`function` is the Python function under the decorator. It is compiled once a process for each `token`."""

    token: str
    function: Callable[..., Any] = field(compare=False)
    mentioned: frozenset[str] = field(compare=False)
    """Every name in its code: only these fields are gathered."""
    literal: tuple[str, ...] | None = field(compare=False)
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
        def make(name: str) -> Any:
            if name in scattered and (rows := scattered[name]()).column.arrays[0].dtype != np.float16:
                return rows
            value = values[name]
            return self._mentioned(value, {}) if isinstance(value, Lazy) else _typed(value)

        return Lazy(self.mentioned.intersection(dir(values)), make)

    def _once(self, *records: Record) -> Any:
        with _lock:
            function = _compile(self)
        result = function(*map(as_tuple, records))
        return result if self.literal is None else dict(zip(self.literal, result))

    def _stacked(self, batch: Batch) -> Outcome | None:
        """None where some result is unlike the first: item by item, `Plain` then copes or says what is wrong."""
        call, examples = LoopWriter(batch), _examples(self)
        kind = batch.role, tuple(call.layouts), tuple((each.dtype, each.shape[1:]) for each in call.inputs)
        if kind in examples and (outcome := self._looped(batch, call, examples[kind])):
            return outcome
        if (example := self._first_result(batch)) is None:
            return Outcome({}, {NO_TRANSITION: np.ones(batch.size, bool)})
        examples[kind] = example
        return self._looped(batch, call, example)

    def _looped(self, batch: Batch, call: LoopWriter, example: Any) -> Outcome | None:
        try:
            outputs = _outputs(batch, example)
        except (TypeError, ValueError):
            return None
        silent, flags = np.ones(batch.size, bool), np.zeros(2, np.int64)
        with _lock:
            loop = _loop(self, call.source(example, self.literal is not None), tuple(call.layouts))
        try:
            if not loop(silent, flags, *call.inputs, *outputs.values()):
                return None
        except Exception as error:
            error.add_note(f"in {batch.role}, for {batch.describe(int(flags[0]))}")
            raise
        return Outcome(outputs, {NO_TRANSITION: silent}, may_hold_nan=bool(flags[1]))

    def _first_result(self, batch: Batch) -> Any:
        """Names, shapes and types are known only from a result."""
        for item in range(batch.size):
            records = [_item(each.values, each.starts and each.starts(), item) for each in batch.arguments]
            try:
                if (result := self._once(*records)) is not None:
                    as_mapping(result, batch.role)
                    return result
            except Exception as error:
                error.add_note(f"in {batch.role}, for {batch.describe(item)}")
                raise
        return None


def _outputs(batch: Batch, example: Any) -> Fields:
    """Room for a batch of results like this one."""
    role, outputs, result = batch.role, {}, as_mapping(example, batch.role)
    if batch.current is not None:
        check_names(result, batch)
    for name, value in result.items():
        value = as_numbers(value, name, role)
        if batch.current is not None:
            check_point_shape(value.shape, batch, name)
        if batch.starts is None:
            outputs[name] = np.zeros((batch.size, *value.shape), value.dtype)
        else:
            if not value.ndim:
                raise ValueError("one entry is needed for each covered point")
            outputs[name] = room((int(batch.starts[-1]), *value.shape[1:]), value.dtype)
    return outputs


def _typed(values: np.ndarray) -> np.ndarray:
    """An array of a type that Numba knows, and of the same Numba type in every batch."""
    dtype = str if values.dtype == object else np.float32 if values.dtype == np.float16 else None
    return np.require(values, dtype or values.dtype.newbyteorder("="), ["C", "W"])


def _item(values: Lazy, starts: Any, item: int) -> Record:
    index = item if starts is None else slice(starts[item], starts[item + 1])
    columns = {name: values[name] for name in dir(values)}
    return Record(**{k: _item(v, starts, item) if isinstance(v, Lazy) else v[index] for k, v in columns.items()})


@lru_cache(maxsize=64)
def _compile(speed: Compiled) -> Any:
    return safely(speed.function, speed.options, TuplePipeline)


@lru_cache(maxsize=64)
def _loop(speed: Compiled, source: str, layouts: tuple[tuple[str, ...], ...]) -> Any:
    return loop_around(_compile(speed), source, layouts)


@lru_cache(maxsize=64)
def _examples(speed: Compiled) -> dict[Any, Any]:
    """A result for each type of arguments. Numba's types follow from theirs, and the loop checks the rest."""
    return {}
