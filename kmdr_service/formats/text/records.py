"""Delimited text as records: blocks that end outside quotes, and their rows of cells."""

import csv
import io
import re
from collections.abc import Iterator

from kmdr_service.errors import InvalidInput
from kmdr_service.formats.limits import MAX_LINE, check_columns
from kmdr_service.formats.source import Lines, Source
from kmdr_service.formats.text.layout import Row


def whole_records(source: Source, separator: str) -> Iterator[Lines]:
    """Blocks of lines that do not end inside a quoted cell."""
    mark = re.escape(separator.encode())
    closed = re.compile(rb'(?:[^"]++|(?<=[^\n' + mark + rb'])"|"(?:[^"]++|"")*+")*+')
    held = None
    for lines in source.lines():
        if held:
            lines = Lines(held.first, held.text + lines.text, held.n_lines + lines.n_lines)
        match = closed.match(lines.text) if b'"' in lines.text else None
        if match and match.end() < len(lines.text):
            held, opened = lines, lines.first + lines.text.count(b"\n", 0, match.end())
            if len(lines.text) > MAX_LINE:
                break
            continue
        held = None
        if lines.text.strip(b" \t\n" + separator.encode()):
            yield single_spaced(lines) if separator == " " else lines
    if held:
        raise InvalidInput(f"In line {opened}: a quote is opened and not closed.")


def single_spaced(lines: Lines) -> Lines:
    text = lines.text.replace(b"\t", b" ")
    while b"  " in text:
        text = text.replace(b"  ", b" ")
    return lines._replace(text=text.replace(b" \n", b"\n").replace(b"\n ", b"\n").removeprefix(b" "))


def split_rows(lines: Lines, separator: str) -> Iterator[Row]:
    """The rows that are not empty."""

    def bounded(text: str) -> str:
        check_columns(text.count(separator) + 1)
        return text

    text = io.TextIOWrapper(io.BytesIO(lines.text), encoding="utf-8", newline="\n")
    reader = csv.reader(map(bounded, text), delimiter=separator, skipinitialspace=separator != " ")
    line = lines.first
    try:
        for cells in reader:
            if cells and any(cells := [cell.strip() for cell in cells]):
                # NumPy starts the header with "# ", which would shift the names by one column.
                is_marked = separator == " " and cells[0] == "#" and len(cells) > 1
                yield Row(line, [f"# {cells[1]}", *cells[2:]] if is_marked else cells)
            line = lines.first + reader.line_num
    except csv.Error as error:
        raise InvalidInput(f"In line {line}: the line cannot be split into cells: {error}.") from error
