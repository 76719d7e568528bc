"""Kernel values on the CPU: fused sums that never leave the registers, and tiles of the kernel matrix."""

import math
from functools import partial
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu import simd
from kmdr_service.backends.cpu.rows import CpuRows, CsrRows, KernelCode, Panels, aligned
from kmdr_service.backends.cpu.simd import WIDTH, accumulate, at_most, exp2, filled, fma, load, store
from kmdr_service.backends.kernels import EXPONENTIAL, LEAST_SLOPE_DISTANCE, LINEAR, NEAR, POLY, SIGMOID
from kmdr_service.backends.protocol import Groups
from kmdr_service.runtime.jit import compiled, inlined
from kmdr_service.runtime.threads import serial_blas, spread

_RUN = 32  # terms added in float32 before the sum moves to float64
_TILE_VECTORS, _TILE_BLOCKS = 512, 8  # a tile of 1 MB stays in the second-level cache
_LOG2_E = math.log2(math.e)


class CpuExpansion:
    def __init__(self, rows: CpuRows, groups: Groups) -> None:
        self._vectors = rows.take(groups.indices)
        self._starts = groups.starts.astype(np.int64)
        self._coefficients = groups.coefficients
        self._sets = len(groups.coefficients)
        if rows.kernel.code == LINEAR and self._sets == 1:
            self._collapse()
        self._coefficients = np.ascontiguousarray(self._coefficients, rows.X.dtype)

    def _collapse(self) -> None:
        """A linear group is one weight vector. What rounding takes from it becomes a second vector."""
        vectors, terms = self._vectors, self._coefficients[0]
        groups = map(slice, self._starts[:-1], self._starts[1:])
        weights = np.stack([np.einsum("i,ij->j", terms[group], vectors.X[group]) for group in groups])
        rounded = weights.astype(vectors.X.dtype)
        X = np.stack([rounded, weights - rounded], axis=1, dtype=rounded.dtype).reshape(2 * len(weights), -1)
        self._vectors = CpuRows(vectors.kernel, X, np.zeros(len(X), X.dtype), vectors.largest_square)
        self._starts, self._coefficients = np.arange(0, len(X) + 1, 2), np.ones((1, len(X)))

    @property
    def nbytes(self) -> int:
        return int(3 * self._vectors.X.nbytes + self._coefficients.nbytes)  # dense, and sparse at its largest

    def evaluate(self, queries: CpuRows) -> Floats:
        vectors, blocks = self._vectors, -(-len(queries) // WIDTH)
        out = np.zeros((len(self._starts) - 1, self._sets, blocks * WIDTH))
        block_cost = len(vectors) * (vectors.entries_a_row + 12) * 4
        if self._sets == 1 and not vectors.suits_blas:
            fixed = (queries.panels, vectors.sparse, vectors.function, self._starts, self._coefficients[0], out)
            spread(lambda first, stop: _sum_blocks(*fixed, first, stop), blocks, block_cost)
        else:
            prepare_tiles(vectors, queries)
            # BLAS rounds by the shape of a tile, so that must not depend on the number of threads.
            each = min(_TILE_BLOCKS, blocks // 16 + 1)
            with serial_blas():
                spread(partial(self._sum_tiles, queries, out, each), -(-blocks // each), each * block_cost)
        return out[:, :, : len(queries)]

    def _sum_tiles(self, queries: CpuRows, out: Floats, each: int, first: int, stop: int) -> None:
        """Tiles `first:stop`, of `each` blocks of queries."""
        scratch = aligned((_TILE_VECTORS * _TILE_BLOCKS * WIDTH,), queries.X.dtype)
        for block in range(first * each, stop * each, each):
            width = min(each * WIDTH, out.shape[2] - block * WIDTH)
            for group, (start, end) in enumerate(zip(self._starts[:-1], self._starts[1:], strict=True)):
                for vector in range(start, end, _TILE_VECTORS):
                    count = min(_TILE_VECTORS, end - vector)
                    tile = scratch[: count * width].reshape(count, width)
                    fill_tile(tile, self._vectors, vector, queries, block)
                    sums = self._coefficients[:, vector : vector + count] @ tile
                    out[group, :, block * WIDTH : block * WIDTH + width] += sums


def prepare_tiles(vectors: CpuRows, queries: CpuRows) -> object:
    """Build the layouts that `fill_tile` reads, before several threads ask for them at once."""
    return queries.padded_norms if vectors.suits_blas else (vectors.sparse, queries.panels)


def fill_tile(tile: Array, vectors: CpuRows, first_vector: int, queries: CpuRows, first_block: int) -> None:
    """`tile[j, i] = K(vectors[first_vector + j], queries[first_block * WIDTH + i])`; its width is whole blocks."""
    if not vectors.suits_blas:
        _fill_blocks(tile, queries.panels, first_block, vectors.sparse, first_vector, vectors.function)
        return
    span = slice(first_vector, first_vector + len(tile))
    columns = slice(first_block * WIDTH, first_block * WIDTH + tile.shape[1])
    X = queries.X[columns]
    np.matmul(vectors.X[span], X.T, out=tile[:, : len(X)])
    tile[:, len(X) :] = 0
    if vectors.function.takes_root:
        _finish_distances(
            tile, X, queries.padded_norms[columns], vectors.X[span], vectors.norms[span], vectors.function
        )
    else:
        _finish_products(tile, queries.padded_norms[columns], vectors.norms[span], vectors.function)


def kernel_diagonal(rows: CpuRows) -> Array:
    """K(x, x) for each row, padded to WIDTH."""
    if rows.kernel.is_radial:
        return np.ones_like(rows.padded_norms)
    products = 2 * rows.padded_norms[None]
    _finish_products(products, rows.padded_norms, rows.padded_norms, rows.function)
    return products.ravel()


@inlined
def _radial(exponent: Any, function: KernelCode) -> Any:
    """The formulas of the radial kernels, from `exponent` = -|x - z|² / 2. Only RBF's may be just above 0."""
    if len(function.takes_root) == 0:
        return exp2(exponent)
    distance = simd.sqrt(0.0 - exponent)
    value = exp2(0.0 - distance)
    return value if function.code == EXPONENTIAL else simd.where_above(distance, LEAST_SLOPE_DISTANCE, value / distance)


@inlined
def _from_products(products: Any, query_norms: Any, vector_norm: float, function: KernelCode) -> Any:
    """The formulas of the kernels that x.z is accurate enough for."""
    if function.is_radial:
        return _radial(products - vector_norm - query_norms, function)
    shifted = products + function.coef0
    if function.code == POLY:
        power = filled(products, 1.0)
        for _ in range(function.degree):
            power = power * shifted
        return power
    if function.code == SIGMOID:
        growth = exp2(at_most(shifted * (2 * _LOG2_E), 80.0))
        return (growth - 1.0) / (growth + 1.0)
    return products


@inlined
def kernel_lanes(queries: Panels, block: int, vectors: CsrRows, vector: int, function: KernelCode) -> Any:
    """K between one vector and the WIDTH queries of a block."""
    panel = block * queries.values.shape[1] * WIDTH
    entries = range(vectors.starts[np.uint64(vector)], vectors.starts[np.uint64(vector + 1)])
    total = filled(queries.values, 0.0)
    if function.by_differences:
        for entry in entries:
            difference = load(queries.values, panel + vectors.places[entry]) - vectors.values[entry]
            total = fma(difference, difference, total)
        return _radial(total * -0.5, function)
    for entry in entries:
        total = fma(load(queries.values, panel + vectors.places[entry]), vectors.values[entry], total)
    query_norms, vector_norm = load(queries.norms, block * WIDTH), vectors.norms[np.uint64(vector)]
    if len(function.takes_root) == 0:
        return _from_products(total, query_norms, vector_norm, function)
    exponent = total - vector_norm - query_norms
    if simd.any_above(exponent, -NEAR * vector_norm):
        total, unread = filled(total, 0.0), np.uint64(entries.start)
        for place in range(0, queries.values.shape[1] * WIDTH, WIDTH):
            difference = load(queries.values, panel + place)
            if unread < entries.stop and vectors.places[unread] == place:
                difference, unread = difference - vectors.values[unread], unread + np.uint64(1)
            total = fma(difference, difference, total)
        exponent = total * -0.5
    return _radial(exponent, function)


@compiled
def _sum_blocks(
    queries: Panels,
    vectors: CsrRows,
    function: KernelCode,
    starts: Array,
    coefficients: Array,
    out: Floats,
    first: int,
    stop: int,
) -> None:
    """Add each group's sum to `out` (groups, 1, blocks * WIDTH), for the query blocks `first:stop`."""
    for block in range(first, stop):
        for group in range(len(starts) - 1):
            for run in range(starts[group], starts[group + 1], _RUN):
                total = filled(queries.values, 0.0)
                for vector in range(run, min(run + _RUN, starts[group + 1])):
                    values = kernel_lanes(queries, block, vectors, vector, function)
                    total = fma(values, coefficients[np.uint64(vector)], total)
                accumulate(out, group * out.shape[2] + block * WIDTH, total)


@compiled
def _fill_blocks(
    tile: Array, queries: Panels, first_block: int, vectors: CsrRows, first_vector: int, function: KernelCode
) -> None:
    height, width = tile.shape
    # A few rows at a time: the writes then run along the rows, and each panel is still used more than once.
    for run in range(0, height, 8):
        for block in range(width // WIDTH):
            for row in range(run, min(run + 8, height)):
                values = kernel_lanes(queries, first_block + block, vectors, first_vector + row, function)
                store(tile, row * width + block * WIDTH, values)


@compiled
def _finish_products(tile: Array, query_norms: Array, vector_norms: Array, function: KernelCode) -> None:
    height, width = tile.shape
    for row in range(height):
        for column in range(0, width, WIDTH):
            place = row * width + column
            store(
                tile, place, _from_products(load(tile, place), load(query_norms, column), vector_norms[row], function)
            )


@compiled
def _finish_distances(
    tile: Array, queries: Array, query_norms: Array, vectors: Array, vector_norms: Array, function: KernelCode
) -> None:
    """`_finish_products` for a kernel that needs the distance of near rows from their differences."""
    height, width = tile.shape
    for row in range(height):
        limit = -NEAR * vector_norms[row]
        for first in range(0, width, WIDTH):
            place = row * width + first
            exponent = load(tile, place) - vector_norms[row] - load(query_norms, first)
            if simd.any_above(exponent, limit):
                store(tile, place, exponent)
                for column in range(first, min(first + WIDTH, len(queries))):
                    if tile[row, column] > limit:
                        tile[row, column] = -_squared_distance(queries[column], vectors[row]) / 2
                exponent = load(tile, place)
            store(tile, place, _radial(exponent, function))


@inlined
def _squared_distance(x: Array, z: Array) -> float:
    total = 0.0
    for feature in range(len(x)):
        total += (x[feature] - z[feature]) ** 2
    return total
