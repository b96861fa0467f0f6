"""Choose the size of the blocks, and cut a grid into them."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from numbers import Integral
from typing import NamedTuple

import numpy as np
import xarray as xr

from ..conventions.dimensions import twins
from ..dask_tools.windows import Box, Windows, windows_of
from ..kernels.state import Window
from ..settings import setting
from .layout import Layout

_LARGEST_BYTES = 2**27
_SMALL_BYTES = 2**22
"""Chunks that are smaller are joined."""
_SEARCH_BYTES = 64
_SUM_BYTES = 16
"""What an aggregate holds for each point beside the state: if it searches for its pairs, and if it only sums."""
_LARGEST_POINTS = 2**18
"""In a larger block, the positions of the points and observations no longer fit the processor's cache."""
_SMALLEST_POINTS = 512
"""No block is cut smaller to give each thread one, since the task would cost more than the thread gains."""
_BALANCED_POINTS = 4096
"""No block is cut smaller to give each thread four, which lets the threads finish together."""
_SHARES = 12
_FEWEST_BYTES = 2**24
"""A state in files is cut into this many blocks a thread, unless they would be smaller than this."""
_LONG_ROW = 1024
"""Rows are cut into parts of this many points, which are long runs still, and make for smaller halos."""
_FEWEST_ROWS = 4
"""In a thinner band, too few points share each search for observations."""
_LAYERS = 64
"""The layers to put in a block where they share work. With this many, the shared part is small."""


class Machine(NamedTuple):
    """The threads and memory that a run can use."""

    threads: int
    memory: float
    """The bytes of all workers together."""
    worker_memory: float
    """The bytes of the largest worker."""
    workers: int = 1


@dataclass(frozen=True)
class Blocks:
    """A grid cut into blocks, which are numbered in C order."""

    chunks: tuple[tuple[int, ...], ...]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.chunks))

    @cached_property
    def edges(self) -> list[list[int]]:
        return [[0, *accumulate(sizes)] for sizes in self.chunks]

    @cached_property
    def indices(self) -> list[tuple[int, ...]]:
        return list(np.ndindex(self.shape))

    def __len__(self) -> int:
        return math.prod(self.shape)

    def slices(self, block: int) -> tuple[slice, ...]:
        return tuple(slice(edges[at], edges[at + 1]) for edges, at in zip(self.edges, self.indices[block]))

    def window(self, block: int) -> Window:
        parts = self.slices(block)
        whole = tuple(edges[-1] for edges in self.edges)
        return Window(tuple(part.start for part in parts), tuple(part.stop - part.start for part in parts), whole)

    def holding(self, index: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        """Return the block that holds each of these points."""
        block = np.zeros(len(index[0]), np.int32)
        for dim, sizes in enumerate(self.chunks):
            if len(sizes) > 1:
                numbers = np.arange(len(sizes), dtype=np.int32) * math.prod(self.shape[dim + 1 :])
                block += np.repeat(numbers, sizes)[index[dim]]
        return block


def choose_blocks(layout: Layout, given: Mapping[str, int] | None, machine: Machine, searching: bool) -> Blocks:
    """Cut a grid into blocks of the `given` sizes, and choose the sizes that are not given.

    Pass `searching` if the aggregate searches for its pairs, since it then holds the position of every point.
    """
    most = _most_points(layout, machine, searching)
    given = _checked(layout, given)
    stored = stored_chunks(layout)
    sizes = [given.get(dim, max(chunks)) for dim, chunks in zip(layout.dims, stored)]
    if not given and _has_windows(layout):
        sizes = _in_rows(layout, _with_shared_layers(layout, sizes), machine, most)
    elif not given:
        sizes = _tuned(layout, _with_shared_layers(layout, sizes), machine, most)
    elif any(dim in given for dim in layout.spatial):
        sizes = _fitted(layout, sizes, most, free=[dim not in given for dim in layout.dims])

    count = _count(layout.grid.shape, sizes)
    limit = setting("limits.blocks")
    if count > limit:
        raise ValueError(
            f"blocks={dict(zip(layout.dims, sizes))} makes {count:,} blocks, past the limit of {limit:,} that a "
            f"scheduler handles: choose larger blocks, or raise mammoth.limits.blocks"
        )

    cuts = []
    for dim, size, chunks in zip(layout.dims, sizes, stored):
        is_as_stored = size == max(chunks) and dim not in given
        cuts.append(chunks if is_as_stored else _even(sum(chunks), size))
    return Blocks(tuple(cuts))


def _most_points(layout: Layout, machine: Machine, searching: bool) -> float:
    """Return the most points that a block should have."""
    is_in_memory = all(layout.ds.variables[name]._in_memory for name in layout.variables)
    if machine.threads == 1 and is_in_memory:
        # One thread gains nothing from cutting a state that is in memory, and whole arrays are copied least.
        most_bytes = machine.memory / 5
    else:
        most_bytes = min(_LARGEST_BYTES, machine.memory / machine.threads / 10)

    if searching:
        return min(most_bytes / (layout.point_bytes() + _SEARCH_BYTES), _LARGEST_POINTS)
    return most_bytes / (layout.point_bytes() + _SUM_BYTES)


def _has_windows(layout: Layout) -> bool:
    """Tell whether the largest variable is in files from which a block can read its own window, whatever its chunks."""
    largest = max((layout.ds.variables[name] for name in layout.variables), key=lambda each: each.size, default=None)
    return largest is not None and windows_of(largest) is not None


def _in_rows(layout: Layout, sizes: list[int], machine: Machine, most: float) -> list[int]:
    """Size blocks that read their own windows. They are bands of whole rows, which are long runs of a file's bytes.

    Each is a small share of the state, since every thread holds one block before and after its update.
    """
    shares = _SHARES * machine.threads
    share = max(layout.grid.size / shares, _FEWEST_BYTES / max(layout.point_bytes(), 1))
    target = min(most, share)
    sizes = _joined(layout, sizes, machine)
    has_long_rows = len(layout.spatial) > 1 and layout.dims[-1] in layout.spatial and sizes[-1] >= 2 * _LONG_ROW
    if has_long_rows and math.prod(sizes) > target:
        sizes[-1] = math.ceil(sizes[-1] / (sizes[-1] // _LONG_ROW))
    for dim, width in enumerate(_widths(layout, sizes)):
        excess = math.prod(sizes) / target
        if width == 0 or excess <= 1:
            continue
        if layout.dims[dim] in layout.spatial:
            sizes[dim] = max(int(sizes[dim] / excess), min(_FEWEST_ROWS, sizes[dim]))
            target *= 2  # to cut the rows too would halve the runs, so it must save more
        else:
            sizes[dim] = max(int(sizes[dim] / excess), _LAYERS if layout.keeps_layers else 1)
    return _tuned(layout, sizes, machine, most)


def read_by_windows(layout: Layout, blocks: Blocks) -> dict[str, Windows]:
    """Return the variables of which each block reads its own window from the files, in place of a rechunk."""
    first = dict(zip(layout.dims, blocks.slices(0))) if len(blocks) else {}
    found = {}
    for name in layout.variables:
        values = layout.ds.variables[name]
        windows = windows_of(values)
        if windows is not None and windows.suits(box_of(values.dims, windows, first)):
            found[name] = windows
    return found


def box_of(dims: Sequence[Hashable], windows: Windows, window: Mapping[str, slice]) -> Box:
    """Return the part of a variable that lies in a block, which is given by its slices along the grid."""
    return tuple(window.get(str(dim), slice(0, edges[-1])) for dim, edges in zip(dims, windows.edges))


def _with_shared_layers(layout: Layout, sizes: Sequence[int]) -> list[int]:
    """Give a block many layers, if they share work. Whole chunks are joined, so that each is still read once."""
    sizes = list(sizes)
    for number, dim in enumerate(layout.dims):
        if layout.keeps_layers and dim not in layout.spatial:
            chunks = math.ceil(_LAYERS / sizes[number])
            sizes[number] = min(chunks * sizes[number], layout.grid.shape[number])
    return sizes


def stored_chunks(layout: Layout) -> list[tuple[int, ...]]:
    """Return the chunks of the largest variable that has any, in Dask or in the file that it will be read from."""
    variables = [layout.ds.variables[name] for name in layout.variables]
    largest_first = sorted(variables, key=lambda values: -values.size)
    chunks = next(filter(None, map(_chunks_of, largest_first)), {})

    by_dim = [chunks.get(dim, (size,)) for dim, size in zip(layout.dims, layout.grid.shape)]
    return [tuple(filter(None, sizes)) for sizes in by_dim]  # Dask allows empty chunks


def _chunks_of(values: xr.Variable) -> dict[Hashable, tuple[int, ...]]:
    if values.chunksizes or values._in_memory:
        return dict(values.chunksizes)
    on_disk = values.encoding.get("preferred_chunks", {})
    return {dim: _even(size, on_disk[dim]) for dim, size in values.sizes.items() if dim in on_disk}


def _checked(layout: Layout, given: Mapping[str, int] | None) -> dict[str, int]:
    """Check the user's `blocks=`, and return the sizes along this layout's own dimensions."""
    example = dict.fromkeys(layout.spatial, 128)
    if not isinstance(given, Mapping | None):
        raise TypeError(f"blocks={given!r} must map dimensions to block sizes, such as {example}")
    given = given or {}
    for dim, size in given.items():
        if dim not in layout.ds.dims:
            raise ValueError(f"blocks names {dim!r}, which is not in ds. Use some of {list(layout.dims)}")
        if dim in layout.extra_dims() and size not in (-1, layout.ds.sizes[dim]):
            raise ValueError(
                f"blocks names {dim!r}, which is never cut: it rides along. Use some of {list(layout.dims)}"
            )
        if not isinstance(size, Integral) or isinstance(size, bool) or (int(size) < 1 and size != -1):
            raise ValueError(f"blocks[{dim!r}]={size!r} must be a positive whole number of points, as in {example}")

    sizes = {}
    for dim, length in zip(layout.dims, layout.grid.shape):
        # A staggered grid is cut like its twin.
        names = [dim] if dim in given else [name for name in given if _is_twin(layout, dim, name)]
        if names:
            size = int(given[names[-1]])
            sizes[dim] = length if size == -1 else min(size, length)
    return sizes


def _is_twin(layout: Layout, dim: str, name: str) -> bool:
    """Tell whether `dim` is a staggered form of the dimension `name`."""
    return dim.startswith(name + "_") or (name not in layout.dims and twins(layout.ds, name, dim))


def _even(length: int, size: int) -> tuple[int, ...]:
    """Cut a length into pieces of `size`, and a shorter last one."""
    whole, rest = divmod(length, size)
    pieces = (size,) * whole
    return (*pieces, rest) if rest else pieces


def _count(shape: Sequence[int], sizes: Sequence[int]) -> int:
    """Return the number of blocks that these sizes make."""
    return math.prod(math.ceil(length / size) for length, size in zip(shape, sizes))


def _widths(layout: Layout, sizes: Sequence[int]) -> list[float]:
    """Return how many radii wide a block is along each dimension. The widest is the next to be cut.

    Layers count as infinitely wide, since cutting them adds no halo. The vertical counts as 0, so it is cut last.
    """
    vertical = layout.frame.axes[-1].span if layout.frame.axes[-1].kind == "vertical" else ()
    fewest_to_cut = 2 * _LAYERS if layout.keeps_layers else 0

    def width(dim: str, size: int, step: float) -> float:
        if dim not in layout.spatial:
            return math.inf if size >= fewest_to_cut else 0
        return 0 if dim in vertical else size * step / layout.frame.radius

    return list(map(width, layout.dims, sizes, layout.grid.steps))


def _halved(layout: Layout, sizes: list[int], free: Sequence[bool], narrowest: float = -1) -> list[int] | None:
    """Halve the widest `free` dimension that is wider than `narrowest`. Return None if there is none."""
    widths = _widths(layout, sizes)
    choices = [dim for dim, size in enumerate(sizes) if free[dim] and size > 1 and widths[dim] > narrowest]
    if not choices:
        return None
    widest = max(choices, key=widths.__getitem__)
    halved = list(sizes)
    halved[widest] = math.ceil(sizes[widest] / 2)
    return halved


def _fitted(layout: Layout, sizes: list[int], most: float, free: Sequence[bool]) -> list[int]:
    """Halve the `free` dimensions until a block has at most `most` points."""
    while math.prod(sizes) > most:
        smaller = _halved(layout, sizes, free)
        if not smaller:
            break
        sizes = smaller
    return sizes


def _tuned(layout: Layout, sizes: list[int], machine: Machine, most: float) -> list[int]:
    """Turn the sizes of the stored chunks into block sizes that suit the machine's memory and threads."""
    free = [True] * len(sizes)
    sizes = _joined(layout, sizes, machine)
    is_uncut = sizes == list(layout.grid.shape)
    sizes = _fitted(layout, sizes, most, free)
    while is_uncut and _front_bytes(layout, sizes) > machine.memory / 4 and math.prod(sizes) > 2 * _SMALLEST_POINTS:
        sizes = _halved(layout, sizes, free) or sizes

    if machine.threads > 1:
        # First give each thread one block. Then give it four, while blocks stay more than two radii wide.
        sizes = _shared_out(layout, sizes, count=machine.threads, smallest=_SMALLEST_POINTS, narrowest=-1)
        sizes = _shared_out(layout, sizes, count=4 * machine.threads, smallest=_BALANCED_POINTS, narrowest=2)
    return sizes


def _joined(layout: Layout, sizes: list[int], machine: Machine) -> list[int]:
    """Join small chunks, and only in whole numbers, so that each is still read once."""
    shape = layout.grid.shape
    point_bytes = layout.point_bytes() + _SEARCH_BYTES
    enough_points = min(_SMALL_BYTES / point_bytes, _BALANCED_POINTS)
    sizes = list(sizes)
    while math.prod(sizes) < enough_points and _count(shape, sizes) > 8 * machine.threads:
        widths = _widths(layout, sizes)
        cut = [dim for dim, size in enumerate(sizes) if size < shape[dim]]
        narrowest = min(cut, key=widths.__getitem__)
        sizes[narrowest] = min(2 * sizes[narrowest], shape[narrowest])
    return sizes


def _shared_out(layout: Layout, sizes: list[int], count: int, smallest: int, narrowest: float) -> list[int]:
    """Halve the blocks until there are `count`, while they keep `smallest` points and are wider than `narrowest`."""
    while _count(layout.grid.shape, sizes) < count and math.prod(sizes) >= 2 * smallest:
        smaller = _halved(layout, sizes, [True] * len(sizes), narrowest)
        if not smaller:
            break
        sizes = smaller
    return sizes


def _front_bytes(layout: Layout, sizes: Sequence[int]) -> float:
    """Estimate the memory of the sweep's front, which is about three anti-diagonals of blocks."""
    counts = []
    for dim, length, size in zip(layout.dims, layout.grid.shape, sizes):
        if dim in layout.spatial:
            counts.append(math.ceil(length / size))
    share = min(3 / max(counts), 1)
    return share * math.prod(counts) * math.prod(sizes) * layout.point_bytes()
