"""What the readers of sparse formats share: the choice between dense and sparse chunks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kmdr_service.data.chunks import Chunk
from kmdr_service.data.matrix import check_sparse_width, suits_dense
from kmdr_service.errors import LimitExceeded
from kmdr_service.formats.data_file import DataFile
from kmdr_service.formats.limits import check_dense, rows_per_chunk


def in_cheaper_form(file: DataFile, entries: int, wants_sparse: bool | None, stored: int, max_bytes: int) -> DataFile:
    """`file` gives chunks of sparse rows, from so many `stored` bytes. `wants_sparse` is the option `sparse`."""
    check_sparse_width(file.n_features)
    try:
        check_dense(file.n_rows, file.n_features, stored, max_bytes)
    except LimitExceeded:
        if wants_sparse is False:
            raise
        return replace(file, is_sparse=True, may_be_dense=False)
    if wants_sparse or (wants_sparse is None and not suits_dense(file.n_rows, file.n_features, entries)):
        return replace(file, is_sparse=True)
    return replace(file, chunks=partial(dense_chunks, file))


def dense_chunks(file: DataFile) -> Iterator[Chunk]:
    step = rows_per_chunk(file.n_features)
    for chunk in file.chunks():
        for first in range(0, len(chunk), step):
            rows = chunk[first : first + step]
            yield replace(rows, X=rows.X.dense())
