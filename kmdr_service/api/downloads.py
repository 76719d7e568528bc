"""Answers that are files."""

import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from fastapi.responses import StreamingResponse

from kmdr_service.service.settings import MIB

CSV, PARQUET = "text/csv", "application/vnd.apache.parquet"
TABLE_CONTENT: dict[str, Any] = {
    CSV: {"schema": {"type": "string"}},
    PARQUET: {"schema": {"type": "string", "format": "binary"}},
}


def attachment(name: str) -> dict[str, str]:
    """The header that names a download. `name` must be the service's own, such as an id, and not a user's text."""
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def file_response(file: BinaryIO, name: str, media_type: str = "application/octet-stream") -> StreamingResponse:
    """Sends an open file, and closes it."""
    headers = attachment(name) | {"Content-Length": str(os.fstat(file.fileno()).st_size)}
    return StreamingResponse(_blocks(file), headers=headers, media_type=media_type)


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while block := file.read(MIB):
            yield block
