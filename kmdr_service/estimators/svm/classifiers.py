"""`SVC` and `NuSVC`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.held_rows import on_host
from kmdr_service.backends.protocol import Device
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import Dataset, MemoryDataset
from kmdr_service.errors import InvalidInput
from kmdr_service.estimators.kernel_function import KernelArgument
from kmdr_service.estimators.svm.base import ExactSVM, Gamma
from kmdr_service.estimators.tasks import Seed
from kmdr_service.model.model import Model
from kmdr_service.training.params import Plan
from kmdr_service.training.runner import Runner

ClassWeight = Mapping[Any, float] | Literal["balanced"] | None


def _wants_probabilities(classifier: "_Classifier") -> bool:
    if not classifier._is_calibrated:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class _Classifier(ClassifierMixin, ExactSVM):  # type: ignore[misc]
    _task = "classification"
    probability: bool | str
    class_weight: ClassWeight
    decision_function_shape: str
    break_ties: bool

    def predict(self, X: Any) -> Array:
        """The class with the most votes; of several, the first, or with `break_ties` the most confident."""
        classes = self.classes_
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InvalidInput("break_ties must be False when decision_function_shape is 'ovo'")
        if len(classes) > 2 and not self.break_ties:
            return self._predicted("labels", X)
        scores = self._predicted("scores", X)
        labels: Array = classes.take(scores.argmax(axis=1) if len(classes) > 2 else scores >= 0)
        return labels

    def decision_function(self, X: Any) -> Floats:
        """With two classes one value a row, positive for `classes_[1]`; with more, one a class ("ovo": one a pair)."""
        by_pair = len(self.classes_) > 2 and self.decision_function_shape == "ovo"
        return self._predicted("outputs" if by_pair else "scores", X)

    @available_if(_wants_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """For each of `classes_`. Without class weights, the likeliest is the one predicted."""
        if self._fitted.sigmoids is None:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return self._predicted("probabilities", X)

    @available_if(_wants_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Floats:
        return np.asarray(np.log(self.predict_proba(X)))

    @property
    def classes_(self) -> Array:
        return np.asarray(self._fitted.classes)

    @property
    def class_weight_(self) -> Floats:
        return np.array([self._weight_of[label] for label in self.classes_.tolist()])

    @property
    def probA_(self) -> Floats:
        """With `probB_`, LIBSVM's sigmoid for each pair of classes; empty without probabilities."""
        return np.empty(0) if (sigmoids := self._fitted.sigmoids) is None else sigmoids[:, 0]

    @property
    def probB_(self) -> Floats:
        sign = -1 if len(self.classes_) == 2 else 1  # LIBSVM's sigmoid is always about the first class
        return np.empty(0) if (sigmoids := self._fitted.sigmoids) is None else sign * sigmoids[:, 1]

    @property
    def _is_calibrated(self) -> bool:
        return bool(self.probability) and self.probability != "deprecated"  # which is scikit-learn's default from 1.9

    def _task_params(self, y: Any) -> dict[str, Any]:
        labels = column_or_1d(y)
        check_classification_targets(labels)
        classes = np.unique(labels)
        weights = compute_class_weight(self.class_weight, classes=classes, y=labels)
        self._weight_of = dict(zip(classes.tolist(), weights.tolist(), strict=True))
        # Class weights multiply C, so in LIBSVM they do nothing to a nu-SVC.
        is_weighted = self.class_weight is not None and self._formulation == "c"
        by_name = {str(label): weight for label, weight in self._weight_of.items()}
        probability = self.probability != "deprecated" and self.probability
        return {"class_weight": by_name if is_weighted else None, "probability": probability}

    def _check_labels(self, dataset: Dataset) -> None:
        if dataset.classes is not None and len(dataset.classes) == 1 < len(self._weight_of):
            also = ", so the specified nu is infeasible" * (self._formulation == "nu")
            raise InvalidInput(f"Invalid input - all samples with positive weights belong to the same class{also}.")

    def _train(self, dataset: Dataset, plan: Plan, runner: Runner) -> Model:
        """No fold can both learn and score a class of one row, so calibration gets that row twice, at half weight."""
        if not plan.params.probability or dataset.class_counts is None or dataset.class_counts.min() > 1:
            return super()._train(dataset, plan, runner)

        def trained(dataset: Dataset, **changes: Any) -> Model:
            return ExactSVM._train(self, dataset, Plan(params=plan.params.model_copy(update=changes)), runner)

        model = trained(dataset, probability=False)
        lone = [dataset.locate(int(it), np.zeros(1, np.int64)) for it in np.flatnonzero(dataset.class_counts == 1)]
        numbers = np.concatenate([np.arange(dataset.n_rows), *lone])
        rows = dataset.take(numbers)
        X = on_host(rows.X)[:, numbers] if plan.params.kernel == "precomputed" else rows.X
        weights = (1.0 if rows.weights is None else rows.weights) / np.bincount(numbers)[numbers]
        twice = trained(MemoryDataset(Chunk(X, rows.y, weights)), gamma=model.kernel.gamma)
        return dataclasses.replace(model, sigmoids=twice.sigmoids, predicts_likeliest=twice.predicts_likeliest)


class SVC(_Classifier):
    """C-support vector classification, as `sklearn.svm.SVC`.

    `device` is "auto", "cpu" or "cuda"; with a `distributed.Client` as `client`, the fit runs on that cluster.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: KernelArgument = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: ClassWeight = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: Literal["ovr", "ovo"] = "ovr",
        break_ties: bool = False,
        random_state: Seed = None,
        device: Device = "auto",
        client: Any = None,
    ) -> None:
        self._store(locals())


class NuSVC(_Classifier):
    """Nu-support vector classification, as `sklearn.svm.NuSVC`. `device` and `client` are as in `SVC`."""

    _formulation = "nu"

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: KernelArgument = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: ClassWeight = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: Literal["ovr", "ovo"] = "ovr",
        break_ties: bool = False,
        random_state: Seed = None,
        device: Device = "auto",
        client: Any = None,
    ) -> None:
        self._store(locals())
