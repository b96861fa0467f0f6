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
    may_return_none = any(isinstance(value, ir.Const) and value.value is None for value in returned)
    if may_return_none and any(map(_is_dict, returned)):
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
    keys = []
    for key, _ in literal.items:
        definitions = code._definitions[key.name]
        is_constant = len(definitions) == 1 and isinstance(definitions[0], ir.Const)
        keys.append(definitions[0].value if is_constant else None)
    return keys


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

    # Find the variables that hold a literal, directly or as a copy of another that does.
    holders = set()
    for statement in statements:
        if isinstance(statement, ir.Assign) and any(statement.value is literal for literal in literals):
            holders.add(statement.target.name)
    copies = [statement for statement in statements if _is_copy(statement)]
    for _ in copies:  # a chain of copies is no longer than this
        holders |= {copy.target.name for copy in copies if holders & _read_by(copy)}

    for statement in statements:
        is_harmless = isinstance(statement, ir.Return | ir.Del) or _is_copy(statement)
        if not is_harmless and holders & _read_by(statement):
            return True
    return False


def _is_copy(statement: Any) -> bool:
    """Tell whether a statement only gives another name to a variable."""
    if not isinstance(statement, ir.Assign):
        return False
    return isinstance(statement.value, ir.Var) or getattr(statement.value, "op", "") == "cast"


def _read_by(statement: Any) -> set[str]:
    """Return the names of the variables that a statement reads."""
    source = statement.value if isinstance(statement, ir.Assign) else statement
    if isinstance(source, ir.Var):
        return {source.name}
    if isinstance(source, ir.Inst):
        return {variable.name for variable in source.list_vars()}
    return set()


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
            as_tuple = ir.Expr.build_tuple([values[name] for name in names], literal.loc)
            vars(literal).update(vars(as_tuple))  # in place, since the code refers to this expression
        return True


class TuplePipeline(compiler.CompilerBase):
    """Numba's usual compiler, with one more pass that turns returned dict literals into tuples."""

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(_LiteralsToTuples, IRProcessing)
        pipeline.finalize()
        return [pipeline]
