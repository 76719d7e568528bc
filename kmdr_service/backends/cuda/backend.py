"""The CUDA backend."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from kmdr_service.backends import self_test
from kmdr_service.backends.cuda import launch
from kmdr_service.backends.cuda.compiler import BLOCK_LIMIT
from kmdr_service.backends.cuda.rows import CudaRows
from kmdr_service.backends.cuda.smo import gram_side, run_smo, upload_vectors
from kmdr_service.backends.cuda.state import CudaState, stores_kernel
from kmdr_service.backends.cuda.streams import on_streams
from kmdr_service.backends.cuda.sums import CudaExpansion
from kmdr_service.backends.kernels import InputTransform
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.qp import BlockSolution, BlockStop, QPBatch
from kmdr_service.backends.rounds import Costs

_GRAM_BYTES = 4 << 30  # for the Gram matrices of one launch, if the GPU has four times as much


class CudaBackend:
    device = "cuda"

    def __init__(self) -> None:
        self._gpu = launch.current_device()
        properties = cupy.cuda.runtime.getDeviceProperties(self._gpu)
        self.description = str(properties["name"].decode())
        self.block_limit = BLOCK_LIMIT if properties["sharedMemPerBlockOptin"] > 25 * BLOCK_LIMIT else BLOCK_LIMIT // 2
        self._total_bytes = int(properties["totalGlobalMem"])
        self._gram_bytes = min(_GRAM_BYTES, self._total_bytes // 4)

    def load(self, X: Any, transform: InputTransform, precise: bool) -> CudaRows:
        if launch.current_device() != self._gpu:  # a loaded model outlives a change of the current device
            with cupy.cuda.Device(self._gpu):
                return CudaRows.load(X, transform, precise)
        return CudaRows.load(X, transform, precise)

    def expansion(self, rows: CudaRows, groups: Groups) -> CudaExpansion:
        return CudaExpansion(rows, groups)

    def batch_limit(self, width: int, precise: bool, steps: int) -> int:
        return min(
            max(1, self._gram_bytes // (gram_side(width) ** 2 * (8 if precise else 4))),
            200_000 * launch.processors() // steps,
        )

    def solve(self, rows: CudaRows, batch: QPBatch, stop: BlockStop) -> BlockSolution:
        grams = rows.grams(launch.upload(batch.rows, np.int32), gram_side(batch.p.shape[1]))
        vectors = upload_vectors(batch)
        in_second = None if batch.in_second is None else launch.upload(batch.in_second)
        steps, gains = run_smo(rows.kernel, grams, vectors, stop, in_second).get().T
        beta, g = vectors[3:].get()
        return BlockSolution(beta, g, steps, gains)

    def start(self, rows: CudaRows, qp: QPBatch) -> CudaState:
        return CudaState(rows, qp)

    def side_by_side(self, work: Callable[[int], None], count: int, rows: CudaRows, variables: int) -> None:
        itemsize = rows.norms.itemsize
        stored = variables**2 * itemsize * stores_kernel(rows, variables)
        n_bytes = stored + min(variables, 1 << 16) * 4096 * itemsize + variables * (256 * rows.steps + 200)
        on_streams(work, count, self.free_bytes() // 4 // n_bytes)

    def costs(self, rows: CudaRows) -> Costs:
        a_step = 1.4e-13 if rows.steps <= 8 else 1.6e-13 if rows.is_streamed else 3.5e-13
        if rows.precise:
            a_step = 7e-13 if launch.uses_hopper() else 2e-12
        value = 2e-12 if stores_kernel(rows, len(rows)) else a_step * max(rows.steps, 2.2)
        return Costs(
            round=3e-4,
            step=1e-6,
            value=value,
            lanes=32,
            block=2048,
            smallest_block=1024,
            largest_block=min(3072, self.block_limit),
            has_streams=True,
        )

    def free_bytes(self) -> int:
        return launch.free_bytes()

    def release_memory(self, beyond: float = 0.0) -> None:
        pool = cupy.get_default_memory_pool()
        if pool.free_bytes() > beyond * self._total_bytes:
            pool.free_all_blocks()

    def warm_up(self) -> None:
        self_test.exercise(self)
