"""What the cells of one column are, counted over the whole table in bounded memory."""

import math
import re
from collections import Counter, defaultdict
from typing import Literal

import numpy as np

from kmdr_service.formats.tables.cells import ERROR_VALUE, quoted
from kmdr_service.formats.tables.dates import Order, date_order, has_doubtful_century
from kmdr_service.formats.tables.faults import ASK_DAY_FIRST, Cell, Fault
from kmdr_service.formats.tables.numbers import Blanks, looks_like_amount, parse_number, unit_of
from kmdr_service.formats.tables.table import Block

# "broken" is infinity, a spreadsheet's error value or a nested type;
# "misspelt" is a number with the other decimal mark.
Sort = Literal["blank", "number", "date", "broken", "misspelt", "word"]
MANY = 12  # different numbers; a column with more of them is no category

_BROKEN = re.compile(rf"[-+]?(inf|infinity|∞)|{ERROR_VALUE.pattern}|<\w+<.+>>", re.IGNORECASE)
_BOUND = re.compile(r"[<>≤≥]=? ?[-0-9.,]+")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_CHARACTERS_A_VALUE = 100


class DateOrder:
    """Whether a column's dates have the day or the month first."""

    def __init__(self) -> None:
        self.first: dict[Order, Cell] = {}

    def add(self, text: str, row: int) -> bool:
        """Returns whether the text is a date."""
        order = date_order(text)
        if order and (order not in self.first or row < self.first[order].row):
            self.first[order] = Cell(row, text)
        return order is not None

    def add_block(self, block: Block, column: int, first_row: int) -> None:
        if block.days(column) is None:
            texts, codes = block.texts(column)
            for code, row in zip(*np.unique(codes, return_index=True), strict=True):
                self.add(texts[code], first_row + int(row))

    def note(self, day_first: bool | None) -> str:
        return "" if self.first.keys() <= {"fixed"} else "day first" if day_first else "month first"

    def doubt(self, column: int, day_first: bool | None) -> Fault | None:
        """A fault if neither the cells nor the option `day_first` settle the order."""
        if self.day_first(day_first) is not None:
            return None
        cell = self.first.get("either")
        return self.conflict(column) or (cell and Fault(column, cell.row, f"{quoted(cell.text)} {ASK_DAY_FIRST}"))

    def day_first(self, otherwise: bool | None) -> bool | None:
        shown = [order == "day first" for order in ("day first", "month first") if order in self.first]
        return shown[0] if len(shown) == 1 else otherwise

    def conflict(self, column: int) -> Fault | None:
        if "day first" not in self.first or "month first" not in self.first:
            return None
        earlier, later = sorted([self.first["day first"], self.first["month first"]])
        what = f"{quoted(later.text)} has day and month in another order than {quoted(earlier.text)}."
        return Fault(
            column, later.row, f"{what} Correct the cell, or set the option `day_first` for the unclear dates."
        )


class Profile:
    """`add` every block of the table, which has `n_rows`. Up to `most` different values are counted."""

    def __init__(
        self, column: int, n_rows: int, most: int, blanks: Blanks, decimal: str | None, *, dates_first: bool
    ) -> None:
        self.column, self.n_rows, self._most, self._blanks = column, n_rows, most, blanks
        self.decimal = decimal
        self._dates_first = dates_first  # so that 20210314 is a date
        self.values: Counter[str] | None = Counter()  # None once there are too many
        self.rows: Counter[Sort] = Counter()
        self.first: dict[Sort, Cell] = {}
        self.examples: dict[Sort, set[str]] = defaultdict(set)  # up to MANY + 1
        self.units: set[str] = set()
        self.order = DateOrder()
        self.doubtful_century = ""  # a date that has one
        self.total: Cell | None = None  # a word like "Total" in the last row, and in no row near it
        self.n_empty = self.n_words = self._characters = 0

    def add(self, block: Block, first_row: int) -> None:
        may_skip = self.values is None and len(self.examples["date"]) > MANY and not self._blanks.added
        if may_skip and (days := block.days(self.column)) is not None and not np.isnan(days).any():
            self.rows["date"] += len(days)
            return
        texts, codes = block.texts(self.column)
        counts = np.bincount(codes, minlength=len(texts)).tolist()
        if first_row + len(codes) == self.n_rows and _TOTAL.fullmatch(last := texts[codes[-1]]):
            is_new = counts[codes[-1]] == 1 and last not in (self.values or ())
            self.total = Cell(self.n_rows - 1, last) if is_new else None
        self.n_empty += sum(count for text, count in zip(texts, counts, strict=True) if not text)
        self.n_words += sum(count * (text.count(" ") + 1) for text, count in zip(texts, counts, strict=True) if text)
        if self.values is None and self.rows["word"] * 10 > self.n_rows and len(self.examples["word"]) > MANY:
            return  # no further cell can make it numbers, dates or a category
        firsts = np.empty(len(texts), np.intp)
        firsts[codes[::-1]] = np.arange(len(codes))[::-1] + first_row
        for text, count, row in zip(texts, counts, firsts.tolist(), strict=True):
            if count:
                self._add_value(text, count, row)

    def _add_value(self, text: str, count: int, row: int) -> None:
        sort = self._sort(text, row)
        self.rows[sort] += count
        if sort not in self.first or row < self.first[sort].row:
            self.first[sort] = Cell(row, text)
        if sort == "date" and not self.doubtful_century and has_doubtful_century(text):
            self.doubtful_century = text
        if len(self.examples[sort]) <= MANY:
            self.examples[sort].add("<" if _BOUND.fullmatch(text) else text)  # <0.1 and <0.2 are one kind of stray
        if self.values is not None:
            self._characters += 0 if text in self.values else len(text)
            self.values[text] += count
            if len(self.values) > self._most or self._characters > self._most * _CHARACTERS_A_VALUE:
                self.values = None

    def _sort(self, text: str, row: int) -> Sort:
        if text in self._blanks:
            return "blank"
        if self._dates_first and self.order.add(text, row):
            return "date"
        number = parse_number(text, self.decimal)
        if number in self._blanks.numbers:
            return "blank"
        if math.isfinite(number):
            self.units.add(unit_of(text))
            return "number"
        if math.isinf(number) or _BROKEN.fullmatch(text):
            return "broken"
        return "date" if self.order.add(text, row) else "misspelt" if looks_like_amount(text) else "word"
