"""Measuring, ranking and picking variables on the host, as `rounds` describes and `ranking.cu` does on a GPU."""

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.rounds import BINS, LEVEL_SHIFT, LOWEST_LEVEL, THRESHOLD_BINS
from kmdr_service.runtime.jit import compiled


@compiled
def survey(p: Floats, lo: Floats, hi: Floats, beta: Floats, g: Floats) -> tuple[float, ...]:
    """top, bottom, dual, mass, spread, free and support, as in `Status`."""
    top, bottom = -np.inf, np.inf
    dual = mass = total = squares = 0.0
    free = support = 0
    origin = p[0] - g[0]
    for t in range(len(p)):
        may_rise, may_fall = beta[t] < hi[t], beta[t] > lo[t]
        top = max(top, g[t] if may_rise else -np.inf)
        bottom = min(bottom, g[t] if may_fall else np.inf)
        dual += beta[t] * (p[t] + g[t])
        mass += abs(beta[t])
        total += p[t] - g[t] - origin
        squares += (p[t] - g[t] - origin) ** 2
        free += may_rise & may_fall
        support += beta[t] != 0
    variance = squares / len(p) - (total / len(p)) ** 2
    return top, bottom, dual / 2, mass, np.sqrt(max(variance, 0.0)), float(free), float(support)


@compiled
def best_threshold(lo: Floats, hi: Floats, beta: Floats, g: Floats, top: float, bottom: float) -> float:
    """The b of least duality gap, from a histogram of g.

    The gap is convex in b. Its slope starts at -sum(hi - beta), and rises by hi - lo as b passes each variable's g.
    """
    if not top > bottom:
        return bottom if top == -np.inf else top if bottom == np.inf else (top + bottom) / 2
    boxes = np.zeros(THRESHOLD_BINS)
    room = 0.0
    for t in range(len(g)):
        if bottom <= g[t] <= top:
            boxes[min(int((g[t] - bottom) / (top - bottom) * THRESHOLD_BINS), THRESHOLD_BINS - 1)] += hi[t] - lo[t]
            room += hi[t] - beta[t]
    place = 0
    while place < THRESHOLD_BINS - 1 and boxes[place] < room:
        room -= boxes[place]
        place += 1
    return bottom + (place + 0.5) / THRESHOLD_BINS * (top - bottom)


@compiled
def rank(
    lo: Floats, hi: Floats, beta: Floats, g: Floats, threshold: float, violation: float, places: Array
) -> tuple[float, Array]:
    """Write each variable's `side * BINS + bin` to `places`. Returns the gap and the (2, BINS) counts."""
    gap, unit = 0.0, 1 / max(violation, 1e-300)
    for t in range(len(g)):
        excess = g[t] - threshold
        gap += max(excess * (hi[t] - beta[t]), excess * (lo[t] - beta[t]))
        side = (beta[t] >= hi[t]) | ((beta[t] > lo[t]) & (excess < 0))
        bits = int(np.float32(abs(excess) * unit).view(np.int32))
        level = min(max((bits >> LEVEL_SHIFT) - LOWEST_LEVEL, 0), BINS // 2 - 1)
        urgent = (-excess if side else excess) >= 0
        places[t] = side * BINS + (BINS // 2 - 1 - level if urgent else BINS // 2 + level)
    counts = np.zeros(2 * BINS, np.int64)
    for place in places:
        counts[place] += 1
    return gap, counts.reshape(2, BINS)


@compiled
def select(places: Array, cuts: Array, count: int) -> Array:
    """The `count` variables that `cuts` (a row for each side, in the order of `Cut`) select, in order."""
    chosen = np.empty(count + 1, np.int64)
    credit = cuts[:, 4].copy()
    end = 0
    for t in range(len(places)):
        side, place = places[t] // BINS, places[t] % BINS
        taken = place < cuts[side, 0]
        if cuts[side, 0] <= place <= cuts[side, 1]:
            credit[side] += cuts[side, 2]
            taken = credit[side] >= cuts[side, 3]
            credit[side] -= cuts[side, 3] * taken
        chosen[end] = t
        end += taken
    return chosen[:count]
