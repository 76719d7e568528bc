"""The SVM's loss, with its corner rounded so that Newton's method applies.

For a shortfall u, h(u) is 0 up to -width / 2, u from width / 2 on, and a parabola in between.

    Classes     h(1 - y f), where y is -1 or +1 and the width is one margin
    Regression  h(y - f - epsilon) + h(f - y - epsilon)
"""

from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.runtime.jit import compiled, inlined

LONGEST_STEP = 64.0
_SHORTEST_STEP = 1e-9
_PIECE = 512  # rows
_HALVINGS = 10  # of a step's logarithm, which leave it within 3 %


class Loss(NamedTuple):
    is_regression: bool = False
    width: float = 1.0
    epsilon: float = 0.0


@inlined
def _rounded(shortfall: float, width: float) -> tuple[float, float, float]:
    """h, and its first and second derivatives."""
    depth = shortfall + width / 2
    slope = min(max(depth / width, 0.0), 1.0)
    return slope * (depth - slope * width / 2), slope, ((depth > 0) & (depth < width)) / width


@inlined
def loss_at(loss: Loss, score: float, target: float) -> tuple[float, float, float]:
    """The loss, and its first and second derivatives in the score."""
    if not loss.is_regression:
        value, slope, curvature = _rounded(1 - target * score, loss.width)
        return value, -target * slope, curvature
    under, over = (
        _rounded(target - score - loss.epsilon, loss.width),
        _rounded(score - target - loss.epsilon, loss.width),
    )
    return under[0] + over[0], over[1] - under[1], under[2] + over[2]


@compiled
def to_slopes(
    loss: Loss, sums: Floats, intercepts: Floats, signs: Floats, targets: Array, costs: Floats
) -> tuple[Floats, Array]:
    """For kernel `sums` (outputs, rows), where output k of row i has the target `signs[k] * targets[i]`.

    Returns the (2, outputs) totals of the losses and of their slopes, and the rows that have any slope. Those rows'
    slopes take the place of the first columns of `sums`.
    """
    outputs, rows = sums.shape
    totals, has_slope, values = np.zeros((2, outputs)), np.zeros(rows, np.bool_), np.empty(_PIECE)
    for k in range(outputs):
        intercept, sign, total, total_slope = intercepts[k], signs[k], 0.0, 0.0
        for first in range(0, rows, _PIECE):
            span = slice(first, first + _PIECE)
            line, own_targets, own_costs, marks = sums[k, span], targets[span], costs[span], has_slope[span]
            for i in range(len(line)):  # apart from the sums, which would keep it from using SIMD
                value, slope, _ = loss_at(loss, line[i] + intercept, sign * own_targets[i])
                values[i], line[i] = own_costs[i] * value, own_costs[i] * slope
            for i in range(len(line)):
                total, total_slope = total + values[i], total_slope + line[i]
                marks[i] |= line[i] != 0
        totals[0, k], totals[1, k] = total, total_slope
    places, count = np.empty(rows, np.int64), 0
    for i in range(rows):
        places[np.uint64(count)] = i
        count += has_slope[i]
    for line in sums:
        for i in range(count):
            line[i] = line[np.uint64(places[i])]
    return totals, places[:count]


@compiled
def derivatives(loss: Loss, scores: Floats, targets: Floats) -> Floats:
    """(2, scores): the loss's slope and curvature at each."""
    out = np.empty((2, len(scores)))
    for i in range(len(scores)):
        _, out[0, i], out[1, i] = loss_at(loss, scores[i], targets[i])
    return out


@compiled
def line_search(
    loss: Loss,
    starts: Array,
    scores: Floats,
    rates: Floats,
    targets: Floats,
    costs: Floats,
    slopes: Floats,
    bends: Floats,
) -> Floats:
    """(2, outputs): for each output the best step along a line, and how far the objective falls by it.

    Output k has the sampled rows `starts[k]:starts[k + 1]`, whose `scores` change at these `rates`. They give only the
    change in the objective's slope. The first slope, `slopes[k]`, is exact, as is the regulariser's
    curvature `bends[k]`.
    """
    out = np.zeros((2, len(slopes)))
    for k in range(len(slopes)):
        if not slopes[k] < 0:
            continue
        span = slice(starts[k], starts[k + 1])
        sample = (scores[span], rates[span], targets[span], costs[span])
        value, slope = _along(loss, *sample, 0.0)
        correction, low, high = slopes[k] - slope, _SHORTEST_STEP, LONGEST_STEP
        for _ in range(_HALVINGS):
            step = np.sqrt(low * high)
            if correction + _along(loss, *sample, step)[1] + step * bends[k] < 0:
                low = step
            else:
                high = step
        out[0, k] = low
        out[1, k] = max(value - _along(loss, *sample, low)[0] - low * (correction + low * bends[k] / 2), 0.0)
    return out


@inlined
def _along(
    loss: Loss, scores: Floats, rates: Floats, targets: Floats, costs: Floats, step: float
) -> tuple[float, float]:
    total = rate = 0.0
    for i in range(len(scores)):
        value, slope, _ = loss_at(loss, scores[i] + step * rates[i], targets[i])
        total += costs[i] * value
        rate += costs[i] * slope * rates[i]
    return total, rate
