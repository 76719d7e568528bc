"""Sparse rows as both backends' kernels read them: split into a head and a tail.

Word counts are skewed, so a few common columns, the head, hold nearly all the matching entries of two rows. A backend
multiplies heads as dense blocks, and adds the few matches of the other columns, the tail, from an inverted index.

Only columns of the head are centred. Each row has a `shift`, and the kernel is a function of
`x.z + shift(x) + shift(z)`. For a radial kernel the shift is -|x|² / 2, so that this is -|x - z|² / 2. For the
others it is `|o|² / 2 - x.o`, so that this is `(x - o).(z - o)` for the offset o of the remaining columns.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats, Matrix
from kmdr_service.backends.kernels import InputTransform, Kernel
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.runtime.jit import compiled, inlined, read_only
from kmdr_service.runtime.threads import spread

# A column in this share of the rows costs about as much in the head as its matches would in the tail.
HEAD_SHARE = 1 / 20
MOST_HEAD = 1024
TILE = 2048  # vectors that share an inverted index
GOLDEN = 0x9E3779B1  # a column's bucket is the top bits of its product with this, in 32 bits
_SLOT_BITS = 13
_FAR = 1e15  # a query this far out is near no vector; clipping it keeps its products finite in float32


@dataclass(frozen=True, eq=False)
class SparseTransform(InputTransform):
    """Rows that are loaded with this are kept sparse. `offset` and `factor` may have one value for all columns."""

    head: Array  # int32: its columns, of which the first `len(centre)` are centred and have no `offset`
    centre: Floats
    entries_a_row: float

    @property
    def row_values(self) -> int:
        return int(2 * self.entries_a_row) + len(self.head) + 2

    @cached_property
    def slots(self) -> Array:
        """A hash table of the places in `head`, with -1 where it is empty."""
        return _slot_table(self.head)


class Entries(NamedTuple):
    """Row i has its head at `bounds[i, 0]:bounds[i, 1]`, and its tail from there to `bounds[i, 2]`."""

    bounds: Array  # int64
    columns: Array  # uint32, rising in a row: a place in the head, or MOST_HEAD plus a column of the tail
    values: Array
    shifts: Array  # in the precision of the values


@dataclass(frozen=True, eq=False)
class Store:
    """The rows of one `load`, which all that are taken from them share."""

    kernel: Kernel
    entries: Entries
    squares: Floats  # |x|²
    head_width: int
    largest_square: float
    layouts: dict[object, Any] = field(default_factory=dict)  # what a backend has made of them

    @cached_property
    def tail_lengths(self) -> Array:
        return (self.entries.bounds[:, 2] - self.entries.bounds[:, 1]).astype(np.int32)


@dataclass(frozen=True, eq=False)
class SplitRows:
    store: Store
    numbers: Array  # int32: rows of the store
    layouts: dict[object, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, X: Matrix, transform: SparseTransform, precise: bool) -> "SplitRows":
        rows, dtype, radial = SparseRows.of(X), np.float64 if precise else np.float32, transform.kernel.is_radial
        size = len(rows.values) + len(rows) * len(transform.centre)
        out = Entries(
            np.empty((len(rows), 3), np.int64),
            np.zeros(size, np.uint32),
            np.zeros(size, dtype),
            np.empty(len(rows), dtype),
        )
        squares, limit = np.empty(len(rows)), _FAR if radial and not precise else math.inf
        offset_square = 0.0 if radial else float(np.square(transform.offset * transform.factor).sum())
        parts = map(read_only, (transform.head, transform.slots, transform.centre, transform.offset, transform.factor))
        fixed: Any = (*rows.parts, *parts, radial, offset_square, limit, out, squares)
        spread(partial(_split, *fixed), len(rows), 8 * size / max(len(rows), 1))
        largest = float(np.square(np.sqrt(squares.max(initial=0)) + math.sqrt(offset_square)))
        return cls(Store(transform.kernel, out, squares, max(len(transform.head), 1), largest), _all(len(rows)))

    @property
    def kernel(self) -> Kernel:
        return self.store.kernel

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.store.entries.values.dtype

    @property
    def precise(self) -> bool:
        return bool(self.dtype == np.float64)

    @property
    def largest_square(self) -> float:
        return self.store.largest_square

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.store.entries)

    @property
    def tail_lengths(self) -> Array:
        return self.store.tail_lengths.take(self.numbers)

    @property
    def own_products(self) -> Array:
        """What the kernel is a function of, for each row with itself."""
        products: Array = self.store.squares[self.numbers] + 2 * self.store.entries.shifts[self.numbers]
        return products.astype(self.dtype)

    @property
    def entries_a_row(self) -> float:
        return len(self.store.entries.values) / max(len(self.store.entries.bounds), 1)

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, indices: Array | slice) -> "SplitRows":
        return SplitRows(self.store, self.numbers[indices])

    def pieces(self, size: int) -> list["SplitRows"]:
        return [self.take(slice(first, first + size)) for first in range(0, len(self), size)]

    def join(self, others: Sequence["SplitRows"]) -> "SplitRows":
        """The parts may have different heads, since a row meets only those of its own part."""
        parts, bounds, numbers, rows, entries = (self, *others), [], [], 0, 0
        for part in parts:
            own = part.store.entries
            bounds.append(own.bounds + entries)
            numbers.append(part.numbers + np.int32(rows))
            rows, entries = rows + len(own.bounds), entries + len(own.values)
        rest = (np.concatenate([part.store.entries[at] for part in parts]) for at in (1, 2, 3))
        squares = np.concatenate([part.store.squares for part in parts])
        widest, largest = max(it.store.head_width for it in parts), max(it.largest_square for it in parts)
        store = Store(self.kernel, Entries(np.concatenate(bounds), *rest), squares, widest, largest)
        return SplitRows(store, np.concatenate(numbers))


def bucket_bits(entries: int) -> int:
    """Of an inverted index of so many entries. A column has several of them, so few columns share a bucket."""
    return max(entries // 4, 2).bit_length()


@inlined
def bucket_of(column: int, bits: int) -> np.uint64:
    return (np.uint64(column) * np.uint64(GOLDEN) & np.uint64(0xFFFFFFFF)) >> np.uint64(32 - bits)


def _all(count: int) -> Array:
    return np.arange(count, dtype=np.int32)


@inlined
def _probe(column: int, head: Array, slots: Array) -> np.uint64:
    at = bucket_of(column, _SLOT_BITS)
    while slots[at] >= 0 and head[np.uint64(slots[at])] != column:
        at = (at + np.uint64(1)) & np.uint64(len(slots) - 1)
    return at


@compiled
def _slot_table(head: Array) -> Array:
    slots = np.full(1 << _SLOT_BITS, -1, np.int16)
    for place in range(len(head)):
        slots[_probe(head[place], head, slots)] = place
    return slots


@compiled
def _split(
    starts: Array,
    columns: Array,
    values: Array,
    head: Array,
    slots: Array,
    centre: Floats,
    offset: Floats,
    factor: Floats,
    is_radial: bool,
    offset_square: float,
    limit: float,
    out: Entries,
    squares: Floats,
    first: int,
    stop: int,
) -> None:
    """Write rows `first:stop` of `out`, and their |x|². Each starts with all the centred columns."""
    centred, longest = len(centre), 0
    for row in range(first, stop):
        longest = max(longest, starts[row + 1] - starts[row])
    common, rare = np.empty((2, centred + longest + 1))
    common_places, rare_columns = np.empty((2, centred + longest + 1), np.uint32)
    for row in range(first, stop):
        for place in range(centred):
            common_places[place] = place
            common[place] = -centre[place] * factor[head[place] if len(factor) > 1 else 0]
        in_head, in_tail, along = centred, 0, 0.0
        for entry in range(starts[row], starts[row + 1]):
            column = columns[entry]
            place, scale = slots[_probe(column, head, slots)], factor[column if len(factor) > 1 else 0]
            if 0 <= place < centred:
                common[place] = (values[entry] - centre[place]) * scale
                continue
            value = values[entry] * scale
            along += value * offset[column if len(offset) > 1 else 0] * scale
            # Written to both lists and kept in one: a branch here would be mispredicted half the time.
            common_places[in_head], common[in_head] = place, value
            rare_columns[in_tail], rare[in_tail] = MOST_HEAD + column, value
            in_head, in_tail = in_head + (place >= 0), in_tail + (place < 0)
        at, square = starts[row] + row * centred, 0.0
        out.bounds[row, 0], out.bounds[row, 1], out.bounds[row, 2] = at, at + in_head, at + in_head + in_tail
        for place in range(in_head + in_tail):
            value = common[place] if place < in_head else rare[place - in_head]
            out.columns[at + place] = common_places[place] if place < in_head else rare_columns[place - in_head]
            out.values[at + place] = max(min(value, limit), -limit)
            square += np.float64(out.values[at + place]) ** 2 if abs(value) < limit else value * value
        squares[row] = square
        out.shifts[row] = -min(square, 1e7 * limit * limit) / 2 if is_radial else offset_square / 2 - along
