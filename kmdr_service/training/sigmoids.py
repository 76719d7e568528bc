"""Platt's sigmoids, fitted to the outputs of rows that the model did not see."""

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.model.one_vs_one import class_pairs, classes_behind, later_class_sign
from kmdr_service.model.probabilities import sigmoid

MAX_NEWTON_STEPS = 100


def fit_sigmoids(outputs: Floats, strata: Array, weights: Floats) -> Floats:
    """`Model.sigmoids` from the outputs (rows, pairs), where NaN is no output, and each row's class and weight."""
    sigmoids = []
    for f, first, second in zip(outputs.T, *class_pairs(classes_behind(outputs.shape[1])), strict=True):
        used = ((strata == first) | (strata == second)) & np.isfinite(f)
        positive = second if later_class_sign(outputs.shape[1]) > 0 else first
        sigmoids.append(fit_sigmoid(f[used], strata[used] == positive, weights[used]))
    return np.array(sigmoids)


def fit_sigmoid(outputs: Array, is_positive: Array, weights: Array | None = None) -> tuple[float, float]:
    """A <= 0 and B of `1 / (1 + exp(A f + B))`, by weighted maximum likelihood on unseen rows' outputs f."""
    weights = np.ones(len(outputs)) if weights is None else np.asarray(weights, dtype=np.float64)
    counted = weights > 0
    if not counted.any():
        return 0.0, 0.0
    f = np.asarray(outputs, dtype=np.float64)[counted]
    is_positive = np.asarray(is_positive, dtype=bool)[counted]
    shares = weights[counted] / weights.sum()
    # Soft targets keep the slope finite where the outputs separate the classes.
    positives, negatives = is_positive.sum(), (~is_positive).sum()
    targets = np.where(is_positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    prior = float(np.log((shares @ (1 - targets)) / (shares @ targets)))
    centre = shares @ f
    spread = np.sqrt(shares @ (f - centre) ** 2)
    if spread <= 1e-14 * abs(centre):
        return 0.0, prior
    slope, offset = _maximise_likelihood((f - centre) / spread, targets, shares, prior)
    if slope >= 0:  # the outputs say nothing, or the opposite of what the model means by them
        return 0.0, prior
    return float(slope / spread), float(offset - slope * centre / spread)


def _maximise_likelihood(f: Floats, targets: Floats, shares: Floats, prior: float) -> Floats:
    """Newton's method, halving any step that does not lower the cross-entropy."""
    design = np.column_stack([f, np.ones(len(f))])

    def cross_entropy(point: Floats) -> float:
        exponent = design @ point
        return float(shares @ (np.logaddexp(0, exponent) - (1 - targets) * exponent))

    point = np.array([0.0, prior])
    loss = cross_entropy(point)
    for _ in range(MAX_NEWTON_STEPS):
        fitted = sigmoid(design @ point)
        gradient = (shares * (targets - fitted)) @ design
        hessian = (design.T * (shares * fitted * (1 - fitted))) @ design
        step = np.linalg.lstsq(hessian, gradient)[0]
        if gradient @ step < 1e-12 * loss:
            break
        for length in 0.5 ** np.arange(40):
            if (trial := cross_entropy(point - length * step)) < loss:
                point, loss = point - length * step, trial
                break
        else:
            break
    return point
