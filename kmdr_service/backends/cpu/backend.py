"""The CPU backend."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kmdr_service.backends import self_test
from kmdr_service.backends.cpu.blocks import BlockSolver
from kmdr_service.backends.cpu.engine import engine_for
from kmdr_service.backends.cpu.expansion import CpuExpansion
from kmdr_service.backends.cpu.rows import CpuRows
from kmdr_service.backends.cpu.shared import SharingExpansion, SharingRows, repeats_vectors
from kmdr_service.backends.cpu.simd import INDEX_BITS, WIDTH
from kmdr_service.backends.cpu.state import HostState
from kmdr_service.backends.cpu.voting import CpuVotingExpansion, suits_voting
from kmdr_service.backends.kernels import LINEAR, InputTransform
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.qp import BlockSolution, BlockStop, QPBatch
from kmdr_service.backends.rounds import Costs
from kmdr_service.runtime.memory import available_bytes
from kmdr_service.runtime.threads import spread, thread_count

# A single block that holds the free variables saves more rounds than its longer kernel rows cost.
LARGEST_BLOCK = 3 << (INDEX_BITS - 2)


class CpuBackend:
    device = "cpu"
    block_limit = 1 << (INDEX_BITS - 1)  # larger kernel matrices fall out of the caches, and rounds are quicker

    def __init__(self) -> None:
        self.description = f"CPU, {thread_count()} thread{'s' * (thread_count() > 1)}"
        self._blocks = BlockSolver()

    def load(self, X: Any, transform: InputTransform, precise: bool) -> CpuRows:
        return CpuRows.load(X if isinstance(X, np.ndarray) else X.get(), transform, precise)

    def expansion(self, rows: CpuRows, groups: Groups) -> Any:
        if repeats_vectors(rows, groups):
            return SharingExpansion(rows, groups)
        return (CpuVotingExpansion if suits_voting(rows, groups) else CpuExpansion)(rows, groups)

    def batch_limit(self, width: int, precise: bool, steps: int) -> int:
        likely = min(steps, max(steps // 8, 50 * width))  # few small QPs take nearly all the steps that they may
        return thread_count() * max(1, 100_000_000 // (likely * max(width, WIDTH)))

    def solve(self, rows: CpuRows, batch: QPBatch, stop: BlockStop) -> BlockSolution:
        if isinstance(rows, SharingRows):
            return rows.solve(self._blocks, batch, stop)
        return self._blocks.solve(rows, batch, stop)

    def start(self, rows: CpuRows, qp: QPBatch) -> HostState:
        engine = engine_for(rows, qp.rows[0], self._blocks)
        return HostState(self, rows, engine, qp, engine.solve)

    def side_by_side(self, work: Callable[[int], None], count: int, rows: CpuRows, variables: int) -> None:
        spread(lambda first, stop: list(map(work, range(first, stop))), count, 1e9)

    def costs(self, rows: CpuRows) -> Costs:
        seconds = (rows.entries_a_row + 14) * 1.6e-11 * (2.5 if rows.precise else 1)
        value, threads = (
            (seconds / 200, 1) if rows.kernel.code == LINEAR else (seconds / thread_count(), thread_count())
        )
        # One block a round: several blocks take more rounds than one large one, and were slower even on 16 threads.
        return Costs(1e-3, 2e-6, value, 1, self.block_limit, self.block_limit, LARGEST_BLOCK, threads)

    def free_bytes(self) -> int:
        return available_bytes()

    def release_memory(self, beyond: float = 0.0) -> None:
        if not beyond:  # each thread's kernel cache is too small to matter otherwise
            self._blocks = BlockSolver()

    def warm_up(self) -> None:
        self_test.exercise(self)
