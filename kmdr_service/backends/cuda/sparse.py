"""The CUDA backend with its paths for sparse rows: heads on the tensor cores, and tails in sparse.cu."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import cupy
import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.cuda import launch
from kmdr_service.backends.cuda.backend import CudaBackend
from kmdr_service.backends.cuda.launch import DeviceArray, Kernels, ceil_div, download, upload
from kmdr_service.backends.cuda.rows import CudaRows
from kmdr_service.backends.cuda.state import CudaState, stores_kernel
from kmdr_service.backends.kernels import LINEAR, InputTransform, Kernel
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.qp import BlockSolution, BlockStop, QPBatch
from kmdr_service.backends.rounds import Costs, Round
from kmdr_service.backends.sparse.linear import linear_expansion
from kmdr_service.backends.sparse.matrix import SparseRows, starts_of
from kmdr_service.backends.sparse.rows import GOLDEN, TILE, SparseTransform, SplitRows, Store, bucket_bits
from kmdr_service.backends.sparse.state import SparseState

_STORED_BYTES = 4 << 30  # of a whole kernel matrix, if the GPU has four times as much left
_PRODUCT_BYTES = 256 << 20  # of some queries against one tile
_LINE_BYTES = 32 << 10  # of shared memory, for the warps of a block
_SHAPE = np.dtype([("coef0", "f8"), ("degree", "i4"), ("unused", "i4")])


class CudaBackendWithSparse(CudaBackend):
    def load(self, X: Any, transform: InputTransform, precise: bool) -> Any:
        if isinstance(transform, SparseTransform):
            return SplitRows.load(X, transform, precise)
        return super().load(X.dense() if isinstance(X, SparseRows) else X, transform, precise)

    def expansion(self, rows: Any, groups: Groups) -> Any:
        if not isinstance(rows, SplitRows):
            return super().expansion(rows, groups)
        return linear_expansion(rows, groups) or _Expansion(rows, groups)

    def solve(self, rows: Any, batch: QPBatch, stop: BlockStop) -> BlockSolution:
        blocks: Any = _Blocks(rows.take(batch.rows.ravel())) if isinstance(rows, SplitRows) else rows
        return super().solve(blocks, batch, stop)

    def start(self, rows: Any, qp: QPBatch) -> Any:
        if not isinstance(rows, SplitRows):
            return super().start(rows, qp)
        stored: Any = _StoredRows(rows)
        return _StoredState(stored, qp) if self._stores(rows, qp.p.shape[1]) else SparseState(self, rows, qp)

    def _stores(self, rows: SplitRows, variables: int) -> bool:
        stored: Any = _StoredRows(rows)
        n_bytes = variables**2 * rows.dtype.itemsize
        return n_bytes <= min(_STORED_BYTES, self.free_bytes() // 4) and stores_kernel(stored, variables)

    def side_by_side(self, work: Callable[[int], None], count: int, rows: Any, variables: int) -> None:
        if not isinstance(rows, SplitRows):
            return super().side_by_side(work, count, rows, variables)
        for number in range(count):  # one's sums fill the GPU
            work(number)

    def costs(self, rows: Any) -> Costs:
        if not isinstance(rows, SplitRows):
            return super().costs(rows)
        largest = min(3072, self.block_limit)
        if self._stores(rows, len(rows)):  # more blocks than these mostly undo each other's steps
            return Costs(3e-4, 1e-6, 2e-12, 4, 2048, 1024, largest)
        value = (rows.store.head_width + 2 * rows.entries_a_row) * (2e-13 if rows.precise else 3e-14)
        value = 2e-12 if rows.kernel.code == LINEAR else value
        return Costs(2e-3, 1e-6, value, 32, 2048, 1024, largest)


def _struct(fields: Iterable[Any]) -> Array:
    """A struct of pointers and int64, to pass by value."""
    return _as_bytes(np.array([field if isinstance(field, int) else field.data.ptr for field in fields], np.int64))


def _as_bytes(struct: Array) -> Array:
    """CuPy passes these far sooner than a record."""
    return struct.view(np.uint8).view((np.void, struct.nbytes))


class _Resident:
    """A store on the GPU. It is sent when first needed, since the linear kernel's sums never ask for it."""

    def __init__(self, store: Store) -> None:
        kernel, dtype, count = store.kernel, store.entries.values.dtype, len(store.entries.bounds)
        precise, width = dtype.itemsize == 8, store.head_width
        self.code: Kernels = launch.kernels("sparse.cu", PRECISE=precise, KIND=kernel.code, GOLDEN=GOLDEN)
        self.arrays = [upload(part) for part in store.entries]
        self.entries, self.shape = _struct(self.arrays), _as_bytes(np.array([(kernel.coef0, kernel.degree, 0)], _SHAPE))
        heads = cupy.zeros((count, width), dtype)
        self.code.spread_heads(ceil_div(count, 8), 256, self.entries, count, width, heads)
        self.heads = CudaRows.load(heads, InputTransform(Kernel("linear"), np.zeros(width), np.ones(width)), precise)

    @classmethod
    def of(cls, rows: SplitRows) -> "_Resident":
        layouts, gpu = rows.store.layouts, launch.current_device()
        if gpu not in layouts:
            layouts[gpu] = cls(rows.store)
        resident: _Resident = layouts[gpu]
        return resident


class _Index:
    """Vectors in tiles of `size`, each with the inverted index of its tails."""

    def __init__(self, vectors: SplitRows, size: int) -> None:
        resident, count = _Resident.of(vectors), len(vectors)
        firsts = starts_of(np.add.reduceat(vectors.tail_lengths, np.arange(0, count, size), dtype=np.int64))
        tiles, bits = len(firsts) - 1, bucket_bits(int(np.diff(firsts).max()))
        self.numbers, self.shifts = upload(vectors.numbers), upload(vectors.store.entries.shifts[vectors.numbers])
        lists = [cupy.empty(firsts[-1], dtype) for dtype in (np.uint32, np.uint16, vectors.dtype)]
        self._arrays = [self.numbers, upload(firsts), cupy.zeros((tiles, (1 << bits) + 1), np.int32), *lists]
        self.struct = _struct([*resident.arrays, *self._arrays, count, size, bits])
        self.nbytes = sum(int(array.nbytes) for array in self._arrays)
        resident.code.list_tails(ceil_div(count, 8), 256, self.struct, 0)
        resident.code.add_counts(tiles, 1024, self.struct)
        resident.code.list_tails(ceil_div(count, 8), 256, self.struct, 1)
        self._line_bytes = size * vectors.dtype.itemsize

    def launch_lines(self, kernel: Any, lines: int, *arguments: Any) -> None:
        """With a warp, and its shared memory, for each line."""
        warps = min(max(_LINE_BYTES // self._line_bytes, 1), 4)
        kernel(ceil_div(lines, warps), 32 * warps, *arguments, shared=warps * self._line_bytes)


@dataclass(frozen=True)
class _Blocks:
    """The rows of a batch of QPs, end to end, with what SMO asks of dense rows."""

    rows: SplitRows

    @property
    def kernel(self) -> Kernel:
        return self.rows.kernel

    def grams(self, indices: DeviceArray, side: int) -> DeviceArray:
        resident, index = _Resident.of(self.rows), _Index(self.rows, int(indices.shape[1]))
        grams = resident.heads.grams(index.numbers.reshape(indices.shape), side)
        arguments = (index.struct, index.shifts, resident.shape, int(side), grams)
        index.launch_lines(resident.code.finish_grams, len(self.rows), *arguments)
        return grams


@dataclass(frozen=True)
class _StoredRows:
    """What `CudaState` asks of rows so wide that it keeps their whole kernel matrix."""

    rows: SplitRows
    steps = 1 << 20
    is_streamed = False

    @property
    def kernel(self) -> Kernel:
        return self.rows.kernel

    @property
    def precise(self) -> bool:
        return self.rows.precise

    @property
    def norms(self) -> Array:
        return np.empty(0, self.rows.dtype)  # for their type

    def take(self, indices: Array) -> "_StoredRows":
        return _StoredRows(self.rows.take(indices))

    def matrix(self, _: "_StoredRows") -> DeviceArray:
        resident, index = _Resident.of(self.rows), _Index(self.rows, TILE)
        heads = resident.heads.gather(index.numbers)
        matrix = heads.matrix(heads)
        for tile in range(ceil_div(len(self.rows), TILE)):
            arguments = (index.struct, index.shifts, tile, resident.shape, np.int64(matrix.shape[1]), matrix)
            index.launch_lines(resident.code.finish_matrix, len(self.rows), *arguments)
        return matrix


class _StoredState(CudaState):
    def advance(self, plan: Round) -> None:
        super().advance(replace(plan, by_neighbours=False))  # as in `SparseState`


class _Expansion:
    def __init__(self, rows: SplitRows, groups: Groups) -> None:
        self._gpu, self._starts, self._sets = launch.current_device(), groups.starts, len(groups.coefficients)
        self._heads: list[CudaRows] = []
        self.nbytes = 0
        if len(vectors := rows.take(groups.indices)):
            self._resident, self._index = _Resident.of(rows), _Index(vectors, TILE)
            self._heads = [
                self._resident.heads.gather(self._index.numbers[at : at + TILE]) for at in range(0, len(vectors), TILE)
            ]
            self._terms = (upload(groups.coefficients, rows.dtype), self._sets, upload(groups.starts, np.int32))
            parts: Any = (rows, self._resident.heads, self._index, self._terms[0], *self._heads)
            self.nbytes = sum(int(part.nbytes) for part in parts)

    def evaluate(self, queries: SplitRows) -> Floats:
        shape = (len(self._starts) - 1, self._sets, len(queries))
        if not len(queries) or not self._heads:
            return np.zeros(shape)
        with cupy.cuda.Device(self._gpu):
            out, first = cupy.zeros(shape), 0
            for numbers, heads in _pieces(queries):
                for tile in range(len(self._heads)):
                    self._add(_Resident.of(queries), numbers, heads, tile, out[0, 0, first:], len(queries))
                first += len(numbers)
            return download(out)

    def _add(
        self, queries: _Resident, numbers: DeviceArray, heads: CudaRows, tile: int, out: DeviceArray, n: int
    ) -> None:
        index, products = self._index, heads.matrix(self._heads[tile])
        first_group = int(self._starts.searchsorted(tile * TILE, "right")) - 1
        end_group = min(int(self._starts.searchsorted((tile + 1) * TILE)), len(self._starts) - 1)
        sides = (queries.entries, numbers, len(numbers), index.struct, index.shifts, tile)
        rest = (products, int(products.shape[1]), queries.shape, *self._terms, first_group, end_group, out, np.int64(n))
        index.launch_lines(queries.code.add_sums, len(numbers), *sides, *rest)


def _pieces(queries: SplitRows) -> list[tuple[DeviceArray, CudaRows]]:
    """The numbers and the heads of as many queries as are taken at a time. A round's queries are the next one's too."""
    gpu = launch.current_device()
    if gpu not in queries.layouts:
        heads, parts = _Resident.of(queries).heads, queries.pieces(_PRODUCT_BYTES // (TILE * queries.dtype.itemsize))
        made = [(own, heads.gather(own)) for own in (upload(part.numbers) for part in parts)]
        cupy.cuda.get_current_stream().synchronize()  # other streams may read them
        queries.layouts[gpu] = made
    pieces: list[tuple[DeviceArray, CudaRows]] = queries.layouts[gpu]
    return pieces
