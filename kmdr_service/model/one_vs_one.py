"""One against one: the order and the signs of the class pairs, and their votes.

Training solves each pair (i, j), i < j, as a QP that is positive for j. A model follows scikit-learn instead, whose
single output is positive for j too, but whose outputs for more classes are positive for i. Only this module knows that.
"""

import math

import numpy as np

from kmdr_service.arrays import Array, Floats


def class_pairs(n_classes: int) -> tuple[Array, Array]:
    """The first and the second class of each output: (0, 1), (0, 2) ... (1, 2) ..."""
    first, second = np.triu_indices(n_classes, 1)
    return first, second


def classes_behind(n_outputs: int) -> int:
    return math.isqrt(2 * n_outputs) + 1


def later_class_sign(n_outputs: int) -> int:
    """The sign of a model's output where the later class of its pair wins; 1 for any single output."""
    return 1 if n_outputs == 1 else -1


def model_outputs(qp_outputs: Floats) -> Floats:
    """(rows, outputs): from the values of the pairs' QPs to a model's."""
    return qp_outputs * later_class_sign(qp_outputs.shape[1])


def class_layout(n_classes: int, counts: Array, beta: Floats) -> tuple[Array, Array]:
    """For the pairs' multipliers, `counts` of each end to end: each one's class, and its row of `dual_coef`."""
    first, second = (np.repeat(side, counts) for side in class_pairs(n_classes))
    # A vector has a row of `dual_coef` for each other class, in their order.
    return np.where(beta > 0, second, first), np.where(beta > 0, first, second - 1)


def join_class_sums(sums: Floats) -> Floats:
    """Turn sums over each class's vectors, (classes, rows of dual_coef, n), into (outputs, n)."""
    if len(sums) == 1:
        return sums[:, 0]
    first, second = class_pairs(len(sums))
    joined: Floats = sums[first, second - 1] + sums[second, first]
    return joined


def decide(task: str, n_classes: int, outputs: Floats, tie_order: Array | None = None) -> tuple[Array, Floats]:
    """From outputs (rows, outputs) to predictions (for classes, their numbers) and scikit-learn's decision values."""
    if outputs.shape[1] == 1:
        f = outputs[:, 0]
        return (f if task == "regression" else np.where(f > 0, 1, -1 if task == "one_class" else 0)), f
    votes, confidence = np.zeros((2, n_classes, len(outputs)))
    first, by_pair = class_pairs(n_classes)[0], np.ascontiguousarray(outputs.T)
    for label, start in enumerate(np.searchsorted(first, np.arange(n_classes - 1))):
        against_later = by_pair[start : start + n_classes - 1 - label]
        votes[label] += np.count_nonzero(against_later > 0, axis=0)
        votes[label + 1 :] += against_later <= 0
        confidence[label] += against_later.sum(axis=0)
        confidence[label + 1 :] -= against_later
    # Confidence is squeezed into (-1/3, 1/3), so that it can only break ties.
    chosen = votes.argmax(axis=0) if tie_order is None else tie_order[votes[tie_order].argmax(axis=0)]
    return chosen, np.ascontiguousarray((votes + confidence / (3 * (abs(confidence) + 1))).T)


def closest_pairs(outputs: Floats, truth: Array) -> tuple[Array, Floats]:
    """For rows of the classes `truth`: the pair where each fares worst, and the sign of its class in that pair's QP."""
    n_classes = classes_behind(outputs.shape[1])
    pair_of, sign = np.zeros((n_classes, n_classes), np.intp), np.tri(n_classes, k=-1) - np.tri(n_classes, k=-1).T
    pair_of[class_pairs(n_classes)] = np.arange(outputs.shape[1])
    pair_of += pair_of.T
    leads = np.take_along_axis(outputs, pair_of[truth], axis=1) * sign[truth] * later_class_sign(outputs.shape[1])
    rivals = np.where(sign[truth] == 0, np.inf, leads).argmin(axis=1)
    return pair_of[truth, rivals], sign[truth, rivals]
