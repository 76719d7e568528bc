"""How far a point is from the optimum, and why a solve ended."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
from typing_extensions import TypedDict

from kmdr_service.arrays import Floats
from kmdr_service.backends.qp import QPBatch
from kmdr_service.runtime.jit import compiled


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

    def worse(self, other: "StopReason") -> "StopReason":
        return self if self is other else max(self, other, key=list(StopReason).index)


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
    certificates: list[Certificate]

    def __getitem__(self, qps: slice) -> "Solution":
        return Solution(self.beta[qps], self.thresholds[qps], self.certificates[qps])


class GapPoint(TypedDict):
    seconds: float
    round: int
    gap: float
    violation: float


def gap_scale(dual: Any, gap: Any, mass: Any, spread: Any) -> Any:
    """What a gap is relative to: the objective, or `sum|beta| * std(f)` if that is less.

    The objective alone can be large for reasons that the model has no say in: an outlier in a regression, the
    constant part of one class, a tiny C.
    """
    return np.maximum(np.minimum(np.maximum(abs(dual), abs(dual + gap)), mass * spread), 1e-300)


@compiled
def violations_and_thresholds(lo: Floats, hi: Floats, beta: Floats, g: Floats) -> Floats:
    """(2, QPs): the violations and the thresholds b.

    b is LIBSVM's: the mean g of the free variables, or else the middle of the allowed interval.
    """
    out = np.empty((2, len(beta)))
    for i in range(len(beta)):
        top, bottom, total, free = -np.inf, np.inf, 0.0, 0
        for t in range(beta.shape[1]):
            may_rise, may_fall = beta[i, t] < hi[i, t], beta[i, t] > lo[i, t]
            top, bottom = max(top, g[i, t] if may_rise else -np.inf), min(bottom, g[i, t] if may_fall else np.inf)
            total += g[i, t] * (may_rise & may_fall)  # a product, so that a NaN anywhere shows
            free += may_rise & may_fall
        middle = bottom if top == -np.inf else top if bottom == np.inf else (top + bottom) / 2
        out[0, i], out[1, i] = max(top - bottom, 0.0), total / free if free else middle + total
    return out


def gaps_and_duals(batch: QPBatch, beta: Floats, g: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Each qp's relative duality gap at the threshold b, and its objective."""
    excess, f = g - b[:, None], batch.p - g
    gap = np.maximum(excess * (batch.hi - beta), excess * (batch.lo - beta)).sum(axis=1)
    dual = (beta * (batch.p + g)).sum(axis=1) / 2
    spread = f.std(axis=1, where=np.arange(f.shape[1]) < batch.lengths[:, None])
    # Past 1 a relative gap says no more, and where f is constant it has no scale.
    return np.minimum(gap / np.maximum(gap_scale(dual, gap, abs(beta).sum(axis=1), spread), gap), 1), dual
