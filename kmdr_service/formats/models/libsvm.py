"""LIBSVM's model files, read and written.

LIBSVM's outputs are `sum(coef K) - rho`, one for each pair of classes in the order of its `label` line, and a positive
one means the earlier class of the pair. The file records neither the width nor the index base of its rows. We take
the base to be 0 if a support vector has index 0, else 1, and the width from the highest index; so that ours read back
unchanged, the first vector that we write spells out its first and last feature even where they are zero.
With a precomputed kernel a vector is `0:serial`, the index of its value in the rows to predict.
"""

import dataclasses
from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, TypeVar

import numpy as np

from kmdr_service.arrays import Array, Floats, Matrix
from kmdr_service.backends.kernels import Kernel, KernelName
from kmdr_service.backends.sparse.matrix import SparseRows, starts_of
from kmdr_service.data.columns import Columns
from kmdr_service.data.matrix import suits_dense, without_zeros
from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.formats.models.checks import check_class_count, check_width
from kmdr_service.model.inputs import OPEN_WIDTH
from kmdr_service.model.model import Model, Task
from kmdr_service.model.one_vs_one import class_pairs, later_class_sign
from kmdr_service.training.precomputed import unit_rows

MAX_LINE_BYTES = 32 << 20
INT32 = range(-(2**31), 2**31)
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_TASKS: dict[str, Task] = {
    "c_svc": "classification",
    "nu_svc": "classification",
    "epsilon_svr": "regression",
    "nu_svr": "regression",
    "one_class": "one_class",
}
_SVM_TYPES = {"classification": "c_svc", "regression": "epsilon_svr", "one_class": "one_class"}
_KERNEL_KEYS: dict[KernelName, tuple[str, ...]] = {
    "linear": (),
    "poly": ("degree", "gamma", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
    "precomputed": (),
}
_KERNELS = {"polynomial" if name == "poly" else name: name for name in _KERNEL_KEYS}
_HEADER_KEYS = {"svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", "rho", "label", "nr_sv"}
_PROBABILITY_KEYS = {"probA", "probB", "prob_density_marks"}
Value = TypeVar("Value")
Lines = Iterator[tuple[int, list[bytes]]]


def is_libsvm_model(start: bytes) -> bool:
    return start.removeprefix(_BYTE_ORDER_MARK).lstrip().startswith(b"svm_type")


def read_libsvm_model(file: BinaryIO) -> Model:
    lines = _split_lines(file)
    header = _Header(lines)
    task, kernel_name = header.choice("svm_type", _TASKS), header.choice("kernel_type", _KERNELS)
    settings = {key: header.numbers(key, int if key == "degree" else float)[0] for key in _KERNEL_KEYS[kernel_name]}
    n_classes = header.numbers("nr_class", int).item() if task == "classification" else 2
    check_class_count(n_classes)
    n_outputs = n_classes * (n_classes - 1) // 2
    n_vectors = header.numbers("total_sv", int).item()
    dual_coef, vectors, index_base = _read_vectors(lines, n_vectors, n_classes - 1)
    if kernel_name == "precomputed":
        vectors, index_base = _at_serials(vectors, index_base), 1
    has_probabilities = not _PROBABILITY_KEYS.isdisjoint(header.fields)
    warnings = []
    if has_probabilities and task != "classification":
        warnings.append("The file's probability model is left out: only classifiers give probabilities here.")
    model = Model(
        task=task,
        kernel=Kernel(kernel_name, **{key: value.item() for key, value in settings.items()}),
        support_vectors=vectors,
        dual_coef=dual_coef,
        intercept=-header.numbers("rho", float, n_outputs),
        class_sizes=np.array([n_vectors]),
        support=np.full(n_vectors, -1),
        columns=Columns(index_base=index_base),
        report={
            "task": task,
            "imported_from": "libsvm",
            OPEN_WIDTH: True,
            "features": vectors.shape[1],
            "support_vectors": n_vectors,
            "warnings": warnings,
        },
    )
    if task != "classification":
        return model
    labels, sizes = header.numbers("label", int, n_classes), header.numbers("nr_sv", int, n_classes)
    if sizes.min() < 0 or sum(sizes.tolist()) != n_vectors:
        raise InvalidInput("nr_sv does not add up to total_sv")
    sigmoids = None
    if has_probabilities:
        sigmoids = np.column_stack([header.numbers(key, float, n_outputs) for key in ("probA", "probB")])
    as_in_file = dataclasses.replace(
        model, classes=labels, class_sizes=sizes, sigmoids=sigmoids, predicts_likeliest=False
    )
    order = np.argsort(labels)
    model = _flip_to_other_convention(_reorder_classes(as_in_file, order))
    # LIBSVM gives a tie in votes to the label that it lists first.
    return dataclasses.replace(model, tie_order=np.argsort(order)) if n_classes > 2 else model


def libsvm_lines(model: Model) -> Iterator[bytes]:
    _check_can_hold(model)
    kernel = model.kernel
    header: dict[str, Iterable[object]] = {
        "svm_type": [_SVM_TYPES[model.task]],
        "kernel_type": [theirs for theirs, ours in _KERNELS.items() if ours == kernel.name],
        **{key: [getattr(kernel, key)] for key in _KERNEL_KEYS[kernel.name]},
        "nr_class": [max(2, len(model.class_sizes))],
        "total_sv": [len(model.support_vectors)],
    }
    if model.classes is not None and len(model.classes) == 2:
        # With the larger label first, LIBSVM's decision values have our sign.
        model = _reorder_classes(_flip_to_other_convention(model), np.array([1, 0]))
    elif model.tie_order is not None:
        model = _reorder_classes(model, model.tie_order)
    header["rho"] = (-model.intercept).tolist()
    if model.classes is not None:
        header["label"] = map(int, model.classes)
        if model.sigmoids is not None:
            header["probA"], header["probB"] = model.sigmoids.T.tolist()
        header["nr_sv"] = model.class_sizes.tolist()
    header["SV"] = []
    for key, values in header.items():
        yield _line([key, *values])
    index_base = 0 if model.columns.index_base == 0 else 1
    if kernel.name == "precomputed":
        yield from _serial_lines(model)
        return
    for row, coefficients in enumerate(model.dual_coef.T):
        vector = SparseRows.of(model.support_vectors[row : row + 1])
        features = dict(zip(vector.columns.tolist(), vector.values.tolist(), strict=True))
        if row == 0:
            features = dict(sorted(({0: 0.0, vector.width - 1: 0.0} | features).items()))
        yield _line([*coefficients.tolist(), *(f"{column + index_base}:{value}" for column, value in features.items())])


def _serial_lines(model: Model) -> Iterator[bytes]:
    for row, (coefficients, place) in enumerate(zip(model.dual_coef.T, model.support_vectors.columns, strict=True)):
        yield _line([*coefficients.tolist(), f"0:{place + 1}", *[f"{model.n_features}:0"] * (row == 0)])


def _at_serials(vectors: Matrix, index_base: int) -> SparseRows:
    serials = SparseRows.of(vectors).between(0, 1).dense()[:, 0]
    if len(serials) and (index_base or not ((serials >= 1) & (serials < 2**31) & (serials % 1 == 0)).all()):
        raise InvalidInput("with a precomputed kernel each vector is 0:serial, a whole number from 1")
    check_width(width := max(int(serials.max(initial=1)), vectors.shape[1] - 1))
    return unit_rows(serials - 1, width)


class _Header:
    """The lines above `SV`."""

    def __init__(self, lines: Lines) -> None:
        self.fields: dict[str, list[bytes]] = {}
        for number, (first, *values) in lines:
            key = _shown(first)
            if key == "SV":
                return
            if key not in _HEADER_KEYS | _PROBABILITY_KEYS or key in self.fields:
                raise InvalidInput(f"line {number}: {key!r} is unknown or repeated")
            self.fields[key] = values
        raise InvalidInput("it is cut short before its SV line")

    def choice(self, key: str, choices: dict[str, Value]) -> Value:
        word = _shown(self._words(key, 1)[0])
        if word not in choices:
            raise InvalidInput(f"{key} {word!r} is not supported; it must be one of {', '.join(choices)}")
        return choices[word]

    def numbers(self, key: str, kind: Callable[[bytes], float], count: int = 1) -> Array:
        words = self._words(key, count)
        try:
            return np.array([kind(word) for word in words], dtype=np.int64 if kind is int else np.float64)
        except (ValueError, OverflowError):
            raise InvalidInput(f"{key} must hold {'integers' if kind is int else 'numbers'}") from None

    def _words(self, key: str, count: int) -> list[bytes]:
        if key not in self.fields:
            raise InvalidInput(f"it has no {key} line")
        if len(self.fields[key]) != count:
            raise InvalidInput(f"{key} has {len(self.fields[key]):,} values, not {count:,}")
        return self.fields[key]


def _split_lines(file: BinaryIO) -> Lines:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), start=1):
        if len(line) == MAX_LINE_BYTES:
            raise LimitExceeded(f"line {number} is longer than {MAX_LINE_BYTES:,} bytes")
        if words := line.removeprefix(_BYTE_ORDER_MARK).split():
            if not line.endswith(b"\n"):  # a number cut in half would otherwise pass for a whole one
                raise InvalidInput(f"line {number} has no line end, so the file may be cut short")
            yield number, words


def _read_vectors(lines: Lines, n_vectors: int, n_coefficients: int) -> tuple[Floats, Matrix, int]:
    """The coefficients, the vectors and their index base."""
    coefficients, values, indices, lengths = array("d"), array("d"), array("i"), array("q")
    for number, words in lines:
        if len(lengths) == n_vectors:
            raise InvalidInput(f"line {number}: there are more than the {n_vectors:,} vectors of total_sv")
        try:
            coefficients.extend(float(words[place]) for place in range(n_coefficients))
            previous = -1
            for word in words[n_coefficients:]:
                index, value = word.split(b":")
                indices.append(int(index))
                values.append(float(value))
                if indices[-1] <= previous:
                    raise ValueError
                previous = indices[-1]
        except (ValueError, IndexError, OverflowError):
            raise InvalidInput(
                f"line {number} is not {n_coefficients} coefficient(s) and then index:value pairs with rising indices"
            ) from None
        lengths.append(len(words) - n_coefficients)
    if len(lengths) != n_vectors:
        raise InvalidInput(f"it is cut short: total_sv is {n_vectors:,}, and it holds {len(lengths):,} vectors")
    index_base = int(np.min(indices, initial=1))
    n_features = int(np.max(indices, initial=index_base)) + 1 - index_base
    check_width(n_features)
    columns = np.array(indices, np.int32) - np.int32(index_base)
    rows = without_zeros(SparseRows(starts_of(np.array(lengths, np.int64)), columns, np.array(values), n_features))
    vectors = rows.dense() if suits_dense(n_vectors, n_features, len(values)) else rows
    return np.reshape(coefficients, (n_vectors, n_coefficients)).T.copy(), vectors, index_base


def _reorder_classes(model: Model, order: Array) -> Model:
    """The same classifier with `classes[order]`; before and after, a positive output means the earlier class."""
    assert model.classes is not None
    starts = model.class_starts
    members = [np.arange(starts[old], starts[old + 1]) for old in order]
    blocks = []
    for new, old in enumerate(order):
        # A vector has one coefficient for each other class, in order.
        rivals = np.delete(order, new)
        is_kept = (old < rivals) == (new <= np.arange(len(rivals)))
        blocks.append(
            np.where(is_kept, 1, -1)[:, None] * model.dual_coef[np.ix_(rivals - (rivals > old), members[new])]
        )
    first, second = class_pairs(len(order))
    output_of = np.zeros((len(order), len(order)), dtype=np.int64)
    output_of[first, second] = output_of[second, first] = np.arange(len(first))
    outputs, signs = output_of[order[first], order[second]], np.where(order[first] < order[second], 1.0, -1.0)
    rows = np.concatenate(members)
    return dataclasses.replace(
        model,
        classes=model.classes[order],
        class_sizes=model.class_sizes[order],
        support_vectors=model.support_vectors[rows],
        support=model.support[rows],
        dual_coef=np.hstack(blocks),
        intercept=signs * model.intercept[outputs],
        sigmoids=None if model.sigmoids is None else model.sigmoids[outputs] * np.column_stack([abs(signs), signs]),
    )


def _flip_to_other_convention(model: Model) -> Model:
    """LIBSVM's positive output always means the earlier class. This converts to and from ours, where that differs."""
    if later_class_sign(len(model.intercept)) < 0:
        return model
    sigmoids = None if model.sigmoids is None else model.sigmoids * [1, -1]
    return dataclasses.replace(model, dual_coef=-model.dual_coef, intercept=-model.intercept, sigmoids=sigmoids)


def _check_can_hold(model: Model) -> None:
    def refusal(what: str, way_round: str) -> InvalidInput:
        others = "kmdr" if model.columns.texts else "onnx or kmdr"
        return InvalidInput(f"a LIBSVM model file cannot hold {what}; {way_round}, or export as {others}")

    if steps := model.preparation.steps:
        way_round = "prepare the rows beforehand and train on plain numbers with `missing` set to 'error'"
        raise refusal(" or ".join(step.title for step in steps), way_round)
    for label in [] if model.classes is None else model.classes.tolist():
        is_number = isinstance(label, int | float | np.integer | np.floating) and not isinstance(label, bool)
        if not (is_number and label == int(label) and int(label) in INT32):
            raise refusal(f"the label {label!r:.60}, only 32-bit integers", "train on labels coded as integers")
    if model.kernel.name not in _KERNEL_KEYS:
        raise refusal(f"the {model.kernel.name} kernel", "train with another")
    if model.scaling:
        way_round = "scale the rows beforehand (as svm-scale does) and train without `scaling` and `feature_weights`"
        raise refusal("scaling or feature weights", way_round)
    if model.threshold is not None:
        raise refusal("a threshold", "train without `threshold` and apply it to the probabilities")
    if model.columns.categories:
        raise refusal("categorical columns", "one-hot code them beforehand and train without `categorical`")


def _line(words: Iterable[object]) -> bytes:
    return f"{' '.join(map(str, words))}\n".encode()


def _shown(word: bytes) -> str:
    return word[:40].decode(errors="replace")
