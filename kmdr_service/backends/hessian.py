"""What a refit needs of a backend beyond kernel sums: a dense Hessian, and lanes of work that overlap."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.protocol import Backend, Groups
from kmdr_service.runtime.threads import thread_count

TILE_ROWS = 2048  # the most that one `add_rows` may be given
_CPU_LANES = 4
Lane = Callable[[], contextlib.AbstractContextManager[object]]


class Factorable(Protocol):
    """A symmetric float64 matrix."""

    def factorise(self, diagonal: Floats, jitter: float) -> bool:
        """Add `diagonal`, raise the diagonal by the share `jitter`, and overwrite it with its Cholesky factor.

        False if it is not positive definite; it is then spoilt.
        """

    def solve(self, right_side: Floats) -> Floats: ...


class Hessian(Factorable, Protocol):
    """One on the device, with a row for each of some vectors and a last one for the intercept.

    It begins as a multiple of their kernel matrix. `rows` and `vectors` are the backend's own `DeviceRows`.
    """

    def add_rows(self, rows: Any, vectors: Any, weights: Floats) -> None:
        """Add `sum_i weights[i] a_i a_i'`, where a_i is K(vectors, rows[i]) followed by a 1."""


def kernel_columns(backend: Backend, vectors: Any) -> Callable[[Any], Floats]:
    """From rows of any layout, such as one without tiles, to K(vectors, rows). Each vector is a sum of its own."""
    numbers = np.arange(len(vectors) + 1)
    expansion = backend.expansion(vectors, Groups(numbers, numbers[:-1], np.ones((1, len(vectors)))))
    return lambda rows: expansion.evaluate(rows)[:, 0]


def kernel_values(backend: Backend, vectors: Any, rows: Any) -> Floats:
    return kernel_columns(backend, vectors)(rows)


def new_hessian(backend: Backend, precise_vectors: Any, multiple: float) -> Hessian:
    by_sums = functools.partial(kernel_values, backend)
    if backend.device == "cuda":
        from kmdr_service.backends.cuda.hessian import CudaHessian

        return CudaHessian(precise_vectors, multiple, by_sums)
    from kmdr_service.backends.cpu.hessian import CpuHessian

    return CpuHessian(precise_vectors, multiple, by_sums)


def lanes(backend: Backend) -> list[Lane]:
    """A context for each of some threads. One's reading, copying and host code overlap another's arithmetic."""
    if backend.device == "cuda":
        from kmdr_service.backends.cuda.hessian import stream_lanes

        return stream_lanes()
    return [contextlib.nullcontext] * min(thread_count(), _CPU_LANES)
