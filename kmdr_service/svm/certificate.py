"""How far a point is from the optimum, and why a solve ended."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.protocol import Batch


class Stop(Enum):
    """From best to worst."""

    TOL = "the violation is under tol"
    GAP = "the duality gap is under gap"
    STEP_LIMIT = "the solver reached its limit of steps"
    STALLED = "the solver stopped making progress"
    TIME = "max_time ran out"

    @property
    def converged(self) -> bool:
        return self in (Stop.TOL, Stop.GAP)

    def worse(self, other: "Stop") -> "Stop":
        return max(self, other, key=list(Stop).index)


@dataclass(frozen=True)
class Certificate:
    stop: Stop
    violation: float
    gap: float  # relative; see `gap_scale`
    dual: float
    rounds: int = 0

    def join(self, other: "Certificate") -> "Certificate":
        """Of two solves together."""
        worst = (max(self.violation, other.violation), max(self.gap, other.gap))
        return Certificate(self.stop.worse(other.stop), *worst, self.dual + other.dual, self.rounds + other.rounds)


def gap_scale(dual: Any, gap: Any, mass: Any, spread: Any) -> Any:
    """What a gap is relative to: the objective, or `sum|beta| * std(f)` if that is less.

    The objective alone can be large for reasons that the model has no say in: an outlier in a regression, the
    constant part of one class, a tiny C.
    """
    return np.maximum(np.minimum(np.maximum(abs(dual), abs(dual + gap)), mass * spread), 1e-300)


def extremes(batch: Batch, beta: Floats, g: Floats) -> tuple[Floats, Floats]:
    """For each programme, the largest g that may rise and the smallest that may fall."""
    return np.where(beta < batch.hi, g, -np.inf).max(axis=1), np.where(beta > batch.lo, g, np.inf).min(axis=1)


def thresholds(batch: Batch, beta: Floats, g: Floats) -> Floats:
    """b as LIBSVM takes it: the mean g of the free variables, or else the middle of the interval that is allowed."""
    free = (beta > batch.lo) & (beta < batch.hi)
    counts: Array = np.count_nonzero(free, axis=1)
    means: Floats = np.einsum("ij,ij->i", g, free) / np.maximum(counts, 1)
    if not counts.all():
        top, bottom = extremes(batch, beta, g)
        middles = (np.where(top > -np.inf, top, bottom) + np.where(bottom < np.inf, bottom, top)) / 2
        means = np.where(counts, means, middles)
    return means


def gaps_and_duals(batch: Batch, beta: Floats, g: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Each programme's relative duality gap at the threshold b, and its objective."""
    excess, f = g - b[:, None], batch.p - g
    gap = np.maximum(excess * (batch.hi - beta), excess * (batch.lo - beta)).sum(axis=1)
    dual = (beta * (batch.p + g)).sum(axis=1) / 2
    spread = f.std(axis=1, where=np.arange(f.shape[1]) < batch.lengths[:, None])
    return np.minimum(gap / gap_scale(dual, gap, abs(beta).sum(axis=1), spread), 1e300), dual
