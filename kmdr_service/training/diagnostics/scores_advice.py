"""Warnings about scores on unseen rows: that they are poor, or that those rows cannot be trusted."""

import math

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.model import metrics
from kmdr_service.training.diagnostics.advice import stopped_short, wrong_task
from kmdr_service.training.diagnostics.cures import measure_for
from kmdr_service.training.diagnostics.losses import Losses
from kmdr_service.training.diagnostics.unseen import Unseen, trivial_prediction
from kmdr_service.training.fit import Fit, Run
from kmdr_service.training.params import Params
from kmdr_service.training.report import Advice

_STANDARD_ERRORS = 2.5
_RARE = 0.25  # of the commonest class's rows
_USEFUL_AUC = 0.7
_REPEATED = 0.1  # of the rows
_SAMPLE_ROWS, _SAMPLE_VALUES = 100_000, 1 << 22
_MANY_VALUES = 30


def advise_after_auto(run: Run, given: Params, fit: Fit, unseen: Unseen | None) -> list[Advice]:
    notes = [stopped_short(fit), wrong_task(run)]
    if unseen is None:
        notes.append(Advice("unsure_scores", "The model has no scores, since no rows could be set aside for them."))
    elif unseen.y is not None:
        notes.append(_near_chance(run, given, fit, unseen, unseen.y) or _repeated_rows(run, given))
    if run.task == "classification" and not fit.params.probability and not given.is_set("probability"):
        cause = "a class has only one row" if run.statistics.subset.sizes.min() == 1 else "the rows make no folds"
        notes.append(Advice("no_probabilities", f"The model has no probabilities, since {cause}."))
    return list(filter(None, notes))


def uneven_split(scored: int, wanted: float) -> list[Advice]:
    """Groups or an order can leave far fewer or more rows to score than were asked for."""
    text = (
        f"The scores are of {scored:,} rows, not {wanted:,.0f}: groups stay whole, and every class must be trained on."
    )
    return [] if wanted / 2 <= scored <= 2 * wanted else [Advice("unsure_scores", text)]


def _near_chance(run: Run, given: Params, fit: Fit, unseen: Unseen, y: Array) -> Advice | None:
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
    auc, sizes = _auc_above_chance(fit, unseen, y), run.statistics.subset.sizes
    if own.mean <= trivial.mean / 2 or (auc and not own.hardly_beats(trivial)):
        return None if auc else Advice("unsure_scores", f"There are too few rows to rule out chance: {figures}.")
    is_plain = own.measure == "accuracy"
    if auc and (auc >= _USEFUL_AUC or (is_plain and sizes.min() < _RARE * sizes.max())):
        text = f"The model ranks rows better than chance (AUC {auc:.3f}), but its {figures}."
        if not is_plain:
            return Advice("missed_class", f"{text} Try another `threshold` or `class_weight`.")
        cure = "threshold='f1' or class_weight='balanced'" if len(sizes) == 2 else "class_weight='balanced'"
        return Advice("missed_class", f"{text} To find more of a rare class, set {cure}.")
    degree = "hardly" if auc or own.is_ahead_of(trivial, _STANDARD_ERRORS) else "no"
    return Advice("poor_model", f"The model is {degree} better than chance: its {figures}. {_likely_cause(run, given)}")


def _auc_above_chance(fit: Fit, unseen: Unseen, y: Array) -> float | None:
    counts = np.unique(y, return_counts=True)[1]
    if fit.model.classes is None or len(counts) < 2:
        return None
    auc = metrics.score("auc", fit.model.classes, y, unseen.labels, unseen.scores, unseen.weights)
    error = math.sqrt((1 / counts + 1 / (len(y) - counts)).mean() / 12)  # Mann and Whitney's
    return auc if auc > 0.5 + _STANDARD_ERRORS * error else None


def _likely_cause(run: Run, given: Params) -> str:
    kept = [name for name in ("C", "gamma", "kernel", "epsilon", "feature_weights", "max_time") if given.is_set(name)]
    if not kept:
        return "The columns may say little about the label, or the rows be too few to show it."
    units = "; C and epsilon are in standard deviations of the target" * (run.task == "regression")
    return f"Try without setting {', '.join(kept)}{units}."


def _repeated_rows(run: Run, given: Params) -> Advice | None:
    """Rows repeat by themselves only where every column has few values."""
    if not run.splitter(given).is_random:
        return None
    X = run.statistics.sample(min(_SAMPLE_ROWS, _SAMPLE_VALUES // run.dataset.row_values + 1))
    if isinstance(X, SparseRows):  # one number stands for a row
        X = np.bincount(X.entry_rows, np.nan_to_num(X.values) * np.sin(X.columns + 1.0), len(X))[:, None]
    X = np.nan_to_num(X)
    distinct = X[np.unique((X * np.random.default_rng(0).random(X.shape[1])).sum(axis=1), return_index=True)[1]]
    share = 1 - len(distinct) / len(X)
    if share < _REPEATED or (np.diff(np.sort(distinct, axis=0), axis=0) != 0).sum(axis=0).max() < max(
        _MANY_VALUES, len(distinct) / 2
    ):
        return None
    return Advice(
        "unsure_scores",
        f"{share:.0%} of the rows are copies of others, so the scores may be of memory. Remove the copies, weight the "
        "rows instead, or give each row's copies one `group`.",
    )
