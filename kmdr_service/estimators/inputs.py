"""From whatever a caller hands to an estimator to the rows that training and prediction take.

Float arrays pass through without a copy or a scan: the data set and the predictor check the values.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array, column_or_1d

from kmdr_service.arrays import Array
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.data.dataset import Dataset, MemoryDataset
from kmdr_service.errors import InvalidInput
from kmdr_service.model.inputs import Inputs
from kmdr_service.model.model import Task
from kmdr_service.runtime.memory import check_fits_memory

DENSE_BLOCK_BYTES = 64 << 20


def training_set(task: Task, X: Any, y: Any, weights: Any, client: Any, columns: Columns | None) -> Dataset:
    if columns is None:
        label = getattr(y, "name", None) if hasattr(y, "index") else None
        columns = Columns(names=_column_names(X), label=label if isinstance(label, str) else None)
    if _is_dask(X):
        from kmdr_service.cluster.dask_data import DaskDataset

        y = _dask_array(y) if _is_dask(y) else _labels(task, y)
        weights = _dask_array(weights) if _is_dask(weights) else _weights(weights)
        dataset: Dataset = DaskDataset(_dask_array(X), y, weights, client, columns)
    else:
        dataset = MemoryDataset(Chunk(_matrix(_on_host(X), least_rows=1), _labels(task, y), _weights(weights)), columns)
    names = columns.feature_names
    if names is not None and len(names) != dataset.n_features:
        raise InvalidInput(f"columns describes {len(names)} features, and X has {dataset.n_features}")
    return dataset


def row_blocks(X: Any, inputs: Inputs) -> Iterator[Array]:
    """The rows to predict, a block at a time where the whole need not fit in memory. CuPy rows stay on the GPU."""
    if _is_dask(X):
        blocks = X.partitions if hasattr(X, "columns") else X.rechunk(dict.fromkeys(range(1, X.ndim), -1)).blocks
        for block in blocks:
            yield from row_blocks(block.compute(), inputs)
    elif _is_cupy(X) and hasattr(X, "__cuda_array_interface__") and X.ndim == 2:
        yield X
    elif inputs.columns.names is not None and _column_names(X) not in (None, inputs.columns.feature_names):
        from kmdr_service.formats.frames import frame_for_model

        yield frame_for_model(_on_host(X), inputs)
    elif sparse.issparse(X := _on_host(X)) and X.ndim == 2 and min(X.shape):
        rows, step = X.tocsr(), max(1, DENSE_BLOCK_BYTES // (8 * X.shape[1]))
        for start in range(0, X.shape[0], step):
            yield _matrix(rows[start : start + step], least_rows=0)
    else:
        yield _matrix(X, least_rows=0)


def _matrix(X: Any, least_rows: int) -> Array:
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in (np.float32, np.float64):
        return X  # scikit-learn's check takes longer than a small prediction
    if sparse.issparse(X):
        dtype = np.result_type(X.dtype, np.float32)
        shape = " x ".join(f"{size:,}" for size in X.shape)
        check_fits_memory(
            int(np.prod(X.shape, dtype=float)) * dtype.itemsize, f"the sparse {shape} matrix, made dense,"
        )
        X = X.astype(dtype, copy=False).toarray(order="C")
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise InvalidInput("X has masked values; fill them in or drop their rows")
    is_narrow = isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and X.itemsize <= 2
    try:
        matrix: Array = check_array(
            X,
            dtype=np.float32 if is_narrow else (np.float64, np.float32),
            ensure_all_finite=False,
            ensure_min_samples=least_rows,
            input_name="X",
        )
    except (ValueError, TypeError):
        _refuse_text_columns(X)
        raise
    return matrix


def _refuse_text_columns(frame: Any) -> None:
    for name in _column_names(frame) or ():
        try:
            np.asarray(frame[name], dtype=np.float64)
        except (ValueError, TypeError):
            raise InvalidInput(
                f"column {name!r} holds values that are not numbers; drop it or one-hot code it "
                "(read_dataset does both, with `drop` and `categorical`)"
            ) from None


def _labels(task: Task, y: Any) -> Array | None:
    if y is None:
        return None
    labels: Array = np.asarray(_on_host(y))
    if task == "regression" and labels.dtype == object:
        with contextlib.suppress(TypeError, ValueError):  # training names the fault
            labels = labels.astype(np.float64)
    return labels if labels.ndim == 1 else column_or_1d(labels, warn=True)


def _weights(weights: Any) -> Array | None:
    return None if weights is None else np.asarray(_on_host(weights), dtype=np.float64)


def _column_names(X: Any) -> list[str] | None:
    names = list(getattr(X, "column_names" if _library(X) == "pyarrow" else "columns", ()))
    if not names or not all(isinstance(name, str) for name in names):
        return None
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InvalidInput(f"column {repeated!r} appears more than once; give each column its own name")
    return names


def _on_host(values: Any) -> Any:
    if _is_dask(values):
        values = values.compute()
    if _is_cupy(values):
        return values.get()
    return values.to_pandas() if _library(values) == "cudf" else values


def _dask_array(values: Any) -> Any:
    return values.to_dask_array(lengths=True) if hasattr(values, "to_dask_array") else values


def _is_dask(values: Any) -> bool:
    return _library(values) == "dask"


def _is_cupy(values: Any) -> bool:
    return _library(values) in ("cupy", "cupyx")


def _library(values: Any) -> str:
    """Tells array types apart without importing their packages."""
    return type(values).__module__.partition(".")[0]
