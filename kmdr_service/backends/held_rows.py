"""A caller's matrix that is read where it lies and as it is: in 16-bit floats, or on a GPU."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.runtime.jit import compiled, read_only
from kmdr_service.runtime.threads import spread

FORMATS = ("float32", "float64", "float16", "bfloat16")  # cells.cuh knows them by their position


@dataclass(frozen=True, eq=False)
class HeldRows:
    """It stands for a float32 matrix, or a float64 one. Choosing rows keeps it as it is; NumPy gets a host copy."""

    cells: Any  # a C-ordered NumPy or CuPy matrix; uint16 for the 16-bit formats
    format: str
    ndim = 2

    @property
    def is_on_gpu(self) -> bool:
        return not isinstance(self.cells, np.ndarray)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.cells.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64 if self.format == "float64" else np.float32)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return int(self.cells.nbytes)

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) and key.step is None:
            return HeldRows(self.cells[key], self.format)
        if isinstance(key, slice):
            key = np.arange(*key.indices(len(self)))
        if not (isinstance(key, np.ndarray) and key.ndim == 1 and key.dtype.kind in "iu"):
            return self.get()[key]
        if not self.is_on_gpu:
            return HeldRows(self.cells.take(key, axis=0), self.format)
        from kmdr_service.backends.cuda.held_rows import take_cells

        return HeldRows(take_cells(self.cells, key), self.format)

    def get(self) -> Array:
        """On the host, in `dtype`."""
        cells: Array = self._host_cells()
        if cells.itemsize > 2:
            return cells
        out, bits, values = np.empty(self.shape, np.float32), read_only(cells), _values_of(self.format)
        spread(lambda start, stop: _look_up(values, bits[start:stop], out[start:stop]), len(out), self.shape[1])
        return out

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.get(), dtype, copy=copy or None)

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldRows, (self._host_cells(), self.format)  # a worker may have another GPU, or none

    def _host_cells(self) -> Any:
        return self.cells.get() if self.is_on_gpu else self.cells


def on_host(X: Any) -> Any:
    return X.get() if isinstance(X, HeldRows) else X


@functools.cache
def _values_of(format: str) -> Array:
    """The float32 of each 16 bits. NumPy's own conversion is slower, and lacks bfloat16."""
    bits = np.arange(1 << 16, dtype=np.uint32)
    if format == "bfloat16":
        return (bits << 16).view(np.float32)
    return bits.astype(np.uint16).view(np.float16).astype(np.float32)


@compiled
def _look_up(values: Array, bits: Array, out: Array) -> None:
    for row in range(len(bits)):
        for column in range(bits.shape[1]):
            out[row, column] = values[bits[row, column]]
