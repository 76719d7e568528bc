"""Rows in main memory, in the layouts that the CPU kernels read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu.simd import WIDTH
from kmdr_service.backends.kernels import InputTransform, Kernel
from kmdr_service.runtime.jit import compiled, read_only
from kmdr_service.runtime.threads import spread

_CACHE_LINE = 64
_FAR = 1e15  # a query this far out is near no vector; clipping it keeps its products finite in float32


class KernelCode(NamedTuple):
    """A kernel, for compiled code."""

    code: int
    degree: int
    coef0: float
    is_radial: bool
    by_differences: bool  # from |x - z|², which does not cancel however far the rows are from the centre
    # Not empty for a kernel that takes the distance's square root. A tuple's length is part of its type, so Numba
    # compiles those kernels apart, and their longer code does not slow the others.
    takes_root: tuple[bool, ...]


class Panels(NamedTuple):
    """Rows in blocks of WIDTH, one in each lane, padded with zeros."""

    values: Array  # (blocks, features, WIDTH)
    norms: Array  # (blocks * WIDTH,)


class CsrRows(NamedTuple):
    """Rows without their zeros; row i is the entries `starts[i]:starts[i + 1]`."""

    starts: Array
    places: Array  # feature * WIDTH
    values: Array
    norms: Array


@dataclass(frozen=True, eq=False)
class CpuRows:
    kernel: Kernel
    X: Array  # (rows, features), C order, float32 or float64
    norms: Array  # |x|² / 2, in the same precision
    largest_square: float

    @classmethod
    def load(cls, X: Any, transform: InputTransform, precise: bool) -> "CpuRows":
        source = read_only(X)
        values = np.empty(X.shape, np.float64 if precise else np.float32)
        squares = np.empty(len(X))
        limit = _FAR if transform.kernel.is_radial and not precise else math.inf

        def work(start: int, stop: int) -> None:
            _transform(
                source[start:stop], transform.offset, transform.factor, limit, values[start:stop], squares[start:stop]
            )

        spread(work, len(X), X.shape[1])
        with np.errstate(over="ignore"):
            return cls(transform.kernel, values, (squares / 2).astype(values.dtype), float(squares.max(initial=0)))

    @property
    def precise(self) -> bool:
        return bool(self.X.dtype == np.float64)

    @property
    def function(self) -> KernelCode:
        kernel, radial = self.kernel, self.kernel.is_radial
        takes_root = (True,) * (kernel.name == "exponential")
        return KernelCode(
            kernel.code, int(kernel.degree), float(kernel.coef0), radial, radial and self.precise, takes_root
        )

    def __len__(self) -> int:
        return len(self.X)

    def take(self, indices: Array) -> "CpuRows":
        return CpuRows(self.kernel, self.X.take(indices, axis=0), self.norms[indices], self.largest_square)

    def join(self, others: Sequence["CpuRows"]) -> "CpuRows":
        X, norms = (np.concatenate([getattr(rows, part) for rows in (self, *others)]) for part in ("X", "norms"))
        return CpuRows(self.kernel, X, norms, max(rows.largest_square for rows in (self, *others)))

    @cached_property
    def padded_norms(self) -> Array:
        return np.concatenate([self.norms, np.zeros(-len(self) % WIDTH, self.norms.dtype)])

    @cached_property
    def panels(self) -> Panels:
        blocks, features = -(-len(self) // WIDTH), self.X.shape[1]
        values = aligned((blocks, features, WIDTH), self.X.dtype)
        spread(lambda start, stop: _transpose(self.X, values, start, stop), blocks, features * WIDTH)
        return Panels(values, self.padded_norms)

    @cached_property
    def sparse(self) -> CsrRows:
        return CsrRows(*_compress(self.X, self.function.by_differences), self.norms)

    @cached_property
    def entries_a_row(self) -> float:
        sample = self.X[:: len(self) // 64 + 1]
        return float(
            sample.shape[1] if self.function.by_differences else np.count_nonzero(sample) / max(len(sample), 1)
        )

    @property
    def suits_blas(self) -> bool:
        """Long dense rows outgrow the first-level cache, and BLAS blocks them better."""
        return not self.function.by_differences and self.entries_a_row > max(96, self.X.shape[1] / 4)


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """An empty array that starts on a cache line; a vector load across two lines costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    array: Array = raw[start : start + size].view(dtype).reshape(shape)
    return array


@compiled
def _transform(X: Array, offset: Floats, factor: Floats, limit: float, out: Array, squares: Floats) -> None:
    for row in range(len(X)):
        for feature in range(X.shape[1]):
            out[row, feature] = max(min((X[row, feature] - offset[feature]) * factor[feature], limit), -limit)
        square = 0.0
        for feature in range(X.shape[1]):
            square += np.float64(out[row, feature]) ** 2
        squares[row] = square


@compiled
def _transpose(X: Array, panels: Array, first: int, stop: int) -> None:
    for block in range(first, stop):
        lanes = min(WIDTH, len(X) - block * WIDTH)
        for feature in range(X.shape[1]):
            for lane in range(lanes):
                panels[block, feature, lane] = X[block * WIDTH + lane, feature]
            for lane in range(lanes, WIDTH):
                panels[block, feature, lane] = 0


@compiled
def _compress(X: Array, keep_zeros: bool) -> tuple[Array, Array, Array]:
    entries = 0
    for value in X.flat:
        entries += keep_zeros or value != 0
    starts = np.zeros(len(X) + 1, np.uint64)
    places, values = np.empty(entries + 1, np.uint32), np.empty(entries + 1, X.dtype)
    end = 0
    for row in range(len(X)):
        for feature in range(X.shape[1]):
            places[end], values[end] = feature * WIDTH, X[row, feature]
            end += keep_zeros or X[row, feature] != 0
        starts[row + 1] = end
    return starts, places, values
