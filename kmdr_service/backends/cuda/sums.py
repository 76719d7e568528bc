"""Kernel sums on the GPU."""

from dataclasses import dataclass
from typing import NamedTuple

import cupy
import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.cuda import launch
from kmdr_service.backends.cuda.compiler import BAND, MATRIX_TILE, SETS
from kmdr_service.backends.cuda.launch import DeviceArray, Kernels, ceil_div, covering_grid, kernels, processors, upload
from kmdr_service.backends.cuda.rows import STREAM_BYTES, CudaRows
from kmdr_service.backends.cuda.variants import NARROW_STEPS, hopper_shape
from kmdr_service.backends.cuda.voting import CudaPairOutputs
from kmdr_service.backends.protocol import Groups

_WAVES = 4
_MATRIX_BYTES = 256 << 20
_MATRIX_QUERIES = 1 << 15
_LEAST_STREAMED = 256  # queries; for fewer, arranging the vectors costs more than it saves


class Terms(NamedTuple):
    """Coefficients, and where each group's begin; on the device."""

    coefficients: DeviceArray
    starts: DeviceArray
    groups: int


@launch.cached_by_device(1024)
def _splits(query_tiles: int, groups: int, vectors: int, least_lines: int = 1) -> int:
    """Into how many parts to cut each group: enough for several waves of blocks, the last of them nearly full."""
    blocks, most = query_tiles * groups, max(1, min(vectors // (groups * 256), 256))
    least = min(max(ceil_div(_WAVES * processors(), blocks), ceil_div(least_lines, groups)), most)
    return min(range(least, min(least + 8, most + 1)), key=lambda parts: ceil_div(blocks * parts, processors()) / parts)


class _SumKernel(NamedTuple):
    code: Kernels
    threads: int
    queries: int  # in a block
    lines: int = 1  # of output for each split
    shared_bytes: int = 0


def _sum_kernel(rows: CudaRows) -> _SumKernel:
    steps, kind = rows.steps, rows.kernel.code
    if rows.precise or steps > NARROW_STEPS:
        return _SumKernel(rows.kernels("tiles.cu"), 256, MATRIX_TILE, lines=4)
    if not launch.uses_hopper():
        return _SumKernel(kernels("narrow_sums.cu", KIND=kind, STEPS=steps), 256, 256)
    shape = hopper_shape(steps)
    code = kernels("hopper_sums.cu", KIND=kind, STEPS=steps, **shape)
    return _SumKernel(code, 512, 256 * shape["FRAGMENTS"], shared_bytes=128 * shape["TILE"] * steps)


def partial_sums(queries: CudaRows, vectors: CudaRows, terms: Terms, count: DeviceArray | None = None) -> DeviceArray:
    """(groups, lines, queries); a group's sum is that of its lines. A `count` on the device limits the queries."""
    if queries.is_streamed and len(queries) >= _LEAST_STREAMED:
        return _streamed_sums(queries, vectors, terms, count)
    kernel, n = _sum_kernel(queries), len(queries)
    tiles = ceil_div(n, kernel.queries)
    splits = _splits(tiles, terms.groups, len(vectors))
    out = cupy.empty((terms.groups, splits * kernel.lines, n))
    sides = (queries.packed, queries.norms, n, count, vectors.packed, vectors.norms, terms.coefficients, terms.starts)
    rest = (splits, tiles, queries.shape, out, np.int64(n))
    kernel.code.kernel_sums(tiles * splits * terms.groups, kernel.threads, *sides, *rest, shared=kernel.shared_bytes)
    return out


def _streamed_sums(queries: CudaRows, vectors: CudaRows, terms: Terms, count: DeviceArray | None) -> DeviceArray:
    n, tiles = len(queries), ceil_div(len(queries), MATRIX_TILE)
    # Each block reads its queries again for every tile, so blocks that run together must share them in the cache.
    splits = _splits(tiles, terms.groups, len(vectors), processors() // BAND)
    out = cupy.empty((terms.groups, splits, n))
    arranged = vectors.arranged(ceil_div(len(vectors), 8) * 8 + MATRIX_TILE, count=terms.starts[terms.groups :])
    sides = (queries.packed, queries.norms, n, count, vectors.packed, vectors.norms, terms.coefficients, terms.starts)
    rest = (splits, tiles, queries.shape, out, np.int64(n), arranged, arranged.shape[1])
    grid = ceil_div(tiles, BAND) * BAND * splits * terms.groups
    queries.kernels("hopper_tiles.cu").kernel_sums(grid, 256, *sides, *rest, shared=STREAM_BYTES)
    return out


def add_parts(
    parts: DeviceArray,
    out: DeviceArray,
    base: DeviceArray | None = None,
    sign: float = 1.0,
    weights: DeviceArray | None = None,
) -> None:
    """Each group's sum of `partial_sums`; or with `weights`, one weighted sum of all the groups."""
    groups, lines, n = parts.shape
    outputs, terms = (groups, 1) if weights is None else (1, groups)
    arguments = (parts, weights, terms, lines, n, outputs, base, sign, out)
    kernels("weigh.cu", PRECISE=False).add_parts(covering_grid(outputs * n), 256, *arguments)


@dataclass(frozen=True)
class StoredKernel:
    """The whole kernel matrix of rows so wide that reading a value is much cheaper than computing it."""

    matrix: DeviceArray

    def grams(self, indices: DeviceArray, side: int) -> DeviceArray:
        out = cupy.empty((len(indices), side, side), self.matrix.dtype)
        code = kernels("weigh.cu", PRECISE=self.matrix.itemsize == 8)
        code.stored_matrix(
            (side, len(indices)), 256, self.matrix, np.int64(len(self.matrix)), indices, indices.shape[1], out
        )
        return out

    def partial_sums(self, queries: DeviceArray, vectors: DeviceArray, terms: Terms) -> DeviceArray:
        n = len(queries)
        tiles = ceil_div(n, 256)
        splits = _splits(tiles // 2 + 1, terms.groups, 4 * len(vectors))
        out = cupy.empty((terms.groups, splits, n))
        sides = (self.matrix, np.int64(len(self.matrix)), queries, n, vectors, terms.coefficients, terms.starts)
        code = kernels("weigh.cu", PRECISE=self.matrix.itemsize == 8)
        code.stored_sums(tiles * splits * terms.groups, 256, *sides, splits, tiles, out, np.int64(n))
        return out


class CudaExpansion:
    def __init__(self, rows: CudaRows, groups: Groups) -> None:
        self._gpu, self._starts = launch.current_device(), groups.starts
        self._vectors, self._sets = rows.take(groups.indices), len(groups.coefficients)
        self._terms = Terms(upload(groups.coefficients, rows.norms.dtype), upload(groups.starts, np.int32), len(groups))

    @property
    def nbytes(self) -> int:
        return self._vectors.nbytes + int(self._terms.coefficients.nbytes)

    def evaluate(self, queries: CudaRows) -> Floats:
        with cupy.cuda.Device(self._gpu):
            return launch.download(self._sums(queries))

    def pair_outputs(self, queries: CudaRows, intercepts: Floats) -> CudaPairOutputs:
        with cupy.cuda.Device(self._gpu):
            return CudaPairOutputs(self._sums(queries), intercepts)

    def _sums(self, queries: CudaRows) -> DeviceArray:
        shape = (self._terms.groups, self._sets, len(queries))
        if not len(queries) or not len(self._vectors):
            return cupy.zeros(shape)
        if self._sets > 1:
            return self._weigh(queries)
        parts = partial_sums(queries, self._vectors, self._terms)
        if parts.shape[1] > 1:
            parts, lines = cupy.empty(shape), parts
            add_parts(lines, parts)
        return parts

    def _weigh(self, queries: CudaRows) -> DeviceArray:
        """With several sets of coefficients, a tile of kernel values is computed once and read by all."""
        vectors, terms, n = self._vectors, self._terms, len(queries)
        out, code = cupy.zeros((terms.groups, self._sets, n)), kernels("weigh.cu", PRECISE=vectors.precise)
        for left in range(0, n, _MATRIX_QUERIES):
            some = queries.span(left, _MATRIX_QUERIES)
            tiles = ceil_div(len(some), MATRIX_TILE)
            each = _MATRIX_BYTES // (vectors.norms.itemsize * tiles * MATRIX_TILE**2) * MATRIX_TILE
            for first in range(0, len(vectors), each):
                matrix, last = vectors.span(first, each).matrix(some), min(first + each, len(vectors))
                low, high = (np.searchsorted(self._starts, (first, last - 1), side="right") - (1, 0)).tolist()
                sizes = (
                    np.int64(matrix.shape[1]),
                    len(some),
                    first,
                    last,
                    terms.coefficients,
                    self._sets,
                    len(vectors),
                )
                grid = (ceil_div(self._sets, SETS), tiles, high - low)
                code.weigh_sets(grid, 128, matrix, *sizes, terms.starts[low:], out[low:, :, left:], np.int64(n))
        return out
