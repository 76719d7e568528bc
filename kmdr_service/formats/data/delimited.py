"""CSV, TSV and other delimited text.

Arrow parses the blocks whose rows are all alike. Python's csv module reads the first rows and any block with
rows of other lengths, and finds the line of a fault.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kmdr_service.arrays import Array
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.data.arrow_block import ArrowBlock
from kmdr_service.formats.data.cells import looks_like_number
from kmdr_service.formats.data.layout import Layout, Row, find_layout
from kmdr_service.formats.data.limits import MAX_LINE, check_columns
from kmdr_service.formats.data.options import SEPARATOR_NAMES, ColumnOptions
from kmdr_service.formats.data.source import Lines, Source
from kmdr_service.formats.data.spelling import to_numpy
from kmdr_service.formats.data.table import Table
from kmdr_service.formats.data.text_cells import blocks_of_rows, first_rows, text_table


def open_delimited(source: Source, head: Lines, options: ColumnOptions, named: list[str]) -> Table:
    separator = options.separator or _find_separator(head, options.decimal)
    rows = first_rows(row for lines in _records(source, separator) for row in _rows(lines, separator))
    layout = find_layout(rows, options.header_line, named)
    n_cells = len(rows[-1].cells)
    return text_table("csv", layout, partial(_blocks, source, separator, layout, n_cells), source.size, options)


def _find_separator(head: Lines, decimal: str | None) -> str:
    """The one that cuts the first lines into rows of equal length, with the largest share of numbers."""

    def merit(separator: str) -> tuple[bool, float, float]:
        if separator.encode() not in head.text:
            return False, 0, 0
        try:
            rows = first_rows(_rows(_single_spaced(head) if separator == " " else head, separator))
        except InvalidInput:
            return False, 0, 0
        rows = rows[len(rows) // 2 :]
        lengths = Counter(len(row.cells) for row in rows if row.n_filled > 1)
        if sum(lengths.values()) * 2 < len(rows) or not rows:
            return False, 0, 0
        cells = [cell for row in rows for cell in row.cells[:200] if cell]
        numbers = sum(map(looks_like_number, cells)) / len(cells)
        # Spaces also stand inside dates and names, and between thousands.
        is_credible = separator != " " or not any(re.search(r"[;|]|,\D|\D,|,$|,.*,|\..*,", cell) for cell in cells)
        return is_credible, numbers, max(lengths.values()) / len(rows)

    candidates = [separator for separator in SEPARATOR_NAMES if separator != "," or decimal != ","]
    merits = {separator: merit(separator) for separator in candidates}
    best = max(merits, key=merits.__getitem__)
    # A single column: no separator must cut it, and a header may hold spaces.
    return best if merits[best][0] else "," if "," in merits else "\t"


def _records(source: Source, separator: str) -> Iterator[Lines]:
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
            yield _single_spaced(lines) if separator == " " else lines
    if held:
        raise InvalidInput(f"In line {opened}: a quote is opened and not closed.")


def _single_spaced(lines: Lines) -> Lines:
    text = lines.text.replace(b"\t", b" ")
    while b"  " in text:
        text = text.replace(b"  ", b" ")
    return lines._replace(text=text.replace(b" \n", b"\n").replace(b"\n ", b"\n").removeprefix(b" "))


def _rows(lines: Lines, separator: str) -> Iterator[Row]:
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


def _blocks(source: Source, separator: str, layout: Layout, n_cells: int) -> Iterator[ArrowBlock]:
    for lines in _records(source, separator):
        lines = _from_line(lines, layout.first_line)
        columns = _parse_regular(lines, separator, layout, n_cells)
        if columns is None:
            yield from blocks_of_rows(_rows(lines, separator), layout, "line")
        else:
            yield ArrowBlock(columns, partial(_place, lines, separator))


def _from_line(lines: Lines, first: int) -> Lines:
    if first <= lines.first:
        return lines
    start = sum(map(len, islice(io.BytesIO(lines.text), first - lines.first)))
    return Lines(first, lines.text[start:], lines.n_lines - (first - lines.first))


def _parse_regular(lines: Lines, separator: str, layout: Layout, n_cells: int) -> list[pa.Array] | None:
    """The kept columns, or None if any row needs a closer look."""
    spaced_quote = b'"' in lines.text and separator != " " and b' "' in lines.text
    if n_cells <= layout.kept[-1] or spaced_quote or lines.text.startswith(b"# ") or b"\n# " in lines.text:
        return None
    names = list(map(str, range(n_cells)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(lines.text),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(lines.text) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    if any(_is_filled(columns[column]).any() for column in set(range(n_cells)) - set(layout.kept)):
        return None
    columns = [columns[column] for column in layout.kept]
    filled = np.zeros(table.num_rows, bool)
    for cells in columns:
        filled |= _is_filled(cells)
        if filled.all():
            return columns if len(filled) else None
    return [cells.filter(pa.array(filled)) for cells in columns] if filled.any() else None


def _is_filled(cells: pa.Array) -> Array:
    return to_numpy(pc.binary_length(pc.utf8_trim_whitespace(cells))) > 0


def _place(lines: Lines, separator: str, row: int) -> str:
    return f"line {next(islice(_rows(lines, separator), row, None), Row(lines.first, [])).line}"
