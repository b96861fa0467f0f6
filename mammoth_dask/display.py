"""Format summaries as text or as HTML, and load matplotlib for plots."""

from collections.abc import Mapping
from html import escape
from typing import Any


def as_text(title: str, rows: Mapping[str, str]) -> str:
    """Return a title and an aligned list of names and values."""
    width = max(map(len, rows))
    return "\n".join([title, *(f"  {name:<{width}}  {value}" for name, value in rows.items())])


def as_html(title: str, rows: Mapping[str, str]) -> str:
    """Return a title and a table of names and values. It sets no colours, so that it follows the notebook's theme."""
    left = 'style="text-align: left"'
    cells = "".join(f"<tr><th {left}>{escape(k)}</th><td {left}>{escape(v)}</td></tr>" for k, v in rows.items())
    heading = f'<tr><th colspan="2" {left}>{escape(title)}</th></tr>'
    return f'<table style="margin-left: 0"><thead>{heading}</thead><tbody>{cells}</tbody></table>'


def name_of(function: Any) -> str:
    """Return a function's name, looking through `functools.partial` and `batched`."""
    for wrapped in ("func", "function"):
        if not hasattr(function, "__name__") and callable(getattr(function, wrapped, None)):
            return name_of(getattr(function, wrapped))
    return str(getattr(function, "__name__", type(function).__name__))


def by_reason(dropped: Mapping[str, int]) -> str:
    """Describe counts of dropped observations, as in "3 outside, 1 outlier"."""
    return ", ".join(f"{count:,} {reason}" for reason, count in dropped.items()) or "none"


def pyplot() -> Any:
    """Import and return `matplotlib.pyplot`, or say how to install it."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError('plots need matplotlib: pip install matplotlib, or ".[plot]" in a checkout') from error
    return pyplot
