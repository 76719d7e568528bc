"""Solving batches of QPs on different kernel matrices in shared launches, and starting one from another."""

import dataclasses
from collections.abc import Sequence
from typing import cast

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.protocol import Groups, JoinableRows
from kmdr_service.backends.qp import QPBatch
from kmdr_service.solver.certificate import Solution
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.solver.solve import solve
from kmdr_service.solver.stopping import Observer, Stopping

WIDTH_CLASSES = (256, 1024)  # QPs share a launch only within a class, since all are padded to the widest


class _Stack(KernelMatrix):
    """The rows of several matrices, end to end. Gamma and scaling are folded into rows, so they may differ."""

    def __init__(self, parts: Sequence[KernelMatrix]) -> None:
        first, *others = (cast(JoinableRows, part.rows) for part in parts)
        self.backend, self.rows, self.is_rough = parts[0].backend, first.join(others) if others else first, False

    def error_is_under(self, allowed: float, groups: Groups) -> bool:
        return True  # each part is asked afterwards, so that none changes the precision of another


def solve_together(
    jobs: Sequence[tuple[KernelMatrix, QPBatch]], stopping: Stopping, observer: Observer
) -> list[Solution]:
    """What `solve` gives for each kernel matrix and its QPs, which start from their `beta`."""
    solutions: dict[int, Solution] = {}
    launches: dict[object, list[int]] = {}
    large = [i for i, (kernel, qp) in enumerate(jobs) if not kernel.fits_a_block(qp.p.shape[1])]
    for i, (kernel, qp) in enumerate(jobs):
        if kernel.fits_a_block(width := qp.p.shape[1]):
            if kernel.is_rough:
                kernel.use_float64()
            function = dataclasses.replace(kernel.transform.kernel, gamma=1.0)
            key = (function, len(kernel.transform.factor), kernel.rows.precise, np.searchsorted(WIDTH_CLASSES, width))
            launches.setdefault(key, []).append(i)
    for members in launches.values():
        solutions |= zip(members, _launch([jobs[i] for i in members], stopping, observer), strict=True)

    def solve_large(number: int) -> None:
        kernel, qp = jobs[large[number]]
        solutions[large[number]] = solve(
            kernel.twin(), qp, dataclasses.replace(stopping, has_one_thread=True), None, observer
        )

    if large:
        kernel, qp = max((jobs[i] for i in large), key=lambda job: job[1].p.shape[1])
        kernel.backend.side_by_side(solve_large, len(large), kernel.rows, qp.p.shape[1])
    return [solutions[i] for i in range(len(jobs))]


def _launch(jobs: Sequence[tuple[KernelMatrix, QPBatch]], stopping: Stopping, observer: Observer) -> list[Solution]:
    kernels = list(dict.fromkeys(kernel for kernel, _ in jobs))
    first_row = dict(zip(kernels, np.cumsum([0] + [len(kernel.rows) for kernel in kernels]).tolist(), strict=False))
    batch = QPBatch.join([qp for _, qp in jobs], [first_row[kernel] for kernel, _ in jobs])
    joint, solutions, first = solve(_Stack(kernels), batch, stopping, None, observer), [], 0
    for kernel, qp in jobs:
        own, first = joint[first : first + len(qp)], first + len(qp)
        own = dataclasses.replace(own, beta=own.beta[:, : qp.p.shape[1]].copy())
        if not kernel.suits(qp, own.beta, stopping.tol):
            own = solve(kernel.twin(), qp, stopping, own.beta, observer)
        solutions.append(own)
    return solutions


def warm_start(qp: QPBatch, earlier: Solution, growth: float) -> Floats:
    """Feasible multipliers for QPs that sum to 0, from the solution of like ones whose boxes were 1 / `growth` as wide.

    Multipliers on their bounds should grow with them, and free ones stay. Take the factor that is best for all.
    """
    linear = (qp.p * earlier.beta).sum(axis=1)
    quadratic = 2 * (linear - earlier.duals)
    factor = np.clip(linear / np.maximum(quadratic, 1e-300), min(growth, 1), growth)
    start: Floats = np.clip(earlier.beta * factor[:, None], qp.lo, qp.hi)
    return start
