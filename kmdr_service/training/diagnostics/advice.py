"""Warnings about a model that trained without an error, yet is probably not what the user wants."""

import math

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.model import metrics
from kmdr_service.solver.certificate import StopReason
from kmdr_service.training.diagnostics.cures import measure_for
from kmdr_service.training.diagnostics.losses import Losses
from kmdr_service.training.diagnostics.poor_model import can_be_measured, poor_model
from kmdr_service.training.diagnostics.spreads import gross_spread
from kmdr_service.training.diagnostics.unseen import Unseen, trivial_prediction
from kmdr_service.training.fit import Fit, Run
from kmdr_service.training.labels import look_like_quantities
from kmdr_service.training.report import Advice, OutOfBag

_ALMOST_NEVER = 0.1  # recall


def advise(run: Run, fit: Fit, out_of_bag: OutOfBag | None) -> list[Advice]:
    """For a model whose parameters the caller chose."""
    if wrong_task := _wrong_task(run):
        return list(filter(None, [_stopped_short(fit), wrong_task]))
    if not can_be_measured(run, fit):
        return list(filter(None, [_stopped_short(fit), _unscaled(fit), _missed_classes(run, fit, out_of_bag)]))
    return list(filter(None, [poor_model(run, fit, _missed_classes(run, fit, out_of_bag))]))


def advise_after_auto(run: Run, fit: Fit, unseen: Unseen | None) -> list[Advice]:
    notes = [_stopped_short(fit), _wrong_task(run)]
    if unseen and unseen.y is not None:
        notes.append(_near_chance(run, fit, unseen, unseen.y))
    if run.task == "classification" and not fit.params.probability and run.statistics.subset.sizes.min() == 1:
        notes.append(Advice("no_probabilities", "The model has no probabilities, since a class has only one row."))
    return list(filter(None, notes))


def _near_chance(run: Run, fit: Fit, unseen: Unseen, y: Array) -> Advice | None:
    weights = np.ones(len(y)) if unseen.weights is None else unseen.weights
    own, trivial = (
        Losses.of(predicted, y, weights, measure_for(run, fit.params))
        for predicted in (unseen.labels, np.full(len(y), trivial_prediction(run)))
    )
    if own.clearly_beats(trivial) or not trivial.mean:
        return None
    what = "the mean" if run.task == "regression" else "the commonest class"
    figures = (
        f"{own.measure} is {own} on {len(y):,} rows that chose nothing, and always predicting {what} gives {trivial}"
    )
    if (classes := fit.model.classes) is not None and (counts := np.unique(y, return_counts=True)[1]).size > 1:
        auc = metrics.score("auc", classes, y, unseen.labels, unseen.scores, weights)
        if auc > 0.5 + 3 * math.sqrt((1 / counts + 1 / (len(y) - counts)).mean() / 12):  # Mann and Whitney's error
            cure = "threshold='f1' or class_weight='balanced'" if len(classes) == 2 else "class_weight='balanced'"
            text = f"The model ranks rows better than chance (AUC {auc:.3f}), but its {figures}. "
            text += f"To find more of a rare class, set {cure}."
            return Advice("missed_class", text) if own.measure == "accuracy" else None
    lead, error = own.lead_over(trivial)
    degree = "hardly" if lead > 2.5 * error else "no"
    return Advice(
        "poor_model",
        f"The model is {degree} better than chance: its {figures}. "
        "The columns may say little about the label, or the rows be too few to show it.",
    )


def _wrong_task(run: Run) -> Advice | None:
    if run.task != "classification" or not look_like_quantities(run.dataset):
        return None
    sizes = run.statistics.subset.sizes
    return Advice(
        "looks_like_regression",
        f"The labels are {len(sizes):,} different numbers in {sizes.sum():,} rows, and each was taken for a class. "
        "If they are quantities, train a regression: task 'regression', or KMDRRegressor.",
    )


def _stopped_short(fit: Fit) -> Advice | None:
    stop = fit.certificate.stop
    if stop.converged:
        return None
    remedy = "raise max_time" if stop is StopReason.TIME else "lower C or raise tol"
    scale = "" if fit.params.scaling or stop is StopReason.TIME else "set scaling to 'standard' or 'minmax', or "
    return Advice("not_converged", f"Training has not converged: {stop.value}. To go further, {scale}{remedy}.")


def _unscaled(fit: Fit) -> Advice | None:
    """From the features' spreads alone, where no score can be measured."""
    if not (cause := gross_spread(fit)):
        return None
    cure = "'numeric'" if fit.model.columns.levels or fit.model.columns.categories else "'standard' or 'minmax'"
    return Advice("needs_scaling", f"The features probably need scaling: {cause}. Set scaling to {cure}.")


def _missed_classes(run: Run, fit: Fit, unseen: OutOfBag | None) -> Advice | None:
    model, params, subset = fit.model, fit.params, run.statistics.subset
    if model.classes is None or params.threshold is not None:
        return None
    recall = unseen["recall"] if unseen else [None] * len(model.classes)
    # A row that is predicted wrongly is a support vector, so only a class made up of them can have a low recall.
    if any(
        r is None and share > 1 - _ALMOST_NEVER
        for r, share in zip(recall, model.class_sizes / subset.sizes, strict=True)
    ):
        rows = run.validation_rows(params, 400)
        seen = rows.recall(rows.losses(run.predictor(model).predict(rows.rows.X, pairs=True).outputs))
        recall = [trained if known is None else known for known, trained in zip(recall, seen, strict=True)]
    missed = [
        f"{label!r} (recall {value:.1%})"
        for label, value in zip(model.classes.tolist(), recall, strict=True)
        if value is not None and value < _ALMOST_NEVER
    ]
    if not missed:
        return None
    remedies = ["class_weight='balanced'"] * (params.class_weight is None) + ["refine"] * (fit.method != "exact")
    subject = (
        f"Class {missed[0]} is" if len(missed) == 1 else f"{len(missed)} classes, first {', '.join(missed[:5])}, are"
    )
    cures = ", ".join([*remedies, "a larger C"])
    return Advice("missed_class", f"{subject} almost never predicted. Try {cures} or another gamma.")
