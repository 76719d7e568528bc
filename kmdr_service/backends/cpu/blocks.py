"""Sharing a batch of QPs between threads, or the kernel matrix of a single one."""

import threading
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.cpu.kernel_cache import fill_workspace, workspace
from kmdr_service.backends.cpu.kernel_table import KernelTable
from kmdr_service.backends.cpu.rows import CpuRows
from kmdr_service.backends.cpu.smo import solve_qps
from kmdr_service.backends.kernels import Kernel
from kmdr_service.backends.qp import BlockSolution, BlockStop, QPBatch
from kmdr_service.runtime.jit import read_only
from kmdr_service.runtime.threads import spread, thread_count

_THREADS_TO_FILL = 3  # so many make all the rows sooner than one thread makes those that it needs


class BlockSolver:
    """Holds each thread's memory for kernel rows from one solve to the next."""

    def __init__(self) -> None:
        self._scratch = threading.local()

    def solve(
        self, rows: CpuRows, batch: QPBatch, stop: BlockStop, known: Callable[[KernelTable], None] | None = None
    ) -> BlockSolution:
        """`known` writes the kernel rows that it has of a single QP into the first slots of its table."""
        numbers, lengths = batch.rows.astype(np.int32, copy=False), batch.lengths.astype(np.int64)
        in_second = np.empty((len(batch), 0), bool) if batch.in_second is None else batch.in_second
        given = tuple(read_only(part) for part in (numbers, batch.p, batch.lo, batch.hi, lengths, in_second))
        found = (batch.beta.copy(), batch.p.copy(), np.zeros(len(batch), np.int64), np.zeros(len(batch)))
        settings = (float(stop.tol), int(stop.max_steps), stop.selection_code, float(stop.reduction))
        is_shared = thread_count() >= _THREADS_TO_FILL * len(batch)

        def work(first: int, last: int) -> None:
            width = int(batch.lengths[first:last].max(initial=0))
            space = workspace(rows, width, bool(known), self._scratch)
            if known:
                known(space.table)
            if is_filled := last - first == 1 and is_shared:
                fill_workspace(space, rows, batch.rows[first, :width])
            own, out = (tuple(part[first:last] for part in parts) for parts in (given, found))
            solve_qps(space, own, out, settings, is_filled or bool(known))

        spread(work, len(batch), batch.p.shape[1] ** 2 * (1 + rows.entries_a_row / 32) + 2000)
        return BlockSolution(*found)

    def solve_given(
        self, kernel: Kernel, own_products: Array, qp: QPBatch, stop: BlockStop, fill: Callable[[KernelTable], None]
    ) -> BlockSolution:
        """One QP whose whole kernel matrix `fill` writes. SMO then asks its rows only for x.x, so it gets stand-ins."""
        stand_ins = CpuRows(kernel, np.zeros((len(own_products), 1), own_products.dtype), own_products / 2, 0.0)
        return self.solve(stand_ins, replace(qp, rows=np.arange(qp.rows.size, dtype=np.int32)[None]), stop, fill)


def solve_each(solve: Callable[[int], BlockSolution], batch: QPBatch) -> BlockSolution:
    """Side by side, for QPs whose kernel matrices are written from Python. `solve` is given a QP's number."""
    solved = dict[int, BlockSolution]()
    spread(
        lambda first, stop: solved.update({qp: solve(qp) for qp in range(first, stop)}),
        len(batch),
        4 * batch.p.shape[1] ** 2,
    )
    parts = zip(*(vars(solved[qp]).values() for qp in range(len(batch))), strict=True)
    return BlockSolution(*map(np.concatenate, parts))
