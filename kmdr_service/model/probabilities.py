"""Class probabilities: each pair's sigmoid, coupled across the pairs as by Wu, Lin and Weng."""

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.model.one_vs_one import class_pairs

# No pair is ever certain, which keeps the coupling solvable. LIBSVM has the same floor.
MIN_PAIR_PROBABILITY = 1e-7
# The predicted class's relative lead where it had to be levelled: wide enough to survive float32 and six digits.
LEAD = 1e-5
COUPLING_BYTES = 32 << 20


def class_probabilities(outputs: Array, sigmoids: Floats, n_classes: int, predicted: Array | None = None) -> Floats:
    """(rows, classes) from the outputs (rows, pairs). A row's `predicted` class, if given, is made the likeliest."""
    probabilities = np.empty((len(outputs), n_classes))
    rows_at_once = max(1, COUPLING_BYTES // (8 * n_classes**2))
    for start in range(0, len(outputs), rows_at_once):
        tile = slice(start, start + rows_at_once)
        positive = sigmoid(outputs[tile] * sigmoids[:, 0] + sigmoids[:, 1])
        positive = positive.clip(MIN_PAIR_PROBABILITY, 1 - MIN_PAIR_PROBABILITY)
        probabilities[tile] = np.hstack([1 - positive, positive]) if n_classes == 2 else _couple(positive, n_classes)
    if predicted is None:
        return probabilities
    own = probabilities[np.arange(len(outputs)), predicted]
    rivalled = np.flatnonzero((probabilities >= own[:, None]).sum(axis=1) > 1)
    probabilities[rivalled] = _level(probabilities[rivalled], predicted[rivalled])
    return probabilities


def sigmoid(exponent: Floats) -> Floats:
    probability: Floats = np.exp(-np.logaddexp(0, exponent))
    return probability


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
