"""Care for the file that `-o` names."""

import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from kmdr_service.errors import InvalidInput


def check_output(path: Path, inputs: Sequence[Path]) -> None:
    """Refuse a path that cannot be written or is one of the `inputs`, before any time is spent on the work."""
    if path.is_dir():
        raise InvalidInput(f"-o {path}: this is a folder; name a file")
    if not path.parent.is_dir():
        raise InvalidInput(f"-o {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise InvalidInput(f"-o {path}: this is not an ordinary file")
    if not os.access(path.parent, os.W_OK):
        raise InvalidInput(f"-o {path}: the folder {path.parent} cannot be written")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InvalidInput(f"-o {path}: this would overwrite an input")


@contextmanager
def binary_output(path: Path | None) -> Iterator[BinaryIO]:
    """stdout, or a file that appears whole or not at all."""
    if path is None:
        # With PYTHONUNBUFFERED the stream is raw, and a raw write may drop the end of a block.
        stream = io.BufferedWriter(sys.stdout.buffer)
        try:
            yield stream
        finally:
            stream.detach()
        return
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
