"""Kernel sums on the GPU."""

from dataclasses import dataclass
from typing import NamedTuple

import cupy
import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.cuda import launch
from kmdr_service.backends.cuda.compiler import MATRIX_TILE, SETS
from kmdr_service.backends.cuda.launch import DeviceArray, Kernels, ceil_div, covering_grid, kernels, processors, upload
from kmdr_service.backends.cuda.rows import CudaRows
from kmdr_service.backends.protocol import Groups

_NARROW_STEPS = 8  # the widest rows that a warp can keep in registers
_WAVES = 4
_MATRIX_BYTES = 256 << 20


class Terms(NamedTuple):
    """Coefficients, and where each group's begin; on the device."""

    coefficients: DeviceArray
    starts: DeviceArray
    groups: int


@launch.cached_by_device(1024)
def _splits(query_tiles: int, groups: int, vectors: int) -> int:
    """Into how many parts to cut each group: enough for several waves of blocks, the last of them nearly full."""
    blocks, most = query_tiles * groups, max(1, min(vectors // (groups * 256), 256))
    least = min(ceil_div(_WAVES * processors(), blocks), most)
    return min(range(least, min(least + 8, most + 1)), key=lambda parts: ceil_div(blocks * parts, processors()) / parts)


class _SumKernel(NamedTuple):
    code: Kernels
    threads: int
    queries: int  # in a block
    lines: int = 1  # of output for each split
    shared_bytes: int = 0


def _sum_kernel(rows: CudaRows) -> _SumKernel:
    steps, kind = rows.steps, rows.kernel.code
    if rows.precise or steps > _NARROW_STEPS:
        return _SumKernel(rows.kernels("tiles.cu"), 256, MATRIX_TILE, lines=4)
    if not launch.uses_hopper():
        return _SumKernel(kernels("narrow_sums.cu", KIND=kind, STEPS=steps), 256, 256)
    # As many queries as the registers hold, since every block reads all the vectors.
    fragments, tile = (4, 512) if steps == 1 else (2, 256) if steps <= 4 else (1, 128)
    code = kernels("hopper_sums.cu", KIND=kind, STEPS=steps, FRAGMENTS=fragments, TILE=tile)
    return _SumKernel(code, 512, 256 * fragments, shared_bytes=128 * tile * steps)


def partial_sums(queries: CudaRows, vectors: CudaRows, terms: Terms, count: DeviceArray | None = None) -> DeviceArray:
    """(groups, lines, queries); a group's sum is that of its lines. A `count` on the device limits the queries."""
    kernel, n = _sum_kernel(queries), len(queries)
    tiles = ceil_div(n, kernel.queries)
    splits = _splits(tiles, terms.groups, len(vectors))
    out = cupy.empty((terms.groups, splits * kernel.lines, n))
    sides = (queries.packed, queries.norms, n, count, vectors.packed, vectors.norms, terms.coefficients, terms.starts)
    rest = (splits, tiles, queries.shape, out, np.int64(n))
    kernel.code.kernel_sums(tiles * splits * terms.groups, kernel.threads, *sides, *rest, shared=kernel.shared_bytes)
    return out


def add_parts(parts: DeviceArray, out: DeviceArray, base: DeviceArray | None = None, sign: float = 1.0) -> None:
    groups, lines, n = parts.shape
    kernels("weigh.cu", PRECISE=False).add_parts(
        covering_grid(groups * n), 256, parts, lines, np.int64(n), n, groups, base, sign, out
    )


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
        self._gpu = launch.current_device()
        self._vectors, self._sets = rows.take(groups.indices), len(groups.coefficients)
        self._terms = Terms(upload(groups.coefficients, rows.norms.dtype), upload(groups.starts, np.int32), len(groups))

    @property
    def nbytes(self) -> int:
        return self._vectors.nbytes + int(self._terms.coefficients.nbytes)

    def evaluate(self, queries: CudaRows) -> Floats:
        if launch.current_device() != self._gpu:
            with cupy.cuda.Device(self._gpu):
                return self.evaluate(queries)
        shape = (self._terms.groups, self._sets, len(queries))
        if not len(queries) or not len(self._vectors):
            return np.zeros(shape)
        if self._sets > 1:
            each = max(1, _MATRIX_BYTES // (self._vectors.norms.nbytes * MATRIX_TILE)) * MATRIX_TILE
            return np.concatenate([self._weigh(queries, first, each) for first in range(0, len(queries), each)], axis=2)
        parts = partial_sums(queries, self._vectors, self._terms)
        if parts.shape[1] > 1:
            parts, lines = cupy.empty(shape), parts
            add_parts(lines, parts)
        return np.asarray(parts.get())

    def _weigh(self, queries: CudaRows, first: int, most: int) -> Floats:
        """With several sets of coefficients, a tile of kernel values is computed once and read by all."""
        span, vectors, terms = slice(first, first + most), self._vectors, self._terms
        part = CudaRows(queries.kernel, queries.features, queries.packed[span], queries.norms[span], 0.0)
        matrix, out = vectors.matrix(part), cupy.empty((terms.groups, self._sets, len(part)))
        grid = (ceil_div(len(part), 128), terms.groups, ceil_div(self._sets, SETS))
        sizes = (np.int64(matrix.shape[1]), len(part), terms.coefficients, self._sets, len(vectors))
        kernels("weigh.cu", PRECISE=vectors.precise).weigh_sets(grid, 128, matrix, *sizes, terms.starts, out)
        return np.asarray(out.get())
