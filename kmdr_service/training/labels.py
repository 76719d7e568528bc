"""What the labels say of the task, and which classes the parameters name."""

import math

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.subset import RowSubset, SubsetStatistics
from kmdr_service.errors import InvalidInput
from kmdr_service.training.params import Params

_FEW_CLASSES = 20
_FEW_FRACTIONS = 5


def look_like_quantities(dataset: Dataset) -> bool:
    """Whether the labels are numbers to predict, rather than the names of classes."""
    classes, counts = dataset.classes, dataset.class_counts
    if dataset.summaries[0].target is None:
        return False
    if classes is None or counts is None:
        return True
    if len(classes) <= 2 or classes.dtype.kind not in "iuf":
        return False
    is_whole = not (classes % 1).any()
    if counts.mean() < 2 or not is_whole:
        return bool(counts.mean() < 2 or len(classes) > _FEW_FRACTIONS)
    # Many classes are numbered from 0 or 1 without a gap, and none is rare as the extremes of a count are.
    is_numbering = (
        classes[0] in (0, 1) and classes[-1] - classes[0] < len(classes) and counts.min() >= counts.mean() / 10
    )
    return len(classes) > _FEW_CLASSES and not is_numbering


def class_weights(params: Params, classes: Array, sizes: Array) -> Floats:
    if params.class_weight == "balanced":
        balanced: Floats = sizes.sum() / (len(sizes) * sizes)
        return balanced
    weights, strangers = np.full(len(classes), np.nan), []
    for name, weight in (params.class_weight or {}).items():
        if (place := _place_of(name, classes)) is None:
            strangers.append(name)
        elif not weight:
            raise InvalidInput(f"class_weight gives class {name!r} the weight 0: remove its rows, or weight them 0")
        else:
            weights[place] = weight
    # While every class has its key, a spare one is no misspelling: a fold may well lack a class.
    if strangers and np.isnan(weights).any():
        raise _no_such_class("class_weight", strangers[0], classes)
    return np.where(np.isnan(weights), 1.0, weights)


def check_nu(params: Params, dataset: Dataset) -> None:
    """Each class of a pair must supply half of nu times their weight, which is hardest for the most uneven pair."""
    if params.formulation != "nu":
        return
    classes, subset = np.asarray(dataset.classes), RowSubset.of(dataset, by_class=True)
    totals = class_weights(params, classes, subset.sizes) * SubsetStatistics(dataset, subset).class_weights
    largest = 2 * totals.min() / (totals.min() + totals.max())
    if params.nu > largest * (1 + 1e-12):
        rare, common = (classes.tolist()[place] for place in (totals.argmin(), totals.argmax()))
        unit = 10.0 ** (math.floor(math.log10(largest)) - 3)
        raise InvalidInput(
            f"nu = {params.nu:g} is infeasible, since class {rare!r} is too rare beside class {common!r}: "
            f"the largest that would do is {math.floor(largest / unit + 1e-9) * unit:.4g}"
        )


def positive_class(params: Params, classes: Array) -> int:
    """Its place in `classes`."""
    for name in ("positive_label", "threshold"):
        if getattr(params, name) is not None and len(classes) != 2:
            raise InvalidInput(f"{name} is for two classes, and there are {len(classes):,}")
    place = 1 if params.positive_label is None else _place_of(str(params.positive_label), classes)
    if place is None:
        raise _no_such_class("positive_label", str(params.positive_label), classes)
    return place


def _place_of(name: str, classes: Array) -> int | None:
    """By its spelling, or else by its value: "1.0" and "True" name the class 1."""
    labels = classes.tolist()
    if name in (names := [str(label) for label in labels]):
        return names.index(name)
    try:
        return int(labels.index(float({"true": "1", "false": "0"}.get(name.lower(), name))))
    except ValueError:
        return None


def _no_such_class(parameter: str, name: str, classes: Array) -> InvalidInput:
    shown = ", ".join(map(str, classes[:20].tolist())) + " ..." * (len(classes) > 20)
    return InvalidInput(f"{parameter} names {name!r}, which is not a class; the classes are {shown}")
