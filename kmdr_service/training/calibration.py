"""A classifier's probabilities and threshold, from the scores of rows that the scoring model did not see."""

import dataclasses
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.model.model import Model
from kmdr_service.model.probabilities import class_probabilities
from kmdr_service.training.fit import Fit, Run
from kmdr_service.training.model_selection.cross_validation import cross_validate
from kmdr_service.training.sigmoids import fit_sigmoids

FOLDS = 5
MIN_CLASS_ROWS = 2  # one to learn from and one to be scored
# A sigmoid has two numbers to fit, and gains next to nothing from more rows than these.
_ENOUGH_ROWS, _ENOUGH_CLASS_ROWS = 20_000, 200
_LEAST_CLASS_ROWS = 50  # unless a class has fewer


class _Unseen(NamedTuple):
    outputs: Floats  # as in `PairOutputs.own`; NaN where a row has none
    strata: Array
    weights: Floats  # without class weights, which would inflate the probability of the classes that they favour
    converged: bool = True


def calibrate(run: Run, fit: Fit, deadline: float) -> tuple[Model, bool]:
    """The fit's model with probabilities, and whether the fits behind them converged."""
    params, unseen = fit.params, _held_out(fit) or _out_of_bag(run, fit) or _out_of_fold(run, fit, deadline)
    sigmoids, threshold = fit_sigmoids(unseen.outputs, unseen.strata, unseen.weights), params.threshold
    if isinstance(threshold, str):
        known, positive = np.isfinite(unseen.outputs[:, 0]), fit.model.positive
        chances = class_probabilities(unseen.outputs[known], sigmoids, 2)[:, positive]
        threshold = best_threshold(threshold, chances, unseen.strata[known] == positive, unseen.weights[known])
    is_biased = params.class_weight is not None or threshold is not None
    model = dataclasses.replace(fit.model, sigmoids=sigmoids, threshold=threshold, predicts_likeliest=not is_biased)
    return model, unseen.converged


def _held_out(fit: Fit) -> _Unseen | None:
    if not (refitted := fit.refitted) or not refitted.held_out or refitted.own_outputs is None:
        return None
    return _Unseen(refitted.own_outputs, refitted.held_out.strata, refitted.held_out.weights)


def _out_of_bag(run: Run, fit: Fit) -> _Unseen | None:
    """Only if every class has such scores. They know nothing of groups or time."""
    if not fit.out_of_bag or not run.splitter(fit.params).is_random:
        return None
    unseen, outputs = fit.out_of_bag.rows, fit.out_of_bag.own_outputs()
    known = np.isfinite(outputs).all(axis=1)
    if known.mean() <= 0.9 or np.bincount(unseen.strata, known).min() < MIN_CLASS_ROWS:
        return None
    if (
        np.bincount(unseen.strata, minlength=unseen.n_strata) < np.minimum(unseen.subset.sizes, _LEAST_CLASS_ROWS)
    ).any():
        return None
    return _Unseen(
        outputs, unseen.strata, unseen.weights * (1.0 if unseen.rows.weights is None else unseen.rows.weights)
    )


def _out_of_fold(run: Run, fit: Fit, deadline: float) -> _Unseen:
    sizes, splitter = run.statistics.subset.sizes, run.splitter(fit.params)
    splits = splitter.folds(min(FOLDS, int(sizes.sum())))
    # Only random folds each hold their share of every class.
    enough = max(_ENOUGH_ROWS, _ENOUGH_CLASS_ROWS * sizes.sum() / sizes.min()) if splitter.is_random else np.inf
    held = np.cumsum([len(split.rows) for split in splits])
    splits = splits[: np.searchsorted(held, fit.params.calibration_rows or enough) + 1]
    folds = cross_validate(run, [fit.params], splits, None, deadline, "calibrate")
    rows = run.dataset.take(np.concatenate([fold.trial.rows for fold in folds]))
    return _Unseen(
        np.concatenate([fold.result for fold in folds]),
        np.searchsorted(np.asarray(run.dataset.classes), np.asarray(rows.y)),
        np.ones(len(rows)) if rows.weights is None else rows.weights,
        len(folds) == len(splits) and all(fold.converged for fold in folds),
    )


def best_threshold(scoring: str, chances: Floats, is_positive: Array, weights: Floats) -> float:
    """The probability, halfway between two rows', from which predicting the positive class scores best."""
    levels, places = np.unique(chances, return_inverse=True)
    # Under each level, and last under none: the weight of the positive and the negative rows that are rejected.
    missed, rejected = (
        np.concatenate([[0], np.cumsum(np.bincount(places, weights * side))]) for side in (is_positive, ~is_positive)
    )
    found, false = missed[-1] - missed, rejected[-1] - rejected

    def share(part: Floats, rest: Floats) -> Floats:
        return part / np.maximum(part + rest, 1e-300)

    scores = {
        "accuracy": found + rejected,
        "balanced_accuracy": share(found, missed) + share(rejected, false),
        "f1": share(2 * found, missed + false),
        "f1_macro": share(2 * found, missed + false) + share(2 * rejected, missed + false),
    }
    edges = np.concatenate([[0], levels, [1]])
    return float((edges[:-1] + edges[1:])[scores[scoring].argmax()] / 2)
