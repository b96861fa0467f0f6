"""Checking the keywords that several methods share."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

Bounds = Mapping[str, tuple[float | None, float | None]]


def positive(name: str, value: Any) -> float:
    if getattr(value, "shape", None) == ():  # such as ds.t.std()
        value = np.asarray(value).item()
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name}={value!r} must be a positive number")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name}={value!r} must be a positive, finite number")
    return float(value)


def optional_positive(name: str, value: Any) -> float | None:
    return None if value is None else positive(name, value)


def by_pass(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | np.ndarray) else [value]


def relaxation(name: str, value: Any, most: float) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= most:
        raise ValueError(f"{name}={value!r} must be a number from 0 (none) to {most:g}; 1 restores the prior")
    return float(value)


def most_observations(value: Any) -> int | None:
    if value is not None and (not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1):
        raise ValueError(f"max_observations={value!r} must be a positive whole number, or None for all")
    return None if value is None else int(value)


def limits(bounds: Bounds | None, update: Sequence[str]) -> dict[str, tuple[float, float]]:
    mistake = ValueError(
        f"bounds={bounds!r:.80} must map updated variables, some of {list(update)}, to their lowest and highest "
        f"values, such as {{{update[0]!r}: (0, None)}}"
    )
    if not isinstance(bounds, Mapping | None):
        raise mistake
    found = dict.fromkeys(update, (-np.inf, np.inf))
    for name, pair in (bounds or {}).items():
        if name not in update or not isinstance(pair, tuple | list) or len(pair) != 2:
            raise mistake
        if any(getattr(end, "ndim", 0) or isinstance(end, list | tuple) for end in pair):
            raise TypeError(
                f"bounds for {name!r} holds an array, but each end must be one number or None. For limits that vary "
                f"from point to point, clip the result, as in analysis[{name!r}].clip(lowest, highest)"
            )
        low, high = (open_end if end is None else float(end) for end, open_end in zip(pair, (-np.inf, np.inf)))
        if not low <= high:
            raise mistake
        found[name] = low, high
    return found
