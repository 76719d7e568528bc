"""Prediction for rows that are wider than the support vectors of a LIBSVM model file, which records no width."""

from typing import Any

import numpy as np

from kmdr_service.backends.protocol import Device
from kmdr_service.formats.libsvm_model import has_open_width, widened
from kmdr_service.svm.model import Model
from kmdr_service.svm.predictor import Prediction, Predictor


def predictor_for(model: Model, device: Device) -> Predictor:
    return _OpenWidthPredictor(model, device) if has_open_width(model) else Predictor(model, device)


def width_warnings(model: Model, width: int) -> list[str]:
    if width <= model.n_features:
        return []
    return [
        f"The rows have {width:,} features and the LIBSVM model lists {model.n_features:,}; as in LIBSVM, its support "
        "vectors are taken as zero in the rest."
    ]


class _OpenWidthPredictor(Predictor):
    """Where every support vector is zero, a kernel sees only the row's length.

    So one more feature stands for all further ones, and the model does not grow with the rows that it is sent.
    """

    def __init__(self, model: Model, device: Device) -> None:
        super().__init__(widened(model, model.n_features + 1), device)
        self._listed = model.n_features

    def predict(self, X: Any, probabilities: bool = False, pairs: bool = False) -> Prediction:
        with np.errstate(over="ignore"):  # an infinite length is refused like any other infinity
            length = np.hypot.reduce(X[:, self._listed :], axis=1, dtype=np.float64, initial=0)
        return super().predict(np.column_stack([X[:, : self._listed], length]), probabilities, pairs)
