"""Rows that are Arrow columns: text from CSV files and workbooks, any type from Parquet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmdr_service.arrays import Array
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.tables.array_block import check_finite
from kmdr_service.formats.tables.cells import BadCell, as_text, quoted
from kmdr_service.formats.tables.spelling import Spelling, plain_numbers, to_numpy
from kmdr_service.formats.tables.table import cell_text


@dataclass(frozen=True)
class ArrowBlock:
    columns: list[pa.Array]
    place: Callable[[int], str]
    spelling: Spelling = field(default_factory=Spelling)
    typed: frozenset[int] = frozenset()  # columns whose text is meant as text, even if it is digits

    @property
    def n_rows(self) -> int:
        return len(self.columns[0])

    def numbers(self, columns: Sequence[int]) -> Array:
        chosen = [self.columns[column] for column in columns]
        if all(cells.type == pa.string() for cells in chosen):
            values = self.spelling.numbers(pa.concat_arrays(chosen)).reshape(len(chosen), -1).T
        else:
            values = np.stack([self._as_numbers(cells) for cells in chosen]).T
        try:
            check_finite(values, columns)
        except BadCell as bad:
            bad.advice = self.spelling.advice(cell_text(self, bad.row, bad.column))
            raise
        return values

    def texts(self, column: int) -> tuple[list[str], Array]:
        cells = self.columns[column]
        try:
            coded = pc.dictionary_encode(cells.cast(pa.string()), null_encoding="encode")
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            return [f"<{cells.type}>"], np.zeros(len(cells), np.intp)
        return [as_text(value) for value in coded.dictionary.to_pylist()], to_numpy(coded.indices)

    def numeric_labels(self, column: int) -> Array | None:
        cells = self.columns[column]
        if cells.null_count:
            return None
        if pa.types.is_boolean(cells.type):
            return to_numpy(cells.cast(pa.uint8())).astype(bool)
        if pa.types.is_integer(cells.type):
            return to_numpy(cells)
        if pa.types.is_nested(cells.type):
            raise InvalidInput(f"The labels are of type {quoted(str(cells.type))}: multi-label data is not supported.")
        if pa.types.is_decimal(cells.type):
            values = self._parse_labels(cells.cast(pa.string()))
        elif cells.type != pa.string():
            values = self._as_numbers(cells)
        elif column in self.typed:
            return None
        else:
            values = self._parse_labels(cells)
        return values if np.isfinite(values).all() else None

    def _parse_labels(self, cells: pa.Array) -> Array:
        """Unlike among features, true and false stay text."""
        try:
            values = to_numpy(cells.cast(pa.float64())) if self.spelling.decimal != "," else None
        except pa.ArrowInvalid:
            values = None
        if values is None:
            cells = self.spelling.plain(cells)
            values = plain_numbers(cells)
        if np.isfinite(values).all() and np.abs(values).max() >= 2**53:
            return _long_integers(cells, values)
        return values

    def _as_numbers(self, cells: pa.Array) -> Array:
        if cells.type == pa.string():
            return self.spelling.numbers(cells)
        if pa.types.is_decimal(cells.type):  # Arrow's direct cast does not round correctly
            return plain_numbers(cells.cast(pa.string()))
        if not (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type) or pa.types.is_boolean(cells.type)):
            return np.full(len(cells), np.nan)
        numbers = cells.cast(pa.float64(), safe=False)
        return to_numpy(numbers.fill_null(np.nan) if numbers.null_count else numbers)


def _long_integers(cells: pa.Array, rounded: Array) -> Array:
    """float64 would merge neighbouring integers. Those past int64 become NaN, and so stay text."""
    whole = r"^\+?(-?\d+)(\.0*)?$"
    if pc.match_substring_regex(cells, whole).false_count:
        return rounded
    try:
        return to_numpy(pc.replace_substring_regex(cells, whole, r"\1").cast(pa.int64()))
    except pa.ArrowInvalid:
        return np.full(len(cells), np.nan)
