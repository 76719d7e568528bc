"""What the tabular formats have in common: named or numbered columns, read in blocks of rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from kmdr_service.arrays import Array


class Block(Protocol):
    """Consecutive rows of a table. Rows and columns count from 0."""

    @property
    def n_rows(self) -> int: ...

    def numbers(self, columns: Sequence[int]) -> Array:
        """(rows, columns), finite. Raises BadCell."""

    def texts(self, column: int) -> tuple[list[str], Array]:
        """The column's values as trimmed text, and for each row the position of its value among them."""

    def numeric_labels(self, column: int) -> Array | None:
        """The column's finite numbers (or its booleans), or None if it holds anything else."""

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
    values, codes = block.texts(column)
    return values[int(codes[row])]


def cell_place(block: Block, row: int, name: str) -> str:
    column = name if numbered_column(name) is not None else f"column {name[:60]!r}"
    return f"In {block.place(row)}, {column}"
