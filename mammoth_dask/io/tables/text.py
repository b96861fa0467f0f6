"""CSV and other delimited text."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from ...warning import warn
from ..errors import FileError
from . import cells
from .headings import split_units
from .missing import mask_codes
from .preamble import declared_codes, declared_zone
from .standard import standardise
from .text_layout import Row, TextLayout, find_decimal, find_layout, is_comment, split_rows

MissingCodes: TypeAlias = float | str | Sequence[float | str]

_SAMPLE_LINES = 2000
_REMARK = re.compile(r"(q|qc|quality|flags?|qc[_ ]?flag|ind|error|err|sd|std|uncertainty|source)", re.IGNORECASE)
"""Headings that a file may repeat after each of its quantities."""
_SUMMARIES = {"total": "sum", "totals": "sum", "sum": "sum", "average": "mean", "mean": "mean"}


@dataclass(frozen=True)
class TextOptions:
    """The keywords of `read_observations` that apply only to text."""

    sep: str | None = None
    names: Sequence[str] | None = None
    decimal: str | None = None
    missing: MissingCodes | Mapping[str, MissingCodes] | None = None
    encoding: str = "utf-8-sig"

    def codes_for(self, column: str) -> list[float | str] | None:
        """Return the codes that the user gave for a column, or None if the usual ones apply."""
        codes = self.missing.get(column) if isinstance(self.missing, Mapping) else self.missing
        if codes is None:
            return None
        return [codes] if isinstance(codes, int | float | str | np.number) else list(codes)


class _Column(NamedTuple):
    name: str
    unit: str | None
    repeats: str | None = None
    """The earlier column that has the same heading."""


class _Body(NamedTuple):
    """The rows of observations."""

    text: str
    line_numbers: list[int]
    summaries: dict[int, str]
    """For each row that begins with a word such as "Total", the statistic that it would hold."""


def read_text(
    path: Path, options: TextOptions, time_format: str | None, wanted: Sequence[str] | None = None
) -> pd.DataFrame:
    """Read a text file as a table.

    A doubt about a column stops the reading, unless `wanted` leaves that column out. It is then kept as text, and
    `attrs["doubt"]` has the message with which a call that uses it is refused.
    """
    lines = _read_lines(path, options.encoding)
    layout = find_layout(lines[:_SAMPLE_LINES], options.sep)
    columns = _columns(layout, options.names)
    names = [column.name for column in columns]
    named = [*(wanted or ()), *(options.missing if isinstance(options.missing, Mapping) else ())]
    for name in named:
        if name not in names:
            raise FileError(f"has no column {name!r}; it has {names}")

    decimal = options.decimal or _decimal_mark(lines, layout, names)
    body = _body(lines, layout)
    table = _parse(body.text, columns, layout.separator, decimal)
    doubts = _convert_words(path, table, options, decimal, body.line_numbers, wanted)
    _refuse_summaries(table, body)

    units = {column.name: column.unit for column in columns}
    given_codes = {name: options.codes_for(name) for name in names}
    needed = [name for name in names if wanted is None or name in wanted or cells.is_always_used(name)]
    _mask_declared(table, declared_codes(layout.preamble), given_codes)
    doubts |= mask_codes(table, units, given_codes, needed)
    table = _without_repeats(table, columns)
    if time_format is None:
        _refuse_serial_dates(table, columns)

    zone = declared_zone(layout.preamble)
    table = standardise(table, {name: {"units": unit, "file_zone": zone} for name, unit in units.items()}, time_format)
    if doubts:
        table.attrs["doubt"] = {name: f"{path}: {doubt}" for name, doubt in doubts.items()}
    return table


def _read_lines(path: Path, encoding: str) -> list[str]:
    try:
        with path.open(encoding=encoding) as file:
            lines = file.readlines()
    except UnicodeError:
        raise FileError(
            f"is not {encoding.removesuffix('-sig').upper()} text, nor a known binary format. "
            "If it is a table, save it as UTF-8 or pass encoding="
        ) from None
    for number, line in enumerate(lines[:_SAMPLE_LINES], 1):
        if "\0" in line:
            raise FileError(f"has a NUL character in line {number}: it is damaged, or in an unknown binary format")
    return lines


def _columns(layout: TextLayout, names: Sequence[str] | None) -> list[_Column]:
    """Return the columns, each with a name of its own."""
    headings = layout.headings if names is None else list(names)
    if headings is None:
        raise FileError(
            f"has no header above its {layout.width} columns: add one, or pass names=['latitude', 'longitude', ...]"
        )
    if len(headings) != layout.width:
        raise FileError(f"has {layout.width} columns, but names= has {len(headings)}")

    split = split_units(headings)
    plain_names = [heading.name for heading in split]
    units_below = layout.units or [""] * layout.width
    columns: list[_Column] = []
    for number, (name, unit) in enumerate(split, 1):
        unit = unit or units_below[number - 1].strip("[]() -") or None
        if not name:
            columns.append(_Column(f"unnamed_{number}", unit))
        elif columns and plain_names.count(name) > 1 and _REMARK.fullmatch(name):
            columns.append(_Column(f"{columns[-1].name}_{name}", unit))
        elif name in plain_names[: number - 1]:
            columns.append(_Column(f"{name} in column {number}", unit, repeats=name))
        else:
            columns.append(_Column(name, unit))
    return columns


def _decimal_mark(lines: list[str], layout: TextLayout, names: list[str]) -> str:
    sample = islice(split_rows(lines, layout.separator), _SAMPLE_LINES)
    rows = [Row(line, row) for line, row in sample if line >= layout.start]
    labels = [name for name in names if cells.is_identifier(name) or cells.is_time(name)]
    return find_decimal(rows, names, labels)


def _body(lines: list[str], layout: TextLayout) -> _Body:
    """Return the rows of observations. Refuse a short row, which pandas would fill up."""
    fewest = layout.width
    if layout.headings is not None and not layout.headings[-1].strip():
        fewest -= 1  # the header ends with a separator

    kept = []
    line_numbers: list[int] = []
    summaries = {}
    for line, row in split_rows(lines[layout.start - 1 :], layout.separator, first_line=layout.start):
        if is_comment(row, layout.width) or row == layout.headings:
            continue
        if len(row) < fewest or "".join(row[layout.width :]).strip():
            raise FileError(f"line {line} has {len(row)} cells, not {layout.width}: {_why_uneven(len(row) < fewest)}")
        label = row[0].strip().lower()
        if label in _SUMMARIES:
            summaries[len(line_numbers)] = _SUMMARIES[label]
        line_numbers.append(line)
        breaks_in_cells = "".join(row).count("\n")
        kept += lines[line - 1 : line + breaks_in_cells]

    if layout.declared_rows not in (None, len(line_numbers)):
        count = len(line_numbers)
        raise FileError(f"has {count} rows, but its first line says {layout.declared_rows}: is it truncated?")
    return _Body("".join(kept), line_numbers, summaries)


def _why_uneven(is_short: bool) -> str:
    if is_short:
        return "the file is truncated, or the row lacks cells"
    return "a cell with the separator in it, such as a decimal comma, needs quotes. Or pass the separator as sep="


def _parse(text: str, columns: list[_Column], separator: str, decimal: str) -> pd.DataFrame:
    """Split the rows into columns with pandas. Identifiers stay text where a number would change them."""
    names = [column.name for column in columns]
    if not text:
        return pd.DataFrame(columns=names, dtype=float)

    def read(wanted: list[str], as_text: list[str]) -> pd.DataFrame:
        return pd.read_csv(
            io.StringIO(text),
            sep=r"\s+" if separator == " " else separator,
            names=wanted,
            usecols=[names.index(name) for name in wanted],
            index_col=False,
            decimal=decimal,
            skipinitialspace=True,
            low_memory=False,
            dtype=dict.fromkeys(as_text, object),
        )

    identifiers = list(filter(cells.is_identifier, names))
    table = read(names, as_text=identifiers)
    for name in identifiers:
        table[name] = cells.as_labels(table[name])

    whole = [name for name, unit, _ in columns if name not in identifiers and _is_whole(table[name], name, unit)]
    if whole and _may_have_leading_zeros(text, separator):
        for name, written in read(whole, as_text=whole).items():
            if cells.has_leading_zeros(written):
                table[name] = cells.as_objects(cells.trimmed(written))
                table.attrs.setdefault("labels", []).append(name)
    empty = [name for name in names if name.startswith("unnamed_") and table[name].isna().all()]
    return table.drop(columns=empty)


def _may_have_leading_zeros(text: str, separator: str) -> bool:
    """Tell whether any cell is digits after a zero. That is much quicker to learn than which column has it."""
    digits = r'[ \t"]*0\d+(?![\d:./-])'
    starts = {"\n", separator, "\t" if separator == " " else separator}
    return bool(re.match(digits, text)) or any(re.search(re.escape(start) + digits, text) for start in starts)


def _is_whole(column: pd.Series, name: str, unit: str | None) -> bool:
    """Tell whether a column has been read as whole numbers, which may have been identifiers."""
    if column.dtype.kind not in "iuf" or not cells.may_be_identifier(name, unit):
        return False
    return column.dtype.kind != "f" or (column.hasnans and not (column % 1 > 0).any())


def _convert_words(
    path: Path,
    table: pd.DataFrame,
    options: TextOptions,
    decimal: str,
    line_numbers: list[int],
    wanted: Sequence[str] | None,
) -> dict[str, str]:
    """Convert the columns that pandas left as text, where they are numbers. Return why some are not."""
    labels = table.attrs.pop("labels", [])
    doubts = {}
    for name in table.columns:
        if table[name].dtype.kind in "biuf" or cells.is_identifier(name) or name in labels:
            continue
        codes = options.codes_for(name)
        words = None if codes is None else [code for code in codes if isinstance(code, str)]
        try:
            table[name] = cells.as_numbers(table[name], decimal, words)
        except cells.NotANumber as word:
            fault = f"line {line_numbers[word.row]}: {word.cell!r} in column {name!r} is not a number"
            advice = "write it as a plain signed decimal, leave the cell empty, or name it in missing="
            must_be_numbers = cells.is_position(name) or name.lower() in ("value", "error") or name in (wanted or ())
            if must_be_numbers or (word.is_among_numbers and cells.is_always_used(name)):
                raise FileError(f"{fault}: {advice}") from None
            table[name] = cells.as_objects(cells.trimmed(table[name]))
            if word.is_among_numbers:
                doubts[name] = f"{fault}: {advice}"
                if wanted is None:
                    warn(f"{path}: {fault}, so the column is left as text")
    return doubts


def _mask_declared(table: pd.DataFrame, codes: list[float], given: Mapping[str, list[float | str] | None]) -> None:
    """Replace the codes that the file declares with NaN, in the measurements for which the user gave none."""
    if not codes:
        return
    for name in table.select_dtypes("number").columns:
        if given[name] is None and not cells.is_position(name) and not cells.is_identifier(name):
            is_code = table[name].isin(codes)
            if is_code.any():
                table[name] = table[name].mask(is_code)


def _refuse_summaries(table: pd.DataFrame, body: _Body) -> None:
    """Refuse a row of totals or means. A station that is called "Sum" has a position of its own."""
    numbers = table.select_dtypes("number")
    positions = list(filter(cells.is_position, numbers.columns)) or list(numbers.columns)
    for row, statistic in body.summaries.items():
        expected = numbers.iloc[:row].agg(statistic)
        own = numbers.iloc[row]
        agrees = (own - expected).abs() <= 0.002 * expected.abs() + 0.005  # as far as it was rounded
        has_own_position = (own.notna() & ~agrees)[positions].any()
        is_mostly_summary = 2 * agrees.sum() > own.count()
        if row > 0 and is_mostly_summary and not has_own_position:
            raise FileError(f"line {body.line_numbers[row]} is a row of totals, not an observation: delete it")


def _refuse_serial_dates(table: pd.DataFrame, columns: list[_Column]) -> None:
    """Refuse dates that have been saved as counts of days. Spreadsheets and astronomers count from different days."""
    for name, unit, _ in columns:
        if name.lower() in ("date", "datetime", "date_time") and not unit and table[name].dtype.kind in "if":
            days = table[name].dropna()
            if len(days) and days.between(20_000, 80_000).all():
                raise FileError(
                    f"the column {name!r} holds numbers such as {days.iloc[0]:g}: save them as dates, or say in the "
                    f"heading what they count. For most spreadsheets that is '{name} (days since 1899-12-30)'"
                )


def _without_repeats(table: pd.DataFrame, columns: list[_Column]) -> pd.DataFrame:
    """Drop the columns that repeat a heading, if that loses nothing, as with AERONET's empty placeholders."""
    for column in columns:
        if column.repeats is None:
            continue
        later = table.pop(column.name)
        first = table[column.repeats]
        if first.isna().all():
            table[column.repeats] = later
        elif later.notna().any() and not later.equals(first):
            raise FileError(f"has two columns called {column.repeats!r}: rename one, or pass names=")
    return table
