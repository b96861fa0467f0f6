"""Let each block of a lazy ensemble write its own window of every member's draft, where its bytes will stay.

This needs no staging and no lock, since windows do not overlap. A task that runs twice writes the same bytes again.
"""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from dask.array.core import slices_from_chunks
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from distributed.comm import get_address_host

from ...dask_tools.sealed import Sealed
from ...dask_tools.windows import Box
from ...runtime.cluster import active_client
from ..formats.floats import is_own_number, may_hide
from ..states.arrays import FileArray
from ..states.ensemble import unequal_cells
from ..storage.extents import Extents
from ..storage.stamps import FileStamp, changed
from .patching import with_numbers
from .templates import Stored

_PIECE = 2**22


class Destination(NamedTuple):
    """One member's variable, in its template and in its draft."""

    stored: Stored
    draft: Path
    what: str
    """Its name in errors."""


def shares_one_cache() -> bool:
    """Tell whether all tasks run on one machine. Clients of NFS that write parts of one page can undo each other."""
    client = active_client()
    return client is None or len({get_address_host(address) for address in client.nthreads()}) <= 1


def can_write_windows(variable: xr.Variable, stored: Sequence[Stored | None]) -> bool:
    """Tell whether a variable, whose first dimension is the members', can be written chunk by chunk into its files."""
    if variable.chunks is None or variable.dtype.kind not in "iuf" or not all(map(all, variable.chunks)):
        return False
    first = dict(zip(variable.dims, (slice(0, sizes[0]) for sizes in variable.chunks)))
    for each in stored:
        if each is None or not each.fits(variable) or not isinstance(each.array.layout, Extents):
            return False
        if not each.array.layout.has_long_runs(_box(each, first)):
            return False
    return True


def _box(stored: Stored, window: dict[Hashable, slice]) -> Box:
    return tuple(slice(0, 1) if size == 1 else window[dim] for dim, size in zip(stored.dims, stored.array.shape))


def start_draft(template: FileStamp, draft: Path, rewritten: Iterable[FileArray]) -> None:
    """Copy a template, but for the values of the arrays that will be written whole."""
    gaps = sorted(span for array in rewritten if isinstance(array.layout, Extents) for span in array.layout.spans())
    with template.path.open("rb", buffering=0) as source, draft.open("wb") as copy:
        copy.truncate(template.size)
        position = 0
        for start, end in (*gaps, (template.size, template.size)):
            source.seek(position)
            copy.seek(position)
            while position < start and (piece := source.read(min(start - position, _PIECE))):
                position += copy.write(piece)
            position = end
        if not template.is_of(os.fstat(source.fileno())):
            raise changed(template.path)


class WindowWrites:
    """The tasks that write the chunks of some variables. All are one Dask array, so that no graph is built for each."""

    def __init__(
        self, variables: Mapping[Hashable, xr.Variable], destinations: Mapping[Hashable, list[Destination]]
    ) -> None:
        layer_name = f"write-{uuid.uuid4().hex}"
        tasks: dict[Any, Task] = {}
        self._rows: list[tuple[Hashable, slice]] = []
        for name, variable in variables.items():
            array = variable.data
            sealed = Sealed(destinations[name])
            for index, spans in zip(np.ndindex(array.numblocks), slices_from_chunks(array.chunks)):
                key = (layer_name, len(tasks))
                window = dict(zip(variable.dims, spans))
                tasks[key] = Task(key, _write_chunk, TaskRef((array.name, *index)), window, spans[0], sealed)
                self._rows.append((name, spans[0]))

        arrays = [variable.data for variable in variables.values()]
        graph = HighLevelGraph.from_collections(layer_name, tasks, dependencies=arrays)
        chunks = tuple(rows.stop - rows.start for _, rows in self._rows)
        self.array = da.Array(graph, layer_name, (chunks,), meta=np.empty(0, bool))

    def changed(self, flags: np.ndarray) -> set[tuple[Hashable, int]]:
        """Given the computed `array`, return each variable and member in which a value has changed."""
        cells = ((name, member) for name, rows in self._rows for member in range(rows.start, rows.stop))
        return set(compress(cells, flags))


def _write_chunk(chunk: np.ndarray, window: dict[Hashable, slice], rows: slice, destinations: Sealed) -> np.ndarray:
    members = zip(np.asarray(chunk), destinations.contents[rows], strict=True)
    return np.array([_write_member(values, window, destination) for values, destination in members])


def _write_member(values: np.ndarray, window: dict[Hashable, slice], destination: Destination) -> bool:
    """Write one member's window. Return whether it changed, which is looked into only where that matters."""
    stored = destination.stored
    array = stored.array
    assert isinstance(array.layout, Extents)
    box = _box(stored, window)
    new = np.reshape(values, [part.stop - part.start for part in box])

    numbers, has_changed = stored_numbers(new, stored, box, destination.what, must_compare=stored.has_checksum)

    descriptor = os.open(destination.draft, os.O_WRONLY)
    try:
        array.layout.write(descriptor, box, numbers)
    finally:
        os.close(descriptor)
    return has_changed


def stored_numbers(new: np.ndarray, stored: Stored, box: Box, what: str, must_compare: bool) -> tuple[np.ndarray, bool]:
    """Return the numbers that store a box of new values, and whether they may differ from the template's."""
    array = stored.array
    read = cache(partial(array.stored, box))
    numbers = None if must_compare else _plain_numbers(new, stored, read)
    if numbers is not None:
        return numbers, True

    old = read()
    differs = unequal_cells(new, array.packing.decode(old, array.dtype))
    if not differs.any():
        return old, False
    return with_numbers(partial(np.array, old), new, differs, stored.packing, what).view(old.dtype), True


def _plain_numbers(new: np.ndarray, stored: Stored, read: Callable[[], np.ndarray]) -> np.ndarray | None:
    """Return the stored numbers in the usual case: floats as they are, with no gaps but the template's. Else None."""
    if not is_own_number(stored.packing, new.dtype):
        return None
    low = new.min()
    if not np.isnan(low):
        return None if may_hide(stored.packing, low, new.max()) else new

    if may_hide(stored.packing, np.fmin.reduce(new, axis=None), np.fmax.reduce(new, axis=None)):
        return None
    old = read()
    gaps = np.isnan(new)
    if (gaps > (stored.packing.is_missing(old) | np.isnan(old))).any():
        return None
    np.copyto(old, new, where=~gaps)
    return old
