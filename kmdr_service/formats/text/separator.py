"""Finds the separator of delimited text."""

import re
from collections import Counter

from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.formats.options import SEPARATOR_NAMES
from kmdr_service.formats.source import Lines
from kmdr_service.formats.text.layout import first_rows, is_value
from kmdr_service.formats.text.records import single_spaced, split_rows

# Spaces also stand inside dates and names; such cells show that something else separates.
_STILL_JOINED = re.compile(r"[;|]|,\D|\D,|,$|,.*,|\..*,")
# Numbers aligned by spaces, before a tab that is no separator of its own.
_ALIGNED = re.compile(rb"(?m)^ *+(?:[-+.0-9?]++ ++){2,}+[-+.0-9?]++ *+\t\"")


def find_separator(head: Lines, decimal: str | None) -> str:
    """The one that cuts the first lines into rows of equal length, with the most digits in well-formed numbers."""
    comma_may_separate = decimal != "," or re.search(rb'"|[a-zA-Z],[a-zA-Z]', head.text)
    candidates = [separator for separator in SEPARATOR_NAMES if separator != "," or comma_may_separate]
    merits = {separator: merit for separator in candidates if (merit := _merit(head, separator))}
    if "\t" in merits and merits["\t"][1] == 1 and not _ALIGNED.search(head.text[:10_000]):
        merits.pop(" ", None)
    # With no merit anywhere there is one column, which a comma or a tab leaves whole.
    return max(merits, key=merits.__getitem__, default="," if comma_may_separate else "\t")


def is_cut_evenly(head: Lines) -> bool:
    """Whether a separator other than the space cuts all the first lines into the same number of cells."""
    merits = (_merit(head, separator) for separator in SEPARATOR_NAMES if separator != " ")
    return any(merit and merit[2] == 1 for merit in merits)


def _merit(head: Lines, separator: str) -> tuple[float, float, float] | None:
    """Digits in numbers and dates for each row; the share of rows of the usual length, in the lower half and in all."""
    if separator.encode() not in head.text:
        return None
    try:
        rows = first_rows(split_rows(single_spaced(head) if separator == " " else head, separator))
    except InvalidInput as error:
        if isinstance(error, LimitExceeded) and separator != " ":
            raise
        return None
    all_lengths = Counter(len(row.cells) for row in rows)
    rows = rows[len(rows) // 2 :]  # titles stand in the first half
    lengths = Counter(len(row.cells) for row in rows if row.n_filled > 1)
    cells = [cell for row in rows for cell in row.cells]
    if not lengths or lengths.total() * 2 < len(rows):
        return None
    if separator == " " and any(_STILL_JOINED.search(cell) for cell in cells if " " not in cell):  # else it was quoted
        return None
    digits = sum(map("".join(filter(is_value, cells)).count, "0123456789"))
    return digits / len(rows), max(lengths.values()) / len(rows), max(all_lengths.values()) / all_lengths.total()
