"""Rows on the GPU, in the layout that rows.cuh describes."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.cuda.compiler import MATRIX_TILE
from kmdr_service.backends.cuda.launch import (
    DeviceArray,
    Kernels,
    cached_by_device,
    ceil_div,
    concatenate,
    covering_grid,
    kernels,
    upload,
)
from kmdr_service.backends.kernels import InputTransform, Kernel

_SHAPE = np.dtype([("coef0", "f8"), ("degree", "i4"), ("steps", "i4")])
_UPLOAD_BYTES = 512 << 20


@dataclass(frozen=True, eq=False)
class CudaRows:
    kernel: Kernel
    features: int
    packed: DeviceArray  # (rows, steps * 16) uint32
    norms: DeviceArray  # float64 if precise, else float32
    largest_square: float

    @classmethod
    def load(cls, X: Any, transform: InputTransform, precise: bool) -> "CudaRows":
        count, features = X.shape
        steps = ceil_div(features, 8 if precise else 16)
        packed = cupy.empty((count, steps * 16), np.uint32)
        rows = cls(transform.kernel, features, packed, cupy.empty(count, np.float64 if precise else np.float32), 0.0)
        largest = upload(np.zeros(1))
        each = max(1, _UPLOAD_BYTES // (features * X.itemsize))
        for first in range(0, count, each):
            part = X[first : first + each]
            source = upload(part) if isinstance(part, np.ndarray) else cupy.ascontiguousarray(cupy.asarray(part))
            sizes = (int(X.itemsize == 8), np.int64(len(part)), features)
            outputs = (packed[first:], rows.norms[first:], largest)
            rows.kernels("load.cu").load_rows(
                ceil_div(len(part), 64), 256, source, *sizes, *_on_device(transform), steps, *outputs
            )
        return dataclasses.replace(rows, largest_square=float(largest.get()[0]))

    @property
    def precise(self) -> bool:
        return bool(self.norms.itemsize == 8)

    @property
    def steps(self) -> int:
        return int(self.packed.shape[1]) // 16

    @property
    def shape(self) -> Array:
        return _shape(self.kernel, self.steps)

    @property
    def nbytes(self) -> int:
        return int(self.packed.nbytes + self.norms.nbytes)

    def __len__(self) -> int:
        return len(self.norms)

    def kernels(self, file: str) -> Kernels:
        return kernels(file, PRECISE=self.precise, KIND=self.kernel.code)

    def take(self, indices: Array) -> "CudaRows":
        return self.gather(upload(indices, np.int32))

    def join(self, others: Sequence["CudaRows"]) -> "CudaRows":
        parts = (self, *others)
        packed, norms = (concatenate([getattr(rows, name) for rows in parts]) for name in ("packed", "norms"))
        return CudaRows(self.kernel, self.features, packed, norms, max(rows.largest_square for rows in parts))

    def gather(self, indices: DeviceArray, count: DeviceArray | None = None) -> "CudaRows":
        """`take` for indices on the device; given a `count` there, only so many of them."""
        n, steps = len(indices), self.steps
        packed, norms = cupy.empty((n, steps * 16), np.uint32), cupy.empty(n, self.norms.dtype)
        arguments = (self.packed, self.norms, indices, n, count, steps, packed, norms)
        self.kernels("load.cu").take_rows(covering_grid(4 * n * steps), 256, *arguments)
        return CudaRows(self.kernel, self.features, packed, norms, self.largest_square)

    def matrix(self, columns: "CudaRows") -> DeviceArray:
        """K(self, columns), padded to whole tiles."""
        tiles = (ceil_div(len(columns), MATRIX_TILE), ceil_div(len(self), MATRIX_TILE))
        out = cupy.empty((tiles[1] * MATRIX_TILE, tiles[0] * MATRIX_TILE), self.norms.dtype)
        sides = (self.packed, self.norms, len(self), columns.packed, columns.norms, len(columns))
        self.kernels("tiles.cu").kernel_matrix(tiles, 256, *sides, None, int(columns is self), self.shape, out)
        return out

    def grams(self, indices: DeviceArray, side: int) -> DeviceArray:
        """The Gram matrix of each row of `indices`, padded to `side`, a multiple of MATRIX_TILE."""
        matrices, count = indices.shape
        out = cupy.empty((matrices, side, side), self.norms.dtype)
        sides = (self.packed, self.norms, count) * 2
        self.kernels("tiles.cu").kernel_matrix(
            (side // MATRIX_TILE, side // MATRIX_TILE, matrices), 256, *sides, indices, 1, self.shape, out
        )
        return out


@functools.lru_cache(maxsize=256)
def _shape(kernel: Kernel, steps: int) -> Array:
    return np.array([(kernel.coef0, kernel.degree, steps)], _SHAPE)


@cached_by_device(32)
def _on_device(transform: InputTransform) -> tuple[DeviceArray, DeviceArray]:
    return upload(transform.offset, np.float64), upload(transform.factor, np.float64)
