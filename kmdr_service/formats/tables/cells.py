"""What every reader needs to know about a single cell or column name."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice

from kmdr_service.errors import InvalidInput

BLANK_MARKS = frozenset({"", "?", "-", "--", ".", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"})
BLANK_MARKS |= {"n.a.", "\u2013", "\u2014"}  # and the dashes that word processors make of a hyphen
MISSING_MARKS = BLANK_MARKS - {"nat"} | {"inf", "-inf", "+inf"}  # among labels, and where a header is sought
LABEL_NAMES = frozenset({"label", "class", "target", "outcome", "@@class@@"})  # the last is Weka's, for text
MINUS_SIGN = "\u2212"
# Between groups of three digits: a space, no-break spaces, or an apostrophe.
GROUP_MARKS = " \u00a0\u202f'\u2019"

_NUMBER = re.compile(
    rf"[-+{MINUS_SIGN}]?(?:[0-9]{{1,3}}(?:[.,{GROUP_MARKS}][0-9]{{3}})+(?:[.,][0-9]*)?|[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)"
    r"(?:e[-+]?[0-9]+)?(?<!,)|true|false",
    re.IGNORECASE,
)
ERROR_VALUE = re.compile(
    r"#(ref!|div/0!|value!|name\?|num!|null!|spill!|calc!|error!|####+)|err:5[0-9]{2}", re.IGNORECASE
)
_ROW_NUMBER_NAME = re.compile(
    r"id|index|idx|#|row|(?:(?:row|serial|s[rl]?)\.? ?)?(?:no\.?|nr\.?)|(?:row|serial) ?(?:id|num|number)"
)
_ID_NAME = re.compile(r"(?:^|[\W_])(?i:id|uuid|guid)$|[a-z](?:Id|ID)$|^(?i:id)[\W_]")


def looks_like_number(cell: str) -> bool:
    """In any of the spellings that people use; which of them holds is settled for a file as a whole."""
    return _NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING_MARKS


def as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    return "" if value is None else str(value).strip()


def as_prose(value: object) -> str:
    """The cell of a text column. pandas has NaN or NA for a blank, which are no words."""
    text = as_text(value)
    return "" if text in ("nan", "<NA>") and not isinstance(value, str) else text


def is_id_name(name: str) -> bool:
    return _ID_NAME.search(name.strip()) is not None or is_row_number_name(name)


def is_row_number_name(name: str) -> bool:
    return _ROW_NUMBER_NAME.fullmatch(loose(name)) is not None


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
