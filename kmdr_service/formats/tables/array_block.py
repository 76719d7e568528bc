"""Rows that are already a NumPy array: from .npz and .npy files, and data frames of numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.formats.tables.cells import as_text


@dataclass(frozen=True)
class ArrayBlock:
    matrix: Array
    labels: Array | None = None  # one more column, with a type of its own
    first_row: int = 0
    decimal: str | None = None
    taken: Array | None = None  # where its rows stood, counting from `first_row`, if some are left out

    @property
    def n_rows(self) -> int:
        return len(self.matrix)

    def numbers(self, columns: Sequence[int]) -> Array:
        width = self.matrix.shape[1]
        if width in columns:
            values = np.column_stack([self._column(column) for column in columns])
        else:
            values = self.matrix if list(columns) == list(range(width)) else self.matrix[:, columns]
        if values.dtype.kind in "US":
            try:
                values = values.astype(np.float64)
            except (ValueError, TypeError, OverflowError):
                values = np.vectorize(_float_or_nan, otypes=[np.float64])(values)
        return values

    def days(self, column: int) -> None:
        return None

    def texts(self, column: int, rows: Array | None = None) -> tuple[list[str], Array]:
        values = self._column(column) if rows is None else self._column(column)[rows]
        distinct, codes = np.unique(values, return_inverse=True)
        return [as_text(value) for value in distinct], codes

    def numeric_labels(self, column: int) -> Array | None:
        values = self._column(column)
        return values if values.dtype.kind in "biuf" and np.isfinite(values).all() else None

    def take(self, rows: Array) -> "ArrayBlock":
        labels = None if self.labels is None else self.labels[rows]
        return replace(self, matrix=self.matrix[rows], labels=labels, taken=rows)

    def place(self, row: int) -> str:
        return f"row {self.first_row + (row if self.taken is None else self.taken[row]) + 1}"

    def _column(self, column: int) -> Array:
        return self.labels if self.labels is not None and column == self.matrix.shape[1] else self.matrix[:, column]


def _float_or_nan(value: Any) -> float:
    try:
        return float(value)
    except (ValueError, TypeError, OverflowError):
        return np.nan
