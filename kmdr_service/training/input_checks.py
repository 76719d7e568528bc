"""Everything that can be refused before any work is queued."""

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.data.chunks import MAX_CLASSES
from kmdr_service.data.dataset import Dataset
from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.preprocessing.preparation import coded_features
from kmdr_service.preprocessing.weights import weights_by_name
from kmdr_service.training.calibration import MIN_CLASS_ROWS
from kmdr_service.training.labels import check_nu, class_weights, look_like_quantities, positive_class
from kmdr_service.training.params import Plan, Search
from kmdr_service.training.precomputed import check_precomputed

_REGRESSION_SCORES = ("rmse", "mae", "r2")


def with_task(plan: Plan, dataset: Dataset) -> Plan:
    """With `auto`, a task that was not given is found from the label."""
    if not plan.params.auto or "task" in plan.model_fields_set:
        return plan
    if not dataset.has_labels:
        raise InvalidInput("the data has no labels: name the column with `label`, or set `task` to 'one_class'")
    return plan.model_copy(update={"task": "regression" if look_like_quantities(dataset) else "classification"})


def check(dataset: Dataset, plan: Plan) -> None:
    if not dataset.moments.count:
        raise InvalidInput("every row's weight is zero, so there is nothing to train on")
    if plan.task != "one_class" and not dataset.has_labels:
        raise InvalidInput(f"{plan.task} needs labels, and the data has none")
    if plan.task == "regression" and dataset.summaries[0].target is None:
        raise InvalidInput("regression needs a numeric target, and the labels are text")
    check_precomputed(dataset, plan)
    if dataset.is_sparse and not dataset.columns.texts:
        _check_sparse(dataset, plan)
    if plan.params.missing == "error" and dataset.blanks is not None:
        features = coded_features(dataset.columns, dataset.n_features)
        blank = [f"{count:,} in {it.source!r}" for it, count in zip(features, dataset.blanks, strict=False) if count]
        raise InvalidInput(
            f"`missing` is 'error', and the data has blanks (NaN): {', '.join(blank[:20])}"
            f"{' ...' * (len(blank) > 20)}. Fill them in, or set `missing` to 'fill'"
        )
    for params in plan.search.candidates(plan.params) if plan.search else [plan.params]:
        if plan.task == "classification":
            class_weights(params, *_classes(dataset))
            positive_class(params, _classes(dataset)[0])
            check_nu(params, dataset)
        elif params.probability or params.class_weight is not None:
            raise InvalidInput(f"probability and class_weight are for classification, not {plan.task}")
        elif params.threshold is not None or params.positive_label is not None:
            raise InvalidInput(f"threshold and positive_label are for classification, not {plan.task}")
    if plan.params.feature_weights is not None:
        weights_by_name(plan.params.feature_weights, dataset.columns, dataset.n_features)
    sizes = _classes(dataset)[1] if plan.task == "classification" else np.array([dataset.moments.count])
    sizes = sizes - test_counts(sizes, plan.test_fraction)
    if plan.test_fraction and sizes.sum() == dataset.moments.count:
        raise InvalidInput(f"test_fraction {plan.test_fraction:g} sets no row aside: raise it, or give more rows")
    if plan.params.probability or plan.params.threshold is not None:
        _need_rows(dataset, plan, sizes, MIN_CLASS_ROWS, "calibrating probabilities")
    if plan.search:
        _check_search(plan, plan.search)
    if plan.search and (plan.search.grid or not plan.params.auto):
        _need_rows(dataset, plan, sizes, plan.search.folds, f"a search with {plan.search.folds} folds")


def test_counts(sizes: Array, fraction: float | None) -> Array:
    """The rows of each stratum to set aside; one always stays."""
    counts: Array = np.minimum(np.rint(sizes * (fraction or 0)).astype(np.int64), sizes - 1)
    return counts


def _classes(dataset: Dataset) -> tuple[Array, Array]:
    classes = dataset.classes
    if classes is None:
        raise LimitExceeded(
            f"there are more than {MAX_CLASSES:,} classes; for a continuous target use task 'regression'"
        )
    if len(classes) < 2:
        raise InvalidInput(
            f"classification needs at least two classes, but the training rows have one class, {classes.tolist()[0]!r}"
        )
    sizes = dataset.chunk_class_counts.sum(axis=0)
    if classes.dtype.kind == "f" and len(classes) > max(20, sizes.sum() / 4) and (classes % 1).any():
        raise InvalidInput(f"the labels look continuous, with {len(classes)} different values: use task 'regression'")
    return classes, sizes


def _check_sparse(dataset: Dataset, plan: Plan) -> None:
    """Filling and ranks need dense columns."""
    if dataset.blanks is not None:
        raise InvalidInput(
            f"the sparse rows hold NaN, first in column {dataset.blanks.nonzero()[0][0]}, counting from 0, and blanks "
            "in sparse rows are not filled: fill them in, or give the rows dense"
        )
    if any(it.scaling == "rank" for it in (plan.search.candidates(plan.params) if plan.search else [plan.params])):
        raise InvalidInput("scaling 'rank' would make sparse rows dense: use another, or give the rows dense")


def _check_search(plan: Plan, search: Search) -> None:
    if plan.task == "one_class":
        raise InvalidInput("a search needs labels to score against, and one_class has none")
    is_nu, is_regression = plan.params.formulation == "nu", plan.task == "regression"
    uses = {"nu": is_nu, "epsilon": is_regression and not is_nu, "C": is_regression or not is_nu}
    if unused := [name for name in search.grid if not uses.get(name, True)]:
        owners = {
            "nu": "one_class and formulation 'nu'",
            "epsilon": "regression with formulation 'c'",
            "C": "formulation 'c'",
        }
        raise InvalidInput(f"{unused[0]} is for {owners[unused[0]]}, and changes nothing here: take it out of the grid")
    if search.scoring and (search.scoring in _REGRESSION_SCORES) != (plan.task == "regression"):
        raise InvalidInput(f"scoring {search.scoring!r} does not apply to {plan.task}")


def _need_rows(dataset: Dataset, plan: Plan, sizes: Array, least: int, purpose: str) -> None:
    if sizes.min() >= least:
        return
    if plan.task != "classification":
        raise InvalidInput(f"{purpose} needs {least} rows to train on, and there are {sizes[0]}")
    label = np.asarray(dataset.classes).tolist()[sizes.argmin()]
    raise InvalidInput(f"{purpose} needs {least} rows of every class, and class {label!r} has {sizes.min()}")
