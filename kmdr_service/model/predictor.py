"""A model resident on a backend."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends import get_backend
from kmdr_service.backends.precomputed import backend_for
from kmdr_service.backends.protocol import Device, DeviceRows, Expansion, Groups
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.backends.voting import PairOutputs, VotingExpansion, pair_outputs
from kmdr_service.data.chunks import MAX_MAGNITUDE, as_matrix, check_values
from kmdr_service.data.moments import Moments
from kmdr_service.errors import InvalidInput
from kmdr_service.model.inputs import Inputs, with_width
from kmdr_service.model.model import Model
from kmdr_service.model.one_vs_one import decide, pair_groups, winners
from kmdr_service.model.probabilities import class_probabilities, led_by
from kmdr_service.preprocessing.scaling import input_transform
from kmdr_service.solver.kernel_matrix import FAST_MAGNITUDE, KernelMatrix

_ALLOWED_ERROR = 5e-3  # of an output's unit; a model whose fast scores are worse is served in float64
TILE_BYTES = 256 << 20  # the working memory of a prediction, however many rows it is given
_DEVICE_SHARE = 12  # times as many pairs' outputs go in a tile if they stay on a device
_LEAST_TILE_ROWS = 64


def tile_rows(expansion: Expansion, features: int, outputs: int) -> int:
    """How many rows to predict at a time."""
    row_bytes = 24 * features + 40 * outputs / (
        _DEVICE_SHARE if isinstance(expansion, VotingExpansion) and outputs > 1 else 1
    )
    rows = max(1, int(TILE_BYTES // row_bytes))
    return rows if outputs == 1 else max(rows // _LEAST_TILE_ROWS, 1) * _LEAST_TILE_ROWS


@dataclass(frozen=True, eq=False)
class Prediction:
    labels: Array  # (rows,): classes as given, regression values, or 1 and -1
    scores: Floats  # scikit-learn's decision values: (rows,), or (rows, classes) for more than two
    outputs: Floats  # (rows, outputs); with many classes it has no columns, unless `pairs` was asked for
    probabilities: Floats | None = None  # (rows, classes)


class Predictor:
    """Loads a model on a device, in float64 if `precise`, or if the fast kernel sum is not accurate enough for it."""

    def __init__(self, model: Model, device: Device = "auto", precise: bool = False) -> None:
        self.inputs = Inputs.of(model)
        model = with_width(model, model.n_features + 1) if self.inputs.is_open else model
        self.model, self._backend = model, backend_for(model.kernel, get_backend(device))
        self.device = self._backend.device
        if model.kernel.name == "linear" and not model.is_sparse and len(model.intercept) <= max(len(model.support), 3):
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
            else:
                groups = pair_groups(groups, self._transform.row_values)
            matrix = KernelMatrix(self._backend, vectors, self._transform, -np.inf if precise else FAST_MAGNITUDE)
            if not matrix.error_is_under(_ALLOWED_ERROR * _output_unit(model, vectors, matrix, groups), groups):
                matrix.use_float64()
            rows = matrix.rows
        self._precise, self._expansion = rows.precise, self._backend.expansion(rows, groups)
        self._tile_rows = tile_rows(self._expansion, self._transform.row_values, len(model.intercept))
        self.nbytes = self._expansion.nbytes + self._transform.offset.nbytes + self._transform.factor.nbytes

    def predict(self, X: Any, probabilities: bool = False, pairs: bool = False) -> Prediction:
        """Predict coded rows X, a NumPy or CuPy array. `pairs` keeps the output of every pair of classes."""
        model, X = self.model, as_matrix(X)
        if probabilities and model.sigmoids is None:
            raise InvalidInput("this model has no probabilities: train a classifier with probability=true")
        if (width := self.inputs.width_for(X.shape[1])) != X.shape[1]:
            raise InvalidInput(f"the rows have {X.shape[1]} features, but the model was trained on {width}")
        step, tile = self._tile_rows, self._tile if len(model.intercept) == 1 else self._voted_tile
        tiles = [tile(X[first : first + step], first, probabilities, pairs) for first in range(0, len(X) or 1, step)]
        if len(tiles) == 1:
            return tiles[0]
        parts: Any = zip(*(vars(tile).values() for tile in tiles), strict=True)
        joined: Any = (None if part[0] is None else np.concatenate(part) for part in parts)
        return Prediction(*joined)

    def votes(self, X: Array, truth: Array) -> tuple[Floats, Floats]:
        """For three or more classes: `PairOutputs.scores` and `PairOutputs.own`, of rows of the classes `truth`."""
        parts = []
        for first in range(0, len(X), self._tile_rows):
            outputs, scores = self._pair_outputs(X[first : first + self._tile_rows], first)
            parts.append((scores, outputs.own(truth[first : first + self._tile_rows])))
        scores, own = map(np.concatenate, zip(*parts, strict=True))
        return scores, own

    def _tile(self, X: Any, first_row: int, probabilities: bool, pairs: bool) -> Prediction:
        model = self.model
        outputs = self._expansion.evaluate(self._load(X, first_row))[0].T + model.intercept
        self._check_finite(outputs, first_row)
        chosen, scores = decide(model.task, outputs)
        if model.classes is None:
            return Prediction(chosen, scores, outputs)
        likelihoods = None
        if model.sigmoids is not None and (probabilities or model.threshold is not None):
            likelihoods = class_probabilities(outputs, model.sigmoids, 2, chosen if model.predicts_likeliest else None)
            if model.threshold is not None:
                chosen = np.where(likelihoods[:, model.positive] >= model.threshold, model.positive, 1 - model.positive)
        return Prediction(model.classes[chosen], scores, outputs, likelihoods if probabilities else None)

    def _voted_tile(self, X: Any, first_row: int, probabilities: bool, pairs: bool) -> Prediction:
        model, (outputs, scores) = self.model, self._pair_outputs(X, first_row)
        chosen, likelihoods = winners(scores, model.tie_order), None
        if probabilities and model.sigmoids is not None:
            likelihoods = led_by(chosen if model.predicts_likeliest else None, outputs.probabilities(model.sigmoids))
        kept = outputs.all() if pairs else np.empty((len(X), 0))
        return Prediction(np.asarray(model.classes)[chosen], scores, kept, likelihoods)

    def _pair_outputs(self, X: Any, first_row: int) -> tuple[PairOutputs, Floats]:
        outputs = pair_outputs(self._expansion, self._load(X, first_row), self.model.intercept)
        self._check_finite(scores := outputs.scores(), first_row)
        return outputs, scores

    def _load(self, X: Any, first_row: int) -> DeviceRows:
        X = self.inputs.folded(X) if self.inputs.is_open else X
        if self.model.preparation.steps:
            X = X if isinstance(X, np.ndarray | SparseRows) else X.get()
            check_values(X, "X", first_row, blanks=self.inputs.fills)  # a step may hide a fault, or move its column
            X = self.model.preparation.apply(X)
        queries = self._backend.load(X, self._transform, self._precise)
        if not queries.largest_square < MAX_MAGNITUDE**0.25:
            check_values(X, "X", first_row)
        return queries

    def _check_finite(self, values: Floats, first_row: int) -> None:
        if not np.isfinite(values).all():
            row = first_row + np.argmax(~np.isfinite(values).all(axis=1))
            raise InvalidInput(f"the {self.model.kernel.name} kernel overflows on row {row}, counting from 0")


def _output_unit(model: Model, vectors: Array, matrix: KernelMatrix, groups: Groups) -> float:
    """A classifier's margin is 1. Other outputs are measured by their spread at some of the support vectors."""
    if model.task == "classification" or not len(groups.indices):
        return 1.0
    sums = matrix.sums(groups, vectors[:: len(groups.indices) // 64 + 1])
    return float(max(sums.std(), 1e-3 * abs(sums + model.intercept).mean()))
