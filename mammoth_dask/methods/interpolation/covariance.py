"""The user's covariance for kriging: a NumPy function of distance."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from ...functions.capture import snapshot
from ...functions.fingerprint import fingerprint

_EXAMPLE = "such as lambda d: 4 * np.exp(-d / 100), or a GSTools model's .covariance"


def function_of_distance(name: str, value: Any) -> Any:
    """Check the keyword."""
    if not callable(value):
        raise TypeError(f"{name}={value!r:.60} must be a function of distance, {_EXAMPLE}")
    return value


def _copied(function: Callable[[np.ndarray], Any]) -> Any:
    """Copy a function with the model that it reads. A snapshot alone shares a library's objects with the original."""
    copy = snapshot(function)
    with suppress(TypeError, pickle.PicklingError):  # it holds a lock or the like, and can still run in this process
        return pickle.loads(cloudpickle.dumps(copy))
    return copy


@dataclass(frozen=True)
class Covariance:
    """A copy of the function as it was at the call, so that fitting its model again changes no lazy result."""

    function: Callable[[np.ndarray], Any]
    token: str

    @classmethod
    def of(cls, function: Callable[[np.ndarray], Any], radius: float) -> "Covariance":
        """Copy a function, and try it on distances up to the radius."""
        covariance = cls(_copied(function), fingerprint(function))
        distances = radius * np.append(0, np.logspace(-6, 0, 25))
        values = covariance(distances.copy())
        highest = values.argmax()
        if values[highest] - values[0] > 1e-9 * abs(values).max():
            raise ValueError(
                f"covariance is {values[0]:g} at the distance 0 and rises to {values[highest]:g} at "
                f"{distances[highest]:g}, so it is not positive definite at any point. If it is a variogram, give its "
                f"negative, or a GSTools model's .covariance"
            )
        return covariance

    def __dask_tokenize__(self) -> str:
        return self.token

    @property
    def sill(self) -> float:
        """The variance of the field."""
        return float(self(np.zeros(1))[0])

    def __call__(self, distances: np.ndarray) -> np.ndarray:
        if not len(distances):
            return distances
        try:
            values = np.asarray(self.function(distances))
        except Exception as error:
            error.add_note(f"in covariance, which gets an array of distances: it must be a NumPy function, {_EXAMPLE}")
            raise
        if values.shape != distances.shape or values.dtype.kind not in "biuf":
            raise TypeError(
                f"covariance returned {values.dtype} with the shape {values.shape} for distances with the shape "
                f"{distances.shape}: it must return one number for each, {_EXAMPLE}"
            )
        if not np.isfinite(values).all():
            first = np.isfinite(values).argmin()
            raise ValueError(
                f"covariance is {values[first]} at the distance {distances[first]:g}: it must be finite from 0 to "
                f"twice the radius"
            )
        return values.astype(float, copy=False)
