"""Trying what might cure a doubtful model, on a small sub-sample, so that advice comes with figures."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.model.one_vs_one import decide
from kmdr_service.training.diagnostics.losses import Losses
from kmdr_service.training.diagnostics.unseen import trivial_prediction
from kmdr_service.training.fit import Run
from kmdr_service.training.model_selection.cross_validation import cross_validate
from kmdr_service.training.params import Params
from kmdr_service.training.sample_run import sample_run

_FOLDS = 4
_LEAST_ROWS, MOST_VALUES = 500, 1 << 21
_TOL, _STEPS_A_VARIABLE = 0.01, 10
_MOST_CLASSES = 8
_MEMBERS = 8  # of a mean rule; more change its score little


def measure_for(run: Run, params: Params) -> str:
    """Class weights and a threshold trade accuracy away on purpose."""
    is_biased = params.class_weight is not None or params.threshold is not None
    return "RMSE" if run.task == "regression" else "balanced accuracy" if is_biased else "accuracy"


class Pilot:
    """Cross-validation on about `size` of a run's rows, with as few of its folds as hold about `scored_rows`."""

    def __init__(self, run: Run, params: Params, size: int, scored_rows: int = 1500) -> None:
        size = min(size, max(_LEAST_ROWS, MOST_VALUES // run.dataset.row_values))
        self._run, self._measure = sample_run(run, params, size, _MOST_CLASSES), measure_for(run, params)
        cheaper = {"n_subsamples": min(params.n_subsamples, _MEMBERS), "tol": max(params.tol, _TOL)}
        self._params = params.model_copy(update=cheaper | {"class_weight": None})
        rows, splits = self._run.dataset.load(), self._run.splitter(params).folds(_FOLDS)
        self._splits = splits[: max(1, round(scored_rows / len(splits[0].rows)))]
        scored = np.concatenate([split.rows for split in self._splits])
        self._truth, self._weights = np.asarray(rows.y)[scored], np.asarray(rows.weights)[scored]
        self.rows, self.trivial = len(rows), self._losses(np.full(len(scored), trivial_prediction(self._run)))
        of_some = f" of the {_MOST_CLASSES} commonest classes" * (len(run.statistics.subset.sizes) > _MOST_CLASSES)
        self.where = f"in cross-validation on {self.rows:,} rows{of_some}"

    def tried(self, changes: Sequence[dict[str, Any]]) -> list[Losses | None]:
        """The losses of the run's parameters with each of these changes; None where that would take long to tell."""
        candidates = [self._params.model_copy(update=change) for change in changes]
        results = cross_validate(self._run, candidates, self._splits, None, math.inf, "search", _STEPS_A_VARIABLE)
        results.sort(key=lambda it: it.trial.fold)
        by_candidate = ([it for it in results if it.trial.candidate == number] for number in range(len(candidates)))
        return [
            self._losses_at(np.concatenate([fold.result for fold in folds]))
            if all(fold.converged for fold in folds)
            else None
            for folds in by_candidate
        ]

    def _losses_at(self, outputs: Floats) -> Losses:
        return self._losses(labels_of(self._run, decide(self._run.task, outputs)[0]))

    def _losses(self, predicted: Array) -> Losses:
        return Losses.of(predicted, self._truth, self._weights, self._measure)


def labels_of(run: Run, chosen: Array) -> Array:
    """From predictions as `decide` gives them."""
    return chosen if run.task == "regression" else np.asarray(run.dataset.classes)[chosen.astype(np.intp)]
