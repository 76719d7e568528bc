"""How well predictions match known answers."""

from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.errors import InvalidInput
from kmdr_service.model.model import Task

LOWER_IS_BETTER = frozenset({"rmse", "mae"})
MAX_ROC_POINTS = 200
MAX_RESIDUAL_POINTS = 1_000
MAX_LABELS_SHOWN = 10


def evaluate(
    task: Task, classes: Array | None, y_true: Array | None, labels: Array, scores: Array, weights: Array | None = None
) -> dict[str, Any]:
    """Every measure of the task, as JSON. One that these rows leave undefined is None.

    With two classes, precision, recall, F1 and AUC are those of `classes[1]`; with more, means over the classes.
    The confusion matrix counts rows, true class by predicted class; everything else is weighted.
    """
    weights = _usable_weights(weights, len(labels))
    if task == "one_class":
        return {"rows": len(labels), "flagged": float(np.average(labels < 0, weights=weights))}
    if y_true is None:
        raise InvalidInput("these rows have no labels to compare the predictions with")
    if classes is None:
        residuals = _residuals(y_true, labels)
        shown = _spread(len(labels), MAX_RESIDUAL_POINTS)
        points = {"predicted": labels[shown].tolist(), "residual": residuals[shown].tolist()}
        return {"rows": len(labels), **_regression_errors(labels, residuals, weights), "residuals": points}
    return _evaluate_classes(classes, y_true, labels, scores, weights)


def score(
    scoring: str, classes: Array | None, y_true: Array, labels: Array, scores: Array, weights: Array | None = None
) -> float:
    """The one measure that `scoring` names, as `evaluate` defines it."""
    weights = _usable_weights(weights, len(labels))
    if classes is None:
        measures = _regression_errors(labels, _residuals(y_true, labels), weights)
    elif scoring == "auc":
        auc = _auc(_class_indices(classes, y_true), scores, weights)
        if auc is None:
            raise InvalidInput("auc is undefined on rows of a single class; use fewer folds or another scoring")
        return auc
    else:
        measures = _Tally(
            len(classes), _class_indices(classes, y_true), np.searchsorted(classes, labels), weights
        ).summary()
    if scoring not in measures:
        raise InvalidInput(f"scoring: {scoring} does not apply to {'regression' if classes is None else 'classes'}")
    return measures[scoring]


class _Tally:
    """Weight of the true, the predicted and the rightly predicted rows of each class."""

    def __init__(self, n_classes: int, truth: Array, predicted: Array, weights: Floats) -> None:
        # A label that the model never saw has the index n_classes: always wrong, and in no class's recall.
        self.actual = np.bincount(truth, weights, n_classes + 1)[:n_classes]
        self.claimed = np.bincount(predicted, weights, n_classes)
        self.right = np.bincount(predicted, weights * (truth == predicted), n_classes)
        self.precision = _share(self.right, self.claimed)
        self.recall = _share(self.right, self.actual)
        self.f1 = _share(2 * self.right, self.actual + self.claimed)

    def summary(self) -> dict[str, float]:
        present = self.actual > 0
        averaged = np.array([False, True]) if len(present) == 2 else present | (self.claimed > 0)
        return {
            "accuracy": float(self.right.sum() / self.claimed.sum()),
            "balanced_accuracy": float(self.recall.sum() / max(present.sum(), 1)),
            "precision": float(self.precision[averaged].mean()),
            "recall": float(self.recall[averaged].mean()),
            "f1": float(self.f1[averaged].mean()),
        }


def _evaluate_classes(classes: Array, y_true: Array, labels: Array, scores: Array, weights: Floats) -> dict[str, Any]:
    n_classes = len(classes)
    truth, predicted = _class_indices(classes, y_true), np.searchsorted(classes, labels)
    tally = _Tally(n_classes, truth, predicted, weights)
    known = truth < n_classes
    confusion = np.bincount(truth[known] * n_classes + predicted[known], minlength=n_classes**2).reshape(n_classes, -1)
    names = _as_json(classes)
    result: dict[str, Any] = {
        "rows": len(labels),
        **tally.summary(),
        "auc": _auc(truth, scores, weights),
        "classes": names,
        "per_class": [
            {
                "label": name,
                "rows": int(confusion[index].sum()),
                "precision": float(tally.precision[index]),
                "recall": float(tally.recall[index]) if tally.actual[index] else None,
                "f1": float(tally.f1[index]),
            }
            for index, name in enumerate(names)
        ],
        "confusion_matrix": confusion.tolist(),
    }
    if n_classes == 2 and (curve := _roc(truth == 1, scores, weights)):
        fpr, tpr = curve
        # Even steps along the curve, so that a steep start keeps its shape.
        shown = np.unique(np.searchsorted(fpr + tpr, np.linspace(0, 2, MAX_ROC_POINTS)))
        result["roc"] = {"fpr": fpr[shown].tolist(), "tpr": tpr[shown].tolist()}
    if not known.all():
        strangers = np.unique(y_true[~known])[:MAX_LABELS_SHOWN]
        result["unknown_labels"] = {"rows": int((~known).sum()), "examples": _as_json(strangers)}
    return result


def _class_indices(classes: Array, labels: Array) -> Array:
    """Each label's place in `classes`, or `len(classes)`. A number matches its spellings, so 1 is "1.0"."""
    if labels.dtype == classes.dtype or labels.dtype.kind == classes.dtype.kind == "U":
        places = np.searchsorted(classes, labels).clip(max=len(classes) - 1)
        return np.where(classes[places] == labels, places, len(classes))
    place_of = {_by_value(label): place for place, label in enumerate(classes.tolist())}
    place_of |= {label: place for place, label in enumerate(classes.tolist())}
    distinct, rows = np.unique(labels, return_inverse=True)
    found = [place_of.get(label, place_of.get(_by_value(label), len(classes))) for label in distinct.tolist()]
    return np.array(found)[rows]


def _by_value(label: object) -> object:
    if isinstance(label, str):
        for number in (int, float):
            try:
                return number(label)
            except ValueError:
                continue
    return label


def _roc(is_positive: Array, scores: Array, weights: Floats) -> tuple[Floats, Floats] | None:
    order = np.argsort(-scores)
    last_of_ties = np.append(np.diff(scores[order]) != 0, True)
    false = np.append(0, np.cumsum((weights * ~is_positive)[order])[last_of_ties])
    true = np.append(0, np.cumsum((weights * is_positive)[order])[last_of_ties])
    return (false / false[-1], true / true[-1]) if false[-1] and true[-1] else None


def _auc(truth: Array, scores: Array, weights: Floats) -> float | None:
    """With more than two classes, the mean of each class against the rest."""
    by_class = [(1, scores)] if scores.ndim == 1 else enumerate(scores.T)
    curves = filter(None, (_roc(truth == index, column, weights) for index, column in by_class))
    areas = [np.trapezoid(tpr, fpr) for fpr, tpr in curves]
    return float(np.mean(areas)) if areas else None


def _residuals(y_true: Array, predicted: Array) -> Floats:
    try:
        residuals: Floats = y_true.astype(np.float64) - predicted
    except (TypeError, ValueError):
        raise InvalidInput("a regression model is evaluated on numeric targets, and these labels are text") from None
    return residuals


def _regression_errors(predicted: Array, residuals: Floats, weights: Floats) -> dict[str, float]:
    target = predicted + residuals
    error = _root_mean_square(residuals, weights)
    spread = _root_mean_square(target - np.average(target, weights=weights), weights)
    # A constant target has no variance to explain, only rounding: scikit-learn scores it 1 or 0.
    varies = spread > 1e-15 * max(np.abs(target).max(), error)
    r2 = 1 - (error / spread) ** 2 if varies else float(error == 0)
    return {"rmse": error, "mae": float(np.average(np.abs(residuals), weights=weights)), "r2": r2}


def _root_mean_square(values: Floats, weights: Floats) -> float:
    largest = float(np.abs(values).max()) or 1.0  # dividing first keeps the squares finite
    return largest * float(np.sqrt(np.average((values / largest) ** 2, weights=weights)))


def _usable_weights(weights: Array | None, n_rows: int) -> Floats:
    usable = np.ones(n_rows) if weights is None else np.asarray(weights, dtype=np.float64)
    if not usable.any():
        raise InvalidInput("there is no row of positive weight to score")
    return usable


def _share(part: Array, whole: Array) -> Floats:
    shares: Floats = part / np.where(whole > 0, whole, 1)
    return shares


def _spread(n_rows: int, most: int) -> Array:
    return np.linspace(0, n_rows - 1, min(n_rows, most)).round().astype(np.int64)


def _as_json(labels: Array) -> list[Any]:
    return [label if isinstance(label, int | float | str) else str(label) for label in labels.tolist()]
