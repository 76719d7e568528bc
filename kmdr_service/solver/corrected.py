"""Rounds on fast kernel sums with a certificate in float64, as in the iterative refinement of a linear system.

The error of a fast sum grows with its coefficients. So the gradient is worked out in float64 at an anchor, and the
rounds solve for the change from there, which is the same QP with that gradient for p and its box shifted. Each time
that they seem to have converged, the anchor moves to where they are.
"""

import dataclasses

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.qp import QPBatch
from kmdr_service.backends.rounds import Cut, Round, Status
from kmdr_service.solver.kernel_matrix import KernelMatrix


class CorrectedState:
    def __init__(self, kernel: KernelMatrix, qp: QPBatch, beta: Floats) -> None:
        self._kernel, self._qp = kernel, qp
        self._anchor, self._g = np.zeros_like(beta), qp.p[0]
        self._anchor_at(beta)

    def _anchor_at(self, beta: Floats) -> None:
        kernel, qp, change = self._kernel, self._qp, beta - self._anchor
        if len(moved := np.flatnonzero(change)):
            self._g = self._g - kernel.precise_sums(Groups.single(qp.rows[0, moved], change[moved]), qp.rows[0])[0, 0]
        self._anchor, self._lo, self._hi = beta, qp.lo - beta, qp.hi - beta
        self._dual, self._support = float((beta * (qp.p[0] + self._g)).sum()) / 2, int(np.count_nonzero(beta))
        self._scale = {"mass": float(abs(beta).sum()), "spread": float((qp.p[0] - self._g).std())}
        shifted = dataclasses.replace(qp, p=self._g[None], lo=self._lo, hi=self._hi, beta=np.zeros_like(qp.p))
        self._change = kernel.backend.start(kernel.rows, shifted)

    def status(self) -> Status:
        status = self._change.status()
        if not self._support:
            return status
        return status._replace(dual=self._dual + status.dual, support=max(self._support, status.support), **self._scale)  # type: ignore[arg-type]

    def advance(self, plan: Round) -> None:
        self._change.advance(plan)

    def shrink(self, cuts: tuple[Cut, Cut], count: int) -> None:
        self._change.shrink(cuts, count)

    def unshrink(self) -> None:
        self._change.unshrink()

    def refresh(self) -> None:
        beta = self.multipliers()
        del self._change  # two may not fit
        self._anchor_at(beta)

    def multipliers(self) -> Floats:
        change, lo, hi = self._change.multipliers(), self._qp.lo[0], self._qp.hi[0]
        return np.where(
            change <= self._lo[0], lo, np.where(change >= self._hi[0], hi, (self._anchor + change).clip(lo, hi))
        )
