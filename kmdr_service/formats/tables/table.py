"""What the tabular formats have in common: named or numbered columns, read in blocks of rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.data.columns import Kind


class Block(Protocol):
    """Consecutive rows of a table. Rows and columns count from 0."""

    @property
    def n_rows(self) -> int: ...

    @property
    def decimal(self) -> str | None:
        """The decimal mark of numbers that are text, if it is known."""

    def numbers(self, columns: Sequence[int]) -> Array:
        """(rows, columns). Not finite where a cell is no plain number, and so needs a look at its text."""

    def texts(self, column: int, rows: Array | None = None) -> tuple[list[str], Array]:
        """The column's values as trimmed text, and for each row the position of its value among them."""

    def days(self, column: int) -> Array | None:
        """Days since 1970, if the column has a date type or is all ISO dates: a quick way, which may give None."""

    def numeric_labels(self, column: int) -> Array | None:
        """The column's finite numbers (or its booleans), or None if it holds anything else."""

    def take(self, rows: Array) -> "Block":
        """These rows alone, which keep their places."""

    def place(self, row: int) -> str:
        """Where the user finds a row, such as "line 7"."""


@dataclass(frozen=True)
class Table:
    format: str
    width: int
    names: list[str] | None  # "" for a column that the header does not name
    blocks: Callable[[], Iterator[Block]]
    stored_bytes: int
    index_columns: list[int] = field(default_factory=list)  # a data frame's saved index
    # Where the format itself says whether there are labels; they are then the last column.
    has_label: bool | None = None
    warnings: list[str] = field(default_factory=list)
    kinds: dict[int, Kind] = field(default_factory=dict)  # of columns, where the format declares them
    # Columns to code as the option `categorical` does, with values that they have even where no row shows them.
    categories: dict[int, list[str]] = field(default_factory=dict)
    # Columns that are categories unless the whole table is plain numbers, as which release 0.1.0 read them.
    likely_categories: frozenset[int] = frozenset()
    nested: frozenset[int] = frozenset()  # columns of lists, structs or maps
    is_array: bool = False  # its blocks are NumPy's, and its numbers have no spelling
    points_may_group: bool = False  # whether 1.234 may be a thousand and more

    def name(self, column: int) -> str:
        if self.has_label and column == self.width - 1:
            return "y"
        return (self.names and self.names[column]) or numbered_name(column)


def numbered_name(column: int) -> str:
    return f"column {column + 1}"


def numbered_column(name: str) -> int | None:
    number = name.removeprefix("column ")
    return int(number) - 1 if number != name and number.isdecimal() and len(number) < 10 and int(number) else None


def cell_text(block: Block, row: int, column: int) -> str:
    return block.texts(column, np.array([row]))[0][0]


def column_title(name: str) -> str:
    return name if numbered_column(name) is not None else f"column {name[:60]!r}"


def cell_place(block: Block, row: int, name: str) -> str:
    return f"In {block.place(row)}, {column_title(name)}"
