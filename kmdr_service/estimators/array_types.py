"""Telling the libraries' arrays and frames apart without importing their packages."""

from typing import Any

from kmdr_service.errors import InvalidInput


def library(values: Any) -> str:
    return type(values).__module__.partition(".")[0]


def is_dask(values: Any) -> bool:
    return library(values) == "dask"


def is_cupy(values: Any) -> bool:
    return library(values) in ("cupy", "cupyx")


def is_frame(values: Any) -> bool:
    return hasattr(values, "columns") and (hasattr(values, "iloc") or library(values) in ("polars", "pyarrow"))


def on_host(values: Any) -> Any:
    if is_dask(values):
        values = values.compute()
    if is_cupy(values):
        return values.get()
    return values.to_pandas() if library(values) == "cudf" else values


def column_names(X: Any) -> list[str] | None:
    names = list(getattr(X, "column_names" if library(X) == "pyarrow" else "columns", ()))
    if not names or not all(isinstance(name, str) for name in names):
        return None
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InvalidInput(f"column {repeated!r} appears more than once; give each column its own name")
    return names
