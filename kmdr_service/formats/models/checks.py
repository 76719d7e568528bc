"""What must hold of a model before it is trusted or written, whichever file it came from."""

from typing import get_args

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.kernels import Kernel
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.data.chunks import MAX_CLASSES
from kmdr_service.data.matrix import MAX_SPARSE_FEATURES, are_rising, check_compressed
from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.model.model import Model
from kmdr_service.preprocessing.preparation import AnyStep
from kmdr_service.preprocessing.step import places_of
from kmdr_service.preprocessing.tf_idf import TfIdf
from kmdr_service.runtime.memory import check_fits_memory

MAX_MODEL_FEATURES = MAX_SPARSE_FEATURES
MAX_DEGREE = 100


def check_model(model: Model) -> None:
    """Raise InvalidInput unless the parts are finite and fit one another."""
    if model.is_sparse:
        _check_sparse(model.support_vectors)
    if model.support_vectors.ndim != 2:
        raise InvalidInput("support_vectors is not a matrix")
    n_vectors, n_features = model.support_vectors.shape
    check_width(n_features)
    _check_kernel(model.kernel)
    if model.kernel.name == "precomputed":
        _check_precomputed(model)
    n_groups = _count_classes(model)
    n_outputs = max(1, n_groups * (n_groups - 1) // 2)
    vectors = model.support_vectors.values if model.is_sparse else model.support_vectors
    known = np.where(np.isnan(vectors), 0, vectors) if model.preparation.fills else vectors
    _check_array("support_vectors", known, vectors.shape, "float32", "float64")
    _check_columns(model)
    n_features = _prepared_width(model)
    _check_array("dual_coef", model.dual_coef, (max(1, n_groups - 1), n_vectors), "float64")
    _check_array("intercept", model.intercept, (n_outputs,), "float64")
    _check_array("class_sizes", model.class_sizes, (n_groups,), "int32", "int64")
    _check_array("support", model.support, (n_vectors,), "int32", "int64")
    if model.class_sizes.min() < 0 or sum(model.class_sizes.tolist()) != n_vectors:
        raise InvalidInput(f"class_sizes does not add up to the {n_vectors:,} support vectors")
    if model.scaling:
        _check_array("scaling_offset", model.scaling.offset, (n_features,), "float64")
        _check_array("scaling_factor", model.scaling.factor, (n_features,), "float64")
    if model.sigmoids is not None:
        if model.classes is None:
            raise InvalidInput(f"a {model.task} model has no class probabilities")
        _check_array("sigmoids", model.sigmoids, (n_outputs, 2), "float64")
    if model.positive != 1 and (model.positive != 0 or n_groups != 2):
        raise InvalidInput("its positive class is not one of two")
    if model.threshold is not None and not (0 < model.threshold < 1 and n_groups == 2 and model.sigmoids is not None):
        raise InvalidInput("a threshold lies between 0 and 1, and needs the probabilities of two classes")
    if model.tie_order is not None:
        _check_array("tie_order", model.tie_order, (n_groups,), "int64")
        if n_groups < 3 or sorted(model.tie_order) != list(range(n_groups)):
            raise InvalidInput("tie_order is not an order of three or more classes")
    if model.kernel.name == "linear" and not model.is_sparse and n_outputs > n_vectors:
        check_fits_memory(8 * n_groups**2 * n_features, "the model's weight vectors")


def _check_sparse(vectors: SparseRows) -> None:
    """Compiled code follows these indices unchecked."""
    check_width(vectors.width)
    if any(part.ndim != 1 for part in (vectors.starts, vectors.columns, vectors.values)) or not len(vectors.starts):
        raise InvalidInput("the sparse support vectors are not three vectors")
    _check_array("support_starts", vectors.starts, vectors.starts.shape, "int64")
    _check_array("support_columns", vectors.columns, (int(vectors.starts[-1]),), "int32")
    check_compressed(vectors.starts, vectors.columns, len(vectors.values), vectors.shape, "support_vectors")
    if not are_rising(vectors):
        raise InvalidInput("the columns of a support vector do not rise")


def check_width(n_features: int) -> None:
    if n_features < 1:
        raise InvalidInput("the model has no features")
    if n_features > MAX_MODEL_FEATURES:
        raise LimitExceeded(f"the model has {n_features:,} features; the limit is {MAX_MODEL_FEATURES:,}")


def check_class_count(n_classes: int) -> None:
    if not 2 <= n_classes <= MAX_CLASSES:
        raise InvalidInput(f"a classifier has 2 to {MAX_CLASSES:,} classes, and this one has {n_classes:,}")


def _check_kernel(kernel: Kernel) -> None:
    if not (0 <= kernel.gamma < np.inf and np.isfinite(kernel.coef0) and 0 <= kernel.degree <= MAX_DEGREE):
        raise InvalidInput(f"the kernel needs a finite gamma >= 0, a finite coef0 and a degree from 0 to {MAX_DEGREE}")


def _check_precomputed(model: Model) -> None:
    """Compiled code follows each vector's one column unchecked."""
    vectors = model.support_vectors
    if not model.is_sparse or (vectors.lengths != 1).any() or (vectors.values != 1).any():
        raise InvalidInput("the support vectors of a precomputed kernel are not unit rows")
    if model.scaling or model.preparation.steps:
        raise InvalidInput("a precomputed kernel takes no scaling or preparation")


def _count_classes(model: Model) -> int:
    if (model.task == "classification") != (model.classes is not None):
        raise InvalidInput("a classifier has classes, and no other model does")
    if model.classes is None:
        return 1
    check_class_count(len(model.classes))
    try:
        is_sorted = (model.classes[:-1] < model.classes[1:]).all()
    except (TypeError, ArithmeticError):
        is_sorted = np.False_
    if not is_sorted:
        raise InvalidInput("the classes are not distinct and sorted")
    return len(model.classes)


def _check_array(name: str, array: Array, shape: tuple[int, ...], *dtypes: str) -> None:
    if array.shape != shape or array.dtype.name not in dtypes:
        raise InvalidInput(f"{name} is {array.dtype} of shape {array.shape}, not {dtypes[-1]} of shape {shape}")
    if not np.isfinite(array).all():
        raise InvalidInput(f"{name} holds NaN or infinity")


def _prepared_width(model: Model) -> int:
    if not (model.preparation.steps or model.columns.levels or model.columns.texts):
        return model.n_features
    kinds = [type(step) for step in model.preparation.steps]
    if kinds != [kind for kind in get_args(AnyStep) if kind in kinds]:
        raise InvalidInput("its steps of preparation are repeated or out of order")
    features = model.preparation.features(model.columns, model.n_features)
    if places_of(features, "code"):
        raise InvalidInput("it has a category that no step of preparation codes")
    if model.columns.texts and not (model.is_sparse and TfIdf in kinds):
        raise InvalidInput("it has a text column, and its words are not sparse or not weighed")
    check_width(len(features) + model.columns.word_features)
    return len(features) + model.columns.word_features


def _check_columns(model: Model) -> None:
    columns = model.columns
    if columns.index_base not in (None, 0, 1):
        raise InvalidInput("the index base is neither 0 nor 1")
    special = [*columns.categories, *columns.levels, *columns.dates, *columns.texts]
    if not set(special) <= set(columns.names or ()) or len(set(special)) < len(special):
        raise InvalidInput("a categorical, date or text column is not among the model's columns, or has two kinds")
    if list(columns.texts) != [name for name in columns.names or [] if name in columns.texts]:
        raise InvalidInput("its text columns are out of order")
    if not all([*columns.categories.values(), *columns.levels.values()]):
        raise InvalidInput("a categorical column has no values")
    if min(columns.texts.values(), default=1) < 1:
        raise InvalidInput("a text column has no features")
    if columns.names is not None:
        named = columns.word_features + sum(len(columns.categories.get(name, [name])) for name in columns.names)
        if named != model.n_features:
            raise InvalidInput(f"the columns name {named:,} features, and the model has {model.n_features:,}")
