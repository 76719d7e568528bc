"""Trying what might cure a doubtful model, on a small sub-sample, so that advice comes with figures."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.data.subset import RowSubset, SubsetStatistics
from kmdr_service.model.one_vs_one import decide
from kmdr_service.training.diagnostics.losses import Losses
from kmdr_service.training.diagnostics.unseen import trivial_prediction
from kmdr_service.training.diagnostics.validation_rows import draw_with_weights
from kmdr_service.training.fit import Run
from kmdr_service.training.labels import class_weights
from kmdr_service.training.model_selection.cross_validation import cross_validate
from kmdr_service.training.params import Params

_FOLDS = 4
_LEAST_ROWS, MOST_VALUES = 500, 1 << 21
_TOL = 0.01
_MEMBERS = 8  # of a mean rule; more change its score little


def measure_for(run: Run, params: Params) -> str:
    """Class weights and a threshold trade accuracy away on purpose."""
    is_biased = params.class_weight is not None or params.threshold is not None
    return "RMSE" if run.task == "regression" else "balanced accuracy" if is_biased else "accuracy"


class Pilot:
    """Cross-validation on about `size` of a run's rows, with as few of its folds as hold about `scored_rows`."""

    def __init__(self, run: Run, params: Params, size: int, scored_rows: int = 1500) -> None:
        subset, self._whole, self._params = run.statistics.subset, run, params
        size = min(size, max(_LEAST_ROWS, MOST_VALUES // run.dataset.n_features))
        numbers, _, stands_for = draw_with_weights(run.dataset, subset, params.random_state or 0, size)
        rows = run.dataset.take(numbers)
        weights = stands_for / stands_for.mean() * (1.0 if rows.weights is None else rows.weights)
        sample = MemoryDataset(dataclasses.replace(rows, weights=weights, ids=None), run.dataset.columns)
        statistics = SubsetStatistics(sample, RowSubset.of(sample, subset.by_class))
        self._run, self.rows = dataclasses.replace(run.quiet(), statistics=statistics), len(rows)
        splits = self._run.splitter(params).folds(_FOLDS)
        self._splits = splits[: max(1, round(scored_rows / len(splits[0].rows)))]
        scored = np.concatenate([split.rows for split in self._splits])
        self._truth, self._weights = np.asarray(rows.y)[scored], weights[scored]
        self._same: dict[str, Any] = {"n_subsamples": min(params.n_subsamples, _MEMBERS), "tol": max(params.tol, _TOL)}
        if params.class_weight == "balanced":  # by the sizes of the whole, since the sample's rows are weighted
            classes = np.asarray(run.dataset.classes)
            by_class = class_weights(params, classes, subset.sizes).tolist()
            self._same["class_weight"] = dict(zip(map(str, classes.tolist()), by_class, strict=True))

    @property
    def trivial(self) -> Losses:
        return self._losses(np.full(len(self._truth), trivial_prediction(self._whole)))

    def tried(self, changes: Sequence[dict[str, Any]]) -> list[Losses]:
        """The losses of the run's parameters with each of these changes."""
        candidates = [self._params.model_copy(update=self._same | change) for change in changes]
        results = cross_validate(self._run, candidates, self._splits, None, math.inf, "search")
        results.sort(key=lambda it: (it.trial.candidate, it.trial.fold))
        outputs = np.split(np.concatenate([it.result for it in results]), len(candidates))
        return [self._losses(predictions(self._run, part)) for part in outputs]

    def _losses(self, predicted: Array) -> Losses:
        return Losses.of(predicted, self._truth, self._weights, measure_for(self._run, self._params))


def predictions(run: Run, outputs: Floats) -> Array:
    if run.task == "regression":
        return outputs[:, 0]
    classes = np.asarray(run.dataset.classes)
    labels: Array = classes[decide(run.task, len(classes), outputs)[0]]
    return labels
