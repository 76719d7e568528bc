"""Column statistics that can be gathered a chunk at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats, Matrix
from kmdr_service.backends.held_rows import HeldRows
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.runtime.jit import compiled, read_only
from kmdr_service.runtime.threads import spread

_PIECE_VALUES = 1 << 18  # fixed, so that the result does not depend on the number of threads
_JOINED_COLUMNS = 1 << 14


@dataclass(frozen=True, eq=False)
class Moments:
    count: int
    mean: Floats
    variance: Floats  # not finite if a value was not
    low: Floats
    high: Floats

    @classmethod
    def of(cls, X: Matrix) -> "Moments":
        if isinstance(X, SparseRows):
            return SparseMoments.of(X)
        if isinstance(X, HeldRows):
            return cls._pool(*_measure_held(X))
        X, step = read_only(X), max(64, _PIECE_VALUES // max(X.shape[1], 1))
        starts = np.arange(0, len(X), step)
        tables = np.empty((len(starts), 4, X.shape[1]))
        spread(lambda first, stop: _measure(X, step, first, stop, tables), len(starts), 2 * step * X.shape[1])
        return cls._pool(np.minimum(step, len(X) - starts), tables)

    @classmethod
    def of_counted(cls, values: Array, counts: Array) -> "Moments":
        """Of one column that has each of `values` so many times."""
        return cls._pool(counts, values.astype(np.float64)[:, None, None] * np.array([[1.0], [0.0], [1.0], [1.0]]))

    @classmethod
    def join(cls, parts: Sequence["Moments"]) -> "Moments":
        if len(parts) == 1:
            return parts[0]
        if isinstance(parts[0], SparseMoments):
            return SparseMoments.join(parts)
        counts, starts = np.array([part.count for part in parts]), range(0, len(parts[0].mean), _JOINED_COLUMNS)
        # Some columns at a time: the tables of very wide rows would take gigabytes at once.
        blocks = ([part.table_of(slice(at, at + _JOINED_COLUMNS)) for part in parts] for at in starts)
        return cls(int(counts.sum()), *np.hstack([cls._pool(counts, np.stack(block)).table for block in blocks]))

    @classmethod
    def _pool(cls, counts: Array, tables: Floats) -> "Moments":
        if not counts.any():
            return cls(0, *np.zeros((4, tables.shape[2])))
        shares = (counts[counts > 0] / counts.sum())[:, None]
        means, variances, lows, highs = tables[counts > 0].transpose(1, 0, 2)
        with np.errstate(over="ignore", invalid="ignore"):
            # Relative to the first mean, so that a constant column comes out exactly constant.
            mean = means[0] + (shares * (means - means[0])).sum(axis=0)
            variance = (shares * (variances + (means - mean) ** 2)).sum(axis=0)
        return cls(int(counts.sum()), mean, variance, lows.min(axis=0), highs.max(axis=0))

    @property
    def width(self) -> int:
        return len(self.mean)

    @property
    def used(self) -> "Moments":
        """Without the columns that are known to be all zeros."""
        return self

    @property
    def table(self) -> Floats:
        return self.table_of(slice(None))

    def table_of(self, columns: slice) -> Floats:
        return np.stack([it[columns] for it in (self.mean, self.variance, self.low, self.high)])


class SparseMoments(Moments):
    """Of sparse rows. It holds nothing for a column of zeros; `mean` and the others are spelt out at each use."""

    listing: Floats  # (6, columns in use): their numbers in order, their counts of entries, and then their `table`
    _width: int

    def __init__(self, count: int, width: int, listing: Floats) -> None:
        vars(self).update(count=count, _width=width, listing=listing)

    @classmethod
    def of(cls, X: Matrix) -> "SparseMoments":
        # The system gives these without touching them, so only the columns in use cost anything.
        places, sums = np.zeros(X.width, np.uint32), np.empty((min(X.width, len(X.values)), 7))
        found = sums[: _measure_entries(read_only(X.columns), read_only(X.values), places, sums)]
        columns, counts, origin, total, squares, low, high = found[found[:, 0].argsort()].T
        share, shift, has_zeros = counts / max(len(X), 1), total / counts, counts < len(X)
        with np.errstate(over="ignore", invalid="ignore"):
            mean = origin + shift  # of the entries alone
            variance = share * (abs(squares / counts - shift**2) + (1 - share) * mean**2)
        low, high = np.where(has_zeros, np.minimum(low, 0), low), np.where(has_zeros, np.maximum(high, 0), high)
        return cls(len(X), X.width, np.stack([columns, counts, share * mean, variance, low, high]))

    @classmethod
    def join(cls, parts: Sequence[Any]) -> "SparseMoments":
        count, listing = parts[0].count, parts[0].listing
        for part in parts[1:]:
            other = part.listing
            columns = np.union1d(listing[0], other[0])
            both = np.zeros((2, 5, len(columns)))
            for table, own in zip(both, (listing, other), strict=True):
                table[:, columns.searchsorted(own[0])] = own[1:]
            pooled = Moments._pool(np.array([count, part.count]), both[:, 1:])
            count, listing = pooled.count, np.vstack([columns, both[:, 0].sum(axis=0), pooled.table])
        return cls(count, parts[0].width, listing)

    @property
    def width(self) -> int:
        return self._width

    @property
    def used(self) -> Moments:
        return Moments(self.count, *self.listing[2:])

    @property
    def entries(self) -> int:
        return int(self.listing[1].sum())

    def __getattr__(self, name: str) -> Any:
        if name not in ("mean", "variance", "low", "high"):
            raise AttributeError(name)
        values = np.zeros(self.width)
        values[self.listing[0].astype(np.intp)] = getattr(self.used, name)
        return values


@compiled
def _measure_entries(columns: Array, values: Array, places: Array, sums: Floats) -> int:
    """Give each column a line of `sums` when it first occurs, and return how many have one.

    A line is the column, its count, its first value, the sum and the squares of the values less that, and their range.
    """
    used = 0
    for entry in range(len(values)):
        column, value = np.uint64(columns[entry]), np.float64(values[entry])
        if not places[column]:
            sums[used] = (float(column), 0.0, value, 0.0, 0.0, value, value)
            used += 1
            places[column] = used
        line = np.uint64(places[column] - 1)
        offset = value - sums[line, 2]
        sums[line, 1] += 1
        sums[line, 3] += offset
        sums[line, 4] += offset * offset
        sums[line, 5], sums[line, 6] = min(sums[line, 5], value), max(sums[line, 6], value)
    return used


def _measure_held(X: HeldRows) -> tuple[Array, Floats]:
    """On its GPU, or widened a piece at a time."""
    if X.is_on_gpu:
        from kmdr_service.backends.cuda.held_rows import measure_columns

        return measure_columns(X)
    step = max(64, _PIECE_VALUES // X.shape[1])
    starts = np.arange(0, len(X), step)
    tables = np.empty((len(starts), 4, X.shape[1]))

    def work(first: int, stop: int) -> None:
        for piece in range(first, stop):
            _measure(read_only(X[piece * step : (piece + 1) * step].get()), step, 0, 1, tables[piece:])

    spread(work, len(starts), 3 * step * X.shape[1])
    return np.minimum(step, len(X) - starts), tables


@compiled
def _measure(X: Array, step: int, first: int, stop: int, tables: Floats) -> None:
    """Fill `tables[piece]` with the mean, variance, minimum and maximum of the rows `piece * step` onwards."""
    width = X.shape[1]
    for piece in range(first, stop):
        rows = X[piece * step : (piece + 1) * step]
        origin, low, high = rows[0].astype(np.float64), rows[0].copy(), rows[0].copy()
        total, squares = np.zeros(width), np.zeros(width)
        for row in range(len(rows)):
            for column in range(width):
                offset = rows[row, column] - origin[column]
                total[column] += offset
                squares[column] += offset * offset
            for column in range(width):
                value = rows[row, column]
                low[column] = value if value < low[column] else low[column]
                high[column] = value if value > high[column] else high[column]
        for column in range(width):
            shift = total[column] / len(rows)
            tables[piece, 0, column] = origin[column] + shift
            tables[piece, 1, column] = abs(squares[column] / len(rows) - shift * shift)
            tables[piece, 2, column], tables[piece, 3, column] = low[column], high[column]
