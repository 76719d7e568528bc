"""A trained model, as plain host arrays."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from kmdr_service.arrays import Array, Floats, Matrix
from kmdr_service.backends.held_rows import on_host
from kmdr_service.backends.kernels import Kernel
from kmdr_service.backends.sparse.matrix import SparseRows, as_dense
from kmdr_service.data.columns import Columns
from kmdr_service.model.one_vs_one import join_class_sums
from kmdr_service.preprocessing.preparation import Preparation
from kmdr_service.preprocessing.scaling import Scaling
from kmdr_service.runtime.memory import check_fits_memory

Task = Literal["classification", "regression", "one_class"]


@dataclass(frozen=True, eq=False)
class Model:
    """Shapes and signs are those of scikit-learn's public attributes.

    There is one output for each pair of classes (i, j), i < j, ordered and signed as `one_vs_one` says;
    regression and one class have a single output.
    Regression coefficients are in the user's units, whatever scaling training applied to the target.
    """

    task: Task
    kernel: Kernel
    support_vectors: Matrix  # (vectors, features), float32 or float64, coded rows as given, grouped by class
    dual_coef: Floats  # (classes - 1, vectors); one row where there are no classes
    intercept: Floats  # (outputs,)
    class_sizes: Array  # support vectors of each class; one entry where there are no classes
    support: Array  # training row of each support vector
    classes: Array | None = None  # sorted labels, as given
    preparation: Preparation = Preparation()  # noqa: RUF009 - frozen; a class attribute, which old pickles fall back on
    scaling: Scaling | None = None  # of the prepared features
    # (outputs, 2): A and B of 1 / (1 + exp(A f + B)), the probability of the class that a positive output f means.
    sigmoids: Floats | None = None
    positive: int = 1  # of two classes, the one that `threshold`, precision and recall are about
    threshold: float | None = None  # the probability from which it is predicted, in place of the sign of the output
    # Whether probabilities are levelled so that the predicted class leads.
    # Not with class weights or a threshold, nor from LIBSVM's files.
    predicts_likeliest: bool = True
    # Class numbers, the winner of a tie in votes first. LIBSVM's files bring their own; None is sorted order.
    tie_order: Array | None = None
    columns: Columns = field(default_factory=Columns)
    steps: Array | None = None  # SMO's for each output of an exact SVM that was just trained; no file holds them
    report: dict[str, Any] = field(default_factory=dict)  # JSON; see `report.Report`

    def __post_init__(self) -> None:
        vars(self)["support_vectors"] = on_host(self.support_vectors)

    @property
    def n_features(self) -> int:
        """The width of the coded rows that it takes."""
        return int(self.support_vectors.shape[1])

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.support_vectors, SparseRows)

    @property
    def class_starts(self) -> Array:
        return np.concatenate([[0], np.cumsum(self.class_sizes)]).astype(np.int64)

    @property
    def scaled_vectors(self) -> Array:
        """The support vectors as the kernel sees them, but dense."""
        vectors: Array = as_dense(self.preparation.apply(self.support_vectors))
        return self.scaling.apply(vectors) if self.scaling else vectors

    @cached_property
    def linear_weights(self) -> Floats:
        """(outputs, features): the linear kernel's weight vectors, which act on scaled rows."""
        groups = list(map(slice, self.class_starts[:-1], self.class_starts[1:]))
        vectors = self.preparation.apply(self.support_vectors).to_scipy() if self.is_sparse else self.scaled_vectors
        check_fits_memory(8 * len(groups) * len(self.dual_coef) * vectors.shape[1], "the model's weight vectors")
        sums = np.stack([self.dual_coef[:, group] @ vectors[group] for group in groups])
        if self.is_sparse and self.scaling:
            totals = np.stack([self.dual_coef[:, group].sum(axis=1, keepdims=True) for group in groups])
            sums = (sums - totals * self.scaling.offset) * self.scaling.factor
        return join_class_sums(sums)

    @property
    def linear_function(self) -> tuple[Floats, Floats]:
        """The linear kernel's weights and intercepts for prepared rows, before scaling."""
        function = self.linear_weights, self.intercept
        return self.scaling.unscaled(*function) if self.scaling else function
