"""The columns that the options `group` and `order` name."""

from functools import partial

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.data.columns import FoundColumn
from kmdr_service.data.splitting import text_keys
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.formats.tables.cells import quoted
from kmdr_service.formats.tables.dates import date_order, parse_date
from kmdr_service.formats.tables.faults import Fault
from kmdr_service.formats.tables.levels import level_key
from kmdr_service.formats.tables.numbers import Blanks, parse_number
from kmdr_service.formats.tables.profile import DateOrder
from kmdr_service.formats.tables.table import Block, Table, cell_text


def read_groups(block: Block, column: int) -> Array:
    """Cells are of one group where they would be one value of a category."""
    texts, codes = block.texts(column)
    groups: Array = text_keys(map(level_key, texts))[codes]
    return groups


class OrderColumn:
    """Numbers or dates, as the first cell shows. It reads the table once, and is of use only if it finds no `fault`."""

    def __init__(self, table: Table, column: int, options: ColumnOptions) -> None:
        self.column, self._blanks = column, Blanks(options.blank)
        self._has_dates, self._day_first = False, True  # either way round shows which cells are dates
        dates, first_row = DateOrder(), 0
        self.fault: Fault | None = None
        for block in table.blocks():
            if first_row == 0:
                text = cell_text(block, 0, column)
                self._has_dates = date_order(text) is not None and np.isnan(parse_number(text, block.decimal))
            if self._has_dates:
                dates.add_block(block, column, first_row)
            if not (finite := np.isfinite(self.read(block))).all():
                self.fault = self._unreadable(cell_text(block, int(finite.argmin()), column), first_row, finite)
                break
            first_row += block.n_rows
        self.fault = self.fault or dates.doubt(column, options.day_first)
        self._day_first = bool(dates.day_first(options.day_first))
        note = dates.note(self._day_first)
        self.found = FoundColumn(table.name(column), "order", note=note)

    def read(self, block: Block) -> Floats:
        """Not finite where a cell is blank or faulty."""
        quick = block.days(self.column) if self._has_dates else block.numbers([self.column])[:, 0]
        values = np.full(block.n_rows, np.nan) if quick is None else quick.astype(np.float64)
        odd = np.flatnonzero(~np.isfinite(values) | bool(self._blanks.added))
        if len(odd):
            texts, codes = block.texts(self.column, odd)
            values[odd] = np.array(list(map(partial(self._value, block.decimal), texts)))[codes]
        return values

    def _value(self, decimal: str | None, text: str) -> float:
        value = parse_date(text, self._day_first) if self._has_dates else parse_number(text, decimal)
        return np.nan if text in self._blanks or (not self._has_dates and value in self._blanks.numbers) else value

    def _unreadable(self, text: str, first_row: int, finite: Array) -> Fault:
        row = first_row + int(finite.argmin())
        kind = "number or date" if row == 0 else "date" if self._has_dates else "number"
        what = f"{quoted(text)} is no {kind}" if text else "the cell is empty"
        return Fault(self.column, row, f"{what}, and `order` needs a {kind} in every row.")
