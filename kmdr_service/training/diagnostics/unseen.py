"""A model's predictions for rows that it was not trained on, beside the trivial model's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.model import metrics
from kmdr_service.model.model import Model
from kmdr_service.model.predictor import TILE_BYTES
from kmdr_service.training.fit import Run
from kmdr_service.training.report import Progress

_BASELINE_SCORES = ("rows", "accuracy", "balanced_accuracy", "f1_macro", "auc", "average_precision", "log_loss")


@dataclass(frozen=True, eq=False)
class Unseen:
    y: Array | None
    weights: Floats | None
    labels: Array
    scores: Floats
    probabilities: Floats | None

    @classmethod
    def predicted(cls, run: Run, model: Model, numbers: Array) -> "Unseen":
        predictor, step, parts = run.predictor(model), max(1, TILE_BYTES // (8 * run.dataset.row_values)), []
        for first in range(0, len(numbers), step):
            run.monitor.progress(Progress(stage="test", fraction=first / len(numbers)))
            rows = run.dataset.take(numbers[first : first + step])
            found = predictor.predict(rows.X, probabilities=model.sigmoids is not None)
            y = None if run.task == "one_class" else rows.y
            parts.append(cls(y, rows.weights, found.labels, found.scores, found.probabilities))
        return cls.join(parts)

    @classmethod
    def join(cls, parts: Sequence["Unseen"]) -> "Unseen":
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        joined: Any = (None if any(it is None for it in column) else np.concatenate(column) for column in columns)
        return cls(*joined)

    def evaluate(self, model: Model) -> dict[str, Any]:
        rest = (self.weights, self.probabilities, model.positive)
        return metrics.evaluate(model.task, model.classes, self.y, self.labels, self.scores, *rest)


def trivial_prediction(run: Run) -> Any:
    """The commonest class, or the mean."""
    if run.task == "regression":
        return float(run.statistics.target.mean[0])
    return np.asarray(run.dataset.classes)[_class_shares(run).argmax()]


def baseline(run: Run, model: Model, unseen: Unseen | None) -> dict[str, Any]:
    """The trivial model's scores: on the unseen rows if there are any, and else on the training rows."""
    prediction, rows = trivial_prediction(run), int(run.statistics.subset.sizes.sum())
    if model.classes is None:
        if not unseen:
            rmse = math.sqrt(run.statistics.target.variance[0])
            return {"predicts": prediction, "rows": rows, "rmse": rmse if rmse < math.inf else None, "r2": 0.0}
        flat = np.full(len(unseen.labels), prediction)
        scores = Unseen(unseen.y, unseen.weights, flat, flat, None).evaluate(model)
        return {"predicts": prediction} | {name: scores[name] for name in ("rows", "rmse", "mae", "r2")}
    shares, predicts = _class_shares(run), {"predicts": metrics.as_json(np.array([prediction]))[0]}
    if not unseen:
        return predicts | {"rows": rows, "accuracy": float(shares.max()), "balanced_accuracy": 1 / len(shares)}
    count = len(unseen.labels)
    labels, chances = model.classes[np.full(count, shares.argmax())], np.broadcast_to(shares, (count, len(shares)))
    scores = Unseen(unseen.y, unseen.weights, labels, np.zeros_like(unseen.scores), chances).evaluate(model)
    return predicts | {name: scores[name] for name in _BASELINE_SCORES}


def _class_shares(run: Run) -> Floats:
    totals = run.statistics.class_weights
    shares: Floats = totals / totals.sum()
    return shares
