"""Rows that are already a NumPy array: from .npz and .npy files, JSON and data frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.formats.tables.cells import BadCell, as_text


@dataclass(frozen=True)
class ArrayBlock:
    matrix: Array
    labels: Array | None = None  # one more column, with a type of its own
    first_row: int = 0

    @property
    def n_rows(self) -> int:
        return len(self.matrix)

    def numbers(self, columns: Sequence[int]) -> Array:
        width = self.matrix.shape[1]
        if width in columns:
            values = np.column_stack([self._column(column) for column in columns])
        else:
            values = self.matrix if list(columns) == list(range(width)) else self.matrix[:, columns]
        if values.dtype.kind not in "biufOUS":  # dates and complex numbers would convert without complaint
            raise BadCell(0, columns[0])
        if values.dtype.kind in "OUS":
            try:
                values = values.astype(np.float64)
            except (ValueError, TypeError, OverflowError):
                values = np.vectorize(_float_or_nan, otypes=[np.float64])(values)
        check_finite(values, columns)
        return values

    def texts(self, column: int) -> tuple[list[str], Array]:
        values = self._column(column)
        if values.dtype == object:
            positions: dict[str, int] = {}
            codes = np.array([positions.setdefault(as_text(value), len(positions)) for value in values], np.intp)
            return list(positions), codes
        distinct, codes = np.unique(values, return_inverse=True)
        return [as_text(value) for value in distinct], codes

    def numeric_labels(self, column: int) -> Array | None:
        values = self._column(column)
        return values if values.dtype.kind in "biuf" and np.isfinite(values).all() else None

    def place(self, row: int) -> str:
        return f"row {self.first_row + row + 1}"

    def _column(self, column: int) -> Array:
        return self.labels if self.labels is not None and column == self.matrix.shape[1] else self.matrix[:, column]


def check_finite(values: Array, columns: Sequence[int]) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        row, position = divmod(int(finite.argmin()), len(columns))
        raise BadCell(row, columns[position])


def _float_or_nan(value: Any) -> float:
    try:
        return float(value)
    except (ValueError, TypeError, OverflowError):
        return np.nan
