"""A table's feature columns as the coded matrix that `Columns` describes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from kmdr_service.arrays import Array, Matrix
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.data.columns import Columns
from kmdr_service.data.text import word_counts
from kmdr_service.formats.data_file import narrowed
from kmdr_service.formats.limits import rows_per_chunk
from kmdr_service.formats.tables.cells import listed, quoted
from kmdr_service.formats.tables.dates import date_order, parse_date
from kmdr_service.formats.tables.faults import ASK_DAY_FIRST, not_a_number, refusal
from kmdr_service.formats.tables.levels import CategoryIndex, LevelIndex
from kmdr_service.formats.tables.numbers import Blanks, parse_number
from kmdr_service.formats.tables.table import Block, cell_place, cell_text

UNREADABLE = math.inf  # no cell has this value, since infinity is refused
_ASK_MISSING = "To have it filled in, train with `missing` set to 'fill', and read without `strict`."


class Features:
    """Codes cells for `columns`, which must have names. Without `fills`, blanks and unseen values are refused."""

    def __init__(self, columns: Columns, fills: bool) -> None:
        self.columns, self.fills, self.names = columns, fills, columns.names or []
        self.starts, self.blanks, self._coerced = columns.starts, Blanks(columns.blank), set(columns.coerced)
        self.indexes = {name: LevelIndex(values) for name, values in columns.levels.items()}
        for name, values in columns.categories.items():
            # Release 0.1.0, which recorded no kinds, took 1,000 for the value 1.
            self.indexes[name] = CategoryIndex(values, merges_thousands=not columns.found)
        others = {*self.indexes, *columns.dates, *columns.texts}
        self._numeric = [at for at, name in enumerate(self.names) if name not in others]

    @property
    def width(self) -> int:
        return int(self.starts[-1]) + self.columns.word_features

    def number(self, name: str, decimal: str | None, text: str) -> float:
        """NaN for a blank, else the number or UNREADABLE."""
        if text in self.blanks or (value := parse_number(text, decimal)) in self.blanks.numbers:
            return math.nan
        return value if math.isfinite(value) else math.nan if name in self._coerced else UNREADABLE

    def date(self, name: str, day_first: bool | None, text: str) -> float:
        """NaN for a blank, else the days since 1970 or UNREADABLE."""
        if text in self.blanks:
            return math.nan
        days = parse_date(text, day_first)
        return UNREADABLE if math.isnan(days) and (name not in self._coerced or date_order(text)) else days

    def fault(self, name: str, text: str, value: float, decimal: str | None) -> str:
        """Why a cell that gave this value is refused."""
        if name in self.indexes:
            values = self.columns.levels.get(name) or self.columns.categories[name]
            return f"{quoted(text)} did not occur in training. The column's values are {listed(values)}. {_ASK_MISSING}"
        if math.isnan(value):
            return f"{not_a_number(text, decimal)} {_ASK_MISSING}"
        advice = "Correct the cell, or name the value in the option `blank`."
        if name not in self.columns.dates:
            return f"{not_a_number(text, decimal)} {advice}"
        return f"{quoted(text)} {ASK_DAY_FIRST}" if date_order(text) else f"{quoted(text)} is not a date. {advice}"

    def code(
        self, block: Block, places: Sequence[int], day_first: Mapping[str, bool | None]
    ) -> Iterator[tuple[slice, Matrix]]:
        """X for one slice of the rows after another, since one-hot coding can make a block very wide.

        `places` are the block's columns in the order of `names`; `day_first` has an entry for each date column.
        """
        values, is_clean = self._numbers(block, places)
        if len(self._numeric) < len(self.names):
            numbers, values = values, np.zeros((block.n_rows, len(self.names)), order="F")
            values[:, self._numeric] = numbers
            for position, (name, column) in enumerate(zip(self.names, places, strict=True)):
                if name in self.indexes:
                    values[:, position] = _each(self.indexes[name].code, *block.texts(column))
                elif name in day_first:
                    values[:, position] = self._dates(block, column, name, day_first[name])
        if not is_clean or len(self._numeric) < len(self.names):
            self._check(block, places, values)
        values = narrowed(values)
        step = rows_per_chunk(self.starts[-1]) if self.columns.categories else block.n_rows
        texts = [block.texts(places[self.names.index(name)]) for name in self.columns.texts]
        for first in range(0, block.n_rows, step):
            rows = slice(first, first + step)
            yield rows, self.spread(values[rows], [[own[code] for code in codes[rows]] for own, codes in texts])

    def spread(self, values: Array, texts: Sequence[Sequence[str]]) -> Matrix:
        """From one value for each name, and the cells of each text column, to the coded matrix."""
        X: Matrix = self._one_hot(values)
        for cells, width in zip(texts, self.columns.texts.values(), strict=True):
            X = SparseRows.of(X).beside(word_counts(cells, width))
        return X

    def _one_hot(self, values: Array) -> Array:
        if not self.columns.categories:
            return np.ascontiguousarray(values)
        X = np.zeros((len(values), self.starts[-1]), values.dtype)
        is_hot = np.array([name in self.columns.categories for name in self.names])
        X[:, self.starts[:-1][~is_hot]] = values[:, ~is_hot]
        codes = values[:, is_hot].astype(np.intp)
        X[np.nonzero(codes >= 0)[0], (self.starts[:-1][is_hot] + codes)[codes >= 0]] = 1
        return X

    def _numbers(self, block: Block, places: Sequence[int]) -> tuple[Array, bool]:
        """The columns of numbers, and whether all their cells are plain numbers."""
        if not self._numeric:
            return np.empty((block.n_rows, 0)), True
        values = block.numbers([places[position] for position in self._numeric])
        plain = np.isfinite(values)
        if plain.all() and not self.blanks.numbers:
            return values, True
        values = np.where(np.isin(values, self.blanks.numbers), np.nan, values.astype(np.float64))
        for at in np.flatnonzero(~plain.all(axis=0)):
            position, rows = self._numeric[at], np.flatnonzero(~plain[:, at])
            read = partial(self.number, self.names[position], block.decimal)
            values[rows, at] = _each(read, *block.texts(places[position], rows))
        return values, False

    def _dates(self, block: Block, column: int, name: str, day_first: bool | None) -> Array:
        days = None if self.columns.blank else block.days(column)
        return _each(partial(self.date, name, day_first), *block.texts(column)) if days is None else days

    def _check(self, block: Block, places: Sequence[int], values: Array) -> None:
        refused = np.isinf(values)
        if not self.fills:
            refused |= np.isnan(values) | ((values < 0) & [name in self.indexes for name in self.names])

        def describe(position: int) -> str:
            row, name = int(refused[:, position].argmax()), self.names[position]
            fault = self.fault(name, cell_text(block, row, places[position]), values[row, position], block.decimal)
            return f"{cell_place(block, row, name)}: {fault}"

        if faulty := np.flatnonzero(refused.any(axis=0)).tolist():
            raise refusal(map(describe, faulty), len(faulty))


def _each(read: Callable[[str], float], texts: list[str], codes: Array) -> Array:
    values: Array = np.fromiter(map(read, texts), np.float64, len(texts))[codes]
    return values
