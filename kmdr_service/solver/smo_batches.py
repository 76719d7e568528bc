"""SMO on many small QPs at once, each in one block."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from kmdr_service.backends.qp import BlockStop, QPBatch
from kmdr_service.runtime.clock import worked
from kmdr_service.solver.certificate import Solution, StopReason, measure
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.solver.stopping import Stopping

# QPs take their steps in slices, between which a job can be cancelled or run out of time. Most need one slice.
_FIRST_SLICE_STEPS, _SLICE_STEPS = 10_000, 100_000


def qps_between_checks(kernel: KernelMatrix, width: int) -> int:
    """So many QPs of this width take well under a second, unless they are unusually hard."""
    return kernel.backend.batch_limit(width, kernel.rows.precise, _FIRST_SLICE_STEPS)


def solve_batch(
    kernel: KernelMatrix, batch: QPBatch, stopping: Stopping, certify: bool, check: Callable[[], None]
) -> Solution:
    """Take each QP to `tol`, changing `batch.beta` in place."""
    if kernel.is_rough:
        kernel.use_float64()
    width, pending = batch.p.shape[1], np.arange(len(batch))
    beta, measures, taken = batch.beta, np.empty((5, len(batch))), np.zeros(len(batch), np.int64)
    thresholds, offsets, violations, gaps, duals = measures
    slices = [_FIRST_SLICE_STEPS] + [_SLICE_STEPS] * (10 + width // 50)
    if (most := stopping.steps_a_variable * width) < math.inf:
        slices = [max(_FIRST_SLICE_STEPS, int(most))]
    if stopping.max_steps < sum(slices):
        slices = [it for it in np.diff(np.cumsum([0, *slices]).clip(max=int(stopping.max_steps))).tolist() if it]
    for number, steps in enumerate(slices):
        limit = kernel.backend.batch_limit(width, kernel.rows.precise, max(steps, _FIRST_SLICE_STEPS))
        for first in range(0, len(pending), limit):
            check()
            if number and worked() > stopping.deadline:
                break
            which = slice(first, first + limit) if len(pending) == len(batch) else pending[first : first + limit]
            part = batch[which]
            solution = kernel.backend.solve(kernel.rows, part, BlockStop(stopping.tol, steps, stopping.selection))
            measures[:, which], beta[which] = measure(part, solution.beta, solution.g), solution.beta
            taken[which] += solution.steps.astype(np.int64)
        pending = np.flatnonzero(violations >= stopping.tol)
    if certify and not len(pending) and not kernel.suits(batch, beta, stopping.tol):
        kernel.use_float64()
        again = solve_batch(kernel, batch, stopping.after_steps(taken), certify, check)
        return dataclasses.replace(again, steps=taken + again.steps)

    if not np.isfinite(thresholds).all():
        raise FloatingPointError("the solver produced a value that is not finite")
    short = StopReason.TIME if worked() > stopping.deadline else StopReason.STEP_LIMIT
    stops = np.where(violations < stopping.tol, StopReason.TOL.place, short.place)
    return Solution(beta, thresholds, offsets, violations, gaps, duals, stops, taken)
