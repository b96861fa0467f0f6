"""Look up a different row of a table in each lane."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import helper
from .lanes import WIDTH, Lanes

COLUMNS = 4
"""The width of a table."""


def _shuffled(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(cgutils.int32_t, len(order))(order))


@intrinsic
def _lookup(typing: Any, table: Any, rows: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Processors have an instruction that gathers a column, but it is faster to load whole rows and transpose them.
        data = context.make_array(table)(context, builder, args[0]).data
        by_row = builder.bitcast(data, ir.VectorType(ir.DoubleType(), COLUMNS).as_pointer())
        whole = builder.fptosi(args[1], ir.VectorType(cgutils.int32_t, WIDTH))
        found = []
        for lane in map(cgutils.int32_t, range(WIDTH)):
            row = builder.zext(builder.extract_element(whole, lane), cgutils.intp_t)
            found.append(builder.load(builder.gep(by_row, [row]), align=8))

        a, b, c, d = (_shuffled(builder, found[lane], found[lane + 2], list(range(WIDTH))) for lane in (0, 1, 4, 5))
        columns = []
        for column in range(COLUMNS):
            zipped = [pair + column % 2 + side for pair in range(0, WIDTH, 2) for side in (0, WIDTH)]
            order = [half + column // 2 * 2 + side for half in range(0, 2 * WIDTH, COLUMNS) for side in (0, 1)]
            halves = _shuffled(builder, a, b, zipped), _shuffled(builder, c, d, zipped)
            columns.append(_shuffled(builder, *halves, order))
        return context.make_tuple(builder, signature.return_type, columns)

    is_table = table.dtype == types.float64 and table.layout == "C"
    return (types.UniTuple(rows, COLUMNS)(table, rows), emit) if is_table else None


@helper
def lookup(table: Any, rows: Lanes) -> Any:
    """Return the columns of each lane's row, whose number is rounded down and must lie within the table."""
    return _lookup(table, rows)
