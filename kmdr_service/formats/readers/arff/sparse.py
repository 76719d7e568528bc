"""A wide sparse ARFF file of plain numbers and a label, read at the cost of its entries and not of its cells."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_matrix

from kmdr_service.backends.sparse.matrix import starts_of
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.data.matrix import NARROW, from_scipy
from kmdr_service.formats.data_file import DataFile, narrowed
from kmdr_service.formats.readers import Request
from kmdr_service.formats.readers.arff.header import read_header
from kmdr_service.formats.readers.arff.rows import as_column, batches, numbered_lines, sparse_words
from kmdr_service.formats.source import Source
from kmdr_service.formats.sparse_file import in_cheaper_form
from kmdr_service.formats.tables.arrow_block import ArrowBlock
from kmdr_service.formats.tables.labels import Labels, MissingLabel
from kmdr_service.formats.tables.roles import Roles, prediction_roles, training_roles
from kmdr_service.formats.tables.spelling import plain_numbers
from kmdr_service.formats.tables.table import Table
from kmdr_service.formats.text.text_cells import placing

_ROWS = 10_000  # at a time


class _NotPlain(Exception):
    """The file needs what only the reader of tables does."""


def open_sparse(table: Table, request: Request) -> DataFile | None:
    """None for any other file, and for one that is cheaper dense."""
    options, inputs, source = request.options, request.inputs, request.source
    if table.width <= NARROW or options.sparse is False or options.blank or options.skip_unlabelled or request.keeps:
        return None
    roles = prediction_roles(table, options, inputs) if inputs else training_roles(table, options)
    names = [table.name(column) for column in roles.features]
    label = None if roles.label is None else table.name(roles.label)
    columns = inputs.columns if inputs else Columns(names=names)
    is_plain = not (columns.is_coded or columns.categories or columns.ids or columns.blank)
    is_plain &= {*roles.given.values()} <= {"label", "drop"} and len({*names, label}) > len(names)
    if not is_plain or any(table.kinds[column] != "number" for column in roles.features):
        return None
    labels, n_rows, entries = None if label is None else Labels(0, label), 0, 0
    try:
        for chunk, block in _batches(source, roles):
            n_rows, entries = n_rows + len(chunk), entries + len(chunk.X.values)
            if labels:
                labels.survey(block)
        warnings = roles.warnings + (labels.settle(may_mix=True) if labels and n_rows else [])
    except (_NotPlain, MissingLabel):
        return None
    columns, chunks = columns.model_copy(update={"label": label}), partial(_chunks, source, roles, labels)
    file = DataFile("arff", columns, n_rows, len(names), warnings, chunks)
    file = in_cheaper_form(file, entries, options.sparse, source.size, source.max_bytes)
    return file if n_rows and file.is_sparse else None


def _chunks(source: Source, roles: Roles, labels: Labels | None) -> Iterator[Chunk]:
    return (replace(chunk, y=labels.read(block) if labels else None) for chunk, block in _batches(source, roles))


def _batches(source: Source, roles: Roles) -> Iterator[tuple[Chunk, ArrowBlock]]:
    """The features, and a block with the label as its one column."""
    lines = numbered_lines(source)
    attributes = read_header(lines)
    for batch in batches(lines, _ROWS):
        if not all(line.startswith("{") and line.count("}") == 1 for _, line in batch):
            raise _NotPlain
        numbers = [number for number, _ in batch]
        rows = [sparse_words(number, line, len(attributes)) for number, line in batch]
        label = []
        if roles.label is not None:
            label = [as_column(numbers, attributes[roles.label], [row.pop(roles.label, None) for row in rows])]
        values = plain_numbers(pa.array([word for row in rows for word in row.values()], pa.string()))
        indices = np.array([column for row in rows for column in row], np.int32)
        parts = (values, indices, starts_of(np.array(list(map(len, rows)))))
        X = from_scipy(csr_matrix(parts, (len(rows), len(attributes)))[:, roles.features])
        if not np.isfinite(X.values).all():
            raise _NotPlain
        yield Chunk(replace(X, values=narrowed(X.values))), ArrowBlock(label, placing(numbers, "line"))
