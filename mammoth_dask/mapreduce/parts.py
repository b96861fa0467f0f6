"""Reading the `parts` argument, in any of its forms, into a list of `Part`."""

import reprlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from dask.tokenize import tokenize
from distributed import Future

from .datasets import blocks_of, is_chunked

# Types that cannot be Dask collections. A part may be a list of millions of them, and asking Dask about each is slow.
PLAIN = frozenset({int, float, str, bytes, tuple, list, dict})


@dataclass
class Part:
    """One part of the data. Its `source` is a value, or a loader that gives one.

    The cached copy lives as long as `owner`, an object of the user's. `name` tells apart the parts of one owner.
    """

    key: Hashable
    source: Any
    owner: Any
    name: Hashable = None

    @property
    def lazy(self) -> bool:
        return isinstance(self.source, Delayed)


def read_parts(parts: Any) -> list[Part]:
    """List the parts in their order, loading none."""
    if isinstance(parts, xr.DataArray) and parts.chunks is not None:
        parts = parts.data
    if isinstance(parts, da.Array):
        blocks = np.ndenumerate(parts.to_delayed())
        return [Part(key=index, source=block, owner=parts.dask, name=block.key) for index, block in blocks]
    if isinstance(parts, xr.Dataset) and is_chunked(parts):
        return _parts_of(parts, blocks_of(parts).items())
    if _is_lazy_table(parts):
        return _parts_of(parts, enumerate(parts.to_delayed()))
    if isinstance(parts, Mapping) and not isinstance(parts, xr.Dataset):
        return [_part(key, value) for key, value in parts.items()]
    if isinstance(parts, np.ndarray) and parts.dtype == object and parts.ndim == 1:
        parts = list(parts)
    if isinstance(parts, Sequence) and not isinstance(parts, str | bytes | bytearray):
        return [_part(key, value) for key, value in enumerate(parts)]
    raise TypeError(
        f"parts must be a sequence, a mapping, a Dask DataFrame, or a chunked array or Dataset, not "
        f"{type(parts).__name__} {reprlib.repr(parts)}: pass a list with one entry a part, such as "
        f"np.array_split(array, 16), or chunk it, as in ds.chunk(time=10)"
    )


def _is_lazy_table(parts: Any) -> bool:
    """Tell a Dask DataFrame or Series without importing `dask.dataframe`, which needs PyArrow."""
    return hasattr(type(parts), "divisions") and dask.is_dask_collection(parts)


def _parts_of(whole: Any, loaders: Iterable[tuple[Hashable, Delayed]]) -> list[Part]:
    """Make the parts of a table or a Dataset. It can be changed in place, so their names hold its token."""
    token = tokenize(whole)
    return [Part(key=key, source=loader, owner=whole, name=(token, key)) for key, loader in loaders]


def _part(key: Hashable, value: Any) -> Part:
    """Make a part. A future or Dask collection, or a list, tuple or dict that holds one, becomes a loader."""
    if isinstance(value, Delayed):
        return Part(key=key, source=value, owner=_owner(value), name=value.key)
    for member in _members(value):
        if type(member) in PLAIN:
            continue
        if isinstance(member, Future) or dask.is_dask_collection(member):
            return Part(key=key, source=dask.delayed(_same)(value), owner=_owner(member), name=tokenize(value))
    return Part(key=key, source=value, owner=value)


def _members(value: Any) -> Iterable[Any]:
    """Return what a dict, list or tuple holds, or else the value alone."""
    if type(value) is dict:
        return value.values()
    if type(value) in (list, tuple):
        return value
    return [value]


def _owner(lazy: Any) -> Any:
    """Return an object that lives as long as `lazy`. Dask collections can't be weakly referenced, but graphs can."""
    if not isinstance(lazy, Delayed | da.Array):
        return lazy
    keeps_its_graph = lazy.dask is lazy.dask  # a delayed value makes a new one each time
    return lazy.dask if keeps_its_graph else lazy


def _same(value: Any) -> Any:
    return value
