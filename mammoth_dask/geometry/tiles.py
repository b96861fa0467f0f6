"""The innermost steps of matrix arithmetic, on tiles that stay in the processor's registers.

Each sum is taken in the order of its terms, so the shape of a tile changes the speed and never a bit of the result.
All positions and steps are flat indices into C-contiguous float64 arrays.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .lanes import WIDTH, address, broadcast

MANY_REGISTERS = bool(binding.get_host_cpu_features().get("avx512f"))
"""AVX-512 holds 32 of our vectors. Other processors hold eight."""

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INDEX = types.int64


def product(rows: int, columns: int, *, scalars: bool = False, adding: bool = False) -> Any:
    """Make `multiply(c, c_at, c_row, a, a_at, a_row, a_step, b, b_at, b_step, depth)` for a tile of this shape.

    It sets c[r, j] to the sum of a[r, k] * b[k, j] over `depth` values of k, or with `adding` adds that to it. The
    entries are vectors, side by side along j. With `scalars`, those of `a` are single numbers.
    """

    @intrinsic
    def multiply(typing, c, c_at, c_row, a, a_at, a_row, a_step, b, b_at, b_step, depth):  # type: ignore[no-untyped-def]
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            def entry(array: int, *terms: tuple[Any, Any]) -> Any:
                at = args[array + 1]
                for count, step in terms:
                    count, step = (cgutils.intp_t(each) if isinstance(each, int) else each for each in (count, step))
                    at = builder.add(at, builder.mul(count, step))
                return address(context, builder, signature.args[array], args[array], at)

            def left(row: int, k: Any) -> Any:
                pointer = entry(3, (row, args[5]), (k, args[6]))
                if scalars:
                    return broadcast(builder, builder.load(builder.bitcast(pointer, ir.DoubleType().as_pointer())))
                return builder.load(pointer, align=8)

            kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
            fma = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{WIDTH}f64")
            targets = {(r, j): entry(0, (r, args[2]), (j, WIDTH)) for r in range(rows) for j in range(columns)}
            sums = {
                at: cgutils.alloca_once_value(builder, builder.load(target, align=8) if adding else _VECTOR(None))
                for at, target in targets.items()
            }
            with cgutils.for_range(builder, args[10]) as loop:
                right = [builder.load(entry(7, (loop.index, args[9]), (j, WIDTH)), align=8) for j in range(columns)]
                for r in range(rows):
                    x = left(r, loop.index)
                    for j, y in enumerate(right):
                        builder.store(builder.call(fma, [x, y, builder.load(sums[r, j])]), sums[r, j])
            for at, target in targets.items():
                builder.store(builder.load(sums[at]), target, align=8)

        return types.none(c, _INDEX, _INDEX, a, _INDEX, _INDEX, _INDEX, b, _INDEX, _INDEX, _INDEX), emit

    return multiply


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
