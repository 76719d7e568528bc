"""A run of training rows, the checks that it must pass, and what is known of it without reading it again."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats, Matrix
from kmdr_service.backends.held_rows import HeldRows, on_host
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.data.matrix import from_scipy, is_scipy
from kmdr_service.data.moments import Moments
from kmdr_service.data.splitting import as_groups, as_order
from kmdr_service.errors import InvalidInput
from kmdr_service.runtime.jit import compiled
from kmdr_service.runtime.threads import spread

MAX_CLASSES = 1000
_FEW_LABELS = 16  # for which a comparison with each is quicker than a search
_NO_LABEL = ("None", "nan", "NaN", "NaT", "<NA>")
MAX_MAGNITUDE = 1e100  # squares, and sums of them, must stay finite in float64
# The parts of a chunk that have one value a row: the name in a message, and what gives them their dtype.
_VECTORS: dict[str, tuple[str, Callable[[Any], Array]]] = {
    "y": ("y", np.asarray),
    "weights": ("the weights", partial(np.asarray, dtype=np.float64)),
    "groups": ("the groups", as_groups),
    "order": ("the order", as_order),
}


@dataclass(frozen=True, eq=False)
class Chunk:
    X: Matrix
    y: Array | None = None
    weights: Floats | None = None  # a row of weight 0 takes no part in training
    ids: dict[str, Array] | None = None  # by column name: object arrays of text, as the file has it
    groups: Array | None = None  # int64, equal for the rows that must stay on one side of a split
    order: Floats | None = None  # rows are tested only on a model of earlier ones

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, rows: slice | Array) -> "Chunk":
        X = self.X[rows] if isinstance(rows, slice) else take_rows(self.X, rows)
        ids = self.ids and {name: texts[rows] for name, texts in self.ids.items()}
        return Chunk(X, ids=ids, **{name: part[rows] for name, part in self._vectors().items()})

    @classmethod
    def join(cls, chunks: Sequence["Chunk"]) -> "Chunk":
        if len(chunks) == 1:
            return chunks[0]
        X = np.concatenate([chunk.X for chunk in chunks])
        vectors = _joined([chunk._vectors() for chunk in chunks])
        return cls(X, ids=_joined([chunk.ids or {} for chunk in chunks]) or None, **vectors)

    def normalised(self) -> "Chunk":
        """With the dtypes and shapes that training relies on."""
        X, vectors = as_matrix(self.X), {name: _VECTORS[name][1](part) for name, part in self._vectors().items()}
        for name, part in vectors.items():
            if part.shape != (len(X),):
                raise InvalidInput(
                    f"{_VECTORS[name][0]} must have one value for each of the {len(X)} rows, not shape {part.shape}"
                )
        return Chunk(X if isinstance(X, SparseRows | HeldRows) else np.ascontiguousarray(X), ids=self.ids, **vectors)

    def _vectors(self) -> dict[str, Array]:
        return {name: part for name in _VECTORS if (part := getattr(self, name)) is not None}

    def usable_rows(self) -> Array:
        return np.arange(len(self)) if self.weights is None else np.flatnonzero(self.weights)

    def label_order(self, labels: Array) -> Array:
        """The usable rows, by label and then by position. `labels` are sorted and include all of theirs."""
        assert self.y is not None
        if self.weights is not None:
            rows = self.usable_rows()
            return rows[_by_label(labels, self.y[rows])]
        return _by_label(labels, self.y)


@dataclass(frozen=True, eq=False)
class Summary:
    """Of a chunk's usable rows; only `rows` counts them all."""

    rows: int
    features: Moments
    total_weight: float
    has_labels: bool
    target: Moments | None = None  # where the labels are numbers
    labels: Array | None = None  # sorted; None if there are more than MAX_CLASSES
    label_counts: Array | None = None
    label_weights: Floats | None = None
    # For each column, over all the rows; None if there are none. `features` takes a blank for its column's mean.
    blanks: Array | None = None  # of sparse rows, it ends with the last column that has any

    @classmethod
    def of(cls, chunk: Chunk, first_row: int = 0) -> "Summary":
        """Raises InvalidInput at a value that cannot be trained on, counting rows from `first_row`."""
        rows, features, blanks = len(chunk), Moments.of(chunk.X), None
        used = features.used
        if np.isnan(used.variance).any() or not np.abs([used.low, used.high]).max(initial=0) <= MAX_MAGNITUDE:
            check_values(chunk.X, "X", first_row, blanks=True)
            X, blanks = _filled_with_means(on_host(chunk.X))
            chunk = dataclasses.replace(chunk, X=X)
            features = Moments.of(chunk.X)
        if chunk.y is not None and chunk.y.dtype.kind in "OMm":
            _check_labels_present(chunk.y, first_row)
        if chunk.y is not None and chunk.y.dtype.kind == "f":
            check_values(chunk.y, "y", first_row)
        if chunk.weights is not None:
            check_values(chunk.weights, "the weights", first_row)
            if (chunk.weights < 0).any():
                raise InvalidInput(f"row {first_row + np.argmax(chunk.weights < 0)} has a negative weight")
            if not chunk.weights.all():
                chunk = chunk[chunk.usable_rows()]
                features = Moments.of(chunk.X)
        total_weight = float(len(chunk) if chunk.weights is None else chunk.weights.sum())
        summary = cls(rows, features, total_weight, chunk.y is not None, blanks=blanks)
        return summary if chunk.y is None else summary._with_labels(chunk.y, chunk.weights)

    def _with_labels(self, y: Array, weights: Floats | None) -> "Summary":
        try:
            labels, counts = _counted(y)
        except TypeError:
            raise InvalidInput("the labels mix types that cannot be sorted") from None
        is_numeric = y.dtype.kind in "biuf"
        if len(labels) > MAX_CLASSES:
            return dataclasses.replace(self, target=Moments.of(y.astype(np.float64)[:, None]) if is_numeric else None)
        target = Moments.of_counted(labels, counts) if is_numeric else None
        totals = counts if weights is None else np.bincount(label_codes(labels, y), weights, len(labels))
        return dataclasses.replace(
            self, target=target, labels=labels, label_counts=counts, label_weights=totals.astype(np.float64)
        )


def label_codes(labels: Array, y: Array) -> Array:
    """The place of each of `y` among the sorted `labels`, in a narrow type."""
    if len(labels) > _FEW_LABELS or y.dtype.kind not in "biuf":
        return np.searchsorted(labels, y).astype(np.int16)
    codes = np.zeros(len(y), np.uint8)
    for label in labels[:-1]:
        codes += y > label
    return codes


def _by_label(labels: Array, y: Array) -> Array:
    codes = label_codes(labels, y)
    if len(labels) != 2:
        return np.argsort(codes, kind="stable")
    order = np.empty(len(codes), np.int64)
    _part_in_two(codes.astype(np.uint8, copy=False), len(codes) - int(np.count_nonzero(codes)), order)
    return order


@compiled
def _part_in_two(codes: Array, zeros: int, order: Array) -> None:
    """Several times as quick as a sort."""
    ones = 0
    for row in range(len(codes)):
        order[np.uint64(zeros + ones if codes[row] else row - ones)] = row
        ones += codes[row] != 0


def _counted(y: Array) -> tuple[Array, Array]:
    """The sorted labels and their counts. Two numbers need no sort."""
    if y.dtype.kind in "biuf" and len(y):
        ends = np.unique([y.min(), y.max()])
        if (counts := np.array([np.count_nonzero(y == end) for end in ends])).sum() == len(y):
            return ends, counts
    return np.unique(y, return_counts=True)


def _filled_with_means(X: Matrix) -> tuple[Matrix, Array]:
    """Also the count of blanks in each column."""
    if not isinstance(X, SparseRows):
        is_blank = np.isnan(X)
        blanks = is_blank.sum(axis=0)
        means = np.nansum(X, axis=0, dtype=np.float64) / np.maximum(len(X) - blanks, 1)
        return np.where(is_blank, means.astype(X.dtype), X), blanks
    is_blank = np.isnan(X.values)
    blanks = np.bincount(X.columns[is_blank])
    totals = np.bincount(X.columns[~is_blank], X.values[~is_blank], len(blanks))[: len(blanks)]
    values = X.values.copy()
    values[is_blank] = (totals / np.maximum(len(X) - blanks, 1))[X.columns[is_blank]]
    return dataclasses.replace(X, values=values), blanks


def _joined(parts: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def as_matrix(X: Any) -> Any:
    """A NumPy or CuPy matrix, or sparse rows, of float32 or float64, with the same values."""
    if isinstance(X, SparseRows | HeldRows):
        return X
    if is_scipy(X):
        return from_scipy(X)
    X = X if hasattr(X, "__cuda_array_interface__") else np.asarray(X)
    if X.ndim != 2 or not X.shape[1]:
        raise InvalidInput(
            f"X must be a matrix with a row for each example and at least one column, not shape {X.shape}"
        )
    if X.dtype.kind not in "biuf":
        raise InvalidInput(f"X must hold real numbers, not {X.dtype}")
    return X.astype(np.float32 if np.can_cast(X.dtype, np.float32) else np.float64, copy=False)


def check_values(values: Any, name: str, first_row: int = 0, blanks: bool = False) -> None:
    """Refuse infinity and huge numbers and, unless it stands for `blanks`, NaN."""
    rows, values = (values, values.values) if isinstance(values, SparseRows) else (None, on_host(values))
    sizes, limit = abs(values), np.float64(MAX_MAGNITUDE)
    faults = sizes > limit if blanks else ~(sizes <= limit)
    if faults.any():
        place = np.unravel_index(int(faults.argmax()), values.shape)
        value = float(values[place])
        place = place if rows is None else (rows.entry_rows[place], rows.columns[place])
        column = f", column {place[1]}" if len(place) == 2 else ""
        what = {"nan": "NaN", "inf": "infinity"}.get(str(abs(value)), f"{value:g} (the limit is {MAX_MAGNITUDE:g})")
        advice = "; to have blanks filled, train with `missing` set to 'fill'" if (name, what) == ("X", "NaN") else ""
        if advice and rows is not None:
            advice = "; blanks in sparse rows are not filled"
        raise InvalidInput(f"{name} holds {what} in row {first_row + place[0]}{column}, counting from 0{advice}")


def _check_labels_present(y: Array, first_row: int) -> None:
    if y.dtype.kind != "O":
        rows = np.flatnonzero(np.isnat(y)).tolist()
    else:
        # A test by value would not do: the text "nan" is a label, and pandas' NA is neither equal nor unequal.
        rows = [row for row, label in enumerate(y) if not isinstance(label, str) and str(label) in _NO_LABEL]
    if rows:
        raise InvalidInput(f"y is missing in row {first_row + rows[0]}, counting from 0: give it a label or drop it")


def take_rows(X: Matrix, rows: Array) -> Matrix:
    """`X[rows]`, on all threads."""
    if isinstance(X, SparseRows | HeldRows):
        return X[rows]
    out = np.empty((len(rows), X.shape[1]), X.dtype)
    # Any mode but the default writes straight to `out`.
    spread(lambda start, stop: X.take(rows[start:stop], 0, out[start:stop], "clip"), len(rows), X.shape[1] + 8)
    return out
