"""Features of a date."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.preprocessing.step import Feature, OnnxOperator, Step, Wanted, onnx_columns, places_of

_YEAR = 365.2425  # days
_FIRST_WEEKDAY = 3.0  # 1 January 1970 was a Thursday, and Monday is 0


@dataclass(frozen=True)
class DateParts(Step):
    """A date stays as its days since 1970, and gains its weekday and the sine and cosine of its place in the year."""

    dates: list[int]
    timed: list[int]  # those whose time of day varied in training, which gain that as a sine and cosine too
    step: Literal["dates"] = "dates"
    title = "the features of a date"

    @classmethod
    def fit(cls, X: Array, features: Sequence[Feature], wanted: Wanted) -> Self | None:
        dates = places_of(features, "date")
        return cls(dates, [place for place in dates if _times_vary(X[:, place])]) if dates else None

    def describe(self, features: Sequence[Feature]) -> list[Feature]:
        self._require(self.dates and self.dates == places_of(features, "date") and {*self.timed} <= {*self.dates})
        kept = list(features)
        for place in self.dates:
            parts = "time of year and time of day" if place in self.timed else "and time of year"
            kept[place] = features[place].after(f"days since 1970, weekday{',' * (place in self.timed)} {parts}")
        made = [features[place].derived(" weekday", "number") for place in self.dates]
        for cycle, places in (("year", self.dates), ("day", self.timed)):
            made += [features[at].derived(f" {wave} of {cycle}", "wave") for wave in ("sin", "cos") for at in places]
        return kept + made

    def apply(self, X: Array) -> Array:
        days, moments = (X[:, places].astype(np.float64) for places in (self.dates, self.timed))
        with np.errstate(invalid="ignore"):  # an infinity is refused later, by its row
            year, day = days * (math.tau / _YEAR), (moments - np.floor(moments)) * math.tau
            weekday = (np.floor(days) + _FIRST_WEEKDAY) % 7
            return np.hstack([X, weekday, np.sin(year), np.cos(year), np.sin(day), np.cos(day)])

    def onnx(self, op: OnnxOperator, X: str) -> str:
        def remainder(value: str, period: float) -> str:
            return op("Sub", value, op("Mul", op("Floor", op("Div", value, period)), period))

        def waves(places: list[int], period: float) -> list[str]:
            angle = op("Mul", remainder(onnx_columns(op, X, places), period), math.tau / period)
            return [op("Sin", angle), op("Sin", op("Add", angle, math.pi / 2))]  # onnxruntime has no float64 Cos

        weekday = remainder(op("Add", op("Floor", onnx_columns(op, X, self.dates)), _FIRST_WEEKDAY), 7.0)
        parts = waves(self.dates, _YEAR) + (waves(self.timed, 1.0) if self.timed else [])
        return op("Concat", X, weekday, *parts, axis=1)


def _times_vary(days: Array) -> bool:
    return bool(np.ptp(days.astype(np.float64) % 1) > 1e-6)
