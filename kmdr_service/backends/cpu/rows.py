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
from kmdr_service.runtime.jit import borrowing, compiled, read_only
from kmdr_service.runtime.threads import spread

_CACHE_LINE = 64
_PACKED_FEATURES = 64  # at a time, so that the lines being written stay in the first-level cache
_FAR = 1e15  # a query this far out is near no vector; clipping it keeps its products finite in float32
_LARGEST_FOR_PRODUCTS = 1024  # |x|²; up to here, float64 products give a radial kernel to about 1e-13
_LEAST_DENSE = 32  # entries a row; in shorter ones the kernel's formula costs more than the product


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


class DenseRows(NamedTuple):
    X: Array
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

    @cached_property
    def function(self) -> KernelCode:
        kernel, radial = self.kernel, self.kernel.is_radial
        takes_root = (True,) * (kernel.name == "exponential")
        by_differences = radial and self.precise and not self.largest_square <= _LARGEST_FOR_PRODUCTS
        return KernelCode(kernel.code, int(kernel.degree), float(kernel.coef0), radial, by_differences, takes_root)

    def __len__(self) -> int:
        return len(self.X)

    def take(self, indices: Array) -> "CpuRows":
        return CpuRows(self.kernel, self.X.take(indices, axis=0), self.norms[indices], self.largest_square)

    def join(self, others: Sequence["CpuRows"]) -> "CpuRows":
        X, norms = (np.concatenate([getattr(rows, part) for rows in (self, *others)]) for part in ("X", "norms"))
        return CpuRows(self.kernel, X, norms, max(rows.largest_square for rows in (self, *others)))

    @cached_property
    def panels(self) -> Panels:
        panels, rows = self.empty_panels(-(-len(self) // WIDTH)), np.arange(len(self))

        def work(first: int, stop: int) -> None:
            part = Panels(panels.values[first:stop], panels.norms[first * WIDTH :])
            pack(part, self.dense, rows[first * WIDTH : stop * WIDTH], WIDTH)

        spread(work, len(panels.values), self.X.shape[1] * WIDTH)
        return panels

    def empty_panels(self, blocks: int) -> Panels:
        return Panels(aligned((blocks, self.X.shape[1], WIDTH), self.X.dtype), np.zeros(blocks * WIDTH, self.X.dtype))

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
    def is_dense(self) -> bool:
        """Whether a matrix product, which uses each load six times, is quicker than skipping the zeros."""
        least = _LEAST_DENSE / (4 if self.precise else 1)  # float64 sums of WIDTH lanes do not fit the registers
        return not self.function.by_differences and self.entries_a_row >= max(least, self.X.shape[1] / 3)

    @property
    def dense(self) -> DenseRows:
        return DenseRows(self.X, self.norms)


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


@borrowing
def pack(panels: Panels, rows: DenseRows, which: Array, multiple: int) -> None:
    """Put the rows `which` in the first lanes, and zeros after them up to a `multiple` of lanes."""
    features, end = rows.X.shape[1], -(-len(which) // multiple) * multiple
    for first in range(0, end, WIDTH):
        panel, lanes = panels.values[first // WIDTH], min(WIDTH, len(which) - first)
        for low in range(0, features, _PACKED_FEATURES):
            some = range(np.uint64(low), np.uint64(min(low + _PACKED_FEATURES, features)))
            if lanes < WIDTH:
                for feature in some:
                    for lane in range(np.uint64(min(WIDTH, end - first))):
                        panel[feature, lane] = 0
            for lane in range(lanes):
                row = rows.X[which[first + lane]]
                for feature in some:
                    panel[feature, lane] = row[feature]
    for lane in range(end):
        panels.norms[lane] = rows.norms[which[lane]] if lane < len(which) else 0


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
