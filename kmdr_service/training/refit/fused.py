"""Both kernel sums of a pass from one set of kernel values. A CPU's cache holds them for a few rows at a time."""

from typing import Any, TypeGuard

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu.products import TILE_HEIGHT, dense_tile
from kmdr_service.backends.cpu.rows import CpuRows, CsrRows, DenseRows, KernelCode, Panels, aligned
from kmdr_service.backends.cpu.simd import WIDTH, accumulate, filled, fma, lane_sum, load
from kmdr_service.backends.cpu.sums import sparse_tile
from kmdr_service.backends.kernels import LINEAR
from kmdr_service.backends.protocol import DeviceRows
from kmdr_service.runtime.jit import compiled
from kmdr_service.runtime.threads import spread
from kmdr_service.training.refit.loss import Loss, loss_at

_PIECE = 16  # blocks of WIDTH rows; fixed, so that the sums round alike on any number of threads
_RUN = 32  # terms added in float32 before the sum moves to float64


def can_fuse(vectors: DeviceRows) -> TypeGuard[CpuRows]:
    """A linear kernel's sums are quicker still."""
    return isinstance(vectors, CpuRows) and vectors.kernel.code != LINEAR


def fused_sums(loss: Loss, vectors: CpuRows, point: Floats, rows: Any, targets: Array, costs: Floats) -> Floats:
    """`Basis.loss_and_gradient` for a single output."""
    out, dtype = np.zeros((-(-len(rows) // (_PIECE * WIDTH)), len(point) + 1)), vectors.X.dtype
    sides = (rows.panels, vectors.dense, vectors.sparse, vectors.is_dense, vectors.function)
    terms = (loss, point[:-1].astype(dtype), point[-1], targets.astype(np.float64), costs)

    def work(first: int, stop: int) -> None:
        tile = aligned((len(vectors) + TILE_HEIGHT, WIDTH), dtype)
        for piece in range(first, stop):
            _add_piece(*sides, *terms, piece, tile, out[piece])

    spread(work, len(out), _PIECE * len(vectors) * (vectors.entries_a_row + 12) * 4)
    total: Floats = out.sum(axis=0)
    return total


@compiled
def _add_piece(
    rows: Panels,
    dense: DenseRows,
    sparse: CsrRows,
    is_dense: bool,
    function: KernelCode,
    loss: Loss,
    coefficients: Array,
    intercept: float,
    targets: Floats,
    costs: Floats,
    piece: int,
    tile: Array,
    out: Floats,
) -> None:
    """`out` is the loss, the coefficients' gradient, and the intercept's. `tile` is scratch."""
    count = len(coefficients)
    numbers, scores, slopes = np.arange(count), np.empty(WIDTH), np.empty(WIDTH, tile.dtype)
    for block in range(piece * _PIECE, min((piece + 1) * _PIECE, len(rows.values))):
        scores[:], slopes[:] = intercept, 0
        for first in range(0, count, TILE_HEIGHT):
            stop = min(first + TILE_HEIGHT, count)
            if is_dense:
                dense_tile(tile[first:], rows, block, WIDTH, dense, numbers[first:stop], function)
            else:
                sparse_tile(tile[first:], rows, block, sparse, numbers[first:stop], function)
            for run in range(first, stop, _RUN):
                total = filled(tile, 0.0)
                for j in range(run, min(run + _RUN, stop)):
                    total = fma(load(tile, j * WIDTH), coefficients[np.uint64(j)], total)
                accumulate(scores, 0, total)
        for row in range(block * WIDTH, min((block + 1) * WIDTH, len(costs))):
            value, slope, _ = loss_at(loss, scores[row % WIDTH], targets[row])
            slopes[row % WIDTH] = costs[row] * slope
            out[0] += costs[row] * value
            out[-1] += costs[row] * slope
        lanes = load(slopes, 0)
        for j in range(count):
            out[np.uint64(j + 1)] += lane_sum(load(tile, j * WIDTH) * lanes)
