"""Sparse rows on the host."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Matrix
from kmdr_service.backends.held_rows import on_host
from kmdr_service.runtime.jit import compiled, read_only
from kmdr_service.runtime.memory import check_fits_memory
from kmdr_service.runtime.threads import spread


@dataclass(frozen=True, eq=False)
class SparseRows:
    """CSR: row i is the entries `starts[i]:starts[i + 1]`, whose columns rise and lie below `width`.

    It answers `len`, `shape`, taking rows and `np.concatenate` as an array does, and nothing makes it dense unasked.
    """

    starts: Array  # int64, from 0
    columns: Array  # int32
    values: Array  # float32 or float64
    width: int
    ndim = 2

    @classmethod
    def of(cls, X: Matrix) -> "SparseRows":
        """Of a NumPy or CuPy matrix, or of sparse rows."""
        if isinstance(X, SparseRows):
            return X
        X = X if isinstance(X, np.ndarray) else X.get()
        is_entry = X != 0
        columns = np.broadcast_to(np.arange(X.shape[1], dtype=np.int32), X.shape)[is_entry]
        return cls(starts_of(is_entry.sum(axis=1)), columns, X[is_entry], X.shape[1])

    @classmethod
    def join(cls, parts: Sequence[Matrix]) -> "SparseRows":
        rows = list(map(cls.of, parts))
        if len({part.width for part in rows}) > 1:
            raise ValueError("the rows to join differ in width")
        columns, values = (np.concatenate([getattr(part, name) for part in rows]) for name in ("columns", "values"))
        return cls(starts_of(np.concatenate([part.lengths for part in rows])), columns, values, rows[0].width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def itemsize(self) -> int:
        return self.values.itemsize

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.columns.nbytes + self.values.nbytes

    @property
    def lengths(self) -> Array:
        return np.diff(self.starts)

    @property
    def entry_rows(self) -> Array:
        """The row of each entry."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def parts(self) -> tuple[Array, Array, Array]:
        """For compiled code."""
        return read_only(self.starts), read_only(self.columns), read_only(self.values)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: slice | Array) -> "SparseRows":
        if isinstance(rows, slice):
            first, stop, step = rows.indices(len(self))
            if step == 1:
                starts = self.starts[first : max(first, stop) + 1]
                entries = slice(starts[0], starts[-1])
                return SparseRows(starts - starts[0], self.columns[entries], self.values[entries], self.width)
            rows = np.arange(first, stop, step)
        firsts = self.starts[:-1][rows]
        starts = starts_of(self.starts[1:][rows] - firsts)
        columns, values = np.empty(starts[-1], np.int32), np.empty(starts[-1], self.dtype)
        fixed = (*self.parts[1:], firsts, starts, columns, values)
        spread(lambda first, stop: _copy_rows(*fixed, first, stop), len(firsts), len(values) / max(len(firsts), 1))
        return SparseRows(starts, columns, values, self.width)

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise TypeError("sparse rows are made dense only by `dense`")

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        return self.join(*arguments) if function is np.concatenate and not options else NotImplemented

    def astype(self, dtype: Any) -> "SparseRows":
        return replace(self, values=self.values.astype(dtype, copy=False))

    def keeping(self, is_kept: Array) -> "SparseRows":
        """With only some of the entries."""
        return SparseRows(starts_of(is_kept)[self.starts], self.columns[is_kept], self.values[is_kept], self.width)

    def between(self, first: int, stop: int) -> "SparseRows":
        """`X[:, first:stop]`"""
        kept = self.keeping((first <= self.columns) & (self.columns < stop))
        return replace(kept, columns=kept.columns - np.int32(first), width=stop - first)

    def beside(self, right: "SparseRows") -> "SparseRows":
        """`np.hstack`"""
        is_right = np.tile([False, True], len(self)).repeat(np.column_stack([self.lengths, right.lengths]).ravel())
        columns = np.empty(len(is_right), np.int32)
        values = np.empty(len(is_right), np.result_type(self.dtype, right.dtype))
        columns[~is_right], values[~is_right] = self.columns, self.values
        columns[is_right], values[is_right] = right.columns + self.width, right.values
        return SparseRows(self.starts + right.starts, columns, values, self.width + right.width)

    def dense(self) -> Array:
        check_fits_memory(
            len(self) * self.width * self.itemsize, f"{len(self):,} rows of {self.width:,} features, made dense,"
        )
        X = np.zeros(self.shape, self.dtype)
        X[self.entry_rows, self.columns] = self.values
        return X

    def to_scipy(self) -> Any:
        from scipy.sparse import csr_matrix

        return csr_matrix((self.values, self.columns, self.starts), self.shape)


def as_dense(X: Matrix) -> Any:
    """Sparse or held rows as a NumPy array, and any other matrix as it is."""
    return X.dense() if isinstance(X, SparseRows) else on_host(X)


def row_values(X: Matrix) -> int:
    """The numbers that a row holds, for budgets of memory: an entry of a sparse row is a column and a value."""
    return 2 * len(X.values) // max(len(X), 1) + 2 if isinstance(X, SparseRows) else int(X.shape[1])


def starts_of(lengths: Array) -> Array:
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


@compiled
def _copy_rows(
    columns: Array,
    values: Array,
    firsts: Array,
    starts: Array,
    new_columns: Array,
    new_values: Array,
    first: int,
    stop: int,
) -> None:
    for row in range(first, stop):
        source, target = np.uint64(firsts[row]), np.uint64(starts[row])
        for entry in range(np.uint64(starts[row + 1] - starts[row])):
            new_columns[target + entry], new_values[target + entry] = columns[source + entry], values[source + entry]
