"""Sums of the linear kernel on sparse rows. Each is one weight vector, so the host does them for both backends."""

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.kernels import LINEAR
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.sparse.rows import Entries, SplitRows
from kmdr_service.runtime.jit import compiled
from kmdr_service.runtime.threads import spread

_MOST_WEIGHTS = 1 << 24


def linear_expansion(rows: SplitRows, groups: Groups) -> "LinearExpansion | None":
    """None for another kernel, or if the weights would take too much memory."""
    if rows.kernel.code != LINEAR:
        return None
    vectors = rows.take(groups.indices)
    places, used = _number_columns(rows.store.entries, vectors.numbers)
    sums = len(groups) * len(groups.coefficients)
    return LinearExpansion(vectors, groups, places, used) if sums == 1 or sums * used <= _MOST_WEIGHTS else None


class LinearExpansion:
    def __init__(self, vectors: SplitRows, groups: Groups, places: Array, used: int) -> None:
        self._places, self._shape = places, (len(groups), len(groups.coefficients))
        # A line for each column in use, after one of zeros for all others. The last two are for the shifts.
        self._weights = np.zeros((used + 3, self._shape[0] * self._shape[1]))
        coefficients, starts = np.ascontiguousarray(groups.coefficients.T, np.float64), groups.starts.astype(np.int64)
        _add_vectors(vectors.store.entries, vectors.numbers, places, starts, coefficients, self._weights)

    @property
    def nbytes(self) -> int:
        return int(self._weights.nbytes + self._places.nbytes)

    def evaluate(self, queries: SplitRows) -> Floats:
        out = np.empty((len(queries), self._weights.shape[1]))
        fixed = (queries.store.entries, queries.numbers, self._places, self._weights, out)
        cost = queries.entries_a_row * (4 + out.shape[1] / 2)
        spread(lambda first, stop: _weigh(*fixed, first, stop), len(queries), cost)
        return np.ascontiguousarray(out.T).reshape(*self._shape, len(queries))


def _number_columns(rows: Entries, numbers: Array) -> tuple[Array, int]:
    """For each column its number, from 1, among those that the rows use, or 0; and how many those are."""
    first, _, stop = rows.bounds[numbers].T
    # The system gives zeros without touching them, so the columns that no row has cost nothing.
    places = np.zeros(int(rows.columns[stop[stop > first] - 1].max(initial=0)) + 2, np.uint32)
    return places, _count_columns(rows, numbers, places)


@compiled
def _count_columns(rows: Entries, numbers: Array, places: Array) -> int:
    used = 0
    for row in numbers:
        for column in rows.columns[rows.bounds[row, 0] : rows.bounds[row, 2]]:
            if not places[column]:
                used += 1
                places[column] = used
    return used


@compiled
def _add_vectors(
    rows: Entries, numbers: Array, places: Array, starts: Array, coefficients: Floats, weights: Floats
) -> None:
    sets = coefficients.shape[1]
    for group in range(len(starts) - 1):
        for vector in range(starts[group], starts[group + 1]):
            row = numbers[vector]
            for own in range(sets):
                output, coefficient = group * sets + own, coefficients[vector, own]
                weights[-2, output] += coefficient
                weights[-1, output] += coefficient * rows.shifts[row]
                for entry in range(rows.bounds[row, 0], rows.bounds[row, 2] if coefficient else 0):
                    weights[places[rows.columns[entry]], output] += coefficient * rows.values[entry]


@compiled
def _weigh(rows: Entries, numbers: Array, places: Array, weights: Floats, out: Floats, first: int, stop: int) -> None:
    outputs, last = weights.shape[1], np.uint64(len(places) - 1)
    for query in range(first, stop):
        row, total = numbers[query], 0.0
        for output in range(outputs):
            out[query, output] = weights[-1, output] + weights[-2, output] * rows.shifts[row]
        for entry in range(np.uint64(rows.bounds[row, 0]), np.uint64(rows.bounds[row, 2])):
            place, value = places[min(np.uint64(rows.columns[entry]), last)], rows.values[entry]
            total += value * weights[place, 0]  # in a register, since there is mostly just one
            for output in range(1, outputs):
                out[query, output] += value * weights[place, output]
        out[query, 0] += total
