"""Filling blanks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.data.chunks import MAX_MAGNITUDE
from kmdr_service.data.columns import iso_dates
from kmdr_service.preprocessing.step import Feature, OnnxOperator, Step, Wanted, onnx_columns, onnx_number


@dataclass(frozen=True)
class Fill(Step):
    """A blank gets its column's training median. A column that had blanks in training gains a 0/1 flag for them."""

    medians: list[float]  # one for each column
    flagged: list[int]
    step: Literal["fill"] = "fill"
    title = "the filling of blanks"

    @classmethod
    def fit(cls, X: Array, features: Sequence[Feature], wanted: Wanted) -> Self | None:
        if not wanted.fill:
            return None
        kinds, lines = np.array([feature.kind for feature in features]), np.array(X.T, order="C")
        lines.sort(axis=1)  # blanks come last
        known = len(X) - np.isnan(lines).sum(axis=1)
        lower, upper = (lines[np.arange(len(lines)), at].astype(np.float64) for at in ((known - 1) // 2, known // 2))
        # Halfway between two dates there may be a time of day that the column does not have.
        medians = np.where(kinds == "date", lower, upper - (upper - lower) / 2)
        has_median = (kinds != "code") & (kinds != "indicator") & (known > 0)
        medians = np.where(has_median, medians, np.where(kinds == "code", -1.0, 0.0))
        return cls(medians.tolist(), np.flatnonzero(has_median & (known < len(X))).tolist())

    def describe(self, features: Sequence[Feature]) -> list[Feature]:
        self._require(len(self.medians) == len(features) and np.abs(self.medians).max() <= MAX_MAGNITUDE)
        self._require(set(self.flagged) <= set(range(len(features))))
        filled = list(features)
        for place in self.flagged:
            median, feature = self.medians[place], features[place]
            shown = iso_dates(np.array([median]))[0] if feature.kind == "date" else f"{median:.6g}"
            filled[place] = feature.after(f"blanks get the median, {shown}, and a flag")
        return filled + [features[place].derived(" is blank", "indicator") for place in self.flagged]

    def apply(self, X: Array) -> Array:
        is_blank = np.isnan(X)
        if is_blank.any():
            X = np.where(is_blank, np.array(self.medians), X)
        return np.hstack([X, is_blank[:, self.flagged]]) if self.flagged else X

    def onnx(self, op: OnnxOperator, X: str) -> str:
        is_blank = op("Not", op("Equal", X, X))
        filled = op("Where", is_blank, np.array(self.medians), X)
        flags = [onnx_number(op, onnx_columns(op, is_blank, self.flagged))] if self.flagged else []
        return op("Concat", filled, *flags, axis=1)
