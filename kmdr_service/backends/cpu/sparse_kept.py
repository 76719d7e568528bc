"""Kernel values of sparse rows, kept from round to round. In text a variable moves in five rounds or so.

The rows that first move in a round get a strip against all rows that have none yet, so no value is computed or kept
twice. Once there is no room for more, strips are kept in 16 bits. Those steer the rounds, but the
certificate's gradient is then computed anew.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu.simd import WIDTH
from kmdr_service.backends.cpu.sparse_strips import Lines, add_sums, copy_lower, encode
from kmdr_service.backends.cpu.sparse_tiles import Tile, fill_rows, tile_of, value_cost
from kmdr_service.backends.protocol import Backend
from kmdr_service.backends.sparse.rows import TILE, SplitRows
from kmdr_service.backends.sparse.state import SparseEngine, SparseState
from kmdr_service.runtime.threads import spread

_LEAST_SHARE = 1 / 8  # of the matrix; every round reads all that is kept, which must save more than that costs
_MOST_NOISE = 1e-2  # that 16 bits may put into a gradient; past it they would mislead the rounds
_PLAIN_SHARE = 0.65  # of the room; the rest takes the codes of these values while both exist
_RUN = 128  # lines that are computed at a time
_PARTS = 32  # of a sum; fixed, so that it rounds alike on any number of threads
_PIECE_VALUES = 1 << 20

_Piece = tuple[Lines, int, Array, int]  # of a strip, as `add_sums` takes it


def pays_to_keep(n_bytes: int, rows: int) -> bool:
    return n_bytes >= _LEAST_SHARE * rows**2  # half the matrix, in two bytes a value


class _Strip(NamedTuple):
    places: Array  # of its lines: first those that are lanes too, then the others; each kind sorted
    lanes: int
    lines: Lines


class KeepingEngine(SparseEngine):
    """`numbers` are the QP's rows, sorted and each once. A row's place is where it is among them."""

    def __init__(self, backend: Backend, rows: SplitRows, row_of: Array, numbers: Array, n_bytes: int) -> None:
        super().__init__(backend, rows, row_of)
        self._numbers, self._own, self._n_bytes = numbers, rows.take(numbers), n_bytes
        self._may_encode = not rows.precise
        self._forget()

    def _forget(self) -> None:
        count = len(self._numbers)
        self._is_coded, self._strips, self._pieces = False, list[_Strip](), list[_Piece]()
        self._ranks = np.arange(count, 2 * count)  # in which order rows were kept; the others come after all those
        self._coded_terms, self._coarsest_step = np.zeros(count), 0.0  # their product bounds the gradient's noise

    def activate(self, rows: Array) -> None:
        self._active_places = self._numbers.searchsorted(rows)
        self._is_active = np.bincount(self._active_places, minlength=len(self._numbers)) > 0

    def active_sums(self, rows: Array, coefficients: Floats) -> Floats:
        terms = self._by_place(rows, coefficients)
        if not self._keep(terms) and self._may_encode and not self._is_coded:
            self._encode()
            self._keep(terms)
        if self._is_coded:
            self._coded_terms += terms
            if np.sqrt(np.square(self._coded_terms).sum()) * self._coarsest_step > _MOST_NOISE:
                self._may_encode = False
                self._forget()
                self._keep(terms)
        return self._sums(terms, self._pieces, self._ranks >= len(terms))

    def fresh_sums(self, rows: Array, coefficients: Floats) -> Floats:
        """`active_sums`, with no value in 16 bits."""
        terms, self._coded_terms[:] = self._by_place(rows, coefficients), 0
        if self._is_coded:
            return self._sums(terms, [], np.ones(len(terms), bool))
        self._keep(terms)
        return self._sums(terms, self._pieces, self._ranks >= len(terms))

    def _by_place(self, rows: Array, coefficients: Floats) -> Array:
        terms: Array = np.bincount(self._numbers.searchsorted(rows), coefficients, len(self._numbers))
        return terms.astype(self._own.dtype)

    def _keep(self, terms: Array) -> bool:
        """Give strips to the rows that have a term, as far as there is room. Returns whether all have one."""
        is_left, leaves_room = self._ranks >= len(terms), self._may_encode and not self._is_coded
        n_bytes = int(self._n_bytes * (_PLAIN_SHARE if leaves_room else 1))
        while len(new := np.flatnonzero(is_left & (terms != 0))):
            room, left = n_bytes - sum(strip.lines.nbytes for strip in self._strips), int(is_left.sum())
            if not (vectors := room // (left * self._empty(1, WIDTH).nbytes)):
                return False
            new = new[: min(vectors * WIDTH, TILE)]
            is_left[new], self._ranks[new] = False, len(terms) - left + np.arange(len(new))
            strip = _Strip(np.concatenate([new, np.flatnonzero(is_left)]), len(new), self._empty(left, len(new)))
            spread(partial(self._fill, strip, tile_of(self._own.take(new))), left, len(new) * value_cost(self._own))
            self._strips.append(strip)
            self._list(strip)
        return True

    def _empty(self, lines: int, lanes: int) -> Lines:
        return Lines.empty(lines, lanes, self._own.dtype, self._is_coded)

    def _list(self, strip: _Strip) -> None:
        places, lanes, lines = strip
        step = _PIECE_VALUES // max(lanes, WIDTH)
        self._pieces += [(lines.part(at, at + step), at, places, lanes) for at in range(0, len(places), step)]
        self._coarsest_step = max(self._coarsest_step, float(lines.scales[:, 1::2].max(initial=0)))

    def _encode(self) -> None:
        self._is_coded, self._pieces = True, []
        for number, (places, lanes, plain) in enumerate(self._strips):
            self._strips[number] = coded = _Strip(places, lanes, self._empty(len(places), lanes))
            spread(partial(_encode_lines, plain.values, coded.lines), len(places), lanes)
            self._list(coded)

    def _fill(self, strip: _Strip, tile: Tile, first: int, stop: int) -> None:
        scratch = Lines.empty(_RUN, strip.lanes, self._own.dtype, False).values
        for start in range(first, stop, _RUN):
            lines = strip.lines.part(start, end := min(start + _RUN, stop))
            values = scratch if self._is_coded else lines.values
            fill_rows(values, self._own.take(strip.places[start:end]), tile)
            encode(values, lines)

    def _sums(self, terms: Array, pieces: list[_Piece], is_left: Array) -> Floats:
        """From these pieces, and from values computed now where both rows are left out of those."""
        sums = _in_parts(partial(self._add_kept, pieces, terms), len(terms), sum(it[0].nbytes for it in pieces) / 8)
        moving = np.flatnonzero(is_left & (terms != 0))
        resting = np.flatnonzero(is_left & (terms == 0) & self._is_active)
        moving = moving[np.argsort(~self._is_active[moving], kind="stable")]
        for first in range(0, len(moving), TILE):
            tile = tile_of(self._own.take(lanes := moving[first : first + TILE]))
            # The active ones come first, and no sum needs a value between two that are not.
            head, skipped = (moving[first:], 0) if self._is_active[lanes[0]] else (lanes, len(lanes))
            places = np.concatenate([head, resting])
            cost = (len(places) - skipped) * len(lanes) * value_cost(self._own)
            sums += _in_parts(partial(self._add_computed, places, skipped, tile, terms), len(terms), cost)
        return sums[self._active_places]

    def _add_kept(self, pieces: list[_Piece], terms: Array, part: int, out: Floats) -> None:
        for piece in pieces[part::_PARTS]:
            add_sums(*piece, terms, self._is_active, out)

    def _add_computed(self, places: Array, skipped: int, tile: Tile, terms: Array, part: int, out: Floats) -> None:
        scratch = Lines.empty(_RUN, len(tile.numbers), self._own.dtype, False)
        for first in range(skipped, len(places), _RUN)[part::_PARTS]:
            fill_rows(scratch.values, rows := self._own.take(places[first : first + _RUN]), tile)
            add_sums(scratch.part(0, len(rows)), first, places, len(tile.numbers), terms, self._is_active, out)

    def order_of(self, rows: Array) -> Array:
        """The order in which `copy_to` needs a block's rows."""
        return np.argsort(self._ranks[self._numbers.searchsorted(rows)], kind="stable")

    def copy_to(self, table: Array, rows: Array) -> int:
        """Write the first columns of the lower triangle of the kernel matrix of `rows`. Returns how many are kept."""
        places = self._numbers.searchsorted(rows)
        ranks, line_of, copies, column = self._ranks[places], np.empty(len(self._numbers), np.int64), [], 0
        for own, lanes, lines in self._strips:
            end = int(ranks.searchsorted(self._ranks[own[lanes - 1]], side="right"))
            if end > column:
                line_of[own] = np.arange(len(own))
                copies.append((lines, line_of[places[column:]], line_of[places[column:end]], column))
            column = end

        def work(first: int, stop: int) -> None:
            for lines, line_numbers, lane_numbers, corner in copies:
                copy_lower(lines, line_numbers, lane_numbers, corner, table, max(first - corner, 0), stop - corner)

        spread(work, len(rows), 2 * column)
        return column


def _encode_lines(values: Array, out: Lines, first: int, stop: int) -> None:
    encode(values[first:stop], out.part(first, stop))


def _in_parts(add: Callable[[int, Floats], None], length: int, cost: float) -> Floats:
    """The sum of what `add(part, out)` adds to zeros, over all parts."""
    parts = np.zeros((_PARTS, length))

    def work(first: int, stop: int) -> None:
        for part in range(first, stop):
            add(part, parts[part])

    spread(work, _PARTS, cost / _PARTS)
    sums: Floats = parts.sum(axis=0)
    return sums


class KeepingState(SparseState):
    _engine: KeepingEngine

    def _fresh_sums(self, rows: Array, coefficients: Floats) -> Floats:
        return self._engine.fresh_sums(rows, coefficients)
