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


def solve(
    kernel: KernelMatrix, qp: QPBatch, stopping: Stopping, init: Floats | None, observer: Observer, certify: bool = True
) -> Solution:
    """Maximise `p.beta - beta.K.beta / 2` with `lo <= beta <= hi` and the sum of beta as it starts.

    kernel: K, over the rows that `qp.rows` index. If its rounding would spoil the answer, the gradient is
        corrected in float64, and where that is not enough the whole of it moves to float64.
    qp: any number of QPs that `kernel.fits_a_block`, which are solved together, or one larger, solved in rounds.
    init: feasible multipliers (QPs, width) to start from, in place of `qp.beta`.
    certify: if False, small QPs are not checked for the kernel's rounding.
    """
    qp = qp if init is None else dataclasses.replace(qp, beta=init.copy())
    if kernel.fits_a_block(qp.p.shape[1]):
        return solve_batch(kernel, qp, stopping, certify, observer.check)

    def start(beta: Floats) -> State:
        if kernel.is_rough:
            return CorrectedState(kernel, qp, beta)
        return kernel.backend.start(kernel.rows, dataclasses.replace(qp, beta=beta[None]))

    [beta] = qp.beta
    costs = kernel.backend.costs(kernel.rows)
    first = solve_in_rounds(
        start, beta, costs.on_one_thread() if stopping.has_one_thread else costs, stopping, observer
    )
    if kernel.rows.precise or not _may_be_rounding(kernel, qp, stopping, first):
        return first
    if kernel.is_rough:
        kernel.use_float64()
    else:
        kernel.is_rough = True
    second = solve(kernel, qp, stopping, first.beta, observer)
    return dataclasses.replace(second, rounds=first.rounds + second.rounds)


def _may_be_rounding(kernel: KernelMatrix, qp: QPBatch, stopping: Stopping, solution: Solution) -> bool:
    """Whether the fast kernel's error may be what stalled the run, or what made it seem to have converged."""
    certificate, support = solution.certificate, np.flatnonzero(solution.beta[0])
    if kernel.is_rough or not certificate.stop.converged:
        return certificate.stop is StopReason.STALLED
    allowed = max(stopping.tol / 2, certificate.violation / 4)
    return not kernel.error_is_under(allowed, Groups.single(qp.rows[0, support], solution.beta[0, support]))
