"""A whole data file in memory."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.data_file import DataFile
from kmdr_service.formats.limits import rows_per_chunk
from kmdr_service.formats.models.files import read_model
from kmdr_service.formats.opening import open_data, open_for_model
from kmdr_service.formats.options import parse_options
from kmdr_service.model.inputs import Inputs
from kmdr_service.runtime.memory import check_fits_memory


@dataclass(frozen=True)
class LoadedData:
    """X has a column for each of `feature_names`, with NaN for a blank; `ids` has the identifier columns as text.

    `groups` and `order` have a number for each row, if the options `group` and `order` name a column.
    """

    X: Array
    y: Array | None
    weights: Floats | None
    columns: Columns
    warnings: list[str]
    ids: dict[str, Array] = field(default_factory=dict)
    groups: Array | None = None
    order: Floats | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({"ids": {}} | state)  # a pickle of release 0.1.0 has none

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
        width = like.columns.coded(like.X[:0]).shape[1]
        return _load(open_for_model(path, Inputs(like.columns, width, fills=not like.columns.strict), given))
    if not isinstance(like, str | os.PathLike):
        raise InvalidInput("`like` must be a result of read_dataset, or the path of a model file.")
    return _load(open_for_model(path, Inputs.of(read_model(like)), given))


def _load(file: DataFile) -> LoadedData:
    X = file.columns.one_hot(np.empty((0, file.n_features), np.float32))
    rest, filled, step = [], 0, rows_per_chunk(X.shape[1])
    for chunk in file.chunks():
        if filled == 0 or chunk.X.itemsize > X.itemsize:
            check_fits_memory(file.n_rows * X.shape[1] * chunk.X.itemsize, "The data")
            X = _with_room(X[:filled], file.n_rows, chunk.X.dtype)
        start, filled = filled, filled + len(chunk.X)
        if filled > file.n_rows:
            break
        for first in range(0, len(chunk), step):
            X[start:filled][first : first + step] = file.columns.one_hot(chunk.X[first : first + step])
        rest.append(replace(chunk, X=np.empty((len(chunk), 0))))
    if filled != file.n_rows:
        raise InvalidInput("The file changed while it was being read.")
    whole = Chunk.join(rest)
    y, weights = (None if part is None else np.array(part) for part in (whole.y, whole.weights))
    return LoadedData(X, y, weights, file.columns, file.warnings, whole.ids or {}, whole.groups, whole.order)


def _with_room(rows: Array, n_rows: int, dtype: np.dtype[Any]) -> Array:
    X = np.empty((n_rows, rows.shape[1]), dtype)
    X[: len(rows)] = rows
    return X
