"""The serial ensemble square-root filter of Whitaker and Hamill (2002).

Observations are assimilated one at a time in input order, each also updating the priors of later ones. That part
is one serial task in observation space. What it leaves is a transition for each observation, which every point
can then apply by itself, in the same order.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, Unpack

import numpy as np

from ..compiler.layout import Layout
from ..compiler.positions import place
from ..compiler.radius import Radius
from ..compiler.table import Table
from ..geometry.cover import Cover, workload
from ..geometry.curve import scattered_order
from ..geometry.jit import helper, kernel
from ..geometry.lanes import WIDTH, fma, groups, load, splat, store, total
from ..geometry.metric import Space
from ..inputs import Observations, State, like
from ..kernels.arrivals import as_argument
from ..kernels.records import Fields, Lazy
from ..kernels.speeds import whole
from .ensemble import EnsembleKeywords, analyse
from .observation_space import Serial, as_batch
from .tapers import Localisation, Taper

_PAIRS = 2**22
"""About the most pairs of observations that are listed at once."""
_GAIN, _SHRINK, _INNOVATION = range(3)


def ensrf(
    ds: State,
    observations: Observations | None = None,
    *,
    radius: Radius,
    member: str | None = None,
    taper: Taper = "gaspari_cohn",
    inflation: float = 1.0,
    rtps: float = 0,
    rtpp: float = 0,
    outlier: float | None = None,
    **more: Unpack[EnsembleKeywords],
) -> State:
    """Update an ensemble with the serial square-root filter, taking observations in input order.

    It has the keywords of `letkf`. The taper multiplies the gain, at grid points and at later observations alike.

    Examples
    --------
    >>> ds = xr.Dataset({"t": (("member", "x"), [[-1.0], [0.0], [1.0]])})
    >>> round(float(ensrf(ds, {"x": [0], "value": [4]}, error=1, radius=1).t.mean()), 9)
    2.0
    """
    result = analyse(ds, observations, radius, member, taper, inflation, rtps, rtpp, outlier, more, _update, _serial)
    return like(ds, result)


def _serial(layout: Layout, table: Table, localisation: Localisation) -> Serial:
    placed, coordinates, sites = place(layout, table)
    # A user's taper finds an observation's position in `state` as it finds a point's.
    position = {axis.name: values for axis, values in zip(layout.frame.axes, coordinates) if localisation.is_users}
    rows, space = np.searchsorted(table.rows, placed.rows), layout.grid.metric.space
    return partial(
        _serial_pass, rows=rows, sites=sites, position=position, space=tuple(space), localisation=localisation
    )


def _serial_pass(
    fields: dict[str, Any],
    state: Lazy,
    rows: np.ndarray,
    sites: np.ndarray,
    position: Fields,
    space: tuple[Any, ...],
    localisation: Localisation,
) -> dict[str, Any]:
    drop = fields.pop("drop")
    usable = ~np.logical_or.reduce(list(drop.values()))[rows]
    rows, sites = rows[usable], sites[usable]
    count, size = fields["perturbations"].shape
    perturbations, steps = np.zeros((count, groups(size) * WIDTH)), np.zeros((count, 3))
    perturbations[:, :size], steps[:, _INNOVATION] = fields.pop("perturbations"), fields.pop("innovation")
    errors = fields.pop("error")
    columns = {name: values[rows] for name, values in fields.items()}
    for targets, cover in _covers(Space(*space), sites):
        transitions = whole(as_argument(columns, cover))
        there = {name: state[name][rows[targets]] for name in dir(state) if localisation.is_users}
        there |= {name: values[usable][targets] for name, values in position.items()}
        weights = localisation.weights(transitions, as_batch(there))
        starts, index, turns = cover.pairs.starts, rows[cover.pairs.index], np.argsort(targets)
        _assimilate(starts, index, weights, turns, rows[targets], errors, size, perturbations, steps)
    return fields | {"perturbations": perturbations, "steps": steps, "drop": drop}


def _covers(space: Space, sites: np.ndarray) -> Iterator[tuple[np.ndarray, Cover]]:
    """Consecutive parts of the observations, each as points that the observations up to its end cover."""
    count, positions = len(sites), np.ascontiguousarray(sites[:, :-2].T)
    order = scattered_order(positions)
    pairs = workload(space, positions.take(order, axis=1), sites).sum()
    for part in np.array_split(np.arange(count), min(pairs // _PAIRS + 1, count)) if count else ():
        targets = order if len(part) == count else part[scattered_order(positions[:, part])]
        yield targets, Cover(space, positions.take(targets, axis=1), sites[: part[-1] + 1])  # each covers itself


def _update(transitions: Lazy, weights: np.ndarray, members: np.ndarray, factor: float) -> None:
    shared = transitions.shared
    vectors = members.reshape(-1, members.shape[2])
    _apply(transitions.starts, transitions.index, weights, shared.perturbations, shared.steps, vectors, factor)


@helper
def _step(x: np.ndarray, slot: int, perturbations: np.ndarray, steps: np.ndarray, row: int, weight: float) -> float:
    """Update one row of perturbations with one observation, and return the change of its mean."""
    stride, dot = perturbations.shape[1] // WIDTH, splat(0.0)
    for group in range(stride):
        dot = fma(load(x, slot * stride + group), load(perturbations, row * stride + group), dot)
    gain = total(dot) * (weight * steps[np.uint64(row), _GAIN])
    shrink = splat(-gain * steps[np.uint64(row), _SHRINK])
    for group in range(stride):
        at = slot * stride + group
        store(x, at, fma(shrink, load(perturbations, row * stride + group), load(x, at)))
    return gain * steps[np.uint64(row), _INNOVATION]  # type: ignore[no-any-return]


@kernel
def _assimilate(
    starts: np.ndarray,
    index: np.ndarray,
    weights: np.ndarray,
    turns: np.ndarray,
    rows: np.ndarray,
    errors: np.ndarray,
    size: int,
    perturbations: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Bring each observation's prior up to its turn, and work out its step."""
    for target in turns:
        row = rows[target]
        for entry in range(starts[target], starts[target + 1]):
            if index[entry] >= row:
                break
            steps[row, _INNOVATION] -= _step(perturbations, row, perturbations, steps, index[entry], weights[entry])
        variance = 0.0
        for member in range(size):
            variance += perturbations[row, member] ** 2 / (size - 1)
        expected = variance + errors[row] ** 2
        if variance > 0 and expected < math.inf:
            steps[row, _GAIN] = 1 / ((size - 1) * expected)
            steps[row, _SHRINK] = 1 / (1 + errors[row] / math.sqrt(expected))


@kernel
def _apply(
    starts: np.ndarray,
    index: np.ndarray,
    weights: np.ndarray,
    perturbations: np.ndarray,
    steps: np.ndarray,
    vectors: np.ndarray,
    factor: float,
) -> None:
    """Eight vectors take their steps in turn, since each step must wait for the one before it."""
    size, per_point = vectors.shape[1], len(vectors) // (len(starts) - 1)
    x, means, touched = np.zeros((WIDTH, perturbations.shape[1])), np.zeros(WIDTH), np.zeros(WIDTH, np.bool_)
    begin, end = np.zeros(WIDTH, np.uint64), np.zeros(WIDTH, np.uint64)
    for first in range(0, len(vectors), WIDTH):
        used, longest = min(WIDTH, len(vectors) - first), 0
        for slot in range(used):
            point, vector = (first + slot) // per_point, vectors[first + slot]
            for member in range(size):
                x[slot, member] = vector[member]
            sums = splat(0.0)
            for group in range(groups(size)):
                sums = sums + load(x, slot * groups(size) + group)
            mean = means[slot] = total(sums) / size
            for member in range(size):
                x[slot, member] = (x[slot, member] - mean) * factor
            begin[slot], end[slot] = starts[point], starts[point + 1] if math.isfinite(mean) else starts[point]
            touched[slot], longest = (
                factor != 1 and math.isfinite(mean),
                max(longest, starts[point + 1] - starts[point]),
            )
        for turn in range(longest):
            for slot in range(used):
                entry = begin[slot] + np.uint64(turn)
                if entry < end[slot] and weights[entry] > 0:
                    means[slot] += _step(x, slot, perturbations, steps, index[entry], weights[entry])
                    touched[slot] = True
        for slot in range(used):
            vector, mean = vectors[first + slot], means[slot]
            for member in range(size if touched[slot] else 0):
                vector[member] = mean + x[slot, member]
            for member in range(size, x.shape[1]):
                x[slot, member] = 0.0
