"""Solving a batch of programmes to their goal: together where each fits a block, and else in rounds."""

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.protocol import Batch, BlockStop
from kmdr_service.backends.rounds import State
from kmdr_service.svm import certificate
from kmdr_service.svm.certificate import Certificate, Stop
from kmdr_service.svm.geometry import Workspace
from kmdr_service.svm.refine import Goal, Observer, Refined, refine

_SLICE_STEPS = 100_000  # about a tenth of a second; between slices a job can be cancelled or run out of time


@dataclass(frozen=True, eq=False)
class Solved:
    beta: Floats  # (programmes, width)
    thresholds: Floats
    certificates: list[Certificate]


def solve_in_blocks(work: Workspace, batch: Batch, goal: Goal, certify: bool, check: Callable[[], None]) -> Solved:
    """Each programme goes to `tol`. Without `certify`, gaps and objectives are left at 0."""
    width = batch.p.shape[1]
    beta, g = batch.beta.copy(), np.empty_like(batch.beta)
    violations, stops = np.empty(len(batch)), np.full(len(batch), Stop.TOL)
    started = dataclasses.replace(batch, beta=beta)
    limit = work.backend.batch_limit(width, work.rows.precise)
    stop = BlockStop(goal.tol, _SLICE_STEPS, goal.selection)
    for first in range(0, len(batch), limit):
        pending, part = np.arange(first, min(first + limit, len(batch))), started[first : first + limit]
        for _ in range(10 + width // 50):
            check()
            solution = work.backend.solve(work.rows, part, stop)
            top, bottom = certificate.extremes(part, solution.beta, solution.g)
            beta[pending], g[pending], violations[pending] = solution.beta, solution.g, np.maximum(top - bottom, 0)
            pending = pending[top - bottom >= goal.tol]
            if not len(pending) or time.time() > goal.deadline:
                break
            part = started[pending]
        stops[pending] = Stop.TIME if time.time() > goal.deadline else Stop.STEP_LIMIT
    thresholds = certificate.thresholds(batch, beta, g)
    if not np.isfinite(thresholds).all() or np.isnan(violations).any():
        raise FloatingPointError("the solver produced a value that is not finite")
    gaps, duals = certificate.gaps_and_duals(batch, beta, g, thresholds) if certify else np.zeros((2, len(batch)))
    return Solved(beta, thresholds, list(map(Certificate, stops, violations.tolist(), gaps.tolist(), duals.tolist())))


def solve_in_rounds(work: Workspace, programme: Batch, goal: Goal, observe: Observer) -> Refined:
    def start(beta: Floats) -> State:
        return work.start(dataclasses.replace(programme, beta=beta[None]))

    result = refine(start, programme.beta[0], work.costs(), goal, observe)
    if result.certificate.stop is not Stop.STALLED or work.rows.precise:
        return result
    # Rounding in the fast kernel may be what is in the way.
    work.sharpen()
    resumed = solve_in_rounds(work, dataclasses.replace(programme, beta=result.beta[None]), goal, observe)
    rounds = result.certificate.rounds + resumed.certificate.rounds
    return dataclasses.replace(resumed, certificate=dataclasses.replace(resumed.certificate, rounds=rounds))
