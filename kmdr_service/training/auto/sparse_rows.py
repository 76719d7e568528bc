"""Choosing for sparse rows and text: a short grid over the linear and the RBF kernel, on one small sample.

Words are neither scaled nor weighed one by one. They are too many for the rows, and TF-IDF has weighed them already.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from kmdr_service.data.moments import SparseMoments
from kmdr_service.model import metrics
from kmdr_service.preprocessing.scaling import scaled_in_use
from kmdr_service.runtime.clock import worked
from kmdr_service.training.auto.budget import Pace, share_of
from kmdr_service.training.auto.loss import smooth_loss
from kmdr_service.training.fit import Run
from kmdr_service.training.kernel import FittedKernel
from kmdr_service.training.model_selection.cross_validation import cross_validate
from kmdr_service.training.params import Params
from kmdr_service.training.report import AutoTrial
from kmdr_service.training.sample_run import sample_run

_ROWS, _FOLDS, _MOST_CLASSES = 2500, 5, 32  # a fold's training rows fit one block on either backend
# For rows whose variance over all features is 1, and a target whose variance is 1.
_COSTS = {"linear": (0.1, 0.3, 1.0, 3.0, 10.0), "rbf": (1.0, 4.0, 16.0)}
_GAMMAS = (0.25, 1.0)
_TEXT_WEIGHTS = (0.1, 0.5, 1.5, 4.0)  # times the spread of all the other columns together
_LEAD = 0.02  # of the loss, that another kernel must gain over the linear one, which is far quicker


def usual_scaling(run: Run) -> str | None:
    """The columns beside a text are scaled like any table's."""
    columns = run.dataset.columns
    return "numeric" if not run.dataset.is_sparse or 0 < len(columns.texts) < len(columns.names or []) else None


def choose_for_sparse(
    run: Run, given: Params, params: Params, scoring: str | None, deadline: float
) -> tuple[Params, list[AutoTrial], Pace | None]:
    """`params` are `given` with auto's usual values."""
    if run.task == "regression" and not params.scaling:  # only then are these in the target's own units
        unit = math.sqrt(run.statistics.target.variance[0]) or 1.0
        params = _unless_given(given, params, {"epsilon": _rounded(0.1 * unit), "tol": _rounded(params.tol * unit)})
    else:
        unit = 1.0
    small = sample_run(run, params, _ROWS, _MOST_CLASSES)
    grid = _Grid(dataclasses.replace(small, monitor=run.monitor), given, unit, scoring)
    if not small.splitter(params).has_folds:
        return grid.around(params, "linear")[2 * (not given.is_set("C"))], [], None
    if given.feature_weights is None and params.scaling and usual_scaling(run):
        spread = math.sqrt(max(grid.variance(params) - len(run.dataset.columns.texts), 1.0))
        weighed = [
            params.model_copy(
                update={"feature_weights": dict.fromkeys(run.dataset.columns.texts, _rounded(it * spread))}
            )
            for it in _TEXT_WEIGHTS
        ]
        middles = [own[len(own) // 2] for own in (grid.around(it, "rbf") for it in weighed)]
        params = weighed[grid.best_of(middles, share_of(deadline, 0.3))]
    candidates = [it for kernel in _COSTS for it in grid.around(params, kernel)]
    candidates = list({it.model_dump_json(): it for it in candidates}.values())
    best = candidates[grid.best_of(candidates, deadline)]
    return best, grid.tried, grid.pace


class _Grid:
    def __init__(self, run: Run, given: Params, unit: float, scoring: str | None) -> None:
        self._run, self._given, self._unit, self._scoring = run, given, unit, scoring
        self.tried: list[AutoTrial] = []
        self.pace: Pace | None = None

    def variance(self, params: Params) -> float:
        """The sum over all features, as the kernel sees them."""
        fitted = FittedKernel.fit(params, self._run.statistics)
        return float(scaled_in_use(cast(SparseMoments, fitted.moments), fitted.scaling)[1].sum()) or 1.0

    def around(self, params: Params, kernel: str) -> list[Params]:
        """The points of the grid for one kernel, or for the caller's."""
        params, variance = _unless_given(self._given, params, {"kernel": kernel}), self.variance(params)
        unit, points = self._unit / float(np.asarray(self._run.dataset.load().weights).mean()), list[dict[str, Any]]()
        if params.kernel == "linear":
            points += [{"C": _rounded(C * unit / variance)} for C in _COSTS["linear"]]
        for gamma in _GAMMAS if params.kernel != "linear" else ():
            gamma = (gamma / variance) ** (0.5 if params.kernel == "exponential" else 1)
            points += [{"C": _rounded(C * unit), "gamma": _rounded(gamma)} for C in _COSTS["rbf"]]
        return [_unless_given(self._given, params, point) for point in points]

    def best_of(self, candidates: Sequence[Params], deadline: float) -> int:
        run, began = self._run, worked()
        splits = run.splitter(candidates[0]).folds(_FOLDS)
        exact = [it.model_copy(update={"refine": True, "class_weight": None}) for it in candidates]
        results = cross_validate(run, exact, splits, self._scoring, deadline, "search")
        rows = int(splits[0].train.sizes.sum())
        self.pace = Pace(rows, max((worked() - began) / len(results), 1e-3))
        results.sort(key=lambda it: it.trial.fold)
        scored = np.concatenate([split.rows for split in splits])
        losses = [
            self._loss([it.result for it in results if it.trial.candidate == number], scored)
            for number in range(len(candidates))
        ]
        leads = np.array([1 + _LEAD * (it.kernel != "linear") for it in candidates])
        best = int(np.argmin(np.nan_to_num(losses * leads, nan=np.inf)))
        for number, (it, loss) in enumerate(zip(candidates, losses, strict=True)):
            shown = {name: getattr(it, name) for name in ("kernel", "scaling", "C", "gamma")}
            is_weighted = it.feature_weights is not None and self._given.feature_weights is None
            self.tried.append(AutoTrial(rows=rows, params=shown, weighted=is_weighted, loss=loss, kept=number == best))
        return best

    def _loss(self, results: list[Any], scored: Any) -> float:
        if self._scoring:
            score = float(np.mean(results))
            return score if self._scoring in metrics.LOWER_IS_BETTER else 1 - score
        dataset, outputs = self._run.dataset, np.concatenate(results)
        y, weights = (np.asarray(part)[scored] for part in (dataset.load().y, dataset.load().weights))
        if self._run.task == "classification":
            return smooth_loss(outputs, np.searchsorted(np.asarray(dataset.classes), y), weights, True).value
        return smooth_loss(outputs, y, weights, False).value / (float(self._run.statistics.target.variance[0]) or 1.0)


def _unless_given(given: Params, params: Params, values: dict[str, Any]) -> Params:
    return params.model_copy(update={name: it for name, it in values.items() if not given.is_set(name)})


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
