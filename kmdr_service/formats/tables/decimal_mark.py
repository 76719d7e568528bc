"""Whether a table's numbers have a decimal point or a decimal comma."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from kmdr_service.formats.tables.arrow_block import ArrowBlock
from kmdr_service.formats.tables.cells import GROUP_MARKS, is_missing, looks_like_number, quoted
from kmdr_service.formats.tables.faults import Fault
from kmdr_service.formats.tables.numbers import CURRENCY_SIGNS, CURRENCY_WORDS, looks_like_amount
from kmdr_service.formats.tables.spelling import SIGN
from kmdr_service.formats.tables.table import Table, cell_text

_AROUND_DIGITS = " \t\n\u00a0\u202f\u2009\u3000%()+-" + CURRENCY_SIGNS + "".join(CURRENCY_WORDS)
_POINT_CURRENCY = re.compile(r"(?<!R)[$£¥₹]")  # of the countries that write 1,200.50


def with_decimal(table: Table, decimal: str | None) -> Table:
    blocks = table.blocks
    return replace(table, blocks=lambda: (replace(block, decimal=decimal) for block in blocks()))  # type: ignore[type-var]


def find_decimal(table: Table, columns: Sequence[int], *, thorough: bool) -> tuple[str | None, Fault | None]:
    """The mark that `columns` show, or a fault if every number that has a mark reads like 1,234.

    Unless `thorough`, a first block that leaves no doubt is enough.
    """
    votes: Counter[str] = Counter()
    doubt, first_row = None, 0
    for block in table.blocks():
        assert isinstance(block, ArrowBlock)
        texts = [column for column in columns if pa.types.is_string(block.columns[column].type)]
        if not (thorough or doubt or table.points_may_group) and not _holds(block, texts, ",", "€"):
            break
        voters = [column for column in texts if _is_numeric(block.columns[column])]
        if voters and (position := _vote(block, voters, votes, table.points_may_group)) is not None and not doubt:
            column, row = voters[position // block.n_rows], position % block.n_rows
            text = cell_text(block, row, column)
            votes["."] += not votes.total() and "," in text and bool(_POINT_CURRENCY.search(text))
            what = f"the mark in {quoted(text)} may be decimal or may group thousands."
            doubt = Fault(column, first_row + row, f"{what} Set the option `decimal` to ',' or to '.'.")
        if votes.total() or not (thorough or doubt):
            break
        first_row += block.n_rows
    return ("," if votes[","] > votes["."] else ".", None) if votes.total() else (None, doubt)


def _holds(block: ArrowBlock, columns: list[int], *marks: str) -> bool:
    """May also see the bytes of neighbouring rows, which only costs a closer look."""
    buffers = (block.columns[column].buffers()[2] for column in columns)
    text = b"".join(buffer for buffer in buffers if buffer is not None)
    return any(mark.encode() in text for mark in marks)


def _is_numeric(cells: pa.Array) -> bool:
    if all(looks_like_number((cell or "").strip()) for cell in cells[:3].to_pylist()):
        return True
    values = ((value or "").strip() for value in pc.unique(cells)[:100].to_pylist())
    verdicts = [looks_like_amount(value) for value in islice((value for value in values if not is_missing(value)), 50)]
    return sum(verdicts) * 2 > len(verdicts)


def _vote(block: ArrowBlock, columns: list[int], votes: Counter[str], points_may_group: bool) -> int | None:
    """Counts the cells that show a mark. Returns the position of one that reads either way, column after column."""
    cells = pc.utf8_trim(pa.concat_arrays([block.columns[column] for column in columns]), _AROUND_DIGITS)
    doubtful = None
    for decimal, other in ((",", "."), (".", ",")):
        either_way = pc.match_substring_regex(cells, rf"{SIGN}[1-9]\d{{0,2}}[{decimal}]\d{{3}}$")
        fraction = rf"[\d{other}{GROUP_MARKS}]*[{decimal}]\d+([eE][-+]?\d+)?"
        matching = pc.match_substring_regex(cells, rf"{SIGN}({fraction}|\d{{1,3}}([{other}]\d{{3}}){{2,}})$")
        votes[decimal] += matching.true_count - either_way.true_count
        may_group = decimal == "," or points_may_group or _holds(block, columns, "€")
        if doubtful is None and either_way.true_count and may_group:
            doubtful = pc.indices_nonzero(either_way)[0].as_py()
    return doubtful
