"""SMO on one programme whose Gram matrix is at hand, on one thread. `cuda/smo.cu` follows the same steps.

beta is float64, so the sum holds to rounding and bounds are met exactly. The working gradient has the precision of
the Gram matrix and is kept centred on the threshold, where its precision is needed.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.jit import compiled, inlined, intrinsic
from kmdr_service.backends.protocol import ADAPTIVE, SECOND_ORDER

INDEX_BITS = 12
_INDEX_MASK = (1 << INDEX_BITS) - 1
_BARRED = -1e38  # added to the key of a variable that cannot move that way
_SMALLEST_GAP = 1 / 64  # of the violation; below it, rounding between near-duplicate rows would pose as a gain
_TRIAL_STEPS, _TRIAL_PERIOD = 16, 256  # adaptive selection tries each order this long, this often
_FIRST_ORDER_COST = 0.6  # of a second-order step


@intrinsic
def _key(_: Any, value: Any, index: Any) -> Any:
    """An int32 that sorts like `value`, with `index` in its low bits, so that an argmax is a vectorised max."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        int32 = ir.IntType(32)
        bits = builder.bitcast(context.cast(builder, arguments[0], value, types.float32), int32)
        ordered = builder.xor(bits, builder.lshr(builder.ashr(bits, int32(31)), int32(1)))
        return builder.or_(builder.and_(ordered, int32(~_INDEX_MASK)), builder.trunc(arguments[1], int32))

    return types.int32(value, types.intp), generate


@compiled
def _recompute(gram: Array, p: Floats, beta: Floats, g: Floats) -> None:
    for t in range(len(p)):
        g[t] = p[t]
    for j in range(len(p)):
        if beta[j] != 0:
            line, multiplier = gram[j], beta[j]
            for t in range(len(p)):
                g[t] -= multiplier * line[t]


@compiled
def _step_and_rank(g: Array, line_i: Array, line_j: Array, step: Any, shift: Any, rise: Array, fall: Array) -> Any:
    """Apply a step to g, and return the variables that most want to rise and to fall."""
    top = bottom = np.int32(-(2**31))
    for t in range(len(g)):
        value = g[t] - (step * (line_i[t] - line_j[t]) + shift)
        g[t] = value
        top = max(top, _key(rise[t] + value, t))
        bottom = max(bottom, _key(fall[t] - value, t))
    return top & _INDEX_MASK, bottom & _INDEX_MASK


@compiled
def _best_partner(g: Array, line: Array, diagonal: Array, fall: Array, i: int, least_gap: Any, floor: Any) -> int:
    """The variable whose pair with i gains most; -1 if there is none."""
    best, top, own, zero = np.int32(0), g[i], diagonal[i], g.dtype.type(0)
    for t in range(len(g)):
        gap = top - g[t] + fall[t]
        gain = gap * gap / max(own + diagonal[t] - line[t] - line[t], floor)
        best = max(best, _key(gain if gap > least_gap else zero, t))
    return int(best & _INDEX_MASK) if best > _INDEX_MASK else -1


@inlined
def _mark(t: int, beta: Floats, lo: Floats, hi: Floats, rise: Array, fall: Array) -> None:
    rise[t] = 0 if beta[t] < hi[t] else _BARRED
    fall[t] = 0 if beta[t] > lo[t] else _BARRED


@compiled
def _descend(
    gram: Array, lo: Floats, hi: Floats, beta: Floats, g: Array, tol: float, max_steps: int, selection: int
) -> tuple[int, float]:
    """Take steps until the working gradient `g` meets `tol`. Returns their number and their gain."""
    real = g.dtype.type
    diagonal, rise, fall = np.empty_like(g), np.empty_like(g), np.empty_like(g)
    largest = 1e-20
    for t in range(len(g)):
        diagonal[t] = gram[t, t]
        largest = max(largest, abs(gram[t, t]))
        _mark(t, beta, lo, hi, rise, fall)
    floor = real(8 * np.finfo(g.dtype).eps * largest)
    i, j = _step_and_rank(g, gram[0], gram[0], real(0), real(0), rise, fall)
    gain = first_order_lead = 0.0
    for steps in range(max_steps):
        violation, middle = g[i] - g[j], (g[i] + g[j]) / 2
        if rise[i] or fall[j] or not violation >= tol:
            return steps, gain
        phase = steps % _TRIAL_PERIOD
        second_order = selection == SECOND_ORDER
        if selection == ADAPTIVE:
            second_order = phase % 2 == 0 if phase < 2 * _TRIAL_STEPS else first_order_lead <= 0
        if second_order:
            partner = _best_partner(g, gram[i], diagonal, fall, i, real(violation * _SMALLEST_GAP), floor)
            j = j if partner < 0 else partner
        gap = np.float64(g[i] - g[j])
        curvature = np.float64((gram[i, i] - gram[j, i]) + (gram[j, j] - gram[i, j]))
        room_i, room_j = hi[i] - beta[i], beta[j] - lo[j]
        step = min(gap / max(curvature, 1e-30), room_i, room_j)
        beta[i] = hi[i] if step == room_i else min(beta[i] + step, hi[i])
        beta[j] = lo[j] if step == room_j else max(beta[j] - step, lo[j])
        _mark(i, beta, lo, hi, rise, fall)
        _mark(j, beta, lo, hi, rise, fall)
        gained = step * (gap - step * curvature / 2)
        gain += gained
        if phase < 2 * _TRIAL_STEPS:
            first_order_lead = (first_order_lead if phase else 0) + gained * (-_FIRST_ORDER_COST if second_order else 1)
        i, j = _step_and_rank(g, gram[i], gram[j], real(step), real(middle), rise, fall)
    return max_steps, gain


@compiled
def solve_programme(
    gram: Array,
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
    """Solve in place, as `BlockStop` describes. `gram` is (n, at least n); the others are (n,)."""
    working = np.empty(len(p), gram.dtype)
    steps, gain = 0, 0.0
    while True:
        _recompute(gram, p, beta, g)
        top, bottom = -np.inf, np.inf
        for t in range(len(p)):
            top = max(top, g[t]) if beta[t] < hi[t] else top
            bottom = min(bottom, g[t]) if beta[t] > lo[t] else bottom
        if not top - bottom >= tol or steps >= max_steps:
            return steps, gain
        for t in range(len(p)):
            working[t] = g[t] - (top + bottom) / 2
        # A little under tol, so that the recomputed gradient usually agrees at the first try.
        target = max(0.98 * tol, reduction * (top - bottom))
        taken, gained = _descend(gram, lo, hi, beta, working, target, max_steps - steps, selection)
        steps, gain = steps + max(taken, 1), gain + gained
        if reduction:
            return steps, gain
