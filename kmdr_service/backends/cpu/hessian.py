"""`backends.hessian.Hessian` on the CPU. Only the lower triangle is kept up. Use it inside `serial_blas`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from kmdr_service.arrays import Floats
from kmdr_service.backends.hessian import TILE_ROWS
from kmdr_service.runtime.threads import spread

_BAND = 256  # rows of the matrix for one thread; fixed, so that BLAS rounds alike on any number of threads


class HostMatrix:
    def __init__(self, matrix: Floats) -> None:
        self._matrix = matrix

    def factorise(self, diagonal: Floats, jitter: float) -> bool:
        np.fill_diagonal(self._matrix, (self._matrix.diagonal() + diagonal) * (1 + jitter))
        return bool(lapack.dpotrf(self._matrix.T, overwrite_a=True, clean=False)[1] == 0)

    def solve(self, right_side: Floats) -> Floats:
        solution: Floats = lapack.dpotrs(self._matrix.T, right_side)[0]
        return solution


def weighted_design(values: Floats, weights: Floats) -> Floats:
    """K(vectors, rows) above a row of ones, times the roots of the rows' weights."""
    design = np.empty((len(values) + 1, len(weights)))
    design[-1] = np.sqrt(weights)
    np.multiply(values, design[-1], out=design[:-1])
    return design


class CpuHessian(HostMatrix):
    def __init__(self, vectors: Any, multiple: float, by_sums: Callable[[Any, Any], Floats]) -> None:
        count, self._by_sums = len(vectors), by_sums
        super().__init__(np.zeros((count + 1, count + 1)))
        for first in range(0, count, TILE_ROWS):
            columns = np.arange(first, min(first + TILE_ROWS, count))
            out = self._matrix[:count, first : first + len(columns)]
            np.multiply(by_sums(vectors, vectors.take(columns)), multiple, out=out)

    def add_rows(self, rows: Any, vectors: Any, weights: Floats) -> None:
        matrix, design = self._matrix, weighted_design(self._by_sums(vectors, rows), weights)

        def add_bands(first: int, stop: int) -> None:
            for start in range(first * _BAND, stop * _BAND, _BAND):
                span = slice(start, start + _BAND)
                band = design[span]
                matrix[span, :start] += band @ design[:start].T
                matrix[span, span] += band @ band.T

        spread(add_bands, -(-len(matrix) // _BAND), _BAND * design.size / 16)
