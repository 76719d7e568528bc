"""Losses of unseen rows, and when a difference between two models' is worth telling."""

import math
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Array, Floats

_CLEAR_SHARE = 0.1  # of the rival's loss
_CLEAR_ACCURACY = 0.005


@dataclass(frozen=True, eq=False)
class Losses:
    """For each row, 1 if it is wrong, or its squared error."""

    values: Floats
    weights: Floats
    measure: str  # "accuracy", "balanced accuracy" or "RMSE"

    @classmethod
    def of(cls, predicted: Array, truth: Array, weights: Floats, measure: str) -> "Losses":
        if measure == "RMSE":
            return cls((predicted - truth.astype(np.float64)) ** 2, weights, measure)
        if measure == "balanced accuracy":
            _, classes = np.unique(truth, return_inverse=True)
            weights = weights / np.bincount(classes, weights)[classes]
        return cls((predicted != truth).astype(np.float64), weights, measure)

    @property
    def mean(self) -> float:
        return float(np.average(self.values, weights=self.weights))

    def __str__(self) -> str:
        return f"{math.sqrt(self.mean):.4g}" if self.measure == "RMSE" else f"{1 - self.mean:.1%}"

    def lead_over(self, rival: "Losses") -> tuple[float, float]:
        """By how much the mean is under the rival's on the same rows, and the standard error of that."""
        lead, unit = rival.mean - self.mean, max(rival.mean, self.mean) or 1.0  # whose square may not be finite
        spread = np.linalg.norm((rival.values - self.values - lead) / unit * self.weights) / self.weights.sum()
        return lead, float(spread) * unit

    def clearly_beats(self, rival: "Losses", standard_errors: float = 2.0) -> bool:
        lead, error = self.lead_over(rival)
        least = 0 if self.measure == "RMSE" else _CLEAR_ACCURACY
        return lead > max(_CLEAR_SHARE * rival.mean, least, standard_errors * error)

    def is_ahead_of(self, rival: "Losses", standard_errors: float = 1.0) -> bool:
        lead, error = self.lead_over(rival)
        return lead > standard_errors * error

    def hardly_beats(self, trivial: "Losses") -> bool:
        return trivial.mean > 0 and trivial.mean - self.mean < _CLEAR_SHARE * trivial.mean
