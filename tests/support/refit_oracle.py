"""The objective of `max_vectors` from a stored float64 kernel matrix, and its minimum. It shares no code."""

import itertools

import numpy as np
from scipy.optimize import minimize

from tests.support import oracle


def _rounded(shortfall, width):
    """The loss and its slope."""
    depth = np.maximum(shortfall + width / 2, 0)
    return np.where(depth < width, depth**2 / (2 * width), shortfall), np.minimum(depth / width, 1)


def _problems(model, y):
    """For each output: which rows, their targets, which vectors, their coefficients, and the intercept."""
    if not hasattr(model, "classes_"):
        yield np.ones(len(y), bool), y, np.arange(len(model.support_)), model.dual_coef_[0], model._model.intercept[0]
        return
    owner, classes = np.repeat(np.arange(len(model.classes_)), model.n_support_), model.classes_
    for (i, j), intercept in zip(itertools.combinations(range(len(classes)), 2), model._model.intercept, strict=True):
        rows, vectors = np.isin(y, classes[[i, j]]), np.flatnonzero((owner == i) | (owner == j))
        targets = np.where(y[rows] == classes[j if len(classes) == 2 else i], 1.0, -1.0)
        yield rows, targets, vectors, model.dual_coef_[np.where(owner[vectors] == i, j - 1, i), vectors], intercept


def objective_and_minimum(model, X, y, costs=1.0):
    """For an estimator that was fitted without scaling. `costs` are the rows' weights times their classes'."""
    params, report, Z = model.report_["params"], model.report_["refit"], X[model.support_]
    kernel = (params["kernel"], params["gamma"], params["degree"], params["coef0"])
    K, costs = oracle.kernel_matrix(X, Z, *kernel), np.broadcast_to(params["C"] * costs, len(y))
    R = oracle.kernel_matrix(Z, Z, *kernel) + report["ridge"] * np.eye(len(Z))
    value = least = 0.0
    for rows, targets, vectors, w, b in _problems(model, y):
        A, Q = (
            np.column_stack([K[np.ix_(rows, vectors)], np.ones(rows.sum())]),
            np.pad(R[np.ix_(vectors, vectors)], (0, 1)),
        )
        whiten = np.linalg.inv(np.linalg.cholesky(Q + A.T * costs[rows] @ A / report["width"])).T

        def at(change, A=A, Q=Q, start=np.append(w, b), whiten=whiten, targets=targets, cost=costs[rows]):  # noqa: B008
            point = start + whiten @ change
            f = A @ point
            if hasattr(model, "classes_"):
                loss, slope = _rounded(1 - targets * f, report["width"])
                slope = -targets * slope
            else:
                under, over = (_rounded(side * (targets - f) - params["epsilon"], report["width"]) for side in (1, -1))
                loss, slope = under[0] + over[0], over[1] - under[1]
            return point @ Q @ point / 2 + cost @ loss, whiten.T @ (Q @ point + A.T @ (cost * slope))

        value += at(np.zeros(len(Q)))[0]
        least += minimize(at, np.zeros(len(Q)), jac=True, method="L-BFGS-B", options={"ftol": 1e-11, "gtol": 0}).fun
    return value, least
