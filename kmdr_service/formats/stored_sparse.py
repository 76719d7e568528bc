"""The sparse rows of a stored chunk, and their statistics. `chunk_store` lists the files."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.data.array_file import ArrayFile
from kmdr_service.data.moments import SparseMoments


class StoredSparseMoments(SparseMoments):
    """Read at each use, so that they are neither held nor sent to workers."""

    _path: Path

    def __init__(self, count: int, width: int, path: Path) -> None:
        vars(self).update(count=count, _width=width, _path=path)

    @property
    def listing(self) -> Floats:  # type: ignore[override]
        return np.array(ArrayFile(self._path)[:].T)


def mapped_rows(file: Callable[[str], ArrayFile], width: int, rows: slice | Array) -> SparseRows:
    """All the rows of a chunk, of which only `rows` have been verified and may be read."""
    starts, columns, values = map(file, ("starts", "columns", "X"))
    if isinstance(rows, slice):
        first, stop, _ = rows.indices(len(starts.unverified) - 1)
        rows, ends = np.array([first]), np.array([max(first, stop)])
        starts.verify(slice(first, stop + 1))
    else:
        ends = rows + 1
    firsts, stops = starts[rows], starts[ends]
    columns.verify_spans(firsts, stops)
    values.verify_spans(firsts, stops)
    return SparseRows(starts.unverified, columns.unverified, values.unverified, width)
