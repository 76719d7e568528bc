"""One cell as a number: grouped digits, either decimal mark, percentages and amounts of money."""

import math
import re
from collections.abc import Iterable

from kmdr_service.formats.tables.cells import BLANK_MARKS, GROUP_MARKS, MINUS_SIGN, looks_like_number

CURRENCY_SIGNS = "$€£¥₹₩₽₺₪₫฿"
CURRENCY_WORDS = ("R$", "US$", "A$", "C$", "USD", "EUR", "GBP", "CHF", "JPY", "CNY", "INR", "CAD", "AUD", "kr", "zł")

_CURRENCY = "|".join([*map(re.escape, CURRENCY_WORDS), f"[{CURRENCY_SIGNS}]"])
_MINUS = f"[-({MINUS_SIGN}]"
_AMOUNT = re.compile(
    rf"(?P<sign>\+|{_MINUS})? ?(?:(?P<before>{_CURRENCY})\s*(?P<inner>{_MINUS})?)?"
    rf"(?P<digits>[0-9.,](?:[0-9.,{GROUP_MARKS}]*[0-9.,])?)(?:[eE](?P<power>[-+{MINUS_SIGN}]?[0-9]{{1,9}}))?"
    rf"(?P<behind>(?<=[0-9])-)?\s*(?P<after>%|{_CURRENCY})?(?P<close>\))?"
)
_LONGEST = 400  # characters; float64's largest number has 309 digits
_TRUTH = {"true": 1.0, "false": 0.0}


def _digits_pattern(decimal: str, groups: str) -> re.Pattern[str]:
    whole = rf"[1-9][0-9]{{0,2}}(?:[{groups}{GROUP_MARKS}][0-9]{{3}})+|[0-9]*"
    return re.compile(rf"({whole})(?:[{decimal}]([0-9]*))?")


# By decimal mark. Where a file has not shown its mark, points are decimal and commas fit no number.
_DIGITS = {None: _digits_pattern(".", ""), ".": _digits_pattern(".", ","), ",": _digits_pattern(",", ".")}
_NO_GROUPS = str.maketrans("", "", f".,{GROUP_MARKS}")


def parse_number(text: str, decimal: str | None) -> float:
    """Correctly rounded; NaN if the text is no number. 12% is 0.12, (30) and 30- are -30, and true is 1."""
    amount = _amount(text)
    digits = amount and _DIGITS[decimal].fullmatch(amount["digits"])
    if not amount or not digits or not (digits[1] or digits[2]):
        return _TRUTH.get(text.lower(), math.nan)
    sign = "-" if (amount["sign"] or amount["inner"] or amount["behind"]) not in (None, "+") else ""
    power = int((amount["power"] or "0").replace(MINUS_SIGN, "-")) - 2 * (amount["after"] == "%")
    return float(f"{sign}{digits[1].translate(_NO_GROUPS)}.{digits[2] or 0}e{power}")


def unit_of(text: str) -> str:
    """The percent sign or the currency of an amount."""
    return (amount["before"] or amount["after"] or "") if (amount := _amount(text)) else ""


def looks_like_amount(text: str) -> bool:
    """A number, with or without a unit, under either decimal mark."""
    return looks_like_number(amount["digits"] if (amount := _amount(text)) else text)


def _amount(text: str) -> re.Match[str] | None:
    match = _AMOUNT.fullmatch(text) if len(text) <= _LONGEST else None
    if not match or (match["before"] and match["after"]):
        return None
    if bool(match["sign"]) + bool(match["inner"]) + bool(match["behind"]) > 1:
        return None
    return match if ("(" in text) == bool(match["close"]) else None


class Blanks:
    """What stands for a missing number or date: the usual marks, and those of the option `blank`."""

    def __init__(self, spellings: Iterable[str] = ()) -> None:
        self.added = {spelling.strip().lower() for spelling in spellings}
        self._texts = BLANK_MARKS | self.added
        # -999 is also written -999.0, or stored as a number.
        self.numbers = [number for text in self.added if math.isfinite(number := parse_number(text, None))]

    def __contains__(self, text: str) -> bool:
        return text.lower() in self._texts
