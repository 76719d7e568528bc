"""A matrix that SciPy's `save_npz` wrote, with labels if an array y was added."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from scipy import sparse

from kmdr_service.arrays import Array
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.data.chunks import Chunk, check_values
from kmdr_service.data.columns import Columns
from kmdr_service.data.matrix import check_compressed, check_sparse_width, from_scipy
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.data_file import DataFile, narrowed
from kmdr_service.formats.limits import CHUNK_CELLS, check_unpacked
from kmdr_service.formats.readers import Request
from kmdr_service.formats.sparse_file import in_cheaper_form
from kmdr_service.formats.tables.array_block import ArrayBlock
from kmdr_service.formats.tables.cells import listed
from kmdr_service.formats.tables.labels import Labels

_INDEX_KEYS = {"csr": ("indices", "indptr"), "csc": ("indices", "indptr"), "coo": ("row", "col")}


def open_scipy(arrays: Mapping[str, Array], request: Request) -> DataFile:
    options, inputs, source = request.options, request.inputs, request.source
    if inputs is None and options.named_columns:
        raise InvalidInput("The file is a sparse matrix, whose columns no option can name. Its labels are the array y.")
    X, y = _matrix(arrays, request), None if options.no_label else arrays.get("y")
    check_values(X, "The matrix")
    if inputs and (inputs.columns.is_coded or X.width != inputs.width_for(X.width)):
        needs = "a table with its columns" if inputs.columns.is_coded else f"{inputs.n_features:,}"
        raise InvalidInput(f"The sparse matrix has {X.width:,} columns, and the model needs {needs}.")
    warnings = []
    if y is not None:
        if y.shape not in ((len(X),), (len(X), 1)):
            raise InvalidInput(f"The matrix has {len(X)} rows, and y has the shape {y.shape}: give one label a row.")
        labels, block = Labels(0, "y"), ArrayBlock(np.empty((len(X), 0)), y.ravel(), 0)
        labels.survey(block)
        warnings, y = labels.settle(may_mix=True), labels.read(block)
    whole, step = Chunk(replace(X, values=narrowed(X.values)), y), CHUNK_CELLS * len(X) // (len(X.values) + len(X)) + 1

    def chunks() -> Iterator[Chunk]:
        return (whole[first : first + step] for first in range(0, len(X), step))

    columns = (inputs.columns if inputs else Columns()).model_copy(update={"label": None if y is None else "y"})
    file = DataFile("npz", columns, len(X), X.width, warnings, chunks)
    return in_cheaper_form(file, len(X.values), options.sparse, X.nbytes, source.max_bytes)


def _matrix(arrays: Mapping[str, Array], request: Request) -> SparseRows:
    name = arrays["format"].ravel()[:1].tolist()
    format = name[0].decode(errors="replace") if name and isinstance(name[0], bytes) else "".join(map(str, name))
    if format not in _INDEX_KEYS:
        raise InvalidInput(f"The sparse matrix has the format {format[:20]!r}. Save it after `tocsr()`.")
    keys = {"format", "shape", "data", *_INDEX_KEYS[format]}
    if set(arrays) - {"y", "_is_array"} != keys:
        raise InvalidInput(f"A sparse .npz file holds {listed(sorted(keys))} and y. This one holds {listed(arrays)}.")
    first, second, shape, values = (arrays[key] for key in (*_INDEX_KEYS[format], "shape", "data"))
    if any(part.dtype.kind not in "iu" or part.ndim != 1 for part in (first, second, shape)) or values.ndim != 1:
        raise InvalidInput("The sparse matrix is damaged: its indices and its shape are not lists of whole numbers.")
    if len(shape) != 2 or shape.min() < 1 or values.dtype.kind not in "biuf":
        raise InvalidInput("The sparse matrix must have rows and columns, and hold real numbers.")
    n_rows, width = shape.tolist()
    check_sparse_width(width)
    check_unpacked(8 * n_rows, request.source.size, request.source.max_bytes)  # empty rows take no room in the file
    values = values.astype(np.float32 if np.can_cast(values.dtype, np.float32) else np.float64, copy=False)
    if format == "coo":
        for indices, size in ((first, n_rows), (second, width)):
            check_compressed(np.array([0, len(values)]), indices, len(values), (1, size), "The sparse matrix")
        return from_scipy(sparse.coo_matrix((values, (first, second)), (n_rows, width)))
    lines = (n_rows, width) if format == "csr" else (width, n_rows)
    check_compressed(second, first, len(values), lines, "The sparse matrix")
    matrix = sparse.csr_matrix((values, first, second), lines)
    return from_scipy(matrix if format == "csr" else matrix.T)
