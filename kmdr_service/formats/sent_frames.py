"""pandas, Polars and Arrow frames in the forms that a service takes: a Parquet file, or JSON rows."""

from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kmdr_service.errors import InvalidInput
from kmdr_service.formats.frames import arrow_columns, column_labels
from kmdr_service.formats.tables.arrow_block import simplified
from kmdr_service.formats.tables.table import numbered_name


def write_frame(frame: Any, path: Path) -> None:
    """With the types of its columns. Columns that have no names are numbered."""
    columns = arrow_columns(frame)
    names = _names(frame) or list(map(numbered_name, range(len(columns))))
    with path.open("wb") as file:
        pq.write_table(pa.table(columns, names), file)


def frame_rows(frame: Any) -> list[Any]:
    """Objects by column name, or lists if the columns have no names. A blank is None."""
    names, rows = _names(frame), zip(*map(_cells, arrow_columns(frame)), strict=True)
    return [dict(zip(names, row, strict=True)) if names else list(row) for row in rows]


def _names(frame: Any) -> list[str] | None:
    labels = column_labels(frame)
    if not any(isinstance(label, str) for label in labels):
        return None
    names = list(map(str, labels))
    [(name, count)] = Counter(names).most_common(1)
    if count > 1:
        raise InvalidInput(f"two columns are named {name!r}; rename or drop one")
    return names


def _cells(column: Any) -> list[Any]:
    return [cell for piece in getattr(column, "chunks", [column]) for cell in simplified(piece).to_pylist()]
