"""Choose the size of the blocks, and cut a grid into them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from numbers import Integral
from typing import NamedTuple

import numpy as np

from ..conventions.dimensions import twins
from ..kernels.state import Window
from ..settings import setting
from .layout import Layout

_LARGEST_BYTES = 2**27
_LARGEST_POINTS = 2**18
"""In a larger block, the positions of the points and observations no longer fit the processor's cache."""
_SMALLEST_POINTS = 512
"""No block is cut smaller to give each thread one, since the task would cost more than the thread gains."""
_BALANCED_POINTS = 4096
"""No block is cut smaller to give each thread four, which lets the threads finish together."""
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
    # One thread gains nothing from cutting a state that is in memory, and whole arrays are copied least.
    alone = machine.threads == 1 and all(layout.ds.variables[name]._in_memory for name in layout.variables)
    largest = machine.memory / 5 if alone else min(_LARGEST_BYTES, machine.memory / machine.threads / 10)
    most = largest / (layout.point_bytes() + (64 if searching else 16))
    most = min(most, _LARGEST_POINTS) if searching else most
    given = _checked(layout, given)
    stored = stored_chunks(layout)
    sizes = [given.get(dim, max(chunks)) for dim, chunks in zip(layout.dims, stored)]
    if not given:
        # Whole chunks are joined, so that each is still read once.
        sizes = [
            min(math.ceil(_LAYERS / size) * size, length) if layout.keeps_layers and dim not in layout.spatial else size
            for dim, size, length in zip(layout.dims, sizes, layout.grid.shape)
        ]
        sizes = _tuned(layout, sizes, machine, most)
    elif any(dim in given for dim in layout.spatial):
        sizes = _fitted(layout, sizes, most, [dim not in given for dim in layout.dims])
    count = _count(layout.grid.shape, sizes)
    if count > (limit := setting("limits.blocks")):
        raise ValueError(
            f"blocks={dict(zip(layout.dims, sizes))} makes {count:,} blocks, past the limit of {limit:,} that a "
            f"scheduler handles: choose larger blocks, or raise mammoth.limits.blocks"
        )
    return Blocks(
        tuple(
            chunks if size == max(chunks) and dim not in given else _even(sum(chunks), size)
            for dim, size, chunks in zip(layout.dims, sizes, stored)
        )
    )


def stored_chunks(layout: Layout) -> list[tuple[int, ...]]:
    """Return the chunks of the largest variable that has any, in Dask or in the file that it will be read from."""
    for values in sorted((layout.ds.variables[name] for name in layout.variables), key=lambda v: -v.size):
        on_disk = {} if values._in_memory else values.encoding.get("preferred_chunks", {})
        chunks = dict(values.chunksizes) or {
            dim: _even(values.sizes[dim], on_disk[dim]) for dim in values.dims if dim in on_disk
        }
        if chunks:
            return [
                tuple(n for n in chunks.get(dim, (size,)) if n) for dim, size in zip(layout.dims, layout.grid.shape)
            ]
    return [(size,) for size in layout.grid.shape]


def _checked(layout: Layout, given: Mapping[str, int] | None) -> dict[str, int]:
    """Check the user's `blocks=`, and return the sizes along this layout's own dimensions."""
    example = dict.fromkeys(layout.spatial, 128)
    if not isinstance(given, Mapping | None):
        raise TypeError(f"blocks={given!r} must map dimensions to block sizes, such as {example}")
    for dim, size in (given or {}).items():
        if dim not in layout.ds.dims or (dim in layout.extra_dims() and size not in (-1, layout.ds.sizes[dim])):
            why = "never cut: it rides along" if dim in layout.ds.dims else "not in ds"
            raise ValueError(f"blocks names {dim!r}, which is {why}. Use some of {list(layout.dims)}")
        if not isinstance(size, Integral) or isinstance(size, bool) or (int(size) < 1 and size != -1):
            raise ValueError(f"blocks[{dim!r}]={size!r} must be a positive whole number of points, as in {example}")
    # A staggered grid is cut like its twin.
    sizes = {dim: size for dim in layout.dims for name, size in (given or {}).items() if _is_twin(layout, dim, name)}
    sizes |= {dim: size for dim, size in (given or {}).items() if dim in layout.dims}
    return {
        dim: layout.ds.sizes[dim] if size == -1 else min(int(size), layout.ds.sizes[dim]) for dim, size in sizes.items()
    }


def _is_twin(layout: Layout, dim: str, name: str) -> bool:
    """Tell whether `dim` is a staggered form of the dimension `name`."""
    return dim.startswith(name + "_") or (name not in layout.dims and twins(layout.ds, name, dim))


def _even(length: int, size: int) -> tuple[int, ...]:
    """Cut a length into pieces of `size`, and a shorter last one."""
    return (size,) * (length // size) + ((length % size,) if length % size else ())


def _count(shape: Sequence[int], sizes: Sequence[int]) -> int:
    """Return the number of blocks that these sizes make."""
    return math.prod(-(-length // size) for length, size in zip(shape, sizes))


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
    return [-(-size // 2) if dim == widest else size for dim, size in enumerate(sizes)]


def _fitted(layout: Layout, sizes: list[int], most: float, free: Sequence[bool]) -> list[int]:
    """Halve the `free` dimensions until a block has at most `most` points."""
    while math.prod(sizes) > most and (smaller := _halved(layout, sizes, free)):
        sizes = smaller
    return sizes


def _tuned(layout: Layout, sizes: list[int], machine: Machine, most: float) -> list[int]:
    """Turn the sizes of the stored chunks into block sizes that suit the machine's memory and threads."""
    shape = layout.grid.shape
    free = [True] * len(sizes)
    point_bytes = layout.point_bytes() + 64
    # Small chunks are joined, and only in whole numbers, so that each is still read once.
    while math.prod(sizes) * point_bytes < 2**22 and math.prod(sizes) < _BALANCED_POINTS:
        if _count(shape, sizes) <= 8 * machine.threads:
            break
        widths = _widths(layout, sizes)
        dim = min((dim for dim in range(len(sizes)) if sizes[dim] < shape[dim]), key=widths.__getitem__)
        sizes[dim] = min(2 * sizes[dim], shape[dim])
    uncut = sizes == list(shape)
    sizes = _fitted(layout, sizes, most, free)
    while uncut and _front_bytes(layout, sizes) > machine.memory / 4 and math.prod(sizes) > 2 * _SMALLEST_POINTS:
        sizes = _halved(layout, sizes, free) or sizes
    # First give each thread one block. Then give it four, while blocks stay more than two radii wide.
    for each, smallest, narrowest in ((1, _SMALLEST_POINTS, -1), (4, _BALANCED_POINTS, 2)):
        while (
            machine.threads > 1 and _count(shape, sizes) < each * machine.threads and math.prod(sizes) >= 2 * smallest
        ):
            smaller = _halved(layout, sizes, free, narrowest)
            if not smaller:
                break
            sizes = smaller
    return sizes


def _front_bytes(layout: Layout, sizes: Sequence[int]) -> float:
    """Estimate the memory of the sweep's front, which is about three anti-diagonals of blocks."""
    counts = [
        _count([n], [size]) for dim, n, size in zip(layout.dims, layout.grid.shape, sizes) if dim in layout.spatial
    ]
    return min(3 / max(counts), 1) * math.prod(counts) * math.prod(sizes) * layout.point_bytes()
