"""SMO on one QP, on one thread. `cuda/kernels/smo.cu` follows the same steps.

beta is float64, so the sum holds to rounding and bounds are met exactly. The working gradient has the precision of
the kernel values and is kept centred on the threshold, where its precision is needed.
"""

from typing import Any, NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu import simd
from kmdr_service.backends.cpu.kernel_cache import (
    KernelCache,
    Workspace,
    choose_in_use,
    choose_with,
    make_rows,
    make_triangle,
    open_cache,
    suits_triangle,
)
from kmdr_service.backends.cpu.simd import INDEX_BITS, WIDTH, load, store
from kmdr_service.backends.qp import (
    ADAPTIVE,
    FIRST_ORDER_COST,
    SECOND_ORDER,
    SMALLEST_GAP,
    TRIAL_PERIOD,
    TRIAL_STEPS,
    TURN_STEPS,
)
from kmdr_service.runtime.jit import borrowing, routine

_INDEX_MASK = (1 << INDEX_BITS) - 1
_BARRED = -1e38  # added to the key of a variable that cannot move that way


class _Descent(NamedTuple):
    """How far a descent has come. It pauses for a missing kernel row, which keeps that code out of its loop."""

    steps: int
    gain: float
    first_order_lead: float
    i: int  # the variables that most want to rise and to fall
    j: int
    floor: float  # of a pair's curvature
    missing: int  # the variable whose row it waits for; -1 once it has ended


@routine
def _centre(source: Array, lo: Floats, hi: Floats, beta: Floats, in_second: Array, part: int, centred: Array) -> float:
    """Write the gradient of one part, less the middle of its violation. Returns that violation."""
    top, bottom = -np.inf, np.inf
    for t in range(len(beta)):
        if not len(in_second) or in_second[t] == part:
            top = max(top, source[t]) if beta[t] < hi[t] else top
            bottom = min(bottom, source[t]) if beta[t] > lo[t] else bottom
    middle = (top + bottom) / 2 if top - bottom > -np.inf else 0.0
    for t in range(len(beta)):
        if not len(in_second) or in_second[t] == part:
            centred[t] = source[t] - middle
    return top - bottom


@routine
def _recompute(
    cache: KernelCache, p: Floats, lo: Floats, hi: Floats, beta: Floats, in_second: Array, g: Floats
) -> float:
    """Work out g from beta, and the working gradient from that. Returns the violation."""
    for t in range(len(p)):
        g[t] = p[t]
    for j in range(len(p)):
        if beta[j] != 0:
            row, multiplier = cache.values[cache.slot_of[j]], beta[j]
            for t in range(len(p)):
                g[t] -= multiplier * row[t]
    violation = -np.inf
    for part in range(2 if len(in_second) else 1):
        violation = max(_centre(g, lo, hi, beta, in_second, part, cache.g), violation)
    return violation


@routine
def _step_and_rank(g: Array, row_i: Array, row_j: Array, step: Any, shift: Any, rise: Array, fall: Array) -> Any:
    """Apply a step to g, and return the variables that most want to rise and to fall."""
    top = bottom = simd.keys(simd.filled(g, -np.inf), 0)
    for t in range(0, len(g), WIDTH):
        value = load(g, t) - simd.fma(load(row_i, t) - load(row_j, t), step, shift)
        store(g, t, value)
        top = simd.larger(top, simd.keys(load(rise, t) + value, t))
        bottom = simd.larger(bottom, simd.keys(load(fall, t) - value, t))
    return simd.largest_key(top) & _INDEX_MASK, simd.largest_key(bottom) & _INDEX_MASK


@routine
def _best_partner(g: Array, row: Array, diagonal: Array, fall: Array, i: int, least_gap: Any, floor: Any) -> int:
    """The variable whose pair with i gains most, or nearly; -1 if there is none."""
    best, top, own = simd.keys(simd.filled(g, 0), 0), g[i], diagonal[i]
    for t in range(0, len(g), WIDTH):
        gap = top - load(g, t) + load(fall, t)
        curvature = simd.larger(simd.fma(load(row, t), -2, load(diagonal, t) + own), floor)
        gain = gap * gap * simd.rough_inverse(curvature)
        best = simd.larger(best, simd.keys(simd.where_above(gap, least_gap, gain), t))
    key = simd.largest_key(best)
    return int(key & _INDEX_MASK) if key > _INDEX_MASK else -1


@routine
def _mark(t: int, beta: Floats, lo: Floats, hi: Floats, rise: Array, fall: Array) -> None:
    rise[t] = 0 if beta[t] < hi[t] else _BARRED
    fall[t] = 0 if beta[t] > lo[t] else _BARRED


@routine
def _begin(cache: KernelCache, lo: Floats, hi: Floats, beta: Floats, in_second: Array, part: int) -> _Descent:
    """With two sums, only the variables of one part may move."""
    diagonal, g, rise, fall = cache.diagonal, cache.g, cache.rise, cache.fall
    largest, zero = 1e-20, g.dtype.type(0)
    for t in range(len(g)):
        if t < len(beta):
            largest = max(largest, abs(diagonal[t]))
            _mark(t, beta, lo, hi, rise, fall)
            if len(in_second) and in_second[t] != part:
                rise[t], fall[t] = _BARRED, _BARRED
        else:
            g[t], rise[t], fall[t] = 0, _BARRED, _BARRED
    i, j = _step_and_rank(g, diagonal, diagonal, zero, zero, rise, fall)
    return _Descent(0, 0.0, 0.0, i, j, 8 * np.finfo(g.dtype).eps * largest, -1)


@routine
def _descend(
    cache: KernelCache, lo: Floats, hi: Floats, beta: Floats, tol: float, max_steps: int, selection: int, at: _Descent
) -> _Descent:
    """Go on taking steps until `cache.g` meets `tol`."""
    values, slot_of, diagonal, g, rise, fall = cache
    steps, gain, first_order_lead, i, j, floor, _ = at
    real = g.dtype.type
    while True:
        violation, middle = g[i] - g[j], (g[i] + g[j]) / 2
        if steps >= max_steps or rise[i] or fall[j] or not violation >= tol:
            return _Descent(steps, gain, first_order_lead, i, j, floor, -1)
        phase = steps % TRIAL_PERIOD
        second_order = selection == SECOND_ORDER
        if selection == ADAPTIVE:
            second_order = phase % 2 == 0 if phase < 2 * TRIAL_STEPS else first_order_lead <= 0
        partner = -1
        if second_order and slot_of[i] >= 0:
            least_gap = real(violation * SMALLEST_GAP)
            partner = _best_partner(g, values[slot_of[i]], diagonal, fall, i, least_gap, real(floor))
        partner = j if partner < 0 else partner
        if slot_of[i] < 0 or slot_of[partner] < 0:
            return _Descent(steps, gain, first_order_lead, i, j, floor, i if slot_of[i] < 0 else partner)
        j, row_i, row_j = partner, values[slot_of[i]], values[slot_of[partner]]
        gap = np.float64(g[i] - g[j])
        curvature = np.float64((row_i[i] - row_j[i]) + (row_j[j] - row_i[j]))
        room_i, room_j = hi[i] - beta[i], beta[j] - lo[j]
        step = min(gap / max(curvature, 1e-30), room_i, room_j)
        beta[i] = hi[i] if step == room_i else min(beta[i] + step, hi[i])
        beta[j] = lo[j] if step == room_j else max(beta[j] - step, lo[j])
        _mark(i, beta, lo, hi, rise, fall)
        _mark(j, beta, lo, hi, rise, fall)
        gained = step * (gap - step * curvature / 2)
        gain += gained
        if phase < 2 * TRIAL_STEPS:
            first_order_lead = (first_order_lead if phase else 0) + gained * (-FIRST_ORDER_COST if second_order else 1)
        i, j = _step_and_rank(g, row_i, row_j, real(step), real(middle), rise, fall)
        steps += 1


@borrowing
def solve_qps(
    space: Workspace, batch: tuple[Array, ...], solution: tuple[Array, ...], stop: tuple[Any, ...], is_begun: bool
) -> None:
    """Solve QPs one after the other. The tuples are the fields of `QPBatch` (less beta), `BlockSolution`, `BlockStop`.

    `in_second` has no columns if there is one sum. The solution's beta is the start, and its steps and gains are 0.
    If `is_begun`, there is one QP, and some or all of its kernel rows are in `space.table` already.
    """
    tol, max_steps, selection, reduction = stop
    rows, all_p, all_lo, all_hi, lengths, all_in_second = batch
    all_beta, all_g, steps, gains = solution
    chosen = space.batch[0]
    for qp in range(len(steps)):
        n = lengths[qp]
        p, lo, hi, beta, g = all_p[qp, :n], all_lo[qp, :n], all_hi[qp, :n], all_beta[qp, :n], all_g[qp, :n]
        in_second = all_in_second[qp, :n]
        cache, first = open_cache(space.table, space.spare, rows[qp, :n], is_begun), 0
        if not is_begun and suits_triangle(space, n):
            make_triangle(space, n)
        while True:
            count = choose_in_use(cache, beta, first, chosen)
            if not count:
                break
            make_rows(space, n, count, n)
            first = chosen[count - 1]
        while True:
            violation = _recompute(cache, p, lo, hi, beta, in_second, g)
            if not violation >= tol or steps[qp] >= max_steps:
                break
            # A little under tol, so that the recomputed gradient usually agrees at the first try.
            target, before, part, idle_turns = max(0.98 * tol, reduction * violation), steps[qp], 0, 0
            while idle_turns < 2:
                most = max_steps - steps[qp]
                if len(in_second):
                    most = min(most, TURN_STEPS)
                    _centre(cache.g, lo, hi, beta, in_second, part, cache.g)
                at = _begin(cache, lo, hi, beta, in_second, part)
                while True:
                    at = _descend(cache, lo, hi, beta, target, most, selection, at)
                    if at.missing < 0:
                        break
                    make_rows(space, n, choose_with(cache, at.missing, chosen), n)
                steps[qp] += at.steps
                gains[qp] += at.gain
                part, idle_turns = 1 - part, 2 if not len(in_second) else 0 if at.steps else idle_turns + 1
            steps[qp] = max(steps[qp], before + 1)
            if reduction:
                break
        moved = 0
        for t in range(n):
            moved += beta[t] != 0
        space.last_qp[0], space.last_qp[1] = moved, n
