"""pandas, Polars and Arrow tables, read like files."""

import numbers
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from kmdr_service.arrays import Array, Matrix
from kmdr_service.data.columns import Columns, Kind
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.data_file import DataFile
from kmdr_service.formats.limits import rows_per_chunk
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.formats.tables.array_block import ArrayBlock
from kmdr_service.formats.tables.arrow_block import ArrowBlock, nested_columns, simplified
from kmdr_service.formats.tables.cells import as_text
from kmdr_service.formats.tables.faults import refuse_nested
from kmdr_service.formats.tables.for_prediction import line_up
from kmdr_service.formats.tables.for_training import open_for_training
from kmdr_service.formats.tables.roles import Roles, columns_by_name, has_own_names, is_public_width
from kmdr_service.formats.tables.table import Block, Table
from kmdr_service.model.inputs import Inputs

_NO_OPTIONS = ColumnOptions()
_NO_LIMIT = 1 << 62  # the rows are in memory already


def open_frame(frame: Any, options: ColumnOptions = _NO_OPTIONS) -> DataFile:
    """For training. Unless the option `label` names one, every column is a feature or an identifier."""
    return _open(_table(frame), options)


def open_frames(parts: Callable[[], Iterable[Any]], options: ColumnOptions = _NO_OPTIONS) -> DataFile:
    """The same for a frame in parts with the same columns. `parts` is called for each of several readings."""
    first = next(iter(parts()), None)
    if first is None:
        raise InvalidInput("The data frame has no rows.")
    labels = column_labels(first)

    def blocks() -> Iterator[Block]:
        first_row = 0
        for part in parts():
            if column_labels(part) != labels:
                raise InvalidInput(f"The parts of the data frame have different columns, from row {first_row + 1} on.")
            yield from _arrow_blocks(arrow_columns(part), first_row)
            first_row += len(part)

    return _open(replace(_table(first), blocks=blocks, is_array=False), options)


def frame_for_model(frame: Any, inputs: Inputs) -> Matrix:
    """The coded matrix. Columns are found by name if both the frame and the model have names."""
    labels, columns = column_labels(frame), inputs.columns
    names, public = [str(label).strip() for label in labels], columns.feature_names
    places = list(range(len(labels)))
    if has_own_names(columns) and any(isinstance(label, str) for label in labels):
        is_public = names == public != columns.names and not columns.texts
        places = places if is_public else columns_by_name(names, columns.names or [])
    else:
        is_public = is_public_width(len(labels), inputs)
    if len(frame) == 0:
        return np.empty((0, inputs.n_features))
    if is_public:
        inputs = replace(inputs, columns=Columns(names=public))
    table, roles = _table(frame, places), Roles(list(range(len(places))), None)
    refuse_nested(table, roles.features)  # while the columns have their names
    pieces = [chunk.X for chunk in line_up(replace(table, names=None), roles, _NO_OPTIONS, inputs, ())[0].chunks()]
    X = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    return columns.coded(X) if is_public else X


def _open(table: Table, options: ColumnOptions) -> DataFile:
    if table.width == 0 or next(table.blocks(), None) is None:
        raise InvalidInput(f"The data frame has no {'rows' if table.width else 'columns'}.")
    return open_for_training(table, options.model_copy(update={"no_label": options.label is None}), _NO_LIMIT)


def column_labels(frame: Any) -> list[Any]:
    return list(frame.column_names if isinstance(frame, pa.Table | pa.RecordBatch) else frame.columns)


def _table(frame: Any, places: list[int] | None = None) -> Table:
    """Of the columns at `places`, or of all."""
    labels = column_labels(frame)
    if places is not None and places != list(range(len(labels))):
        labels = [labels[place] for place in places]
        is_arrow = isinstance(frame, pa.Table | pa.RecordBatch)
        frame = frame.select(places) if is_arrow else frame.iloc[:, places] if hasattr(frame, "iloc") else frame[labels]
    names = labels if all(isinstance(label, str) for label in labels) else None
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in getattr(frame, "dtypes", [None])):
        matrix = np.asarray(frame.to_numpy())
        return Table("frame", len(labels), names, partial(_array_blocks, matrix), _NO_LIMIT, is_array=True)
    columns = arrow_columns(frame)
    kinds: dict[int, Kind] = {at: "category" for at, cells in enumerate(columns) if pa.types.is_dictionary(cells.type)}
    blocks, nested = partial(_arrow_blocks, columns, 0), nested_columns([cells.type for cells in columns])
    return Table("frame", len(labels), names, blocks, _NO_LIMIT, kinds=kinds, nested=nested)


def _array_blocks(matrix: Array) -> Iterator[Block]:
    step = rows_per_chunk(matrix.shape[1])
    return (ArrayBlock(matrix[first : first + step], None, first) for first in range(0, len(matrix), step))


def _arrow_blocks(columns: list[Any], first_row: int) -> Iterator[Block]:
    step = rows_per_chunk(len(columns))
    for first in range(0, len(columns[0]) if columns else 0, step):
        pieces = (cells[first : first + step] for cells in columns)
        cells = [pa.concat_arrays([simplified(part) for part in getattr(piece, "chunks", [piece])]) for piece in pieces]
        yield ArrowBlock(cells, partial(_place, first_row + first))


def _place(first: int, row: int) -> str:
    return f"row {first + row + 1}"


def arrow_columns(frame: Any) -> list[Any]:
    if hasattr(frame, "iloc"):
        return [_from_pandas(series) for _, series in frame.items()]
    return list((frame if isinstance(frame, pa.Table | pa.RecordBatch) else frame.to_arrow()).columns)


def _from_pandas(series: Any) -> Any:
    if series.dtype.name == "category":
        codes = series.cat.codes.to_numpy()
        values = _from_pandas(series.cat.categories.to_series())
        values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), values)
    if series.dtype.kind == "c":
        raise InvalidInput(f"The column {series.name!r} holds complex numbers, which are not supported.")
    if hasattr(series, "sparse"):
        series = series.sparse.to_dense()
    if series.dtype != object and not series.dtype.name.startswith(("period", "interval")):
        return pa.array(series.astype(np.float32) if series.dtype == np.float16 else series, from_pandas=True)
    # Arrow would refuse a mixture of types, or convert it by the first value's.
    values = [None if is_null else value for value, is_null in zip(series.tolist(), series.isna(), strict=True)]
    if all(value is None or isinstance(value, float) or _is_small_integer(value) for value in values):
        return pa.array(values, pa.float64())
    if any(isinstance(value, list | tuple | dict | set | np.ndarray) for value in values):
        return pa.nulls(len(values), pa.list_(pa.null()))  # which is refused as nested, unless it is left out
    texts = (None if value is None else as_text(value).encode(errors="replace").decode() for value in values)
    return pa.array(texts, pa.string())


def _is_small_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and abs(int(value)) < 2**53
