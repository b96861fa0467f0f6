"""The manual's page of warnings and errors quotes every warning in the source, and nothing that the source lacks."""

import ast
import re

from tests.conftest import ROOT

PAGE = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8")
FILES = {path: ast.parse(path.read_text(encoding="utf-8")) for path in sorted((ROOT / "mammoth_dask").rglob("*.py"))}
NODES = [node for tree in FILES.values() for node in ast.walk(tree)]
FUNCTIONS = [node for node in NODES if isinstance(node, ast.FunctionDef)]

RELAYED = {"note": "patch", "event['text']": "enter"}
"""Expressions whose message comes back from a Dask task or the scheduler, and the function that writes it there."""


def quotes(text):
    return re.findall(r"^\| `(.+?)` \|", text, re.MULTILINE)


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def words(node):
    """The fixed text of a string or an f-string."""
    parts = node.values if isinstance(node, ast.JoinedStr) else [node]
    return "…".join(part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str))


def assignments(name, nodes):
    for node in nodes:
        if isinstance(node, ast.Assign | ast.NamedExpr | ast.For):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if any(name_of(each) == name for target in targets for each in ast.walk(target)):
                yield node.iter if isinstance(node, ast.For) else node.value


def results(name):
    for function in FUNCTIONS:
        if function.name == name:
            for node in ast.walk(function):
                if isinstance(node, ast.Return | ast.Yield) and node.value:
                    yield node.value, function


def messages(node, function, seen):
    """Yield the sentences that an expression can hold, following variables and calls by their names."""
    if node in seen:
        return
    seen.add(node)
    if len(words(node).split()) >= 3:
        yield words(node)
        return
    if isinstance(node, ast.Name | ast.Subscript) and ast.unparse(node) in RELAYED:
        sources = results(RELAYED[ast.unparse(node)])
    elif isinstance(node, ast.Name):
        sources = ((value, function) for value in assignments(node.id, ast.walk(function)))
    elif isinstance(node, ast.Attribute):
        sources = ((value, function) for value in assignments(node.attr, NODES) if words(value))
    elif isinstance(node, ast.Call):
        sources = results(name_of(node.func))
    else:
        sources = ((child, function) for child in ast.iter_child_nodes(node))
    for source, scope in sources:
        yield from messages(source, scope, seen)


def warnings_in(function):
    """Yield the line and the possible messages of each warning, unless it only passes on its caller's."""
    parameters = {each.arg for each in function.args.args}
    if function.name == "settle":  # it repeats what the same checks gave on the workers
        return
    for call in ast.walk(function):
        if not (isinstance(call, ast.Call) and call.args) or name_of(call.args[-1]) in parameters:
            continue
        is_logged = name_of(call.func) == "warning" and words(call.args[0])
        if name_of(call.func) == "warn" or is_logged:
            yield call.lineno, [text for argument in call.args for text in messages(argument, function, set())]


def test_every_warning_is_explained():
    explained, missing, count = quotes(PAGE.partition("## Common errors")[0]), [], 0
    for path, tree in FILES.items():
        for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
            for line, texts in warnings_in(function):
                count += 1
                for text in texts or ["(its text cannot be traced: add it to RELAYED)"]:
                    if not any(quote in text for quote in explained):
                        missing.append(f"{path.relative_to(ROOT)}:{line}: {text}")
    assert count > 10
    assert not missing, "docs/troubleshooting.md lacks:\n" + "\n".join(missing)


def test_every_quote_is_in_the_source():
    source = "\n".join(map(words, NODES))
    assert [quote for quote in quotes(PAGE) if quote not in source] == []
