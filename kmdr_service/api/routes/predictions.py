"""The prediction route. It declares few parameters and no dependencies, since each adds to a single row's time."""

from collections.abc import Callable

import numpy as np
from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from kmdr_service.api.bodies import (
    FILE_CONTENT,
    SMALL_BODY_BYTES,
    Upload,
    allow_rows,
    media_type,
    parse_json,
    received_file,
)
from kmdr_service.api.middleware.admission import AdmittedRoute
from kmdr_service.api.routes.answers import TABLE_ANSWER, Predictions, Wish, kept_cells, prediction_response, wish_of
from kmdr_service.api.routes.column_options import option_parameters, option_values
from kmdr_service.api.routes.common import service_of
from kmdr_service.arrays import Array
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.opening import open_for_model
from kmdr_service.formats.options import SETTLED_BY_MODEL, ColumnOptions
from kmdr_service.formats.tables.in_memory import rows_for_model
from kmdr_service.service.core import Service
from kmdr_service.service.serving.resident import Answer, ResidentModel
from kmdr_service.service.settings import Settings
from kmdr_service.training.params import parse

router = APIRouter(tags=["Models"], route_class=AdmittedRoute)

Writer = Callable[[Answer], Response]
_SMALL_ANSWER_VALUES = 4_096


_CELL = {"type": ["number", "string", "boolean", "null"]}
_LISTS = {
    key: {"type": "array", "items": {"type": kind}} for key, kind in (("indices", "integer"), ("values", "number"))
}
_SPARSE_ROW = {"type": "object", "properties": _LISTS, "required": list(_LISTS)}
_TEXT_ROW = {"type": "string", "description": "For a model of one text column."}
_ROW = {
    "anyOf": [
        {"type": "array", "items": _CELL},
        {"type": "object", "additionalProperties": _CELL},
        _SPARSE_ROW,
        _TEXT_ROW,
    ]
}
_ROWS = {"type": "object", "required": ["rows"], "properties": {"rows": {"type": "array", "items": _ROW}}}
_KEEP = "The columns to stand beside the predictions; by default the identifiers."
_OPENAPI = {
    "parameters": [
        {"name": "filename", "in": "query", "description": "A data file's name.", "schema": {"type": "string"}},
        {"name": "keep", "in": "query", "description": _KEEP, "schema": {"type": "array", "items": {"type": "string"}}},
        *option_parameters(skip=SETTLED_BY_MODEL),
    ],
    "requestBody": {"required": True, "content": {"application/json": {"schema": _ROWS}} | FILE_CONTENT},
}


@router.post(
    "/v1/models/{model_id}/predict", response_model=Predictions, responses=TABLE_ANSWER, openapi_extra=_OPENAPI
)
async def predict(model_id: str, request: Request) -> Response:
    """Send `{"rows": [...]}`, each row a list, an object by column name or `{"indices", "values"}`;
    or a data file with its options. With `Accept: text/csv` the answer is a table."""
    service = await service_of(request)
    resident = await resident_model(service, model_id)
    allow_rows(request, service.settings)
    kind = media_type(request)
    # By default curl labels any body as a form, so under a vague type the first character tells JSON from a file.
    is_unclear = kind in ("", "application/x-www-form-urlencoded", "text/plain")
    if kind == "application/json" or (is_unclear and (await request.body()).lstrip().startswith(b"{")):
        body = await request.body()
        return await respond(service, resident, len(body), lambda: _read_rows(body, resident, wish_of(request)))
    async with received_file(request, service.store, request.query_params.get("filename")) as upload:
        options = _file_options(request.query_params.multi_items() + upload.fields)
        wish = wish_of(request, upload.fields)
        return await run_in_threadpool(_predict_file, upload, options, resident, service.settings, wish)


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


def _read_rows(body: bytes, resident: ResidentModel, wish: Wish) -> tuple[Array, Writer]:
    request = parse_json(body)
    if not isinstance(request, dict) or list(request) != ["rows"] or not isinstance(request["rows"], list):
        raise InvalidInput('the body must be {"rows": [...]}, each row a list of values or an object by column name')
    if not (rows := request["rows"]):
        raise InvalidInput("rows is empty; send at least one row")
    X = rows_for_model(rows, resident.inputs)
    ids = kept_cells(rows, resident.inputs.columns, wish.keep) if wish.is_table or wish.keep else None
    warnings = resident.warnings(X)
    return X, lambda answer: prediction_response(answer, resident, ids, warnings, wish)


def _file_options(pairs: list[tuple[str, str]]) -> ColumnOptions:
    given = option_values((name, value) for name, value in pairs if name != "keep")
    if settled := [name for name in SETTLED_BY_MODEL if name in given]:
        raise InvalidInput(f"{settled[0]} is an option of training, which the model remembers; leave it out")
    return parse(ColumnOptions, given)


def _predict_file(
    upload: Upload, options: ColumnOptions, resident: ResidentModel, settings: Settings, wish: Wish
) -> Response:
    inputs, limit = resident.inputs, settings.max_unpacked_bytes
    data = open_for_model(upload.path, inputs, options, keep=wish.keep, filename=upload.filename, max_bytes=limit)
    if not data.n_rows:
        raise InvalidInput("the file holds no rows")
    resident.check_size(data.n_rows, settings.max_request_rows)
    parts, kept, counter = [], [], inputs.counter()
    for chunk in data.chunks():
        parts.append(resident.predict(chunk.X))
        kept.append(chunk.ids or {})
        counter.add(chunk.X)
    ids = {name: np.concatenate([part[name] for part in kept]) for name in kept[0]}
    return prediction_response(Answer.join(parts), resident, ids, data.warnings + counter.warnings(), wish)
