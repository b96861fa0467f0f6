"""Optimal interpolation at the observations' own places, each from the others."""

from dataclasses import dataclass

import numpy as np

from ...functions.arguments import Fields, Lazy
from ...geometry.space import Space
from ...kernels.transitions import Transitions
from ..observing.buddies import others
from ..observing.priors import mean_of
from .estimating import Settings
from .weights import Stations, Systems, increments, solve


@dataclass(frozen=True)
class LeavingOut:
    space: Space
    settings: Settings

    columns = ("prior", "estimate", "estimate_error")

    def misfits(self, transitions: Transitions, rows: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """Return how many standard deviations each of `rows` lies from what the other `usable` rows estimate."""
        fields = transitions.fields
        steps, left = self._solve(transitions, rows, usable)
        steps = np.clip(steps, fields["_lowest"][rows], fields["_highest"][rows])
        innovations = fields["innovation"][rows].reshape(len(rows), -1).mean(axis=1)
        return np.asarray(abs(innovations - steps) / np.sqrt(fields["noise"][rows] + left))

    def fields(self, state: Lazy, obs: Lazy, priors: np.ndarray) -> Fields:
        return {"sigma": self.settings.background.at(state) + np.zeros(len(priors))}

    def estimates(self, transitions: Transitions, priors: np.ndarray, usable: np.ndarray) -> Fields:
        means = mean_of(priors)
        rows = np.flatnonzero(np.isfinite(means + transitions.fields["height"]))
        sigma = transitions.fields["sigma"][rows]
        steps, left = self._solve(transitions, rows, usable)

        estimates, errors = np.full((2, len(means)), np.nan)
        estimates[rows] = np.clip(means[rows] + steps * sigma, *self.settings.limits)
        errors[rows] = np.sqrt(left) * sigma
        return {"prior": means, "estimate": estimates, "estimate_error": errors}

    def _solve(self, transitions: Transitions, rows: np.ndarray, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the increment at each of `rows`, averaged over any members, and the share of variance that remains."""
        fields = transitions.fields
        sites = transitions.routes["site"]
        stations = Stations(sites, fields["height"])
        steps = np.zeros(len(sites))
        left = np.ones(len(sites))
        for own, pairs in others(self.space, sites, rows, usable, self.settings.most):
            noise = fields["noise"][pairs.index]
            systems = Systems(pairs.starts, pairs.index, pairs.distance, noise, fields["height"][own])
            weights, left[own] = solve(self.space, systems, stations, self.settings.correlation)
            steps[own] = increments(systems, weights, fields["innovation"]).mean(axis=1)
        return steps[rows], left[rows]
