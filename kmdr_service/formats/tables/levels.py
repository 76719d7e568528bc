"""The values of a category, and which of them a cell means."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from kmdr_service.data.columns import PUBLIC_LEVELS
from kmdr_service.formats.limits import MAX_LEVELS
from kmdr_service.formats.tables.cells import NameIndex
from kmdr_service.formats.tables.numbers import parse_number, unit_of

_WHOLE_WITH_ZEROS = re.compile(r"(-?[0-9]+)[.,]0+")
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}[.,]000")
# Data frames turn these into one null, so each stands in for the others: the first that a model has.
_NULLS = ("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>", "?")


def category(text: str) -> str:
    """For the option `categorical`: one spelling for 1 and 1.0, for TRUE and True, for a null and NaN."""
    if text in ("nan", "<NA>"):
        return ""
    return text.lower() if text.lower() in ("true", "false") else _without_zeros(text)


def level_key(text: str) -> str:
    """Cells with the same key are one value of a found category."""
    key = unicodedata.normalize("NFKC", _without_zeros(text)).casefold()
    return key[:-1] if key.endswith(".") and key[-2:-1].isalpha() else key


def _without_zeros(text: str) -> str:
    whole = _WHOLE_WITH_ZEROS.fullmatch(text)
    return whole[1] if whole and not _THOUSANDS.fullmatch(text) else text


def levels_of(counts: Mapping[str, int]) -> list[str]:
    """Each value in its commonest spelling, in the order that `Columns.levels` describes."""
    totals: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        totals[spellings.setdefault(level_key(text), _without_zeros(text))] += counts[text]
    common = sorted(totals, key=lambda text: (-totals[text], text))
    return sorted(common[:PUBLIC_LEVELS]) + sorted(common[PUBLIC_LEVELS:MAX_LEVELS])


class LevelIndex:
    """Finds a cell among the values of a found category."""

    def __init__(self, values: Sequence[str]) -> None:
        self._values = values
        self._codes = {level_key(value): code for code, value in enumerate(values)}
        self._null = next((self._codes[null] for null in _NULLS if null in self._codes), -1)

    def code(self, text: str) -> int:
        """-1 for a value that is not among them."""
        code = self._codes.get(level_key(text))
        return self._respelt(text) if code is None else code

    def _respelt(self, text: str) -> int:
        return self._null if text.lower() in _NULLS else self._by_number.get(_plain_number(text), -1)

    @cached_property
    def _by_number(self) -> dict[float, int]:
        """A column that holds only 01 and 1.50 comes from other formats as 1 and 1.5."""
        numbers = list(map(_plain_number, self._values))
        counts = Counter(numbers)
        return {number: code for code, number in enumerate(numbers) if abs(number) < 2**53 and counts[number] == 1}


class CategoryIndex(LevelIndex):
    """For the option `categorical`, whose values may differ in case alone."""

    def __init__(self, values: Sequence[str], *, merges_thousands: bool) -> None:
        super().__init__(values)
        self._names, self._merges_thousands = NameIndex(values), merges_thousands

    def code(self, text: str) -> int:
        if self._merges_thousands and _THOUSANDS.fullmatch(text):
            text = text[:-4]
        found = self._names.matches(category(text))
        return found[0] if len(found) == 1 else -1 if found else self._respelt(text)


def _plain_number(text: str) -> float:
    return math.nan if unit_of(text) or "(" in text else parse_number(text, None)
