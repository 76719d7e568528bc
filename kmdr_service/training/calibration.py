"""Platt scaling: fitting a model's sigmoids to the scores of rows that the scoring model did not see."""

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.model.one_vs_one import class_pairs, later_class_sign
from kmdr_service.model.probabilities import sigmoid
from kmdr_service.training.fit import Fit, Run
from kmdr_service.training.model_selection.cross_validation import cross_validate
from kmdr_service.training.problems import class_weights

FOLDS = 5
MAX_NEWTON_STEPS = 100
MIN_CLASS_ROWS = 2  # one to learn from and one to be scored


def fit_sigmoids(run: Run, fit: Fit, deadline: float) -> tuple[Floats, bool]:
    """`Model.sigmoids` (outputs, 2), and whether the fits behind them converged.

    They come from out-of-bag scores where every class has them, and else from cross-validation.
    """
    classes, sizes = np.asarray(run.dataset.classes), run.statistics.subset.sizes
    by_class = class_weights(fit.params, classes, sizes)
    if fit.out_of_bag:
        unseen, outputs = fit.out_of_bag.rows, fit.out_of_bag.outputs()
        if np.isfinite(outputs).all(axis=1).mean() > 0.9 and _scores_every_class(outputs, unseen.strata):
            row_weights = 1.0 if unseen.rows.weights is None else unseen.rows.weights
            return _sigmoids(outputs, unseen.strata, by_class[unseen.strata] * unseen.weights * row_weights), True
    folds = cross_validate(run, [fit.params], min(FOLDS, int(sizes.sum())), None, deadline, "calibrate")
    rows = run.dataset.take(np.concatenate([fold.trial.rows for fold in folds]))
    strata = np.searchsorted(classes, np.asarray(rows.y))
    weights = by_class[strata] * (1.0 if rows.weights is None else rows.weights)
    outputs = np.concatenate([fold.result for fold in folds])
    return _sigmoids(outputs, strata, weights), all(fold.converged for fold in folds)


def _scores_every_class(outputs: Floats, strata: Array) -> bool:
    return bool(np.bincount(strata, np.isfinite(outputs).all(axis=1)).min() >= MIN_CLASS_ROWS)


def _sigmoids(outputs: Floats, strata: Array, weights: Floats) -> Floats:
    n_classes = int(strata.max()) + 1
    sigmoids = []
    for f, first, second in zip(outputs.T, *class_pairs(n_classes), strict=True):
        used = ((strata == first) | (strata == second)) & np.isfinite(f)
        positive = second if later_class_sign(outputs.shape[1]) > 0 else first
        sigmoids.append(fit_sigmoid(f[used], strata[used] == positive, weights[used] / weights[used].mean()))
    return np.array(sigmoids)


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


def _maximise_likelihood(f: Floats, targets: Floats, shares: Floats, prior: float) -> Floats:
    """Newton's method, halving any step that does not lower the cross-entropy."""
    design = np.column_stack([f, np.ones(len(f))])

    def cross_entropy(point: Floats) -> float:
        exponent = design @ point
        return float(shares @ (np.logaddexp(0, exponent) - (1 - targets) * exponent))

    point = np.array([0.0, prior])
    loss = cross_entropy(point)
    for _ in range(MAX_NEWTON_STEPS):
        fitted = sigmoid(design @ point)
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
