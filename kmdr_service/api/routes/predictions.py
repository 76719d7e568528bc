"""The prediction route. It declares few parameters and no dependencies, since each adds to a single row's time."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from kmdr_service.api.bodies import (
    FILE_CONTENT,
    SMALL_BODY_BYTES,
    Upload,
    allow_rows,
    json_response,
    media_type,
    parse_json,
    received_file,
)
from kmdr_service.api.middleware.admission import AdmittedRoute
from kmdr_service.api.routes.column_options import option_parameters, option_values
from kmdr_service.api.routes.common import service_of
from kmdr_service.arrays import Array
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.opening import open_for_model
from kmdr_service.formats.options import SETTLED_BY_MODEL, ColumnOptions
from kmdr_service.formats.tables.in_memory import rows_for_model
from kmdr_service.service.core import Service
from kmdr_service.service.records import Label
from kmdr_service.service.serving.resident import Answer, ResidentModel
from kmdr_service.service.settings import Settings
from kmdr_service.training.params import parse

router = APIRouter(tags=["Models"], route_class=AdmittedRoute)

Writer = Callable[[Answer], Response]
_SMALL_ANSWER_VALUES = 4_096


class Predictions(BaseModel):
    model_id: str
    predictions: list[Label] = Field(description="Labels as given, regression values, or 1 (inlier) and -1 (outlier).")
    scores: list[float] | list[list[float]] = Field(description="Decision values: one a row, or one a class.")
    classes: list[Label] | None
    probabilities: list[list[float]] | None = Field(default=None, description="If trained with `probability`.")
    device: str
    warnings: list[str] | None = Field(default=None, description="About the rows or the data file.")


_CELL = {"type": ["number", "string"]}
_ROW = {"anyOf": [{"type": "array", "items": _CELL}, {"type": "object", "additionalProperties": _CELL}]}
_ROWS = {"type": "object", "required": ["rows"], "properties": {"rows": {"type": "array", "items": _ROW}}}
_OPENAPI = {
    "parameters": [
        {"name": "filename", "in": "query", "description": "A data file's name.", "schema": {"type": "string"}},
        *option_parameters(skip=SETTLED_BY_MODEL),
    ],
    "requestBody": {"required": True, "content": {"application/json": {"schema": _ROWS}} | FILE_CONTENT},
}


@router.post("/v1/models/{model_id}/predict", response_model=Predictions, openapi_extra=_OPENAPI)
async def predict(model_id: str, request: Request) -> Response:
    """Send `{"rows": [...]}`, each row a list or an object by column name, or a data file with its options."""
    service = await service_of(request)
    resident = await resident_model(service, model_id)
    allow_rows(request, service.settings)
    kind = media_type(request)
    # By default curl labels any body as a form, so under a vague type the first character tells JSON from a file.
    is_unclear = kind in ("", "application/x-www-form-urlencoded", "text/plain")
    if kind == "application/json" or (is_unclear and (await request.body()).lstrip().startswith(b"{")):
        body = await request.body()
        return await respond(service, resident, len(body), lambda: _read_rows(body, resident))
    async with received_file(request, service.store, request.query_params.get("filename")) as upload:
        options = _file_options(request.query_params.multi_items() + upload.fields)
        return await run_in_threadpool(_predict_file, upload, options, resident, service.settings)


async def resident_model(service: Service, name: str) -> ResidentModel:
    return service.models.if_resident(name) or await run_in_threadpool(service.models.load, name)


async def respond(
    service: Service, resident: ResidentModel, body_bytes: int, read: Callable[[], tuple[Array, Writer]]
) -> Response:
    """Answer a small request on the event loop, in a batch, and a large one on a thread of its own."""

    def read_within_limit() -> tuple[Array, Writer]:
        X, write = read()
        resident.check_size(len(X), service.settings.max_request_rows)
        return X, write

    def answer_alone() -> Response:
        X, write = read_within_limit()
        return write(resident.predict(X))

    if body_bytes > SMALL_BODY_BYTES:
        return await run_in_threadpool(answer_alone)
    X, write = read_within_limit()
    answer = await resident.predict_batched(X, service.prediction_threads)
    return write(answer) if answer.scores.size <= _SMALL_ANSWER_VALUES else await run_in_threadpool(write, answer)


def _read_rows(body: bytes, resident: ResidentModel) -> tuple[Array, Writer]:
    request = parse_json(body)
    if not isinstance(request, dict) or list(request) != ["rows"] or not isinstance(request["rows"], list):
        raise InvalidInput('the body must be {"rows": [...]}, each row a list of values or an object by column name')
    if not request["rows"]:
        raise InvalidInput("rows is empty; send at least one row")
    X = rows_for_model(request["rows"], resident.inputs)
    notes = {"warnings": warnings} if (warnings := resident.inputs.warnings(X.shape[1])) else {}
    return X, lambda answer: json_response(_as_json(answer, resident) | notes)


def _file_options(pairs: list[tuple[str, str]]) -> ColumnOptions:
    given = option_values(pairs)
    if settled := [name for name in SETTLED_BY_MODEL if name in given]:
        raise InvalidInput(f"{settled[0]} is an option of training, which the model remembers; leave it out")
    return parse(ColumnOptions, given)


def _predict_file(upload: Upload, options: ColumnOptions, resident: ResidentModel, settings: Settings) -> Response:
    data = open_for_model(
        upload.path, resident.inputs, options, filename=upload.filename, max_bytes=settings.max_unpacked_bytes
    )
    parts, rows = [], 0
    for chunk in data.chunks():
        rows += len(chunk.X)
        resident.check_size(rows, settings.max_request_rows)
        parts.append(resident.predict(chunk.X))
    if not rows:
        raise InvalidInput("the file holds no rows")
    return json_response(_as_json(Answer.join(parts), resident) | {"warnings": data.warnings})


def _as_json(answer: Answer, resident: ResidentModel) -> dict[str, Any]:
    arrays = {name: values.tolist() for name, values in answer.by_name().items()}
    return {"model_id": resident.id, **arrays, "classes": resident.classes, "device": resident.device}
