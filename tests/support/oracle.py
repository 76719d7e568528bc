"""Slow float64 formulas that share no code with the backends."""

import numpy as np


def kernel_matrix(A, B, kernel, gamma=1.0, degree=3, coef0=0.0):
    A, B = np.asarray(A, np.float64), np.asarray(B, np.float64)
    if kernel == "rbf":
        return np.array([np.exp(-gamma * ((row - B) ** 2).sum(axis=1)) for row in A])
    if kernel == "exponential":
        return np.array([np.exp(-gamma * np.sqrt(((row - B) ** 2).sum(axis=1))) for row in A])
    products = A @ B.T
    if kernel == "linear":
        return products
    return (gamma * products + coef0) ** degree if kernel == "poly" else np.tanh(gamma * products + coef0)


def violation(K, p, lo, hi, beta):
    g = p - K @ beta
    return max(g[beta < hi].max(initial=-np.inf) - g[beta > lo].min(initial=np.inf), 0.0)


def objective(K, p, beta):
    return p @ beta - beta @ K @ beta / 2


def least_gap(K, p, lo, hi, beta):
    """The duality gap at the best threshold, which is one of the gradients."""
    g = p - K @ beta
    return min(np.maximum((g - b) * (hi - beta), (g - b) * (lo - beta)).sum() for b in g)


def assert_feasible(lo, hi, beta, total=0.0):
    assert (lo <= beta).all() and (beta <= hi).all()
    assert abs(beta.sum() - total) <= 1e-6 * (hi - lo).max()


def two_class_qp(y, C, weights=1.0):
    """p, lo and hi, with the larger label positive."""
    p = np.where(y == np.unique(y)[1], 1.0, -1.0)
    return p, np.minimum(p, 0) * C * weights, np.maximum(p, 0) * C * weights


def noisy_classes(rows, features, seed=0, noise=0.3):
    """Two classes with a curved border."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(rows, features))
    return X, (X[:, 0] + X[:, -1] ** 2 - 1 + noise * generator.normal(size=rows) > 0).astype(int)
