"""The duality gap of any solver's model, recomputed in float64 from its multipliers. It uses none of our code."""

import itertools

import numpy as np

from benchmarks.problems import Problem


def relative_gap(problem: Problem, model, on_gpu: bool) -> tuple[float, float]:
    """The worst gap relative to the primal objective, and the sum of the dual objectives, over the model's outputs."""
    C, gamma = problem.params["C"], problem.params["gamma"]
    gaps, duals = [], []
    for rows, support, beta_at_support, target in _outputs(problem, model):
        f = _kernel_sums(problem.X[rows], problem.X[support], beta_at_support, gamma, on_gpu)
        beta = np.zeros(len(rows))
        beta[np.searchsorted(rows, support)] = beta_at_support
        if problem.is_regression:
            epsilon = problem.params["epsilon"]
            dual = target @ beta - epsilon * abs(beta).sum() - beta @ f / 2
            b = np.median(np.concatenate([target - f - epsilon, target - f + epsilon]))
            loss = np.maximum(abs(target - f - b) - epsilon, 0)
        else:
            dual = target @ beta - beta @ f / 2
            b = np.sort(target - f)[(target > 0).sum()]  # the threshold of least hinge loss
            loss = np.maximum(1 - target * (f + b), 0)
        gaps.append(1 - dual / (beta @ f / 2 + C * loss.sum()))
        duals.append(dual)
    return max(gaps), sum(duals)


def _outputs(problem: Problem, model):
    """For each output: its rows, its support vectors with their multipliers, and its targets."""
    support, coefficients = (
        np.asarray(part, kind) for part, kind in ((model.support_, int), (model.dual_coef_, float))
    )
    y = problem.y
    if problem.is_regression:
        yield np.arange(len(y)), support, coefficients[0], y
        return
    classes = np.unique(y)
    for i, j in itertools.combinations(range(len(classes)), 2):
        rows, first, second = (
            np.flatnonzero(np.isin(y, classes[[i, j]])),
            y[support] == classes[i],
            y[support] == classes[j],
        )
        beta = np.concatenate([-abs(coefficients[j - 1, first]), abs(coefficients[i, second])])
        yield rows, np.concatenate([support[first], support[second]]), beta, np.where(y[rows] == classes[j], 1.0, -1.0)


def _kernel_sums(X, Z, coefficients, gamma, on_gpu):
    xp = __import__("cupy") if on_gpu else np
    X, Z, coefficients = xp.asarray(X), xp.asarray(Z), xp.asarray(coefficients)
    # -gamma |x - z|² as one product of longer rows
    left = xp.column_stack([X, (X**2).sum(axis=1), xp.ones(len(X))])
    right = gamma * xp.column_stack([2 * Z, -xp.ones(len(Z)), -(Z**2).sum(axis=1)])
    sums, step = xp.empty(len(X)), max(1, (1 << 28 if on_gpu else 1 << 20) // len(Z))
    for first in range(0, len(X), step):
        tile = left[first : first + step] @ right.T
        sums[first : first + step] = xp.exp(tile, out=tile) @ coefficients
    return sums.get() if on_gpu else sums
