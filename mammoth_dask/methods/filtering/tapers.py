"""Localisation: the weight of each transition at each point."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...functions.arguments import Argument, Batch, Fields, Lazy
from ...functions.callbacks import call
from ...functions.preparing import Function
from ...functions.speeds import whole
from ...geometry.cover import Pairs
from ...geometry.space import nearness
from ...kernels.arrivals import as_argument
from ...kernels.work import cumulative
from ...observations.table import Table
from ...simd.jit import kernel

_COLUMN = "column "
_DISTANCES = ("distance", "scaled_distance")
_NUMBERS = "biufc"
_MOST_LABELS = 100_000
"""In one batch of a lazy table. With more, sending them to the caller would be collecting the column."""


@dataclass(frozen=True)
class Localisation:
    """The checked values of `taper` and of `max_observations`, which is `most`."""

    taper: str | Function
    most: int | None
    labels: Fields
    """The distinct values of each column of text or dates. Transitions hold only numbers, so they carry indices."""

    @classmethod
    def of(cls, taper: str | Function, most: int | None, table: Table) -> "Localisation":
        labels = {} if isinstance(taper, str) else _joined(table.collect(_labels))
        return cls(taper, most, labels)

    @property
    def is_users(self) -> bool:
        return not isinstance(self.taper, str)

    def __dask_tokenize__(self) -> Any:
        labels = [(name, list(map(str, values))) for name, values in self.labels.items()]
        return getattr(self.taper, "token", self.taper), self.most, labels

    def carried(self, obs: Lazy) -> Fields:
        """Return the columns that a user's taper sees, as fields of the transitions."""
        if not self.is_users:
            return {}
        columns = {name: obs[name] for name in dir(obs) if not name.startswith("_")}
        for name in self.labels.keys() & columns.keys():
            codes = pd.Index(self.labels[name]).get_indexer(columns[name].ravel())
            columns[name] = codes.reshape(columns[name].shape)
        return {_COLUMN + name: values for name, values in columns.items() if values.dtype.kind in _NUMBERS}

    @property
    def most_in_search(self) -> int | None:
        """The limit for the search. A user's taper has none there, since pairs that it gives no weight don't count."""
        return None if self.is_users else self.most

    def weighted(
        self, pairs: Pairs, fields: Fields, state: Lazy, describe: Callable[[int], str]
    ) -> tuple[Pairs, np.ndarray]:
        """Return the (point, observation) pairs that are used, out of those the search found, and their weights."""
        if self.taper == "box" or not len(pairs.index):
            return pairs, np.ones(len(pairs.index))
        if isinstance(self.taper, str):
            return pairs, gaspari_cohn(pairs.scaled_distance)
        weights = self._users(self.taper, whole(as_argument(fields, lambda: pairs)), state, describe)
        if self.most:
            return _nearest(pairs, weights, self.most)
        return pairs, weights

    def _users(self, taper: Function, transitions: Lazy, state: Lazy, describe: Callable[[int], str]) -> np.ndarray:
        """Call a user's taper on copies of its arguments, and check the weights that it returns."""

        def read(name: str) -> np.ndarray:
            if name in _DISTANCES:
                return np.array(transitions[name])
            values = transitions[_COLUMN + name]
            return np.array(self.labels[name][values] if name in self.labels else values)

        starts = transitions.starts
        columns = [name.removeprefix(_COLUMN) for name in dir(transitions) if name.startswith(_COLUMN)]
        names = [*_DISTANCES, *columns]
        arguments = (
            Argument(Lazy(dict.fromkeys(names), read), lambda: starts),
            Argument(Lazy(dir(state), lambda name: state[name].copy())),
        )
        batch = Batch("taper", len(starts) - 1, arguments, describe, starts)
        weights = call(taper, batch, (), "one weight")
        valid = (weights >= 0) & (weights < np.inf)
        if not valid.all():
            raise ValueError(f"taper returned the weight {weights[~valid][0]}; expected a finite number, zero or more")
        return weights.copy()  # it may be the user's own array


def _labels(table: Table) -> Fields:
    labels = {}
    for name, values in table.columns.items():
        if values.dtype.kind not in _NUMBERS:
            with suppress(TypeError):  # rows of different lengths have no codes, and the taper does not see them
                labels[name] = pd.unique(values.ravel())
        if table.row_numbers is not None and len(labels.get(name, ())) > _MOST_LABELS:
            raise ValueError(
                f"a taper of your own needs a code for each value in the column {name!r}, and the lazy table has over "
                f"{_MOST_LABELS:,} of them: drop that column, or turn it into numbers"
            )
    return labels


def _joined(batches: list[Fields]) -> Fields:
    shared = [name for name in batches[0] if all(name in each for each in batches)]
    return {name: pd.unique(np.concatenate([each[name] for each in batches])) for name in shared}


@kernel
def gaspari_cohn(scaled_distance: np.ndarray) -> np.ndarray:
    """Evaluate Gaspari and Cohn (1999), equation 4.10. The outer piece is factored, so it cannot round below zero."""
    weights = np.empty(len(scaled_distance))
    for entry in range(len(weights)):
        z = 2 * scaled_distance[entry]
        inner = 1 + z * z * (z * (0.625 + z * (0.5 - 0.25 * z)) - 5 / 3)
        rest = (2 - z) * (2 - z)
        weights[entry] = inner if z <= 1 else rest * rest * (z * (z + 2) - 0.5) / (12 * z)
    return weights


def _nearest(pairs: Pairs, weights: np.ndarray, most: int) -> tuple[Pairs, np.ndarray]:
    """Keep each point's `most` nearest pairs, preferring those with a weight. Ties go by input order."""
    counts = np.diff(pairs.starts)
    point = np.repeat(np.arange(len(counts)), counts)
    order = np.lexsort((nearness(pairs.distance, pairs.scaled_distance), weights == 0, point))
    kept = np.sort(order[np.arange(len(order)) - pairs.starts[point] < most])
    return Pairs(cumulative(np.minimum(counts, most)), *(each[kept] for each in pairs[1:])), weights[kept]
