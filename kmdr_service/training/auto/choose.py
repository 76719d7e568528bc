"""From the caller's parameters to ordinary ones, with nothing left to choose."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kmdr_service.backends import get_backend
from kmdr_service.runtime.clock import worked
from kmdr_service.training.auto.budget import Pace, most_exact_rows, way_to_train
from kmdr_service.training.auto.one_class import one_class_gamma
from kmdr_service.training.auto.race import race
from kmdr_service.training.auto.refit_budget import RefitBudget, refit_budget
from kmdr_service.training.auto.sparse_rows import choose_for_sparse, usual_scaling
from kmdr_service.training.calibration import MIN_CLASS_ROWS
from kmdr_service.training.fit import Run
from kmdr_service.training.params import Params
from kmdr_service.training.report import AutoTrial

_TOL, _GAP = 1e-2, 3e-3  # tighter ones take longer and predict no better
_CALIBRATION_ROWS, _CALIBRATION_CLASS_ROWS = 3000, 100
_LAST_SHARE = 0.7  # of the time after the search, which the last fit can count on
_SPARE_ROWS = 3  # beyond one of each class; fewer cannot compare candidates


@dataclass(frozen=True, eq=False)
class Choice:
    """All but the way to train, which depends on the rows and the time of each fit."""

    given: Params
    params: Params
    tried: list[AutoTrial]
    exact_rows: float  # the most to solve exactly when there is no deadline
    pace: Pace | None
    features: int = 0  # as the kernel sees them
    refit: RefitBudget | None = None  # if a refit is to stand in for an exact SVM that does not fit

    def to_train(self, run: Run, deadline: float, calibrates: bool = True) -> Params:
        """Ordinary parameters for a fit of the run's rows that is to end by `deadline`."""
        sizes, values, seconds = run.statistics.subset.sizes, dict[str, Any](), deadline - worked()
        if run.task == "classification":
            can_calibrate = sizes.min() >= MIN_CLASS_ROWS and run.splitter(self.params).has_folds
            values["probability"] = bool(calibrates and can_calibrate)
            values["calibration_rows"] = max(_CALIBRATION_ROWS, _CALIBRATION_CLASS_ROWS * len(sizes))
            seconds /= 2 if values["probability"] or self.params.threshold is not None else 1
        exact_rows, rows = self._exact_rows_in(seconds), int(sizes.sum())
        if run.task == "classification" and deadline < math.inf and exact_rows < 2 * rows:
            values["calibration_rows"] = 1  # there is time for one fold
        way, refit = way_to_train(self.given, rows, exact_rows), self.refit
        if refit and (refit.is_forced or not way["refine"]) and (count := refit.vectors_for(rows, deadline - worked())):
            way = {"refine": False, "max_vectors": count}
        return _with(self.given, self.params, values | way)

    def with_refit(self, run: Run, deadline: float) -> "Choice":
        """Settles whether a last fit that is to end by `deadline` is a refit."""
        if not self.pace:
            return self
        seconds = _LAST_SHARE * (deadline - worked())
        exact_rows = self.exact_rows, self._exact_rows_in(seconds / (2 if run.task == "classification" else 1))
        return replace(
            self, refit=refit_budget(run, self.given, self.params, self.features, exact_rows, seconds, deadline)
        )

    def _exact_rows_in(self, seconds: float) -> float:
        return self.pace.rows_in(seconds) if self.pace and seconds < math.inf else self.exact_rows


def choose(run: Run, given: Params, scoring: str | None, deadline: float, stretch: tuple[float, float]) -> Choice:
    """Search until `deadline`. `stretch` is its part of the search's progress."""
    params = _with(given, given, {"scaling": usual_scaling(run), "refine": True, "tol": _TOL, "gap": _GAP})
    exact_rows = most_exact_rows("cpu", run.dataset.row_values)
    if run.task == "one_class":
        params = _with(given, given, {"scaling": usual_scaling(run)})
        gamma, tried = one_class_gamma(run, params, deadline, given.is_set("gamma"))
        return Choice(given, _with(given, params, {"gamma": gamma}), tried, exact_rows, None)
    if (run.statistics.subset.sizes - 1).sum() < _SPARE_ROWS:
        return Choice(given, params, [], exact_rows, None)
    if run.dataset.is_sparse:
        exact_rows = most_exact_rows(get_backend(run.runner.own_device).device, run.dataset.row_values)
        params, tried, timed = choose_for_sparse(run, given, params, scoring, deadline)
        return Choice(given, params, tried, exact_rows, timed, run.dataset.row_values)
    winner = race(run, given, scoring, deadline, stretch)
    branch = winner.branch
    values = branch.values(branch.point) | {"feature_weights": branch.feature_weights(run.statistics)}
    if run.task == "regression" and scoring is None:  # an almost exact fit needs a finer tol
        values["tol"] = float(f"{np.clip(math.sqrt(branch.loss) / 20, _TOL / 10, _TOL):.1g}")
    pace = Pace(winner.rows, max(branch.fit_seconds, 1e-3))
    exact_rows = most_exact_rows(branch.device, len(branch.weights))
    return Choice(given, _with(given, params, values), winner.tried, exact_rows, pace, len(branch.weights))


def _with(given: Params, params: Params, values: dict[str, Any]) -> Params:
    return params.model_copy(
        update={name: it for name, it in values.items() if not given.is_set(name)} | {"auto": False}
    )
