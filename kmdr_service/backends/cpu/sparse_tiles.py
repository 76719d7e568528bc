"""Kernel values of sparse rows on the CPU: each row against a tile of vectors. `sparse/rows.py` has the split."""

from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.cpu.rows import CpuRows, KernelCode, aligned
from kmdr_service.backends.cpu.simd import WIDTH, any_above, filled, fma, load, prefetch, store
from kmdr_service.backends.cpu.sums import _from_products
from kmdr_service.backends.kernels import NEAR
from kmdr_service.backends.sparse.rows import Entries, SplitRows, bucket_bits, bucket_of
from kmdr_service.runtime.jit import borrowing, compiled, inlined, routine

_RUN = 128  # rows that use a panel while it is in the second-level cache


class Tile(NamedTuple):
    """Vectors with their heads in panels, one in each lane, and their tails listed by the bucket of the column."""

    vectors: Entries
    numbers: Array
    panels: Array  # (blocks, head, WIDTH)
    shifts: Array  # (blocks * WIDTH,)
    bits: int
    starts: Array  # bucket b lists the entries `starts[b]:starts[b + 1]`
    columns: Array
    lanes: Array
    values: Array


def tile_of(vectors: SplitRows) -> Tile:
    blocks, entries = -(-len(vectors) // WIDTH), int(vectors.tail_lengths.sum())
    panels, bits = aligned((blocks, vectors.store.head_width, WIDTH), vectors.dtype), bucket_bits(entries)
    panels[:] = 0
    lists = (np.empty(entries, dtype) for dtype in (np.uint32, np.uint16, vectors.dtype))
    shifts, starts = np.zeros(blocks * WIDTH, vectors.dtype), np.zeros((1 << bits) + 2, np.uint32)
    tile = Tile(vectors.store.entries, np.ascontiguousarray(vectors.numbers), panels, shifts, bits, starts, *lists)
    _lay_out(tile)
    return tile


def fill_rows(out: Array, rows: SplitRows, tile: Tile) -> None:
    """`out[i, j] = K(rows[i], tile[j])`; it is C-ordered, and at least as wide as the tile's whole blocks."""
    _fill(out, len(tile.numbers), rows.store.entries, np.ascontiguousarray(rows.numbers), tile, _function(rows))


def fill_lower(table: Array, corner: int, rows: SplitRows, tile: Tile, first: int, stop: int) -> None:
    """The lines `first:stop` of the lower triangle of the tile's own `rows`, from `table[corner, corner]` on."""
    scratch = aligned((_RUN, len(tile.shifts)), rows.dtype)
    for start in range(first, stop, _RUN):
        end = min(start + _RUN, stop)
        _fill(scratch, end, rows.store.entries, np.ascontiguousarray(rows.numbers[start:end]), tile, _function(rows))
        table[corner + start : corner + end, corner : corner + end] = scratch[: end - start, :end]


def _function(rows: SplitRows) -> KernelCode:
    like = rows.store.entries.values
    return CpuRows(rows.kernel, like, like, rows.largest_square).function


def value_cost(rows: SplitRows) -> float:
    """Simple operations for one kernel value."""
    return (rows.entries_a_row + 14) / (8 if rows.precise else 16)


@compiled
def _lay_out(tile: Tile) -> None:
    rows, starts = tile.vectors, tile.starts
    for lane, row in enumerate(tile.numbers):
        tile.shifts[lane] = rows.shifts[row]
        for entry in range(rows.bounds[row, 0], rows.bounds[row, 1]):
            tile.panels[lane // WIDTH, rows.columns[entry], lane % WIDTH] = rows.values[entry]
        for entry in range(rows.bounds[row, 1], rows.bounds[row, 2]):
            starts[bucket_of(rows.columns[entry], tile.bits) + np.uint64(2)] += 1
    for bucket in range(2, len(starts)):
        starts[bucket] += starts[bucket - 1]
    for lane, row in enumerate(tile.numbers):
        for entry in range(rows.bounds[row, 1], rows.bounds[row, 2]):
            end = bucket_of(rows.columns[entry], tile.bits) + np.uint64(1)
            at = starts[end]
            tile.columns[at], tile.lanes[at], tile.values[at] = rows.columns[entry], lane, rows.values[entry]
            starts[end] = at + 1


@borrowing
def _fill(out: Array, lanes: int, rows: Entries, numbers: Array, tile: Tile, function: KernelCode) -> None:
    pitch, width, panel_size = out.shape[1], len(tile.shifts), tile.panels.shape[1] * WIDTH
    mends_near = function.by_differences or len(function.takes_root) > 0
    for run in range(0, len(numbers), _RUN):
        lines = range(run, min(run + _RUN, len(numbers)))
        for line in lines:
            for first in range(0, width, WIDTH):
                store(out, line * pitch + first, filled(out, 0.0))
            _add_tail(out[line], rows, numbers[line], tile)
        for first in range(0, lanes, WIDTH):
            panel = first // WIDTH * panel_size
            for line in lines:
                row, at = numbers[line], line * pitch + first
                total = load(out, at)
                prefetch(out, at + 2 * pitch)
                for entry in range(np.uint64(rows.bounds[row, 0]), np.uint64(rows.bounds[row, 1])):
                    total = fma(load(tile.panels, panel + rows.columns[entry] * WIDTH), rows.values[entry], total)
                total = total + (load(tile.shifts, first) + rows.shifts[row])
                if mends_near and any_above(total, NEAR * rows.shifts[row]):
                    store(out, at, total)
                    for lane in range(first, min(first + WIDTH, len(tile.numbers))):
                        if out[line, lane] > NEAR * rows.shifts[row]:
                            out[line, lane] = -_squared_distance(rows, row, tile.vectors, tile.numbers[lane]) / 2
                    total = load(out, at)
                store(out, at, _from_products(total, 0.0, 0.0, function))


@inlined
def _add_tail(line: Array, rows: Entries, row: int, tile: Tile) -> None:
    for entry in range(np.uint64(rows.bounds[row, 1]), np.uint64(rows.bounds[row, 2])):
        column, value = rows.columns[entry], rows.values[entry]
        bucket = bucket_of(column, tile.bits)
        for at in range(np.uint64(tile.starts[bucket]), np.uint64(tile.starts[bucket + np.uint64(1)])):
            # 1 for the same column, else 0. A comparison would be compiled to a branch, which is often mispredicted.
            matches = np.int32((np.uint64(tile.columns[at] ^ column) - np.uint64(1)) >> np.uint64(63))
            line[tile.lanes[at]] += tile.values[at] * value * line.dtype.type(matches)


@routine
def _squared_distance(a: Entries, a_row: int, b: Entries, b_row: int) -> float:
    i, i_end, j, j_end = a.bounds[a_row, 0], a.bounds[a_row, 2], b.bounds[b_row, 0], b.bounds[b_row, 2]
    total = 0.0
    while i < i_end or j < j_end:
        takes_a = i < i_end and (j == j_end or a.columns[i] <= b.columns[j])
        takes_b = j < j_end and (i == i_end or b.columns[j] <= a.columns[i])
        total += ((a.values[i] if takes_a else 0.0) - (b.values[j] if takes_b else 0.0)) ** 2
        i, j = i + takes_a, j + takes_b
    return total
