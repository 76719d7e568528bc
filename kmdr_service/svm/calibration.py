"""Class probabilities: a sigmoid for each pair of classes (Platt), coupled across pairs (Wu, Lin and Weng)."""

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.svm.model import class_pairs

# No pair is ever certain, which keeps the coupling solvable. LIBSVM has the same floor.
MIN_PAIR_PROBABILITY = 1e-7
# The predicted class's relative lead where it had to be levelled: wide enough to survive float32 and six digits.
LEAD = 1e-5
MAX_NEWTON_STEPS = 100
COUPLING_BYTES = 32 << 20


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


def class_probabilities(outputs: Array, sigmoids: Floats, n_classes: int, predicted: Array) -> Floats:
    """(rows, classes) from the outputs (rows, pairs). The likeliest class of a row is its `predicted` index."""
    probabilities = np.empty((len(outputs), n_classes))
    rows_at_once = max(1, COUPLING_BYTES // (8 * n_classes**2))
    for start in range(0, len(outputs), rows_at_once):
        tile = slice(start, start + rows_at_once)
        positive = _sigmoid(outputs[tile] * sigmoids[:, 0] + sigmoids[:, 1])
        positive = positive.clip(MIN_PAIR_PROBABILITY, 1 - MIN_PAIR_PROBABILITY)
        probabilities[tile] = np.hstack([1 - positive, positive]) if n_classes == 2 else _couple(positive, n_classes)
    own = probabilities[np.arange(len(outputs)), predicted]
    rivalled = np.flatnonzero((probabilities >= own[:, None]).sum(axis=1) > 1)
    probabilities[rivalled] = _level(probabilities[rivalled], predicted[rivalled])
    return probabilities


def _sigmoid(exponent: Floats) -> Floats:
    probability: Floats = np.exp(-np.logaddexp(0, exponent))
    return probability


def _maximise_likelihood(f: Floats, targets: Floats, shares: Floats, prior: float) -> Floats:
    """Newton's method, halving any step that does not lower the cross-entropy."""
    design = np.column_stack([f, np.ones(len(f))])

    def cross_entropy(point: Floats) -> float:
        exponent = design @ point
        return float(shares @ (np.logaddexp(0, exponent) - (1 - targets) * exponent))

    point = np.array([0.0, prior])
    loss = cross_entropy(point)
    for _ in range(MAX_NEWTON_STEPS):
        fitted = _sigmoid(design @ point)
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


def _couple(first_wins: Floats, n_classes: int) -> Floats:
    """Minimise `p.Q.p = sum over pairs of (r_ji p_i - r_ij p_j)^2` with sum(p) = 1; r_ij is the chance that i beats j.

    The minimum has `Q p` constant, so p is proportional to the solution of `(Q + 1) p = 1`, whose matrix is
    positive definite.
    """
    first, second = class_pairs(n_classes)
    beats = np.zeros((len(first_wins), n_classes, n_classes))
    beats[:, first, second], beats[:, second, first] = first_wins, 1 - first_wins
    system = 1 - beats * beats.transpose(0, 2, 1)
    diagonal = np.arange(n_classes)
    system[:, diagonal, diagonal] += (beats**2).sum(axis=1)
    solution = np.linalg.solve(system, np.ones(n_classes)).clip(min=0)
    coupled: Floats = solution / solution.sum(axis=1, keepdims=True)
    return coupled


def _level(probabilities: Floats, predicted: Array) -> Floats:
    """Pool the predicted class with those above it, then give it the lead: the least change that puts it first."""
    is_predicted = np.arange(probabilities.shape[1]) == predicted[:, None]
    rivals = -np.sort(-np.where(is_predicted, 0, probabilities), axis=1)
    pooled = (probabilities[is_predicted][:, None] + rivals.cumsum(axis=1)) / np.arange(2, rivals.shape[1] + 2)
    level = pooled.max(axis=1, keepdims=True)
    levelled: Floats = np.where(is_predicted, level * (1 + LEAD), np.minimum(probabilities, level)) / (1 + level * LEAD)
    return levelled
