"""A model resident on a backend."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends import get_backend
from kmdr_service.backends.protocol import Device, Groups
from kmdr_service.data.chunks import MAX_MAGNITUDE, as_matrix, check_values
from kmdr_service.data.moments import Moments
from kmdr_service.errors import InvalidInput
from kmdr_service.model.inputs import Inputs, with_width
from kmdr_service.model.model import Model
from kmdr_service.model.one_vs_one import decide, join_class_sums
from kmdr_service.model.probabilities import class_probabilities
from kmdr_service.preprocessing.scaling import input_transform
from kmdr_service.solver.kernel_matrix import FAST_MAGNITUDE, KernelMatrix

_ALLOWED_ERROR = 5e-3  # of an output's unit; a model whose fast scores are worse is served in float64
TILE_BYTES = 256 << 20  # the working memory of a prediction, however many rows it is given


@dataclass(frozen=True, eq=False)
class Prediction:
    labels: Array  # (rows,): classes as given, regression values, or 1 and -1
    scores: Floats  # scikit-learn's decision values: (rows,), or (rows, classes) for more than two
    outputs: Floats  # (rows, outputs); with many classes it has no columns, unless `pairs` was asked for
    probabilities: Floats | None = None  # (rows, classes)


class Predictor:
    """Loads a model on a device, in float64 if the fast kernel sum is not accurate enough for it."""

    def __init__(self, model: Model, device: Device = "auto") -> None:
        self.inputs = Inputs.of(model)
        model = with_width(model, model.n_features + 1) if self.inputs.is_open else model
        self.model, self._backend = model, get_backend(device)
        self.device = self._backend.device
        if model.kernel.name == "linear":
            # One weight vector stands for each output's vectors. It is already scaled, unlike the queries.
            vectors, scaling = model.linear_weights, model.scaling
            self._transform = input_transform(model.kernel, scaling, Moments.of(vectors))
            rows = self._backend.load(vectors, input_transform(model.kernel, None, Moments.of(vectors)), precise=True)
            groups = Groups(np.arange(len(vectors) + 1), np.arange(len(vectors)), np.ones((1, len(vectors))))
        else:
            vectors = model.preparation.apply(model.support_vectors)
            moments = Moments.of(vectors)
            self._transform = input_transform(model.kernel, model.scaling, moments)
            everything = np.arange(moments.count)
            groups = Groups(model.class_starts, everything, model.dual_coef)
            if len(model.dual_coef) == 1:
                groups = Groups.single(everything, model.dual_coef[0])
            matrix = KernelMatrix(self._backend, vectors, self._transform, FAST_MAGNITUDE)
            if not matrix.error_is_under(_ALLOWED_ERROR * _output_unit(model, vectors, matrix, groups), groups):
                matrix.use_float64()
            rows = matrix.rows
        self._precise, self._expansion = rows.precise, self._backend.expansion(rows, groups)
        self._row_bytes = 24 * vectors.shape[1] + 40 * len(groups) * len(groups.coefficients)
        self.nbytes = self._expansion.nbytes

    def predict(self, X: Any, probabilities: bool = False, pairs: bool = False) -> Prediction:
        """Predict coded rows X, a NumPy or CuPy array. `pairs` keeps the output of every pair of classes."""
        model, X = self.model, as_matrix(X)
        if probabilities and model.sigmoids is None:
            raise InvalidInput("this model has no probabilities: train a classifier with probability=true")
        if (width := self.inputs.width_for(X.shape[1])) != X.shape[1]:
            raise InvalidInput(f"the rows have {X.shape[1]} features, but the model was trained on {width}")
        step = max(1, TILE_BYTES // self._row_bytes)
        tiles = [
            self._tile(X[first : first + step], first, probabilities, pairs) for first in range(0, len(X) or 1, step)
        ]
        if len(tiles) == 1:
            return tiles[0]
        parts: Any = zip(*(vars(tile).values() for tile in tiles), strict=True)
        joined: Any = (None if part[0] is None else np.concatenate(part) for part in parts)
        return Prediction(*joined)

    def _tile(self, X: Any, first_row: int, probabilities: bool, pairs: bool) -> Prediction:
        model, outputs = self.model, self._outputs(X, first_row)
        n_classes = 0 if model.classes is None else len(model.classes)
        chosen, scores = decide(model.task, n_classes, outputs, model.tie_order)
        if model.classes is None:
            return Prediction(chosen, scores, outputs)
        likelihoods = None
        if model.sigmoids is not None and (probabilities or model.threshold is not None):
            leading = chosen if model.predicts_likeliest else None
            likelihoods = class_probabilities(outputs, model.sigmoids, n_classes, leading)
            if model.threshold is not None:
                chosen = np.where(likelihoods[:, model.positive] >= model.threshold, model.positive, 1 - model.positive)
        kept = outputs if pairs or n_classes == 2 else np.empty((len(X), 0))
        return Prediction(model.classes[chosen], scores, kept, likelihoods if probabilities else None)

    def _outputs(self, X: Any, first_row: int) -> Floats:
        X = self.inputs.folded(X) if self.inputs.is_open else X
        if self.model.preparation.steps:
            X = X if isinstance(X, np.ndarray) else X.get()
            check_values(X, "X", first_row, blanks=self.inputs.fills)  # a step may hide a fault, or move its column
            X = self.model.preparation.apply(X)
        queries = self._backend.load(X, self._transform, self._precise)
        if not queries.largest_square < MAX_MAGNITUDE**0.25:
            check_values(X, "X", first_row)
        sums = self._expansion.evaluate(queries)
        outputs: Floats = (sums[:, 0] if sums.shape[1] == 1 else join_class_sums(sums)).T + self.model.intercept
        if not np.isfinite(outputs).all():
            row = first_row + np.argmax(~np.isfinite(outputs).all(axis=1))
            raise InvalidInput(f"the {self.model.kernel.name} kernel overflows on row {row}, counting from 0")
        return outputs


def _output_unit(model: Model, vectors: Array, matrix: KernelMatrix, groups: Groups) -> float:
    """A classifier's margin is 1. Other outputs are measured by their spread at some of the support vectors."""
    if model.task == "classification" or not len(groups.indices):
        return 1.0
    sums = matrix.sums(groups, vectors[:: len(groups.indices) // 64 + 1])
    return float(max(sums.std(), 1e-3 * abs(sums + model.intercept).mean()))
