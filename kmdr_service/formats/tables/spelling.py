"""Text to numbers, correctly rounded, in the spelling that a file uses."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmdr_service.arrays import Array, Floats
from kmdr_service.formats.tables.cells import GROUP_MARKS, MINUS_SIGN, looks_like_number

_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_SIGN = rf"^[-+{MINUS_SIGN}]?"


def to_numpy(values: pa.Array) -> Array:
    """For numbers without nulls. Arrow's own method imports pandas, which takes longer than reading most files."""
    return np.from_dlpack(values)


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
        plain = pc.replace_substring_regex(self.plain(cells), "(?i)^true$", "1")
        return plain_numbers(pc.replace_substring_regex(plain, "(?i)^false$", "0"))

    def plain(self, cells: pa.Array) -> pa.Array:
        """The cells respelled as programs write numbers."""
        cells = pc.replace_substring(pc.utf8_trim_whitespace(cells), MINUS_SIGN, "-")
        marks = GROUP_MARKS + {None: "", ".": ",", ",": "."}[self.decimal]
        grouped = pc.match_substring_regex(
            cells, rf"{_SIGN}[1-9]\d{{0,2}}([{marks}]\d{{3}})+([{self.decimal or '.'}]\d*)?$"
        )
        if grouped.true_count:
            cells = pc.if_else(grouped, pc.replace_substring_regex(cells, f"[{marks}]", ""), cells)
        if self.decimal == ",":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        return cells

    def advice(self, cell: str) -> str:
        """For a cell that would be a number in another spelling."""
        other = "." if self.decimal == "," else ","
        if other in cell and looks_like_number(cell):
            return f"Numbers are read with the decimal mark {self.decimal or '.'!r}; the option `decimal` sets it."
        return ""

    def _quick_attempts(self, cells: pa.Array) -> Iterator[pa.Array]:
        if self.decimal != ",":
            yield cells
            yield pc.utf8_trim_whitespace(cells)
        elif not pc.match_substring(cells, ".").true_count:
            yield pc.replace_substring(cells, ",", ".")


class AmbiguousMark(Exception):
    def __init__(self, position: int) -> None:
        self.position = position


def find_spelling(cells: pa.Array, *, points_may_group: bool) -> Spelling:
    """Raises AmbiguousMark if every number that tells anything reads like 1,234."""
    if not points_may_group and not pc.match_substring(cells, ",").true_count:
        return Spelling()
    cells = pc.utf8_trim_whitespace(cells)
    counts, doubtful = {}, []
    for decimal, other in ((",", "."), (".", ",")):
        either_way = pc.match_substring_regex(cells, rf"{_SIGN}[1-9]\d{{0,2}}[{decimal}]\d{{3}}$")
        fraction = rf"[\d{other}{GROUP_MARKS}]*[{decimal}]\d+([eE][-+]?\d+)?"
        matching = pc.match_substring_regex(cells, rf"{_SIGN}({fraction}|\d{{1,3}}([{other}]\d{{3}}){{2,}})$")
        counts[decimal] = matching.true_count - either_way.true_count
        if either_way.true_count and (decimal == "," or points_may_group):
            doubtful.append(either_way)
    if any(counts.values()):
        return Spelling("," if counts[","] > counts["."] else ".")
    if doubtful:
        raise AmbiguousMark(pc.index(doubtful[0], True).as_py())
    return Spelling()
