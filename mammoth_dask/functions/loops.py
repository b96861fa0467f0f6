"""Write and compile the loop around a user's function.

Numba cannot loop over the fields of a record, so the loop is generated as source text that names each of them.
"""

import keyword
import operator
from collections import namedtuple
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import overload

from ..memory.scattered import Scattered, fetch
from .arguments import OFFSET, Batch, Lazy, Record
from .checks import as_mapping, is_named


class LoopWriter:
    """Writes the loop for one batch.

    `inputs` collects the arrays that the loop takes, and `layouts` the field names of each record that it builds.
    `arguments` is the text of one item's arguments, and `target` the text of its index in the outputs.
    """

    def __init__(self, batch: Batch) -> None:
        self.role = batch.role
        self.inputs: list[np.ndarray] = []
        self.layouts: list[tuple[str, ...]] = []

        records = []
        for argument in batch.arguments:
            starts = argument.starts() if argument.starts else None
            records.append(self._record(argument.values, starts))
        self.arguments = ", ".join(records)
        self.target = self._span(batch.starts)

    def _given(self, array: np.ndarray) -> str:
        """Add an array to the loop's inputs, and return its name there."""
        self.inputs.append(array)
        return f"input{len(self.inputs) - 1}"

    def _span(self, starts: np.ndarray | None) -> str:
        """Return the text that indexes the entries of item `i`."""
        if starts is None:
            return "i"
        name = self._given(starts)
        return f"{name}[i]:{name}[i + 1]"

    def _record(self, values: Lazy, starts: Any) -> str:
        """Return the text that builds one argument of item `i`."""
        span = self._span(starts)
        fields = []
        for name in dir(values):
            column = values[name]
            if isinstance(column, Lazy):
                fields.append(self._record(column, starts))
            elif isinstance(column, Scattered):  # one item at a time, into room that stays in the cache
                room = self._given(column.column.room(int(np.diff(starts).max())))
                fields.append(f"fetched({self._given(column.addresses)}[{span}], {room})")
            else:
                fields.append(f"{self._given(column)}[{span}]")
        self.layouts.append(tuple(dir(values)))
        return f"Record{len(self.layouts) - 1}({', '.join(fields) or 0})"

    def source(self, example: Any, literal: bool) -> str:
        """Return the loop's source, for results like `example`.

        The loop returns False at a result with other names or shapes. It keeps the current item in `flags[0]`, and sets
        `flags[1]` if it sees a NaN.
        """
        body = ["flags[0] = i", f"result = function({self.arguments})", "if result is None: continue"]
        fields = as_mapping(example, self.role)
        is_dict = not literal and isinstance(example, Mapping)
        if is_dict:
            body.append(f"if len(result) != {len(fields)}: return False")
        for number, (name, value) in enumerate(fields.items()):
            if literal:
                got = f"result[{number}]"
            elif is_dict:
                got = f"result[{name!r}]"
                body.append(f"if {name!r} not in result: return False")
            elif is_named(example):
                got = f"result.{name}"
            else:
                got = "result"
            body += self._storing(got, f"output{number}", value)
        body.append("silent[i] = False")

        inputs = [f"input{number}" for number in range(len(self.inputs))]
        outputs = [f"output{number}" for number in range(len(fields))]
        lines = [
            f"def loop(silent, flags, {', '.join(inputs + outputs)}):",
            "    for i in range(len(silent)):",
            *(f"        {line}" for line in body),
            "    return True",
        ]
        return "\n".join(lines)

    def _storing(self, got: str, output: str, example: Any) -> list[str]:
        """Return the lines that store the value of the expression `got`, which is like `example`, in an output."""
        if np.ndim(example):
            return [f"if not put({output}[{self.target}], np.asarray({got}), flags): return False"]
        if isinstance(example, np.ndarray):
            got += ".item()"
        return [f"{output}[i] = {got}", f"flags[1] |= {output}[i] != {output}[i]"]


def loop_around(function: Any, source: str, layouts: tuple[tuple[str, ...], ...]) -> Any:
    """Compile the source that a `LoopWriter` wrote."""
    scope: dict[str, Any] = {"function": function, "np": np, "put": _put, "fetched": _fetched}
    scope |= {f"Record{number}": _record_type(names) for number, names in enumerate(layouts)}
    exec(source, scope)
    return njit(nogil=True)(scope["loop"])


@njit(nogil=True)
def _fetched(addresses: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Copy one item's rows from their addresses into `room`, and return the part that they fill."""
    fetch(addresses, np.int64(room.ctypes.data), room.nbytes // len(room))
    return room[: len(addresses)]


@njit(nogil=True)
def _put(target: np.ndarray, values: np.ndarray, flags: np.ndarray) -> bool:
    """Copy one result into its place, and flag any NaN. Return False if the shapes differ."""
    if target.shape != values.shape:
        return False
    flat = target.reshape(-1)
    nan = False
    for index, value in enumerate(values.flat):  # far quicker to compile, and to run, than target[:] = values
        flat[index] = value
        nan |= value != value
    flags[1] |= nan
    return True


@cache
def _record_type(names: tuple[str, ...]) -> type:
    """Return a namedtuple with these fields. Numba cannot type an empty one, so that gets a field of no use."""
    return namedtuple("Fields", map(_field, names or ("nothing",)), module=__name__)  # type: ignore[misc]


def _field(name: str) -> str:
    """Return a name as an identifier, which a namedtuple needs: "wind speed" is spelled in hexadecimal."""
    usable = name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("_")
    return name if usable else f"named_{name.encode().hex()}"


def as_tuple(record: Record) -> Any:
    """Convert a record to the namedtuple that a compiled function takes."""
    names = sorted({*vars(record), OFFSET} if OFFSET in record else vars(record))
    fields = [record[name] for name in names]
    values = [as_tuple(value) if isinstance(value, Record) else value for value in fields]
    record_type = _record_type(tuple(names))
    return record_type(*values) if values else record_type(0)


@overload(operator.getitem, prefer_literal=True)
def _field_by_name(record: Any, name: Any) -> Any:
    """Let compiled code write `state["t"]`, as plain Python can."""
    ours = isinstance(record, types.NamedTuple | types.NamedUniTuple) and record.instance_class.__module__ == __name__
    if not (ours and isinstance(name, types.StringLiteral) and _field(name.literal_value) in record.fields):
        return None
    index = record.fields.index(_field(name.literal_value))

    def get(record: Any, name: Any) -> Any:  # Numba wants the same signature, annotations included
        return record[index]

    return get
