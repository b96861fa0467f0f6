"""Sample the state once more, as it was before adaptive inflation. The K-factor takes its variance from there."""

from collections.abc import Sequence
from dataclasses import replace

from ...planning.schedule import Use
from ..observing.call import Call, SampledFor
from ..unplaced import with_parameters
from .transition import UNINFLATED


def with_uninflated(uses: Sequence[Use], sampled: SampledFor, before: Call) -> list[Use]:
    """Return the `uses`, and more, so that a trigger also sees what is `sampled` of the state of the call `before`."""
    on_grid = {name: rows for name, rows in sampled.items() if name in before.on_grid}
    more = [replace(use, prefix=UNINFLATED, updated=False) for use in before.uses([], on_grid) if use.sampled]
    return [*(_with_parameters(use, before) for use in uses), *more]


def _with_parameters(use: Use, before: Call) -> Use:
    """Add the uninflated twins of the parameters that a grid samples. Only the triggers' own grid can hold those."""
    source = before.source
    twins = {UNINFLATED + name: source.ds.variables[name] for name in use.sampled if name in before.parameters}
    if not twins:
        return use
    meaning = source.on(use.layout.ds.assign(twins)).meaning
    layout = with_parameters(replace(use.layout, meaning=meaning), twins)
    return replace(use, layout=layout, sampled=(*use.sampled, *twins))
