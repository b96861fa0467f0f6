"""Read any window of a Dask array straight from its files, if its chunks are nothing but pieces of them.

With one file for each member, each chunk is a whole member, and a block needs a little of every one. To rechunk would
hold the whole state. So the array's graph is traced back to its readers, through stacking and plain slicing, and each
block asks them for its own window.
"""

import operator
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, product
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from dask.array import chunk
from dask.array.core import getter
from dask.task_spec import Alias, DataNode, Task, TaskRef

from .layers import layer_of

Box = tuple[slice, ...]
"""A slice for each axis, each with its start and its stop."""
_TRACED = "_mammoth_windows"


class WindowReader:
    """An array in a file, any box of which can be read for little more than the cost of its bytes."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def read_into(self, box: Box, out: np.ndarray) -> None:
        raise NotImplementedError

    def suits(self, box: Box) -> bool:
        """Tell whether to read the whole array in boxes like this one."""
        return True

    def is_busy(self) -> bool:
        """Tell whether a read would now wait for another thread."""
        return False


def _adopt_none(sources: Sequence[Any]) -> Sequence[WindowReader] | None:
    return None


adopt: Callable[[Sequence[Any]], Sequence[WindowReader] | None] = _adopt_none
"""Returns a reader for each of some arrays that xarray has opened, or None. `io` replaces it."""


def read_chunk(reader: WindowReader, box: Box, is_stacked: bool) -> np.ndarray:
    """Read a chunk of a Dask array. That of a stack of files has one more axis, in front."""
    out = np.empty([part.stop - part.start for part in box], reader.dtype)
    reader.read_into(box, out)
    return out[None] if is_stacked else out


class _Piece(NamedTuple):
    """A chunk, as a selection from an array in a file."""

    source: Any
    """A `WindowReader`. Until it is adopted, it may be an array of xarray's that reads lazily."""
    selection: tuple[int | range | None, ...]
    """As in NumPy: a number drops an axis of the source, and None adds one."""

    def box(self, within: Box) -> Box:
        """Return the box of the source that holds a box of the chunk."""
        parts = iter(within)
        box = []
        for item in self.selection:
            if isinstance(item, int):
                box.append(slice(item, item + 1))
                continue
            part = next(parts)
            if item is not None:
                box.append(slice(item.start + part.start, item.start + part.stop))
        return tuple(box)

    def followed_by(self, other: "_Piece", axis: int) -> "_Piece | None":
        """Return this piece and the next along an axis of the chunk as one, or None if they are not that in a file."""
        at = [place for place, item in enumerate(self.selection) if not isinstance(item, int)][axis]
        ours = self.selection[at]
        theirs = other.selection[at] if len(other.selection) == len(self.selection) else None
        if other.source is not self.source or not isinstance(ours, range) or not isinstance(theirs, range):
            return None
        before = self.selection[:at]
        after = self.selection[at + 1 :]
        if ours.stop != theirs.start or other.selection != (*before, theirs, *after):
            return None
        return _Piece(self.source, (*before, range(ours.start, theirs.stop), *after))


@dataclass(frozen=True, eq=False, repr=False)
class Windows:
    """The pieces of files that make up a Dask array."""

    pieces: Mapping[tuple[int, ...], _Piece]
    edges: list[list[int]]
    """Where its chunks begin and end, along each axis."""
    dtype: np.dtype

    def read(self, window: Box, allocate: Callable[..., np.ndarray] = np.empty) -> np.ndarray:
        values = allocate(tuple(part.stop - part.start for part in window), self.dtype)
        for source, box, place in _idle_first(self._parts(window)):
            out = values[place]
            if out.flags.c_contiguous:
                source.read_into(box, out.reshape([part.stop - part.start for part in box]))
            else:
                out[...] = read_chunk(source, box, is_stacked=False).reshape(out.shape)
        return values

    def suits(self, window: Box) -> bool:
        """Tell whether to read the array in windows like this one, rather than in its own chunks."""
        source, box, _ = next(self._parts(window))
        return source.suits(box)

    def sole_source(self, row: int) -> WindowReader | None:
        """Return the file's array of which one row along the first axis is a plain copy, if there is one."""
        window = (slice(row, row + 1), *(slice(0, edges[-1]) for edges in self.edges[1:]))
        parts = list(self._parts(window))
        source = parts[0][0]
        lengths = [part.stop for part in window[1:] if part.stop > 1]
        if [size for size in source.shape if size > 1] != lengths:
            return None
        for own, box, place in parts:
            in_source = [part for part, size in zip(box, source.shape) if size > 1]
            in_row = [part for part, whole in zip(place[1:], window[1:]) if whole.stop > 1]
            if own is not source or in_source != in_row:
                return None
        return source

    def _parts(self, window: Box) -> Iterator[tuple[WindowReader, Box, Box]]:
        """Yield each source that a window meets, with the box in that source and the place in the window."""
        by_axis = [list(_overlaps(edges, part)) for edges, part in zip(self.edges, window)]
        for overlaps in product(*by_axis):
            index, within, place = zip(*overlaps)
            piece = self.pieces[index]
            yield piece.source, piece.box(within), place


def _idle_first(parts: Iterable[tuple[WindowReader, Box, Box]]) -> Iterator[tuple[WindowReader, Box, Box]]:
    """Put off the sources that another thread is unpacking, so that each thread unpacks others."""
    later = []
    for part in parts:
        if part[0].is_busy():
            later.append(part)
        else:
            yield part
    yield from later


def _overlaps(edges: list[int], part: slice) -> Iterator[tuple[int, slice, slice]]:
    """Yield each chunk that a slice meets, with their overlap as a slice of the chunk and as one of the slice."""
    for index in range(bisect_right(edges, part.start) - 1, bisect_left(edges, part.stop)):
        start = max(edges[index], part.start)
        stop = min(edges[index + 1], part.stop)
        yield index, slice(start - edges[index], stop - edges[index]), slice(start - part.start, stop - part.start)


def windows_of(variable: xr.Variable) -> Windows | None:
    """Return the pieces of files that make up a variable, or None if it is anything else."""
    if variable.chunks is None or not variable.ndim or not variable.size:
        return None
    array = variable.data
    if not isinstance(array, da.Array):
        return None
    # By the name too, since an assignment to some of its values changes a Dask array in place.
    name, windows = vars(array).get(_TRACED, (None, None))
    if name != array.name:
        windows = _traced(array)
        vars(array)[_TRACED] = array.name, windows
    return windows  # type: ignore[no-any-return]


def _traced(array: da.Array) -> Windows | None:
    layers = array.dask.layers
    pieces = {}
    for index in np.ndindex(array.numblocks):
        piece = _piece_of((array.name, *index), layers)
        if piece is None or piece.source.dtype != array.dtype:
            return None
        lengths = [1 if item is None else len(item) for item in piece.selection if not isinstance(item, int)]
        if lengths != [sizes[at] for sizes, at in zip(array.chunks, index)]:
            return None
        pieces[index] = piece

    foreign = {id(each.source): each.source for each in pieces.values() if not isinstance(each.source, WindowReader)}
    readers = adopt(list(foreign.values())) if foreign else []
    if readers is None:
        return None
    adopted = dict(zip(foreign, readers))
    pieces = {index: each._replace(source=adopted.get(id(each.source), each.source)) for index, each in pieces.items()}

    windows = Windows(pieces, [[0, *accumulate(sizes)] for sizes in array.chunks], array.dtype)
    for axis in range(array.ndim):
        windows = _joined(windows, axis)
    return windows


def _joined(windows: Windows, axis: int) -> Windows:
    """Join all pieces along an axis if they follow each other in their files, so that a window has fewer parts."""
    pieces: dict[tuple[int, ...], _Piece] = {}
    for index, piece in windows.pieces.items():  # in C order
        first = (*index[:axis], 0, *index[axis + 1 :])
        longer = pieces[first].followed_by(piece, axis) if index[axis] else piece
        if longer is None:
            return windows
        pieces[first] = longer
    edges = [[0, own[-1]] if number == axis else own for number, own in enumerate(windows.edges)]
    return Windows(pieces, edges, windows.dtype)


def _piece_of(key: Any, layers: Mapping[str, Any]) -> _Piece | None:
    """Follow a chunk back to the array that it is read from."""
    layer = layers.get(layer_of(key))
    if layer is None or layer.annotations or key not in layer:
        return None
    task = layer[key]
    if isinstance(task, Alias):
        task = task.target
    if type(task) is tuple and task and isinstance(task[0], str):  # another key, as `concatenate` leaves it
        return None if task == key else _piece_of(task, layers)
    if not isinstance(task, Task) or task.kwargs:
        return None

    first, *others = (each.value if isinstance(each, DataNode) else each for each in task.args or (None,))
    if task.func is read_chunk:
        box, is_stacked = others
        spans = tuple(range(part.start, part.stop) for part in box)
        return _Piece(first, (None, *spans) if is_stacked else spans)
    if len(others) != 1 or not isinstance(first, TaskRef | Alias) or not isinstance(others[0], tuple):
        return None
    upstream = first.target if isinstance(first, Alias) else first.key
    if task.func is getter:
        return _selected(_lazy_source(upstream, layers), others[0])
    if task.func in (operator.getitem, chunk.getitem):
        return _selected(_piece_of(upstream, layers), others[0])
    return None


def _lazy_source(key: Any, layers: Mapping[str, Any]) -> _Piece | None:
    """Return the whole of an array that `xarray.open_dataset` has put in a graph."""
    is_from_file = isinstance(key, str) and key.startswith("original-open_dataset") and key in layers
    if not is_from_file:
        return None
    source = layers[key][key]
    return _Piece(source, tuple(map(range, source.shape))) if hasattr(source, "shape") else None


def _selected(piece: _Piece | None, selection: tuple[Any, ...]) -> _Piece | None:
    """Apply numbers, new axes and slices without steps to a piece. Return None for any other selection."""
    if piece is None:
        return None
    remaining = list(piece.selection)
    index: list[int | range | None] = []
    for item in selection:
        if item is None:
            index.append(None)
            continue
        while remaining and isinstance(remaining[0], int):
            index.append(remaining.pop(0))
        if not remaining or not isinstance(item, int | np.integer | slice):
            return None
        axis = remaining.pop(0)
        chosen = (axis if isinstance(axis, range) else range(1))[item]  # type: ignore[index]
        if isinstance(chosen, range) and (chosen.step != 1 or not chosen):
            return None
        if axis is not None:
            index.append(chosen)
        elif isinstance(chosen, range):
            index.append(None)
    return _Piece(piece.source, (*index, *remaining))
