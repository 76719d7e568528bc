"""What all the estimators share."""

import copy
import inspect
import os
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any, ClassVar, Self, get_args

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from kmdr_service.arrays import Array, Floats, Matrix
from kmdr_service.backends.protocol import Device
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.matrix import fits_dense
from kmdr_service.errors import InvalidInput
from kmdr_service.estimators.inputs import GivenColumns, row_blocks, training_set
from kmdr_service.estimators.kernel_function import KernelArgument, KernelFunction
from kmdr_service.formats.models.files import ModelFormat, export_model
from kmdr_service.model.model import Model, Task
from kmdr_service.model.predictor import Predictor
from kmdr_service.preprocessing.preparation import coded_features
from kmdr_service.training.params import Params, Plan, parse
from kmdr_service.training.runner import Runner
from kmdr_service.training.train import train


class AdviceWarning(UserWarning):
    """The model is usable, but its report has advice: scale the features, refine, weigh a rare class.

    `code` says which, as in the report's `warning_codes`.
    """

    code: str | None = None


class Transient(dict[Any, Any]):
    """A cache that pickling and deep copying leave empty."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()


class KMDREstimator(BaseEstimator):  # type: ignore[misc]
    _task: ClassVar[Task]
    auto: bool
    device: Device
    client: Any
    missing: str | None
    kernel: KernelArgument
    _function: KernelFunction | None = None  # that the fit was given as its kernel

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        columns: GivenColumns = None,
        groups: Any = None,
        order: Any = None,
    ) -> Self:
        """Train, and return this estimator.

        X: (rows, features); a NumPy, CuPy or Dask array, a sparse matrix or a data frame. A frame (pandas, Polars,
            Arrow or Dask) may hold text, categories, dates and identifiers. NaN is a blank: see `missing`.
            With a precomputed kernel it is (rows, rows), and with a kernel function whatever that takes.
        y: (rows,) labels of any sortable type, or regression targets. One class ignores it.
        sample_weight: (rows,), multiplies C. A row of weight 0 takes no part.
        columns: from `read_dataset`, with its X; it lets the saved model read files like that one. Or, for a frame,
            column options that overrule what is found, such as `{"id": ["ticket"], "day_first": True}`.
        groups: (rows,); folds and test rows keep the rows of a group together.
        order: (rows,) numbers or dates; folds and test rows are then later than the rows that train for them.
        """
        plan = self._plan()
        if self._task == "one_class":
            y = None
        elif y is None:
            raise InvalidInput(f"{type(self).__name__} requires y to be passed, but the target y is None")
        runner, function = self._runner(), KernelFunction(self.kernel, X) if callable(self.kernel) else None
        X = function.values(X) if function else X
        dataset = training_set(self._task, X, y, sample_weight, self.client, columns, groups=groups, order=order)
        self._check_labels(dataset)
        model = train(dataset, plan, runner)
        self._adopt(model, function)
        self._remember_draws(dataset, plan)
        for code, text in zip(model.report["warning_codes"], model.report["warnings"], strict=True):
            _warn(code, text, stacklevel=3)
        return self

    def predict(self, X: Any) -> Array:
        """A class, a value, or +1 for an inlier and -1 for an outlier, for each row."""
        return self._predicted("labels", X)

    def save(self, path: str | os.PathLike[str], format: ModelFormat = "kmdr") -> None:
        """Write the model as `kmdr`, `libsvm` or `onnx`. `load_model` reads the first two."""
        export_model(self._fitted, format, path)

    @property
    def support_(self) -> Array:
        return self._fitted.support

    @property
    def support_vectors_(self) -> Matrix:
        """A NumPy array; or a CSR matrix for text, and for sparse training rows that would not fit in memory dense."""
        model = self._fitted
        vectors = model.columns.one_hot(model.support_vectors)
        if not model.is_sparse:
            return vectors
        rows = max(len(vectors), int(model.support.max(initial=0)) + 1)
        is_dense = not model.columns.texts and fits_dense(rows, vectors.width, vectors.itemsize)
        return vectors.dense() if is_dense else vectors.to_scipy()

    @property
    def n_support_(self) -> Array:
        return self._fitted.class_sizes

    @property
    def dual_coef_(self) -> Floats:
        return self._fitted.dual_coef

    @property
    def coef_(self) -> Floats:
        """The linear kernel's weights: the outputs are `X @ coef_.T + intercept_`, with or without `scaling`.

        Where columns are prepared, X stands for the features that `prepared_names_` lists.
        """
        model = self._fitted
        if model.kernel.name != "linear":
            raise AttributeError("coef_ is only available with the linear kernel")
        return model.linear_function[0]

    @property
    def intercept_(self) -> Floats:
        model = self._fitted
        return model.linear_function[1] if model.kernel.name == "linear" else model.intercept

    @property
    def n_features_in_(self) -> int:
        if self._function:
            raise AttributeError("n_features_in_ is not available with a kernel function, whose rows may be anything")
        names = self._input_names()
        return self._fitted.n_features if names is None else len(names)

    @property
    def feature_names_in_(self) -> Array:
        names = self._input_names()
        if names is None:
            raise AttributeError("feature_names_in_ is only available where the training columns had names")
        return np.array(names, dtype=object)

    @property
    def prepared_names_(self) -> Array:
        """The features that the kernel sees, after filling, date features and one-hot coding. Words follow them."""
        model = self._fitted
        return np.array([it.name for it in model.preparation.features(model.columns, model.n_features)], dtype=object)

    @property
    def best_params_(self) -> dict[str, Any]:
        """The best of a search's grid; or after `auto`, the ordinary parameters that train this model again."""
        return dict(copy.deepcopy((self._fitted.report.get("auto") or self._best_of_search())["params"]))

    @property
    def best_score_(self) -> float:
        """The best score of a search; or after `auto`, the accuracy or R² on rows that chose nothing."""
        scores = self._fitted.report.get("auto", {}).get("scores", {})
        name = "accuracy" if self._task == "classification" else "r2"
        return float(scores[name] if name in scores else self._best_of_search()["score"])

    @property
    def feature_importances_(self) -> Floats:
        """After `auto`: each input column's share of the effect on the scores. An identifier has none."""
        model = self._fitted
        if model.is_sparse and not model.columns.texts:
            raise AttributeError("feature_importances_ is not available for sparse rows")
        if not (shares := model.report.get("importances")):
            raise AttributeError("feature_importances_ is only available after a fit with auto=True")
        features = coded_features(model.columns, model.n_features)
        is_table = model.columns.levels or model.columns.ids or model.columns.texts
        sources = self._input_names() if is_table else [feature.source for feature in features]
        counts = Counter(sources)  # the features of a column that the reader has one-hot coded split its share
        return np.array([shares.get(source, 0.0) / counts[source] for source in sources or []])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.kernel == "precomputed"  # so that cross-validation cuts columns too
        tags.input_tags.allow_nan = self.missing != "error" and not tags.input_tags.pairwise
        return tags

    def __getstate__(self) -> dict[str, Any]:
        # A connection cannot be pickled; the copy works in its own process.
        state = {**super().__getstate__(), "client": None}
        # Emptied here too, because skops and MLflow save a dict's items whatever its `__reduce__` says.
        return state | {"_cache": {}} if "_cache" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle from an earlier release lacks the parameters that were added since.
        signature = inspect.signature(type(self).__init__).parameters
        defaults = {name: it.default for name, it in signature.items() if it.default is not it.empty}
        super().__setstate__(defaults | state)

    def __sklearn_clone__(self) -> Self:
        twin: Self = BaseEstimator.__sklearn_clone__(copy.copy(self))  # the copy has no client, which is shared
        twin.client = self.client
        return twin

    @property
    def _fitted(self) -> Model:
        check_is_fitted(self)
        return self._model

    def _input_names(self) -> list[str] | None:
        columns = self._fitted.columns
        if columns.levels or columns.ids or columns.texts:
            return columns.input_names
        return columns.feature_names

    def _store(self, arguments: dict[str, Any]) -> None:
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    def _plan(self) -> Plan:
        given = vars(self)  # get_params would inspect the constructor, which is slow beside a small fit on a GPU
        values = {name: _plain(value) for name, value in given.items() if name in Params.model_fields}
        values |= {"kernel": "precomputed"} if callable(self.kernel) else {}
        if self.auto:  # only what differs from its default is set
            values = {name: value for name, value in values.items() if value != Params.model_fields[name].default}
        params = parse(Params, values)
        job = {name: _plain(value) for name, value in given.items() if name in Plan.model_fields}
        return parse(Plan, {"task": self._task, "params": params, **job})

    def _runner(self) -> Runner:
        if self.device not in get_args(Device):
            raise InvalidInput(f"device: {self.device!r} is none of auto, cpu and cuda")
        if self.client is None:
            return Runner(self.device)
        from distributed import Client

        from kmdr_service.cluster.runner import ClusterRunner

        if not isinstance(self.client, Client) or self.client.asynchronous:
            raise InvalidInput("client must be None or a synchronous distributed.Client, such as Client(address)")
        return ClusterRunner(self.client, self.device)

    def _adopt(self, model: Model, function: KernelFunction | None = None) -> None:
        self._model, self._function = model, function
        self._cache = Transient()
        self.report_ = model.report

    def _check_labels(self, dataset: Dataset) -> None:
        """For what scikit-learn asks of a task beyond training's own checks."""

    def _remember_draws(self, dataset: Dataset, plan: Plan) -> None:
        """For a task that can show its sub-samples."""

    def _new_predictor(self) -> Predictor:
        return Predictor(self._model, self.device)

    def _rows_to_predict(self, X: Any) -> Any:
        return self._function.values(X) if self._function else X

    def _predicted(self, part: str, X: Any) -> Array:
        """One field of `Prediction`, for all rows."""
        model, parts = self._fitted, []
        if self.device not in self._cache:
            self._cache[self.device] = self._new_predictor()
        predictor: Predictor = self._cache[self.device]
        filled = predictor.inputs.counter()
        for rows in row_blocks(self._rows_to_predict(X), predictor.inputs):
            rows = predictor.inputs.without_serials(rows)
            width, name = rows.shape[1], type(self).__name__
            if width != predictor.inputs.width_for(width):  # in the words that scikit-learn's checks look for
                raise InvalidInput(
                    f"X has {width} features, but {name} is expecting {model.n_features} features as input"
                )
            for note in predictor.inputs.warnings(width):
                _warn("wider_rows", f"{note} Pass n_features={width} to load_model if that is right.", stacklevel=4)
            parts.append(getattr(predictor.predict(rows, part == "probabilities", pairs=part == "outputs"), part))
            filled.add(rows)
        for note in filled.warnings():
            _warn("filled_blanks", note, stacklevel=4)
        joined: Array = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return joined

    def _best_of_search(self) -> Any:
        if "search" not in self._fitted.report:
            raise AttributeError("best_params_ and best_score_ are only available after a fit with `search` or `auto`")
        return self._model.report["search"]["best"]


def _warn(code: str, text: str, stacklevel: int) -> None:
    warning = (ConvergenceWarning if code == "not_converged" else AdviceWarning)(text)
    warning.code = code
    warnings.warn(warning, stacklevel=stacklevel)


def _plain(value: Any) -> Any:
    """A parameter as it would be in a job's JSON: no NumPy types, and class labels as text."""
    if isinstance(value, np.random.RandomState):
        return int(value.randint(2**31 - 1))
    if isinstance(value, np.random.Generator):
        return int(value.integers(2**31 - 1))
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping) or hasattr(value, "to_dict"):  # such as a Series of weights by name
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value
