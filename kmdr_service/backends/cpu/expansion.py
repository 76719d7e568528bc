"""Kernel sums on the CPU, for any number of groups and of sets of coefficients."""

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu.products import TILE_HEIGHT, dense_tile, empty_tile, multiply, strip_lanes
from kmdr_service.backends.cpu.rows import CpuRows, CsrRows, DenseRows, KernelCode, Panels, pack
from kmdr_service.backends.cpu.simd import WIDTH
from kmdr_service.backends.cpu.sums import sparse_tile, sum_blocks
from kmdr_service.backends.kernels import LINEAR
from kmdr_service.backends.protocol import Groups
from kmdr_service.runtime.jit import compiled, routine
from kmdr_service.runtime.threads import spread

_BLOCKS_TOGETHER = 4  # of queries, which share a tile's vectors while those are in the cache


class CpuExpansion:
    def __init__(self, rows: CpuRows, groups: Groups) -> None:
        self._vectors = rows.take(groups.indices)
        self._starts = groups.starts.astype(np.int64)
        coefficients = groups.coefficients
        if rows.kernel.code == LINEAR and len(coefficients) == 1 and len(groups.indices) > len(groups):
            X = _weight_vectors(self._vectors.X, self._starts, np.ascontiguousarray(coefficients[0], np.float64))
            self._vectors = CpuRows(rows.kernel, X, np.zeros(len(X), X.dtype), rows.largest_square)
            self._starts, coefficients = np.arange(0, len(X) + 1, 2), np.ones((1, len(X)))
        self._coefficients = np.ascontiguousarray(coefficients, rows.X.dtype)
        # A few vectors are not worth a product, and the queries' panels are kept for the next sum.
        self.is_dense = len(self._vectors) >= 6 and self._vectors.is_dense
        self._sparse = (self._vectors.take(np.arange(0)) if self.is_dense else self._vectors).sparse

    @property
    def nbytes(self) -> int:
        copies = 1 if self.is_dense else 3  # dense, and sparse at its largest
        return int(copies * self._vectors.X.nbytes + self._coefficients.nbytes)

    def evaluate(self, queries: CpuRows) -> Floats:
        vectors, sets, blocks = self._vectors, len(self._coefficients), -(-len(queries) // WIDTH)
        shape = (len(self._starts) - 1, sets)
        block_cost = len(vectors) * (vectors.entries_a_row + 11 + sets) * 4
        if sets == 1 and not self.is_dense:
            out = np.zeros((*shape, blocks * WIDTH))
            fixed = (queries.panels, self._sparse, vectors.function, self._starts, self._coefficients[0], out)
            spread(lambda first, stop: sum_blocks(*fixed, first, stop), blocks, block_cost)
            return out[:, :, : len(queries)]
        out = np.zeros((*shape, len(queries)))
        terms = (vectors.dense, self._sparse, self.is_dense, vectors.function, self._starts, self._coefficients)

        def work(first: int, stop: int) -> None:
            panels = queries.empty_panels(min(_BLOCKS_TOGETHER, stop - first or 1))
            span = np.arange(first * WIDTH, min(stop * WIDTH, len(queries)))
            _sum_tiles(*terms, queries.dense, span, out, panels, empty_tile(queries), empty_tile(queries))

        spread(work, blocks, block_cost)
        return out


@compiled
def _weight_vectors(X: Array, starts: Array, coefficients: Floats) -> Array:
    """A linear group is one weight vector. What rounding takes from it becomes a second vector."""
    pairs, weights = np.empty((2 * (len(starts) - 1), X.shape[1]), X.dtype), np.empty(X.shape[1])
    for group in range(len(starts) - 1):
        weights[:] = 0
        for vector in range(starts[group], starts[group + 1]):
            for feature in range(X.shape[1]):
                weights[feature] += coefficients[vector] * X[vector, feature]
        for feature in range(X.shape[1]):
            pairs[2 * group, feature] = weights[feature]
            pairs[2 * group + 1, feature] = weights[feature] - pairs[2 * group, feature]
    return pairs


@compiled
def _sum_tiles(
    vectors: DenseRows,
    sparse: CsrRows,
    is_dense: bool,
    function: KernelCode,
    starts: Array,
    coefficients: Array,
    queries: DenseRows,
    span: Array,
    out: Floats,
    panels: Panels,
    tile: Array,
    sums: Array,
) -> None:
    """Add to `out` (groups, sets, queries) for the consecutive queries `span`. The last three are scratch."""
    count = len(vectors.X)
    numbers = np.arange(max(count, len(coefficients)))
    for begin in range(0, len(span), len(panels.norms)):
        some, group = span[begin : begin + len(panels.norms)], 0
        pack(panels, queries, some, strip_lanes(tile) if is_dense else WIDTH)
        for first in range(0, count, TILE_HEIGHT):
            which = numbers[first : min(first + TILE_HEIGHT, count)]
            while starts[group + 1] <= first:
                group += 1
            for block in range(-(-len(some) // WIDTH)):
                lanes, query = min(WIDTH, len(some) - block * WIDTH), some[block * WIDTH]
                if is_dense:
                    dense_tile(tile, panels, block, lanes, vectors, which, function)
                else:
                    sparse_tile(tile, panels, block, sparse, which, function)
                for own in range(group, len(starts) - 1):
                    low, high = max(starts[own], first), min(starts[own + 1], first + len(which))
                    if low >= first + len(which):
                        break
                    if low < high:
                        values = tile[low - first : high - first]
                        _weigh(out[own], query, lanes, values, coefficients, low, numbers, sums)


@routine
def _weigh(
    out: Floats, query: int, lanes: int, values: Array, coefficients: Array, column: int, numbers: Array, sums: Array
) -> None:
    """`out[:, query : query + lanes] += coefficients[:, column : column + len(values)] @ values[:, :lanes]`."""
    if len(out) == 1:
        totals = out[0, query : query + lanes]
        for j in range(len(values)):
            coefficient = np.float64(coefficients[0, column + j])
            for lane in range(lanes):
                totals[lane] += coefficient * values[j, lane]
        return
    for first in range(0, len(out), len(sums)):
        which = numbers[first : min(first + len(sums), len(out))]
        multiply(sums, coefficients, which, column, values, lanes)
        for j in range(len(which)):
            totals = out[first + j, query : query + lanes]
            for lane in range(lanes):
                totals[lane] += sums[j, lane]
