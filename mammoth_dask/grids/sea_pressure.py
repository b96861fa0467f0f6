"""Depth and pressure in the standard ocean of Saunders and Fofonoff, as UNESCO's technical paper 44 gives it.

Its water has a salinity of 35 and is at 0 °C. Real columns differ from it by up to about 2 m.
"""

import numpy as np


def depth_at(pressure: np.ndarray, latitude: np.ndarray) -> np.ndarray:
    """Return the depth in metres, given the sea's own pressure in decibars and the latitude in degrees."""
    x = np.sin(np.radians(latitude)) ** 2
    gravity = 9.780318 * (1 + (5.2788e-3 + 2.36e-5 * x) * x) + 1.092e-6 * pressure
    geopotential = (((-1.82e-15 * pressure + 2.279e-10) * pressure - 2.2512e-5) * pressure + 9.72659) * pressure
    return np.asarray(geopotential / gravity)


def pressure_at(depth: np.ndarray, latitude: np.ndarray) -> np.ndarray:
    """Invert `depth_at`. A decibar is so nearly a metre that each step gains more than a digit."""
    pressure = depth
    for _ in range(12):
        pressure = pressure + (depth - depth_at(pressure, latitude))
    return pressure
