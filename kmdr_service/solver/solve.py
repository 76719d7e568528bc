"""The solver's entry point."""

import dataclasses

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.qp import QPBatch
from kmdr_service.backends.rounds import State
from kmdr_service.solver.certificate import Solution, StopReason
from kmdr_service.solver.corrected import CorrectedState
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.solver.rounds import solve_in_rounds
from kmdr_service.solver.smo_batches import solve_batch
from kmdr_service.solver.stopping import Observer, Stopping
from kmdr_service.solver.unit_margin import to_unit_margin

_COARSE_GAP = 0.03  # up to here rough values are used as they are
_GAP_AN_ERROR = 0.16  # a free variable's part of the gap, as a share of its box times the largest error of 64 rows


def solve(
    kernel: KernelMatrix, qp: QPBatch, stopping: Stopping, init: Floats | None, observer: Observer, certify: bool = True
) -> Solution:
    """Maximise `p.beta - beta.K.beta / 2` with `lo <= beta <= hi` and the sum of beta, or its two sums, as they start.

    kernel: K, over the rows that `qp.rows` index. If its rounding would spoil the answer, the gradient is
        corrected in float64, and where that is not enough the whole of it moves to float64.
    qp: any number of QPs that `kernel.fits_a_block`, which are solved together, or one larger, solved in rounds.
    init: feasible multipliers (QPs, width) to start from, in place of `qp.beta`.
    certify: if False, small QPs are not checked for the kernel's rounding.
    """
    qp = qp if init is None else dataclasses.replace(qp, beta=init.copy())
    if qp.has_unit_margin:
        return to_unit_margin(_solve, kernel, qp, stopping, observer, certify)
    return _solve(kernel, qp, stopping, observer, certify)


def _solve(kernel: KernelMatrix, qp: QPBatch, stopping: Stopping, observer: Observer, certify: bool) -> Solution:
    if kernel.fits_a_block(qp.p.shape[1]):
        return solve_batch(kernel, qp, stopping, certify, observer.check)

    earlier = None
    if kernel.is_rough and kernel.transform.kernel.is_definite and not qp.beta.any():
        coarse = _in_rounds(
            kernel, qp, dataclasses.replace(stopping, gap=max(stopping.gap, _COARSE_GAP)), observer, False
        )
        qp, earlier = dataclasses.replace(qp, beta=coarse.beta), coarse
        if coarse.certificate.stop in (StopReason.TIME, StopReason.STEP_LIMIT):
            return coarse
        if not _can_be_corrected(kernel, qp, coarse):
            kernel.use_float64()
    while True:
        rest = stopping.after_steps(earlier.steps) if earlier else stopping
        solution = _in_rounds(kernel, qp, rest, observer, kernel.is_rough).after(earlier)
        qp, earlier = dataclasses.replace(qp, beta=solution.beta), solution
        if kernel.rows.precise or not _may_be_rounding(kernel, qp, stopping, solution):
            return solution
        if kernel.is_rough:
            kernel.use_float64()
        else:
            kernel.is_rough = True


def _in_rounds(kernel: KernelMatrix, qp: QPBatch, stopping: Stopping, observer: Observer, corrects: bool) -> Solution:
    def start(beta: Floats) -> State:
        if corrects:
            return CorrectedState(kernel, qp, beta)
        return kernel.backend.start(kernel.rows, dataclasses.replace(qp, beta=beta[None]))

    costs = kernel.backend.costs(kernel.rows)
    return solve_in_rounds(
        start, qp.beta[0], costs.beside_others() if stopping.has_one_thread else costs, stopping, observer, corrects
    )


def _can_be_corrected(kernel: KernelMatrix, qp: QPBatch, coarse: Solution) -> bool:
    """Whether rounding accounts for less than the coarse gap. If not, a correction is as large as what it corrects."""
    room = (qp.hi - qp.lo)[(qp.lo < qp.beta) & (qp.beta < qp.hi)].sum()
    return not room or kernel.error_is_under(_COARSE_GAP * abs(coarse.duals[0]) / room / _GAP_AN_ERROR, _terms(qp))


def _terms(qp: QPBatch) -> Groups:
    support = np.flatnonzero(qp.beta[0])
    return Groups.single(qp.rows[0, support], qp.beta[0, support])


def _may_be_rounding(kernel: KernelMatrix, qp: QPBatch, stopping: Stopping, solution: Solution) -> bool:
    """Whether the fast kernel's error may be what stalled the run, or what made it seem to have converged."""
    certificate = solution.certificate
    if kernel.is_rough or not certificate.stop.converged:
        return certificate.stop is StopReason.STALLED
    allowed = max(stopping.tol / 2, certificate.violation / 4)
    return not kernel.error_is_under(allowed, _terms(qp))
