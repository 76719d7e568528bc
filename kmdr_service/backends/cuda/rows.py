"""Rows on the GPU, in the layout that rows.cuh describes."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.cuda.compiler import BAND, MATRIX_TILE, STAGE_STEPS, STAGES
from kmdr_service.backends.cuda.launch import (
    DeviceArray,
    Kernels,
    architecture,
    cached_by_device,
    ceil_div,
    concatenate,
    covering_grid,
    download,
    kernels,
    upload,
    uses_hopper,
)
from kmdr_service.backends.cuda.variants import NARROW_STEPS, compile_for_rows
from kmdr_service.backends.held_rows import FORMATS, HeldRows
from kmdr_service.backends.kernels import InputTransform, Kernel

_SHAPE = np.dtype([("coef0", "f8"), ("degree", "i4"), ("steps", "i4")])
_UPLOAD_BYTES = _ARRANGED_BYTES = 512 << 20
STREAM_BYTES = STAGES * MATRIX_TILE * STAGE_STEPS * 64  # the shared memory of hopper_tiles.cu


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
        if not precise:
            compile_for_rows(architecture(), transform.kernel.code, min(steps, NARROW_STEPS + 1))
        packed = cupy.empty((count, steps * 16), np.uint32)
        rows = cls(transform.kernel, features, packed, cupy.empty(count, np.float64 if precise else np.float32), 0.0)
        largest = upload(np.zeros(1))
        each = max(1, _UPLOAD_BYTES // (features * X.itemsize))
        for first in range(0, count, each):
            part, format = X[first : first + each], int(X.itemsize == 8)
            if isinstance(part, HeldRows):
                part, format = part.cells, FORMATS.index(part.format)
            source = upload(part) if isinstance(part, np.ndarray) else cupy.ascontiguousarray(cupy.asarray(part))
            sizes = (format, np.int64(len(part)), features)
            outputs = (packed[first:], rows.norms[first:], largest)
            rows.kernels("load.cu").load_rows(
                ceil_div(len(part), 64), 256, source, *sizes, *_on_device(transform), steps, *outputs
            )
        return dataclasses.replace(rows, largest_square=float(download(largest)[0]))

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
        is_all = len(indices) == len(self) and np.array_equal(indices, np.arange(len(self)))
        return self if is_all else self.gather(upload(indices, np.int32))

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

    def span(self, first: int, count: int) -> "CudaRows":
        part = slice(first, first + count)
        return dataclasses.replace(self, packed=self.packed[part], norms=self.norms[part])

    @property
    def is_streamed(self) -> bool:
        """Whether hopper_tiles.cu makes these rows' kernel values."""
        return self.steps > NARROW_STEPS and not self.precise and uses_hopper()

    def arranged(self, side: int, indices: DeviceArray | None = None, count: DeviceArray | None = None) -> DeviceArray:
        """For hopper_tiles.cu: all the rows, the first `count`, or those in each row of `indices`, padded to `side`."""
        matrices, n = (1, len(self)) if indices is None else indices.shape
        out = cupy.empty((ceil_div(self.steps, STAGE_STEPS), matrices * side, STAGE_STEPS * 16), np.uint32)
        arguments = (self.packed, indices, n, count, side, matrices * side, self.steps, out)
        self.kernels("hopper_tiles.cu").arrange((ceil_div(matrices * side, 64), len(out)), 256, *arguments)
        return out

    def matrix(self, columns: "CudaRows") -> DeviceArray:
        """K(self, columns), padded to whole tiles."""
        shape = (ceil_div(len(rows), MATRIX_TILE) * MATRIX_TILE for rows in (self, columns))
        out = cupy.empty((1, *shape), self.norms.dtype)
        self._fill(out, columns, None)
        return out[0]

    def grams(self, indices: DeviceArray, side: int) -> DeviceArray:
        """The Gram matrix of each row of `indices`, padded to `side`, a multiple of MATRIX_TILE."""
        out = cupy.empty((len(indices), side, side), self.norms.dtype)
        each = max(1, _ARRANGED_BYTES // (side * 64 * self.steps)) if self.is_streamed else len(out)
        for first in range(0, len(out), each):
            self._fill(out[first : first + each], self, indices[first : first + each])
        return out

    def _fill(self, out: DeviceArray, columns: "CudaRows", indices: DeviceArray | None) -> None:
        matrices, height, width = len(out), out.shape[1] // MATRIX_TILE, out.shape[2] // MATRIX_TILE
        counts = (len(self), len(columns)) if indices is None else (indices.shape[1],) * 2
        sides = (self.packed, self.norms, counts[0], columns.packed, columns.norms, counts[1])
        arguments = (*sides, indices, int(columns is self), self.shape, out)
        if not self.is_streamed:
            self.kernels("tiles.cu").kernel_matrix((width, height, matrices), 256, *arguments)
            return
        arranged, bands = columns.arranged(out.shape[2], indices), ceil_div(height, BAND)
        grid, more = (ceil_div(height, bands), width, bands * matrices), (arranged, arranged.shape[1], height)
        self.kernels("hopper_tiles.cu").kernel_matrix(grid, 256, *arguments, *more, shared=STREAM_BYTES)


@functools.lru_cache(maxsize=256)
def _shape(kernel: Kernel, steps: int) -> Array:
    return np.array([(kernel.coef0, kernel.degree, steps)], _SHAPE).view((np.void, _SHAPE.itemsize))


@cached_by_device(32)
def _on_device(transform: InputTransform) -> tuple[DeviceArray, DeviceArray]:
    arrays = upload(transform.offset, np.float64), upload(transform.factor, np.float64)
    cupy.cuda.get_current_stream().synchronize()  # other streams will read them
    return arrays
