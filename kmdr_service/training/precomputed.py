"""Training on a precomputed kernel: from the caller's matrix to rows that can stand alone, and back in the model."""

import dataclasses
from dataclasses import dataclass
from functools import partial

import numpy as np

from kmdr_service.arrays import Array, Floats, Matrix
from kmdr_service.backends.kernels import Kernel
from kmdr_service.backends.sparse.matrix import SparseRows, as_dense
from kmdr_service.data.chunks import Chunk, Summary
from kmdr_service.data.columns import Columns
from kmdr_service.data.dataset import Dataset, MemoryDataset
from kmdr_service.data.moments import Moments
from kmdr_service.errors import InvalidInput
from kmdr_service.model.model import Model
from kmdr_service.runtime.jit import compiled, read_only
from kmdr_service.runtime.memory import check_fits_memory
from kmdr_service.runtime.threads import spread
from kmdr_service.training.params import Plan
from kmdr_service.training.report import Advice

_LARGEST_VALUE = 1e30  # SMO compares pairs in float32
_ASYMMETRY = 1e-4  # of the largest value; less is rounding
_TILE = 64
_NEEDS_FEATURES = ("auto", "scaling", "feature_weights")


def check_precomputed(dataset: Dataset, plan: Plan) -> None:
    """What can be refused without reading the matrix."""
    candidates = plan.search.candidates(plan.params) if plan.search else [plan.params]
    kernels = {params.kernel for params in candidates}
    if "precomputed" not in kernels | {plan.params.kernel}:
        return
    if len(kernels | {plan.params.kernel}) > 1:
        raise InvalidInput("the data is either a precomputed kernel or features: take `kernel` out of the grid")
    for name in _NEEDS_FEATURES:
        if any(getattr(params, name) for params in candidates):
            raise InvalidInput(f"`{name}` needs features, and a precomputed kernel has none: leave it out")
    if dataset.columns.is_coded or dataset.columns.categories:
        raise InvalidInput("a precomputed kernel is all numbers, and the data has a category, a date or text")
    if dataset.blanks is not None or plan.params.missing == "fill":
        raise InvalidInput("blanks (NaN) in a precomputed kernel cannot be filled: give every value")
    if dataset.n_features < dataset.n_rows or (dataset.n_features > dataset.n_rows and dataset.columns.names):
        raise _not_square(dataset)


@dataclass(frozen=True, eq=False)
class Gram:
    """The caller's matrix is square, or else as in LIBSVM: a row starts with its serial number, which is its column."""

    numbered: Dataset  # row i is i + 1, and then its values with each training row
    places: Array  # of each training row among the `width` values of a row to predict
    width: int
    columns: Columns
    notes: list[Advice]

    @classmethod
    def of(cls, dataset: Dataset, plan: Plan) -> "Gram | None":
        """None for any other kernel."""
        check_precomputed(dataset, plan)
        if plan.params.kernel != "precomputed":
            return None
        rows, n, width, columns = dataset.load(), dataset.n_rows, dataset.n_features, dataset.columns
        given, places = as_dense(rows.X), np.arange(n)
        check_fits_memory(n * n * given.itemsize, f"a copy of the precomputed kernel of {n:,} rows")
        if has_serials := width > n:
            serials, width, columns = given[:, 0], width - 1, columns.model_copy(update={"index_base": 1})
            if len(np.intersect1d(serials, np.arange(1, width + 1))) < n:
                raise _not_square(dataset)
            places = serials.astype(np.int64) - 1
        X = np.empty((n, n + 1), given.dtype)
        X[:, 0] = np.arange(1, n + 1)
        notes = _write_symmetric(given, places + has_serials, X)
        return cls(_Numbered(dataclasses.replace(rows, X=X)), places, width, columns, notes)

    def finished(self, model: Model) -> Model:
        """A model of the numbered rows, for rows of kernel values alone."""
        return dataclasses.replace(
            model,
            kernel=Kernel("precomputed"),
            support_vectors=unit_rows(self.places[model.support], self.width),
            columns=self.columns,
            report=model.report | {"features": self.width, "params": model.report["params"] | {"gamma": "scale"}},
        )


def unit_rows(places: Array, width: int) -> SparseRows:
    """A model's support vectors: the product with one picks its kernel value out of a row."""
    return SparseRows(np.arange(len(places) + 1), places.astype(np.int32), np.ones(len(places)), width)


def vectors_of(dataset: Dataset, support: Array) -> Matrix:
    """The rows of any data set as support vectors. Those of a kernel matrix would be one more copy of most of it."""
    return unit_rows(support + 1, dataset.n_features) if isinstance(dataset, _Numbered) else dataset.take(support).X


class _Numbered(MemoryDataset):
    """Its values have been checked, and no statistic of them is ever used, so they are not read again."""

    def __init__(self, rows: Chunk) -> None:
        self._rows, summary = rows, Summary.of(dataclasses.replace(rows, X=rows.X[:, :1].copy()))
        features = Moments(summary.features.count, *np.zeros((4, rows.X.shape[1])))
        Dataset.__init__(self, [dataclasses.replace(summary, features=features)], Columns())


def _write_symmetric(given: Array, columns: Array, X: Array) -> list[Advice]:
    """Into `X[:, 1:]`. The QP's objective sees only the symmetric part, and SMO reads a row for a column."""
    extremes = np.zeros((-(-len(X) // _TILE), 2))
    spread(partial(_average_tiles, read_only(given), columns, X, extremes), len(extremes), 4 * _TILE * len(X))
    largest, difference = extremes.max(axis=0).tolist()
    if largest > _LARGEST_VALUE:
        raise InvalidInput(f"the precomputed kernel reaches {largest:.3g}; the limit is {_LARGEST_VALUE:g}")
    text = (
        f"The precomputed kernel is not symmetric: K[i, j] and K[j, i] differ by up to {difference:.3g}. Their mean "
        "was trained on. Check that its rows and columns are in the same order."
    )
    return [Advice("not_symmetric", text)] * (difference > _ASYMMETRY * largest)


@compiled
def _average_tiles(given: Array, columns: Array, X: Array, extremes: Floats, first: int, stop: int) -> None:
    """For the strips of rows `first:stop`: `X[i, 1 + j]` becomes the mean of `given[i, columns[j]]` and its mirror.

    `extremes[strip]` becomes the largest value, and the largest difference from a mirror.
    """
    n = len(X)
    for strip in range(first, stop):
        largest = difference = 0.0
        for left in range(0, n, _TILE):
            for i in range(strip * _TILE, min((strip + 1) * _TILE, n)):
                for j in range(left, min(left + _TILE, n)):
                    own, mirror = np.float64(given[i, columns[j]]), np.float64(given[j, columns[i]])
                    X[i, 1 + j] = (own + mirror) / 2
                    largest, difference = max(largest, abs(own)), max(difference, abs(own - mirror))
        extremes[strip, 0], extremes[strip, 1] = largest, difference


def _not_square(dataset: Dataset) -> InvalidInput:
    return InvalidInput(
        f"a precomputed kernel must be a square matrix, and this is {dataset.n_rows:,} x {dataset.n_features:,}; or, "
        "as in LIBSVM's text, each row starts with its own serial number (0:1, 0:2 ...) and then has all its values"
    )
