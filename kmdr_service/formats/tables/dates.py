"""One cell as a date or a time, in days since 1970-01-01 UTC. A time without a zone is taken as UTC.

dateutil does the parsing. It finds a date in almost anything ("May", "1.2.10") and swaps day and month to make one fit,
so it is only shown text with the outline of a date. It is also slow, so day and clock are parsed apart, and cached.
"""

import math
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Literal

from dateutil.parser import parser, parserinfo

MICROSECONDS_A_DAY = 86_400e6
FIRST_SHORT_YEAR = 1950  # two digits stand for the hundred years from here on
Order = Literal["day first", "month first", "either", "fixed"]

_EPOCH, _NO_DATE, _LONGEST = datetime(1970, 1, 1, tzinfo=UTC), (math.nan, math.nan), 64
_CLOCK = re.compile(
    r"(?:(?:^|,? (?:at )?)(?=\d\d?:)|(?<=\d)t)(?P<hour>\d\d?)"
    r"(?::?(?P<minute>\d\d)(?::?(?P<second>[0-5]\d(?:[.,]\d+)?))?)?"
    r"(?P<half> ?[ap]\.?m\.?)?(?: ?(?:z|utc|gmt))?(?P<zone> ?[-+]\d\d(?::?\d\d)?)?(?= |$)",
    re.ASCII,
)
_WEEKDAY = r"(?:[a-z]{3,9}\.?,? )?"
_YEAR_FIRST = re.compile(_WEEKDAY + r"(?:\d{4}([-/.])\d\d?\1\d\d?|[12]\d{7}|(?:19|20)\d\d-\d\d)", re.ASCII)
# With points and a short year, day and month need two digits: 1.2.10 is a version.
_YEAR_LAST = re.compile(
    _WEEKDAY + r"(?:\d\d?([-/])\d\d?\1\d\d(?:\d\d)?|(?:\d\d?\. ?){2}\d{4}|(?:\d\d\.){2}\d\d)", re.ASCII
)
_MONTH_NAME = re.compile("|".join(names[0].lower() for names in parserinfo.MONTHS))
_DIGITS = re.compile("[0-9]+")


class _FixedCentury(parserinfo):  # type: ignore[misc]
    """dateutil's own century moves with the clock, and would change what a model is given."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if century_specified or year >= 100 else FIRST_SHORT_YEAR + (year - FIRST_SHORT_YEAR) % 100


_PARSER = parser(_FixedCentury())


def parse_date(text: str, day_first: bool | None) -> float:
    """NaN if the text is no date. `day_first` settles 03/04/2021, which is NaN without it."""
    by_day, by_month = _readings(text)
    if by_day == by_month or math.isnan(by_month):
        return by_day
    if math.isnan(by_day):
        return by_month
    return math.nan if day_first is None else by_day if day_first else by_month


def date_order(text: str) -> Order | None:
    """What a date shows of its column's order of day and month; None if it is no date."""
    by_day, by_month = _readings(text)
    if math.isnan(by_day):
        return None if math.isnan(by_month) else "month first"
    return "day first" if math.isnan(by_month) else "fixed" if by_day == by_month else "either"


def has_doubtful_century(date: str) -> bool:
    """Whether its year is two digits from 40 to 49, which are likelier to mean the last century than this one."""
    return re.search(r"(?<!\d)4\d(?!\d)", _CLOCK.sub("", date.lower())) is not None


def _readings(text: str) -> tuple[float, float]:
    """With the day first, and with the month first."""
    if not 4 <= len(text) <= _LONGEST:
        return _NO_DATE
    text, time = " ".join(text.lower().split()), 0.0
    if clock := _CLOCK.search(text):
        time = _minute(f"{clock['hour']}:{clock['minute'] or '00'}{clock['half'] or ''}{clock['zone'] or ''}")
        time += round(float((clock["second"] or "0").replace(",", ".")) * 1e6)
        text = text[: clock.start()] + text[clock.end() :]
    by_day, by_month = _midnights(text.strip()) if text or not clock else (0, 0)
    return (by_day + time) / MICROSECONDS_A_DAY, (by_month + time) / MICROSECONDS_A_DAY


@lru_cache(maxsize=1 << 12)
def _minute(text: str) -> float:
    return _microseconds(_parsed(text.replace(".", "")))


def _midnights(text: str) -> tuple[float, float]:
    is_outlined = _YEAR_FIRST.fullmatch(text) or _YEAR_LAST.fullmatch(text) or _MONTH_NAME.search(text)
    return _outlined_midnights(text) if is_outlined else _NO_DATE


@lru_cache(maxsize=1 << 15)
def _outlined_midnights(text: str) -> tuple[float, float]:
    numbers = _DIGITS.findall(text)
    short = [int(number) for number in numbers if len(number) <= 2]
    if _YEAR_FIRST.fullmatch(text):
        return (_microseconds(_parsed(text)),) * 2
    if _YEAR_LAST.fullmatch(text):
        by_day, by_month = (_parsed(text.replace(". ", "."), day_first) for day_first in (True, False))
        return (
            _microseconds(by_day if by_day and [by_day.day, by_day.month] == short[:2] else None),
            _microseconds(by_month if by_month and [by_month.month, by_month.day] == short[:2] else None),
        )
    # Beside the month's name there must be a year, and no other number but the day.
    if sorted(map(len, numbers)) not in ([4], [1, 4], [2, 4]) and list(map(len, numbers)) not in ([1, 2], [2, 2]):
        return _NO_DATE
    day = _parsed(text, default=datetime(1, 1, 1, tzinfo=UTC))
    is_whole = day and day.year > 1 and day.day == (short or [1])[0] and not (day.hour or day.minute or day.second)
    return (_microseconds(day if is_whole else None),) * 2


def _parsed(text: str, day_first: bool = False, default: datetime = _EPOCH) -> datetime | None:
    try:
        moment: datetime = _PARSER.parse(text, default, dayfirst=day_first)
        moment.utcoffset()  # raises if it is more than a day
    except (ValueError, OverflowError):
        return None
    return moment


def _microseconds(moment: datetime | None) -> float:
    return math.nan if moment is None else (moment - _EPOCH) // timedelta(microseconds=1)
