"""`backends.hessian` on the GPU, with cuBLAS and cuSOLVER. They read our lower triangle as their upper one."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import cupy
import numpy as np
from cupy_backends.cuda.libs import cublas, cusolver

from kmdr_service.arrays import Floats
from kmdr_service.backends.cuda.launch import DeviceArray, cached_by_device, current_device, upload
from kmdr_service.backends.cuda.rows import CudaRows
from kmdr_service.backends.hessian import TILE_ROWS, Lane

_ALIGNMENT = 8  # of the matrices' rows, in values, which cuBLAS's fastest kernels ask for
_LANES = 3
_ONE = np.ones(1)
_UPPER = cublas.CUBLAS_FILL_MODE_UPPER


class CudaHessian:
    def __init__(self, vectors: Any, multiple: float, by_sums: Callable[[Any, Any], Floats]) -> None:
        count, self._by_sums = len(vectors), by_sums
        self._side, self._pitch = count + 1, count + 1 + -(count + 1) % _ALIGNMENT
        self._matrix = cupy.zeros((self._side, self._pitch))
        for first in range(0, count, TILE_ROWS):
            rows = vectors.take(np.arange(first, min(first + TILE_ROWS, count)))
            cupy.multiply(self._values(rows, vectors), multiple, out=self._matrix[first : first + len(rows), :count])

    def add_rows(self, rows: Any, vectors: Any, weights: Floats) -> None:
        count, roots, design = len(vectors), upload(np.sqrt(weights)), cupy.empty((len(rows), self._pitch))
        cupy.multiply(self._values(rows, vectors), roots[:, None], out=design[:, :count])
        design[:, count] = roots
        terms = (_ONE.ctypes.data, design.data.ptr, self._pitch, _ONE.ctypes.data, self._matrix.data.ptr, self._pitch)
        cublas.dsyrk(cupy.cuda.Device().cublas_handle, _UPPER, cublas.CUBLAS_OP_N, self._side, len(rows), *terms)

    def factorise(self, diagonal: Floats, jitter: float) -> bool:
        entries = self._matrix.reshape(-1)[:: self._pitch + 1]
        entries += upload(diagonal)
        entries *= 1 + jitter
        handle, matrix = cupy.cuda.Device().cusolver_handle, (self._matrix.data.ptr, self._pitch)
        size = cusolver.dpotrf_bufferSize(handle, _UPPER, self._side, *matrix)
        scratch, fault = cupy.empty(size), cupy.empty(1, np.int32)
        cusolver.dpotrf(handle, _UPPER, self._side, *matrix, scratch.data.ptr, size, fault.data.ptr)
        return bool(fault.get()[0] == 0)

    def solve(self, right_side: Floats) -> Floats:
        values, fault = upload(right_side), cupy.empty(1, np.int32)
        system = (self._matrix.data.ptr, self._pitch, values.data.ptr, self._side, fault.data.ptr)
        cusolver.dpotrs(cupy.cuda.Device().cusolver_handle, _UPPER, self._side, 1, *system)
        return np.asarray(values.get())

    def _values(self, rows: Any, vectors: Any) -> DeviceArray:
        """K(rows, vectors)"""
        if isinstance(rows, CudaRows):
            return rows.matrix(vectors)[: len(rows), : len(vectors)]
        return upload(self._by_sums(vectors, rows)).T


@cached_by_device()
def stream_lanes() -> list[Lane]:
    """Made once, since CuPy's pool keeps the freed memory of each stream apart."""
    return [functools.partial(_on, current_device(), cupy.cuda.Stream(non_blocking=True)) for _ in range(_LANES)]


@contextlib.contextmanager
def _on(gpu: int, stream: Any) -> Iterator[None]:
    with cupy.cuda.Device(gpu), stream:
        yield
        stream.synchronize()
