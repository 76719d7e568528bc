"""Kernel rows kept from round to round, for rows so long that reading a value is much quicker than computing it.

A variable moves in several rounds, and the certificate needs its row once more. A kept value is the computed one to the
last bit, and both are summed in float64, so the size of the cache changes a fit's time and hardly its course.
"""

import threading
import weakref
from functools import partial

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu.kernel_table import KernelTable, add_rows, padded
from kmdr_service.backends.cpu.rows import CpuRows, aligned
from kmdr_service.runtime.jit import compiled, read_only
from kmdr_service.runtime.memory import available_bytes
from kmdr_service.runtime.threads import spread

MOST_BYTES = 4 << 30  # for all the solves of a process together, and at most a quarter of the free memory
READ_COST = 16  # reading a kept value takes as long as so many terms of a product
_LEAST_ENTRIES = 64  # a row
_LEAST_SHARE = 1 / 16  # of the rows; a smaller cache is full before the rows that matter are known
_SUMMED_COLUMNS = 2048
_PIECE_BYTES = 256 << 20  # filled between two looks at the free memory

_live: weakref.WeakSet["KeptRows"] = weakref.WeakSet()
_lock = threading.Lock()


def suits_keeping(rows: CpuRows) -> bool:
    """Kept rows are computed as dense ones, which pays even where most entries are zero."""
    is_long = rows.entries_a_row >= max(_LEAST_ENTRIES, rows.X.shape[1] / 8)
    return is_long and not rows.function.by_differences


class KeptRows:
    """Over the rows `numbers` of `source`, which it names by their place there. Memory is touched as rows are kept."""

    def __init__(self, source: CpuRows, numbers: Array, slots: int, free_bytes: int) -> None:
        self._source, self._free_at_first, self._cleared_bytes = source, free_bytes, _PIECE_BYTES
        values = aligned((slots, padded(len(numbers))), source.X.dtype)
        slot_of = np.append(np.full(len(numbers), -1), 0)
        self._table = KernelTable(values, slot_of, numbers.astype(np.int64), source.dense, source.function)

    @classmethod
    def if_room(cls, source: CpuRows, numbers: Array) -> "KeptRows | None":
        with _lock:
            free_bytes = available_bytes()
            room = min(MOST_BYTES, free_bytes // 4) - sum(other._table.values.nbytes for other in _live)
            slots = min(len(numbers), room // (padded(len(numbers)) * source.X.itemsize))
            if slots < max(_LEAST_SHARE * len(numbers), 1):
                return None
            _live.add(kept := cls(source, numbers, slots, free_bytes))
        return kept

    def has(self, places: Array) -> Array:
        found: Array = self._table.slot_of[places] >= 0
        return found

    @property
    def missing(self) -> int:
        return len(self._table.rows) - int(self._table.slot_of[-1])

    def keep(self, places: Array) -> None:
        """As many of these rows as there is room for."""
        used = self._table.slot_of[-1]
        new = np.unique(places[~self.has(places)])[: len(self._table.values) - used]
        each = max(1, _PIECE_BYTES // self._table.values[0].nbytes)
        for first in range(0, len(new), each):
            # Other processes, such as those of a parallel search, may be filling the same free memory.
            if (used + min(first + each, len(new))) * self._table.values[0].nbytes > self._cleared_bytes:
                if available_bytes() < self._free_at_first // 2:
                    return
                self._cleared_bytes += _PIECE_BYTES
            add_rows(self._table, self._source, new[first : first + each])

    def sums(self, places: Array, coefficients: Floats) -> Floats:
        """The sum of kept rows, at every column."""
        out, slots = np.zeros(len(self._table.rows)), self._table.slot_of[places]
        rounded = coefficients.astype(self._source.X.dtype).astype(np.float64)  # as a computed sum rounds them

        def work(first: int, stop: int) -> None:
            _add_rows(self._table.values, slots, rounded, first * _SUMMED_COLUMNS, out[: stop * _SUMMED_COLUMNS])

        spread(work, -(-len(out) // _SUMMED_COLUMNS), _SUMMED_COLUMNS * len(slots))
        return out

    def copy_to(self, block: KernelTable, places: Array) -> None:
        """Give the table of a block, whose variables are the rows `places`, those of its kernel rows that are kept."""
        found = np.flatnonzero(self.has(places))
        copy_rows(self._table.values, self._table.slot_of[places[found]], places, block.values)
        block.slot_of[found], block.slot_of[-1] = np.arange(len(found)), len(found)


def copy_rows(values: Array, rows: Array, columns: Array, out: Array) -> None:
    """`out[i, j] = values[rows[i], columns[j]]`."""
    order = np.argsort(columns)
    spread(partial(_copy, read_only(values), out, columns[order], order, rows), len(rows), 2 * len(columns))


@compiled
def _add_rows(values: Array, slots: Array, coefficients: Floats, first: int, out: Floats) -> None:
    """`out[first:] += coefficients @ values[slots, first : len(out)]`. Four rows at a time keep memory busy."""
    totals, span, whole = out[first:], slice(first, len(out)), len(slots) // 4 * 4
    for j in range(0, whole, 4):
        r0, r1, r2, r3 = (
            values[slots[j], span],
            values[slots[j + 1], span],
            values[slots[j + 2], span],
            values[slots[j + 3], span],
        )
        c0, c1, c2, c3 = coefficients[j], coefficients[j + 1], coefficients[j + 2], coefficients[j + 3]
        for t in range(len(totals)):
            totals[t] = totals[t] + c0 * r0[t] + c1 * r1[t] + c2 * r2[t] + c3 * r3[t]
    for j in range(whole, len(slots)):
        row, coefficient = values[slots[j], span], coefficients[j]
        for t in range(len(totals)):
            totals[t] += coefficient * row[t]


@compiled
def _copy(values: Array, block: Array, columns: Array, targets: Array, slots: Array, first: int, stop: int) -> None:
    """The `columns` are sorted, so that each long row is read from end to end. Four at a time keep memory busy."""
    for j in range(first, stop, 4):
        j1, j2, j3 = min(j + 1, stop - 1), min(j + 2, stop - 1), min(j + 3, stop - 1)
        r0, r1, r2, r3 = values[slots[j]], values[slots[j1]], values[slots[j2]], values[slots[j3]]
        b0, b1, b2, b3 = block[j], block[j1], block[j2], block[j3]
        for t in range(len(columns)):
            source, target = np.uint64(columns[t]), np.uint64(targets[t])
            b0[target], b1[target], b2[target], b3[target] = r0[source], r1[source], r2[source], r3[source]
