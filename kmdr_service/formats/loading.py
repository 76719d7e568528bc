"""A whole data file in memory."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.data.columns import Columns
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.data_file import DataFile
from kmdr_service.formats.models.files import read_model
from kmdr_service.formats.opening import open_data, open_for_model
from kmdr_service.formats.options import parse_options
from kmdr_service.model.inputs import Inputs
from kmdr_service.runtime.memory import check_fits_memory


@dataclass(frozen=True)
class LoadedData:
    X: Array
    y: Array | None
    weights: Floats | None
    columns: Columns
    warnings: list[str]

    @property
    def feature_names(self) -> list[str] | None:
        return self.columns.feature_names


def read_dataset(
    path: str | os.PathLike[str], *, like: LoadedData | str | os.PathLike[str] | None = None, **options: Any
) -> LoadedData:
    """Reads a data file. The options are those of docs/data-files.md, such as `label` and `drop`.

    For test data, `like` is the training data or the path of a model file: the features are lined up with it.
    """
    given = parse_options(options)
    if like is None:
        return _load(open_data(path, given))
    if isinstance(like, LoadedData):
        return _load(open_for_model(path, Inputs(like.columns, like.X.shape[1]), given))
    if not isinstance(like, str | os.PathLike):
        raise InvalidInput("`like` must be a result of read_dataset, or the path of a model file.")
    return _load(open_for_model(path, Inputs.of(read_model(like)), given))


def _load(file: DataFile) -> LoadedData:
    X = np.empty((0, file.n_features), np.float32)
    labels, weights, filled = [], [], 0
    for chunk in file.chunks():
        if filled == 0 or chunk.X.itemsize > X.itemsize:
            check_fits_memory(file.n_rows * file.n_features * chunk.X.itemsize, "The data")
            X = _with_room(X[:filled], file.n_rows, chunk.X.dtype)
        start, filled = filled, filled + len(chunk.X)
        if filled > file.n_rows:
            break
        X[start:filled] = chunk.X
        labels += [] if chunk.y is None else [chunk.y]
        weights += [] if chunk.weights is None else [chunk.weights]
    if filled != file.n_rows:
        raise InvalidInput("The file changed while it was being read.")
    y = np.concatenate(labels) if labels else None
    return LoadedData(X, y, np.concatenate(weights) if weights else None, file.columns, file.warnings)


def _with_room(rows: Array, n_rows: int, dtype: np.dtype[Any]) -> Array:
    X = np.empty((n_rows, rows.shape[1]), dtype)
    X[: len(rows)] = rows
    return X
