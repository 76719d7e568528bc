"""A table's feature columns as a matrix of numbers, with categorical columns coded one-hot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.data_file import narrowed
from kmdr_service.formats.limits import rows_per_chunk
from kmdr_service.formats.tables.cells import BadCell, NameIndex, category, listed, quoted
from kmdr_service.formats.tables.table import Block, cell_place, cell_text

TRAINING_ADVICE = "Correct the cell, or name the column in the option `drop`, `categorical` or `label`."
PREDICTION_ADVICE = "Correct the cell, or train again with the column in the option `drop` or `categorical`."


@dataclass(frozen=True)
class Features:
    columns: Sequence[int]  # of the table, in the order of the model
    names: Sequence[str]
    categories: dict[str, list[str]]
    advice: str

    @cached_property
    def starts(self) -> Array:
        """Where each column's features start in X, and last the width of X."""
        return np.cumsum([0] + [len(self.categories.get(name, [name])) for name in self.names])

    @property
    def width(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def _numeric(self) -> list[int]:
        return [position for position, name in enumerate(self.names) if name not in self.categories]

    def numbers(self, block: Block) -> Array:
        """The columns that are not categorical."""
        if not self._numeric:
            return np.empty((block.n_rows, 0), np.float32)
        try:
            return narrowed(block.numbers([self.columns[position] for position in self._numeric]))
        except BadCell as bad:
            raise not_a_number(block, bad, self.names[self.columns.index(bad.column)], self.advice) from None

    def code(self, block: Block) -> Iterator[tuple[slice, Array]]:
        """X for one slice of the rows after another: one-hot coding can make a block very wide."""
        numbers = self.numbers(block)
        if not self.categories:
            yield slice(None), np.ascontiguousarray(numbers)
            return
        ones = [
            start + self._category_numbers(block, column, name)
            for start, column, name in zip(self.starts, self.columns, self.names, strict=False)
            if name in self.categories
        ]
        step = rows_per_chunk(self.width)
        for first in range(0, block.n_rows, step):
            rows = slice(first, first + step)
            X = np.zeros((len(numbers[rows]), self.width), numbers.dtype)
            X[:, self.starts[self._numeric]] = numbers[rows]
            for features in ones:
                X[np.arange(len(X)), features[rows]] = 1
            yield rows, X

    def _category_numbers(self, block: Block, column: int, name: str) -> Array:
        known = NameIndex(self.categories[name])
        texts, codes = block.texts(column)
        found = np.array([match[0] if len(match := known.matches(category(text))) == 1 else -1 for text in texts])
        numbers: Array = found[codes]
        if numbers.min() < 0:
            row = int(numbers.argmin())
            raise InvalidInput(
                f"{cell_place(block, row, name)}: {quoted(texts[codes[row]])} did not occur in training. "
                f"The column's values are {listed(self.categories[name])}."
            )
        return numbers


def not_a_number(block: Block, bad: BadCell, name: str, advice: str) -> InvalidInput:
    text = cell_text(block, bad.row, bad.column)
    fault = f"{quoted(text)} is not a finite number" if text else "the cell is empty"
    return InvalidInput(" ".join(filter(None, [f"{cell_place(block, bad.row, name)}: {fault}.", bad.advice, advice])))
