"""The rows that a model takes, and the one place that knows that their width can be open.

A LIBSVM model file records no width: its rows may have more features than its support vectors list. As in LIBSVM,
the vectors are then zero in the rest.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Matrix
from kmdr_service.backends.held_rows import on_host
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.data.columns import Columns
from kmdr_service.data.matrix import check_sparse_width, suits_dense
from kmdr_service.errors import InvalidInput
from kmdr_service.model.filled_cells import FilledCells
from kmdr_service.model.model import Model
from kmdr_service.runtime.memory import check_fits_memory

OPEN_WIDTH = "open_width"  # the key in the report of an imported model


@dataclass(frozen=True)
class Inputs:
    """What readers need to know of a model to line rows up with it."""

    columns: Columns
    n_features: int  # of the coded matrix
    is_open: bool = False
    fills: bool = False  # whether blanks and values that training never saw are taken, or refused
    is_precomputed: bool = False  # whether a row is kernel values, one for each training row

    @classmethod
    def of(cls, model: Model) -> "Inputs":
        is_open, is_precomputed = model.report.get(OPEN_WIDTH) is True, model.kernel.name == "precomputed"
        return cls(model.columns, model.n_features, is_open, model.preparation.fills, is_precomputed)

    def counter(self) -> FilledCells:
        """An empty count of the cells that the model fills in."""
        return FilledCells(self.columns, self.fills)

    def width_for(self, given: int) -> int:
        """The width to read rows at, if they have `given` features."""
        return max(given, self.n_features) if self.is_open else self.n_features

    def has_serials(self, highest_index: int) -> bool:
        """Whether index 0 of LIBSVM text is no value, but the serial number that a precomputed kernel's rows have."""
        return self.is_precomputed and (self.columns.index_base == 1 or highest_index >= self.n_features)

    def check_spelt_out(self, given: int) -> None:
        """LIBSVM text may leave features of 0 out, but no kernel values. `given` is the most that a line has."""
        if self.is_precomputed and given < self.n_features:
            raise InvalidInput(
                f"The model has a precomputed kernel, so a line needs its values with {self.n_features:,} training "
                f"rows, and none has more than {given:,}."
            )

    def without_serials(self, X: Matrix) -> Matrix:
        """A model that was trained on rows with serial numbers takes a matrix of such rows too."""
        was_numbered = self.is_precomputed and self.columns.index_base == 1 and not self.is_open
        if not was_numbered or X.shape[1] != self.n_features + 1:
            return X
        return X.between(1, X.width) if isinstance(X, SparseRows) else on_host(X)[:, 1:]

    def closed_at(self, n_features: int | None) -> "Inputs":
        """With the width that the user's `n_features` states, if any."""
        if n_features is not None and n_features != self.width_for(n_features):
            has = f"at least {self.n_features:,}" if self.is_open else f"{self.n_features:,}"
            raise InvalidInput(f"The option `n_features` is {n_features:,}, and the model has {has}.")
        return self if n_features is None else dataclasses.replace(self, n_features=n_features, is_open=False)

    def warnings(self, width: int) -> list[str]:
        note = (
            f"The rows have {width:,} features and the LIBSVM model lists {self.n_features:,}; as in LIBSVM, its "
            "support vectors are taken as zero in the rest."
        )
        return [note] if width > self.n_features and not self.is_precomputed else []

    def folded(self, X: Matrix) -> Matrix:
        """Rows for `with_width(model, n_features + 1)`, which so serves every width without growing.

        Where every support vector is zero a kernel sees only the row's length, so one feature stands for the rest.
        """
        if isinstance(X, SparseRows):
            rest, length = X.between(self.n_features, X.width), np.zeros(len(X))
            with np.errstate(over="ignore"):
                np.hypot.at(length, rest.entry_rows, rest.values)
            return X.between(0, self.n_features).beside(SparseRows.of(length[:, None]))
        X = X if isinstance(X, np.ndarray) else X.get()
        with np.errstate(over="ignore"):  # an infinite length is refused like any other infinity
            length = np.hypot.reduce(X[:, self.n_features :], axis=1, dtype=np.float64, initial=0)
        return np.column_stack([X[:, : self.n_features], length])


def with_width(model: Model, n_features: int | None) -> Model:
    """`model` for rows of just this width, which must be one that it takes."""
    if n_features is None or Inputs.of(model).closed_at(n_features) == Inputs.of(model):
        return model
    vectors = model.support_vectors
    if model.is_sparse or not suits_dense(len(vectors), n_features, vectors.size):
        check_sparse_width(n_features)
        vectors = dataclasses.replace(SparseRows.of(vectors), width=n_features)
    else:
        check_fits_memory(8 * len(vectors) * n_features, "the model's support vectors")
        vectors = np.pad(vectors, ((0, 0), (0, n_features - model.n_features)))
    report = model.report | {"features": n_features, OPEN_WIDTH: False}
    return dataclasses.replace(model, support_vectors=vectors, report=report)
