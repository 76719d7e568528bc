"""A fit with all that its parameters ask for: the SVM, and then its probabilities and its threshold."""

import dataclasses
import math
import time

import numpy as np

from kmdr_service.model.model import Model
from kmdr_service.runtime.clock import worked
from kmdr_service.training.calibration import calibrate
from kmdr_service.training.fit import Fit, Run
from kmdr_service.training.labels import positive_class
from kmdr_service.training.methods import fit_model
from kmdr_service.training.params import Params

_RARE = 0.01  # a smaller nu leaves the validation rows too few to flag
_FLAGGED_ROWS, _MOST_ROWS = 40, 200_000


@dataclasses.dataclass(frozen=True, eq=False)
class FullFit:
    fit: Fit
    model: Model
    calibration_seconds: float | None = None
    calibration_converged: bool = True


def fit_fully(run: Run, params: Params, deadline: float) -> FullFit:
    calibrates = params.probability or params.threshold is not None
    # Calibration gets half of the time, so that the fit cannot leave it none. A refit has the scores for it already.
    needs_fits = calibrates and (params.refine or not params.max_vectors)
    fit = fit_model(run, params, (worked() + deadline) / 2 if needs_fits else deadline)
    if fit.model.classes is not None:
        model = dataclasses.replace(fit.model, positive=positive_class(params, fit.model.classes))
        fit = dataclasses.replace(fit, model=model)
    if run.task == "one_class" and fit.method != "exact" and params.nu < _RARE:
        fit = dataclasses.replace(fit, model=_flagging_nu(run, fit))
    if not calibrates:
        return FullFit(fit, fit.model)
    began = time.perf_counter()
    model, converged = calibrate(run, fit, deadline)
    return FullFit(fit, model, time.perf_counter() - began, converged)


def _flagging_nu(run: Run, fit: Fit) -> Model:
    """Far strays score 0 out of bag, and a threshold set there flags nothing. Then set it on the model's own scores."""
    model, nu = fit.model, fit.params.nu
    rows = run.validation_rows(fit.params, min(math.ceil(_FLAGGED_ROWS / nu), _MOST_ROWS)).rows
    scores = run.predictor(model).predict(rows.X).scores
    if nu * len(rows) < 1 or np.average(scores <= 0, weights=rows.weights) > nu / 4:
        return model
    shift = np.quantile(scores, nu, weights=rows.weights, method="inverted_cdf")
    return dataclasses.replace(model, intercept=model.intercept - shift)
