"""The K-factor of Sakov and Sandery (2017), which raises the errors of observations that lie far from their priors."""

import numpy as np


def moderated(errors: np.ndarray, priors: np.ndarray, innovations: np.ndarray, k_factor: float) -> np.ndarray:
    """Return the errors with which no row alone moves its prior by more than `k_factor` times its spread.

    With the priors' variance v, error² becomes √((v + error²)² + v d²/K²) - v. What that adds to error² is found
    without the subtraction, which would lose a precise observation's error.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        departures = priors - priors[:, :1]  # so that members which are all alike have no spread at all
        spreads = departures.std(axis=1, ddof=1)
        expected = np.hypot(spreads, errors)
        pull = spreads / expected * abs(innovations) / k_factor
        return np.asarray(np.hypot(errors, pull / np.sqrt(1 + np.hypot(1, pull / expected))))
