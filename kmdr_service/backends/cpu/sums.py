"""Kernel values on the CPU: the formulas, and sums over rows that skip their zeros and never leave the registers."""

import math
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu import simd
from kmdr_service.backends.cpu.rows import CsrRows, DenseRows, KernelCode, Panels
from kmdr_service.backends.cpu.simd import WIDTH, accumulate, at_most, exp2, filled, fma, load, store
from kmdr_service.backends.kernels import EXPONENTIAL, LEAST_SLOPE_DISTANCE, NEAR, POLY, SIGMOID
from kmdr_service.runtime.jit import borrowing, inlined, routine

RUN = 32  # terms added in float32 before the sum moves to float64
_LOG2_E = math.log2(math.e)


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
        return _radial(products - (query_norms + vector_norm), function)  # in this order, K is exactly symmetric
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
    exponent, near = total - vector_norm - query_norms, -NEAR * vector_norm
    if simd.any_above(exponent, near):
        total, unread = filled(total, 0.0), np.uint64(entries.start)
        for place in range(0, queries.values.shape[1] * WIDTH, WIDTH):
            difference = load(queries.values, panel + place)
            if unread < entries.stop and vectors.places[unread] == place:
                difference, unread = difference - vectors.values[unread], unread + np.uint64(1)
            total = fma(difference, difference, total)
        # Only in the near lanes, so that a query's rounding does not depend on its neighbours.
        far = exponent - simd.where_above(exponent, near, exponent)
        exponent = far + simd.where_above(exponent, near, total * -0.5)
    return _radial(exponent, function)


@borrowing
def sum_blocks(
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
            for run in range(starts[group], starts[group + 1], RUN):
                total = filled(queries.values, 0.0)
                for vector in range(run, min(run + RUN, starts[group + 1])):
                    values = kernel_lanes(queries, block, vectors, vector, function)
                    total = fma(values, coefficients[np.uint64(vector)], total)
                accumulate(out, group * out.shape[2] + block * WIDTH, total)


@routine
def sparse_tile(tile: Array, queries: Panels, block: int, vectors: CsrRows, which: Array, function: KernelCode) -> None:
    """`tile[j, i] = K(vectors[which[j]], query i of the block)`."""
    for j in range(len(which)):
        store(tile, j * tile.shape[1], kernel_lanes(queries, block, vectors, which[j], function))


@routine
def finish_products(
    tile: Array, queries: Panels, block: int, lanes: int, vectors: DenseRows, which: Array, function: KernelCode
) -> None:
    """Turn `tile[j, i]`, the product of the vector `which[j]` and the block's query i < `lanes`, into their K."""
    query_norms = load(queries.norms, block * WIDTH)
    for j in range(len(which)):
        place, norm = j * tile.shape[1], vectors.norms[which[j]]
        if len(function.takes_root) == 0:
            store(tile, place, _from_products(load(tile, place), query_norms, norm, function))
            continue
        norms = query_norms + norm
        exponent = load(tile, place) - norms
        if simd.any_above(fma(norms, NEAR / 2, exponent), 0.0):
            store(tile, place, exponent)
            for lane in range(lanes):
                if tile[j, lane] > -NEAR / 2 * (queries.norms[block * WIDTH + lane] + norm):
                    tile[j, lane] = -_squared_distance(queries.values[block, :, lane], vectors.X[which[j]]) / 2
            exponent = load(tile, place)
        store(tile, place, _radial(exponent, function))


@routine
def fill_diagonal(out: Array, norms: Array, which: Array, function: KernelCode) -> None:
    """K(x, x) for the rows `which`; `out` is padded to WIDTH."""
    for t in range(len(out)):
        out[t] = 1 if function.is_radial else 2 * norms[which[t]] if t < len(which) else 0
    if not function.is_radial:
        for t in range(0, len(out), WIDTH):
            store(out, t, _from_products(load(out, t), load(out, t), 0.0, function))


@inlined
def _squared_distance(x: Array, z: Array) -> float:
    total = 0.0
    for feature in range(len(x)):
        total += (x[feature] - z[feature]) ** 2
    return total
