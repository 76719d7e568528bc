"""A user's Dask arrays as a training set. Chunks stay on the workers; only summaries and drawn rows come back."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import dask
import dask.array as da
import dask.threaded
import numpy as np
from dask.task_spec import Task, TaskRef
from distributed import Client

from kmdr_service.arrays import Array
from kmdr_service.backends.held_rows import HeldRows, on_host
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.cluster.chunk_tasks import ChunkTasks
from kmdr_service.data.chunks import Chunk, Summary, as_matrix
from kmdr_service.data.columns import Columns
from kmdr_service.data.dataset import Argument, Dataset, Fetched, Result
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
        arrays = [X, *(_aligned(part, X, name) for name, part in vectors.items())]
        self._wholes: dict[str, Array | None] = {
            name: None for name in ("groups", "order") if vectors[f"the {name}"] is None
        }
        self.itemsize = 4 if np.can_cast(X.dtype, np.float32) else 8
        self._get: Any = client.get if client else dask.threaded.get
        self.tasks = _chunk_tasks(arrays)
        first_rows = dict(enumerate(np.cumsum([0, *X.chunks[0]])[:-1].tolist()))
        super().__init__(self._compute("summarise", Summary.of, first_rows), columns)

    def chunk(self, index: int) -> Chunk:
        return self._compute("read", _rows_on_host, {index: slice(None)})[0]

    def at_places(self, places: Mapping[int, Array]) -> list[Chunk]:
        return self.visit(_rows_on_host, places)

    def fetch(self, by_class: bool, ranks: Mapping[int, Array], is_last: Array | bool = False) -> Fetched:
        """Each chunk is computed once, to find its rows and to give them."""
        self._check_room(sum(map(len, ranks.values())))
        places, order = self._stratified_places(by_class, ranks)
        places = places or {0: np.zeros(0, np.int64)}
        found = self.visit(_fetched, {index: (self.classes if by_class else None, it) for index, it in places.items()})
        numbers = np.concatenate([self.row_starts[index] + it for index, (it, _) in zip(places, found, strict=True)])
        asked = np.arange(len(numbers))[order]
        order = np.argsort(numbers + np.broadcast_to(is_last, len(asked))[asked] * self.n_rows)
        return Fetched(numbers[order], asked[order], Chunk.join([rows for _, rows in found])[order])

    def visit(self, work: Callable[[Chunk, Argument], Result], jobs: Mapping[int, Argument]) -> list[Result]:
        return self._compute("sample", work, jobs)

    def _whole(self, part: str) -> Array | None:
        if part not in self._wholes:  # each split asks, and to look computes every chunk
            self._wholes[part] = super()._whole(part)
        return self._wholes[part]

    def _compute(
        self, name: str, work: Callable[[Chunk, Argument], Result], jobs: Mapping[int, Argument]
    ) -> list[Result]:
        name = f"{name}-{uuid.uuid4().hex}"
        tasks = [self.tasks.task((name, index), _visit, [index], work, index, job) for index, job in jobs.items()]
        return list(self._get(self.tasks.graph(tasks), [task.key for task in tasks]))


def _chunk_tasks(arrays: list[Any]) -> ChunkTasks:
    """For X and what goes with it, some of which may be None."""
    graph, columns = dict[Any, Any](), list[list[Any]]()
    for array in arrays:
        blocks = [] if array is None else array.to_delayed().ravel().tolist()
        graph |= dict(blocks[0].dask) if blocks else {}
        columns.append([TaskRef(block.key) for block in blocks])
    name = f"read-{uuid.uuid4().hex}"
    return ChunkTasks(graph, [Task((name, index), _read, *it) for index, it in enumerate(zip_longest(*columns))])


def _visit(
    read: Callable[[int], Chunk], work: Callable[[Chunk, Argument], Result], index: int, job: Argument
) -> Result:
    return work(read(index), job)


def _rows_on_host(chunk: Chunk, places: slice | Array) -> Chunk:
    rows = chunk[places]
    return replace(rows, X=on_host(rows.X))


def _fetched(chunk: Chunk, job: tuple[Array | None, Array]) -> tuple[Array, Chunk]:
    classes, places = job
    numbers = (chunk.usable_rows() if classes is None else chunk.label_order(classes))[places]
    return numbers, _rows_on_host(chunk, numbers)


def _with_known_chunks(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _aligned(values: Any, X: Any, name: str) -> Any:
    """A Dask array of `values`, with a block for each block of rows."""
    if values is None:
        return None
    values = _with_known_chunks(values) if dask.is_dask_collection(values) else np.asarray(values)  # type: ignore[attr-defined]
    if values.shape != X.shape[:1]:
        raise InvalidInput(f"{name} must have one value for each of the {len(X)} rows, not shape {values.shape}")
    if isinstance(values, np.ndarray):
        values = da.from_array(values, chunks=X.chunks[:1])
    return values.rechunk(X.chunks[:1])


def _read(X: Any, *vectors: Any) -> Chunk:
    y, weights, groups, order = (part.get() if _is_on_gpu(part) else part for part in vectors)
    if _is_on_gpu(X):
        X = _left_on_gpu(X)
    rows = Chunk(X, y, weights, groups=groups, order=order).normalised()
    # By the width alone, so that all blocks of sparse rows take the same form.
    return replace(rows, X=rows.X.dense()) if isinstance(rows.X, SparseRows) and rows.X.width <= NARROW else rows


def _is_on_gpu(part: Any) -> bool:
    return hasattr(part, "__cuda_array_interface__")


def _left_on_gpu(X: Any) -> HeldRows:
    import cupy

    cells = cupy.ascontiguousarray(as_matrix(X))
    cupy.cuda.get_current_stream().synchronize()  # other streams will read it
    return HeldRows(cells, cells.dtype.name)
