"""A whole data file in memory."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats, Matrix
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.data.matrix import fits_dense
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.data_file import DataFile
from kmdr_service.formats.limits import rows_per_chunk
from kmdr_service.formats.models.files import read_model
from kmdr_service.formats.opening import open_data, open_for_model
from kmdr_service.formats.options import parse_options
from kmdr_service.formats.sparse_file import dense_chunks
from kmdr_service.model.inputs import Inputs
from kmdr_service.runtime.memory import check_fits_memory


@dataclass(frozen=True)
class LoadedData:
    """X has a column for each of `feature_names`, with NaN for a blank; `ids` has the identifier columns as text.

    X is a NumPy array, or SciPy's CSR matrix: see the option `sparse`. The counts of a text's words come last.
    `groups` and `order` have a number for each row, if the options `group` and `order` name a column.
    """

    X: Matrix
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
        return _load(open_data(path, given), given.sparse)
    if isinstance(like, LoadedData):
        width = like.columns.coded(np.empty((0, like.X.shape[1]))).shape[1]
        return _load(
            open_for_model(path, Inputs(like.columns, width, fills=not like.columns.strict), given), given.sparse
        )
    if not isinstance(like, str | os.PathLike):
        raise InvalidInput("`like` must be a result of read_dataset, or the path of a model file.")
    return _load(open_for_model(path, Inputs.of(read_model(like)), given), given.sparse)


def _load(file: DataFile, wants_sparse: bool | None) -> LoadedData:
    if wants_sparse is False and file.columns.texts:
        raise InvalidInput("The words of a text column are always sparse. Leave out `sparse`, or `drop` the column.")
    if wants_sparse is None and file.is_sparse:
        itemsize = max(chunk.X.itemsize for chunk in file.chunks()) if file.may_be_dense else 0
        wants_sparse = not (file.may_be_dense and fits_dense(file.n_rows, file.n_features, itemsize))
    X, rest = _sparse_rows(file) if wants_sparse else _dense_rows(file)
    if sum(map(len, rest)) != file.n_rows:
        raise InvalidInput("The file changed while it was being read.")
    whole = Chunk.join(rest)
    y, weights = (None if part is None else np.array(part) for part in (whole.y, whole.weights))
    ids = {name: cells for name, cells in (whole.ids or {}).items() if name not in file.columns.texts}
    return LoadedData(X, y, weights, file.columns, file.warnings, ids, whole.groups, whole.order)


def _sparse_rows(file: DataFile) -> tuple[Matrix, list[Chunk]]:
    """X, and the chunks without it."""
    parts, rest, n_bytes = [], [], 0
    for chunk in file.chunks():
        step = rows_per_chunk(len(file.columns.feature_names or [])) if file.columns.levels else len(chunk) + 1
        for first in range(0, len(chunk), step):
            parts.append(SparseRows.of(file.columns.one_hot(chunk.X[first : first + step])))
            check_fits_memory(n_bytes := n_bytes + parts[-1].nbytes, "The data")
        rest.append(replace(chunk, X=np.empty((len(chunk), 0))))
    return SparseRows.join(parts).to_scipy(), rest


def _dense_rows(file: DataFile) -> tuple[Array, list[Chunk]]:
    X = file.columns.one_hot(np.empty((0, file.n_features), np.float32))
    rest, filled, step = [], 0, rows_per_chunk(X.shape[1])
    for chunk in dense_chunks(file) if file.is_sparse else file.chunks():
        rest.append(replace(chunk, X=np.empty((len(chunk), 0))))
        if filled == 0 or chunk.X.itemsize > X.itemsize:
            check_fits_memory(file.n_rows * X.shape[1] * chunk.X.itemsize, "The data")
            X = _with_room(X[:filled], file.n_rows, chunk.X.dtype)
        start, filled = filled, filled + len(chunk.X)
        if filled > file.n_rows:
            break
        for first in range(0, len(chunk), step):
            X[start:filled][first : first + step] = file.columns.one_hot(chunk.X[first : first + step])
    return X, rest


def _with_room(rows: Array, n_rows: int, dtype: np.dtype[Any]) -> Array:
    X = np.empty((n_rows, rows.shape[1]), dtype)
    X[: len(rows)] = rows
    return X
