"""Fitting a model's sigmoids to the scores of rows that the scoring model did not see."""

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.model.one_vs_one import class_pairs
from kmdr_service.model.probabilities import sigmoid
from kmdr_service.training.fitting import Fit, Job
from kmdr_service.training.mean_rule.out_of_bag import unseen_outputs
from kmdr_service.training.model_selection.cross_validation import cross_validate
from kmdr_service.training.params import Params
from kmdr_service.training.problems import class_weights

FOLDS = 5
MAX_NEWTON_STEPS = 100
MIN_CLASS_ROWS = 2  # one to learn from and one to be scored


def fit_sigmoids(job: Job, params: Params, fit: Fit, deadline: float) -> tuple[Floats, bool]:
    """From out-of-bag scores where every class has them, else by cross-validation; and whether its fits converged."""
    classes, sizes = np.asarray(job.dataset.classes), job.statistics.subset.sizes
    by_class = class_weights(params, classes, sizes)
    if fit.probe:
        probe = fit.probe
        outputs = unseen_outputs(probe, fit.problems, fit.parts)
        if np.isfinite(outputs).all(axis=1).mean() > 0.9 and _scores_every_class(outputs, probe.strata):
            row_weights = 1.0 if probe.rows.weights is None else probe.rows.weights
            return _sigmoids(outputs, probe.strata, by_class[probe.strata] * probe.shares * row_weights), True
    verdicts = cross_validate(job, [params], min(FOLDS, int(sizes.sum())), None, deadline, "calibrate")
    rows = job.dataset.take(np.concatenate([verdict.trial.rows for verdict in verdicts]))
    strata = np.searchsorted(classes, np.asarray(rows.y))
    weights = by_class[strata] * (1.0 if rows.weights is None else rows.weights)
    outputs = np.concatenate([verdict.result for verdict in verdicts])
    return _sigmoids(outputs, strata, weights), all(verdict.converged for verdict in verdicts)


def _scores_every_class(outputs: Floats, strata: Array) -> bool:
    return bool(np.bincount(strata, np.isfinite(outputs).all(axis=1)).min() >= MIN_CLASS_ROWS)


def _sigmoids(outputs: Floats, strata: Array, weights: Floats) -> Floats:
    n_classes = int(strata.max()) + 1
    sigmoids = []
    for f, first, second in zip(outputs.T, *class_pairs(n_classes), strict=True):
        used = ((strata == first) | (strata == second)) & np.isfinite(f)
        positive = second if n_classes == 2 else first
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
