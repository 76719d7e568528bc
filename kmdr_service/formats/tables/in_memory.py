"""Lines rows that are already in memory up with a model's features."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.data.columns import Columns
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.tables.array_block import ArrayBlock
from kmdr_service.formats.tables.cells import listed
from kmdr_service.formats.tables.features import Features
from kmdr_service.formats.tables.roles import columns_by_name, has_own_names
from kmdr_service.formats.tables.table import numbered_name
from kmdr_service.model.inputs import Inputs


def rows_for_model(rows: Sequence[Sequence[Any]] | Sequence[Mapping[str, Any]], inputs: Inputs) -> Array:
    """Rows as lists in the order of the training columns, or as objects by name."""
    if len(rows) == 0:
        raise InvalidInput("There are no rows.")
    columns, n_features = inputs.columns, inputs.width_for(len(rows[0]) if isinstance(rows[0], list) else 0)
    width = len(columns.names) if columns.names else n_features
    orders: dict[tuple[str, ...], list[str]] = {}
    lists: list[Any] = []
    for number, row in enumerate(rows, 1):
        if isinstance(row, dict):
            keys = tuple(row)
            if keys not in orders:
                orders[keys] = _keys_in_order(keys, columns, number)
            lists.append([row[key] for key in orders[keys]])
        elif not isinstance(row, list | tuple | np.ndarray):
            raise InvalidInput(f"In row {number}: a row must be a list of values, or an object with one for each name.")
        elif len(row) == width or (len(row) == n_features == len(rows[0]) and not orders):
            lists.append(row)
        else:
            raise InvalidInput(f"In row {number}: there are {len(row)} values, and the model needs {width}.")
        if len(lists[-1]) != len(lists[0]):
            raise InvalidInput(f"In row {number}: there are {len(lists[-1])} values, and row 1 has {len(lists[0])}.")
    if not columns.categories:
        with suppress(ValueError, TypeError, OverflowError):  # a fault is then found, and named, cell by cell
            X = np.array(lists, np.float64)
            if X.ndim == 2 and np.isfinite(X).all():
                return X
    table = np.fromiter((cell for row in lists for cell in row), object).reshape(len(lists), -1)
    return _coded(table, columns, n_features)


def frame_for_model(frame: Any, inputs: Inputs) -> Array:
    """A pandas or Polars data frame, by name if both it and the model have names."""
    labels, columns, n_features = list(frame.columns), inputs.columns, inputs.n_features
    if has_own_names(columns) and any(isinstance(label, str) for label in labels):
        names = [str(label).strip() for label in labels]
        if names == columns.feature_names:
            return _coded(np.asarray(frame.to_numpy()), Columns(), n_features)
        frame = frame[[labels[column] for column in columns_by_name(names, columns.names or [])]]
    return _coded(np.asarray(frame.to_numpy()), columns, n_features)


def align_features(X: Array, source: Columns, inputs: Inputs) -> Array:
    """X as it was read with the `source` columns, lined up with a model."""
    target, n_features = inputs.columns, inputs.n_features
    if source.index_base is not None:
        return _shifted(X, source.index_base, inputs)
    if inputs.width_for(X.shape[1]) > n_features and not source.categories:
        return X
    if (source.names, source.categories) == (target.names, target.categories) or source.names is None:
        return X if X.shape[1] == n_features else _coded(X, target, n_features)
    table = _decoded(X, source) if source.categories else X
    if has_own_names(source) and has_own_names(target):
        table = table[:, columns_by_name(source.names, target.names or [])]
    return _coded(table, target, n_features)


def _keys_in_order(keys: tuple[str, ...], columns: Columns, number: int) -> list[str]:
    if columns.names is None:
        raise InvalidInput("The model was trained without column names. Give each row as a list of values.")
    try:
        return [keys[column] for column in columns_by_name(list(map(str, keys)), columns.names)]
    except InvalidInput as error:
        raise InvalidInput(f"In row {number}: {str(error)[0].lower()}{str(error)[1:]}") from None


def _coded(table: Array, columns: Columns, n_features: int) -> Array:
    """Takes the training columns in order, or the features with their categories already coded."""
    width = table.shape[1]
    if columns.names is not None and width == len(columns.names):
        features = Features(range(width), columns.names, columns.categories, "")
    elif width == n_features:
        features = Features(range(width), columns.feature_names or list(map(numbered_name, range(width))), {}, "")
    else:
        needed = f"{len(columns.names)}: {listed(columns.names)}" if columns.names else n_features
        raise InvalidInput(f"The data has {width} columns, and the model needs {needed}.")
    if len(table) == 0:
        return np.empty((0, n_features))
    pieces = [X for _, X in features.code(ArrayBlock(table))]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _decoded(X: Array, columns: Columns) -> Array:
    """The table that X was coded from."""
    table = np.empty((len(X), len(columns.names or [])), object)
    start = 0
    for column, name in enumerate(columns.names or []):
        values = columns.categories.get(name)
        if values is None:
            table[:, column] = X[:, start]
        else:
            table[:, column] = np.array(values, object)[X[:, start : start + len(values)].argmax(axis=1)]
        start += len(values or [name])
    return table


def _shifted(X: Array, base: int, inputs: Inputs) -> Array:
    """LIBSVM text leaves zeros out, so neither its base nor its width can be told from one file."""
    shift = 0 if inputs.columns.index_base is None else base - inputs.columns.index_base
    n_features = inputs.width_for(X.shape[1] + shift)
    if shift == 0 and X.shape[1] == n_features:
        return X
    used = np.flatnonzero(X.any(axis=0))
    outside = used[(used + shift < 0) | (used + shift >= n_features)]
    if len(outside):
        first = base - shift
        raise InvalidInput(
            f"The data uses the index {outside[0] + base}, "
            f"and the model's indices run from {first} to {first + n_features - 1}."
        )
    aligned = np.zeros((len(X), n_features), X.dtype)
    aligned[:, used + shift] = X[:, used]
    return aligned
