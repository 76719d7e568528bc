"""A user's Dask arrays as a training set. Chunks stay on the workers; only summaries and drawn rows come back."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client

from kmdr_service.arrays import Array
from kmdr_service.backends.sparse.matrix import as_dense
from kmdr_service.data.chunks import Chunk, Summary
from kmdr_service.data.columns import Columns
from kmdr_service.data.dataset import Argument, Dataset, Result
from kmdr_service.data.matrix import NARROW
from kmdr_service.errors import InvalidInput


class DaskDataset(Dataset):
    def __init__(
        self,
        X: Any,
        y: Any,
        weights: Any,
        client: Client | None,
        columns: Columns = Columns(),  # noqa: B008 - frozen
        *,
        groups: Any = None,
        order: Any = None,
    ) -> None:
        if X.ndim != 2:
            raise InvalidInput(f"X must be a matrix with a row for each example, not shape {X.shape}")
        X = _with_known_chunks(X).rechunk({1: -1})
        vectors = {"y": y, "the weights": weights, "the groups": groups, "the order": order}
        blocks = [X.to_delayed().ravel(), *(_aligned(part, X, name) for name, part in vectors.items())]
        self._lacks = {name for name, part in (("groups", groups), ("order", order)) if part is None}
        self.itemsize = 4 if np.can_cast(X.dtype, np.float32) else 8
        self._scheduler = client or "threads"
        self._chunks = [dask.delayed(_read, name="read")(*parts) for parts in zip(*blocks, strict=True)]  # type: ignore[attr-defined]
        first_rows = dict(enumerate(np.cumsum([0, *X.chunks[0]])[:-1].tolist()))
        super().__init__(self._compute("summarise", Summary.of, first_rows), columns)

    def chunk(self, index: int) -> Chunk:
        chunk: Chunk = self._chunks[index].compute(scheduler=self._scheduler)
        return chunk

    def delayed(self, index: int) -> Any:
        """A chunk, as an argument for a task."""
        return self._chunks[index]

    def visit(self, work: Callable[[Chunk, Argument], Result], jobs: Mapping[int, Argument]) -> list[Result]:
        return self._compute("sample", work, jobs)

    def _whole(self, part: str) -> Array | None:
        return None if part in self._lacks else super()._whole(part)  # to look would compute a block

    def _compute(
        self, name: str, work: Callable[[Chunk, Argument], Result], jobs: Mapping[int, Argument]
    ) -> list[Result]:
        node = dask.delayed(work, name=name)  # type: ignore[attr-defined]
        tasks = [node(self._chunks[index], job) for index, job in jobs.items()]
        return list(dask.compute(*tasks, scheduler=self._scheduler))  # type: ignore[attr-defined,no-untyped-call]


def _with_known_chunks(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _aligned(values: Any, X: Any, name: str) -> Any:
    """A delayed block of `values` for each block of rows."""
    if values is None:
        return [None] * X.numblocks[0]
    values = _with_known_chunks(values) if dask.is_dask_collection(values) else np.asarray(values)  # type: ignore[attr-defined]
    if values.shape != X.shape[:1]:
        raise InvalidInput(f"{name} must have one value for each of the {len(X)} rows, not shape {values.shape}")
    if isinstance(values, np.ndarray):
        values = da.from_array(values, chunks=X.chunks[:1])
    return values.rechunk(X.chunks[:1]).to_delayed()


def _read(*parts: Any) -> Chunk:
    X, y, weights, groups, order = (part.get() if hasattr(part, "__cuda_array_interface__") else part for part in parts)
    rows = Chunk(X, y, weights, groups=groups, order=order).normalised()
    # By the width alone, so that all blocks of sparse rows take the same form.
    return replace(rows, X=as_dense(rows.X)) if rows.X.shape[1] <= NARROW else rows
