"""Rows that are Arrow columns: text from CSV files and workbooks, any type from Parquet and data frames."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmdr_service.arrays import Array
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.tables.cells import as_text, quoted
from kmdr_service.formats.tables.dates import MICROSECONDS_A_DAY
from kmdr_service.formats.tables.spelling import Spelling, from_numpy, plain_numbers, to_numpy

_STRING, _MOMENT = pa.string(), pa.timestamp("us")


@dataclass(frozen=True)
class ArrowBlock:
    columns: list[pa.Array]
    place: Callable[[int], str]
    decimal: str | None = None
    typed: frozenset[int] = frozenset()  # columns whose text is meant as text, even if it is digits

    @property
    def n_rows(self) -> int:
        return len(self.columns[0])

    @property
    def spelling(self) -> Spelling:
        return Spelling(self.decimal)

    def take(self, rows: Array) -> "ArrowBlock":
        columns = [cells.take(from_numpy(rows)) for cells in self.columns]
        return replace(self, columns=columns, place=lambda row: self.place(int(rows[row])))

    def numbers(self, columns: Sequence[int]) -> Array:
        chosen = [self.columns[column] for column in columns]
        if all(cells.type == _STRING for cells in chosen):
            return self.spelling.numbers(pa.concat_arrays(chosen)).reshape(len(chosen), -1).T
        return np.stack([self._as_numbers(cells) for cells in chosen]).T

    def days(self, column: int) -> Array | None:
        cells = self.columns[column]
        try:
            if cells.type == _STRING:
                cells[:20].cast(_MOMENT)  # a cast that fails is slow
            elif pa.types.is_timestamp(cells.type) and cells.type.unit == "ns":
                cells = pc.floor_temporal(cells.cast(pa.timestamp("ns")), unit="microsecond")
            elif not (pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)):
                return None
            return self._as_numbers(cells.cast(_MOMENT).cast(pa.int64())) / MICROSECONDS_A_DAY
        except pa.ArrowInvalid:
            return None

    def texts(self, column: int, rows: Array | None = None) -> tuple[list[str], Array]:
        cells = self.columns[column] if rows is None else self.columns[column].take(from_numpy(rows))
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


def nested_columns(types: Sequence[pa.DataType]) -> frozenset[int]:
    stored = (getattr(kind, "storage_type", kind) for kind in types)  # of an extension type, such as a tensor
    return frozenset(column for column, kind in enumerate(stored) if pa.types.is_nested(kind))


def simplified(cells: pa.Array) -> pa.Array:
    """With one type for text, no dictionary, and durations in seconds."""
    if pa.types.is_dictionary(cells.type):
        cells = simplified(cells.dictionary).take(cells.indices)
    if cells.type in (pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.null()):
        cells = cells.cast(_STRING)
    if pa.types.is_duration(cells.type):
        ticks = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[cells.type.unit]
        cells = pc.divide(cells.cast(pa.int64()).cast(pa.float64(), safe=False), ticks)
    cells.validate(full=cells.type == _STRING)
    return cells


def _long_integers(cells: pa.Array, rounded: Array) -> Array:
    """float64 would merge neighbouring integers. Those past int64 become NaN, and so stay text."""
    whole = r"^\+?(-?\d+)(\.0*)?$"
    if pc.match_substring_regex(cells, whole).false_count:
        return rounded
    try:
        return to_numpy(pc.replace_substring_regex(cells, whole, r"\1").cast(pa.int64()))
    except pa.ArrowInvalid:
        return np.full(len(cells), np.nan)
