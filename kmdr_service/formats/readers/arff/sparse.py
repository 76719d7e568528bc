"""A wide sparse ARFF file of numbers, nominal values and a label, read at the cost of its entries, not of its cells."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_matrix

from kmdr_service.arrays import Array
from kmdr_service.backends.sparse.matrix import SparseRows, starts_of
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.data.matrix import NARROW, from_scipy
from kmdr_service.formats.data_file import DataFile, narrowed
from kmdr_service.formats.readers import Request
from kmdr_service.formats.readers.arff.header import Attribute, read_header
from kmdr_service.formats.readers.arff.rows import as_column, batches, numbered_lines, sparse_words
from kmdr_service.formats.source import Source
from kmdr_service.formats.sparse_file import in_cheaper_form
from kmdr_service.formats.tables.arrow_block import ArrowBlock
from kmdr_service.formats.tables.features import Features
from kmdr_service.formats.tables.labels import LABELS_IGNORED, Labels, MissingLabel
from kmdr_service.formats.tables.levels import category
from kmdr_service.formats.tables.roles import Roles, prediction_roles, training_roles
from kmdr_service.formats.tables.spelling import plain_numbers
from kmdr_service.formats.tables.table import Table
from kmdr_service.formats.text.text_cells import placing

_ROWS = 10_000  # at a time
_TRUTHS = {"true": "1", "false": "0"}


class _NotPlain(Exception):
    """The file needs what only the reader of tables does."""


@dataclass(frozen=True)
class _Batch:
    numbers: SparseRows  # with a column for each attribute, and no entry for a nominal feature or the label
    nominals: ArrowBlock
    label: ArrowBlock


def open_sparse(table: Table, request: Request) -> DataFile | None:
    """None for any other file, and for one that is cheaper dense."""
    options, inputs, source = request.options, request.inputs, request.source
    if table.width <= NARROW or options.sparse is False or options.blank or options.skip_unlabelled or request.keeps:
        return None
    roles = prediction_roles(table, options, inputs) if inputs else training_roles(table, options)
    names = [table.name(column) for column in roles.features]
    label = None if roles.label is None else table.name(roles.label)
    columns = inputs.columns if inputs else Columns(names=names)
    nominals = [column for column in roles.features if table.kinds[column] != "number"]
    is_plain = not (columns.is_coded or columns.ids or columns.blank) and {*nominals} <= {*table.categories}
    is_plain &= {*roles.given.values()} <= {"label", "drop"} and len({*names, label}) > len(names)
    if inputs:
        named = zip(roles.features, columns.names or names, strict=True)
        is_plain &= nominals == [column for column, name in named if name in columns.categories]
    if not is_plain:
        return None
    labels, n_rows, entries = None if label is None else Labels(0, label), 0, 0
    values = [set(map(category, table.categories[column])) for column in nominals]
    try:
        for batch in _batches(source, roles, nominals):
            n_rows, entries = n_rows + len(batch.numbers), entries + len(batch.numbers.values)
            for place, own in enumerate(values):
                own.update(map(category, batch.nominals.texts(place)[0]))
            if labels:
                labels.survey(batch.label)
        warnings = roles.warnings + (labels.settle(may_mix=True) if labels and n_rows else [])
    except _NotPlain:
        return None
    except MissingLabel:  # as in Weka's files to predict, whose class is ?
        if not inputs:
            raise
        labels, label, warnings = None, None, [*roles.warnings, LABELS_IGNORED]
    found = dict(zip(map(table.name, nominals), map(sorted, values), strict=True))
    columns = columns.model_copy(update={"label": label} | ({} if inputs else {"categories": found}))
    coded = columns.model_copy(update={"names": columns.names or names})
    chunks = partial(_chunks, source, roles, nominals, coded, bool(inputs and inputs.fills), labels)
    file = DataFile("arff", columns, n_rows, int(coded.starts[-1]), warnings, chunks)
    file = in_cheaper_form(file, entries + n_rows * len(nominals), options.sparse, source.size, source.max_bytes)
    return file if n_rows and file.is_sparse else None


def _chunks(
    source: Source, roles: Roles, nominals: list[int], columns: Columns, fills: bool, labels: Labels | None
) -> Iterator[Chunk]:
    is_nominal = np.isin(roles.features, nominals)
    names = [name for name in columns.names or [] if name in columns.categories]
    one_hot = Features(columns.model_copy(update={"names": names}), fills)
    numeric = np.array(roles.features)[~is_nominal]
    # The numbers come first and the one-hot features after them, until this puts each in its place.
    order = np.argsort(np.argsort(is_nominal.repeat(np.diff(columns.starts)), kind="stable"))
    for batch in _batches(source, roles, nominals):
        X = from_scipy(batch.numbers.to_scipy()[:, numeric]) if len(numeric) else batch.numbers.between(0, 0)
        if nominals:
            pieces = one_hot.code(batch.nominals, range(len(nominals)), {})
            X = from_scipy(X.beside(SparseRows.join([SparseRows.of(it) for _, it in pieces])).to_scipy()[:, order])
        yield Chunk(replace(X, values=narrowed(X.values)), labels.read(batch.label) if labels else None)


def _batches(source: Source, roles: Roles, nominals: list[int]) -> Iterator[_Batch]:
    lines = numbered_lines(source)
    attributes = read_header(lines)
    is_used, is_flag = np.isin(np.arange(len(attributes)), roles.features), np.array([it.is_flag for it in attributes])
    for batch in batches(lines, _ROWS):
        if not all(line.startswith("{") and line.count("}") == 1 for _, line in batch):
            raise _NotPlain
        numbers = [number for number, _ in batch]
        rows = [sparse_words(number, line, len(attributes)) for number, line in batch]
        taken = partial(_taken_out, rows, numbers, attributes)
        cells, label = taken(nominals), taken([] if roles.label is None else [roles.label])
        yield _Batch(_numbers(rows, is_used, is_flag), cells, label)


def _taken_out(
    rows: list[dict[int, str]], numbers: list[int], attributes: list[Attribute], columns: list[int]
) -> ArrowBlock:
    cells = [as_column(numbers, attributes[column], [row.pop(column, None) for row in rows]) for column in columns]
    return ArrowBlock(cells, placing(numbers, "line"))


def _numbers(rows: list[dict[int, str]], is_used: Array, is_flag: Array) -> SparseRows:
    words = [_TRUTHS.get(word.lower(), word) for row in rows for word in row.values()]
    indices = np.array([column for row in rows for column in row], np.int32)
    values = np.where(is_used[indices], plain_numbers(pa.array(words, pa.string())), 0)
    if not np.isfinite(values).all() or not np.isin(values[is_flag[indices]], (0, 1)).all():
        raise _NotPlain
    starts = starts_of(np.array(list(map(len, rows))))
    return from_scipy(csr_matrix((values, indices, starts), (len(rows), len(is_used))))
