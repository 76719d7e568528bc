"""Where a table stands among the first rows of a text file or a sheet: its header, its columns, its first row."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from typing import NamedTuple

from kmdr_service.errors import InvalidInput
from kmdr_service.formats.limits import check_columns
from kmdr_service.formats.tables.cells import LABEL_NAMES, is_missing, looks_like_number, loose, quoted
from kmdr_service.formats.tables.dates import date_order
from kmdr_service.formats.tables.numbers import looks_like_amount

_HEAD_ROWS, _HEAD_CELLS = 200, 200_000
_INDEX_NAME = re.compile(r"(unnamed: 0(\.[0-9])?|\.\.\.1|row[._]?names)?", re.IGNORECASE)
_SETTLE = "Set the option `header_line` to the line of the column names, or to 0 if there is none."


class Row(NamedTuple):
    line: int
    cells: list[str]  # trimmed

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def n_filled(self) -> int:
        return len(self.cells) - self.cells.count("")


@dataclass(frozen=True)
class Layout:
    names: list[str] | None
    kept: list[int]  # the file's columns, but for those that are empty and unnamed
    first_line: int  # of the data
    warnings: list[str]

    @property
    def index_columns(self) -> list[int]:
        """pandas and R leave the column of their row index unnamed, or give it one of a few names."""
        return [column for column, _ in enumerate(takewhile(_INDEX_NAME.fullmatch, self.names or []))]


def first_rows(rows: Iterator[Row]) -> list[Row]:
    head: list[Row] = []
    n_cells = 0
    for row in rows:
        head.append(row)
        n_cells += len(row.cells)
        if len(head) == _HEAD_ROWS or n_cells > _HEAD_CELLS:
            break
    return head


def find_layout(
    rows: list[Row], header_line: int | None, named: list[str], n_needed: int | None, *, spaced: bool
) -> Layout:
    """`rows` are the first that are not empty; `named` are column names that the user or a model expects.

    `n_needed` is the number of columns that a model takes. `spaced` says that spaces separate the cells, so that any
    title falls into several.
    """
    if not rows:
        raise InvalidInput("The file has no rows of data.")
    check_columns(max(len(row.cells) for row in rows))
    if header_line is None:
        header, data, warnings = _Head(rows, named, spaced).split()
    else:
        header, warnings = next((row for row in rows if row.line == header_line), None), []
        data = [row for row in rows if row.line > header_line and not is_comment(row)]
        if header_line == 0:
            data = list(dropwhile(lambda row: _is_title(row, rows[-1]), data))
        elif not header:
            raise InvalidInput(f"Line {header_line} is empty or not among the first {len(rows)} rows. {_SETTLE}")
    if not data:
        raise InvalidInput("The file has a header and no rows of data.")
    filled = Counter(column for row in data for column, cell in enumerate(row.cells) if cell)
    if header is None:
        width = Counter(_used_width(row) for row in data).most_common(1)[0][0]
        kept = sorted(column for column in filled if column < width)
        if n_needed and len(kept) < n_needed and all(len(row.cells) == n_needed for row in data):
            return Layout(None, list(range(n_needed)), data[0].line, warnings)
        # Without a header, nothing tells a trailing separator from a column whose values are all missing.
        empty = [column for column in range(kept[0], len(data[0].cells)) if column not in filled]
        warnings += [f"Column {column + 1} is empty, and left out." for column in empty[:1]]
        return Layout(None, kept, data[0].line, warnings)
    names = list(header.cells[: _used_width(header)])
    names[0] = re.sub("^# +(?!of )", "", names[0])  # NumPy's mark, but not that of "# of rooms"
    if _lacks_index_name(header, data):
        names.insert(0, "")
    # An unnamed column that is mostly empty holds stray notes, which are refused where they stand.
    columns = range(max(len(names), len(header.cells)))
    names += [""] * (len(columns) - len(names))
    kept = [column for column in columns if names[column] or filled[column] * 2 > len(data)]
    return Layout([names[column] for column in kept], kept, data[0].line, warnings)


def is_comment(row: Row) -> bool:
    return row.n_filled == 1 and row.cells[0].startswith("# ")


def _used_width(row: Row) -> int:
    return next((width for width in range(len(row.cells), 0, -1) if row.cells[width - 1]), 0)


def is_value(cell: str) -> bool:
    return looks_like_number(cell) or looks_like_amount(cell) or date_order(cell) is not None


def _is_title(row: Row, data: Row) -> bool:
    return row.n_filled != data.n_filled and not any(map(looks_like_number, row.cells))


def _lacks_index_name(header: Row, data: list[Row]) -> bool:
    """R writes one name fewer than there are columns, and numbers the rows; a sample's numbers are in no order."""
    if not header.cells[0] or any(len(row.cells) != len(header.cells) + 1 or not row.cells[-1] for row in data):
        return False
    numbers = [row.cells[0] for row in data]
    if len(set(numbers)) == len(numbers) >= 5 and not any(map(is_value, numbers)):
        return True  # the rows have names
    if len(numbers) >= 20:
        return all(map(str.isdecimal, numbers)) and len(set(numbers)) == len(numbers)
    return numbers == [str(number + 1) for number in range(len(numbers))]


class _Head:
    """Tells titles, the header and the data apart by the columns that mostly hold numbers, amounts or dates."""

    def __init__(self, rows: list[Row], named: list[str], spaced: bool) -> None:
        self.rows, self.spaced = rows, spaced
        self.named = {loose(name) for name in named if not name.strip().isdecimal()}
        self.width = Counter(row.n_filled for row in reversed(rows[len(rows) // 2 :])).most_common(1)[0][0]
        wide = [row for row in rows if self._is_full(row)]
        body = wide[len(wide) // 2 :]
        numbers = Counter(column for row in body for column, cell in enumerate(row.cells) if looks_like_number(cell))
        known = Counter(column for row in body for column, cell in enumerate(row.cells) if not is_missing(cell))
        self.plain = {column for column in numbers if numbers[column] * 2 >= known[column]}
        others = [(column, cell) for row in body for column, cell in enumerate(row.cells) if column not in self.plain]
        values = Counter(column for column, cell in others if is_value(cell))
        self.numeric = sorted(self.plain | {column for column in values if values[column] * 2 > known[column]})
        # A word that stands among a column's numbers in several rows, such as "5more", is a value and no name.
        rows_with = Counter(pair for cells in {tuple(row.cells) for row in body} for pair in enumerate(cells))
        self.usual = {pair for pair, count in rows_with.items() if count > 1 and not is_missing(pair[1])}

    def split(self) -> tuple[Row | None, list[Row], list[str]]:
        """The header, the rows of data, and warnings."""
        start = next((position for position, row in enumerate(self.rows) if self._is_data(row)), 0)
        above, data = self.rows[:start], self.rows[start:]
        header = self._header_among(above, data)
        warnings = []
        if header is None and self._first_is_header(data):
            header = data[0]
            if self._n_numbers(header) or (self.width == 1 and not self._names_columns(header)):
                warnings.append(f"Line {header.line} is read as the header; if it is data, set `header_line` to 0.")
        if header:
            titles = [row for row in above if row.line < header.line]
            data = [row for row in self.rows if row.line > header.line]
        else:
            first = next(row for row in self.rows if row is data[0] or self._may_be_data(row))
            titles, data = self.rows[: self.rows.index(first)], self.rows[self.rows.index(first) :]
            self._check_last_title(titles, data[0])
            warnings += self._lone_label_warning(data)
        if titles := [row for row in titles if not row.cells[0].startswith(("#", "sep="))]:
            lines = (
                f"Line {titles[0].line} is" if len(titles) == 1 else f"Lines {titles[0].line} to {titles[-1].line} are"
            )
            warnings.append(f"{lines} skipped as a title: {quoted(' '.join(titles[0].cells).strip())}.")
        return header, [row for row in data if not is_comment(row)], warnings

    def _is_full(self, row: Row) -> bool:
        return row.n_filled * 2 > self.width or (row.n_filled == self.width - 1 and not row.cells[0])

    def _n_numbers(self, row: Row) -> int:
        return sum(self._fits(column, row.cell(column)) for column in self.numeric)

    def _fits(self, column: int, cell: str) -> bool:
        return (looks_like_number(cell) if column in self.plain else is_value(cell)) or (column, cell) in self.usual

    def _words(self, row: Row) -> list[str]:
        """Text where the other rows have numbers."""
        cells = ((column, row.cell(column)) for column in self.numeric)
        return [cell for column, cell in cells if not self._fits(column, cell) and not is_missing(cell)]

    def _is_data(self, row: Row) -> bool:
        if not self.numeric:
            return row.n_filled >= self.width
        return self._is_full(row) and self._n_numbers(row) * 2 > len(self.numeric) and not self._names_columns(row)

    def _may_be_data(self, row: Row) -> bool:
        """A row with gaps or faults is refused for them, never skipped as a title."""
        if row.cells[0].startswith("#"):
            return False
        return not self._words(row) or (self._n_numbers(row) > 0 and row.n_filled == self.width)

    def _names_columns(self, row: Row) -> bool:
        return any(loose(cell) in self.named for cell in row.cells) if self.named else False

    def _header_among(self, above: list[Row], data: list[Row]) -> Row | None:
        candidates = [row for row in above if self._is_full(row) and self._words(row)]
        if not candidates:
            return next((row for row in above if self._names_columns(row) and self._is_full(row)), None)
        width = Counter(map(_used_width, data)).most_common(1)[0][0]
        seen = {(column, cell) for row in data for column, cell in enumerate(row.cells) if cell}
        for is_likelier in (
            lambda row: _used_width(row) == width,
            self._names_columns,
            lambda row: self._n_numbers(row) == 0,
            lambda row: not row.cells[0].startswith("#"),
            lambda row: row.n_filled >= self.width,
            lambda row: seen.isdisjoint(enumerate(row.cells)),
        ):
            candidates = list(filter(is_likelier, candidates)) or candidates
        header = candidates[-1]
        is_marked = header.cells[0].startswith("#")
        if len(candidates) > 1 and self._n_numbers(header):
            raise self._ambiguous(candidates[0])
        if len(candidates) > 1 and candidates[-2].line + 1 == header.line and not (is_marked or self.spaced):
            raise InvalidInput(f"Line {header.line - 1} and line {header.line} both look like the header. {_SETTLE}")
        if _used_width(header) != width and (is_marked or self.spaced) and not _lacks_index_name(header, data):
            return None
        if _used_width(header) < width - 1:
            return None
        if self._n_numbers(header) and not self._is_numbered_header(header, data):
            raise self._ambiguous(header)
        return header

    def _first_is_header(self, data: list[Row]) -> bool:
        first, rest = data[0], data[1:]
        if not self.numeric:
            names = [(column, cell) for column, cell in enumerate(first.cells) if cell]
            repeated = any(cell == row.cell(column) for row in rest for column, cell in names)
            return self._names_columns(first) or not repeated
        if rest and self._is_numbered_header(first, rest):
            return True
        if rest and self._words(first) and not any(map(self._words, rest[:20])):
            raise self._ambiguous(first)
        return False

    def _is_numbered_header(self, row: Row, data: list[Row]) -> bool:
        """Names that are numbers: years, wavelengths, or the 0, 1, 2 ... of a data frame."""
        if self._names_columns(row):
            return True
        numbered = [column for column in self.numeric if looks_like_number(row.cell(column))]
        numbers = [row.cells[column] for column in numbered]
        counts_up = numbers in ([str(start + n) for n in range(len(numbers))] for start in (0, 1))
        last = loose(row.cells[_used_width(row) - 1])
        if last in LABEL_NAMES and not any(last == loose(other.cell(_used_width(row) - 1)) for other in data):
            return True
        if not counts_up or len(numbers) < 2:
            return False
        all_fractions = len(data) >= 4 and any(
            all(re.search("[.,]", other.cell(column)) for other in data) for column in numbered
        )
        return all_fractions or not row.cells[0] or (len(numbers) >= 6 and numbers[0] == "0" and len(data) >= 4)

    def _ambiguous(self, row: Row) -> InvalidInput:
        word = self._words(row)[0]
        return InvalidInput(
            f"In line {row.line}, column {row.cells.index(word) + 1}: {quoted(word)} is not a number, "
            "though other cells of the line are. "
            f"If the line is the header, set the option `header_line` to {row.line}; if it is data, "
            "correct the cell, or set `header_line` to 0."
        )

    def _check_last_title(self, titles: list[Row], first: Row) -> None:
        if not titles or self.spaced or titles[-1].line + 1 < first.line or titles[-1].cells[0].startswith("#"):
            return
        if titles[-1].n_filled >= 3 and _is_title(titles[-1], first):
            raise InvalidInput(
                f"Line {titles[-1].line} has {titles[-1].n_filled} names, and line {first.line} has {len(first.cells)} "
                "cells. Numbers with a decimal comma need quotes or another separator. If the line is a title, "
                "set the option `header_line` to 0."
            )

    def _lone_label_warning(self, data: list[Row]) -> list[str]:
        column = _used_width(data[0]) - 1
        labels = Counter(row.cell(column) for row in data)
        if column in self.numeric or len(data) < 20 or labels[data[0].cells[column]] > 1 or len(labels) > len(data) / 4:
            return []
        return [
            f"Line {data[0].line} is read as data, with the rare value {quoted(data[0].cells[column])}. "
            f"If it is the header, set `header_line` to {data[0].line}."
        ]
