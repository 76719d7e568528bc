"""Errors as RFC 9457 problem details."""

import json
import logging
import sqlite3
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from kmdr_service.errors import Damaged, InvalidInput, LimitExceeded
from kmdr_service.service.errors import (
    Conflict,
    Forbidden,
    NotFound,
    QueueFull,
    RefusedTable,
    explain,
    is_storage_failure,
)
from kmdr_service.service.logs import log

MEDIA_TYPE = "application/problem+json"
MAX_FAULTS_SHOWN = 10
MAX_DETAIL_LENGTH = 4_000
_STATUSES: dict[type[Exception], int] = {
    ClientDisconnect: 400,
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    Damaged: 409,
    LimitExceeded: 413,
    InvalidInput: 422,
    QueueFull: 429,
    MemoryError: 503,
}
ANSWERED = (*_STATUSES, HTTPException, RequestValidationError, OSError, sqlite3.OperationalError, Exception)


class ProblemDetail(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="What to change.")


DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "A problem detail", "content": {MEDIA_TYPE: {"schema": ProblemDetail.model_json_schema()}}}
}


def problem(path: str, status: int, detail: str, headers: Mapping[str, str] | None = None, **more: object) -> Response:
    detail = detail[:MAX_DETAIL_LENGTH]
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail, **more}
    if path.startswith("/v2"):
        body["error"] = detail  # where clients of the Open Inference Protocol look
    return Response(json.dumps(body), status, headers, MEDIA_TYPE)


async def answer_error(request: Request, error: Exception) -> Response:
    path = request.scope["path"]
    if isinstance(error, RequestValidationError):
        return _invalid_request(request, error)
    if isinstance(error, HTTPException):
        is_unrouted = error.status_code in (404, 405)
        detail = f"there is no route {request.method} {path}; /docs lists them" if is_unrouted else error.detail
        return problem(path, error.status_code, detail, error.headers)
    if is_storage_failure(error):
        return problem(path, 507, explain(error))
    if isinstance(error, Damaged):
        log("damaged file", level=logging.ERROR, error=str(error), path=path)
    if isinstance(error, RefusedTable) and error.columns:
        return problem(path, 422, str(error), columns=error.columns)
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            detail = explain(error) if kind is MemoryError else str(error)
            return problem(path, status, detail, {"Retry-After": "5"} if status in (429, 503) else None)
    log("unexpected error", level=logging.ERROR, cause=error, path=path)
    return problem(path, 500, f"the server failed ({type(error).__name__}); its log has the details")


def _invalid_request(request: Request, error: RequestValidationError) -> Response:
    """Name each faulty field, but not its value, which may be huge or not valid JSON."""
    if isinstance(error.body, bytes):
        return problem(request.scope["path"], 415, "send the body as JSON, with Content-Type: application/json")
    faults = []
    for fault in error.errors()[:MAX_FAULTS_SHOWN]:
        # After "body" or "query" comes the field; pydantic then adds the name of each member of a union.
        parts = [str(part) for part in fault["loc"][1:] if "[" not in str(part) and "constrained-" not in str(part)]
        message = "no such parameter" if fault["type"] == "extra_forbidden" else fault["msg"]
        detail = f"{'.'.join(parts) or fault['loc'][0]}: {message.removeprefix('Value error, ')}"
        pointer = "".join("/" + part.replace("~", "~0").replace("/", "~1") for part in parts)
        faults.append({"detail": detail, "pointer": f"#{pointer}"})
    return problem(request.scope["path"], 422, "; ".join(fault["detail"] for fault in faults), errors=faults)
