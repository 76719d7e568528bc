"""One cell as a date or a time, in days since 1970-01-01 UTC. A time without a zone is taken as UTC."""

import math
import re
from datetime import datetime, time, timedelta
from functools import lru_cache
from typing import Literal

MICROSECONDS_A_DAY = 86_400e6
Order = Literal["day first", "month first", "either", "fixed"]

_EPOCH, _NO_DATE, _LONGEST = datetime(1970, 1, 1), (math.nan, math.nan), 64
_TIME = re.compile(
    r"(?:^|(?<=[0-9])t|,? (?:at )?)(?P<clock>[0-9]{1,2}(?::[0-9]{2}){1,2}|(?<=t)(?:[0-9]{2}){1,3})"
    r"(?P<fraction>[.,][0-9]+)? ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?P<zone>[-+][0-9]{2}(?::?[0-9]{2})?)?$"
)
_MONTH = (
    r"(?P<b>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY, _YEAR = r"(?P<d>[0-9]{1,2})(?:st|nd|rd|th|\.)?", r"(?:(?P<Y>[0-9]{4})|(?P<y>[0-9]{2}))"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
# The groups are named by strptime's directives. In the first shape, day and month may be swapped.
_SHAPES = [
    re.compile(_WEEKDAY + shape)
    for shape in (
        rf"(?![0-9]\.[0-9]+\.[0-9]{{2}}$|[0-9]+\.[0-9]\.[0-9]{{2}}$)"  # 1.2.10 is a version
        rf"(?P<d>[0-9]{{1,2}})([-/]|\. ?)(?P<m>[0-9]{{1,2}})\2{_YEAR}",
        r"(?P<Y>[0-9]{4})([-/.])(?P<m>[0-9]{1,2})\2(?P<d>[0-9]{1,2})",
        r"(?P<Y>[12][0-9]{3})(?P<m>[0-9]{2})(?P<d>[0-9]{2})",
        r"(?P<Y>(?:19|20)[0-9]{2})-(?P<m>[0-9]{2})",
        rf"{_MONTH}[- ](?P<Y>[0-9]{{4}})",
        rf"{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}",
        rf"{_MONTH}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}",
        rf"(?P<Y>[0-9]{{4}})[-/ ]{_MONTH}[-/ ]{_DAY}",
    )
]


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


def _readings(text: str) -> tuple[float, float]:
    """With the day first, and with the month first."""
    if not 4 <= len(text) <= _LONGEST:
        return _NO_DATE
    text, since_midnight = " ".join(text.lower().split()), 0
    if clock := _TIME.search(text):
        try:
            text, since_midnight = text[: clock.start()], _microseconds(clock)
        except ValueError:
            return _NO_DATE
    by_day, by_month = _midnights(text) if text or not clock else (0, 0)
    return (by_day + since_midnight) / MICROSECONDS_A_DAY, (by_month + since_midnight) / MICROSECONDS_A_DAY


def _microseconds(clock: re.Match[str]) -> int:
    digits = clock["clock"]
    if clock["fraction"] and len(digits.replace(":", "")) < 5:  # 12:30.5 is minutes and seconds
        raise ValueError(digits)
    moment = time.fromisoformat(f"{'0' * (digits[1] == ':')}{digits}{clock['fraction'] or ''}{clock['zone'] or ''}")
    if clock["half"] and moment.hour > 12:
        raise ValueError(digits)
    hour = moment.hour % 12 + 12 * (clock["half"] == "pm") if clock["half"] else moment.hour
    offset = (moment.utcoffset() or timedelta()) // timedelta(microseconds=1)
    return ((hour * 60 + moment.minute) * 60 + moment.second) * 1_000_000 + moment.microsecond - offset


@lru_cache(maxsize=1 << 12)
def _midnights(text: str) -> tuple[float, float]:
    for shape in _SHAPES:
        if match := shape.fullmatch(text):
            parts = {key: part[:3] if key == "b" else part for key, part in match.groupdict().items() if part}
            by_day = _midnight(parts)
            return by_day, _midnight(parts | {"d": parts["m"], "m": parts["d"]}) if shape is _SHAPES[0] else by_day
    return _NO_DATE


def _midnight(parts: dict[str, str]) -> float:
    try:
        day = datetime.strptime(" ".join(parts.values()), " ".join(f"%{key}" for key in parts))
    except ValueError:
        return math.nan
    return (day - _EPOCH) // timedelta(microseconds=1)
