"""Which form rows take, dense or sparse, and sparse rows from what callers and files give."""

from typing import Any

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.runtime.memory import SURELY_FITS, available_bytes

MAX_SPARSE_FEATURES = 1 << 24
NARROW = 512  # features; the dense kernels skip zeros, or multiply them faster than the sparse ones could avoid them
_DENSE_SHARE = 1 / 8
_FEW_CELLS = 1 << 18


def suits_dense(n_rows: int, width: int, entries: int) -> bool:
    """Whether rows with so many non-zeros cost less as a dense array."""
    return width <= NARROW or n_rows * width <= max(entries / _DENSE_SHARE, _FEW_CELLS)


def fits_dense(n_rows: int, width: int, itemsize: int) -> bool:
    return (n_bytes := n_rows * width * itemsize) <= SURELY_FITS or n_bytes <= available_bytes() // 2


def is_scipy(X: Any) -> bool:
    return type(X).__module__.startswith("scipy.sparse")


def from_scipy(X: Any) -> SparseRows:
    """Of any SciPy format and index type. As in SciPy, indices may come in any order, and repeated ones add up."""
    if X.ndim != 2 or not X.shape[1]:
        raise InvalidInput(
            f"X must be a matrix with a row for each example and at least one column, not shape {X.shape}"
        )
    if X.dtype.kind not in "biuf":
        raise InvalidInput(f"X must hold real numbers, not {X.dtype}")
    check_sparse_width(X.shape[1])
    if X.format in ("csr", "csc"):  # SciPy trusts their arrays, and would write past the end of its own
        check_compressed(X.indptr, X.indices, len(X.data), X.shape if X.format == "csr" else X.shape[::-1], "X")
    given = X.tocsr()
    # Made anew, since SciPy remembers that a matrix was in order even after its arrays were changed.
    rows = type(given)((given.data, given.indices, given.indptr), given.shape)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    values = rows.data.astype(np.float32 if np.can_cast(X.dtype, np.float32) else np.float64, copy=False)
    columns = rows.indices.astype(np.int32, copy=False)
    return without_zeros(SparseRows(rows.indptr.astype(np.int64), columns, values, int(X.shape[1])))


def without_zeros(X: SparseRows) -> SparseRows:
    return X if X.values.all() else X.keeping(X.values != 0)


def check_sparse_width(width: int) -> None:
    if width > MAX_SPARSE_FEATURES:
        raise LimitExceeded(f"The data has {width:,} features, and the limit is {MAX_SPARSE_FEATURES:,}.")


def check_compressed(starts: Array, indices: Array, n_values: int, shape: tuple[int, ...], name: str) -> None:
    """That CSR arrays point nowhere outside each other and the shape."""
    if starts.shape != (shape[0] + 1,) or starts[0] != 0 or (starts[1:] < starts[:-1]).any():
        raise InvalidInput(f"{name} is damaged: its index pointers do not rise from 0 in {shape[0]:,} steps")
    if indices.shape != (n_values,) or starts[-1] > n_values:
        raise InvalidInput(f"{name} is damaged: it has other numbers of indices and values than its pointers say")
    used = indices[: starts[-1]]
    if len(used) and not 0 <= used.min() <= used.max() < shape[1]:
        raise InvalidInput(f"{name} is damaged: it has an index outside 0 to {shape[1] - 1:,}")


def are_rising(X: SparseRows) -> bool:
    is_first = np.zeros(len(X.columns) + 1, bool)
    is_first[X.starts] = True
    return bool(((X.columns[1:] > X.columns[:-1]) | is_first[1:-1]).all())
