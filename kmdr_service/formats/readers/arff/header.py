"""The attributes that an ARFF file declares, and the values in its lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from kmdr_service.data.columns import Kind
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.limits import check_columns
from kmdr_service.formats.tables.cells import listed, quoted

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s++({_QUOTED}|[^\s{{]++)\s*+(\{{.*\}}|[a-z]++)\s*+(.*)", re.IGNORECASE)
# A quote opens a value only at its start, so that O'Brien needs none.
_BEFORE_COMMENT = re.compile(rf"(?:(?<![^\s,{{])(?:{_QUOTED})|[^%])*+")
_CELL = re.compile(rf"(?:^|,)\s*+((?:(?<![^\s,])(?:{_QUOTED})(?![^\s,])|[^,])*+)")
_WORD = re.compile(rf"{_QUOTED}|[^\s,]++")
_KINDS: dict[str, Kind] = {"numeric": "number", "real": "number", "integer": "number", "string": "text", "date": "date"}
# From the letters of Java's SimpleDateFormat to strptime's.
_DIRECTIVES = {"yy": "%y", "y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "EEEE": "%A", "E": "%a"}
_DIRECTIVES |= {"H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p", "Z": "%z", "X": "%z", "z": "%Z"}


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: Kind
    omitted: str  # the value that a sparse row leaves out
    values: dict[str, None] | None = None  # of a nominal attribute, in order
    date_format: str | None = None

    @property
    def is_flag(self) -> bool:
        """Whether it is nominal, with values that read as 0 and 1."""
        return [value.lower() for value in self.values or ()] in (["0", "1"], ["false", "true"])

    def cell(self, word: str) -> str:
        """The text of a table's cell. Raises ValueError with the reason if the word does not fit the declaration."""
        if word in ("?", ""):
            return ""
        text = unquoted(word)
        if self.values is not None and text not in self.values:
            if text.casefold() not in map(str.casefold, self.values):
                raise ValueError(f"{quoted(text)} is not among the declared values {listed(self.values)}.")
        elif self.date_format:
            try:
                return datetime.strptime(text, self.date_format).isoformat()
            except (ValueError, re.error):
                raise ValueError(f"{quoted(text)} is not a date in the declared format.") from None
        return text


def read_header(lines: Iterator[tuple[int, str]]) -> list[Attribute]:
    """Takes the numbered lines up to @data."""
    attributes: list[Attribute] = []
    for number, line in lines:
        if line.lower() == "@data" and attributes:
            return attributes
        if not line.lower().startswith("@relation"):
            attributes.append(_attribute(number, line))
            check_columns(len(attributes))
    raise InvalidInput("The ARFF file has no line @data.")


def _attribute(number: int, line: str) -> Attribute:
    match = _ATTRIBUTE.fullmatch(line)
    if match and match[2].startswith("{"):
        words = split_cells(match[2][1:-1])
        values = dict.fromkeys(map(unquoted, words if len(words) > 1 else split_words(words[0]) or words))
        return Attribute(unquoted(match[1]), "category", next(iter(values)), values)
    if not match or match[2].lower() not in _KINDS:
        raise InvalidInput(
            f"In line {number}: {quoted(line)} declares no attribute of the types numeric, string, date or {{a, b}}."
        )
    kind = _KINDS[match[2].lower()]
    date_format = re.sub(r"'([^']*)'|([a-zA-Z])\2*|%", _directive, unquoted(match[3])) if kind == "date" else None
    return Attribute(unquoted(match[1]), kind, {"number": "0", "date": "1970-01-01"}.get(kind, ""), None, date_format)


def _directive(match: re.Match[str]) -> str:
    if not match[2]:
        return (match[0] if match[1] is None else match[1]).replace("%", "%%")
    return _DIRECTIVES.get(match[0]) or _DIRECTIVES.get(match[2], match[0])


def without_comment(line: str) -> str:
    return (match[0] if "%" in line and (match := _BEFORE_COMMENT.match(line)) else line).strip()


def split_cells(line: str) -> list[str]:
    """At commas outside quotes."""
    return [cell.strip() for cell in (_CELL.findall(line) if "'" in line or '"' in line else line.split(","))]


def split_words(line: str) -> list[str]:
    """Weka also takes spaces and tabs for commas."""
    return _WORD.findall(line)


def unquoted(word: str) -> str:
    if len(word) < 2 or word[0] not in "'\"" or word[-1] != word[0]:
        return word
    return re.sub(
        r"\\(.)", lambda escape: {"n": "\n", "t": "\t", "r": "\r"}.get(escape[1], escape[1]), word[1:-1]
    ).strip()
