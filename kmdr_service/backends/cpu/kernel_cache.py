"""The lines of a block's kernel matrix, as SMO asks for them. Most variables never move, and need none."""

import threading
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.cpu.rows import CpuRows, Form, Panels, Sparse, aligned
from kmdr_service.backends.cpu.simd import WIDTH, prefetch, store
from kmdr_service.backends.cpu.sums import fill_tile, kernel_diagonal, kernel_lanes, prepare_tiles
from kmdr_service.runtime.jit import borrowing
from kmdr_service.runtime.threads import spread

_THREADS_TO_FILL = 3  # so many make all the lines sooner than one thread makes those that it needs


class KernelCache(NamedTuple):
    values: Array  # (variables, whole strips), filled from the top so that the lines in use lie together
    slot_of: Array  # for each variable, where its line is, or -1; and last, the number of lines made
    diagonal: Array
    spare: Array  # three more lines, for the solver
    panels: Panels
    sparse: Sparse
    form: Form


def kernel_cache_for(block: CpuRows, scratch: threading.local, threads: int) -> KernelCache:
    """They live in the calling thread's part of `scratch`, since fresh pages would cost more than the values."""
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
        line_cost = width * (block.entries_a_row + 12) / 16 if threads > 1 else 0
        spread(lambda first, stop: fill_tile(values[first:stop], block, first, block, 0), count, line_cost)
        slot_of, source = np.arange(count + 1), block.take(np.arange(1))  # no line is missing, so no row is read
    return KernelCache(values, slot_of, diagonal, spare, source.panels, source.sparse, source.form)


@borrowing
def slot_for(lines: KernelCache, variable: int) -> int:
    """Where the variable's line is in `values`, once it has been made."""
    slot_of, width = lines.slot_of, lines.values.shape[1]
    if slot_of[variable] < 0:
        slot_of[variable] = slot_of[-1]
        slot_of[-1] += 1
        line = lines.values[slot_of[variable]]
        for strip in range(width // WIDTH):
            prefetch(line, width + strip * WIDTH)  # where the next line will go
            store(line, strip * WIDTH, kernel_lanes(lines.panels, strip, lines.sparse, variable, lines.form))
    return int(slot_of[variable])
