"""Predictions as a table: the kept columns, `prediction`, then `probability_<class>` where the model has them."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from types import SimpleNamespace
from typing import Any, BinaryIO

from kmdr_service.arrays import Array
from kmdr_service.formats.limits import rows_per_chunk

Part = dict[str, Array]  # consecutive rows of a table, by column

PREDICTION = "prediction"
# Text that a spreadsheet would run as a formula, also in full-width signs. A signed number is not one.
_FORMULA = re.compile(r"\s*([=@\uff1d\uff20\uff0b\uff0d]|[-+](?![\d.,]*([eE][-+]?\d+|%)?\Z))")


def table_part(
    kept: Mapping[str, Array] | None, predictions: Array, probabilities: Array | None, classes: Array | None
) -> Part:
    """A kept column that is named like one of the results gets the suffix `_input`."""
    results = {PREDICTION: predictions}
    if probabilities is not None and classes is not None:
        results |= {f"probability_{label}": probabilities[:, at] for at, label in enumerate(classes.tolist())}
    part, kept = {}, kept or {}
    for name, cells in kept.items():
        title = name
        while title in results or (title != name and title in kept):
            title += "_input"
        part[title] = cells
    return part | results


def inert(text: str) -> str:
    """The text, behind an apostrophe if a spreadsheet would otherwise run it."""
    return "'" + text if _FORMULA.match(text) else text


def csv_blocks(parts: Iterable[Part], separator: str = ",") -> Iterator[bytes]:
    """The header and the rows, in UTF-8."""
    for number, part in enumerate(parts):
        if number == 0:
            yield _lines([list(map(inert, part))], separator)
        step = rows_per_chunk(len(part))
        for first in range(0, len(part[PREDICTION]), step):
            columns = (_cells(column[first : first + step]) for column in part.values())
            yield _lines(zip(*columns, strict=True), separator)


def bare_lines(part: Part, *, for_spreadsheet: bool) -> bytes:
    """The rows without a header. Unless they are for a spreadsheet, text stays as it is."""
    columns = (_cells(column) if for_spreadsheet else column.tolist() for column in part.values())
    return _lines(zip(*columns, strict=True), ",")


def write_parquet(parts: Iterable[Part], file: BinaryIO) -> None:
    """A row group for each part, of which there must be one at least. Text is stored as it is."""
    import pyarrow as pa  # the service starts without it
    import pyarrow.parquet as pq

    tables = (pa.table(part) for part in parts)
    first = next(tables)
    with pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def read_parquet(file: BinaryIO) -> Iterator[Part]:
    """The parts of a table that `write_parquet` wrote. Closes the file."""
    import pyarrow.parquet as pq

    with file, pq.ParquetFile(file, pre_buffer=False) as table:
        names = table.schema_arrow.names
        for batch in table.iter_batches(rows_per_chunk(len(names)), use_threads=False):
            yield {name: cells.to_numpy(zero_copy_only=False) for name, cells in zip(names, batch.columns, strict=True)}


def _cells(column: Array) -> list[Any]:
    cells: list[Any] = column.tolist()
    return list(map(inert, cells)) if column.dtype.kind in "OUT" else cells


def _lines(rows: Iterable[Sequence[Any]], separator: str) -> bytes:
    # The writer quotes a carriage return only if its own lines end in one, so theirs are taken off afterwards.
    lines: list[str] = []
    csv.writer(SimpleNamespace(write=lines.append), delimiter=separator, lineterminator="\r\n").writerows(rows)
    return "".join([line[:-2] + "\n" for line in lines]).encode(errors="replace")
