"""The CPU backend with its paths for sparse rows."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu.backend import LARGEST_BLOCK, CpuBackend
from kmdr_service.backends.cpu.kernel_table import KernelTable, mirror
from kmdr_service.backends.cpu.rows import aligned
from kmdr_service.backends.cpu.sparse_kept import KeepingEngine, KeepingState, pays_to_keep
from kmdr_service.backends.cpu.sparse_tiles import Tile, fill_lower, fill_rows, tile_of, value_cost
from kmdr_service.backends.kernels import LINEAR, InputTransform
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.qp import BlockSolution, BlockStop, QPBatch
from kmdr_service.backends.rounds import Costs
from kmdr_service.backends.sparse.linear import linear_expansion
from kmdr_service.backends.sparse.matrix import as_dense
from kmdr_service.backends.sparse.rows import TILE, SparseTransform, SplitRows
from kmdr_service.backends.sparse.state import SparseState
from kmdr_service.runtime.memory import available_bytes
from kmdr_service.runtime.threads import serial_blas, spread, thread_count

_QUERIES = 128  # at a time; fixed, so that BLAS rounds alike on any number of threads
_KEPT_BYTES = 256 << 20  # of an expansion's tiles; any more are laid out at each use
_ROW_BYTES = 384 << 20  # of the kernel values that a solve in rounds keeps, if the process has twice as much left
_MOST_SHARES = 8
_solves = ContextVar("solves", default=1)  # that run side by side, and share those bytes


class CpuBackendWithSparse(CpuBackend):
    def load(self, X: Any, transform: InputTransform, precise: bool) -> Any:
        if isinstance(transform, SparseTransform):
            return SplitRows.load(X, transform, precise)
        return super().load(as_dense(X), transform, precise)

    def expansion(self, rows: Any, groups: Groups) -> Any:
        if isinstance(rows, SplitRows):
            return linear_expansion(rows, groups) or _Expansion(rows, groups)
        return super().expansion(rows, groups)

    def solve(self, rows: Any, batch: QPBatch, stop: BlockStop) -> BlockSolution:
        return self._solve(rows, None, batch, stop) if isinstance(rows, SplitRows) else super().solve(rows, batch, stop)

    def _solve(self, rows: SplitRows, kept: KeepingEngine | None, batch: QPBatch, stop: BlockStop) -> BlockSolution:
        found = BlockSolution(batch.beta.copy(), batch.p.copy(), np.zeros(len(batch), np.int64), np.zeros(len(batch)))

        def work(first: int, last: int) -> None:
            for i in range(first, last):
                own_rows = batch.rows[i, : batch.lengths[i]]
                order = kept.order_of(own_rows) if kept else np.arange(len(own_rows))
                block = rows.take(own_rows[order])
                fill = partial(_fill_table, block, kept, len(batch) < thread_count())
                own = self._blocks.solve_given(rows.kernel, block.own_products, _in_order(batch, i, order), stop, fill)
                found.beta[i, order], found.g[i, order] = own.beta[0], own.g[0]
                found.steps[i], found.gains[i] = own.steps[0], own.gains[0]

        spread(work, len(batch), 4 * batch.p.shape[1] ** 2)
        return found

    def start(self, rows: Any, qp: QPBatch) -> Any:
        if not isinstance(rows, SplitRows):
            return super().start(rows, qp)
        numbers, n_bytes = np.unique(qp.rows[0]), _ROW_BYTES // _solves.get()
        if rows.kernel.code == LINEAR or not pays_to_keep(n_bytes, len(numbers)) or 2 * n_bytes > available_bytes():
            return SparseState(self, rows, qp)
        engine = KeepingEngine(self, rows, qp.rows[0], numbers, n_bytes)
        return KeepingState(self, rows, qp, engine, partial(self._solve, rows, engine))

    def side_by_side(self, work: Callable[[int], None], count: int, rows: Any, variables: int) -> None:
        # Not by the number of threads: what is kept changes the rounding, and a seed must fix the model.
        before = _solves.set(max(min(count, _MOST_SHARES), 1))
        try:
            super().side_by_side(work, count, rows, variables)
        finally:
            _solves.reset(before)

    def costs(self, rows: Any) -> Costs:
        if not isinstance(rows, SplitRows):
            return super().costs(rows)
        seconds, threads = 4e-10 * value_cost(rows), thread_count()
        value = seconds / (30 if rows.kernel.code == LINEAR else threads)
        # A round's fixed cost is its block's whole kernel matrix, and a pass over the values that are kept.
        largest = TILE if rows.kernel.code == LINEAR else LARGEST_BLOCK
        return Costs(seconds * TILE**2 / threads, 2e-6, value, 1, TILE, TILE, largest, threads)


def _in_order(batch: QPBatch, qp: int, order: Array) -> QPBatch:
    """One QP, with only these of its variables."""
    parts = {name: part[qp, order][None] for name, part in vars(batch).items() if np.ndim(part) == 2}
    return replace(batch[qp : qp + 1], **parts)


def _fill_table(block: SplitRows, kept: KeepingEngine | None, has_threads: bool, table: KernelTable) -> None:
    """Nearly every sparse row ends as a support vector, so no kernel row is left to be made on demand."""
    count, known = len(block), kept.copy_to(table.values, block.numbers) if kept else 0
    new = block.take(slice(known, None))
    if len(new):
        fill = partial(fill_lower, table.values, known, new, tile_of(new))
        spread(fill, len(new), len(new) * value_cost(new) * has_threads / 2)
    mirror(table.values, count)
    table.slot_of[:] = np.arange(count + 1)


class _Expansion:
    def __init__(self, rows: SplitRows, groups: Groups) -> None:
        self._vectors, self._starts = rows.take(groups.indices), groups.starts
        self._coefficients = np.ascontiguousarray(groups.coefficients, rows.dtype)
        tile_bytes = TILE * (rows.store.head_width + 2 * rows.entries_a_row) * rows.dtype.itemsize
        self._tiles: dict[int, Tile] = {}
        self._kept_vectors = TILE * int(_KEPT_BYTES // tile_bytes)
        kept_bytes = min(len(self._vectors) / TILE * tile_bytes, _KEPT_BYTES)
        self.nbytes = int(rows.nbytes + self._coefficients.nbytes + kept_bytes)

    def evaluate(self, queries: SplitRows) -> Floats:
        out = np.zeros((len(self._starts) - 1, len(self._coefficients), len(queries)))
        with serial_blas():
            for first in range(0, len(self._vectors), TILE):
                tile = self._tiles.get(first) or tile_of(self._vectors.take(slice(first, first + TILE)))
                if first < self._kept_vectors:
                    self._tiles[first] = tile
                self._add(tile, first, queries, out)
        return out

    def _add(self, tile: Tile, first_vector: int, queries: SplitRows, out: Floats) -> None:
        ends = np.clip(self._starts - first_vector, 0, len(tile.numbers))
        spans = [(group, slice(ends[group], ends[group + 1])) for group in np.flatnonzero(np.diff(ends))]
        coefficients = self._coefficients[:, first_vector:]

        def work(first: int, stop: int) -> None:
            scratch = aligned((min(_QUERIES, len(queries)), len(tile.shifts)), queries.dtype)
            for start in range(first * _QUERIES, stop * _QUERIES, _QUERIES):
                some = queries.take(slice(start, start + _QUERIES))
                values = scratch[: len(some)]
                fill_rows(values, some, tile)
                for group, span in spans:
                    out[group, :, start : start + len(some)] += coefficients[:, span] @ values[:, span].T

        spread(work, -(-len(queries) // _QUERIES), _QUERIES * len(tile.numbers) * value_cost(queries))
