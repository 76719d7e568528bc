"""An opened data file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.data.columns import Columns

if TYPE_CHECKING:
    from kmdr_service.data.chunks import Chunk


@dataclass(frozen=True)
class DataFile:
    """Opening reads a file once, to learn its shape and its labels' type; `chunks()` reads it again, piece by piece."""

    format: str  # libsvm, csv, arff, parquet, xlsx, npz, npy or frame
    columns: Columns
    n_rows: int
    n_features: int
    warnings: list[str]
    chunks: Callable[[], Iterator["Chunk"]]
    is_sparse: bool = False  # the form of its chunks
    may_be_dense: bool = True  # whether its rows are within the limits of a dense array


def narrowed(values: Array) -> Array:
    """The values as float32 if that changes none of them, else as float64."""
    if np.can_cast(values.dtype, np.float32):
        return values.astype(np.float32, copy=False)
    with np.errstate(over="ignore", under="ignore"):
        single = values.astype(np.float32)
    is_exact = np.count_nonzero(single != values) == np.count_nonzero(np.isnan(single))
    return single if is_exact else values.astype(np.float64, copy=False)
