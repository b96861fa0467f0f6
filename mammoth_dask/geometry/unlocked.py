"""A cached property for objects that belong to one task."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

T = TypeVar("T")


class cached_property(functools.cached_property[T]):
    """Like that of `functools`, but threads never wait for each other.

    In Python 3.11, all instances of a class share one lock, so only one thread at a time could search its block.
    """

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()
