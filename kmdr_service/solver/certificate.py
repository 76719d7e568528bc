"""How far a point is from the optimum, and why a solve ended."""

import math
from dataclasses import dataclass
from enum import Enum

import numpy as np
from typing_extensions import TypedDict

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.qp import QPBatch
from kmdr_service.runtime.jit import compiled, read_only
from kmdr_service.runtime.threads import spread


class StopReason(Enum):
    """From best to worst."""

    TOL = "the violation is under tol"
    GAP = "the duality gap is under gap"
    STEP_LIMIT = "the solver reached its limit of steps"
    STALLED = "the solver stopped making progress"
    TIME = "max_time ran out"

    @property
    def converged(self) -> bool:
        return self in (StopReason.TOL, StopReason.GAP)

    @property
    def place(self) -> int:
        return list(StopReason).index(self)

    def worse(self, other: "StopReason") -> "StopReason":
        return self if self is other or self.place > other.place else other


@dataclass(frozen=True)
class Certificate:
    stop: StopReason
    violation: float
    gap: float  # relative; see `gap_scale`
    dual: float
    rounds: int = 0

    def reason(self, wanted_gap: float) -> str:
        """Of several QPs, some may have met `tol` while their gap was still above the one wanted."""
        is_mixed = self.stop is StopReason.GAP and self.gap >= wanted_gap
        return "each pair of classes met one of the two stopping rules" if is_mixed else self.stop.value

    def join(self, other: "Certificate") -> "Certificate":
        """For two QPs together: the worse of their measures, and the sums of their objectives and rounds."""
        worst = (max(self.violation, other.violation), max(self.gap, other.gap))
        return Certificate(self.stop.worse(other.stop), *worst, self.dual + other.dual, self.rounds + other.rounds)


@dataclass(frozen=True, eq=False)
class Solution:
    beta: Floats  # (QPs, width)
    thresholds: Floats  # (QPs,): b
    stops: Array  # (QPs,): places in `StopReason`
    violations: Floats
    gaps: Floats
    duals: Floats
    rounds: int = 0

    def __getitem__(self, qps: slice) -> "Solution":
        measures = (self.violations[qps], self.gaps[qps], self.duals[qps])
        return Solution(self.beta[qps], self.thresholds[qps], self.stops[qps], *measures, self.rounds)

    @property
    def certificate(self) -> Certificate:
        """Of all the QPs together."""
        measures = (float(self.violations.max()), float(self.gaps.max()), float(self.duals.sum()))
        return Certificate(list(StopReason)[self.stops.max()], *measures, self.rounds)


class GapPoint(TypedDict):
    seconds: float
    round: int
    gap: float
    violation: float


@compiled
def gap_scale(dual: float, gap: float, mass: float, deviation: float) -> float:
    """What a gap is relative to: the objective, or `sum|beta| * std(f)` if that is less.

    The objective alone can be large for reasons that the model has no say in: an outlier in a regression, the
    constant part of one class, a tiny C.
    """
    return max(min(max(abs(dual), abs(dual + gap)), mass * deviation), 1e-300)


def measure(batch: QPBatch, beta: Floats, g: Floats) -> Floats:
    """(4, QPs): the thresholds b, the violations, the relative duality gaps at b, and the objectives.

    b is LIBSVM's: the mean g of the free variables, or else the middle of the allowed interval.
    """
    out, given = np.empty((4, len(beta))), tuple(map(read_only, (batch.lengths, batch.p, batch.lo, batch.hi, beta, g)))
    spread(lambda first, stop: _measure(first, stop, out, *given), len(beta), 8 * beta.shape[1])
    return out


@compiled
def _measure(
    first: int, stop: int, out: Floats, lengths: Array, p: Floats, lo: Floats, hi: Floats, beta: Floats, g: Floats
) -> None:
    for i in range(first, stop):
        top, bottom, total, free, mean = -np.inf, np.inf, 0.0, 0, 0.0
        for t in range(lengths[i]):
            may_rise, may_fall = beta[i, t] < hi[i, t], beta[i, t] > lo[i, t]
            top, bottom = max(top, g[i, t] if may_rise else -np.inf), min(bottom, g[i, t] if may_fall else np.inf)
            total += g[i, t] * (may_rise & may_fall)  # a product, so that a NaN anywhere shows
            free, mean = free + (may_rise & may_fall), mean + (p[i, t] - g[i, t])
        middle = bottom if top == -np.inf else top if bottom == np.inf else (top + bottom) / 2
        b, mean = total / free if free else middle + total, mean / lengths[i]
        gap = dual = mass = squares = 0.0
        for t in range(lengths[i]):
            gap += max((g[i, t] - b) * (hi[i, t] - beta[i, t]), (g[i, t] - b) * (lo[i, t] - beta[i, t]))
            dual, mass = dual + beta[i, t] * (p[i, t] + g[i, t]) / 2, mass + abs(beta[i, t])
            squares += (p[i, t] - g[i, t] - mean) ** 2
        # Past 1 a relative gap says no more, and where f is constant it has no scale.
        scale = max(gap_scale(dual, gap, mass, math.sqrt(squares / lengths[i])), gap)
        out[0, i], out[1, i], out[2, i], out[3, i] = b, max(top - bottom, 0.0), gap / scale, dual
