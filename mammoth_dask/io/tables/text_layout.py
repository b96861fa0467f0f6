"""Find the table in a text file: its separator, header, units and decimal mark."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..errors import FileError
from ..formats.names import is_horizontal
from .headings import split_unit

Row = tuple[int, list[str]]  # a line number and its cells
NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,\s]*([eE][-+]?\d+)?")
_SEPARATORS = ("\t", ";", "|", ",", " ")  # commas and spaces last: they also occur inside cells


@dataclass
class TextLayout:
    """Where the table lies in a text file, and how its cells are separated."""

    separator: str
    headings: list[str] | None
    units: list[str] | None
    start: int  # the line number of the first observation
    width: int
    declared_rows: int | None


def split_rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Yield the line number and the cells of each row that is not blank."""
    trimmed = (line.strip().expandtabs(1) for line in lines) if separator == " " else lines
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True)
    first = 1
    for cells in reader:
        if "".join(cells).strip() and not cells[0].startswith("```"):
            yield first, cells
        first = reader.line_num + 1


def is_comment(cells: list[str], width: int) -> bool:
    """Tell whether a row is a comment. A row of full width that starts with "#12" or "#N/A" is data."""
    return cells[0].startswith("#") and (len(cells) != width or not re.match(r"#(\d+$|[A-Z/0]+[!?]|N/A)", cells[0]))


def find_layout(lines: Sequence[str]) -> TextLayout:
    """Work out the layout from the first lines of a file."""
    split = {separator: list(split_rows(lines, separator)) for separator in _SEPARATORS}
    separator = max(split, key=lambda separator: _fitness(split[separator]))
    rows = split[separator]
    if not any(_fitness(rows)):
        raise FileError("is text, but not a table: expected a header, and columns split by commas, semicolons or tabs")
    width = _usual_width(rows)
    header = _header_index(rows, width)
    if header is None:
        body = [row for row in rows if not is_comment(row[1], width)]
        shape = [cell.strip() for cell in body[0][1]]
        if len(shape) == 2 and width != 2 and shape[0].isdigit() and shape[1] == str(width):
            return TextLayout(separator, None, None, body[1][0], width, int(shape[0]))
        return TextLayout(separator, None, None, next(line for line, cells in body if len(cells) == width), width, None)
    line, headings = rows[header]
    headings = [headings[0].lstrip("# "), *headings[1:]]
    if separator == " " and not headings[0]:
        del headings[0]
    units = None
    if header + 1 < len(rows) and _is_units_row(rows[header + 1][1], headings):
        line, units = rows[header + 1]
    return TextLayout(separator, headings, units, line + 1, len(headings), None)


def find_decimal(rows: Iterable[Row], columns: Sequence[str], labels: Sequence[str]) -> str:
    """Return the decimal mark, as shown by a number that can be read in only one way.

    1,234 shows nothing, unless it is a latitude or a longitude.
    """
    shown: dict[str, tuple[int, str]] = {}
    doubtful = None
    positions = [name for name in columns if is_horizontal(name, {})]
    for line, cells in rows:
        for name, cell in zip(columns, map(str.strip, cells)) if not is_comment(cells, len(columns)) else ():
            if name not in labels and NUMBER.fullmatch(cell) and (marks := re.findall(r"[.,]", cell)):
                if name not in positions and re.fullmatch(r"[-+−]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*", cell):
                    doubtful = doubtful or ((line, cell) if marks == [","] else None)
                elif marks.count(marks[-1]) == 1:
                    shown.setdefault(marks[-1], (line, cell))
    if len(shown) > 1:
        raise FileError(
            f"has both decimal marks: {shown['.'][1]!r} in line {shown['.'][0]} and {shown[','][1]!r} in line "
            f"{shown[','][0]}. Pass decimal='.' or decimal=',' to say which makes a number"
        )
    if doubtful and not shown:
        raise FileError(
            f"line {doubtful[0]}: the comma in {doubtful[1]!r} may mark decimals or thousands: "
            "pass decimal=',' or decimal='.', or save the file with decimal points"
        )
    return next(iter(shown), ".")


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(cells) for _, cells in reversed(rows) if not cells[0].startswith("#"))
    return widths.most_common(1)[0][0] if widths else 0


def _fitness(rows: list[Row]) -> tuple[bool, bool]:
    """Rate a separator by its rows: whether one names positions, and whether most are alike and hold numbers."""
    width = _usual_width(rows)
    body = [cells for _, cells in rows if not cells[0].startswith("#")]
    numeric = sum(len(cells) == width and _has_number(cells) for cells in body)
    is_regular = width > 1 and 3 * numeric >= len(body)
    return any(_names_positions(cells) and len(cells) >= width - 1 for _, cells in rows), is_regular


def _has_number(cells: list[str]) -> bool:
    return any(NUMBER.fullmatch(cell.strip()) for cell in cells)


def _names_positions(cells: list[str]) -> bool:
    names = [split_unit(cell.lstrip("# "))[0].lower() for cell in cells]
    return sum(name in ("x", "y") or is_horizontal(name, {}) for name in names) >= 2


def _header_index(rows: list[Row], width: int) -> int | None:
    """Find the last row that names positions before the numbers begin, or else the last full row of words."""
    full = [index for index, (_, cells) in enumerate(rows) if len(cells) >= width - 1]
    named = [index for index in full if _names_positions(rows[index][1])]
    if named:
        return next(index for index in named if index + 1 not in named)
    pairs = pairwise(full)
    return next((at for at, after in pairs if not _has_number(rows[at][1]) and _has_number(rows[after][1])), None)


def _is_units_row(cells: list[str], headings: list[str]) -> bool:
    """Tell whether a row has words and no numbers, and is not just an observation whose numbers are missing."""
    cells = [cell.strip().lower() for cell in cells]
    if len(cells) != len(headings) or any(NUMBER.match(cell) and cell not in ("1", "1e-3") for cell in cells):
        return False
    worded = [cell not in ("nan", "na", "n/a") and bool(re.search(r"[^\W\d]|[%°]", cell)) for cell in cells]
    positions = [index for index, heading in enumerate(headings) if _names_positions([heading] * 2)]
    if any(worded[index] for index in positions or range(len(cells))):
        return True
    # Perhaps only the values have units, as in ",,K".
    return any(worded[1:]) and not any(cells[index].strip("-") for index in positions)
