"""Reading a caller's matrix on its GPU, with the kernels of cells.cu."""

import cupy
import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cuda.launch import DeviceArray, ceil_div, covering_grid, kernels, upload
from kmdr_service.backends.held_rows import FORMATS, HeldRows

_MEASURING_THREADS = 1 << 16  # each takes one column of one piece


def take_cells(cells: DeviceArray, rows: Array) -> DeviceArray:
    numbers = np.where(rows < 0, rows + len(cells), rows)
    if len(rows) and not 0 <= numbers.min() <= numbers.max() < len(cells):
        raise IndexError(f"a row number is outside the {len(cells):,} rows")
    with cells.device:
        out = cupy.empty((len(rows), cells.shape[1]), cells.dtype)
        sizes = (np.int64(len(rows)), int(cells.shape[1]), int(cells.itemsize))
        if len(rows):
            kernels("cells.cu").take_cells(covering_grid(out.size), 256, cells, upload(numbers, np.int64), *sizes, out)
    return out


def measure_columns(X: HeldRows) -> tuple[Array, Floats]:
    """For pieces of the rows: their sizes, and the (pieces, 4, columns) mean, variance, minimum and maximum."""
    count, width = X.shape
    step = max(64, ceil_div(count * width, _MEASURING_THREADS))
    starts = np.arange(0, count, step)
    with X.cells.device:
        tables = cupy.empty((len(starts), 4, width))
        arguments = (X.cells, FORMATS.index(X.format), np.int64(count), int(width), np.int64(step), tables)
        if count:
            kernels("cells.cu").measure_columns(ceil_div(len(starts) * width, 128), 128, *arguments)
        return np.minimum(step, count - starts), tables.get()
