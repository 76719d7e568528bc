"""Column statistics that can be gathered a chunk at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Array, Floats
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
    def of(cls, X: Array) -> "Moments":
        X, step = read_only(X), max(64, _PIECE_VALUES // max(X.shape[1], 1))
        starts = np.arange(0, len(X), step)
        tables = np.empty((len(starts), 4, X.shape[1]))
        spread(lambda first, stop: _measure(X, step, first, stop, tables), len(starts), 2 * step * X.shape[1])
        return cls._pool(np.minimum(step, len(X) - starts), tables)

    @classmethod
    def join(cls, parts: Sequence["Moments"]) -> "Moments":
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
    def table(self) -> Floats:
        return self.table_of(slice(None))

    def table_of(self, columns: slice) -> Floats:
        return np.stack([it[columns] for it in (self.mean, self.variance, self.low, self.high)])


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
