"""Gradients by kernel sums, against finite differences of the oracle."""

import numpy as np
import pytest

from kmdr_service.backends import get_backend
from kmdr_service.backends.kernels import InputTransform, Kernel
from kmdr_service.backends.protocol import Groups
from kmdr_service.solver import gradient
from tests.support import oracle

STEP = 1e-5


@pytest.fixture(params=[("rbf", 3), ("exponential", 3), ("exponential", 140)])
def expansion(request, device, monkeypatch):
    """The arguments of a gradient, and the oracle's f(rows, weights) with a line for each group."""
    (name, features), generator = request.param, np.random.default_rng(1)
    monkeypatch.setattr(gradient, "_COEFFICIENT_BYTES", 50_000)  # so that features are taken a few at a time
    vectors, weights = generator.normal(size=(90, features)) + 50, generator.uniform(0.5, 1.5, features)
    X, kernel = np.vstack([vectors[:3], generator.normal(size=(30, features)) + 50]), Kernel(name, 1 / features)
    groups = Groups(np.array([0, 20, 70]), generator.permutation(90)[:70], generator.normal(size=(1, 70)))

    def f(rows, factors=weights):
        K = oracle.kernel_matrix(vectors[groups.indices] * factors, rows * factors, name, kernel.gamma)
        return np.add.reduceat(groups.coefficients.T * K, groups.starts[:-1])

    transform = InputTransform(kernel, np.full(features, 50.0), weights * kernel.input_factor)
    return (get_backend(device), transform, vectors, groups, X), f, weights


def test_the_gradient_by_the_row_also_at_a_support_vector(expansion):
    arguments, f, _ = expansion
    X = arguments[-1]
    expected = np.stack([(f(X + step) - f(X - step)) / (2 * STEP) for step in STEP * np.eye(X.shape[1])], axis=1)
    np.testing.assert_allclose(gradient.gradients(*arguments), expected, atol=1e-4 * abs(expected).max())


def test_the_gradient_by_the_feature_weights(expansion):
    arguments, f, weights = expansion
    X, mix = arguments[-1], np.random.default_rng(2).normal(size=(2, 33))
    stretches = np.exp(STEP * np.eye(X.shape[1]))
    expected = np.array([(mix * (f(X, weights * it) - f(X, weights / it))).sum() / (2 * STEP) for it in stretches])
    np.testing.assert_allclose(gradient.stretch_gradients(*arguments, mix), expected, atol=1e-3 * abs(expected).max())
