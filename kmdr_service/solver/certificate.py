"""How far a point is from the optimum, and why a solve ended."""

import math
from dataclasses import dataclass, replace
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
    offsets: Floats  # as in `Status`
    violations: Floats
    gaps: Floats
    duals: Floats
    stops: Array  # places in `StopReason`
    steps: Array
    rounds: int = 0

    def __getitem__(self, qps: slice) -> "Solution":
        return replace(self, **{name: part[qps] for name, part in vars(self).items() if name != "rounds"})

    def after(self, earlier: "Solution | None") -> "Solution":
        """With the work of the solve that it started from."""
        return replace(self, steps=self.steps + earlier.steps, rounds=self.rounds + earlier.rounds) if earlier else self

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
    """(5, QPs): the thresholds b, the offsets, the violations, the relative duality gaps at b, and the objectives.

    b is LIBSVM's: the mean g of the free variables, or else the middle of the allowed interval.
    """
    out, splits = (
        np.empty((5, len(beta))),
        batch.lengths - (0 if batch.in_second is None else batch.in_second.sum(axis=1)),
    )
    given = tuple(map(read_only, (splits.astype(np.int32), batch.lengths, batch.p, batch.lo, batch.hi, beta, g)))
    spread(lambda first, stop: _measure(first, stop, out, *given), len(beta), 8 * beta.shape[1])
    return out


@compiled
def _measure(
    first: int,
    stop: int,
    out: Floats,
    splits: Array,
    lengths: Array,
    p: Floats,
    lo: Floats,
    hi: Floats,
    beta: Floats,
    g: Floats,
) -> None:
    for i in range(first, stop):
        split, n = splits[i], lengths[i]
        b, violation, gap = _measure_part(lo[i, :split], hi[i, :split], beta[i, :split], g[i, :split])
        offset = dual = mass = mean = squares = 0.0
        if split < n:
            second = _measure_part(lo[i, split:n], hi[i, split:n], beta[i, split:n], g[i, split:n])
            b, offset, violation, gap = (
                (b + second[0]) / 2,
                (b - second[0]) / 2,
                max(violation, second[1]),
                gap + second[2],
            )
        for t in range(n):
            dual, mass = dual + beta[i, t] * (p[i, t] + g[i, t]) / 2, mass + abs(beta[i, t])
            mean += p[i, t] - g[i, t]
        for t in range(n):
            squares += (p[i, t] - g[i, t] - mean / n) ** 2
        # Past 1 a relative gap says no more, and where f is constant it has no scale.
        scale = max(gap_scale(dual, gap, mass, math.sqrt(squares / n)), gap)
        out[0, i], out[1, i], out[2, i], out[3, i], out[4, i] = b, offset, violation, gap / scale, dual


@compiled
def _measure_part(lo: Floats, hi: Floats, beta: Floats, g: Floats) -> tuple[float, float, float]:
    """The threshold, the violation and the absolute gap of the variables of one sum."""
    top, bottom, total, free, gap = -np.inf, np.inf, 0.0, 0, 0.0
    for t in range(len(g)):
        may_rise, may_fall = beta[t] < hi[t], beta[t] > lo[t]
        top, bottom = max(top, g[t] if may_rise else -np.inf), min(bottom, g[t] if may_fall else np.inf)
        total += g[t] * (may_rise & may_fall)  # a product, so that a NaN anywhere shows
        free += may_rise & may_fall
    middle = bottom if top == -np.inf else top if bottom == np.inf else (top + bottom) / 2
    b = total / free if free else middle + total
    for t in range(len(g)):
        gap += max((g[t] - b) * (hi[t] - beta[t]), (g[t] - b) * (lo[t] - beta[t]))
    return b, max(top - bottom, 0.0), gap
