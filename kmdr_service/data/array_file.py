"""An array in a .npy file that ends with checksums, so that a few rows can be verified without reading the others.

The file is padded to whole blocks, and each block's CRC-32 follows as a little-endian uint32. NumPy ignores both.
"""

import io
import mmap
import os
import zlib
from functools import partial
from pathlib import Path
from tokenize import TokenError

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.errors import Damaged
from kmdr_service.runtime.threads import spread

BLOCK_BYTES = 512
# Any bytes that are followed by their own CRC-32 have this one. Each block's CRC also starts from it, so any blocks
# in a row, each followed by its checksum, have it too: one call to zlib verifies thousands of scattered blocks.
_RESIDUE = 0x2144DF1C
_BLOCKS_A_CALL = 512  # they stay in the processor's cache


def write_array(path: Path, array: Array) -> None:
    """Not np.save, whose short writes on a full disk lose the reason."""
    array, content = np.ascontiguousarray(array), io.BytesIO()
    np.lib.format.write_array_header_2_0(content, np.lib.format.header_data_from_array_1_0(array))
    content.write(array.reshape(-1).view(np.uint8).data)
    content.write(bytes(-content.tell() % BLOCK_BYTES))
    padded = content.getbuffer()
    sums = [zlib.crc32(padded[at : at + BLOCK_BYTES], _RESIDUE) for at in range(0, len(padded), BLOCK_BYTES)]
    write_durably(path, padded, np.array(sums, "<u4").data)


def write_durably(path: Path, *pieces: bytes | memoryview) -> None:
    with path.open("wb") as file:
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())


class ArrayFile:
    """A mapped file. Indexing gives rows, and raises Damaged if they are not as written.

    Files of release 0.1.0 have no checksums, and only their header and length are checked.
    """

    def __init__(self, path: Path, has_checksums: bool = True) -> None:
        self._path, self._has_checksums = path, has_checksums
        try:
            if has_checksums:
                self._open()
            else:
                self.unverified = np.asarray(np.load(path, mmap_mode="r"))
        except FileNotFoundError:
            raise Damaged.file(path, "it is missing") from None
        except Damaged:
            raise
        except (ValueError, EOFError, SyntaxError, TypeError, TokenError):
            raise Damaged.file(path, "it is cut short, or its header is unreadable") from None

    def _open(self) -> None:
        with self._path.open("rb") as file:
            content = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        count = len(content) // (BLOCK_BYTES + 4)
        self._blocks = content[: count * BLOCK_BYTES].reshape(count, BLOCK_BYTES)
        self._sums = content[count * BLOCK_BYTES :].reshape(count, 4)
        header = io.BytesIO(content[:BLOCK_BYTES].tobytes())
        self._verify(np.arange(count)[:1])
        np.lib.format.read_magic(header)
        shape, _, dtype = np.lib.format.read_array_header_2_0(header)
        self._start = header.tell()
        self.unverified = np.ndarray(shape, dtype, content, self._start)

    def __getitem__(self, rows: slice | Array) -> Array:
        self.verify(rows)
        return self.unverified[rows]

    def verify(self, rows: slice | Array) -> None:
        """Of a slice without a step, or of row numbers."""
        if not self._has_checksums or not self.unverified.size:
            return
        row_bytes = self.unverified[:1].nbytes
        if isinstance(rows, slice):
            first, end = (self._start + row_bytes * row for row in rows.indices(len(self.unverified))[:2])
            return self._verify(np.arange(first // BLOCK_BYTES, -(-end // BLOCK_BYTES)))
        starts = self._start + row_bytes * rows.astype(np.int64)
        is_read = np.zeros(len(self._blocks), bool)
        for offset in [*range(0, row_bytes, BLOCK_BYTES), row_bytes - 1]:
            is_read[(starts + offset) // BLOCK_BYTES] = True
        self._verify(np.flatnonzero(is_read))

    def verify_spans(self, firsts: Array, stops: Array) -> None:
        """Of the values `firsts[i]:stops[i]` of a vector."""
        starts, ends = (self._start + self.unverified.itemsize * part[stops > firsts] for part in (firsts, stops))
        count = partial(np.bincount, minlength=len(self._blocks) + 1)
        self._verify(np.flatnonzero(np.cumsum(count(starts // BLOCK_BYTES) - count(-(-ends // BLOCK_BYTES)))))

    def _verify(self, blocks: Array) -> None:
        faulty = []

        def verify_share(start: int, stop: int) -> None:
            for first in range(start, stop, _BLOCKS_A_CALL):
                some = blocks[first : min(first + _BLOCKS_A_CALL, stop)]
                joined = np.concatenate([self._blocks.take(some, 0), self._sums.take(some, 0)], axis=1)
                if zlib.crc32(joined.data, _RESIDUE) != _RESIDUE:
                    faulty.append(first)

        spread(verify_share, len(blocks), BLOCK_BYTES / 2)
        if faulty:
            raise Damaged.file(self._path, "its checksum is wrong")
