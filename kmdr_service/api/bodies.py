"""Request bodies: their limits, JSON, and files on their way to disk."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import pydantic_core
from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, parse_options_header
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope

from kmdr_service.errors import Cancelled, InvalidInput, LimitExceeded
from kmdr_service.service.records import Record
from kmdr_service.service.settings import MIB, Settings
from kmdr_service.service.store import Store

MAX_JSON_BYTES = MIB  # every route but those that take rows or files
MAX_FILENAME_LENGTH = 255
SMALL_BODY_BYTES = 32 * 1024  # parsed on the event loop: that is quicker than a hop to a thread
_WRITE_BYTES = 4 * MIB
_LIMIT = "kmdr.body_limit"

Stored = TypeVar("Stored", bound=Record)

_BYTES = {"type": "string", "format": "binary"}
FILE_CONTENT: dict[str, Any] = {
    "application/octet-stream": {"schema": _BYTES},
    "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _BYTES}, "required": ["file"]}},
}


def declared_length(scope: Scope) -> int:
    """The request's Content-Length, or 0 if the body's length is not known beforehand."""
    headers = dict(scope["headers"])
    length = headers.get(b"content-length", b"")
    return int(length) if length.isdigit() and b"transfer-encoding" not in headers else 0


def limited(scope: Scope, receive: Receive) -> Receive:
    """Refuse a long body before its first byte is read or, if its length is not declared, at the limit."""
    declared = declared_length(scope)
    received = 0

    def check(size: int) -> None:
        limit, advice = scope.get(_LIMIT, (MAX_JSON_BYTES, ""))
        if size > limit:
            raise HTTPException(413, f"the body is larger than the limit of {limit:,} bytes{advice}")

    async def receive_within_limit() -> Message:
        nonlocal received
        check(declared)
        message = await receive()
        received += len(message.get("body", b""))
        check(received)
        return message

    return receive_within_limit


def allow_upload(request: Request, settings: Settings) -> None:
    advice = " (KMDR_MAX_UPLOAD_BYTES); compress the file, or import it from KMDR_IMPORT_DIR"
    request.scope[_LIMIT] = int(settings.max_upload_bytes), advice


def allow_rows(request: Request, settings: Settings) -> None:
    request.scope[_LIMIT] = int(settings.max_request_bytes), " (KMDR_MAX_REQUEST_BYTES); send several requests"


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def parse_json(body: bytes) -> Any:
    try:
        return pydantic_core.from_json(body)
    except ValueError as error:
        raise InvalidInput(f"the body is not valid JSON: {error}") from None


class _StrictJsonRequest(Request):
    async def json(self) -> Any:
        try:
            return parse_json(await self.body())
        except InvalidInput as error:
            raise HTTPException(422, str(error)) from None


class JsonRoute(APIRoute):
    """Parses JSON with pydantic: Python's parser accepts lone surrogates, which cannot be stored or sent as UTF-8."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_strictly(request: Request) -> Response:
            return await handle(_StrictJsonRequest(request.scope, request.receive))

        return handle_strictly


def to_json(content: object) -> bytes:
    return pydantic_core.to_json(content, inf_nan_mode="null")


def json_response(content: object) -> Response:
    return Response(to_json(content), media_type="application/json")


@dataclass
class Upload:
    path: Path
    filename: str | None  # as the user gave it, so never used in a path
    fields: list[tuple[str, str]] = field(default_factory=list)  # the rest of a multipart form


@asynccontextmanager
async def received_file(request: Request, store: Store, filename: str | None) -> AsyncIterator[Upload]:
    """Stream the body, or the file of a multipart form, to a scratch folder that is removed afterwards."""
    scratch = store.new_scratch()
    try:
        upload = Upload(scratch / "upload", filename)
        if media_type(request) == "multipart/form-data":
            await _receive_form(request, upload)
        else:
            with upload.path.open("wb") as file:
                await _pour(request, file.write)
        if upload.path.stat().st_size == 0:
            raise InvalidInput("the file is empty; send it as the body (curl --data-binary @FILE) or in a form")
        if len(upload.filename or "") > MAX_FILENAME_LENGTH:
            raise LimitExceeded(f"the file's name is longer than {MAX_FILENAME_LENGTH} characters")
        try:
            yield upload
        except InvalidInput as error:
            if media_type(request) == "application/x-www-form-urlencoded" and (hint := _curl_hint(upload.path)):
                raise type(error)(f"{str(error).removesuffix('.')}. {hint}") from None
            raise
    finally:
        await run_in_threadpool(shutil.rmtree, scratch, ignore_errors=True)


async def stored_unless_abandoned(
    request: Request, storing: Awaitable[Stored], delete: Callable[[str], None], stop: Callable[[], None] = lambda: None
) -> Stored:
    """The record of an upload whose body has arrived. If its caller hangs up before the answer, nothing is kept."""
    work, hang_up = asyncio.ensure_future(storing), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([work, hang_up], return_when=asyncio.FIRST_COMPLETED)
        if not hang_up.done():
            return work.result()
    finally:
        hang_up.cancel()
    stop()
    with suppress(Cancelled):
        await run_in_threadpool(delete, (await work).id)
    raise ClientDisconnect


def _curl_hint(path: Path) -> str | None:
    """What `curl -d` may have done to a body that was refused."""
    with path.open("rb") as file:
        start = file.readline(MIB)
    if start.startswith((b"{", b"[")):
        return "If the body is a request and not a file, send it with Content-Type: application/json."
    if not start.endswith(b"\n"):
        return "The body has no line breaks: curl -d removes them, and curl --data-binary keeps them."
    return None


async def _pour(request: Request, write: Callable[[bytes], object]) -> None:
    pieces: list[bytes] = []
    size = 0
    async for piece in request.stream():
        pieces.append(piece)
        size += len(piece)
        if size >= _WRITE_BYTES:
            await run_in_threadpool(write, b"".join(pieces))
            pieces, size = [], 0
    await run_in_threadpool(write, b"".join(pieces))


async def _receive_form(request: Request, upload: Upload) -> None:
    """Write the form's file to `upload.path`. Starlette's parser would use the temporary folder, which may be RAM."""

    def on_field(part: Field) -> None:
        upload.fields.append((_text(part.field_name), _text(part.value)))

    def on_file(part: File) -> None:
        open_parts.callback(part.close)
        if upload.path.exists():
            raise InvalidInput("the form holds more than one file; send one")
        if part.in_memory:
            part.flush_to_disk()
        Path(os.fsdecode(part.actual_file_name or b"")).rename(upload.path)
        upload.filename = upload.filename or _text(part.file_name) or None

    boundary = parse_options_header(request.headers["content-type"])[1].get(b"boundary")
    config = {"UPLOAD_DIR": str(upload.path.parent), "UPLOAD_DELETE_TMP": False}
    with ExitStack() as open_parts:
        try:
            parser = FormParser("multipart/form-data", on_field, on_file, boundary=boundary, config=config)
            await _pour(request, parser.write)
            parser.finalize()
        except FormParserError as error:
            raise InvalidInput(f"the multipart form cannot be read: {error}") from None
    if not upload.path.exists():
        raise InvalidInput("the form holds no complete file; add one (curl -F file=@FILE)")


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")
