"""Read the values of options, as they are written on a command line."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from ..io.storage.credentials import SECRET_OPTION
from ..methods.keywords import Spelling

_TAKE_LISTS = ("drop_variables", "variables", "names", "missing")
"""The keywords of `open_state` and `read_observations` that take several values."""


class FileOrUrl(click.Path):
    """A local file, which must exist, or a URL, which is checked when it is read."""

    def __init__(self) -> None:
        super().__init__(exists=True, dir_okay=False)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if "://" in str(value) else super().convert(value, param, ctx)


def value(text: str) -> Any:
    """Read a number, true or false. Anything else stays text."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def number(text: str) -> float:
    try:
        return int(text)
    except ValueError:
        return float(text)


def words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")] if text.strip() else []


def values(text: str) -> Any:
    """Read one value, or a list of them."""
    return [value(word) for word in words(text)] if "," in text else value(text)


def pairs(text: str, convert: Callable[[str], Any] = value) -> dict[str, Any]:
    """Read NAME=VALUE,NAME=VALUE."""
    found = {}
    for pair in re.split(r",(?=[^,=]*=)", text):  # other commas belong to values
        name, _, given = pair.partition("=")
        if not (name.strip() and given):
            raise ValueError(f"{text!r} must look like NAME=VALUE or NAME=VALUE,NAME=VALUE")
        found[name.strip()] = convert(given.strip())
    return found


def pairs_or_values(text: str) -> Any:
    return pairs(text) if "=" in text else values(text)


def file_keywords(text: str) -> dict[str, Any]:
    """Read the keywords of --open or --read."""
    return {name: values(given) if name in _TAKE_LISTS else value(given) for name, given in pairs(text, str).items()}


def bounds(text: str) -> dict[str, tuple[float | None, ...]]:
    """Read NAME=LOW:HIGH,NAME=LOW:HIGH."""
    found = {}
    for entry in words(text):
        parts = re.fullmatch(r"(.+)=(.*):(.*)", entry)
        if parts is None:
            raise ValueError("write each as NAME=LOW:HIGH, and leave out an end that is open, as in rain=0:")
        name, *ends = parts.groups()
        found[name] = tuple(float(end) if end else None for end in ends)
    return found


READERS: dict[Spelling, Callable[[str], Any]] = {
    Spelling.WORD: str,
    Spelling.WORDS: words,
    Spelling.NUMBER: number,
    Spelling.VALUE: value,
    Spelling.VALUES: values,
    Spelling.NUMBERS_BY_NAME: pairs_or_values,
    Spelling.BOUNDS: bounds,
}


def storage_options(context: click.Context, parameter: click.Parameter, text: str | None) -> dict[str, Any] | None:
    """Read --storage-options, which is JSON or pairs with dotted names. An error never repeats it."""
    if text is None:
        return None
    with suppress(ValueError, TypeError, AttributeError):
        return dict(json.loads(text)) if text.lstrip().startswith("{") else _nested(pairs(text, str))
    raise click.BadParameter("write them as NAME=VALUE,NAME=VALUE or as a JSON object")


def _nested(flat: dict[str, str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, text in flat.items():
        *groups, key = name.split(".")
        inner = options
        for group in groups:
            inner = inner.setdefault(group, {})
        stays_text = SECRET_OPTION.search(name) and not isinstance(value(text), bool)  # a key may be all digits
        inner[key] = text if stays_text else value(text)
    return options
