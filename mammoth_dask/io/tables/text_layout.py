"""Find the table in a text file: its separator, header, units and decimal mark."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import NamedTuple

from ...observations.roles import is_horizontal
from ..errors import FileError
from .headings import split_unit

NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,\s]*([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
"""A number whose marks may set off thousands."""
_SEPARATORS = ("\t", ";", "|", ",", " ")  # commas and spaces last: they also occur inside cells
_UNIT_SIGN = re.compile(r"[\[(].*[\])]|[Dd]eg ?\w{0,8}|°\w?|%|[a-zµ]{1,3}/[a-z]{1,3}\d?|[hk]?Pa|mb(ar)?|K")
_NUMBERED_UNIT = re.compile(r"1|1[eE]-\d+|(1[eE]-?\d+|0\.0*1|10\^?-\d+) \D.*")
_NO_VALUE = re.compile(r"(?i:nan|n/?a|null|missing)|MM?")
_RULE = re.compile(r"[-=+:\s]*")
"""A cell of a line that is drawn below the header."""


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass
class TextLayout:
    """Where the table lies in a text file, and how its cells are separated."""

    separator: str
    width: int
    start: int
    """The line number of the first observation."""
    headings: list[str] | None = None
    units: list[str] | None = None
    declared_rows: int | None = None
    preamble: Sequence[str] = ()
    """The titles and comments above the header."""


class _Fitness(NamedTuple):
    """How well a separator splits a file. Tuples compare, so the first field counts most."""

    names_positions: bool
    is_regular: bool


def split_rows(lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row that is not blank. The separator " " means any run of blanks."""
    if separator == " ":
        lines = (line.strip().expandtabs(1) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first_line
    for cells in reader:
        if "".join(cells).strip() and not cells[0].startswith("```"):
            yield line, cells
        line = first_line + reader.line_num


def is_comment(cells: list[str], width: int) -> bool:
    """Tell whether a row is a comment. A row of full width that starts with "#12" or "#N/A" is data."""
    if not cells[0].startswith("#"):
        return False
    return len(cells) != width or not re.match(r"#(\d+$|[A-Z/0]+[!?]|N/A)", cells[0])


def find_layout(lines: Sequence[str], separator: str | None = None) -> TextLayout:
    """Work out the layout from the first lines of a file."""
    split = {each: list(starmap(Row, split_rows(lines, each))) for each in (separator or _SEPARATORS)}
    fitness = {each: _fitness(rows) for each, rows in split.items()}
    chosen = max(fitness, key=fitness.__getitem__)
    rows = split[chosen]
    width = _usual_width(rows)
    if separator and width < 2:
        raise FileError(f"has no columns that are split by sep={separator!r}")
    if not separator and not any(fitness[chosen]):
        raise FileError(
            "is text, but not a table: expected a header, and columns split by commas, semicolons or tabs. "
            "Pass any other separator as sep="
        )

    rows = [row for row in rows if not all(map(_RULE.fullmatch, row.cells)) or "-" in row.cells]
    header = _header_index(rows, width)
    if header is None:
        return _without_header(rows, chosen, width)
    headings = _uncommented(rows[header].cells, chosen)
    below = [Row(line, _uncommented(cells, chosen)) for line, cells in rows[header + 1 :]]
    remarks = _rows_of_remarks(below, headings)
    units = next((row.cells for row in remarks if not _is_format_row(row.cells)), None)

    observations = below[len(remarks) :]
    start = observations[0].line if observations else len(lines) + 1
    preamble = lines[: rows[header].line - 1]
    return TextLayout(chosen, width=len(headings), start=start, headings=headings, units=units, preamble=preamble)


def find_decimal(rows: Iterable[Row], columns: Sequence[str], labels: Sequence[str]) -> str:
    """Return the decimal mark, as shown by a number that can be read in only one way.

    1,234 shows nothing, unless it is a latitude or a longitude.
    """
    shown: dict[str, str] = {}
    doubt = None
    positions = [name for name in columns if is_horizontal(name, {})]
    for line, name, cell in _numbers(rows, columns):
        marks = re.findall(r"[.,]", cell)
        if name in labels or not marks:
            continue
        if name in positions or not _GROUPED.fullmatch(cell):
            if marks.count(marks[-1]) == 1:
                shown.setdefault(marks[-1], f"{cell!r} in line {line}")
        elif marks == [","] and doubt is None:
            doubt = f"line {line}: the comma in {cell!r} may mark decimals or thousands"

    if len(shown) > 1:
        raise FileError(
            f"has both decimal marks: {shown['.']} and {shown[',']}. "
            "Pass decimal='.' or decimal=',' to say which makes a number"
        )
    if doubt and not shown:
        raise FileError(f"{doubt}: pass decimal=',' or decimal='.', or save the file with decimal points")
    return next(iter(shown), ".")


def _numbers(rows: Iterable[Row], columns: Sequence[str]) -> Iterator[tuple[int, str, str]]:
    """Yield the line, the column and the text of each cell that looks like a number."""
    for line, cells in rows:
        if not is_comment(cells, len(columns)):
            for name, cell in zip(columns, map(str.strip, cells)):
                if NUMBER.fullmatch(cell):
                    yield line, name, cell


def _without_header(rows: list[Row], separator: str, width: int) -> TextLayout:
    """Return the layout of a file that has no header. Its first line may give the numbers of rows and columns."""
    body = [row for row in rows if not is_comment(row.cells, width)]
    start = next(row.line for row in body if len(row.cells) == width)
    first = [cell.strip() for cell in body[0].cells]
    is_shape = len(first) == 2 and width != 2 and first[0].isdigit() and first[1] == str(width)
    if is_shape:
        return TextLayout(separator, width, start=body[1].line, declared_rows=int(first[0]))
    return TextLayout(separator, width, start=start)


def _uncommented(cells: list[str], separator: str) -> list[str]:
    first = cells[0].lstrip("# ")
    if separator == " " and not first:
        return cells[1:]
    return [first, *cells[1:]]


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in reversed(rows) if not row.cells[0].startswith("#"))
    return widths.most_common(1)[0][0] if widths else 0


def _fitness(rows: list[Row]) -> _Fitness:
    """Rate a separator by its rows: whether one names positions, and whether many are alike and hold numbers."""
    width = _usual_width(rows)
    body = [row.cells for row in rows if not row.cells[0].startswith("#")]
    alike = [cells for cells in body if len(cells) == width and _has_number(cells)]
    names_positions = any(_names_positions(row.cells) for row in rows if len(row.cells) >= width - 1)
    return _Fitness(names_positions, is_regular=width > 1 and 3 * len(alike) >= len(body))


def _has_number(cells: list[str]) -> bool:
    return any(NUMBER.fullmatch(cell.strip()) for cell in cells)


def _is_position(heading: str) -> bool:
    name = split_unit(heading.lstrip("# ")).name.lower()
    return name in ("x", "y") or is_horizontal(name, {})


def _names_positions(cells: list[str]) -> bool:
    words = [cell for cell in cells if not cell[-1:].isdigit() or "[" in cell]  # numbers are many, and no names
    return len(list(filter(_is_position, words))) >= 2


def _header_index(rows: list[Row], width: int) -> int | None:
    """Find the last row that names positions before the numbers begin, or else the last full row of names."""
    full = [index for index, row in enumerate(rows) if len(row.cells) >= width - 1]
    named = [index for index in full if _names_positions(rows[index].cells)]
    if named:
        return next(index for index in named if index + 1 not in named)

    for index, following in pairwise(full):
        if not _has_number(rows[index].cells) and _has_number(rows[following].cells):
            return _names_above(rows, index)
    return None


def _names_above(rows: list[Row], last: int) -> int:
    """Return the row of names, given the last row of words. Rows of units or formats may lie between the two."""
    width = len(rows[last].cells)
    for index in range(last, -1, -1):
        cells = [cell.strip("# ") for cell in rows[index].cells]
        if len(cells) != width or _has_number(cells):
            break
        are_all_named = all(cell.strip("-") for cell in cells) and len(set(cells)) == width
        has_units = any(map(_UNIT_SIGN.fullmatch, cells))
        if are_all_named and not has_units and not _is_format_row(cells):
            return index
    if last > 0 and _are_units_of(rows[last].cells, rows[last - 1].cells):
        return last - 1
    return last


def _are_units_of(cells: list[str], above: list[str]) -> bool:
    """Tell whether a row of words gives the units of the row above it, rather than names below a title."""
    if len(above) != len(cells) or not all(cell.strip() for cell in above) or _has_number(above):
        return False
    return any(_UNIT_SIGN.fullmatch(cell.strip("# ")) for cell in cells)


def _is_format_row(cells: list[str]) -> bool:
    """Tell whether a row gives each column's width and type, as "5s 20d 14n" does in the USGS's RDB tables."""
    return all(re.fullmatch(r"\d+[sdn]", cell.strip(), re.IGNORECASE) for cell in cells)


def _rows_of_remarks(below: list[Row], headings: list[str]) -> list[Row]:
    """Return the rows between the header and the observations: units, formats, or what a logger did to each column."""
    numeric = [index for index, heading in enumerate(headings) if _is_position(heading)]
    if not numeric:
        example = next(
            (row.cells for row in below[1:] if len(row.cells) == len(headings) and _has_number(row.cells)), []
        )
        numeric = [index for index, cell in enumerate(example) if NUMBER.fullmatch(cell.strip())]

    remarks: list[Row] = []
    for row in below[:2]:
        if len(row.cells) != len(headings):
            break
        if not _is_format_row(row.cells) and not _is_units_row(row.cells, numeric):
            break
        if remarks and not any(row.cells[index].strip(" -") for index in numeric):
            break  # an observation without numbers
        remarks.append(row)
    return remarks


def _is_units_row(cells: list[str], numeric: list[int]) -> bool:
    """Tell whether a row has words and no numbers, and is not just an observation whose numbers are missing.

    `numeric` has the columns that hold numbers in the observations.
    """
    cells = [cell.strip() for cell in cells]
    if any(NUMBER.match(cell) and not _NUMBERED_UNIT.fullmatch(cell) for cell in cells):
        return False
    if "-" in cells and not "".join(cells).strip("-"):
        return True  # no column has a unit
    worded = [not _NO_VALUE.fullmatch(cell) and bool(re.search(r"[^\W\d]|[%°]", cell)) for cell in cells]
    if any(worded[index] for index in numeric or range(len(cells))):
        return True
    # Perhaps only the values have units, as in ",,K".
    return any(worded[1:]) and not any(cells[index].strip("-") for index in numeric)
