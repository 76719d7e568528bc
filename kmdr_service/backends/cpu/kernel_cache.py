"""SMO's kernel cache. A kernel row is computed when first needed, since most variables never move.

One long dense row at a time would wait for memory, so such rows come with those that are likely to be needed next.
"""

import threading
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu.kernel_table import KernelTable, TileSpace, add_rows, fill_columns, mirror, padded
from kmdr_service.backends.cpu.products import dense_tile, strip_lanes
from kmdr_service.backends.cpu.rows import CpuRows, CsrRows, Panels, aligned, pack
from kmdr_service.backends.cpu.simd import WIDTH, load, prefetch, store
from kmdr_service.backends.cpu.sums import fill_diagonal, kernel_lanes
from kmdr_service.runtime.jit import borrowing, compiled, routine
from kmdr_service.runtime.threads import spread

# The ways to make kernel rows, each named by how many it makes at a time.
_SKIPPING_ZEROS = 1
_BY_PRODUCTS = 18
_MIRRORING = 32  # by products, but for the values that rows made earlier have
_LEAST_BATCHED = 48  # entries a row; some of a batch is never needed
_TRIANGLE_SHARE = 0.55  # of the rows; if more are needed, half of every row and a mirror image cost less
_LEAST_MIRRORED = 400  # features; in shorter rows a value is computed sooner than it is found in another row


class KernelCache(NamedTuple):
    """What SMO sees of one QP."""

    values: Array  # as in `KernelTable`
    slot_of: Array
    diagonal: Array  # this and the solver's three are padded to WIDTH
    g: Array
    rise: Array  # 0 for a variable that may rise, else far below
    fall: Array


class Workspace(NamedTuple):
    """What one thread needs for any number of QPs, one after the other."""

    table: KernelTable
    spare: Array  # four more rows, for the solver
    panels: Panels  # of all the QP's rows; when mirroring, of the batch
    entries: CsrRows  # of the one row that is being made, if rows are not dense
    tiles: TileSpace
    batch: Array  # (3, rows made at a time) int64: variables, their rows and their slots
    last_qp: Floats  # (2,): the thread's last QP's variables that moved, and all of them


def workspace(rows: CpuRows, width: int, is_begun: bool, scratch: threading.local) -> Workspace:
    """Its table lives in the calling thread's part of `scratch`, since fresh pages would cost more than the values."""
    dtype, features = rows.X.dtype, rows.X.shape[1]
    size = (width + 4) * padded(width) * dtype.itemsize
    if len(getattr(scratch, "bytes", ())) < size:
        scratch.bytes = aligned((size,), np.uint8)
    values = scratch.bytes[:size].view(dtype).reshape(width + 4, -1)
    slot_of, numbers = np.append(np.full(width, -1), 0), np.empty(width, np.int64)
    table = KernelTable(values[4:], slot_of, numbers, rows.dense, rows.function)
    last_qp = vars(scratch).setdefault("last_qp", np.zeros(2))
    needs_most = _moving_share(last_qp, width) > _TRIANGLE_SHARE and not rows.function.takes_root
    is_batched = rows.is_dense and (rows.entries_a_row >= _LEAST_BATCHED or needs_most)
    way = _BY_PRODUCTS if is_batched else _SKIPPING_ZEROS
    if is_begun or (is_batched and features >= _LEAST_MIRRORED):
        way = _MIRRORING
    panels = rows.empty_panels(1 if way == _MIRRORING else -(-width // WIDTH))
    places, entries = np.empty(features + 1, np.uint32), np.empty(features + 1, dtype)
    row = CsrRows(np.zeros(2, np.uint64), places, entries, np.empty(1, dtype))
    batch = np.empty((3, way), np.int64)
    return Workspace(table, values[:4], panels, row, TileSpace.like(rows), batch, last_qp)


@compiled
def _moving_share(last_qp: Floats, variables: int) -> float:
    """A guess at the share of a QP's variables that will move. A far smaller QP says little of that."""
    return last_qp[0] / max(last_qp[1], variables / 3, 1.0)  # type: ignore[no-any-return]


def fill_workspace(space: Workspace, rows: CpuRows, which: Array) -> None:
    """Make the kernel rows of a QP on the rows `which` that are still missing, on all threads."""
    table = space.table
    table.rows[:] = which
    if space.batch.shape[1] != _SKIPPING_ZEROS:
        missing = np.flatnonzero(table.slot_of[:-1] < 0)
        add_rows(table, rows, missing)
        return
    pack(space.panels, table.source, table.rows, WIDTH)

    def work(first: int, stop: int) -> None:
        entries = CsrRows(*(part.copy() for part in space.entries))
        _fill_sparse_rows(table, len(which), space.panels, entries, first, stop, first)

    spread(work, len(which), len(which) * (rows.entries_a_row + 12) / 16)
    table.slot_of[:] = np.arange(len(which) + 1)


@routine
def open_cache(table: KernelTable, spare: Array, which: Array, is_begun: bool) -> KernelCache:
    """Start on a QP on the rows `which`. If `is_begun`, the table holds kernel rows of this QP already."""
    count, width = len(which), -(-len(which) // WIDTH) * WIDTH
    for t in range(count):
        table.rows[t], table.slot_of[t] = which[t], table.slot_of[t] if is_begun else -1
        if table.slot_of[t] >= 0:
            for column in range(count, width):
                table.values[table.slot_of[t], column] = 0
    if not is_begun:
        table.slot_of[-1] = 0
    diagonal, g, rise, fall = spare[0, :width], spare[1, :width], spare[2, :width], spare[3, :width]
    fill_diagonal(diagonal, table.source.norms, table.rows[:count], table.function)
    return KernelCache(table.values, table.slot_of[:count], diagonal, g, rise, fall)


@routine
def choose_in_use(cache: KernelCache, beta: Floats, first: int, chosen: Array) -> int:
    """Write to `chosen` the variables from `first` on that are not 0 and have no row. Returns their number."""
    count = 0
    while first < len(beta) and count < len(chosen):
        chosen[count] = first
        count += beta[first] != 0 and cache.slot_of[first] < 0
        first += 1
    return count


@routine
def choose_with(cache: KernelCache, variable: int, chosen: Array) -> int:
    """The same for the variable, and those without a row that most want to move."""
    chosen[0], count, least = variable, 1, -np.inf
    for t in range(len(cache.slot_of) if len(chosen) > 1 else 0):
        urge = _urge(cache, t)
        if urge > least and cache.slot_of[t] < 0 and t != variable:
            count = min(count + 1, len(chosen))
            place = count - 1
            while place > 1 and urge > _urge(cache, chosen[place - 1]):
                chosen[place] = chosen[place - 1]
                place -= 1
            chosen[place] = t
            least = _urge(cache, chosen[-1]) if count == len(chosen) else least
    return count


@routine
def _urge(cache: KernelCache, t: int) -> float:
    return max(cache.rise[t] + cache.g[t], cache.fall[t] - cache.g[t])  # type: ignore[no-any-return]


@routine
def suits_triangle(space: Workspace, variables: int) -> bool:
    """Whether to make half of every kernel row and mirror it, as the last QP needed most. The values are the same."""
    is_symmetric = len(space.table.function.takes_root) == 0  # near rows are mended by the norm of one of them
    return (
        is_symmetric
        and space.batch.shape[1] != _MIRRORING
        and (_moving_share(space.last_qp, variables) - _TRIANGLE_SHARE) * variables > WIDTH / 2
    )


@routine
def make_triangle(space: Workspace, variables: int) -> None:
    chosen = space.batch[0]
    for first in range(0, variables, len(chosen)):
        count = min(len(chosen), variables - first)
        for i in range(count):
            chosen[i] = first + i
        make_rows(space, variables, count, first + count)
    mirror(space.table.values, variables)


@routine
def make_rows(space: Workspace, variables: int, count: int, columns: int) -> None:
    """Make the first `columns` of the kernel rows of the first `count` in `space.batch[0]`."""
    table, used = space.table, space.table.slot_of[-1]
    new, which, slots = space.batch[0, :count], space.batch[1, :count], space.batch[2, :count]
    for i in range(count):
        which[i], slots[i] = table.rows[new[i]], used + i
    way = space.batch.shape[1]
    if way == _MIRRORING or used == 0:
        packed, multiple = (which, strip_lanes(table.values)) if way == _MIRRORING else (table.rows[:variables], WIDTH)
        pack(space.panels, table.source, packed, multiple)
    if way == _BY_PRODUCTS:
        tile = space.tiles.tile
        for first in range(0, columns, WIDTH):
            lanes = min(WIDTH, variables - first)
            dense_tile(tile, space.panels, first // WIDTH, lanes, table.source, which, table.function)
            for i in range(count):
                store(table.values[slots[i]], first, load(tile[i], 0))
    elif way == _MIRRORING:
        fill_columns(table, new, slots, space.panels, 0, variables, space.tiles)
    else:
        _fill_sparse_rows(table, columns, space.panels, space.entries, new[0], new[0] + 1, used)
    for i in range(count):
        table.slot_of[new[i]] = slots[i]
        for column in range(variables, -(-variables // WIDTH) * WIDTH):
            table.values[slots[i], column] = 0
    table.slot_of[-1] += count


@borrowing
def _fill_sparse_rows(
    table: KernelTable, variables: int, panels: Panels, entries: CsrRows, first: int, stop: int, first_slot: int
) -> None:
    for variable in range(first, stop):
        x, end = table.source.X[table.rows[variable]], 0
        for feature in range(len(x)):
            entries.places[end], entries.values[end] = feature * WIDTH, x[feature]
            end += table.function.by_differences or x[feature] != 0
        entries.starts[1], entries.norms[0] = end, table.source.norms[table.rows[variable]]
        row = table.values[first_slot + variable - first]
        for block in range(-(-variables // WIDTH)):
            prefetch(row, len(row) + block * WIDTH)  # where the next row will go
            store(row, block * WIDTH, kernel_lanes(panels, block, entries, 0, table.function))
