"""Telling the libraries' arrays and frames apart without importing their packages."""

import sys
from typing import Any

import numpy as np

from kmdr_service.backends import has_gpu
from kmdr_service.backends.held_rows import FORMATS, HeldRows
from kmdr_service.errors import InvalidInput

_DLPACK_GPUS = (2, 13)  # CUDA's own memory, and its managed memory


def library(values: Any) -> str:
    return type(values).__module__.partition(".")[0]


def is_dask(values: Any) -> bool:
    return library(values) == "dask"


def is_cupy(values: Any) -> bool:
    return library(values) in ("cupy", "cupyx")


def is_frame(values: Any) -> bool:
    return hasattr(values, "columns") and (hasattr(values, "iloc") or library(values) in ("polars", "pyarrow"))


def is_sparse_frame(values: Any) -> bool:
    """A pandas frame whose columns all leave their zeros out."""
    is_pandas = library(values) == "pandas" and is_frame(values) and len(values.columns) > 0
    return is_pandas and all(getattr(dtype, "fill_value", None) == 0 for dtype in values.dtypes)


def on_host(values: Any) -> Any:
    if is_dask(values):
        values = values.compute()
    if is_cupy(values):
        return values.get()
    if _is_tensor(values):
        values = _plain_tensor(values).cpu()
        return (values.float() if _format(values) == "bfloat16" else values).numpy()
    if _is_on_gpu(values):
        return _as_cupy(values).get()
    if _format(values) == "bfloat16":
        return np.asarray(values).astype(np.float32)
    return values.to_pandas() if library(values) == "cudf" else values


def held(X: Any) -> HeldRows | None:
    """X as it is, if it is a matrix of 16-bit floats or one on a GPU. Any other goes through `on_host`."""
    format, shape = _format(X), getattr(X, "shape", ())
    if not (format in FORMATS[2:] or _is_on_gpu(X)) or is_dask(X) or len(shape) != 2 or not min(shape):
        return None
    if _is_tensor(X):
        X = _plain_tensor(X) if _is_on_gpu(X) else _plain_tensor(X).cpu()
        X = X.view(sys.modules["torch"].int16) if format in FORMATS[2:] else X  # NumPy has no bfloat16
    if _is_on_gpu(X):
        return _held_on_gpu(_as_cupy(X), format)
    if library(X) == "scipy" or isinstance(X, np.ma.MaskedArray) or not (cells := np.asarray(X)).dtype.isnative:
        return None
    return HeldRows(np.ascontiguousarray(cells).view(np.uint16), format)


def _held_on_gpu(cells: Any, format: str) -> HeldRows | None:
    with cells.device:
        if format not in FORMATS[2:]:
            if cells.dtype.kind not in "biuf":
                return None
            format = "float32" if np.can_cast(cells.dtype, np.float32) else "float64"
            return HeldRows(cells.astype(format, order="C", copy=False), format)
        bits = cells.view(np.uint16)
        return HeldRows(bits if bits.flags.c_contiguous else bits.copy("C"), format)


def _format(values: Any) -> str:
    dtype = getattr(values, "dtype", None)
    return str(getattr(getattr(dtype, "type", None), "__name__", dtype)).removeprefix("torch.")


def _is_tensor(values: Any) -> bool:
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def _plain_tensor(tensor: Any) -> Any:
    if str(tensor.layout) != "torch.strided":
        raise InvalidInput("a sparse tensor is not taken: give a SciPy sparse matrix, or its to_dense()")
    return tensor.detach()


def _is_on_gpu(values: Any) -> bool:
    """On a GPU that CuPy can read."""
    if isinstance(values, np.ndarray) or library(values) == "cudf":
        return False
    if _is_tensor(values):
        return bool(values.is_cuda) and has_gpu()
    is_dlpack = hasattr(values, "__dlpack_device__") and library(values) != "pyarrow"
    found = values.__dlpack_device__()[0] in _DLPACK_GPUS if is_dlpack else hasattr(values, "__cuda_array_interface__")
    return found and has_gpu()


def _as_cupy(values: Any) -> Any:
    """Without a copy. Either protocol makes CuPy's stream wait for the work that is writing the values."""
    import cupy

    return cupy.from_dlpack(values) if hasattr(values, "__dlpack__") and not is_cupy(values) else cupy.asarray(values)


def column_names(X: Any) -> list[str] | None:
    names = list(getattr(X, "column_names" if library(X) == "pyarrow" else "columns", ()))
    if not names or not all(isinstance(name, str) for name in names):
        return None
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InvalidInput(f"column {repeated!r} appears more than once; give each column its own name")
    return names
