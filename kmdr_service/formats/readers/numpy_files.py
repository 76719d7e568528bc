"""NumPy's .npz and .npy files, read a slice of rows at a time. Pickled objects are refused."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import repeat
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from kmdr_service.arrays import Array
from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.formats.data_file import DataFile
from kmdr_service.formats.limits import MAX_FEATURES, MAX_LINE, check_unpacked, rows_per_chunk
from kmdr_service.formats.readers import Request
from kmdr_service.formats.source import ZIP_ERRORS, Source, refusing
from kmdr_service.formats.tables.array_block import ArrayBlock
from kmdr_service.formats.tables.cells import listed
from kmdr_service.formats.tables.table import Table
from kmdr_service.runtime.memory import check_fits_memory

STAGE = "binary"
_ERRORS = (*ZIP_ERRORS, TokenError, SyntaxError, TypeError)
_MOST_SCIPY_KEYS = 8
_Opener = Callable[[], AbstractContextManager[IO[bytes]]]


@dataclass(frozen=True)
class _Stored:
    """One array in a file."""

    open: _Opener
    shape: tuple[int, ...]
    by_columns: bool
    dtype: np.dtype[Any]
    offset: int

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def whole(self) -> Array:
        with refusing("array", _ERRORS), self.open() as file:
            return npy.read_array(file, allow_pickle=False).astype(self.dtype.newbyteorder("="), copy=False)

    def slices(self, step: int) -> Iterator[Array]:
        n_rows, width = self.shape[0], math.prod(self.shape[1:])
        counts = (min(step, n_rows - first) for first in range(0, n_rows, step))
        with refusing("array", _ERRORS), self.open() as file:
            if self.by_columns and width > 1:
                yield from self._slices_by_columns(file, step)
                return
            file.read(self.offset)
            for count in counts:
                rows = np.frombuffer(bytearray(file.read(count * self.row_bytes)), self.dtype)
                yield rows.reshape(count, width).astype(self.dtype.newbyteorder("="), copy=False)

    def _slices_by_columns(self, file: IO[bytes], step: int) -> Iterator[Array]:
        with tempfile.TemporaryFile() as unpacked:
            if isinstance(file, zipfile.ZipExtFile):
                shutil.copyfileobj(file, unpacked)
                unpacked.flush()
                file = unpacked
            for first in range(0, self.shape[0], step):
                # Mapped anew for each slice, so that the pages already read leave this process.
                mapped = np.memmap(file, self.dtype, "r", self.offset, self.shape, "F")
                yield np.array(mapped[first : first + step], self.dtype.newbyteorder("="), order="C")


def is_own(request: Request) -> bool:
    source = request.source
    return source.signature.startswith(b"\x93NUMPY") or any(m.filename.endswith(".npy") for m in source.members or [])


def read(request: Request) -> Table | DataFile:
    source, members = request.source, request.source.members
    if members is None:  # .npy: a table without a header
        return _table("npy", _describe(lambda: source.path.open("rb"), "The array", source.size), None, source)
    by_key = {member.filename.removesuffix(".npy").lower(): member for member in members}
    is_scipy = by_key.keys() >= {"format", "shape", "data"} and len(by_key) <= _MOST_SCIPY_KEYS
    if (not is_scipy and ("x" not in by_key or set(by_key) - {"x", "y"})) or len(by_key) < len(members):
        keys = listed(member.filename.removesuffix(".npy") for member in members)
        raise InvalidInput(f"An .npz file must hold the array X and, for labels, y. This one holds {keys}.")
    check_unpacked(sum(member.file_size for member in members), source.size, source.max_bytes)

    def describe(key: str, name: str) -> _Stored:
        @contextmanager
        def open_member() -> Iterator[IO[bytes]]:
            with zipfile.ZipFile(source.path) as archive, archive.open(by_key[key].filename) as file:
                yield file

        return _describe(open_member, name, by_key[key].file_size)

    if is_scipy:
        from kmdr_service.formats.scipy_file import open_scipy

        check_fits_memory(2 * sum(member.file_size for member in members), "The sparse matrix")
        return open_scipy({key: describe(key, f"The array {key[:20]!r}").whole() for key in by_key}, request)
    return _table("npz", describe("x", "X"), describe("y", "y") if "y" in by_key else None, source)


def _describe(opener: _Opener, name: str, size: int) -> _Stored:
    with refusing("array", _ERRORS), opener() as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        stored = _Stored(opener, *read_header(file), file.tell())
    if stored.dtype.hasobject:
        raise InvalidInput(
            f"{name} holds pickled Python objects, which are never read. "
            "Save it with astype(float), or with astype(str) for text labels."
        )
    if stored.dtype.kind not in "biufUS" or stored.dtype.itemsize == 0:
        raise InvalidInput(f"{name} has the type {str(stored.dtype)[:100]}, and must hold real numbers or text.")
    if min(stored.shape, default=0) < 0 or stored.offset + math.prod(stored.shape) * stored.dtype.itemsize > size:
        raise InvalidInput(f"{name} is damaged or cut short: the file is too small for its shape {stored.shape}.")
    return stored


def _table(format: str, X: _Stored, y: _Stored | None, source: Source) -> Table:
    if len(X.shape) != 2 or 0 in X.shape:
        raise InvalidInput(f"The array has the shape {X.shape}, and must have rows and columns.")
    if y and y.shape not in ((X.shape[0],), (X.shape[0], 1)):
        several = " Multi-label data is not supported." if y.shape[:1] == X.shape[:1] else ""
        raise InvalidInput(f"X has {X.shape[0]} rows, and y has the shape {y.shape}: give one label a row.{several}")
    row_bytes = X.row_bytes + (y.row_bytes if y else 0)
    if X.shape[1] > MAX_FEATURES or row_bytes > 4 * MAX_LINE:
        raise LimitExceeded(f"A row of {X.shape[1]:,} columns and {row_bytes:,} bytes is past the limit.")
    step = rows_per_chunk(max(X.shape[1], row_bytes // 8))

    def blocks() -> Iterator[ArrayBlock]:
        labels = (rows[:, 0] for rows in y.slices(step)) if y else repeat(None)
        for number, (rows, row_labels) in enumerate(zip(X.slices(step), labels, strict=False)):
            yield ArrayBlock(rows, row_labels, number * step)

    has_label = y is not None if format == "npz" else None
    width = X.shape[1] + (y is not None)
    return Table(format, width, None, blocks, X.shape[0] * row_bytes, has_label=has_label, is_array=True)
