"""The table that a job leaves. Its checksum is in the job's record."""

import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from kmdr_service.errors import Damaged
from kmdr_service.service.errors import NotFound
from kmdr_service.service.records import JobRecord
from kmdr_service.service.settings import MIB


def file_checksum(file: BinaryIO) -> int:
    """Of the whole file, which is then at its start again."""
    crc = file.seek(0)
    while block := file.read(MIB):
        crc = zlib.crc32(block, crc)
    file.seek(0)
    return crc


def open_table(path: Path, job: JobRecord) -> BinaryIO:
    if job.result_crc32 is None:
        raise NotFound(f"{job.id} has no table; it is a job of the kind {job.kind!r}")
    with ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb"))
        except FileNotFoundError:
            raise Damaged.file(path, "it is missing") from None
        if file_checksum(file) != job.result_crc32:
            raise Damaged.file(path, "its checksum is wrong")
        stack.pop_all()
    return file
