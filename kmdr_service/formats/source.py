"""A user's file as bytes or as lines of text, unpacked within the limits."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.formats.limits import MAX_LINE, check_unpacked, size_text

BLOCK_CHARACTERS = 1 << 21
_TELLING_BYTES, _USUAL_PACKING = 8 << 20, 50

_UNPACKERS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ\x00": lzma.open}
_UNPACKERS |= {b"BZh%d" % level: bz2.open for level in range(1, 10)}
_UNPACKING_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)
ZIP_ERRORS = (*_UNPACKING_ERRORS, zipfile.BadZipFile, ValueError, RuntimeError)


class Lines(NamedTuple):
    first: int  # the number of the first line
    text: bytes  # UTF-8; every line ends with a line feed
    n_lines: int


@dataclass(frozen=True)
class Source:
    path: Path
    name: str
    max_bytes: int
    encoding: str

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    @property
    def suffixes(self) -> set[str]:
        return set(self.name.lower().split(".")[1:])

    @cached_property
    def signature(self) -> bytes:
        """The first bytes; none for a folder."""
        if self.path.is_dir():
            return b""
        if self.path.exists() and not self.path.is_file():
            raise InvalidInput(f"{self.name} is a pipe or a device. Save the data to a file, since it is read twice.")
        try:
            with self.path.open("rb") as file:
                signature = file.read(8)
        except OSError as error:
            raise InvalidInput(f"Cannot read {self.path}: {error.strerror}.") from error
        if self.size > self.max_bytes:
            raise LimitExceeded(f"The file has {size_text(self.size)}, and the limit is {size_text(self.max_bytes)}.")
        return signature

    @cached_property
    def members(self) -> list[zipfile.ZipInfo] | None:
        """Of a zip archive."""
        if not self.signature.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return None
        with refusing(".npz or .xlsx file", ZIP_ERRORS), zipfile.ZipFile(self.path) as archive:
            return archive.infolist()

    def head(self) -> Lines:
        """The first block that is not blank.

        A file that packs suspiciously well is unpacked further, so that a bomb meets the limit before it is parsed.
        """
        head = None
        for lines, unpacked, packed in self._unpack():
            head = head or (None if lines.text.isspace() else lines)
            if head and (unpacked <= 2 * packed or _TELLING_BYTES < unpacked < _USUAL_PACKING * packed):
                break
        if head is None:
            raise InvalidInput("The file is empty.")
        return head

    def lines(self) -> Iterator[Lines]:
        """The text in blocks of whole lines."""
        return (lines for lines, _, _ in self._unpack())

    def _unpack(self) -> Iterator[tuple[Lines, int, int]]:
        """Each block, with the bytes read so far: unpacked and packed."""
        unpack = next((unpack for magic, unpack in _UNPACKERS.items() if self.signature.startswith(magic)), None)
        first, unpacked = 1, 0
        with (
            self.path.open("rb") as packed,
            refusing("compressed file" if unpack else "file", _UNPACKING_ERRORS),
            io.TextIOWrapper(unpack(packed) if unpack else packed, encoding=self.encoding) as file,
        ):
            while block := self._read_block(file, first):
                unpacked += len(block)
                check_unpacked(unpacked, packed.tell(), self.max_bytes)
                n_lines = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))  # faster than bytes.count
                lines = Lines(first, block if block.endswith(b"\n") else block + b"\n", n_lines)
                yield lines, unpacked, packed.tell()
                first += lines.n_lines

    def _read_block(self, file: io.TextIOWrapper, first: int) -> bytes:
        try:
            start, rest = file.read(BLOCK_CHARACTERS), file.readline(MAX_LINE)
            block = (start + rest).encode()
        except UnicodeError as error:
            raise InvalidInput(self._not_text()) from error
        if len(rest) + len(start) - start.rfind("\n") - 1 >= MAX_LINE:
            line = first + start.count("\n")
            raise LimitExceeded(f"In line {line}: the line is longer than the limit of {size_text(MAX_LINE)}.")
        if b"\0" in block:
            raise InvalidInput(self._not_text())
        return block

    def _not_text(self) -> str:
        return (
            f"The file is not {self.encoding.upper().removesuffix('-SIG')} text, Parquet, .xlsx, .npz or .npy. "
            "If it is text, save it as UTF-8 or set the option `encoding`, for instance to cp1252 or utf-16."
        )


@contextmanager
def refusing(kind: str, errors: tuple[type[BaseException], ...]) -> Iterator[None]:
    """Turns a library's complaints about a damaged file into ours."""
    try:
        yield
    except (InvalidInput, MemoryError):
        raise
    except errors as error:
        raise InvalidInput(f"The {kind} is damaged or cut short, and cannot be read: {str(error)[:200]}") from error
