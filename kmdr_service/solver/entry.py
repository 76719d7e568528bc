"""Solving a batch of QPs to their goal: together where each fits a block, and else in rounds."""

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.qp import BlockStop, QPBatch
from kmdr_service.backends.rounds import State
from kmdr_service.solver.certificate import Certificate, Stop, gaps_and_duals, violations_and_thresholds
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.solver.rounds import Goal, Observer, Refined, refine

# QPs take their steps in slices, between which a job can be cancelled or run out of time. Most need one.
_FIRST_SLICE_STEPS, _SLICE_STEPS = 10_000, 100_000


@dataclass(frozen=True, eq=False)
class Solved:
    beta: Floats  # (qps, width)
    thresholds: Floats
    certificates: list[Certificate]


def solve_in_blocks(work: KernelMatrix, batch: QPBatch, goal: Goal, certify: bool, check: Callable[[], None]) -> Solved:
    """Each QP goes to `tol`, in place. Without `certify`, gaps and objectives are left at 0."""
    width, pending = batch.p.shape[1], np.arange(len(batch))
    beta, g, (violations, thresholds) = batch.beta, np.empty_like(batch.beta), np.empty((2, len(batch)))
    for steps in [_FIRST_SLICE_STEPS] + [_SLICE_STEPS] * (10 + width // 50):
        limit = work.backend.batch_limit(width, work.rows.precise, steps)
        for first in range(0, len(pending), limit):
            check()
            if steps == _SLICE_STEPS and time.time() > goal.deadline:
                break
            which = slice(first, first + limit) if len(pending) == len(batch) else pending[first : first + limit]
            part = batch[which]
            solution = work.backend.solve(work.rows, part, BlockStop(goal.tol, steps, goal.selection))
            violations[which], thresholds[which] = violations_and_thresholds(
                part.lo, part.hi, solution.beta, solution.g
            )
            beta[which] = solution.beta
            if certify:
                g[which] = solution.g
        pending = np.flatnonzero(violations >= goal.tol)
    if certify and not len(pending) and not work.error_is_under(goal.tol / 2, Groups.nonzero(batch.rows, beta)):
        work.use_float64()
        return solve_in_blocks(work, batch, goal, certify, check)

    if not np.isfinite(thresholds).all():
        raise FloatingPointError("the solver produced a value that is not finite")
    short = Stop.TIME if time.time() > goal.deadline else Stop.STEP_LIMIT
    stops = [Stop.TOL if violation < goal.tol else short for violation in violations]
    gaps, duals = gaps_and_duals(batch, beta, g, thresholds) if certify else np.zeros((2, len(batch)))
    return Solved(beta, thresholds, list(map(Certificate, stops, violations.tolist(), gaps.tolist(), duals.tolist())))


def solve_in_rounds(work: KernelMatrix, qp: QPBatch, goal: Goal, observe: Observer) -> Refined:
    def start(beta: Floats) -> State:
        return work.start(dataclasses.replace(qp, beta=beta[None]))

    result = refine(start, qp.beta[0], work.costs(), goal, observe)
    if work.rows.precise or not _may_be_rounding(work, qp, goal, result):
        return result
    work.use_float64()
    resumed = solve_in_rounds(work, dataclasses.replace(qp, beta=result.beta[None]), goal, observe)
    rounds = result.certificate.rounds + resumed.certificate.rounds
    return dataclasses.replace(resumed, certificate=dataclasses.replace(resumed.certificate, rounds=rounds))


def _may_be_rounding(work: KernelMatrix, qp: QPBatch, goal: Goal, result: Refined) -> bool:
    """Whether the fast kernel's error may be what stalled the run, or what made it seem to have converged."""
    stop, support = result.certificate.stop, np.flatnonzero(result.beta)
    if not stop.converged:
        return stop is Stop.STALLED
    allowed = max(goal.tol / 2, result.certificate.violation / 4)
    return not work.error_is_under(allowed, Groups.single(qp.rows[0, support], result.beta[support]))
