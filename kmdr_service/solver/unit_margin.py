"""nu-SVC's solution in the usual units.

Its QP has no scale of its own: the margin r comes out as the offset between its two thresholds, and the SVM is the
solution divided by r. That is the C-SVC with C = 1 / r, so `tol` must hold after the division.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.qp import QPBatch
from kmdr_service.solver.certificate import GapPoint, Solution, StopReason
from kmdr_service.solver.kernel_matrix import KernelMatrix, fast_limit_for
from kmdr_service.solver.stopping import Observer, Stopping

_LARGEST_FACTOR = 1e7  # where classes overlap too much for a small nu, the margin is 0


def to_unit_margin(
    solve: Callable[[KernelMatrix, QPBatch, Stopping, Observer, bool], Solution],
    kernel: KernelMatrix,
    qp: QPBatch,
    stopping: Stopping,
    observer: Observer,
    certify: bool,
) -> Solution:
    """Solves, and goes on at a larger scale for as long as the margin is too small for the violation."""
    posed = qp
    solution, factors = solve(kernel, qp, stopping, observer, certify), np.ones(len(qp))
    while True:
        is_loose = (solution.stops == StopReason.TOL.place) & (solution.violations >= stopping.tol * solution.offsets)
        wanted = np.clip(1.1 / np.maximum(solution.offsets, solution.violations + 1e-300), 1.1, 1e3)
        growth = np.where(is_loose & (factors < _LARGEST_FACTOR), wanted, 1.0)[:, None]
        if (growth == 1).all():
            break
        qp = dataclasses.replace(qp, lo=qp.lo * growth, hi=qp.hi * growth, beta=solution.beta * growth)
        factors *= growth[:, 0]
        kernel = kernel.held_to(fast_limit_for(stopping.tol, float((qp.hi - qp.lo).max())))
        unscaled = _Unscaled(observer, posed, float(factors[0]))
        solution = solve(kernel, qp, stopping.after_steps(solution.steps), unscaled, certify).after(solution)
    margins = np.where(is_loose | (solution.offsets <= 0), 1.0, solution.offsets)
    return dataclasses.replace(
        solution,
        beta=solution.beta / margins[:, None],
        thresholds=solution.thresholds / margins,
        violations=solution.violations / margins,
        duals=solution.duals / margins**2,
        stops=np.where(is_loose, StopReason.STALLED.place, solution.stops),
    )


class _Unscaled(Observer):
    """A checkpoint holds the multipliers of the QP as it was posed."""

    def __init__(self, observer: Observer, posed: QPBatch, factor: float) -> None:
        super().__init__(observer.check)
        self._observer, self._box, self._factor = observer, (posed.lo[0], posed.hi[0]), factor

    def after_round(self, point: GapPoint, multipliers: Callable[[], Floats]) -> None:
        self._observer.after_round(point, lambda: (multipliers() / self._factor).clip(*self._box))
