"""One against one: the order and the signs of the class pairs, and their votes.

Training solves each pair (i, j), i < j, as a QP that is positive for j. A model follows scikit-learn instead, whose
single output is positive for j too, but whose outputs for more classes are positive for i. Only this module and
`backends.voting` know that.
"""

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.rounds import coprime_near
from kmdr_service.backends.voting import HostPairOutputs, classes_behind, own_pairs
from kmdr_service.runtime.jit import compiled

# What a kernel sum costs, in features of one kernel value.
_VALUE_COST, _STORED_VALUE_COST, _GROUP_VECTORS = 14, 100, 64


def class_pairs(n_classes: int) -> tuple[Array, Array]:
    """The first and the second class of each output: (0, 1), (0, 2) ... (1, 2) ..."""
    numbers = np.arange(n_classes)
    first, second = np.divmod(np.flatnonzero(numbers[:, None] < numbers), n_classes)  # np.triu_indices is slower
    return first, second


def later_class_sign(n_outputs: int) -> int:
    """The sign of a model's output where the later class of its pair wins; 1 for any single output."""
    return 1 if n_outputs == 1 else -1


def lay_out_by_class(
    n_classes: int, outputs: Array, counts: Array, vectors: Array, beta: Floats, n_vectors: int
) -> tuple[Array, Floats, Array]:
    """From the QPs of these outputs, with `counts` vectors and multipliers each, end to end, to a model's layout.

    Returns the order that groups the vectors by class, `dual_coef` in that order, and each class's count.
    """
    first, second = (side[outputs] for side in class_pairs(n_classes))
    terms = (first, second, np.cumsum(counts), vectors.astype(np.int64, copy=False), beta)
    labels, dual_coef = np.zeros(n_vectors, np.int16), np.zeros((n_classes - 1, n_vectors))
    _label_vectors(*terms, labels)
    order, columns = np.argsort(labels, kind="stable"), np.empty(n_vectors, np.int64)
    columns[order] = np.arange(n_vectors)
    _place_coefficients(*terms, columns, later_class_sign(len(outputs)), dual_coef)
    return order, dual_coef, np.bincount(labels, minlength=n_classes)


@compiled
def _label_vectors(first: Array, second: Array, ends: Array, vectors: Array, beta: Floats, labels: Array) -> None:
    for pair in range(len(ends)):
        for t in range(ends[pair - 1] if pair else 0, ends[pair]):
            labels[vectors[t]] = second[pair] if beta[t] > 0 else first[pair]


@compiled
def _place_coefficients(
    first: Array, second: Array, ends: Array, vectors: Array, beta: Floats, columns: Array, sign: int, dual_coef: Floats
) -> None:
    """A vector has a row of `dual_coef` for each other class, in their order."""
    for pair in range(len(ends)):
        for t in range(ends[pair - 1] if pair else 0, ends[pair]):
            dual_coef[first[pair] if beta[t] > 0 else second[pair] - 1, columns[vectors[t]]] = sign * beta[t]


def pair_groups(by_class: Groups, features: int) -> Groups:
    """The cheaper terms for `voting.pair_outputs`: these, with `dual_coef` as their sets, or a group for each pair.

    By class, a kernel value is computed once, stored, and serves all the pairs that its vector is in.
    """
    n_classes, n_vectors = len(by_class), len(by_class.indices)
    n_pairs, by_class_cost = n_classes * (n_classes - 1) // 2, features + _VALUE_COST + _STORED_VALUE_COST + n_classes
    room = n_vectors * by_class_cost / (features + _VALUE_COST) - _GROUP_VECTORS * n_pairs
    if room < n_vectors or room < np.count_nonzero(by_class.coefficients):
        return by_class
    mixed = np.arange(n_vectors) * coprime_near(n_vectors) % n_vectors  # as in Groups.single
    places, rivals = np.nonzero(by_class.coefficients.T[mixed])
    vectors = mixed[places]
    pairs = own_pairs(n_classes)[np.searchsorted(by_class.starts, vectors, side="right") - 1, rivals]
    order = np.argsort(pairs.astype(np.min_scalar_type(n_pairs)), kind="stable")
    starts = np.searchsorted(pairs[order], np.arange(n_pairs + 1))
    return Groups(starts, by_class.indices[vectors[order]], by_class.coefficients[rivals, vectors][None, order])


def join_class_sums(sums: Floats) -> Floats:
    """Turn sums over each class's vectors, (classes, rows of dual_coef, n), into (outputs, n)."""
    if len(sums) == 1:
        return sums[:, 0]
    first, second = class_pairs(len(sums))
    joined: Floats = sums[first, second - 1] + sums[second, first]
    return joined


def decide(task: str, outputs: Floats) -> tuple[Array, Floats]:
    """From outputs (rows, outputs) to predictions (for classes, their numbers) and scikit-learn's decision values."""
    if outputs.shape[1] == 1:
        f = outputs[:, 0]
        return (f if task == "regression" else np.where(f > 0, 1, -1 if task == "one_class" else 0)), f
    scores = HostPairOutputs(outputs.T).scores()
    return winners(scores), scores


def winners(scores: Floats, tie_order: Array | None = None) -> Array:
    """The class with the most votes in each row of `PairOutputs.scores`; of several, the first in `tie_order`."""
    chosen: Array = np.rint(scores).argmax(axis=1) if tie_order is None else tie_order[winners(scores[:, tie_order])]
    return chosen


def with_other_own_pairs(scores: Floats, truth: Array, before: Floats, after: Floats) -> Floats:
    """The votes in `scores`, if the outputs of the pairs that each row's class is in were `after` and not `before`."""
    is_rival = np.arange(scores.shape[1]) != truth[:, None]
    is_first = np.arange(before.shape[1]) >= truth[:, None]
    gains = ((after > 0).astype(np.int8) - (before > 0)) * np.where(is_first, 1, -1)
    votes = np.rint(scores)
    votes[is_rival] -= gains.ravel()
    votes[~is_rival] += gains.sum(axis=1)
    return votes


def closest_pairs(outputs: Floats, truth: Array) -> tuple[Array, Floats]:
    """For rows of the classes `truth`: the pair where each fares worst, and the sign of its class in that pair's QP."""
    pairs = own_pairs(classes_behind(outputs.shape[1]))[truth]
    signs = np.where(np.arange(pairs.shape[1]) < truth[:, None], 1.0, -1.0)
    leads = np.take_along_axis(outputs, pairs, axis=1) * signs * later_class_sign(outputs.shape[1])
    worst = np.arange(len(truth)), leads.argmin(axis=1)
    return pairs[worst], signs[worst]
