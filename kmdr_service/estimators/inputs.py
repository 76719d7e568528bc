"""From whatever a caller hands to an estimator to the rows that training and prediction take.

Float arrays pass through without a copy or a scan: the data set and the predictor check the values.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array, column_or_1d

from kmdr_service.arrays import Array, Matrix
from kmdr_service.backends.held_rows import HeldRows
from kmdr_service.backends.sparse.matrix import as_dense
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.data.dataset import Dataset, MemoryDataset
from kmdr_service.data.matrix import fits_dense, from_scipy, suits_dense
from kmdr_service.errors import InvalidInput
from kmdr_service.estimators.array_types import column_names, held, is_dask, is_frame, is_sparse_frame, library, on_host
from kmdr_service.model.inputs import Inputs
from kmdr_service.model.model import Task

DENSE_BLOCK_BYTES = 64 << 20
_TABLE_DTYPE = re.compile("categor|dictionary|enum|date|time", re.IGNORECASE)  # some of which would pass for numbers
GivenColumns = Columns | Mapping[str, Any] | None


def training_set(
    task: Task, X: Any, y: Any, weights: Any, client: Any, columns: GivenColumns, **splitting: Any
) -> Dataset:
    """A frame that is more than a full matrix of numbers is read like a file, and so is any with column options.

    `splitting` is the rows' `groups` and `order`, or None for either.
    """
    X, name = X if is_dask(X) else held(X) or on_host(X), getattr(y, "name", None)
    label = name if isinstance(name, str) and (hasattr(y, "index") or library(y) == "polars") else None
    y = _dask_array(y) if is_dask(X) and is_dask(y) else _labels(task, y)
    weights = _dask_array(weights) if is_dask(X) and is_dask(weights) else _weights(weights)

    splitting = {
        name: _dask_array(part) if is_dask(X) and is_dask(part) else on_host(part)
        for name, part in splitting.items()
        if part is not None
    }

    def dataset(rows: Any, columns: Columns) -> Dataset:
        if not is_dask(rows):
            return MemoryDataset(Chunk(rows, y, weights), columns, **splitting)
        from kmdr_service.cluster.dask_data import DaskDataset

        return DaskDataset(rows, y, weights, client, columns, **splitting)

    if isinstance(columns, Columns):
        return dataset(_coded(X, columns), columns)
    if columns is None and (texts := _as_text_column(X)) is not None:
        X, columns = texts, {"text": texts.column_names}
    named = Columns(names=column_names(X), label=label)
    if columns is None and not is_frame(X):
        return dataset(_numbers(X), named)
    if columns is None and (rows := _plain_numbers(X)) is not None and (plain := dataset(rows, named)).blanks is None:
        return plain
    if not is_frame(X) or not isinstance(columns or {}, Mapping):
        raise InvalidInput("columns must be those of a result of read_dataset or, for a data frame, column options")
    from kmdr_service.estimators.frames import read_frame

    rows, found = read_frame(X, columns or {}, client)
    return dataset(rows, found.model_copy(update={"label": label}))


def row_blocks(X: Any, inputs: Inputs) -> Iterator[Matrix]:
    """Coded rows to predict, a block at a time where the whole need not fit in memory. Rows on a GPU stay there."""
    columns = inputs.columns
    if is_dask(X):
        blocks = X.partitions if hasattr(X, "columns") else X.rechunk(dict.fromkeys(range(1, X.ndim), -1)).blocks
        for block in blocks:
            yield from row_blocks(block.compute(), inputs)
    elif not columns.levels and (kept := held(X)):
        yield kept
    elif is_frame(X := on_host(X)):
        is_matrix = columns.names is None or column_names(X) in (None, columns.feature_names)
        is_matrix = is_matrix and not (columns.is_coded or columns.blank)
        rows = _plain_numbers(X, least_rows=0) if is_matrix else None
        if rows is None:
            from kmdr_service.formats.frames import frame_for_model

            rows = frame_for_model(X, inputs)
        yield rows
    elif sparse.issparse(X) and X.ndim == 2 and min(X.shape):
        rows = from_scipy(X)
        # Categories are coded from dense rows.
        step = max(1, DENSE_BLOCK_BYTES // (8 * X.shape[1])) if columns.levels and not columns.texts else len(rows)
        for start in range(0, len(rows), step):
            yield _from_public(rows[start : start + step], columns)
    elif _are_json_rows(X) or (columns.is_coded and not (isinstance(X, np.ndarray) and X.dtype.kind in "biuf")):
        from kmdr_service.formats.tables.in_memory import rows_for_model

        yield rows_for_model(X.tolist() if hasattr(X, "tolist") else X, inputs)
    else:
        yield _from_public(_matrix(X, least_rows=0), columns)


def _are_json_rows(X: Any) -> bool:
    return isinstance(X, list) and bool(X) and isinstance(X[0], dict)


def _as_text_column(X: Any) -> Any:
    """A list, vector or series of strings as a table of one column, or None for any other X."""
    is_vector = isinstance(X, list | tuple) or (not is_dask(X) and len(getattr(X, "shape", ())) == 1)
    if not is_vector or sparse.issparse(X) or not any(isinstance(cell, str) for cell in X):
        return None
    from kmdr_service.estimators.frames import text_column

    return text_column(X)


def _numbers(X: Any) -> Any:
    return _dask_array(X) if is_dask(X) else _matrix(X, least_rows=1)


def _plain_numbers(frame: Any, least_rows: int = 1) -> Any:
    """The frame as a matrix, or None if it has a column of another kind."""
    dtypes = set(frame.schema.types if library(frame) == "pyarrow" else frame.dtypes)
    if any(_TABLE_DTYPE.search(str(dtype)) for dtype in dtypes):
        return None
    if is_dask(frame):
        rows = _dask_array(frame) if all(dtype.kind in "biuf" for dtype in dtypes) else None
        return rows if rows is None or rows.dtype != object else None
    with contextlib.suppress(ValueError, TypeError):
        return _matrix(frame.sparse.to_coo() if is_sparse_frame(frame) else frame, least_rows)
    return None


def _coded(X: Any, columns: Columns) -> Any:
    """Training rows for columns that were found earlier: their public matrix, or a frame like their table."""
    names = columns.feature_names
    if is_frame(X) and not is_dask(X) and columns.is_coded:
        return next(row_blocks(X, Inputs(columns, int(columns.starts[-1]) + columns.word_features, fills=True)))
    rows = _numbers(X)
    if names is not None and rows.ndim == 2 and (width := len(names) + columns.word_features) != rows.shape[1]:
        raise InvalidInput(f"columns describes {width} features, and X has {rows.shape[1]}")
    if is_dask(rows) and columns.texts:
        raise InvalidInput("columns with text go with their X from read_dataset; give Dask a data frame instead")
    if is_dask(rows) and columns.levels:
        rows = rows.rechunk({1: -1})
        return rows.map_blocks(columns.coded, chunks=(rows.chunks[0], (int(columns.starts[-1]),)), dtype=rows.dtype)
    return columns.coded(as_dense(rows) if columns.dates and not columns.texts else rows)


def _from_public(X: Matrix, columns: Columns) -> Matrix:
    width = len(columns.feature_names or []) + columns.word_features if columns.levels or columns.texts else X.shape[1]
    if X.shape[1] != width:
        raise InvalidInput(
            f"X has {X.shape[1]} features, and this model takes a data frame with its training columns, or {width} "
            "features with its categories one-hot, as read_dataset gives them with `like`"
        )
    return columns.coded(X)


def _matrix(X: Any, least_rows: int) -> Matrix:
    if isinstance(X, HeldRows):
        return X
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in (np.float32, np.float64):
        return X  # scikit-learn's check takes longer than a small prediction
    if sparse.issparse(X) and X.ndim == 2 and min(X.shape) and X.dtype.kind != "c":
        rows = from_scipy(X)
        wants_dense = suits_dense(*rows.shape, len(rows.values)) or np.isnan(rows.values).any()  # to fill the blanks
        return rows.dense() if wants_dense and fits_dense(*rows.shape, rows.itemsize) else rows
    if sparse.issparse(X):  # to be refused below, in scikit-learn's words
        X = X[:1].toarray() if X.ndim == 2 else X.toarray()
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise InvalidInput("X has masked values; fill them in or drop their rows")
    is_narrow = isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and X.itemsize <= 2
    dtype = np.float32 if is_narrow else (np.float64, np.float32)
    matrix: Array = check_array(X, dtype=dtype, ensure_all_finite=False, ensure_min_samples=least_rows, input_name="X")
    return matrix


def _labels(task: Task, y: Any) -> Array | None:
    if y is None:
        return None
    labels: Array = np.asarray(on_host(y))
    if labels.dtype.kind == "U" and isinstance(y, list | tuple) and (labels == "nan").any():
        labels = np.array(y, object)  # NumPy has made text of any NaN among the labels
    if task == "regression" and labels.dtype.kind in "OU":
        with contextlib.suppress(TypeError, ValueError):  # training names the fault
            labels = labels.astype(np.float64)
    return labels if labels.ndim == 1 else column_or_1d(labels, warn=True)


def _weights(weights: Any) -> Array | None:
    return None if weights is None else np.asarray(on_host(weights), dtype=np.float64)


def _dask_array(values: Any) -> Any:
    # Dask may join the partitions of some Parquet columns, and its `lengths=True` then miscounts them.
    array = values.to_dask_array().compute_chunk_sizes() if hasattr(values, "to_dask_array") else values
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array
