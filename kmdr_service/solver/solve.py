"""The solver's entry point."""

import dataclasses

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.qp import QPBatch
from kmdr_service.backends.rounds import State
from kmdr_service.solver.certificate import Solution, StopReason
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.solver.rounds import solve_in_rounds
from kmdr_service.solver.smo_batches import solve_batch
from kmdr_service.solver.stopping import Observer, Stopping


def solve(
    kernel: KernelMatrix, qp: QPBatch, stopping: Stopping, init: Floats | None, observer: Observer, certify: bool = True
) -> Solution:
    """Maximise `p.beta - beta.K.beta / 2` with `lo <= beta <= hi` and the sum of beta as it starts.

    kernel: K, over the rows that `qp.rows` index. It moves to float64 if its rounding would spoil the answer.
    qp: any number of QPs that `kernel.fits_a_block`, which are solved together, or one larger, solved in rounds.
    init: feasible multipliers (QPs, width) to start from, in place of `qp.beta`.
    certify: if False, small QPs skip their duality gaps and objectives, which are left at 0.
    """
    qp = qp if init is None else dataclasses.replace(qp, beta=init.copy())
    if kernel.fits_a_block(qp.p.shape[1]):
        return solve_batch(kernel, qp, stopping, certify, observer.check)

    def start(beta: Floats) -> State:
        return kernel.backend.start(kernel.rows, dataclasses.replace(qp, beta=beta[None]))

    [beta] = qp.beta
    costs = kernel.backend.costs(kernel.rows)
    first = solve_in_rounds(
        start, beta, costs.on_one_thread() if stopping.has_one_thread else costs, stopping, observer
    )
    if kernel.rows.precise or not _may_be_rounding(kernel, qp, stopping, first):
        return first
    kernel.use_float64()
    second = solve(kernel, qp, stopping, first.beta, observer)
    rounds = first.certificates[0].rounds + second.certificates[0].rounds
    return dataclasses.replace(second, certificates=[dataclasses.replace(second.certificates[0], rounds=rounds)])


def _may_be_rounding(kernel: KernelMatrix, qp: QPBatch, stopping: Stopping, solution: Solution) -> bool:
    """Whether the fast kernel's error may be what stalled the run, or what made it seem to have converged."""
    [certificate], support = solution.certificates, np.flatnonzero(solution.beta[0])
    if not certificate.stop.converged:
        return certificate.stop is StopReason.STALLED
    allowed = max(stopping.tol / 2, certificate.violation / 4)
    return not kernel.error_is_under(allowed, Groups.single(qp.rows[0, support], solution.beta[0, support]))
