"""Text to numbers, correctly rounded, in the spelling that a file uses."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmdr_service.arrays import Array, Floats
from kmdr_service.formats.tables.cells import GROUP_MARKS, MINUS_SIGN

_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
SIGN = rf"^[-+{MINUS_SIGN}]?"


def to_numpy(values: pa.Array) -> Array:
    """For numbers without nulls. Arrow's own method imports pandas, which takes longer than reading most files."""
    return np.from_dlpack(values)


def from_numpy(values: Array) -> pa.Array:
    """For numbers; it too spares the import of pandas."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def plain_numbers(cells: pa.Array) -> Floats:
    """NaN stands for a cell that is not a number as programs write them."""
    try:
        numbers = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        is_number = pc.and_kleene(pc.match_substring_regex(cells, _PLAIN), cells.is_valid())
        values = np.full(len(cells), np.nan)
        values[to_numpy(is_number.cast(pa.uint8())).view(bool)] = to_numpy(cells.filter(is_number).cast(pa.float64()))
        return values
    return to_numpy(numbers.fill_null(np.nan) if numbers.null_count else numbers)


@dataclass(frozen=True)
class Spelling:
    decimal: str | None = None  # None if the file has not shown it: points are then decimal, and commas an error

    def numbers(self, cells: pa.Array) -> Floats:
        """NaN stands for a cell that is not a number. True and false are 1 and 0."""
        for attempt in () if cells.null_count else self._quick_attempts(cells):
            with suppress(pa.ArrowInvalid):
                return to_numpy(attempt.cast(pa.float64()))
        # Often only a few cells, such as blanks, need the slow way.
        values = np.array(plain_numbers(self._with_points(cells)))
        rest = np.flatnonzero(np.isnan(values))
        coded = pc.dictionary_encode(cells.take(from_numpy(rest)), null_encoding="encode")
        plain = pc.replace_substring_regex(self.plain(coded.dictionary), "(?i)^true$", "1")
        values[rest] = plain_numbers(pc.replace_substring_regex(plain, "(?i)^false$", "0"))[to_numpy(coded.indices)]
        return values

    def plain(self, cells: pa.Array) -> pa.Array:
        """The cells respelled as programs write numbers."""
        cells = pc.replace_substring(pc.utf8_trim_whitespace(cells), MINUS_SIGN, "-")
        marks = GROUP_MARKS + {None: "", ".": ",", ",": "."}[self.decimal]
        grouped = pc.match_substring_regex(
            cells, rf"{SIGN}[1-9]\d{{0,2}}([{marks}]\d{{3}})+([{self.decimal or '.'}]\d*)?$"
        )
        if grouped.true_count:
            cells = pc.if_else(grouped, pc.replace_substring_regex(cells, f"[{marks}]", ""), cells)
        return self._with_points(cells)

    def _with_points(self, cells: pa.Array) -> pa.Array:
        return pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".") if self.decimal == "," else cells

    def _quick_attempts(self, cells: pa.Array) -> Iterator[pa.Array]:
        if self.decimal != ",":
            yield cells
            yield pc.utf8_trim_whitespace(cells)
        elif not pc.match_substring(cells, ".").true_count:
            yield pc.replace_substring(cells, ",", ".")
