"""A precomputed kernel, as a backend over either of the two.

A row holds its kernel values, so K(x, z) is `x[place of z]`. A training row starts with its own place, as in LIBSVM's
files, which lets any subset of the rows stand alone. A model's support vector is the unit row of its place.
Looking values up is bound by memory, so the matrix stays on the host, and only SMO runs on the device.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats, Matrix
from kmdr_service.backends.cpu.blocks import BlockSolver, solve_each
from kmdr_service.backends.cpu.kept_rows import copy_rows
from kmdr_service.backends.cpu.kernel_table import KernelTable
from kmdr_service.backends.kernels import InputTransform, Kernel
from kmdr_service.backends.protocol import Backend, Groups
from kmdr_service.backends.qp import BlockSolution, BlockStop, QPBatch
from kmdr_service.backends.rounds import Costs
from kmdr_service.backends.sparse.matrix import SparseRows, as_dense
from kmdr_service.backends.sparse.state import SparseState
from kmdr_service.runtime.jit import compiled, read_only
from kmdr_service.runtime.threads import spread

_GRAM_BYTES = 256 << 20  # of the blocks that go to a GPU at a time
_LINEAR = Kernel("linear")  # what SMO is told: its diagonal is not constant


def backend_for(kernel: Kernel, backend: Backend) -> Backend:
    """The backend that can give this kernel's values."""
    is_needed = kernel.name == "precomputed" and not isinstance(backend, PrecomputedBackend)
    return PrecomputedBackend(backend) if is_needed else backend


@dataclass(frozen=True, eq=False)
class StoredRows:
    """The rows `numbers` of X, which is never copied."""

    X: Matrix
    numbers: Array
    precise = True

    @cached_property
    def largest_square(self) -> float:
        values = self.X.values if isinstance(self.X, SparseRows) else self.X
        return float(np.maximum(values.max(initial=0), -values.min(initial=0)))

    @property
    def places(self) -> Array:
        """The column of each row's kernel value in any other row."""
        places: Array = self.X.columns[self.numbers] if isinstance(self.X, SparseRows) else self.X[self.numbers, 0]
        return places.astype(np.int64)

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, indices: Array) -> "StoredRows":
        return StoredRows(self.X, self.numbers[indices])

    def join(self, others: Sequence["StoredRows"]) -> "StoredRows":
        """Nothing transforms these rows, so the others are rows of the same X."""
        return StoredRows(self.X, np.concatenate([rows.numbers for rows in (self, *others)]))

    def write_gram(self, out: Array) -> None:
        """Their kernel matrix, into the top left of `out`."""
        copy_rows(self.X, self.numbers, self.places, out)


class PrecomputedBackend:
    def __init__(self, local: Backend) -> None:
        self._local, self.device, self.block_limit = local, local.device, local.block_limit
        self.free_bytes, self.release_memory, self.warm_up = local.free_bytes, local.release_memory, local.warm_up
        self._solver = BlockSolver()

    @property
    def description(self) -> str:
        return self._local.description

    def load(self, X: Any, transform: InputTransform, precise: bool) -> StoredRows:
        return StoredRows(X if isinstance(X, np.ndarray | SparseRows) else X.get(), np.arange(len(X)))

    def expansion(self, rows: StoredRows, groups: Groups) -> "_Expansion":
        return _Expansion(rows.take(groups.indices), groups)

    def batch_limit(self, width: int, precise: bool, steps: int) -> int:
        return min(self._local.batch_limit(width, True, steps), max(1, _GRAM_BYTES // (8 * max(width, 128) ** 2)))

    def solve(self, rows: StoredRows, batch: QPBatch, stop: BlockStop) -> BlockSolution:
        blocks = [rows.take(numbers[:length]) for numbers, length in zip(batch.rows, batch.lengths, strict=True)]
        if self.device == "cuda":
            return self._local.solve(_GpuBlocks(blocks), batch, stop)
        return solve_each(lambda i: _solve_on_cpu(self._solver, blocks[i], batch[i : i + 1], stop), batch)

    def start(self, rows: Any, qp: QPBatch) -> SparseState:
        """As with sparse rows, the state is on the host and has no coordinates to find neighbours by."""
        return SparseState(self, rows, qp)

    def side_by_side(self, work: Callable[[int], None], count: int, rows: StoredRows, variables: int) -> None:
        for number in range(count):  # one's look-ups use all the threads
            work(number)

    def costs(self, rows: StoredRows) -> Costs:
        return Costs(5e-3, 2e-6, 1e-9, 1, 1024, 1024, 2048)


def _solve_on_cpu(solver: BlockSolver, block: StoredRows, qp: QPBatch, stop: BlockStop) -> BlockSolution:
    def fill(table: KernelTable) -> None:
        block.write_gram(table.values)
        table.slot_of[: len(block)] = np.arange(len(block))

    diagonal = np.asarray(block.X[block.numbers, block.places], np.float64)
    return solver.solve_given(_LINEAR, diagonal, qp, stop, fill)


@dataclass(frozen=True)
class _GpuBlocks:
    """What the CUDA backend's SMO asks of its rows."""

    blocks: list[StoredRows]
    kernel = _LINEAR

    def grams(self, indices: Any, side: int) -> Any:
        from kmdr_service.backends.cuda.launch import upload

        grams = np.zeros((len(self.blocks), side, side))
        for block, gram in zip(self.blocks, grams, strict=True):
            block.write_gram(gram)
        return upload(grams)


class _Expansion:
    def __init__(self, vectors: StoredRows, groups: Groups) -> None:
        self._vectors, self._places, self._starts = vectors, vectors.places, groups.starts.astype(np.int64)
        self._coefficients = np.array(groups.coefficients, np.float64, order="C")
        self.nbytes = self._places.nbytes + self._coefficients.nbytes

    def evaluate(self, queries: StoredRows) -> Floats:
        out = np.zeros((len(self._starts) - 1, len(self._coefficients), len(queries)))
        fixed = (self._starts, self._coefficients, out)
        if queries.X is self._vectors.X and isinstance(queries.X, np.ndarray):
            # The training matrix is symmetric, and a round reads far less of it along the few rows that moved.
            work = partial(_add_rows, read_only(queries.X), self._vectors.numbers, queries.places, *fixed)
        else:
            work = partial(_add_up, read_only(as_dense(queries.X)), queries.numbers, self._places, *fixed)
        spread(work, len(queries), 2 * self._coefficients.size + 1)
        return out


@compiled
def _add_up(
    X: Array, numbers: Array, places: Array, starts: Array, coefficients: Floats, out: Floats, first: int, stop: int
) -> None:
    """Writes `out`, (groups, sets, queries), for the queries `first:stop`, which are the rows `numbers` of X."""
    for query in range(first, stop):
        row = X[numbers[query]]
        for group in range(len(out)):
            for which in range(len(coefficients)):
                total = 0.0
                for t in range(starts[group], starts[group + 1]):
                    total += coefficients[which, t] * row[places[t]]
                out[group, which, query] = total


@compiled
def _add_rows(
    X: Array, numbers: Array, places: Array, starts: Array, coefficients: Floats, out: Floats, first: int, stop: int
) -> None:
    """Adds the same to `out`, where the vectors are the rows `numbers` of X and the queries its columns `places`."""
    columns = places[first:stop]
    for group in range(len(out)):
        last = starts[group + 1] - 1
        for t in range(starts[group], last + 1, 4):  # four rows at a time keep memory busy
            t1, t2, t3 = min(t + 1, last), min(t + 2, last), min(t + 3, last)
            r0, r1, r2, r3 = X[numbers[t]], X[numbers[t1]], X[numbers[t2]], X[numbers[t3]]
            for which in range(len(coefficients)):
                own, sums = coefficients[which], out[group, which, first:stop]
                c0, c1, c2, c3 = own[t], own[t1] * (t1 > t), own[t2] * (t2 > t1), own[t3] * (t3 > t2)
                for query in range(len(sums)):
                    at = np.uint64(columns[query])
                    sums[query] = sums[query] + c0 * r0[at] + c1 * r1[at] + c2 * r2[at] + c3 * r3[at]
