"""SMO on many small QPs at once, each in one block."""

import math
from collections.abc import Callable

import numpy as np

from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.qp import BlockStop, QPBatch
from kmdr_service.runtime.clock import worked
from kmdr_service.solver.certificate import Certificate, Solution, StopReason, gaps_and_duals, violations_and_thresholds
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.solver.stopping import Stopping

# QPs take their steps in slices, between which a job can be cancelled or run out of time. Most need one slice.
_FIRST_SLICE_STEPS, _SLICE_STEPS = 10_000, 100_000


def solve_batch(
    kernel: KernelMatrix, batch: QPBatch, stopping: Stopping, certify: bool, check: Callable[[], None]
) -> Solution:
    """Take each QP to `tol`, changing `batch.beta` in place."""
    width, pending = batch.p.shape[1], np.arange(len(batch))
    beta, g, (violations, thresholds) = batch.beta, np.empty_like(batch.beta), np.empty((2, len(batch)))
    slices = [_FIRST_SLICE_STEPS] + [_SLICE_STEPS] * (10 + width // 50)
    if (most := stopping.steps_a_variable * width) < math.inf:
        slices = [max(_FIRST_SLICE_STEPS, int(most))]
    for number, steps in enumerate(slices):
        limit = kernel.backend.batch_limit(width, kernel.rows.precise, steps)
        for first in range(0, len(pending), limit):
            check()
            if number and worked() > stopping.deadline:
                break
            which = slice(first, first + limit) if len(pending) == len(batch) else pending[first : first + limit]
            part = batch[which]
            solution = kernel.backend.solve(kernel.rows, part, BlockStop(stopping.tol, steps, stopping.selection))
            violations[which], thresholds[which] = violations_and_thresholds(
                part.lo, part.hi, solution.beta, solution.g
            )
            beta[which] = solution.beta
            if certify:
                g[which] = solution.g
        pending = np.flatnonzero(violations >= stopping.tol)
    if certify and not len(pending) and not kernel.error_is_under(stopping.tol / 2, Groups.nonzero(batch.rows, beta)):
        kernel.use_float64()
        return solve_batch(kernel, batch, stopping, certify, check)

    if not np.isfinite(thresholds).all():
        raise FloatingPointError("the solver produced a value that is not finite")
    short = StopReason.TIME if worked() > stopping.deadline else StopReason.STEP_LIMIT
    stops = [StopReason.TOL if violation < stopping.tol else short for violation in violations]
    gaps, duals = gaps_and_duals(batch, beta, g, thresholds) if certify else np.zeros((2, len(batch)))
    return Solution(beta, thresholds, list(map(Certificate, stops, violations.tolist(), gaps.tolist(), duals.tolist())))
