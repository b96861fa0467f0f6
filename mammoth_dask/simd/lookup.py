"""Look up a different entry of a table in each lane."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .jit import helper
from .lanes import WIDTH, Lanes


@intrinsic
def _lookup(typing: Any, table: Any, rows: Any, width: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Processors have an instruction for this, but on many of them eight plain loads are faster.
        data = context.make_array(table)(context, builder, args[0]).data
        whole = builder.fptosi(args[1], ir.VectorType(ir.IntType(32), WIDTH))
        found = args[1].type(None)
        for lane in map(ir.IntType(32), range(WIDTH)):
            row = builder.zext(builder.extract_element(whole, lane), ir.IntType(64))
            entry = builder.gep(data, [builder.add(builder.mul(row, args[2]), args[3])])
            found = builder.insert_element(found, builder.load(entry), lane)
        return found

    is_table = table.dtype == types.float64 and table.layout == "C"
    return (rows(table, rows, types.int64, types.int64), emit) if is_table else None


@helper
def lookup(table: Any, rows: Lanes, column: int) -> Lanes:
    """Return `table[row, column]` for each lane's row, which is rounded down and must lie within the table."""
    return _lookup(table, rows, table.shape[1], column)
