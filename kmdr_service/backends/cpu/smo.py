"""SMO on one QP, on one thread. `cuda/kernels/smo.cu` follows the same steps.

beta is float64, so the sum holds to rounding and bounds are met exactly. The working gradient has the precision of
the kernel values and is kept centred on the threshold, where its precision is needed.
"""

from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cpu import simd
from kmdr_service.backends.cpu.kernel_cache import KernelCache, slot_for
from kmdr_service.backends.cpu.simd import INDEX_BITS, WIDTH, load, store
from kmdr_service.backends.qp import ADAPTIVE, FIRST_ORDER_COST, SECOND_ORDER, SMALLEST_GAP, TRIAL_PERIOD, TRIAL_STEPS
from kmdr_service.runtime.jit import borrowing, compiled, inlined

_INDEX_MASK = (1 << INDEX_BITS) - 1
_BARRED = -1e38  # added to the key of a variable that cannot move that way


@compiled
def _recompute(cache: KernelCache, p: Floats, beta: Floats, g: Floats) -> None:
    for t in range(len(p)):
        g[t] = p[t]
    for j in range(len(p)):
        if beta[j] != 0:
            row, multiplier = cache.values[slot_for(cache, j)], beta[j]
            for t in range(len(p)):
                g[t] -= multiplier * row[t]


@borrowing
def _step_and_rank(g: Array, row_i: Array, row_j: Array, step: Any, shift: Any, rise: Array, fall: Array) -> Any:
    """Apply a step to g, and return the variables that most want to rise and to fall."""
    top = bottom = simd.keys(simd.filled(g, -np.inf), 0)
    for t in range(0, len(g), WIDTH):
        value = load(g, t) - simd.fma(load(row_i, t) - load(row_j, t), step, shift)
        store(g, t, value)
        top = simd.larger(top, simd.keys(load(rise, t) + value, t))
        bottom = simd.larger(bottom, simd.keys(load(fall, t) - value, t))
    return simd.largest_key(top) & _INDEX_MASK, simd.largest_key(bottom) & _INDEX_MASK


@borrowing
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


@inlined
def _mark(t: int, beta: Floats, lo: Floats, hi: Floats, rise: Array, fall: Array) -> None:
    rise[t] = 0 if beta[t] < hi[t] else _BARRED
    fall[t] = 0 if beta[t] > lo[t] else _BARRED


@borrowing
def _descend(
    cache: KernelCache, lo: Floats, hi: Floats, beta: Floats, tol: float, max_steps: int, selection: int
) -> tuple[int, float]:
    """Take steps until the gradient in `cache.spare[0]` meets `tol`. Returns their number and their gain."""
    diagonal, g, rise, fall = cache.diagonal, cache.spare[0], cache.spare[1], cache.spare[2]
    real = g.dtype.type
    largest = 1e-20
    for t in range(len(g)):
        if t < len(beta):
            largest = max(largest, abs(diagonal[t]))
            _mark(t, beta, lo, hi, rise, fall)
        else:
            g[t], rise[t], fall[t] = 0, _BARRED, _BARRED
    floor = real(8 * np.finfo(g.dtype).eps * largest)
    i, j = _step_and_rank(g, diagonal, diagonal, real(0), real(0), rise, fall)
    gain = first_order_lead = 0.0
    for steps in range(max_steps):
        violation, middle = g[i] - g[j], (g[i] + g[j]) / 2
        if rise[i] or fall[j] or not violation >= tol:
            return steps, gain
        phase = steps % TRIAL_PERIOD
        second_order = selection == SECOND_ORDER
        if selection == ADAPTIVE:
            second_order = phase % 2 == 0 if phase < 2 * TRIAL_STEPS else first_order_lead <= 0
        row_i = cache.values[slot_for(cache, i)]
        if second_order:
            partner = _best_partner(g, row_i, diagonal, fall, i, real(violation * SMALLEST_GAP), floor)
            j = j if partner < 0 else partner
        row_j = cache.values[slot_for(cache, j)]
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
    return max_steps, gain


@compiled
def solve_qp(
    cache: KernelCache,
    p: Floats,
    lo: Floats,
    hi: Floats,
    beta: Floats,
    g: Floats,
    tol: float,
    reduction: float,
    max_steps: int,
    selection: int,
) -> tuple[int, float]:
    """Solve for beta and g in place, as `BlockStop` describes; all five are (variables,). Returns steps and gain."""
    steps, gain = 0, 0.0
    while True:
        _recompute(cache, p, beta, g)
        top, bottom = -np.inf, np.inf
        for t in range(len(p)):
            top = max(top, g[t]) if beta[t] < hi[t] else top
            bottom = min(bottom, g[t]) if beta[t] > lo[t] else bottom
        if not top - bottom >= tol or steps >= max_steps:
            return steps, gain
        for t in range(len(p)):
            cache.spare[0, t] = g[t] - (top + bottom) / 2
        # A little under tol, so that the recomputed gradient usually agrees at the first try.
        target = max(0.98 * tol, reduction * (top - bottom))
        taken, gained = _descend(cache, lo, hi, beta, target, max_steps - steps, selection)
        steps, gain = steps + max(taken, 1), gain + gained
        if reduction:
            return steps, gain
