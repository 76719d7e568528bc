"""Replacing numbers by their ranks, which tames long tails."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.data.chunks import MAX_MAGNITUDE
from kmdr_service.preprocessing.step import Feature, OnnxOperator, Step, Wanted, onnx_columns, places_of

KNOTS = 33
_SHARES = np.linspace(0, 1, KNOTS)


@dataclass(frozen=True)
class Ranks(Step):
    """Piecewise linear from 0 to 1 through a column's training quantiles, and level beyond them."""

    places: list[int]
    quantiles: list[list[float]]  # KNOTS for each of them
    width: int
    step: Literal["ranks"] = "ranks"
    title = "ranks"

    @classmethod
    def fit(cls, X: Array, features: Sequence[Feature], wanted: Wanted) -> Self | None:
        # Not a date's sines: they have no tail, and ranks would pull apart values that differ by rounding alone.
        numbers = places_of(features, "number", "date") if wanted.ranks else []
        is_flag = ((X == 0) | (X == 1)).all(axis=0) if numbers else []
        if not (places := [place for place in numbers if not is_flag[place]]):
            return None
        lines = np.array(X.T[places], np.float64, order="C")
        lines.sort(axis=1)  # then finding the quantiles is quick
        return cls(places, np.quantile(lines, _SHARES, axis=1).T.tolist(), X.shape[1])

    def describe(self, features: Sequence[Feature]) -> list[Feature]:
        ranked = set(self.places)
        self._require(self.width == len(features) and ranked <= set(places_of(features, "number", "date")))
        self._require(0 < len(ranked) == len(self.places) == len(self.quantiles))
        self._require(all(len(row) == KNOTS and np.abs(row).max() <= MAX_MAGNITUDE for row in self.quantiles))
        return [feature.after("ranked") if place in ranked else feature for place, feature in enumerate(features)]

    @cached_property
    def _curves(self) -> list[tuple[Floats, Floats]]:
        """For each column its distinct quantiles and their ranks. Tied ones share the mean of theirs."""
        knots = np.sort(self.quantiles, axis=1)
        ties = knots[:, :, None] == knots[:, None, :]
        is_first, ranks = ties.argmax(axis=2) == np.arange(KNOTS), (ties * _SHARES).sum(axis=2) / ties.sum(axis=2)
        return [(own[first], rank[first]) for own, rank, first in zip(knots, ranks, is_first, strict=True)]

    def apply(self, X: Array) -> Array:
        ranked = X.astype(np.float64)
        for place, curve in zip(self.places, self._curves, strict=True):
            ranked[:, place] = np.interp(ranked[:, place], *curve)
        return ranked

    def onnx(self, op: OnnxOperator, X: str) -> str:
        # The lowest rank, and of each segment's rise as much as the value has covered.
        starts, lengths, rises = np.zeros((3, len(self.places), KNOTS - 1))
        lengths[:] = 1
        for at, (knots, ranks) in enumerate(self._curves):
            used = (at, slice(len(knots) - 1))
            starts[used], lengths[used], rises[used] = knots[:-1], np.diff(knots), np.diff(ranks)
        values = op("Unsqueeze", onnx_columns(op, X, self.places), [2])
        covered = op("Clip", op("Div", op("Sub", values, starts), lengths), 0.0, 1.0)
        risen = op("ReduceSum", op("Mul", covered, rises), [2], keepdims=0)
        ranked = op("Add", risen, np.array([ranks[0] for _, ranks in self._curves]))
        order = np.arange(self.width)
        order[self.places] = self.width + np.arange(len(self.places))
        return onnx_columns(op, op("Concat", X, ranked, axis=1), order.tolist())
