"""The estimator of each task. scikit-learn reads the parameters from each constructor's own signature."""

import copy
import dataclasses
from collections.abc import Mapping
from functools import cache, partial
from typing import Any, Literal

import numpy as np
from sklearn.base import ClassifierMixin, OutlierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.protocol import Device
from kmdr_service.backends.qp import PairSelection
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import Dataset, MemoryDataset
from kmdr_service.errors import InvalidInput
from kmdr_service.estimators.base import KMDREstimator
from kmdr_service.estimators.kernel_function import KernelArgument
from kmdr_service.preprocessing.scaling import ScalingName
from kmdr_service.preprocessing.weights import FeatureWeights
from kmdr_service.training.params import Formulation, LabelScoring, Missing, Params, Plan, parse
from kmdr_service.training.train import subsamples

Seed = int | np.random.RandomState | np.random.Generator | None


def _is_calibrated(classifier: "KMDRClassifier") -> bool:
    will_be = classifier.probability or classifier.auto or classifier.threshold is not None
    if not (classifier._model.sigmoids is not None if hasattr(classifier, "_model") else will_be):
        raise AttributeError("probabilities need a fit with probability=True")
    return True


def _draw_again(source: Dataset | Chunk, params: dict[str, Any], test_fraction: float | None) -> list[Array]:
    dataset = source if isinstance(source, Dataset) else MemoryDataset(source)
    return subsamples(dataset, parse(Params, params), test_fraction)


class KMDRClassifier(ClassifierMixin, KMDREstimator):  # type: ignore[misc]
    """A support vector classifier, one against one.

    With `auto=True` it chooses every parameter that is left at its default. Otherwise it is the mean of `n_subsamples`
    SVMs, each solved on `subsample_size` random rows, or with `refine=True` the exact SVM, as scikit-learn's `SVC`
    would fit it. `max_vectors=M` keeps M support vectors and refits them on all rows. `device` is "auto", "cpu" or
    "cuda"; with a `distributed.Client` as `client`, the fit runs on that cluster. `search={"grid": ..., "folds": ...}`
    cross-validates a grid in one batched job and trains the best. docs/python.md lists every parameter.
    """

    _task = "classification"
    probability: bool
    threshold: float | str | None
    decision_function_shape: str

    def __init__(
        self,
        *,
        auto: bool = False,
        C: float = 1.0,
        formulation: Formulation = "c",
        nu: float = 0.5,
        kernel: KernelArgument = "rbf",
        gamma: float | Literal["scale", "auto"] = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        n_subsamples: int = 128,
        subsample_size: int = 1024,
        subsamples_per_task: int | None = None,
        refine: bool = False,
        max_vectors: int | None = None,
        tol: float = 1e-3,
        gap: float = 1e-3,
        max_time: float | None = None,
        max_steps: int | None = None,
        pair_selection: PairSelection = "second_order",
        scaling: ScalingName | None = None,
        feature_weights: FeatureWeights | None = None,
        missing: Missing | None = None,
        class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
        probability: bool = False,
        calibration_rows: int | None = None,
        positive_label: Any = None,
        threshold: float | LabelScoring | None = None,
        decision_function_shape: Literal["ovr", "ovo"] = "ovr",
        search: Mapping[str, Any] | None = None,
        test_fraction: float | None = None,
        random_state: Seed = None,
        device: Device = "auto",
        client: Any = None,
    ) -> None:
        self._store(locals())

    def decision_function(self, X: Any) -> Floats:
        """With two classes one value a row, positive for `classes_[1]`; with more, one a class ("ovo": one a pair)."""
        by_pair = self.decision_function_shape == "ovo" and len(self.classes_) > 2
        return self._predicted("outputs" if by_pair else "scores", X)

    @available_if(_is_calibrated)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """For each of `classes_`. Without class weights or a threshold, the likeliest is the one predicted."""
        return self._predicted("probabilities", X)

    @available_if(_is_calibrated)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Floats:
        logarithms: Floats = np.log(self.predict_proba(X))
        return logarithms

    @property
    def classes_(self) -> Array:
        classes = self._fitted.classes
        assert classes is not None
        return classes

    @property
    def threshold_(self) -> float:
        """The probability from which the positive class is predicted."""
        if (threshold := self._fitted.threshold) is None:
            raise AttributeError("threshold_ is only available after a fit with `threshold`")
        return threshold

    @property
    def subsamples_(self) -> list[Array]:
        """The row numbers of each sub-sample of the mean rule, drawn again from the seed on first use."""
        check_is_fitted(self)
        if "draw" not in self._cache:
            raise AttributeError(
                "subsamples_ needs a fit on two classes without max_vectors, and is neither saved nor pickled"
            )
        drawn: list[Array] = self._cache["draw"]()
        return drawn

    def _plan(self) -> Plan:
        if self.decision_function_shape not in ("ovr", "ovo"):
            raise InvalidInput(f"decision_function_shape: {self.decision_function_shape!r} is neither ovr nor ovo")
        return super()._plan()

    def _check_labels(self, dataset: Dataset) -> None:
        classes = dataset.classes
        if classes is None or classes.dtype.kind != "f":
            return
        if len(classes) > max(2, dataset.n_rows / 2) and (classes % 1).any():
            raise InvalidInput(
                f"y looks continuous, with {len(classes)} values in {dataset.n_rows} rows; use KMDRRegressor for it"
            )

    def _remember_draws(self, dataset: Dataset, plan: Plan) -> None:
        if len(self.classes_) != 2 or self.report_["method"] == "refit":
            return
        # Draws depend on labels and weights alone, so the estimator need not keep X alive.
        source: Dataset | Chunk = dataset
        if isinstance(dataset, MemoryDataset):
            source = copy.deepcopy(dataclasses.replace(dataset.load(), X=np.zeros((dataset.n_rows, 1), np.float32)))
        # An unfinished refinement may have given way to the mean rule.
        params = self.report_["params"] | ({"refine": False} if self.report_["method"] == "mean rule" else {})
        self._cache["draw"] = cache(partial(_draw_again, source, params, plan.test_fraction))


class KMDRRegressor(RegressorMixin, KMDREstimator):  # type: ignore[misc]
    """Epsilon-insensitive support vector regression: the mean rule, or with `refine=True` the exact `SVR`.

    `scaling` also standardises the target. C and `epsilon` are then in those units, and predictions in the caller's.
    """

    _task = "regression"

    def __init__(
        self,
        *,
        auto: bool = False,
        C: float = 1.0,
        epsilon: float = 0.1,
        formulation: Formulation = "c",
        nu: float = 0.5,
        kernel: KernelArgument = "rbf",
        gamma: float | Literal["scale", "auto"] = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        n_subsamples: int = 128,
        subsample_size: int = 1024,
        subsamples_per_task: int | None = None,
        refine: bool = False,
        max_vectors: int | None = None,
        tol: float = 1e-3,
        gap: float = 1e-3,
        max_time: float | None = None,
        max_steps: int | None = None,
        pair_selection: PairSelection = "second_order",
        scaling: ScalingName | None = None,
        feature_weights: FeatureWeights | None = None,
        missing: Missing | None = None,
        search: Mapping[str, Any] | None = None,
        test_fraction: float | None = None,
        random_state: Seed = None,
        device: Device = "auto",
        client: Any = None,
    ) -> None:
        self._store(locals())


class KMDROneClass(OutlierMixin, KMDREstimator):  # type: ignore[misc]
    """Novelty detection that flags about `nu` of the rows: the mean rule, or with `refine=True` the exact SVM."""

    _task = "one_class"

    def __init__(
        self,
        *,
        auto: bool = False,
        nu: float = 0.5,
        kernel: KernelArgument = "rbf",
        gamma: float | Literal["scale", "auto"] = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        n_subsamples: int = 128,
        subsample_size: int = 1024,
        subsamples_per_task: int | None = None,
        refine: bool = False,
        max_vectors: int | None = None,
        tol: float = 1e-3,
        gap: float = 1e-3,
        max_time: float | None = None,
        max_steps: int | None = None,
        pair_selection: PairSelection = "second_order",
        scaling: ScalingName | None = None,
        feature_weights: FeatureWeights | None = None,
        missing: Missing | None = None,
        test_fraction: float | None = None,
        random_state: Seed = None,
        device: Device = "auto",
        client: Any = None,
    ) -> None:
        self._store(locals())

    def decision_function(self, X: Any) -> Floats:
        """Positive for an inlier, negative for an outlier."""
        return self._predicted("scores", X)

    def score_samples(self, X: Any) -> Floats:
        """`decision_function` without its threshold."""
        return self.decision_function(X) + self.offset_

    @property
    def offset_(self) -> Floats:
        return -self.intercept_
