"""Kernel rows of sparse rows, kept from round to round. In text a variable moves in four rounds or so."""

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu.kept_rows import _add_rows
from kmdr_service.backends.cpu.rows import aligned
from kmdr_service.backends.cpu.sparse_tiles import fill_rows, tile_of, value_cost
from kmdr_service.backends.protocol import Backend
from kmdr_service.backends.sparse.rows import TILE, SplitRows
from kmdr_service.backends.sparse.state import SparseEngine
from kmdr_service.runtime.jit import compiled
from kmdr_service.runtime.threads import spread

LEAST_SHARE = 1 / 16  # of the rows; fewer save less than their tiles cost


def slots_in(n_bytes: int, rows: SplitRows, count: int) -> int:
    """How many kernel rows over `count` rows to keep."""
    slots = min(count, n_bytes // (-(-count // TILE) * TILE * rows.dtype.itemsize))
    return slots if slots >= LEAST_SHARE * count else 0


class KeepingEngine(SparseEngine):
    """Keeps the rows that move first, until its slots are full. `numbers` are the QP's rows, sorted and each once."""

    def __init__(self, backend: Backend, rows: SplitRows, row_of: Array, numbers: Array, slots: int) -> None:
        super().__init__(backend, rows, row_of)
        self._numbers, self._slot_of, self._used = numbers, np.full(len(numbers), -1), 0
        self._tiles = [tile_of(piece) for piece in rows.take(numbers).pieces(TILE)]
        self._values = aligned((len(self._tiles), slots, TILE), rows.dtype)  # its memory is touched as rows are kept

    def activate(self, rows: Array) -> None:
        super().activate(rows)
        self._active_places = self._numbers.searchsorted(rows)

    def active_sums(self, rows: Array, coefficients: Floats) -> Floats:
        places = self._numbers.searchsorted(rows)
        self._keep(np.unique(places[self._slot_of[places] < 0])[: self._values.shape[1] - self._used])
        slots, out = self._slot_of[places], np.zeros((len(self._tiles), TILE))
        is_kept = slots >= 0
        terms = (slots[is_kept], coefficients[is_kept])

        def work(first: int, stop: int) -> None:
            for tile in range(first, stop):
                _add_rows(self._values[tile], *terms, 0, out[tile, : len(self._tiles[tile].numbers)])

        spread(work, len(out), TILE * is_kept.sum())
        sums: Floats = out.ravel()[self._active_places]
        return sums if is_kept.all() else sums + super().active_sums(rows[~is_kept], coefficients[~is_kept])

    def _keep(self, places: Array) -> None:
        new, used = self._rows.take(self._numbers[places]), self._used

        def work(first: int, stop: int) -> None:
            for values, tile in zip(self._values, self._tiles, strict=True):
                fill_rows(values[used + first : used + stop], new.take(slice(first, stop)), tile)

        if len(new):
            spread(work, len(new), len(self._numbers) * value_cost(new))
            self._slot_of[places], self._used = used + np.arange(len(new)), used + len(new)

    def copy_to(self, table: Array, rows: Array) -> Array:
        """Write the kept rows of the kernel matrix of `rows` to the top of `table`, and return which those are."""
        places = self._numbers.searchsorted(rows)
        found, order = np.flatnonzero(self._slot_of[places] >= 0), np.argsort(places)
        tiles, lanes = np.divmod(places[order], TILE)
        offsets = (tiles * self._values[0].size + lanes).astype(np.uint64)
        fixed = (self._values.ravel(), self._slot_of[places[found]], offsets, order.astype(np.uint64), table)
        spread(lambda first, stop: _copy(*fixed, first, stop), len(found), 2 * len(rows))
        return found


@compiled
def _copy(values: Array, slots: Array, offsets: Array, columns: Array, table: Array, first: int, stop: int) -> None:
    for line in range(first, stop):
        source, target = values[slots[line] * TILE :], table[line]
        for at in range(len(offsets)):
            target[columns[at]] = source[offsets[at]]
