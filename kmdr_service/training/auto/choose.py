"""From the caller's parameters to ordinary ones, with nothing left to choose."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmdr_service.runtime.clock import worked
from kmdr_service.training.auto.one_class import one_class_gamma
from kmdr_service.training.auto.race import Winner, race
from kmdr_service.training.calibration import MIN_CLASS_ROWS
from kmdr_service.training.fit import Run
from kmdr_service.training.params import MAX_SUBSAMPLE_SIZE, Params
from kmdr_service.training.report import AutoTrial

# The most rows² x (features + 14) of an exact fit when there is no `max_time`: a minute or two.
_EXACT_WORK = {"cpu": 3e12, "cuda": 3e15}
_MEMBERS = 8
_TOL, _GAP = 1e-2, 3e-3  # tighter ones take longer and predict no better
_CALIBRATION_ROWS, _CALIBRATION_CLASS_ROWS = 3000, 100
_LEAST_ROWS = 4  # fewer cannot compare candidates


@dataclass(frozen=True, eq=False)
class Choice:
    params: Params
    tried: list[AutoTrial]


def choose(
    run: Run,
    given: Params,
    scoring: str | None,
    deadline: float,
    fit_deadline: float,
    stretch: tuple[float, float],
    final_rows: int,
) -> Choice:
    """Search until `deadline`, and pick a way to train whose fits on `final_rows` can end by `fit_deadline`."""
    sizes, tried = run.statistics.subset.sizes, list[AutoTrial]()
    values: dict[str, Any] = {"scaling": "numeric", "refine": True, "tol": _TOL, "gap": _GAP}
    if run.task == "one_class":
        values = {"scaling": "numeric", "refine": bool(sizes.sum() <= 100_000)}
        values["gamma"], tried = one_class_gamma(run, _plain(given, values), deadline, given.is_set("gamma"))
    elif (sizes - 1).sum() >= _LEAST_ROWS - 1:
        winner = race(run, given, scoring, deadline, stretch)
        values |= winner.branch.values(winner.branch.point) | _method(
            run, given, winner, fit_deadline, max(final_rows, sizes.sum())
        )
        values["feature_weights"], tried = winner.branch.feature_weights(run.statistics), winner.tried
        if run.task == "regression" and scoring is None:  # an almost exact fit needs a finer tol
            values["tol"] = float(f"{np.clip(math.sqrt(winner.branch.loss) / 20, _TOL / 10, _TOL):.1g}")
    if run.task == "classification":
        values["probability"] = bool(sizes.min() >= MIN_CLASS_ROWS)
        values["calibration_rows"] = max(_CALIBRATION_ROWS, _CALIBRATION_CLASS_ROWS * len(sizes))
    return Choice(_plain(given, values), tried)


def _plain(given: Params, values: dict[str, Any]) -> Params:
    return given.model_copy(
        update={name: it for name, it in values.items() if not given.is_set(name)} | {"auto": False}
    )


def _method(run: Run, given: Params, winner: Winner, deadline: float, rows: int) -> dict[str, Any]:
    """The exact SVM if its time allows, and else the mean of a few members that are as large as the time allows."""
    branch = winner.branch
    exact_rows = math.sqrt(_EXACT_WORK[branch.device] / (len(branch.weights) + 14))
    if deadline < math.inf:
        # The fits to judge, to calibrate and to keep take about three times as long as the last alone.
        seconds = max(deadline - worked(), 0) / (3 if run.task == "classification" else 2)
        exact_rows = winner.rows * (seconds / max(branch.fit_seconds, 1e-3)) ** (1 / 1.6)
    wants_mean = given.is_set("subsample_size") or given.is_set("n_subsamples") or given.is_set("refine")
    if given.refine or (rows <= exact_rows and not wants_mean):
        return {"refine": True}
    size = min(exact_rows, rows) / math.sqrt(given.n_subsamples if given.is_set("n_subsamples") else _MEMBERS)
    chosen = {"refine": False, "subsample_size": int(np.clip(size, given.subsample_size, MAX_SUBSAMPLE_SIZE))}
    return chosen if given.is_set("subsample_size") else chosen | {"n_subsamples": _MEMBERS}
