"""Let a Numba function return `{"name": value}` without building a dictionary.

A typed dictionary costs more than most aggregates, and casts all its values to the type of the first. So where every
`return` hands back a literal with the same keys, the compiler is given a tuple instead.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

from numba.core import compiler, ir
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.untyped_passes import IRProcessing


def literal_names(function: Callable[..., Any], role: str) -> tuple[str, ...] | None:
    """Return the keys that `TuplePipeline` will turn into a tuple, or None if it leaves the function alone.

    Refuse a function that returns a dict or None, which Numba cannot compile.
    """
    code = compiler.run_frontend(function)
    returned = _returned(code)
    if any(map(_is_dict, returned)) and any(isinstance(value, ir.Const) and value.value is None for value in returned):
        raise TypeError(
            f"{role} {function.__name__!r} returns a dict or None, which Numba cannot compile (it also makes a "
            f"dict's numbers one type). Return a NamedTuple or None, which has neither limit; or in a trigger, "
            f"return NaN for no transition"
        )
    return _names(code)


def _is_dict(value: Any) -> bool:
    return isinstance(value, ir.Expr) and value.op == "build_map"


def _returned(code: Any) -> list[Any]:
    """List every expression that can reach a `return`."""
    pending = [block.terminator.value for block in code.blocks.values() if isinstance(block.terminator, ir.Return)]
    found = []
    seen = set()
    while pending:
        value = pending.pop()
        if isinstance(value, ir.Expr) and value.op == "cast":
            pending.append(value.value)
        elif not isinstance(value, ir.Var):
            found.append(value)
        elif value.name not in seen:
            seen.add(value.name)
            pending += code._definitions[value.name]
    return found


def _keys(code: Any, literal: Any) -> list[Any]:
    """List the keys of a dict literal, with None for any that is not a constant."""
    definitions = [code._definitions[key.name] for key, _ in literal.items]
    return [found[0].value if len(found) == 1 and isinstance(found[0], ir.Const) else None for found in definitions]


def _names(code: Any) -> tuple[str, ...] | None:
    """Return the keys of the returned dict literals, if all have the same ones and can become tuples."""
    returned = _returned(code)
    if not returned or not all(map(_is_dict, returned)):
        return None
    names = _keys(code, returned[0])
    if not all(isinstance(name, str) for name in names):
        return None
    alike = all(Counter(_keys(code, literal)) == Counter(set(names)) for literal in returned)
    return tuple(names) if alike and not _used_as_dict(code, returned) else None


def _used_as_dict(code: Any, literals: list[Any]) -> bool:
    """Tell whether the code does anything with its dict literals besides naming and returning them."""
    statements = [statement for block in code.blocks.values() for statement in block.body]
    assignments = [statement for statement in statements if isinstance(statement, ir.Assign)]
    holders = {each.target.name for each in assignments if any(each.value is literal for literal in literals)}
    copies = [each for each in assignments if isinstance(each.value, ir.Var) or getattr(each.value, "op", "") == "cast"]
    for _ in copies:
        holders |= {each.target.name for each in copies if holders & {var.name for var in each.list_vars()}}
    for statement in statements:
        if isinstance(statement, ir.Return | ir.Del) or any(statement is copy for copy in copies):
            continue
        used = statement.value.list_vars() if isinstance(getattr(statement, "value", None), ir.Expr) else []
        if holders & {var.name for var in (used if isinstance(statement, ir.Assign) else statement.list_vars())}:
            return True
    return False


@register_pass(mutates_CFG=False, analysis_only=False)
class _LiteralsToTuples(FunctionPass):
    _name = "mammoth_literals_to_tuples"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code = state.func_ir
        names = _names(code)
        if names is None:
            return False
        for literal in _returned(code):
            values = dict(zip(_keys(code, literal), (value for _, value in literal.items)))
            vars(literal).update(vars(ir.Expr.build_tuple([values[name] for name in names], literal.loc)))
        return True


class TuplePipeline(compiler.CompilerBase):
    """Numba's usual compiler, with one more pass that turns returned dict literals into tuples."""

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(_LiteralsToTuples, IRProcessing)
        pipeline.finalize()
        return [pipeline]
