"""Strips of a symmetric kernel matrix. Each value serves two sums: that at its line's row, and that at its lane's.

A strip has a lane for each of a few rows, and a line for each of those and then for any others. Where the first lines
meet the lanes, only the lower triangle is read, so the matrix stays symmetric however its values are rounded.
"""

from typing import Any, NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu import simd
from kmdr_service.backends.cpu.rows import aligned
from kmdr_service.backends.cpu.simd import WIDTH, element, filled, fma, load, prefetch, store
from kmdr_service.runtime.jit import borrowing, compiled, inlined

_LARGEST_CODE = 65535
_AHEAD = 2048  # values are fetched so far; lines are skipped at random, so the processor cannot foresee them


class Lines(NamedTuple):
    """Consecutive lines of a strip, either as they were computed or in 16 bits. The other form has no columns."""

    values: Array  # (lines, lanes in whole SIMD vectors)
    codes: Array  # uint16: a value is `least + code * step`
    scales: Array  # the least and the step of each SIMD vector of codes

    @classmethod
    def empty(cls, lines: int, lanes: int, dtype: Any, is_coded: bool) -> "Lines":
        width = -(-lanes // WIDTH) * WIDTH
        plain, coded = (0, width) if is_coded else (width, 0)
        return cls(
            aligned((lines, plain), dtype),
            aligned((lines, coded), np.uint16),
            np.empty((lines, coded // WIDTH * 2), dtype),
        )

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self)

    def part(self, first: int, stop: int) -> "Lines":
        return Lines(self.values[first:stop], self.codes[first:stop], self.scales[first:stop])


@borrowing
def encode(values: Array, out: Lines) -> None:
    """Write the codes of these values, if `out` has any."""
    for vector in range(out.codes.size // WIDTH):
        some = load(values, vector * WIDTH)
        least = -simd.lane_max(0.0 - some)
        step = max((simd.lane_max(some) - least) / _LARGEST_CODE, 1e-30)
        out.scales.flat[2 * vector], out.scales.flat[2 * vector + 1] = least, step
        store(out.codes, vector * WIDTH, simd.converted(fma(some - least, 1 / step, 0.5), out.codes))


@inlined
def _scale_at(lines: Lines, at: int) -> tuple[Any, Any]:
    place = np.int64(np.uint64(at) // np.uint64(WIDTH)) * 2
    return element(lines.scales, place), element(lines.scales, place + 1)


@inlined
def _vector_at(lines: Lines, at: int, later: int) -> Any:
    if lines.values.size:
        prefetch(lines.values, later)
        return load(lines.values, at)
    prefetch(lines.codes, later)
    least, step = _scale_at(lines, at)
    return fma(simd.converted(load(lines.codes, at), lines.scales), step, least)


@inlined
def _value_at(lines: Lines, at: int) -> Any:
    if lines.values.size:
        return element(lines.values, at)
    least, step = _scale_at(lines, at)
    return least + step * lines.scales.dtype.type(element(lines.codes, at))


@compiled
def add_sums(
    lines: Lines, first_line: int, places: Array, lanes: int, coefficients: Array, is_wanted: Array, out: Floats
) -> None:
    """Add the terms of some lines to `out`, at least where it `is_wanted`. `places` has the row of every line."""
    width = -(-lanes // WIDTH) * WIDTH
    own, numbers, across = np.zeros(width, coefficients.dtype), np.empty(width, coefficients.dtype), np.zeros(width)
    has_terms = False
    for lane in range(width):
        numbers[lane] = lane
        if lane < lanes:
            own[lane] = coefficients[places[lane]]
            has_terms |= own[lane] != 0
    ahead = 1 + _AHEAD // width
    needed, count = np.zeros(len(lines.values) + ahead, np.int64), 0
    for line in range(len(lines.values)):
        place, needed[count] = np.uint64(places[first_line + line]), line
        count += (coefficients[place] != 0) | (has_terms & is_wanted[place])
    for number in range(count):
        line, start, later = first_line + needed[number], needed[number] * width, needed[number + ahead] * width
        place = places[line]
        coefficient, total = coefficients[place], filled(own, 0.0)
        if coefficient == 0 and line >= lanes:  # most lines
            for first in range(0, lanes, WIDTH):
                total = fma(_vector_at(lines, start + first, later + first), load(own, first), total)
            out[place] += simd.lane_sum(total)
            continue
        for first in range(0, min(line, lanes), WIDTH):
            values = _vector_at(lines, start + first, later + first)
            if first + WIDTH > line:
                values = simd.where_above(line - load(numbers, first), 0.0, values)
            total = fma(values, load(own, first), total)
            if coefficient != 0:
                simd.accumulate(across, first, values * coefficient)
        out[place] += simd.lane_sum(total)
        if line < lanes:
            out[place] += np.float64(coefficient) * _value_at(lines, start + line)
    for lane in range(lanes):
        out[places[lane]] += across[lane]


@borrowing
def copy_lower(lines: Lines, line_of: Array, lane_of: Array, column: int, table: Array, first: int, stop: int) -> None:
    """`table[column + i, column + j] = lines[line_of[i], lane_of[j]]` for j <= i, and i in `first:stop`."""
    width = max(lines.values.shape[1], lines.codes.shape[1])
    for i in range(first, stop):
        start, target = line_of[i] * width, table[column + i, column:]
        for j in range(np.uint64(min(i + 1, len(lane_of)))):
            target[j] = _value_at(lines, start + lane_of[j])
