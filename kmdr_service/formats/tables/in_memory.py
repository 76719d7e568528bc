"""Lines JSON rows up with a model's features, cell by cell: for a few rows that is quicker than by columns."""

import math
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Matrix
from kmdr_service.data.columns import Columns
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.tables.cells import as_prose, as_text
from kmdr_service.formats.tables.faults import refusal
from kmdr_service.formats.tables.features import UNREADABLE, Features
from kmdr_service.formats.tables.numbers import parse_number
from kmdr_service.formats.tables.profile import DateOrder
from kmdr_service.formats.tables.roles import columns_by_name
from kmdr_service.formats.tables.sparse_json import is_sparse_row, read_sparse_rows
from kmdr_service.formats.tables.table import column_title, numbered_name
from kmdr_service.model.inputs import Inputs

_ROW_TYPES = (dict, list, tuple, np.ndarray)
_MOST_DAYS = 1e6  # a larger number in a date column is a date like 20210314


def rows_for_model(rows: Sequence[Any], inputs: Inputs) -> Matrix:
    """The coded matrix for rows that are objects by name, or lists in the order of the training columns.

    A list of nothing but numbers may also be a row of the public matrix. Rows may all be indices and values.
    For a model of one text column, a row may be just its text.
    """
    if len(rows) == 0:
        raise InvalidInput("There are no rows.")
    columns = inputs.columns
    if is_sparse_row(rows[0]):
        return read_sparse_rows(rows, inputs)
    if isinstance(rows, str):
        raise InvalidInput("The rows must be a list, even if there is just one.")
    if list(columns.texts) == columns.names:
        rows = [[row] if len(columns.texts) == 1 and not isinstance(row, _ROW_TYPES) else row for row in rows]
    if columns.names is None:
        width = inputs.width_for(len(rows[0]) if isinstance(rows[0], list) else 0)
        lists = _as_lists(rows, None, width, width)
    else:
        coder = _coder_of(columns)
        lists = _as_lists(rows, coder, len(columns.names), coder.public_width)
    is_public = columns.names is None or len(lists[0]) != len(columns.names)
    if is_public or not (columns.categories or columns.is_coded or columns.decimal == ","):
        with suppress(ValueError, TypeError, OverflowError):  # a fault is then found, and named, cell by cell
            X = np.array(lists, np.float64)
            if X.ndim == 2 and np.isfinite(X).all() and not columns.blank:
                return columns.coded(X)
    if is_public:
        names = columns.feature_names or list(map(numbered_name, range(len(lists[0]))))
        plain = Columns(names=names, blank=columns.blank, decimal=columns.decimal, coerced=columns.coerced)
        return columns.coded(_Coder(plain).code(lists, inputs.fills))
    return coder.code(lists, inputs.fills)


class _Coder:
    def __init__(self, columns: Columns) -> None:
        self._features = features = Features(columns, fills=True)
        self.public_width = len(features.names if columns.texts else columns.feature_names or [])
        self.keys_in_order = lru_cache(maxsize=16)(partial(_keys_in_order, features.names))
        self._readers = [self._reader(name) for name in features.names]
        self._dates = [(position, name) for position, name in enumerate(features.names) if name in columns.dates]
        self._is_coded = np.array([name in features.indexes for name in features.names])

    def code(self, rows: list[Any], fills: bool) -> Matrix:
        features, readers = self._features, list(self._readers)
        for position, name in self._dates:
            order = DateOrder()
            for text in {as_text(row[position]) for row in rows} if len(rows) > 1 else ():
                order.add(text, 0)
            readers[position] = partial(self._date, name, order.day_first(features.columns.dates[name]))
        values = np.array([[read(cell) for read, cell in zip(readers, row, strict=True)] for row in rows], np.float64)
        refused = np.isinf(values) if fills else ~np.isfinite(values) | ((values < 0) & self._is_coded)
        if refused.any():
            faulty = np.flatnonzero(refused.any(axis=0))
            raise refusal((self._fault(rows, values, refused[:, at].argmax(), at) for at in faulty), len(faulty))
        places = map(features.names.index, features.columns.texts)
        return features.spread(values, [[as_prose(row[place]) for row in rows] for place in places])

    def _fault(self, rows: list[Any], values: Array, row: Any, position: Any) -> str:
        features, cell, value = self._features, rows[row][position], values[row, position]
        name, place = features.names[position], f"In row {row + 1}, {column_title(features.names[position])}"
        if isinstance(cell, list | dict):
            return f"{place}: a cell must be a number, text or null."
        return f"{place}: {features.fault(name, as_text(cell), value, features.columns.decimal)}"

    def _reader(self, name: str) -> Callable[[Any], float]:
        if name in self._features.columns.texts:
            return lambda cell: UNREADABLE if isinstance(cell, list | dict) else 0.0
        index = self._features.indexes.get(name)
        if index is None:
            return partial(self._number, name)
        return lambda cell: UNREADABLE if isinstance(cell, list | dict) else index.code(as_text(cell))

    def _number(self, name: str, cell: Any) -> float:
        features = self._features
        if type(cell) in (int, float) and abs(cell) < 1e308:
            return math.nan if cell in features.blanks.numbers else cell
        text = as_text(cell)
        decimal: str | None = features.columns.decimal if isinstance(cell, str) else None
        if math.isnan(parse_number(text, decimal)):
            # A cell that only one decimal mark fits needs no other evidence.
            marks = [mark for mark in ".," if not math.isnan(parse_number(text, mark))]
            decimal = marks[0] if len(marks) == 1 or (marks and "," not in text) else decimal
        return features.number(name, decimal, text)

    def _date(self, name: str, day_first: bool | None, cell: Any) -> float:
        if isinstance(cell, int | float) and abs(cell) < _MOST_DAYS:  # as the public matrix holds it
            return math.nan if cell in self._features.blanks.numbers else cell
        return self._features.date(name, day_first, as_text(cell).removesuffix(".0"))


_CODERS: dict[int, _Coder] = {}  # by the identity of a model's columns, for as long as they live


def _coder_of(columns: Columns) -> _Coder:
    if id(columns) not in _CODERS:
        _CODERS[id(columns)] = _Coder(columns.model_copy())
        weakref.finalize(columns, _CODERS.pop, id(columns), None)
    return _CODERS[id(columns)]


def _as_lists(rows: Sequence[Any], coder: _Coder | None, width: int, public_width: int) -> list[Any]:
    lists: list[Any] = []
    for number, row in enumerate(rows, 1):
        if isinstance(row, dict):
            if coder is None:
                raise InvalidInput("The model was trained without column names. Give each row as a list of values.")
            try:
                lists.append([row[key] for key in coder.keys_in_order(tuple(row))])
            except InvalidInput as error:
                raise InvalidInput(f"In row {number}: {str(error)[0].lower()}{str(error)[1:]}") from None
        elif not isinstance(row, list | tuple | np.ndarray):
            raise InvalidInput(f"In row {number}: a row must be a list of values, or an object with one for each name.")
        elif len(row) == width or (len(row) == public_width and (not lists or len(lists[0]) == public_width)):
            lists.append(row)
        else:
            raise InvalidInput(f"In row {number}: there are {len(row)} values, and the model needs {width}.")
        if len(lists[-1]) != len(lists[0]):
            raise InvalidInput(f"In row {number}: there are {len(lists[-1])} values, and row 1 has {len(lists[0])}.")
    return lists


def _keys_in_order(names: list[str], keys: tuple[Any, ...]) -> list[Any]:
    return [keys[column] for column in columns_by_name(list(map(str, keys)), names)]
