"""Stores that go around the cache.

An ordinary store first reads the line that it will overwrite. For a result that is far larger than the cache, that
takes longer than the writing itself. All places here are addresses in memory.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import helper, kernel
from .lanes import prefetch

LINE = 64
"""The bytes of a cache line."""

_WORDS = LINE // 4
_LINE = ir.VectorType(cgutils.int32_t, _WORDS)


def _line_at(builder: Any, location: Any) -> Any:
    return builder.inttoptr(location, _LINE.as_pointer())


def _masked(builder: Any, name: str, result: ir.Type, terms: list[Any]) -> Any:
    kind = ir.FunctionType(result, [term.type for term in terms])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.{name}.v{_WORDS}i32.p0")
    return builder.call(function, terms)


@intrinsic
def _stream_line(typing: Any, target: Any, source: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        line = builder.load(_line_at(builder, args[1]), align=1)
        stored = builder.store(line, _line_at(builder, args[0]), align=LINE)
        stored.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))

    return types.none(types.int64, types.int64), emit


@intrinsic
def _copy_words(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """Copy `count` words of four bytes, which are less than a line."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first = builder.insert_element(_LINE(None), args[2], cgutils.int32_t(0))
        mask = builder.icmp_signed("<", _LINE(list(range(_WORDS))), builder.shuffle_vector(first, first, _LINE(None)))
        aligned = cgutils.int32_t(1)
        words = _masked(builder, "load", _LINE, [_line_at(builder, args[1]), aligned, mask, _LINE(None)])
        _masked(builder, "store", ir.VoidType(), [words, _line_at(builder, args[0]), aligned, mask])

    return types.none(types.int64, types.int64, types.int32), emit


@intrinsic
def _fence(typing: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("seq_cst")

    return types.none(), emit


@helper
def stream(target: int, source: int, size: int) -> None:
    """Copy `size` bytes. That and `target` must be multiples of four."""
    done = min(-target % LINE, size)
    if done:
        _copy_words(target, source, done // 4)
    while done + LINE <= size:
        _stream_line(target + done, source + done)
        done += LINE
    if done < size:
        _copy_words(target + done, source + done, (size - done) // 4)


@helper
def prepare_stream(target: int, size: int) -> None:
    """Prefetch the ends of a later `stream`, if they are parts of lines and so need ordinary stores."""
    if target % LINE:
        prefetch(target)
    if (target + size) % LINE:
        prefetch(target + size)


@helper
def end_streams() -> None:
    """Make what was streamed visible to other threads."""
    _fence()


@kernel
def copy_around_cache(target: int, source: int, size: int) -> None:
    """Do one whole `stream`."""
    stream(target, source, size)
    end_streams()
