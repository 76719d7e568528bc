"""A model as an ONNX graph of standard operators, all in float64.

ONNX's own SVM operators hold float32, which cannot tell 100000001 from 100000003, so the graph spells the sums out.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.kernels import LINEAR, Kernel
from kmdr_service.data.columns import Columns
from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.model.model import Model
from kmdr_service.model.one_vs_one import class_pairs
from kmdr_service.model.probabilities import LEAD, MIN_PAIR_PROBABILITY
from kmdr_service.version import VERSION

OPSET = 17
IR_VERSION = 8
MAX_CONSTANT_BYTES = 2_000_000_000  # a protobuf message ends at 2 GiB
VECTORS_A_BLOCK = 1024  # a run holds rows x this many kernel values at a time
# Past this |z|^2 in the kernel's units, expanding |x - z|^2 into dot products costs float64 more than 1e-8 of an RBF
# value, or 1e-6 of an exponential one between equal rows.
MAX_EXPANDED_EXPONENT = {"rbf": 1e7, "exponential": 1e3}


class _Graph:
    """Collects nodes. An input is the name of an earlier result, or a constant."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.constant_bytes = 0

    def __call__(self, operator: str, *inputs: Any, results: int = 1, **attributes: Any) -> str:
        names = [f"{operator}_{len(self.nodes)}_{result}" for result in range(results)]
        self.nodes.append(helper.make_node(operator, list(map(self._name, inputs)), names, **attributes))
        return names[0]

    def output(self, name: str, value: str, dtype: Any, *row_shape: int) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.outputs.append(helper.make_tensor_value_info(name, element, ["rows", *row_shape]))

    def total(self, value: str, axis: int, keepdims: int = 0) -> str:
        return self("ReduceSum", value, [axis], keepdims=keepdims)

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        constant = np.asarray(value)
        self.check_room(constant.nbytes)
        self.constant_bytes += constant.nbytes
        self.constants.append(numpy_helper.from_array(constant, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def check_room(self, n_bytes: int) -> None:
        if self.constant_bytes + n_bytes > MAX_CONSTANT_BYTES:
            raise LimitExceeded("an ONNX file holds at most 2 GB, and this model needs more; export as kmdr or libsvm")


def onnx_bytes(model: Model) -> bytes:
    """The graph takes the public matrix `X` and gives `labels`, `scores` and, if calibrated, `probabilities`."""
    op = _Graph()
    rows = model.preparation.onnx(op, _coded(op, model.columns, "X"))
    if model.is_sparse and model.kernel.code != LINEAR:
        op.check_room(8 * len(model.support) * model.n_features)  # before the vectors are made dense
    rows = model.scaling.onnx(op, rows) if model.scaling else rows
    sums = op("MatMul", rows, model.linear_weights.T) if model.kernel.code == LINEAR else _sums(op, model, rows)
    outputs = op("Add", sums, model.intercept)
    if model.classes is not None:
        _classify(op, model, _onnx_labels(model.classes), outputs)
    else:
        scores = op("Squeeze", outputs, [1])
        if model.task == "regression":
            op.output("labels", scores, np.float64)
        else:
            op.output("labels", op("Where", op("Greater", scores, 0.0), 1, -1), np.int64)
        op.output("scores", scores, np.float64)
    width = model.columns.one_hot(model.support_vectors[:0]).shape[1]
    inputs = [helper.make_tensor_value_info("X", onnx.TensorProto.DOUBLE, ["rows", width])]
    exported = helper.make_model(
        helper.make_graph(op.nodes, f"kmdr_{model.task}", inputs, op.outputs, op.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="kmdr-service",
        producer_version=VERSION,
    )
    helper.set_model_props(exported, {"task": model.task, "columns": model.columns.model_dump_json()})
    content: bytes = exported.SerializeToString()
    return content


def _coded(op: _Graph, columns: Columns, X: str) -> str:
    """`Columns.coded`"""
    if not columns.levels:
        return X
    parts, start = [], 0
    for width, is_level in zip(*(part.tolist() for part in columns.public_widths()), strict=True):
        part = op("Slice", X, [start], [start + width], [1])
        parts.append(op("Sub", op("MatMul", part, np.arange(1.0, width + 1)[:, None]), 1.0) if is_level else part)
        start += width
    return op("Concat", *parts, axis=1)


def _sums(op: _Graph, model: Model, rows: str) -> str:
    """(rows, outputs): the kernel sums, each kernel value computed once."""
    kernel = model.kernel
    vectors = model.scaled_vectors.astype(np.float64, copy=False)
    if kernel.is_radial and len(vectors):
        centre = vectors.mean(axis=0)
        rows, vectors = op("Sub", rows, centre), vectors - centre
    largest = kernel.gamma ** (1 + (kernel.name == "exponential")) * (vectors**2).sum(axis=1).max(initial=0)
    is_far = kernel.is_radial and largest > MAX_EXPANDED_EXPONENT[kernel.name]
    block_size = max(32, VECTORS_A_BLOCK // vectors.shape[1]) if is_far else VECTORS_A_BLOCK
    class_sums = []
    for start, size in zip(model.class_starts.tolist(), model.class_sizes.tolist(), strict=False):
        total = None
        for block, coefficients in _blocks(vectors, model.dual_coef.T, start, start + size, block_size):
            values = _by_differences(op, kernel, rows, block) if is_far else _kernel(op, kernel, rows, block)
            part = op("MatMul", values, coefficients)
            total = op("Add", total, part) if total else part
        class_sums.append(total)
    joined = op("Concat", *class_sums, axis=1)
    if len(class_sums) == 1:
        return joined
    first, second = class_pairs(len(class_sums))
    width = len(model.dual_coef)
    halves = [op("Gather", joined, places, axis=1) for places in (first * width + second - 1, second * width + first)]
    return op("Add", *halves)


def _blocks(vectors: Floats, coefficients: Floats, start: int, stop: int, size: int) -> Iterator[tuple[Floats, Floats]]:
    if start == stop:  # runtimes differ on empty matrices, so a class without vectors gets one of weight zero
        yield np.zeros((1, vectors.shape[1])), np.zeros((1, coefficients.shape[1]))
    for first in range(start, stop, size):
        block = slice(first, min(first + size, stop))
        yield vectors[block], coefficients[block]


def _kernel(op: _Graph, kernel: Kernel, rows: str, vectors: Floats) -> str:
    # Gamma is folded into constant matrices: onnxruntime fuses a scalar factor into MatMul as float32.
    if kernel.is_radial:
        factor = kernel.gamma ** (1 + (kernel.name == "exponential"))
        row_terms = op("MatMul", op("Mul", rows, rows), np.full((vectors.shape[1], 1), factor))
        exponent = op("Sub", op("MatMul", rows, 2 * factor * vectors.T), factor * (vectors**2).sum(axis=1))
        exponent = op("Sub", exponent, row_terms)
        return op("Exp", exponent if kernel.name == "rbf" else op("Neg", op("Sqrt", op("Abs", exponent))))
    if kernel.name not in ("poly", "sigmoid"):
        raise InvalidInput(f"ONNX export lacks the {kernel.name} kernel; export as kmdr")
    affine = op("Add", op("MatMul", rows, kernel.gamma * vectors.T), float(kernel.coef0))
    return op("Tanh", affine) if kernel.name == "sigmoid" else op("Pow", affine, float(kernel.degree))


def _by_differences(op: _Graph, kernel: Kernel, rows: str, vectors: Floats) -> str:
    differences = op("Sub", op("Unsqueeze", rows, [1]), vectors)
    square = op.total(op("Mul", differences, differences), 2)
    return op("Exp", op("Mul", square if kernel.name == "rbf" else op("Sqrt", square), -float(kernel.gamma)))


def _classify(op: _Graph, model: Model, classes: Array, outputs: str) -> None:
    n_classes = len(classes)
    is_positive = op("Greater", outputs, 0.0)
    if n_classes == 2:
        predicted = op("Cast", op("Squeeze", is_positive, [1]), to=onnx.TensorProto.INT64)
        scores = op("Squeeze", outputs, [1])
    else:
        wins = op("Cast", is_positive, to=onnx.TensorProto.DOUBLE)
        votes = op.total(_pair_table(op, wins, n_classes, opposites_sum_to=1), 2)
        margins = op.total(_pair_table(op, outputs, n_classes, opposites_sum_to=0), 2)
        order = np.arange(n_classes) if model.tie_order is None else model.tie_order
        predicted = op("Gather", order, op("ArgMax", op("Gather", votes, order, axis=1), axis=1, keepdims=0))
        scores = op("Add", votes, op("Div", margins, op("Mul", op("Add", op("Abs", margins), 1.0), 3.0)))
    coupled = None
    if model.sigmoids is not None:
        exponent = op("Add", op("Mul", outputs, model.sigmoids[:, 0]), model.sigmoids[:, 1])
        positive = op("Div", 1.0, op("Add", op("Exp", exponent), 1.0))
        positive = op("Clip", positive, MIN_PAIR_PROBABILITY, 1 - MIN_PAIR_PROBABILITY)
        if n_classes == 2:
            coupled = op("Concat", op("Sub", 1.0, positive), positive, axis=1)
        else:
            coupled = _couple(op, _pair_table(op, positive, n_classes, opposites_sum_to=1), n_classes)
        coupled = _level(op, coupled, predicted, n_classes) if model.predicts_likeliest else coupled
    if model.threshold is not None:
        is_reached = op("GreaterOrEqual", op("Gather", coupled, model.positive, axis=1), model.threshold)
        predicted = op("Where", is_reached, model.positive, 1 - model.positive)
    op.output("labels", op("Gather", classes, predicted), classes.dtype)
    op.output("scores", scores, np.float64, *([] if n_classes == 2 else [n_classes]))
    if coupled:
        op.output("probabilities", coupled, np.float64, n_classes)


def _pair_table(op: _Graph, by_pair: str, n_classes: int, opposites_sum_to: float) -> str:
    """(rows, classes, classes): each pair's value above the diagonal, its opposite below, and zero on it."""
    first, second = class_pairs(n_classes)
    places = np.zeros((n_classes, n_classes), dtype=np.int64)
    places[first, second] = places[second, first] = np.arange(len(first))
    below = np.tri(n_classes, k=-1)
    return op("Add", op("Mul", op("Gather", by_pair, places, axis=1), below.T - below), opposites_sum_to * below)


def _couple(op: _Graph, beats: str, n_classes: int) -> str:
    """As in `model.probabilities`. ONNX has no solver; a positive definite system needs no pivoting in Gauss-Jordan."""
    identity = np.eye(n_classes)
    diagonal = op("Mul", op.total(op("Mul", beats, beats), 1, keepdims=1), identity)
    system = op("Add", op("Sub", 1.0, op("Mul", beats, op("Transpose", beats, perm=[0, 2, 1]))), diagonal)
    system = op("Pad", system, [0, 0, 0, 0, 0, 1], 1.0)
    for step in range(n_classes):
        row = op("Gather", system, [step], axis=1)
        row = op("Div", row, op("Gather", row, [step], axis=2))
        column = op("Sub", op("Gather", system, [step], axis=2), identity[:, [step]])
        system = op("Sub", system, op("Mul", column, row))
    solution = op("Max", op("Gather", system, n_classes, axis=2), 0.0)
    return op("Div", solution, op.total(solution, 1, keepdims=1))


def _level(op: _Graph, probabilities: str, predicted: str, n_classes: int) -> str:
    """As in `model.probabilities`: where the predicted class is not the likeliest, pool it with those above it."""
    is_predicted = op("Equal", op("Unsqueeze", predicted, [1]), np.arange(n_classes))
    own = op.total(op("Where", is_predicted, probabilities, 0.0), 1, keepdims=1)
    rivals = op("TopK", op("Where", is_predicted, 0.0, probabilities), [n_classes], results=2)
    pooled = op("Div", op("Add", own, op("CumSum", rivals, 1)), np.arange(2.0, n_classes + 2))
    level = op("ReduceMax", pooled, axes=[1])
    levelled = op("Where", is_predicted, op("Mul", level, 1 + LEAD), op("Min", probabilities, level))
    levelled = op("Div", levelled, op.total(levelled, 1, keepdims=1))
    return op("Where", op("Greater", own, op("Gather", rivals, [0], axis=1)), probabilities, levelled)


def _onnx_labels(classes: Array) -> Array:
    labels = classes.tolist()
    if all(isinstance(label, str) for label in labels):
        return classes.astype(object)
    numbers = np.array(labels) if classes.dtype == object else classes
    if numbers.dtype.kind in "biuf" and numbers.itemsize <= 8 and numbers.tolist() == labels:
        return numbers
    raise InvalidInput(
        f"ONNX labels are text or numbers of up to 64 bits, unlike {labels[-1]!r:.60}; "
        "train on labels turned into text, or export as kmdr"
    )
