"""Cells of text as blocks of a table, from rows of uneven length."""

from collections.abc import Callable, Iterator
from itertools import islice

import pyarrow as pa

from kmdr_service.errors import InvalidInput
from kmdr_service.formats.limits import rows_per_chunk
from kmdr_service.formats.tables.arrow_block import ArrowBlock
from kmdr_service.formats.tables.cells import quoted
from kmdr_service.formats.text.layout import Layout, Row, is_comment

_IF_SPACED = " The cells are taken to end at spaces. If each line is one text, name its column in the option `text`."


def blocks_of_rows(rows: Iterator[Row], layout: Layout, unit: str, *, spaced: bool) -> Iterator[ArrowBlock]:
    """Takes rows of any length. `unit` is what the user calls them: lines or rows."""
    data = (row for row in rows if row.line >= layout.first_line and not is_comment(row))
    while batch := list(islice(data, rows_per_chunk(4 * len(layout.kept)))):
        table = [_kept_cells(row, layout, unit, _IF_SPACED * spaced) for row in batch]
        columns = [pa.array(cells, pa.string()) for cells in zip(*table, strict=True)]
        yield ArrowBlock(columns, placing([row.line for row in batch], unit))


def _kept_cells(row: Row, layout: Layout, unit: str, advice: str) -> list[str]:
    if len(row.cells) <= layout.kept[-1]:
        raise InvalidInput(
            f"In {unit} {row.line}: there {'is 1 cell' if len(row.cells) == 1 else f'are {len(row.cells)} cells'}, "
            f"starting with {quoted(row.cells[0])}, and the table has {layout.kept[-1] + 1} columns. "
            f"Complete the {unit} or remove it.{advice}"
        )
    cells = [row.cells[column] for column in layout.kept]
    if len(cells) - cells.count("") < row.n_filled:
        kept = set(layout.kept)
        column = next(column for column, cell in enumerate(row.cells) if cell and column not in kept)
        raise InvalidInput(
            f"In {unit} {row.line}, column {column + 1}: {quoted(row.cells[column])} stands outside the table's "
            f"{len(cells)} columns. Remove it, give its column a name, "
            f"or put quotes round a cell that holds the separator.{advice}"
        )
    return cells


def placing(lines: list[int], unit: str) -> Callable[[int], str]:
    return lambda row: f"{unit} {lines[row]}"
