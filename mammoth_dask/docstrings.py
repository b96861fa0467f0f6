"""Sharing the descriptions of keywords between docstrings, so that each is written once and `help` shows them all."""

import inspect
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_HEADING = "Parameters\n----------\n"
_SECTION = re.compile(_HEADING + r"(.*?)(?=\n\n\w+\n---|\Z)", re.DOTALL)
_ENTRY = re.compile(r"^(\w+(?:, \w+)*)(.*(?:\n .*)*)", re.MULTILINE)


class _Entry(NamedTuple):
    """One item of a NumPy-style Parameters section."""

    names: list[str]
    description: str
    """All that follows the names: the type, and the indented lines."""


def shares_keywords(*sources: Callable[..., Any] | str) -> Callable[[Function], Function]:
    """Complete a function's Parameters section with entries copied from the docstrings of `sources`.

    Each parameter that the function accepts and does not describe is copied from the first source that describes it.
    A source may be the text of such a section. `**keywords` accepts all that the sources describe except their state.
    """

    def complete(function: Function) -> Function:
        text = inspect.getdoc(function)
        if text is None:  # python -OO removes docstrings
            return function
        offered = [entry for source in sources for entry in _entries(_text_of(source))]
        entries = _entries(text)
        named = list(inspect.signature(function).parameters)
        missing = _accepted(function, offered) - {name for entry in entries for name in entry.names}
        for entry in offered:
            names = [name for name in entry.names if name in missing]
            if names:
                entries.append(_Entry(names, entry.description))
                missing -= set(names)
        entries.sort(key=lambda entry: named.index(entry.names[0]) if entry.names[0] in named else len(named))
        section = _HEADING + "\n".join(", ".join(entry.names) + entry.description for entry in entries)
        if _HEADING in text:
            function.__doc__ = _SECTION.sub(lambda _: section, text, count=1)
        else:
            summary, *later_sections = re.split(r"\n\n(?=\w+\n---)", text)
            function.__doc__ = "\n\n".join([summary, section, *later_sections])
        return function

    return complete


def _text_of(source: Callable[..., Any] | str) -> str:
    return _HEADING + source if isinstance(source, str) else inspect.getdoc(source) or ""


def _entries(docstring: str) -> list[_Entry]:
    section = _SECTION.search(docstring)
    if section is None:
        return []
    return [_Entry(names.split(", "), description) for names, description in _ENTRY.findall(section[1])]


def _accepted(function: Callable[..., Any], offered: list[_Entry]) -> set[str]:
    names: set[str] = set()
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            names.update(name for entry in offered for name in entry.names if name != "ds")
        else:
            names.add(parameter.name)
    return names
