"""CSV and other delimited text."""

from __future__ import annotations

import io
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import FileError
from ..formats.names import find, is_horizontal
from .headings import split_units, standardise
from .missing import mask_codes
from .text_layout import NUMBER, TextLayout, find_decimal, find_layout, is_comment, split_rows

_SAMPLE_LINES = 2000
_BLANKS = ("nan", "na", "n/a", "null", "-", "--")
_USUAL_WORDS = ("M", "MM", "missing", "Missing", "MISSING")
_IDENTIFIER = re.compile(
    r"(.*[_ .-])?(station|stn|sta|site|platform|buoy|gauge|wmo|usaf|wban|coop|name|code|st?id|id)"
    r"([_ .-]?(id|code|no|nr|num|number|name))?",
    re.IGNORECASE,
)
_LABEL = re.compile(r"station|site|platform|name|code|(^|[_ ])id$|time|date", re.IGNORECASE)


def read_text(
    path: Path,
    names: Sequence[str] | None,
    decimal: str | None,
    missing: Sequence[float | str] | None,
    encoding: str,
    time_format: str | None,
) -> pd.DataFrame:
    """Read a text file as a table. The options are those of `read_observations`."""
    lines = _read_lines(path, encoding)
    layout = find_layout(lines[:_SAMPLE_LINES])
    columns, units = _headings(path, layout, names)
    sample = [row for row in islice(split_rows(lines, layout.separator), _SAMPLE_LINES) if row[0] >= layout.start]
    identifiers = [name for name in columns if _IDENTIFIER.fullmatch(name)]
    decimal = decimal or find_decimal(sample, columns, [*identifiers, *filter(_is_time, columns)])
    numbers, body = _body(lines, layout)
    table = _parse(body, columns, identifiers, layout.separator, decimal)
    table = table.drop(columns=[name for name in columns if name.startswith("unnamed_") and table[name].isna().all()])
    words = codes = None
    if missing is not None:
        words = [code for code in missing if isinstance(code, str)]
        codes = pd.to_numeric(pd.Series(missing, dtype=object), errors="coerce").dropna().tolist()
    for name in table.columns:
        if name in identifiers:
            table[name] = _as_labels(table[name])
        elif table[name].dtype.kind not in "biuf":
            table[name] = _as_numbers(path, table[name], decimal, numbers, words)
        if table[name].dtype.kind in "if":
            table[name] = mask_codes(path, table[name], codes, name in identifiers or _is_time(name))
    return standardise(table, {name: {"units": unit} for name, unit in zip(columns, units)}, time_format)


def _read_lines(path: Path, encoding: str) -> list[str]:
    try:
        with path.open(encoding=encoding) as file:
            lines = file.readlines()
    except UnicodeError:
        raise FileError(
            f"is not {encoding.removesuffix('-sig').upper()} text, nor a known binary format. "
            "If it is a table, save it as UTF-8 or pass encoding="
        ) from None
    if any("\0" in line for line in lines[:_SAMPLE_LINES]):
        raise FileError("is binary, and in none of the formats that hold observations")
    return lines


def _headings(path: Path, layout: TextLayout, names: Sequence[str] | None) -> tuple[list[str], list[str | None]]:
    """Return the columns' names and units."""
    headings = layout.headings if names is None else list(names)
    if headings is None and layout.declared_rows is not None and layout.width == 3:
        headings = ["latitude", "longitude", "value"]
        warnings.warn(f"{path} has no header: its columns are taken as {headings}. Pass names= to say", stacklevel=2)
    if headings is None:
        raise FileError(
            f"has no header above its {layout.width} columns: add one, or pass names=['latitude', 'longitude', ...]"
        )
    if len(headings) != layout.width:
        raise FileError(f"has {layout.width} columns, but names= has {len(headings)}")
    pairs = split_units(headings)
    columns = [name or f"unnamed_{index + 1}" for index, (name, _) in enumerate(pairs)]
    repeated = [name for name, count in Counter(columns).items() if count > 1]
    if repeated:
        raise FileError(f"has two columns called {repeated[0]!r}: rename one")
    below = [unit.strip("[]() -") or None for unit in layout.units or [""] * len(columns)]
    return columns, [unit or other for (_, unit), other in zip(pairs, below)]


def _body(lines: list[str], layout: TextLayout) -> tuple[list[int], str]:
    """Return the line numbers and the text of the observations. Refuse a short row, which pandas would fill up."""
    least = layout.width - (layout.headings is not None and not layout.headings[-1].strip())
    numbers = []
    kept = []
    for line, cells in split_rows(lines[layout.start - 1 :], layout.separator):
        line += layout.start - 1
        if is_comment(cells, layout.width) or cells == layout.headings:
            continue
        if len(cells) < least or "".join(cells[layout.width :]).strip():
            cause = (
                "the file is truncated, or the row lacks cells"
                if len(cells) < least
                else "a cell with the separator in it, such as a decimal comma, needs quotes"
            )
            raise FileError(f"line {line} has {len(cells)} cells, not {layout.width}: {cause}")
        if cells[0].strip().lower() in ("total", "totals", "sum", "average"):
            raise FileError(f"line {line} is a row of totals, not an observation: delete it")
        numbers.append(line)
        kept += lines[line - 1 : line + "".join(cells).count("\n")]
    if layout.declared_rows not in (None, len(numbers)):
        raise FileError(f"has {len(numbers)} rows, but its first line says {layout.declared_rows}: is it truncated?")
    return numbers, "".join(kept)


def _is_time(name: str) -> bool:
    return find("time", {name: {}}) is not None


def _parse(body: str, columns: list[str], as_text: list[str], separator: str, decimal: str) -> pd.DataFrame:
    if not body:
        return pd.DataFrame(columns=columns, dtype=float)
    return pd.read_csv(
        io.StringIO(body),
        sep=r"\s+" if separator == " " else separator,
        names=columns,
        usecols=range(len(columns)),
        index_col=False,
        decimal=decimal,
        skipinitialspace=True,
        low_memory=False,
        dtype=dict.fromkeys(as_text, object),
    )


def _as_labels(column: pd.Series) -> pd.Series:
    """Return identifiers as numbers only if that loses nothing: 01001, 001001 and 7E12 must stay text."""
    text = column.astype("string").str.strip().replace("", pd.NA)
    if text.dropna().str.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d*[1-9]|\.0)?").all():
        return pd.to_numeric(text.astype(object).where(text.notna(), np.nan))
    return text.astype(object).where(text.notna(), np.nan)


def _as_numbers(path: Path, column: pd.Series, decimal: str, lines: list[int], words: list[str] | None) -> pd.Series:
    """Read the spellings of numbers that pandas does not. A column of words stays text."""
    text = column.astype("string").str.strip().replace("", pd.NA)
    coded = text.isin(_USUAL_WORDS if words is None else words)
    is_numeric = text[~coded].dropna().str.fullmatch(NUMBER.pattern).all() and (words or not coded[text.notna()].all())
    text = text.mask(coded) if is_numeric else text
    if _is_time(str(column.name)) or (_LABEL.search(str(column.name)) and not (is_numeric and coded.any())):
        return text.astype(object).where(text.notna(), np.nan)
    plain = text.str.normalize("NFKC").str.replace("−", "-")
    thousands = "[ '.]" if decimal == "," else "[ ',]"
    grouped = plain.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({thousands}\d{{3}})+(\{decimal}\d*)?").fillna(False)
    plain = plain.mask(grouped, plain.str.replace(thousands, "", regex=True))
    numbers = pd.to_numeric(plain.str.replace(",", ".") if decimal == "," else plain, errors="coerce").notna()
    failed = text.notna() & ~numbers & ~plain.str.lower().isin(_BLANKS) & ~(coded & numbers.any())
    if not failed.any():
        return plain.where(numbers, "nan").str.replace(",", ".").astype(object).astype(float)
    fault = f"line {lines[failed.argmax()]}: {text[failed].iloc[0]!r} in column {column.name!r} is not a number"
    if is_horizontal(column.name, {}) or str(column.name).lower() in ("x", "y", "value", "error"):
        raise FileError(f"{fault}: write it as a plain signed decimal, or leave the cell empty")
    if 2 * text.str.match(NUMBER.pattern).sum() > text.count():
        warnings.warn(f"{path}: {fault}, so the column is left as text", stacklevel=2)
    return text.astype(object).where(text.notna(), np.nan)
