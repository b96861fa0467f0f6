"""The innermost steps of matrix arithmetic, on tiles that stay in the processor's registers.

Each sum is taken in the order of its terms, so the shape of a tile changes the speed and never a bit of the result.
All positions and steps are flat indices into C-contiguous arrays of one type, float64 or float32.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .lanes import WIDTH, address

MANY_REGISTERS = bool(binding.get_host_cpu_features().get("avx512f"))
"""AVX-512 has 32 registers of 64 bytes. Other processors are taken to have 16 of 32 bytes."""

_SUMS = 24 if MANY_REGISTERS else 12
_REGISTER_BITS = 512 if MANY_REGISTERS else 256
_INDEX = types.int64

# The places of the arrays among the arguments of `multiply`. Each array is followed by its first index.
_C = 0
_A = 3
_B = 7


def product(rows: int, columns: int, *, scalars: bool = False, adding: bool = False) -> Any:
    """Make `multiply(c, c_at, c_row, a, a_at, a_row, a_step, b, b_at, b_step, depth)` for a tile of this shape.

    It sets c[r, j] to the sum of a[r, k] * b[k, j] over `depth` values of k, or with `adding` adds that to it. The
    entries are vectors, side by side along j. With `scalars`, those of `a` are single numbers. A tile of float32 has
    twice the `columns`, which take the same room.
    """

    @intrinsic
    def multiply(typing, c, c_at, c_row, a, a_at, a_row, a_step, b, b_at, b_step, depth):  # type: ignore[no-untyped-def]
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            # A tile whose sums would not fit the registers is done in pieces.
            lanes = _REGISTER_BITS // c.dtype.bitwidth
            offsets = range(0, columns * WIDTH * 64 // c.dtype.bitwidth, lanes)
            most = _SUMS // rows
            order = sorted(offsets, key=lambda offset: offset % WIDTH)
            for first in range(0, len(offsets), most):
                piece = order[first : first + most]
                _emit_piece(
                    context,
                    builder,
                    signature,
                    args,
                    rows=rows,
                    offsets=piece,
                    lanes=lanes,
                    scalars=scalars,
                    adding=adding,
                )

        return types.none(c, _INDEX, _INDEX, a, _INDEX, _INDEX, _INDEX, b, _INDEX, _INDEX, _INDEX), emit

    return multiply


def _emit_piece(
    context: Any,
    builder: Any,
    signature: Any,
    args: Any,
    *,
    rows: int,
    offsets: list[int],
    lanes: int,
    scalars: bool,
    adding: bool,
) -> None:
    """Emit the code for the part of a tile that begins at `offsets` in each row, in vectors of `lanes` values."""
    dtype = signature.args[0].dtype
    vector = ir.VectorType(context.get_value_type(dtype), lanes)
    _, _, c_row, _, _, a_row, a_step, _, _, b_step, depth = args

    def entry(array: int, offset: int, *terms: tuple[Any, Any]) -> Any:
        """Emit a pointer into an array, at its first index plus `offset` plus the sum of count × step."""
        at = builder.add(args[array + 1], cgutils.intp_t(offset))
        for count, step in terms:
            if isinstance(count, int):
                count = cgutils.intp_t(count)
            at = builder.add(at, builder.mul(count, step))
        pointer = address(context, builder, signature.args[array], args[array], at)
        return builder.bitcast(pointer, vector.as_pointer())

    def left(row: int, k: Any, lane: int) -> Any:
        """Emit a[row, k] as a vector. It is repeated where it is shorter than a register."""
        count = 1 if scalars else min(lanes, WIDTH)
        pointer = entry(_A, 0 if scalars else lane, (row, a_row), (k, a_step))
        value = builder.load(builder.bitcast(pointer, ir.VectorType(vector.element, count).as_pointer()), align=4)
        order = ir.VectorType(cgutils.int32_t, lanes)([number % count for number in range(lanes)])
        return builder.shuffle_vector(value, value, order)

    kind = ir.FunctionType(vector, [vector] * 3)
    fma = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{lanes}f{dtype.bitwidth}")
    targets = {(r, offset): entry(_C, offset, (r, c_row)) for r in range(rows) for offset in offsets}
    sums = {}
    for at, target in targets.items():
        initial = builder.load(target, align=4) if adding else vector(None)
        sums[at] = cgutils.alloca_once_value(builder, initial)

    with cgutils.for_range(builder, depth) as loop:
        right = {offset: builder.load(entry(_B, offset, (loop.index, b_step)), align=4) for offset in offsets}
        for (r, offset), total in sums.items():
            terms = [left(r, loop.index, offset % WIDTH), right[offset], builder.load(total)]
            builder.store(builder.call(fma, terms), total)

    for at, target in targets.items():
        builder.store(builder.load(sums[at]), target, align=4)


@intrinsic
def transpose(typing: Any, source: Any, at: Any, step: Any, target: Any, to: Any, pitch: Any) -> Any:
    """Read eight vectors `step` apart, and write their transpose as eight vectors `pitch` apart."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def vector(array: int, number: int) -> Any:
            index = builder.add(args[array + 1], builder.mul(args[array + 2], cgutils.intp_t(number)))
            return address(context, builder, signature.args[array], args[array], index)

        rows = [builder.load(vector(0, number), align=8) for number in range(WIDTH)]
        order = ir.VectorType(cgutils.int32_t, WIDTH)
        for bit in (1, 2, 4):  # swap this bit of the row's number with that of the lane's
            lower = order([lane - bit + WIDTH if lane & bit else lane for lane in range(WIDTH)])
            upper = order([lane + WIDTH if lane & bit else lane + bit for lane in range(WIDTH)])
            rows = [
                builder.shuffle_vector(rows[row & ~bit], rows[row | bit], upper if row & bit else lower)
                for row in range(WIDTH)
            ]
        for number, row in enumerate(rows):
            builder.store(row, vector(3, number), align=8)

    return types.none(source, _INDEX, _INDEX, target, _INDEX, _INDEX), emit
