"""One message for all the columns that cannot be read."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from kmdr_service.errors import InvalidInput
from kmdr_service.formats.tables.cells import looks_like_number, quoted
from kmdr_service.formats.tables.table import Table, cell_place, column_title

ASK_DAY_FIRST = "may have the day or the month first. Set the option `day_first` to true or false."
_MOST_LISTED = 100


class Cell(NamedTuple):
    row: int  # in the whole table, from 0
    text: str


class Fault(NamedTuple):
    column: int
    row: int
    what: str  # is wrong, and what settles it


def refusal(faults: Iterable[str], count: int) -> InvalidInput:
    lines = list(islice(faults, _MOST_LISTED))
    if count > 1:
        first = f" The first {_MOST_LISTED}:" * (count > _MOST_LISTED)
        lines.insert(0, f"{count:,} columns cannot be read as they are.{first}")
    return InvalidInput("\n".join(lines))


def refuse_nested(table: Table, used: Iterable[int | None]) -> None:
    if nested := sorted(table.nested.intersection(used)):
        what = "is nested: its cells are lists or records. Give each part a column of its own, or name it in `drop`."
        raise refusal((f"The {column_title(table.name(column))} {what}" for column in nested), len(nested))


def placed(table: Table, faults: list[Fault]) -> Iterator[str]:
    """The faults with their lines. Finding a row's line is slow, so it waits until a fault is certain."""
    waiting, first = sorted(sorted(faults)[:_MOST_LISTED], key=lambda fault: fault.row), 0
    lines: dict[Fault, str] = {}
    for block in table.blocks():
        while waiting and waiting[0].row < first + block.n_rows:
            fault = waiting.pop(0)
            lines[fault] = f"{cell_place(block, fault.row - first, table.name(fault.column))}: {fault.what}"
        first += block.n_rows
        if not waiting:
            break
    return (lines[fault] for fault in sorted(lines))


def not_a_number(text: str, decimal: str | None) -> str:
    if not text:
        return "the cell is empty."
    fault = f"{quoted(text)} is not a finite number."
    if ("." if decimal == "," else ",") in text and looks_like_number(text):
        return f"{fault} Numbers are read with the decimal mark {decimal or '.'!r}; the option `decimal` sets it."
    return fault
