"""The outputs of the pairs of classes, their votes and probabilities, against plain float64 formulas."""

import itertools

import numpy as np
import pytest

from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.voting import pair_outputs
from kmdr_service.model.one_vs_one import pair_groups, with_other_own_pairs
from tests.backends.test_backends import loaded


def scores_of(outputs, n_classes):
    votes, confidence = np.zeros((2, len(outputs), n_classes))
    for f, (i, j) in zip(outputs.T, itertools.combinations(range(n_classes), 2), strict=True):
        votes[:, i], votes[:, j] = votes[:, i] + (f > 0), votes[:, j] + (f <= 0)
        confidence[:, i], confidence[:, j] = confidence[:, i] + f, confidence[:, j] - f
    return votes + confidence / (3 * (abs(confidence) + 1))


def own_of(outputs, truth, n_classes):
    pairs = list(itertools.combinations(range(n_classes), 2))
    return np.array(
        [
            [f for f, pair in zip(row, pairs, strict=True) if label in pair]
            for row, label in zip(outputs, truth, strict=True)
        ]
    )


def coupled(outputs, sigmoids, n_classes):
    first_wins = np.exp(-np.logaddexp(0, outputs * sigmoids[:, 0] + sigmoids[:, 1])).clip(1e-7, 1 - 1e-7)
    beats, (first, second) = np.zeros((len(outputs), n_classes, n_classes)), np.triu_indices(n_classes, 1)
    beats[:, first, second], beats[:, second, first] = first_wins, 1 - first_wins
    Q = np.eye(n_classes) * (beats**2).sum(axis=1)[:, None] - beats * beats.transpose(0, 2, 1)
    solution = np.linalg.solve(Q + 1, np.ones(n_classes))
    return solution / solution.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("n_classes", "features", "density", "by_pair"),
    [(3, 5, 0.6, True), (5, 140, 0.05, True), (7, 140, 1, False), (70, 9, 1, False)],
)
def test_votes_and_probabilities(device, n_classes, features, density, by_pair):
    generator = np.random.default_rng(n_classes)
    X, queries = generator.normal(size=(2100, features)), generator.normal(size=(301, features))
    labels = np.sort(generator.choice([0, *range(2, n_classes)], len(X)))  # class 1 has no vector
    dual_coef = generator.normal(size=(n_classes - 1, len(X))) * (generator.random((n_classes - 1, len(X))) < density)
    pairs = list(itertools.combinations(range(n_classes), 2))
    backend, rows, load, kernel = loaded(device, X)
    K, intercepts = kernel(queries, X), generator.normal(size=len(pairs))
    weights = np.array([dual_coef[j - 1] * (labels == i) + dual_coef[i] * (labels == j) for i, j in pairs])
    by_class = Groups(np.searchsorted(labels, np.arange(n_classes + 1)), np.arange(len(X)), dual_coef)
    groups = pair_groups(by_class, features)
    assert (groups is not by_class) == by_pair

    found = pair_outputs(backend.expansion(rows, groups), load(queries), intercepts)
    outputs, truth = found.all(), generator.integers(n_classes, size=len(queries))
    np.testing.assert_allclose(outputs, K @ weights.T + intercepts, atol=5e-5)
    np.testing.assert_allclose(found.scores(), scores_of(outputs, n_classes), atol=1e-12)
    np.testing.assert_array_equal(found.own(truth), own_of(outputs, truth, n_classes))
    for steepness in (0.5, 1e4):
        sigmoids = np.column_stack([np.full(len(pairs), -steepness), generator.normal(size=len(pairs))])
        np.testing.assert_allclose(found.probabilities(sigmoids), coupled(outputs, sigmoids, n_classes), atol=1e-10)


def test_votes_are_counted_again_with_other_outputs_for_a_rows_own_pairs():
    generator, pairs = np.random.default_rng(0), np.column_stack(np.triu_indices(5, 1))
    before, truth = generator.normal(size=(200, 10)), generator.integers(5, size=200)
    after = np.where((pairs == truth[:, None, None]).any(axis=2), generator.normal(size=before.shape), before)
    votes = with_other_own_pairs(scores_of(before, 5), truth, own_of(before, truth, 5), own_of(after, truth, 5))
    np.testing.assert_array_equal(votes, np.rint(scores_of(after, 5)))
