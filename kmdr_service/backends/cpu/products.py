"""The matrix product behind dense rows: six rows against a strip of a panel, with all their sums in registers.

Unlike BLAS it reads rows by their numbers, is called from compiled code, and rounds a value the same way wherever it
lies in a tile. So a kernel value is the same on any number of threads, and K(x, z) is K(z, x) to the last bit.
"""

from typing import Any

from kmdr_service.arrays import Array
from kmdr_service.backends.cpu.rows import CpuRows, DenseRows, KernelCode, Panels, aligned
from kmdr_service.backends.cpu.simd import STRIP_BYTES, WIDTH, element, filled, fma, load_strip, store
from kmdr_service.backends.cpu.sums import finish_products
from kmdr_service.runtime.jit import inlined, routine

TILE_HEIGHT = 96
_DEPTH = 256  # terms summed at a time: the panel's part stays in the cache, and long sums round less


def empty_tile(rows: CpuRows) -> Array:
    """Its rows are longer than WIDTH, so that a column does not fall into a few sets of the cache."""
    tile = aligned((TILE_HEIGHT, WIDTH + 16), rows.X.dtype)
    tile[:] = 0
    return tile


@routine
def strip_lanes(array: Array) -> int:
    return STRIP_BYTES // array.itemsize


@routine
def dense_tile(
    tile: Array, queries: Panels, block: int, lanes: int, vectors: DenseRows, which: Array, function: KernelCode
) -> None:
    """`tile[j, i] = K(vectors[which[j]], query i of the block)` for i < `lanes`. Other lanes are left undefined."""
    multiply(tile, vectors.X, which, 0, queries.values[block], lanes)
    finish_products(tile, queries, block, lanes, vectors, which, function)


@routine
def multiply(tile: Array, A: Array, which: Array, column: int, B: Array, lanes: int) -> None:
    """`tile[j, i] = sum_k A[which[j], column + k] * B[k, i]`, for i in the strips that hold `lanes`.

    All are in C order. It writes the tile's rows up to a multiple of six.
    """
    last, stride, step = len(which) - 1, B.shape[1], tile.shape[1]
    for first in range(0, len(B), _DEPTH):
        depth, origin = min(_DEPTH, len(B) - first), column + first
        for j in range(0, len(which), 6):
            a0, a1, a2 = _starts(A, which, j, last, origin)
            a3, a4, a5 = _starts(A, which, j + 3, last, origin)
            for lane in range(0, lanes, strip_lanes(B)):
                place = first * stride + lane
                s0 = s1 = s2 = s3 = s4 = s5 = filled(load_strip(B, place), 0.0)
                for k in range(depth):
                    b = load_strip(B, place + k * stride)
                    s0 = fma(b, element(A, a0 + k), s0)
                    s1 = fma(b, element(A, a1 + k), s1)
                    s2 = fma(b, element(A, a2 + k), s2)
                    s3 = fma(b, element(A, a3 + k), s3)
                    s4 = fma(b, element(A, a4 + k), s4)
                    s5 = fma(b, element(A, a5 + k), s5)
                _put(tile, j * step + lane, first > 0, s0, s1, s2)
                _put(tile, (j + 3) * step + lane, first > 0, s3, s4, s5)


@routine
def _starts(A: Array, which: Array, j: int, last: int, origin: int) -> tuple[int, int, int]:
    """Where three rows begin; past the end, the last one is repeated."""
    width = A.shape[1]
    return (
        which[min(j, last)] * width + origin,
        which[min(j + 1, last)] * width + origin,
        which[min(j + 2, last)] * width + origin,
    )


@inlined
def _put(tile: Array, place: int, add: bool, s0: Any, s1: Any, s2: Any) -> None:
    step = tile.shape[1]
    if add:
        s0 = s0 + load_strip(tile, place)
        s1 = s1 + load_strip(tile, place + step)
        s2 = s2 + load_strip(tile, place + 2 * step)
    store(tile, place, s0)
    store(tile, place + step, s1)
    store(tile, place + 2 * step, s2)
