"""Delimited text as a table.

Arrow parses the blocks whose rows are all alike. Python's csv module reads the first rows and any block with
rows of other lengths, and finds the line of a fault.
"""

import io
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kmdr_service.arrays import Array
from kmdr_service.formats.readers import Request
from kmdr_service.formats.source import Lines, Source
from kmdr_service.formats.tables.arrow_block import ArrowBlock
from kmdr_service.formats.tables.spelling import to_numpy
from kmdr_service.formats.tables.table import Table, numbered_column
from kmdr_service.formats.text.layout import Layout, Row, find_layout, first_rows
from kmdr_service.formats.text.records import split_rows, whole_records
from kmdr_service.formats.text.text_cells import blocks_of_rows


def open_delimited(request: Request, separator: str, unit: str = "line") -> Table:
    """`unit` is the user's word for a line."""
    source, options = request.source, request.options
    named, n_needed = options.named_columns, None
    if request.inputs:
        names = request.inputs.columns.names
        named += [name for name in names or [] if numbered_column(name) is None]
        n_needed = len(names) if names else request.inputs.n_features
    rows = first_rows(row for lines in whole_records(source, separator) for row in split_rows(lines, separator))
    layout = find_layout(rows, options.header_line, named, n_needed, spaced=separator == " ")
    blocks = partial(_blocks, source, separator, layout, len(rows[-1].cells), unit)
    table = Table(
        "csv", len(layout.kept), layout.names, blocks, source.size, layout.index_columns, None, layout.warnings
    )
    # Semicolons come from the countries where points group thousands.
    return replace(table, points_may_group=separator == ";")


def _blocks(source: Source, separator: str, layout: Layout, n_cells: int, unit: str) -> Iterator[ArrowBlock]:
    for lines in whole_records(source, separator):
        lines = _from_line(lines, layout.first_line)
        columns = _parse_regular(lines, separator, layout, n_cells)
        if columns is None:
            yield from blocks_of_rows(split_rows(lines, separator), layout, unit, spaced=separator == " ")
        else:
            yield ArrowBlock(columns, partial(_place, lines, separator, unit))


def _from_line(lines: Lines, first: int) -> Lines:
    if first <= lines.first:
        return lines
    start = sum(map(len, islice(io.BytesIO(lines.text), first - lines.first)))
    return Lines(first, lines.text[start:], lines.n_lines - (first - lines.first))


def _parse_regular(lines: Lines, separator: str, layout: Layout, n_cells: int) -> list[pa.Array] | None:
    """The kept columns, or None if any row needs a closer look."""
    # A search for one byte is many times quicker than one for several, so it goes first.
    has_comment = b"#" in lines.text and (lines.text.startswith(b"# ") or b"\n# " in lines.text)
    spaced_quote = b'"' in lines.text and separator != " " and b' "' in lines.text
    if n_cells <= layout.kept[-1] or spaced_quote or has_comment:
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


def _place(lines: Lines, separator: str, unit: str, row: int) -> str:
    return f"{unit} {next(islice(split_rows(lines, separator), row, None), Row(lines.first, [])).line}"
