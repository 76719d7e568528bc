"""From any table to chunks of features, labels and weights."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.formats.data_file import DataFile
from kmdr_service.formats.limits import MAX_CATEGORIES, check_dense
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.formats.tables.cells import BadCell, category, loose, quoted
from kmdr_service.formats.tables.features import PREDICTION_ADVICE, TRAINING_ADVICE, Features, not_a_number
from kmdr_service.formats.tables.labels import Labels, MissingLabel
from kmdr_service.formats.tables.roles import Roles, prediction_roles, training_roles
from kmdr_service.formats.tables.table import Block, Table, cell_place, cell_text
from kmdr_service.model.inputs import Inputs

_ROW_NUMBER_NAMES = {"id", "index", "idx", "row", "row id", "rowid", "row number", "no", "no.", "nr", "#"}


def open_for_training(table: Table, options: ColumnOptions, max_bytes: int) -> DataFile:
    roles = training_roles(table, options)
    names = [table.name(column) for column in roles.features]
    _check_distinct(table, roles)
    values: dict[int, set[str]] = {column: set() for column in roles.categorical}
    features = Features(roles.features, names, {table.name(column): [] for column in values}, TRAINING_ADVICE)
    labels = _labels(table, roles)
    warnings = table.warnings + roles.warnings
    n_rows = 0
    for block in table.blocks():
        if n_rows == 0:  # a column of text is refused before a long file is read to its end
            warnings += _row_number_warnings(features, block)
        n_rows += block.n_rows
        if labels:
            labels.survey(block)
        for column, seen in values.items():
            _collect_categories(block, column, table.name(column), seen)
    if labels:
        warnings += labels.settle(may_mix=True)
    categories = {table.name(column): sorted(seen) for column, seen in values.items()}
    features = Features(roles.features, names, categories, TRAINING_ADVICE)
    # Without a header, numbered names record where the features stood, unless that goes without saying.
    in_place = roles.features == list(range(table.width - (roles.label is not None))) and not categories
    columns = Columns(
        names=None if table.names is None and in_place else names,
        categories=categories,
        label=None if roles.label is None else table.name(roles.label),
    )
    _check_size(table, n_rows, features, max_bytes)
    chunks = partial(_chunks, table, features, labels, roles.weight)
    return DataFile(table.format, columns, n_rows, features.width, warnings, chunks)


def open_for_prediction(table: Table, options: ColumnOptions, max_bytes: int, inputs: Inputs) -> DataFile:
    roles = prediction_roles(table, options, inputs)
    names = inputs.columns.names or [table.name(column) for column in roles.features]
    features = Features(roles.features, names, inputs.columns.categories, PREDICTION_ADVICE)
    labels = _labels(table, roles)
    warnings = table.warnings + roles.warnings
    n_rows = 0
    for block in table.blocks():
        n_rows += block.n_rows
        if labels:
            labels.survey(block)
    try:
        warnings += labels.settle(may_mix=True) if labels else []
    except MissingLabel:
        labels = None
        warnings.append("Some labels are missing, so all of them are ignored.")
    label = table.name(roles.label) if labels and roles.label is not None else None
    _check_size(table, n_rows, features, max_bytes)
    columns = inputs.columns.model_copy(update={"label": label})
    return DataFile(table.format, columns, n_rows, features.width, warnings, partial(_chunks, table, features, labels))


def _labels(table: Table, roles: Roles) -> Labels | None:
    return None if roles.label is None else Labels(roles.label, table.name(roles.label))


def _chunks(table: Table, features: Features, labels: Labels | None, weight: int | None = None) -> Iterator[Chunk]:
    for block in table.blocks():
        y = labels.read(block) if labels else None
        weights = None if weight is None else _weights(block, weight, table.name(weight))
        for rows, X in features.code(block):
            yield Chunk(X, None if y is None else y[rows], None if weights is None else weights[rows])


def _weights(block: Block, column: int, name: str) -> Floats:
    try:
        weights = block.numbers([column])[:, 0].astype(np.float64)
    except BadCell as bad:
        raise not_a_number(block, bad, name, "Every row needs a weight.") from None
    if weights.min() < 0:
        row = int((weights < 0).argmax())
        raise InvalidInput(
            f"{cell_place(block, row, name)}: the weight {quoted(cell_text(block, row, column))} is negative."
        )
    return weights


def _collect_categories(block: Block, column: int, name: str, seen: set[str]) -> None:
    seen.update(map(category, block.texts(column)[0]))
    if len(seen) > MAX_CATEGORIES:
        raise LimitExceeded(
            f"The categorical column {quoted(name)} has more values than the limit of {MAX_CATEGORIES:,}. "
            "If it identifies rows, put it in the option `drop`."
        )


def _check_distinct(table: Table, roles: Roles) -> None:
    """A model finds its columns by name."""
    if table.names is None:
        return
    first: dict[str, int] = {}
    for column in roles.features + ([] if roles.label is None else [roles.label]):
        name = table.name(column)
        if first.setdefault(name, column) != column:
            raise InvalidInput(
                f"Columns {first[name] + 1} and {column + 1} are both named {quoted(name)}. "
                "Rename one, or give its number in the option `drop`."
            )


def _check_size(table: Table, n_rows: int, features: Features, max_bytes: int) -> None:
    if n_rows == 0:
        raise InvalidInput("The file has no rows of data.")
    check_dense(n_rows, features.width, table.stored_bytes, max_bytes)


def _row_number_warnings(features: Features, block: Block) -> list[str]:
    numbers = features.numbers(block)[:1000]
    if len(numbers) < 3:
        return []
    with np.errstate(over="ignore"):
        counts_up = (np.diff(numbers, axis=0) == 1).all(axis=0)
    names = [name for name in features.names if name not in features.categories]
    whole = (numbers == np.rint(numbers)).all(axis=0)
    suspects = [
        names[position]
        for position in np.flatnonzero(whole)
        if (counts_up[position] and len(numbers) >= 5)
        or (loose(names[position]) in _ROW_NUMBER_NAMES and len(np.unique(numbers[:, position])) == len(numbers))
    ]
    return [
        f"The column {quoted(name)} looks like a row number, and is used as a feature. The option `drop` leaves it out."
        for name in suspects[:3]
    ]
