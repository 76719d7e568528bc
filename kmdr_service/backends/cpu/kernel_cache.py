"""SMO's kernel cache. A kernel row is computed when first needed, since most variables never move."""

import threading
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.cpu.rows import CpuRows, CsrRows, KernelCode, Panels, aligned
from kmdr_service.backends.cpu.simd import WIDTH, prefetch, store
from kmdr_service.backends.cpu.sums import fill_tile, kernel_diagonal, kernel_lanes, prepare_tiles
from kmdr_service.runtime.jit import borrowing
from kmdr_service.runtime.threads import spread

_THREADS_TO_FILL = 3  # so many make all the rows sooner than one thread makes those that it needs


class KernelCache(NamedTuple):
    values: Array  # (variables, padded to WIDTH), filled from the top so that the rows in use lie together
    slot_of: Array  # for each variable, where its row is, or -1; and last, the number of rows made
    diagonal: Array
    spare: Array  # three more rows, for the solver
    panels: Panels
    sparse: CsrRows
    function: KernelCode


def kernel_cache_for(block: CpuRows, scratch: threading.local, threads: int) -> KernelCache:
    """It lives in the calling thread's part of `scratch`, since fresh pages would cost more than the values."""
    count, width = len(block), -(-len(block) // WIDTH) * WIDTH
    size = (count + 4) * width * block.X.itemsize
    if len(getattr(scratch, "bytes", ())) < size:
        scratch.bytes = aligned((size,), np.uint8)
    table = scratch.bytes[:size].view(block.X.dtype).reshape(-1, width)
    values, diagonal, spare = table[4:], table[3], table[:3]
    diagonal[:] = kernel_diagonal(block)
    slot_of, source = np.append(np.full(count, -1), 0), block
    if block.suits_blas or threads >= _THREADS_TO_FILL:
        prepare_tiles(block, block)
        row_cost = width * (block.entries_a_row + 12) / 16 if threads > 1 else 0
        spread(lambda first, stop: fill_tile(values[first:stop], block, first, block, 0), count, row_cost)
        slot_of, source = np.arange(count + 1), block.take(np.arange(1))  # the cache is full, so no features are read
    return KernelCache(values, slot_of, diagonal, spare, source.panels, source.sparse, source.function)


@borrowing
def slot_for(cache: KernelCache, variable: int) -> int:
    """Where the variable's row is in `values`, once it has been made."""
    slot_of, width = cache.slot_of, cache.values.shape[1]
    if slot_of[variable] < 0:
        slot_of[variable] = slot_of[-1]
        slot_of[-1] += 1
        row = cache.values[slot_of[variable]]
        for block in range(width // WIDTH):
            prefetch(row, width + block * WIDTH)  # where the next row will go
            store(row, block * WIDTH, kernel_lanes(cache.panels, block, cache.sparse, variable, cache.function))
    return int(slot_of[variable])
