"""What every reader needs to know about a single cell or column name."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice

from kmdr_service.errors import InvalidInput

MISSING_MARKS = frozenset(
    {"", "?", "-", "--", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "inf", "-inf", "+inf"}
)
LABEL_NAMES = frozenset({"label", "class", "target", "outcome"})
MINUS_SIGN = "\u2212"
# Between groups of three digits: a space, no-break spaces, or an apostrophe.
GROUP_MARKS = " \u00a0\u202f'\u2019"

_NUMBER = re.compile(
    rf"[-+{MINUS_SIGN}]?(?:[0-9]{{1,3}}(?:[.,{GROUP_MARKS}][0-9]{{3}})+(?:[.,][0-9]*)?|[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)"
    r"(?:e[-+]?[0-9]+)?(?<!,)|true|false",
    re.IGNORECASE,
)
_WHOLE_WITH_ZEROS = re.compile(r"(-?[0-9]+)[.,]0+")


class BadCell(Exception):
    """A cell that is not a finite number. Whoever asked for numbers knows the column's name and what to advise."""

    def __init__(self, row: int, column: int, advice: str = "") -> None:
        self.row, self.column, self.advice = row, column, advice


def looks_like_number(cell: str) -> bool:
    """In any of the spellings that people use; which of them holds is settled for a file as a whole."""
    return _NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING_MARKS


def as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    return "" if value is None else str(value).strip()


def category(text: str) -> str:
    """One spelling for a value that formats write differently: 1 and 1.0, TRUE and True, a null and NaN."""
    if whole := _WHOLE_WITH_ZEROS.fullmatch(text):
        return whole[1]
    if text in ("nan", "<NA>"):
        return ""
    return text.lower() if text.lower() in ("true", "false") else text


def loose(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


class NameIndex:
    """Finds a name as it is written or, failing that, in another case or spacing."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact: dict[str, list[int]] = {}
        self._loose: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            self._exact.setdefault(name.strip(), []).append(position)
            self._loose.setdefault(loose(name), []).append(position)

    def matches(self, name: str) -> list[int]:
        return self._exact.get(name.strip()) or self._loose.get(loose(name), [])

    def find(self, name: str) -> int | None:
        found = self.matches(name)
        if len(found) > 1:
            raise InvalidInput(f"Columns {found[0] + 1} and {found[1] + 1} are both named {quoted(name)}. Rename one.")
        return found[0] if found else None


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Iterable[str], most: int = 12) -> str:
    shown = [quoted(name) for name in islice(names, most + 1)]
    return ", ".join(shown[:most]) + (" and more" if len(shown) > most else "")
