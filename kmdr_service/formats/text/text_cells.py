"""Cells of text as blocks of a table: rows of uneven length, and how their numbers are spelt."""

from collections.abc import Callable, Iterator
from itertools import islice

import pyarrow as pa

from kmdr_service.errors import InvalidInput
from kmdr_service.formats.limits import rows_per_chunk
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.formats.tables.arrow_block import ArrowBlock
from kmdr_service.formats.tables.cells import looks_like_number, quoted
from kmdr_service.formats.tables.spelling import AmbiguousMark, Spelling, find_spelling
from kmdr_service.formats.tables.table import Table, cell_place, cell_text
from kmdr_service.formats.text.layout import Layout, Row, is_comment


def blocks_of_rows(rows: Iterator[Row], layout: Layout, unit: str) -> Iterator[ArrowBlock]:
    """Takes rows of any length. `unit` is what the user calls them: lines or rows."""
    data = (row for row in rows if row.line >= layout.first_line and not is_comment(row))
    while batch := list(islice(data, rows_per_chunk(4 * len(layout.kept)))):
        table = [_kept_cells(row, layout, unit) for row in batch]
        columns = [pa.array(cells, pa.string()) for cells in zip(*table, strict=True)]
        yield ArrowBlock(columns, _placing([row.line for row in batch], unit))


def spelling_of(blocks: Iterator[ArrowBlock], table: Table, options: ColumnOptions, separator: str) -> Spelling:
    """As the first block shows it. The label has no say: its 2,4 may be two labels."""
    if options.decimal or (block := next(blocks, None)) is None:
        return Spelling(options.decimal)
    names = [table.name(column).casefold() for column in range(table.width)]
    silent = {name.casefold() for name in [*options.drop, *options.categorical, options.label or ""]}
    if options.label is None and not options.no_label and table.width > 1:
        silent.add(names[-1])
    columns = [
        column
        for column, name in enumerate(names)
        if silent.isdisjoint([name, str(column + 1)])
        and any(looks_like_number(cell.strip()) for cell in block.columns[column][:3].to_pylist())
    ]
    if not columns:
        return Spelling()
    try:
        # Semicolons come from the countries where points group thousands.
        cells = pa.concat_arrays([block.columns[column] for column in columns])
        return find_spelling(cells, points_may_group=separator == ";")
    except AmbiguousMark as mark:
        position, row = divmod(mark.position, block.n_rows)
        raise InvalidInput(
            f"{cell_place(block, row, table.name(columns[position]))}: the mark in "
            f"{quoted(cell_text(block, row, columns[position]))} may be decimal or may group thousands. "
            "Set the option `decimal` to ',' or to '.'."
        ) from None


def _kept_cells(row: Row, layout: Layout, unit: str) -> list[str]:
    if len(row.cells) <= layout.kept[-1]:
        raise InvalidInput(
            f"In {unit} {row.line}: there {'is 1 cell' if len(row.cells) == 1 else f'are {len(row.cells)} cells'}, "
            f"starting with {quoted(row.cells[0])}, and the table has {layout.kept[-1] + 1} columns. "
            f"Complete the {unit} or remove it."
        )
    cells = [row.cells[column] for column in layout.kept]
    if len(cells) - cells.count("") < row.n_filled:
        kept = set(layout.kept)
        column = next(column for column, cell in enumerate(row.cells) if cell and column not in kept)
        raise InvalidInput(
            f"In {unit} {row.line}, column {column + 1}: {quoted(row.cells[column])} stands outside the table's "
            f"{len(cells)} columns. Remove it, give its column a name, "
            "or put quotes round a cell that holds the separator."
        )
    return cells


def _placing(lines: list[int], unit: str) -> Callable[[int], str]:
    return lambda row: f"{unit} {lines[row]}"
