import numpy as np
import pytest

from kmdr_service.model.one_vs_one import class_pairs
from kmdr_service.model.probabilities import class_probabilities
from kmdr_service.training.sigmoids import fit_sigmoid


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_the_sigmoid_that_made_the_labels_is_found(unit):
    rng = np.random.default_rng(0)
    f = rng.normal(size=50_000)
    is_positive = rng.uniform(size=len(f)) < 1 / (1 + np.exp(-2 * f + 0.7))
    slope, offset = fit_sigmoid(f * unit, is_positive, np.ones(len(f)))
    assert (slope * unit, offset) == pytest.approx((-2, 0.7), abs=0.05)
    _, shifted = fit_sigmoid(f * unit, is_positive, np.where(is_positive, 3.0, 1.0))
    assert shifted == pytest.approx(0.7 - np.log(3), abs=0.05)


def test_separated_outputs_reach_the_soft_targets():
    assert fit_sigmoid(np.array([-1.0, 1.0]), np.array([False, True])) == pytest.approx((-np.log(2), 0), abs=1e-5)


@pytest.mark.parametrize("outputs", [[1.0, -1.0], [0.3, 0.3], [0.0, 0.0]])
def test_useless_outputs_give_a_flat_sigmoid(outputs):
    assert fit_sigmoid(np.array(outputs), np.array([False, True])) == pytest.approx((0, 0))


def test_coupling_recovers_consistent_probabilities():
    truth = np.random.default_rng(0).dirichlet(np.ones(6), size=100)
    first, second = class_pairs(6)
    outputs = np.log(truth[:, first] / truth[:, second])
    found = class_probabilities(outputs, np.tile([-1.0, 0.0], (15, 1)), 6, truth.argmax(axis=1))
    np.testing.assert_allclose(found, truth, atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 3, 7])
@pytest.mark.parametrize("spread", [0, 1, 1e4])
def test_the_likeliest_class_is_always_the_predicted_one(n_classes, spread):
    rng = np.random.default_rng(0)
    n_pairs = n_classes * (n_classes - 1) // 2
    predicted = rng.integers(n_classes, size=500)
    outputs = spread * rng.normal(size=(500, n_pairs))
    found = class_probabilities(outputs, np.tile([-1.0, 0.0], (n_pairs, 1)), n_classes, predicted)
    np.testing.assert_array_equal(found.argmax(axis=1), predicted)
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert found.min() >= 0
