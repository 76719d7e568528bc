"""From a model file to a fitted estimator."""

import os
from typing import Any

from kmdr_service.backends.protocol import Device
from kmdr_service.estimators.tasks import KMDRClassifier, KMDROneClass, KMDRRegressor
from kmdr_service.formats.models.files import read_model
from kmdr_service.model.inputs import with_width
from kmdr_service.model.model import Model
from kmdr_service.training.params import Params

Estimator = KMDRClassifier | KMDRRegressor | KMDROneClass
_KINDS: dict[str, type[Estimator]] = {kind._task: kind for kind in (KMDRClassifier, KMDRRegressor, KMDROneClass)}


def load_model(path: str | os.PathLike[str], *, device: Device = "auto", n_features: int | None = None) -> Estimator:
    """The fitted estimator in a KMDR or LIBSVM model file.

    A LIBSVM file does not record how wide its rows are; `n_features` says so.
    """
    model = with_width(read_model(path), n_features)
    estimator = _KINDS[model.task](device=device)
    settable = estimator.get_params().keys() & Params.model_fields.keys()
    estimator.set_params(**{name: value for name, value in _known_params(model).items() if name in settable})
    estimator._adopt(model)
    return estimator


def _known_params(model: Model) -> dict[str, Any]:
    recorded = model.report.get("params")
    kernel = model.kernel
    evident = {"kernel": kernel.name, "gamma": kernel.gamma, "degree": kernel.degree, "coef0": kernel.coef0}
    known = evident | (recorded if isinstance(recorded, dict) else {}) | {"probability": model.sigmoids is not None}
    # For plain numbers, "error" is what the default comes to.
    return known if model.preparation.steps else known | {"missing": None}
