"""How well predictions match known answers."""

import importlib
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.errors import InvalidInput
from kmdr_service.model.model import Task

LOWER_IS_BETTER = frozenset({"rmse", "mae", "log_loss"})
MAX_CURVE_POINTS = 200
MAX_RESIDUAL_POINTS = 1_000
MAX_LABELS_SHOWN = 10
THRESHOLDS = np.arange(1, 100) / 100
_REGRESSION_ERRORS = {"rmse": "root_mean_squared_error", "mae": "mean_absolute_error", "r2": "r2_score"}


def evaluate(
    task: Task,
    classes: Array | None,
    y_true: Array | None,
    labels: Array,
    scores: Array,
    weights: Array | None = None,
    probabilities: Array | None = None,
    positive: int = 1,
) -> dict[str, Any]:
    """Every measure of the task, as JSON. One that these rows leave undefined is None.

    `y_true`, the predicted `labels` and `weights` are (rows,); `scores` is (rows,), or (rows, classes) beyond two.
    With two classes, precision, recall, F1, average precision and the curves are those of `classes[positive]`; with
    more, they are means over the classes. The log loss needs `probabilities` (rows, classes).
    The confusion matrix counts rows, true class by predicted class; everything else is weighted, and then
    `weighted` is true.
    """
    weights = _usable_weights(weights, len(labels))
    note = {"weighted": True} if np.ptp(weights) else {}
    if task == "one_class":
        return {"rows": len(labels), "flagged": float(np.average(labels < 0, weights=weights)), **note}
    if y_true is None:
        raise InvalidInput("these rows have no labels to compare the predictions with")
    if classes is not None:
        return _evaluate_classes(classes, y_true, labels, scores, weights, probabilities, positive) | note
    errors = {name: _regression_error(name, y_true, labels, weights) for name in _REGRESSION_ERRORS}
    shown = np.linspace(0, len(labels) - 1, min(len(labels), MAX_RESIDUAL_POINTS)).round().astype(np.int64)
    residuals = y_true[shown].astype(np.float64) - labels[shown]
    points = {"predicted": labels[shown].tolist(), "residual": residuals.tolist()}
    return {"rows": len(labels), **errors, "residuals": points, **note}


def score(
    scoring: str,
    classes: Array | None,
    y_true: Array,
    labels: Array,
    scores: Array,
    weights: Array | None = None,
    probabilities: Array | None = None,
    positive: int = 1,
) -> float:
    """The one measure that `scoring` names, as `evaluate` defines it."""
    weights = _usable_weights(weights, len(labels))
    if (classes is None) != (scoring in _REGRESSION_ERRORS):
        raise InvalidInput(f"scoring: {scoring} does not apply to {'regression' if classes is None else 'classes'}")
    if classes is None:
        return _regression_error(scoring, y_true, labels, weights)
    truth = _class_indices(classes, y_true)
    if scoring == "log_loss":
        value = _log_loss(truth, probabilities, weights)
    elif scoring in ("auc", "roc_auc"):
        value = _auc(_curves("roc_curve", truth, scores, weights, positive))
    elif scoring == "average_precision":
        value = _average_precision(_curves("precision_recall_curve", truth, scores, weights, positive))
    else:
        value = _class_measures(len(classes), truth, np.searchsorted(classes, labels), weights, positive)[0][scoring]
    if value is None:
        raise InvalidInput(f"{scoring} is undefined on rows of a single class; use fewer folds or another scoring")
    return value


def _sklearn() -> Any:
    """`sklearn.metrics`, imported on first use: it takes a second, which most commands and workers need not spend."""
    return importlib.import_module("sklearn.metrics")


def _class_measures(
    n_classes: int, truth: Array, predicted: Array, weights: Floats, positive: int
) -> tuple[dict[str, float], Floats]:
    """The overall measures, and (4, classes): each class's precision, recall, F1 and weight of true rows."""
    # Scikit-learn's checks of its input would take as long as a small fit of a search.
    hits = truth == predicted
    right, support, claimed = (
        np.bincount(labels, counted, n_classes + 1)[:n_classes]
        for labels, counted in ((truth, weights * hits), (truth, weights), (predicted, weights))
    )
    precision, recall, f1 = (right / np.where(it > 0, it, 1) for it in (claimed, support, (claimed + support) / 2))
    present = np.flatnonzero(support + claimed)
    averaged = [positive] if n_classes == 2 else present
    overall = {
        "accuracy": np.average(hits, weights=weights),
        "balanced_accuracy": recall.sum() / max(np.count_nonzero(support), 1),
        "precision": precision[averaged].mean(),
        "recall": recall[averaged].mean(),
        "f1": f1[averaged].mean(),
        "f1_macro": f1[present].mean(),
    }
    return {name: float(value) for name, value in overall.items()}, np.array([precision, recall, f1, support])


def _label_measures(
    names: list[Any], truth: Array, predicted: Array, weights: Floats, positive: int, confusion: Array
) -> dict[str, Any]:
    """Those that depend on the predicted labels, and so on a threshold."""
    overall, by_class = _class_measures(len(names), truth, predicted, weights, positive)
    per_class = [
        {"label": name, "rows": sum(row), "precision": precision, "recall": recall if support else None, "f1": f1}
        for name, row, precision, recall, f1, support in zip(names, confusion.tolist(), *by_class.tolist(), strict=True)
    ]
    return overall | {"per_class": per_class, "confusion_matrix": confusion.tolist()}


def _by_threshold(truth: Array, chances: Floats, weights: Floats) -> dict[str, Any]:
    """For each of two classes, its `rows` and any `weights` whose probability is at least 0, 0.01 ... 0.99."""
    places = truth * 100 + np.searchsorted(THRESHOLDS, chances, side="right")

    def at_least(amounts: Floats | None) -> Any:
        return np.bincount(places, amounts, 200).reshape(2, 100)[:, ::-1].cumsum(axis=1)[:, ::-1].tolist()

    return {"rows": at_least(None)} | ({"weights": at_least(weights)} if np.ptp(weights) else {})


def at_threshold(scores: dict[str, Any], threshold: float) -> dict[str, Any] | None:
    """An evaluation of two classes as it would be at one of `THRESHOLDS`; None if it cannot tell."""
    if "thresholds" not in scores or threshold not in THRESHOLDS:
        return None
    sweep, positive = scores["thresholds"], scores["classes"].index(scores["positive_label"])

    def confusion(at_least: Any) -> Array:
        total, above = np.array(at_least)[:, [0, round(100 * threshold)]].T
        return np.column_stack([total - above, above] if positive else [above, total - above])

    weights, (truth, predicted) = confusion(sweep.get("weights", sweep["rows"])).ravel(), np.divmod(np.arange(4), 2)
    return scores | _label_measures(scores["classes"], truth, predicted, weights, positive, confusion(sweep["rows"]))


def _evaluate_classes(
    classes: Array,
    y_true: Array,
    labels: Array,
    scores: Array,
    weights: Floats,
    probabilities: Array | None,
    positive: int,
) -> dict[str, Any]:
    n_classes, names = len(classes), as_json(classes)
    truth, predicted = _class_indices(classes, y_true), np.searchsorted(classes, labels)
    confusion = _sklearn().confusion_matrix(truth, predicted, labels=np.arange(n_classes + 1))[:-1, :-1]
    curves, precisions = (
        _curves(kind, truth, scores, weights, positive) for kind in ("roc_curve", "precision_recall_curve")
    )
    result: dict[str, Any] = {
        "rows": len(labels),
        **_label_measures(names, truth, predicted, weights, positive, confusion),
        "auc": _auc(curves),
        "average_precision": _average_precision(precisions),
        "log_loss": _log_loss(truth, probabilities, weights),
        "classes": names,
    }
    if n_classes == 2:
        result["positive_label"] = names[positive]
    if n_classes == 2 and curves:
        [(fpr, tpr)], [(precision, recall)] = curves, precisions
        result["roc"] = _thinned(fpr=fpr, tpr=tpr)
        result["precision_recall"] = _thinned(recall=recall[::-1], precision=precision[::-1])
    if n_classes == 2 and probabilities is not None and (truth < 2).all():
        result["thresholds"] = _by_threshold(truth, probabilities[:, positive], weights)
    if len(unknown := y_true[truth == n_classes]):
        result["unknown_labels"] = {"rows": len(unknown), "examples": as_json(np.unique(unknown)[:MAX_LABELS_SHOWN])}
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


def _curves(kind: str, truth: Array, scores: Array, weights: Floats, positive: int) -> list[tuple[Floats, Floats]]:
    """Scikit-learn's curve of the positive class or, with more, of each against the rest; but no undefined ones."""
    return [
        getattr(_sklearn(), kind)(truth == index, column, sample_weight=weights, drop_intermediate=False)[:2]
        for index, column in (
            [(positive, scores if positive else -scores)] if scores.ndim == 1 else enumerate(scores.T)
        )
        if weights[truth == index].any() and weights[truth != index].any()
    ]


def _thinned(**axes: Floats) -> dict[str, list[float]]:
    """Even steps along a curve, so that a steep part keeps its shape."""
    length = np.concatenate([[0], np.cumsum(sum(abs(np.diff(values)) for values in axes.values()))])
    shown = np.unique(np.searchsorted(length, np.linspace(0, length[-1], MAX_CURVE_POINTS)))
    return {name: values[shown].tolist() for name, values in axes.items()}


def _average_precision(curves: list[tuple[Floats, Floats]]) -> float | None:
    return float(np.mean([-np.diff(recall) @ precision[:-1] for precision, recall in curves])) if curves else None


def _log_loss(truth: Array, probabilities: Array | None, weights: Floats) -> float | None:
    """Over the rows whose class the model knows."""
    if probabilities is None or not weights[known := np.flatnonzero(truth < probabilities.shape[1])].any():
        return None
    return float(np.average(-np.log(probabilities[known, truth[known]].clip(min=1e-15)), weights=weights[known]))


def _auc(curves: list[tuple[Floats, Floats]]) -> float | None:
    return float(np.mean([np.trapezoid(tpr, fpr) for fpr, tpr in curves])) if curves else None


def _regression_error(name: str, y_true: Array, predicted: Array, weights: Floats) -> float:
    try:
        both = np.array([y_true.astype(np.float64), predicted])
    except (TypeError, ValueError):
        raise InvalidInput("a regression model is evaluated on numeric targets, and these labels are text") from None
    unit = 2.0 ** (int(np.frexp(np.abs(both).max())[1]) - 1)  # dividing by it is exact, and keeps the squares finite
    y_true, predicted = both / unit
    if name == "r2" and np.ptp(y_true[weights > 0]) < 1e-15:  # a constant target, whose variance is only rounding
        return float(np.array_equal(y_true[weights > 0], predicted[weights > 0]))
    error = float(getattr(_sklearn(), _REGRESSION_ERRORS[name])(y_true, predicted, sample_weight=weights))
    return error if name == "r2" else error * unit


def _usable_weights(weights: Array | None, n_rows: int) -> Floats:
    usable = np.ones(n_rows) if weights is None else np.asarray(weights, dtype=np.float64)
    if not usable.any():
        raise InvalidInput("there is no row of positive weight to score")
    return usable


def as_json(labels: Array) -> list[Any]:
    return [label if isinstance(label, int | float | str) else str(label) for label in labels.tolist()]
