"""Kernel values that the members of a mean rule have in common, because they draw from few rows.

A shared value is the computed one to the last bit, and is summed in the same order. So sharing changes no result, and
may depend on how members were dealt out to tasks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu.blocks import BlockSolver, solve_each
from kmdr_service.backends.cpu.expansion import CpuExpansion
from kmdr_service.backends.cpu.kept_rows import KeptRows
from kmdr_service.backends.cpu.rows import CpuRows, aligned
from kmdr_service.backends.cpu.simd import WIDTH, accumulate, converted, filled, fma, load
from kmdr_service.backends.cpu.sums import RUN
from kmdr_service.backends.kernels import LINEAR
from kmdr_service.backends.protocol import DeviceRows, Groups
from kmdr_service.backends.qp import BlockSolution, BlockStop, QPBatch
from kmdr_service.runtime.jit import borrowing
from kmdr_service.runtime.threads import spread

_LEAST_USES = 4  # of a value, on average
_LEAST_ENTRIES = 160  # a row; shorter ones are multiplied sooner than their value is fetched from a large matrix
_ROWS_BETWEEN_CHECKS = 512
_LEAST_TERMS = 4096
_MOST_VECTORS = 1 << 16


@dataclass(frozen=True, eq=False)
class SharingRows(CpuRows):
    """With the kernel matrix of the rows `numbers`, which are sorted. QPs on these rows may use no others."""

    numbers: Array
    kept: KeptRows

    def solve(self, solver: BlockSolver, batch: QPBatch, stop: BlockStop) -> BlockSolution:
        def solve_one(qp: int) -> BlockSolution:
            places = self.numbers.searchsorted(batch.rows[qp, : batch.lengths[qp]])
            return solver.solve(self, batch[qp : qp + 1], stop, partial(self.kept.copy_to, places=places))

        return solve_each(solve_one, batch)


def suits_sharing(rows: DeviceRows, draws: Array) -> bool:
    """Whether QPs on these (draws, size) rows would compute each kernel value several times, at some cost."""
    if not isinstance(rows, CpuRows) or not rows.is_dense or rows.entries_a_row < _LEAST_ENTRIES:
        return False
    return bool(_LEAST_USES * len(np.unique(draws)) ** 2 <= draws.size * draws.shape[1])


def sharing(rows: Any, draws: Array, check: Callable[[], None]) -> Any:
    """The same rows, with the kernel matrix of those that are drawn, if there is room for it."""
    numbers = np.unique(draws)
    if not (kept := KeptRows.if_room(rows, numbers)):
        return rows
    for first in range(0, len(numbers), _ROWS_BETWEEN_CHECKS):
        check()
        kept.keep(np.arange(first, min(first + _ROWS_BETWEEN_CHECKS, len(numbers))))
    return SharingRows(rows.kernel, rows.X, rows.norms, rows.largest_square, numbers, kept)


def repeats_vectors(rows: CpuRows, groups: Groups) -> bool:
    terms = len(groups.indices)
    if len(groups) < _LEAST_USES or len(groups.coefficients) > 1 or terms < _LEAST_TERMS or rows.kernel.code == LINEAR:
        return False
    is_likely = len(rows) <= 16 * terms
    return is_likely and int(np.count_nonzero(np.bincount(groups.indices))) <= min(terms / _LEAST_USES, _MOST_VECTORS)


class SharingExpansion:
    """Groups with one set of coefficients. The kernel values of a vector are computed once for all that have it."""

    def __init__(self, rows: CpuRows, groups: Groups) -> None:
        is_used = np.bincount(groups.indices) > 0
        self._places, self._starts = (np.cumsum(is_used) - 1)[groups.indices] * WIDTH, groups.starts.astype(np.int64)
        self._coefficients, self._count = groups.coefficients[0].astype(rows.X.dtype), int(is_used.sum())
        alone = Groups(np.arange(self._count + 1), np.flatnonzero(is_used), np.ones((1, self._count)))
        self._values = CpuExpansion(rows, alone)
        self.nbytes = self._values.nbytes + self._places.nbytes + self._coefficients.nbytes

    def evaluate(self, queries: CpuRows) -> Floats:
        blocks = -(-len(queries) // WIDTH)
        out, terms = np.zeros((len(self._starts) - 1, blocks * WIDTH)), (self._starts, self._places, self._coefficients)

        def work(first: int, stop: int) -> None:
            values = aligned((self._count, WIDTH), queries.X.dtype)
            for start in range(first * WIDTH, stop * WIDTH, WIDTH):
                block = queries.take(np.arange(start, min(start + WIDTH, len(queries))))
                values[:, : len(block)], values[:, len(block) :] = self._values.evaluate(block)[:, 0], 0
                _weigh(values, *terms, self._values.is_dense, out, start)

        spread(work, blocks, 16 * len(self._places))
        return out[:, None, : len(queries)]


@borrowing
def _weigh(
    values: Array, starts: Array, places: Array, coefficients: Array, is_dense: bool, out: Floats, query: int
) -> None:
    """Add the sums of a block of queries to `out`, rounded as `CpuExpansion` rounds them."""
    for group in range(len(out)):
        at, end = group * out.shape[1] + query, starts[group + 1]
        if is_dense:
            exact = filled(out, 0.0)
            for term in range(starts[group], end):
                exact = exact + converted(load(values, places[term]), out) * coefficients[term]
            accumulate(out, at, exact)
            continue
        for run in range(starts[group], end, RUN):
            total = filled(values, 0.0)
            for term in range(run, min(run + RUN, end)):
                total = fma(load(values, places[term]), coefficients[term], total)
            accumulate(out, at, total)
