"""Platt's sigmoids, fitted to the outputs of rows that the model did not see."""

import math

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.model.one_vs_one import class_pairs, later_class_sign
from kmdr_service.runtime.jit import compiled, inlined
from kmdr_service.runtime.threads import spread

MAX_NEWTON_STEPS = 100


def fit_sigmoids(own: Floats, strata: Array, weights: Floats) -> Floats:
    """`Model.sigmoids` from each row's class, weight, and outputs as in `PairOutputs.own`, where NaN is no output."""
    n_classes, order = own.shape[1] + 1, np.argsort(strata, kind="stable")
    pairs, starts = np.column_stack(class_pairs(n_classes)), np.searchsorted(strata[order], np.arange(n_classes + 1))
    by_rival, weights = np.ascontiguousarray(own[order].T, np.float64), np.asarray(weights, np.float64)[order]
    sigmoids, positive = np.empty((len(pairs), 2)), int(later_class_sign(len(pairs)) > 0)

    def work(first: int, stop: int) -> None:
        _fit_pairs(by_rival, weights, starts, pairs[first:stop], positive, sigmoids[first:stop])

    spread(work, len(pairs), 1000 * len(own) / n_classes)
    return sigmoids


def fit_sigmoid(outputs: Array, is_positive: Array, weights: Array | None = None) -> tuple[float, float]:
    """A <= 0 and B of `1 / (1 + exp(A f + B))`, by weighted maximum likelihood on unseen rows' outputs f."""
    weights = np.ones(len(outputs)) if weights is None else weights
    [(slope, offset)] = fit_sigmoids(outputs[:, None], np.asarray(is_positive, np.uint8), weights).tolist()
    return slope, offset


@compiled
def _fit_pairs(by_rival: Floats, weights: Floats, starts: Array, pairs: Array, positive: int, out: Floats) -> None:
    f, targets, shares = np.empty(len(weights)), np.empty(len(weights)), np.empty(len(weights))
    for number in range(len(pairs)):
        used = 0
        for side in range(2):
            own, rival, first = pairs[number, side], pairs[number, 1 - side] - 1 + side, used
            for row in range(starts[own], starts[own + 1]):
                f[used], shares[used] = by_rival[rival, row], weights[row]
                used += weights[row] > 0 and math.isfinite(f[used])
            # Soft targets keep the slope finite where the outputs separate the classes.
            targets[first:used] = (1 + (used - first) * (side == positive)) / (used - first + 2)
        out[number, 0], out[number, 1] = _fit(f[:used], targets[:used], shares[:used]) if used else (0.0, 0.0)


@inlined
def _fit(f: Floats, targets: Floats, shares: Floats) -> tuple[float, float]:
    """Overwrites f and the shares."""
    total, centre, positives, variance = shares.sum(), 0.0, 0.0, 0.0
    for i in range(len(f)):
        shares[i] /= total
        centre, positives = centre + shares[i] * f[i], positives + shares[i] * targets[i]
    for i in range(len(f)):
        variance += shares[i] * (f[i] - centre) ** 2
    prior, deviation = math.log((1 - positives) / positives), math.sqrt(variance)
    if deviation <= 1e-14 * abs(centre):
        return 0.0, prior
    for i in range(len(f)):
        f[i] = (f[i] - centre) / deviation
    slope, offset = _maximise_likelihood(f, targets, shares, prior)
    if slope >= 0:  # the outputs say nothing, or the opposite of what the model means by them
        return 0.0, prior
    return slope / deviation, offset - slope * centre / deviation


@inlined
def _maximise_likelihood(f: Floats, targets: Floats, shares: Floats, prior: float) -> tuple[float, float]:
    """Newton's method, halving any step that does not lower the cross-entropy."""
    slope, offset, best = 0.0, prior, math.inf
    slope_step = offset_step = 0.0
    for _ in range(MAX_NEWTON_STEPS):
        loss = by_slope = by_offset = slopes = mixed = offsets = 0.0
        for i in range(len(f)):
            exponent = (slope - slope_step) * f[i] + offset - offset_step
            small = math.exp(-abs(exponent))
            fitted = (small if exponent > 0 else 1.0) / (1 + small)
            loss += shares[i] * (max(exponent, 0.0) + math.log1p(small) - (1 - targets[i]) * exponent)
            error, curvature = shares[i] * (targets[i] - fitted), shares[i] * small / (1 + small) ** 2
            by_slope, by_offset = by_slope + error * f[i], by_offset + error
            slopes, mixed, offsets = slopes + curvature * f[i] ** 2, mixed + curvature * f[i], offsets + curvature
        if not loss < best:
            slope_step, offset_step = slope_step / 2, offset_step / 2
            continue
        slope, offset, best = slope - slope_step, offset - offset_step, loss
        ridge = 1e-12 * (slopes + offsets)
        determinant = (slopes + ridge) * (offsets + ridge) - mixed**2
        slope_step = ((offsets + ridge) * by_slope - mixed * by_offset) / determinant
        offset_step = ((slopes + ridge) * by_offset - mixed * by_slope) / determinant
        if not by_slope * slope_step + by_offset * offset_step >= 1e-12 * loss:
            break
    return slope, offset
