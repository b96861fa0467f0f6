"""Declare a keyword of a method, and check its value.

A keyword is one field of a frozen dataclass, made by `keyword`. The functions' signatures and help, the command's
options and what a job file may say all follow from that field.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from enum import Enum
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

_Declaring = TypeVar("_Declaring")
Check = Callable[[str, Any], Any]
"""Given a keyword's name and its value, it refuses a bad one and returns a good one in its plainest form."""

Pair = tuple[float | None, float | None]
Bounds = Mapping[str, Pair] | Pair
Limits = tuple[float, float]
UNLIMITED: Limits = (-math.inf, math.inf)


class Spelling(Enum):
    """How a keyword's value is written on the command line. Each value shows that in the command's help."""

    WORD = "NAME"
    WORDS = "NAME,..."
    NUMBER = "NUMBER"
    VALUE = "NUMBER|NAME"
    VALUES = "VALUE,..."
    NUMBERS_BY_NAME = "NUMBER|NAME=NUMBER,..."
    BOUNDS = "NAME=LOW:HIGH,..."
    FLAG = ""


@dataclass(frozen=True)
class Keyword:
    """The declaration of one keyword."""

    default: Any
    """`MISSING` if the keyword is required."""
    kind: str
    """Its type, as the help gives it."""
    about: str
    check: Check | None
    spelling: Spelling | None
    """None if it can be given only from Python."""


def keyword(
    default: Any = MISSING, *, kind: str, about: str, check: Check | None = None, spelling: Spelling | None = None
) -> Any:
    """Return the dataclass field that declares a keyword."""
    return field(default=default, metadata={Keyword: Keyword(default, kind, about, check, spelling)})


def keywords_of(declaring: Any) -> dict[str, Keyword]:
    """Return the keywords that a dataclass declares."""
    return {each.name: each.metadata[Keyword] for each in fields(declaring) if Keyword in each.metadata}


def filled(declaring: type[_Declaring], given: Mapping[str, Any]) -> _Declaring:
    """Return a dataclass of keywords, with those of the `given` values that it declares, checked."""
    values = {}
    for name, declared in keywords_of(declaring).items():
        if name in given:
            values[name] = declared.check(name, given[name]) if declared.check else given[name]
        elif declared.default is MISSING:
            raise TypeError(f"this method needs the keyword {name!r}, as in {name}=...: {declared.about}")
    return declaring(**values)


def optional(check: Check) -> Check:
    """Return a check that also lets None pass."""
    return lambda name, value: None if value is None else check(name, value)


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def positive(name: str, value: Any) -> float:
    if getattr(value, "shape", None) == ():  # such as ds.t.std()
        value = np.asarray(value).item()
    if not is_number(value):
        raise TypeError(f"{name}={value!r} must be a positive number")
    if not 0 < value < math.inf:
        raise ValueError(f"{name}={value!r} must be a positive, finite number")
    return float(value)


def positive_or_infinite(name: str, value: Any) -> float:
    return math.inf if is_number(value) and value == math.inf else positive(name, value)


def positive_or_text(name: str, value: Any) -> float | str:
    return value if isinstance(value, str) else positive(name, value)


def whole_number(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise ValueError(f"{name}={value!r} must be a whole number, 1 or more")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name}={value!r} must be True or False")
    return bool(value)


def one_of(*choices: str) -> Check:
    def check(name: str, value: Any) -> Any:
        if value not in choices:
            raise ValueError(f"{name}={value!r} must be {' or '.join(map(repr, choices))}")
        return value

    return check


def some_of(*choices: str) -> Check:
    """Return the check of a list of outputs."""

    def check(name: str, value: Any) -> tuple[str, ...]:
        names = [value] if isinstance(value, str) else value
        if names is None:
            return ()
        if isinstance(names, Mapping) or not isinstance(names, Iterable) or not set(names) <= set(choices):
            raise ValueError(f"{name}={value!r} must list some of {list(choices)}, which are what this method can add")
        return tuple(names)

    return check


def limits(bounds: Bounds | None, updated: Sequence[str], observed: Sequence[str]) -> dict[str, Limits]:
    """Return the lowest and highest value of each variable that may be `updated`. A bare pair limits the `observed`."""
    mistake = ValueError(
        f"bounds={bounds!r:.80} must map updated variables, some of {list(updated)}, to their lowest and highest "
        f"values, such as {{{updated[0]!r}: (0, None)}}"
    )
    by_name: Any = {} if bounds is None else bounds
    if isinstance(bounds, tuple | list) and observed:
        by_name = dict.fromkeys(observed, bounds)
    if not isinstance(by_name, Mapping):
        raise mistake

    found = dict.fromkeys(updated, UNLIMITED)
    for name, pair in by_name.items():
        if name not in updated or not isinstance(pair, tuple | list) or len(pair) != 2:
            raise mistake
        if any(getattr(end, "ndim", 0) or isinstance(end, list | tuple) for end in pair):
            raise TypeError(
                f"bounds for {name!r} holds an array, but each end must be one number or None. For limits that vary "
                f"from point to point, clip the result, as in analysis[{name!r}].clip(lowest, highest)"
            )
        lowest = -math.inf if pair[0] is None else float(pair[0])
        highest = math.inf if pair[1] is None else float(pair[1])
        if not lowest <= highest:
            raise mistake
        found[name] = lowest, highest
    return found
