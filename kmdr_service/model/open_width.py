"""Prediction for rows that are wider than the support vectors of a LIBSVM model file, which records no width."""

import dataclasses
from typing import Any

import numpy as np

from kmdr_service.backends.protocol import Device
from kmdr_service.errors import InvalidInput
from kmdr_service.model.model import Model
from kmdr_service.model.predictor import Prediction, Predictor
from kmdr_service.runtime.memory import check_fits_memory


def has_open_width(model: Model) -> bool:
    """Whether the model's rows may have had more features than its support vectors show."""
    return model.report.get("open_width") is True


def widened(model: Model, n_features: int) -> Model:
    """`model` for longer rows: as in LIBSVM, its support vectors are zero in the features that it never listed."""
    if n_features < model.n_features:
        raise InvalidInput(f"n_features is {n_features:,}, and the model's support vectors use {model.n_features:,}")
    check_fits_memory(8 * len(model.support_vectors) * n_features, "the model's support vectors")
    vectors = np.pad(model.support_vectors, ((0, 0), (0, n_features - model.n_features)))
    report = model.report | {"features": n_features, "open_width": False}
    return dataclasses.replace(model, support_vectors=vectors, report=report)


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
