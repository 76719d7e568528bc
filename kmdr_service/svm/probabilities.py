"""Fitting a model's sigmoids to the scores of rows that the scoring model did not see."""

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.svm.calibration import fit_sigmoid
from kmdr_service.svm.fitting import Fit, Job
from kmdr_service.svm.model import class_pairs
from kmdr_service.svm.out_of_bag import unseen_outputs
from kmdr_service.svm.params import Params
from kmdr_service.svm.problems import class_weights
from kmdr_service.svm.validation import cross_validate

FOLDS = 5
MIN_CLASS_ROWS = 2  # one to learn from and one to be scored


def fit_sigmoids(job: Job, params: Params, fit: Fit, deadline: float) -> tuple[Floats, bool]:
    """From out-of-bag scores where every class has them, else by cross-validation; and whether its fits converged."""
    classes, sizes = np.asarray(job.dataset.classes), job.census.population.sizes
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
