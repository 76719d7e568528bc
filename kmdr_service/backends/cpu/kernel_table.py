"""Rows of the kernel matrix of some dense rows, made a batch at a time. No value is computed twice: K is symmetric."""

from functools import partial
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.cpu.products import TILE_HEIGHT, dense_tile, empty_tile
from kmdr_service.backends.cpu.rows import CpuRows, DenseRows, KernelCode, Panels, aligned, pack
from kmdr_service.backends.cpu.simd import SQUARE, WIDTH, load, store, transpose
from kmdr_service.runtime.jit import borrowing
from kmdr_service.runtime.threads import spread

_SPAN, _LARGEST_BATCH = 192, 4 * WIDTH  # columns and rows that are put together in the cache before they are written
_LINE = 16  # floats in a cache line


class KernelTable(NamedTuple):
    values: Array  # (slots, `padded(len(rows))` or more), filled from the top so that the rows in use lie together
    slot_of: Array  # for each of `rows`, where its kernel row is, or -1; and last, the number of slots in use
    rows: Array  # int64: their numbers in `source`
    source: DenseRows
    function: KernelCode


class TileSpace(NamedTuple):
    """Scratch for one thread."""

    tile: Array
    columns: Array  # (_SPAN, padded(_LARGEST_BATCH)): part of a batch's rows, transposed
    lists: Array  # (2, TILE_HEIGHT) int64

    @classmethod
    def like(cls, rows: CpuRows) -> "TileSpace":
        return cls(
            empty_tile(rows),
            aligned((_SPAN, padded(_LARGEST_BATCH)), rows.X.dtype),
            np.empty((2, TILE_HEIGHT), np.int64),
        )


def padded(columns: int) -> int:
    """Whole SIMD vectors, and one more cache line, so that a column does not fall into a few sets of the cache."""
    return -(-columns // WIDTH) * WIDTH + _LINE


def add_rows(table: KernelTable, source: CpuRows, new: Array) -> None:
    """Make the kernel rows of the sorted places `new`, on all threads."""
    count = len(table.rows)
    each = _LARGEST_BATCH // (1 if count > 4096 else 2)  # a batch computes both halves of its own square
    panels = source.empty_panels(each // WIDTH)

    def work(batch: Array, into: Array, first: int, stop: int) -> None:
        columns = first * TILE_HEIGHT, min(stop * TILE_HEIGHT, count)
        fill_columns(table, batch, into, panels, *columns, TileSpace.like(source))

    for first in range(0, len(new), each):
        batch = new[first : first + each]
        into = table.slot_of[-1] + np.arange(len(batch))
        pack(panels, table.source, table.rows[batch], WIDTH)
        tile_cost = TILE_HEIGHT * len(batch) * (source.X.shape[1] + 40) / 16
        spread(partial(work, batch, into), -(-count // TILE_HEIGHT), tile_cost)
        table.slot_of[batch] = into
        table.slot_of[-1] += len(batch)


@borrowing
def fill_columns(
    table: KernelTable, new: Array, slots: Array, panels: Panels, first: int, stop: int, space: TileSpace
) -> None:
    """Write the columns `first:stop` of the kernel rows of `new`, which are packed in `panels`, to `slots`."""
    values, slot_of, columns, which = table.values, table.slot_of, space.lists[0], space.lists[1]
    while first < stop:
        end, unknown = first, 0
        while end < min(stop, first + _SPAN) and unknown < TILE_HEIGHT:
            if slot_of[end] < 0:
                columns[unknown], which[unknown] = end - first, table.rows[end]
                unknown += 1
            else:
                row, mirrored = values[slot_of[end]], space.columns[end - first]
                for i in range(len(new)):
                    mirrored[i] = row[np.uint64(new[i])]
            end += 1
        for block in range(-(-len(new) // WIDTH)):
            lanes = min(WIDTH, len(new) - block * WIDTH)
            dense_tile(space.tile, panels, block, lanes, table.source, which[:unknown], table.function)
            for j in range(unknown):
                place = columns[j] * space.columns.shape[1] + block * WIDTH
                store(space.columns, place, load(space.tile, j * space.tile.shape[1]))
        for i in range(len(new)):
            out = values[slots[i], first:end]
            for t in range(len(out)):
                out[t] = space.columns[t, i]
        first = end


@borrowing
def mirror(values: Array, count: int) -> None:
    """Copy the lower triangle of so many rows to the upper."""
    pitch, whole = values.shape[1], count - count % SQUARE
    for band in range(0, whole, _LINE):  # whole cache lines are written together
        for column in range(0, band + 1, SQUARE):
            for row in range(max(band, column + SQUARE), min(band + _LINE, whole), SQUARE):
                transpose(values, row * pitch + column, column * pitch + row, pitch)
    for row in range(count):
        for column in range(row - row % SQUARE if row < whole else 0, row):
            values[column, row] = values[row, column]
