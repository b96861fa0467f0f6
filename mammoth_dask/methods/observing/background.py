"""The error of a background that has no members to tell it."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from ...functions.arguments import Lazy
from ...units import convert


class BackgroundError(NamedTuple):
    """A standard deviation, or the name of the variable that holds it."""

    error: float | str
    factor: float = 1.0
    """Converts that variable to the unit of the one that is corrected."""

    @property
    def variables(self) -> list[str]:
        return [self.error] if isinstance(self.error, str) else []

    def at(self, state: Lazy) -> np.ndarray | float:
        """Return the standard deviation at the places of `state`."""
        if isinstance(self.error, str):
            return np.asarray(state[self.error].reshape(-1) * self.factor)
        return self.error

    def of(self, ds: xr.Dataset, name: str) -> "BackgroundError":
        """Return a copy that converts its errors to the unit of the variable `name`."""
        if not isinstance(self.error, str) or name not in ds.variables:
            return self
        source = ds.variables[self.error].attrs.get("units")
        target = ds.variables[name].attrs.get("units")
        factor = convert(1.0, source, target, what=f"background_error={self.error!r}", difference=True)
        return self._replace(factor=float(factor))


def noise(error: np.ndarray, sigma: np.ndarray | float) -> np.ndarray:
    """Return the ratio of each observation's error variance to the background's, whose deviation is `sigma`."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return (error / sigma) ** 2
