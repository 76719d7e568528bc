"""The CPU backend."""

import contextlib
import threading
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends import self_test
from kmdr_service.backends.cpu.kernel_cache import kernel_cache_for
from kmdr_service.backends.cpu.rows import CpuRows
from kmdr_service.backends.cpu.simd import INDEX_BITS
from kmdr_service.backends.cpu.smo import solve_qp
from kmdr_service.backends.cpu.state import HostState
from kmdr_service.backends.cpu.sums import CpuExpansion
from kmdr_service.backends.kernels import LINEAR, InputTransform
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.qp import BlockSolution, BlockStop, QPBatch
from kmdr_service.backends.rounds import Costs
from kmdr_service.runtime.memory import available_bytes
from kmdr_service.runtime.threads import serial_blas, spread, thread_count

# A single block that holds the free variables saves more rounds than its longer kernel rows cost.
_LARGEST_BLOCK = 3 << (INDEX_BITS - 2)


class CpuBackend:
    device = "cpu"
    solves_on_one_thread = True
    block_limit = 1 << (INDEX_BITS - 1)  # larger kernel matrices fall out of the caches, and rounds are quicker

    def __init__(self) -> None:
        self.description = f"CPU, {thread_count()} thread{'s' * (thread_count() > 1)}"
        self._scratch = threading.local()

    def load(self, X: Any, transform: InputTransform, precise: bool) -> CpuRows:
        return CpuRows.load(X if isinstance(X, np.ndarray) else X.get(), transform, precise)

    def expansion(self, rows: CpuRows, groups: Groups) -> CpuExpansion:
        return CpuExpansion(rows, groups)

    def batch_limit(self, width: int, precise: bool, steps: int) -> int:
        return thread_count() * max(1, 100_000_000 // (steps * max(width, 256)))

    def solve(self, rows: CpuRows, batch: QPBatch, stop: BlockStop) -> BlockSolution:
        solution = BlockSolution(
            batch.beta.copy(), batch.p.copy(), np.zeros(len(batch), np.int64), np.zeros(len(batch))
        )
        settings = (float(stop.tol), float(stop.reduction), stop.max_steps, stop.selection_code)

        def work(first: int, last: int) -> None:
            for i in range(first, last):
                used = (i, slice(batch.lengths[i]))
                p, lo, hi, beta, g = (part[used] for part in (batch.p, batch.lo, batch.hi, solution.beta, solution.g))
                cache = kernel_cache_for(rows.take(batch.rows[used]), self._scratch, thread_count() // len(batch))
                solution.steps[i], solution.gains[i] = solve_qp(cache, p, lo, hi, beta, g, *settings)

        with serial_blas() if rows.X.shape[1] > 96 else contextlib.nullcontext():
            spread(work, len(batch), batch.p.shape[1] ** 2)
        return solution

    def start(self, rows: CpuRows, qp: QPBatch) -> HostState:
        return HostState(self, rows, _LocalEngine(rows, qp.rows[0]), qp)

    def costs(self, rows: CpuRows) -> Costs:
        seconds = (rows.entries_a_row + 14) * 1.6e-11 * (3 if rows.precise else 1)
        value, threads = (
            (seconds / 200, 1) if rows.kernel.code == LINEAR else (seconds / thread_count(), thread_count())
        )
        # One block a round: several blocks take more rounds than one large one, and were slower even on 16 threads.
        return Costs(1e-3, 2e-6, value, 1, self.block_limit, self.block_limit, _LARGEST_BLOCK, threads)

    def free_bytes(self) -> int:
        return available_bytes()

    def release_memory(self, beyond: float = 0.0) -> None:
        if not beyond:  # each thread's kernel cache is too small to matter otherwise
            self._scratch = threading.local()

    def warm_up(self) -> None:
        self_test.exercise(self)


class _LocalEngine:
    def __init__(self, rows: CpuRows, row_of: Array) -> None:
        self._rows, self._row_of, self._active = rows, row_of, rows

    def features(self, rows: Array) -> Array:
        return self._rows.X.take(rows, axis=0)

    def activate(self, rows: Array) -> None:
        everything = np.array_equal(rows, np.arange(len(self._rows)))
        self._active = self._rows if everything else self._rows.take(rows)

    def active_sums(self, rows: Array, coefficients: Floats) -> Floats:
        sums: Floats = CpuExpansion(self._rows, Groups.single(rows, coefficients)).evaluate(self._active)[0, 0]
        return sums

    def missed_sums(self, changes: Floats) -> Floats:
        changed = np.flatnonzero(changes != 0)
        return self.active_sums(self._row_of[changed], changes[changed]) if len(changed) else np.zeros(len(changes))

    def expect(self, variables: Array, changes: Floats) -> None:
        """One process has no idle time in which to work ahead."""
