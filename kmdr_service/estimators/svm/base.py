"""What the five share: scikit-learn's parameters as a plan for the exact SVM, and its attributes from the model."""

import math
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel, Field
from scipy import sparse
from sklearn.utils.validation import check_array

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.sparse.matrix import SparseRows, as_dense
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.moments import Moments
from kmdr_service.errors import InvalidInput
from kmdr_service.estimators.array_types import column_names, held, is_dask, on_host
from kmdr_service.estimators.base import KMDREstimator, _plain, _warn
from kmdr_service.estimators.inputs import training_set
from kmdr_service.estimators.kernel_function import KernelFunction
from kmdr_service.estimators.svm.float64 import MOST_ROWS, Float64Runner
from kmdr_service.model.model import Model
from kmdr_service.model.predictor import Predictor
from kmdr_service.preprocessing.scaling import gamma_for_scale
from kmdr_service.training.params import MAX_SUBSAMPLE_SIZE, Params, Plan, parse
from kmdr_service.training.runner import Runner
from kmdr_service.training.train import train

Gamma = float | Literal["scale", "auto"]
# Ends of scikit-learn's ranges that `Params` leaves out, and the values that stand in for them.
_STAND_INS = {"C": (math.inf, 1e20), "gamma": (0, 1e-30)}
_FLOAT64_VALUES = 1 << 18  # a model with fewer in its support vectors predicts in float64, which costs it little
_ABOUT_THE_RUN = ("gpu_unused", "not_symmetric")  # the report's warnings that are passed on


class _Options(BaseModel):
    """scikit-learn's parameters that `Params` lacks."""

    max_iter: int = Field(ge=-1)
    cache_size: float = Field(gt=0)
    shrinking: bool
    verbose: int = Field(ge=0)
    break_ties: bool = False
    decision_function_shape: Literal["ovr", "ovo"] = "ovr"


class ExactSVM(KMDREstimator):
    _formulation: ClassVar[str] = "c"
    missing = "error"
    gamma: Gamma
    max_iter: int
    verbose: bool | int

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Solve the SVM on all rows, and return this estimator.

        X: (rows, features), dense or sparse, also a CuPy or Dask array; (rows, rows) for a precomputed kernel; or
            whatever a kernel function takes.
        y: (rows,) labels or targets. One class ignores it.
        sample_weight: (rows,), multiplies C. A row whose weight is not positive takes no part.
        """
        given = {name: _plain(getattr(self, name)) for name in self._get_param_names()}
        parse(_Options, given)
        if y is None and self._task != "one_class":
            raise InvalidInput(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if sparse.issparse(X) and self.kernel == "precomputed":
            raise TypeError("Sparse precomputed kernels are not supported.")
        runner, function = self._runner(), KernelFunction(self.kernel, X) if callable(self.kernel) else None
        shape = getattr(X, "shape", None) or (len(X),) if function else None
        X = function.values(X) if function else X
        rows, y = _checked(X), None if self._task == "one_class" else on_host(y)
        own = self._task_params(y)
        dataset = training_set(
            self._task, rows, y, _weights(sample_weight), self.client, Columns(names=column_names(X))
        )
        if self.kernel == "precomputed" and dataset.n_rows != dataset.n_features:
            shape = f"{dataset.n_rows}x{dataset.n_features}"
            raise InvalidInput(f"Precomputed matrix must be a square matrix. Input is a {shape} matrix.")
        self._check_labels(dataset)
        plan = Plan(task=self._task, params=self._params(given | own, dataset))
        if self.client is None and dataset.n_rows <= MOST_ROWS:
            runner = Float64Runner(self.device)
        self._adopt(self._train(dataset, plan, runner), function)
        self._sparse = sparse.issparse(rows._meta if is_dask(rows) else rows) or dataset.is_sparse
        self.shape_fit_ = shape or (dataset.n_rows, dataset.n_features)
        self.fit_status_ = int(not self.report_["converged"])
        self._tell()
        return self

    @property
    def support_(self) -> Array:
        return self._fitted.support.astype(np.int32)

    @property
    def n_support_(self) -> Array:
        return self._fitted.class_sizes.astype(np.int32)

    @property
    def support_vectors_(self) -> Any:
        """Sparse after a fit on sparse rows, and empty with a precomputed kernel or a function."""
        vectors = self._fitted.support_vectors
        if self._model.kernel.name == "precomputed":
            return np.empty((0, 0))
        return self._like_x(SparseRows.of(vectors).to_scipy() if self._sparse else as_dense(vectors)).astype(np.float64)

    @property
    def dual_coef_(self) -> Any:
        coefficients = self._fitted.dual_coef
        if not self._sparse:
            return coefficients
        # With its zeros stored, as programs that read its `data` expect.
        places = np.indices(coefficients.shape).reshape(2, -1)
        return sparse.csr_matrix((coefficients.ravel(), tuple(places)), coefficients.shape)

    @property
    def coef_(self) -> Any:
        """The linear kernel's weights, read only: the outputs are `X @ coef_.T + intercept_`."""
        weights = self._like_x(super().coef_.copy())
        (weights.data if self._sparse else weights).flags.writeable = False
        return weights

    @property
    def n_iter_(self) -> Any:
        """SMO's steps: for a classifier, those of each pair of classes."""
        steps = np.asarray(self._fitted.steps)
        return steps.astype(np.int32) if self._task == "classification" else int(steps[0])

    @property
    def _gamma(self) -> float:
        """Private in scikit-learn, yet the only way there to learn what "scale" came to."""
        return self._fitted.kernel.gamma

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def _task_params(self, y: Any) -> dict[str, Any]:
        """Values for `Params` that depend on the task and its labels."""
        return {}

    def _params(self, given: dict[str, Any], dataset: Dataset) -> Params:
        values = {name: value for name, value in given.items() if name in Params.model_fields}
        values |= {name: stand_in for name, (end, stand_in) in _STAND_INS.items() if values.get(name) == end}
        if values["gamma"] == "scale" and dataset.moments.count < dataset.n_rows:  # rows of weight 0 count there too
            everything = dataset.visit(_moments, dict.fromkeys(range(dataset.n_chunks)))
            values["gamma"] = gamma_for_scale(Moments.join(everything), None)
        if not values.get("probability"):  # nothing else is random in scikit-learn
            values["random_state"] = 0
        # With no sub-sample smaller than the data, a fit that stops short cannot give way to the mean rule.
        exact = {"refine": True, "gap": 0, "subsample_size": MAX_SUBSAMPLE_SIZE, "missing": "error"}
        kernel = "precomputed" if callable(self.kernel) else self.kernel
        steps = None if self.max_iter == -1 else max(self.max_iter, 1)
        return parse(Params, values | exact | {"kernel": kernel, "formulation": self._formulation, "max_steps": steps})

    def _train(self, dataset: Dataset, plan: Plan, runner: Runner) -> Model:
        return train(dataset, plan, runner, advises=False)

    def _tell(self) -> None:
        report = self.report_
        if self.verbose:
            print(
                f"[KMDR] {report['stop_reason']} after {np.sum(self.n_iter_):,} steps on {report['device_name']}: "
                f"objective {report['dual_objective']:.6g}, {report['support_vectors']:,} support vectors"
            )
        if self.fit_status_:
            why = f"max_iter={self.max_iter}" if 0 <= self.max_iter <= np.max(self.n_iter_) else report["stop_reason"]
            cure = "Consider pre-processing your data with StandardScaler or MinMaxScaler."
            _warn("not_converged", f"Solver terminated early ({why}).  {cure}", stacklevel=4)
        for code, text in zip(report["warning_codes"], report["warnings"], strict=True):
            if code in _ABOUT_THE_RUN:
                _warn(code, text, stacklevel=4)

    def _like_x(self, matrix: Any) -> Any:
        return sparse.csr_matrix(matrix) if self._sparse else matrix

    def _new_predictor(self) -> Predictor:
        return Predictor(self._model, self.device, precise=self._model.support_vectors.nbytes < 8 * _FLOAT64_VALUES)

    def _rows_to_predict(self, X: Any) -> Any:
        X, trained = super()._rows_to_predict(X), self._input_names()
        if trained and column_names(X) not in (None, trained):
            raise InvalidInput(f"The feature names should match those that were passed during fit, in order: {trained}")
        if sparse.issparse(X) and not self._sparse:
            raise InvalidInput(f"cannot use sparse input in {type(self).__name__!r} trained on dense data")
        return _checked(X)


def _checked(X: Any) -> Any:
    """As numbers, or refused in scikit-learn's words. Rows on a cluster or a GPU stay there."""
    if is_dask(X) or held(X):
        return X
    return check_array(on_host(X), accept_sparse="csr", dtype=(np.float64, np.float32), input_name="X")


def _weights(given: Any) -> Floats | None:
    if given is None:
        return None
    weights: Floats = np.maximum(np.asarray(on_host(given), np.float64), 0)
    if not weights.any():
        raise InvalidInput("Invalid input - all samples have zero or negative weights.")
    return weights


def _moments(chunk: Chunk, _: None) -> Moments:
    return Moments.of(chunk.X)
