"""Routes for data sets."""

import asyncio
import threading
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from kmdr_service.api.bodies import (
    FILE_CONTENT,
    JsonRoute,
    allow_upload,
    media_type,
    parse_json,
    received_file,
    stored_unless_abandoned,
)
from kmdr_service.api.routes.column_options import OPTION_SCHEMAS, option_parameters, option_values
from kmdr_service.api.routes.common import (
    NAMING_PARAMETERS,
    NAMING_SCHEMAS,
    Filename,
    Listing,
    Page,
    TheService,
    sort_parameter,
    split_naming,
)
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.service.listing import NEWEST_FIRST
from kmdr_service.service.naming import Naming
from kmdr_service.service.preview import MAX_PREVIEW_ROWS, Preview, preview_rows
from kmdr_service.service.records import DatasetRecord
from kmdr_service.training.params import parse

router = APIRouter(prefix="/v1/datasets", tags=["Data sets"], route_class=JsonRoute)

_IMPORT = {
    "type": "object",
    "required": ["path"],
    "properties": {"path": {"type": "string"}, **OPTION_SCHEMAS, **NAMING_SCHEMAS},
}
_UPLOAD = {
    "parameters": option_parameters() + NAMING_PARAMETERS,
    "requestBody": {"required": True, "content": FILE_CONTENT | {"application/json": {"schema": _IMPORT}}},
}


@router.post("", status_code=201, openapi_extra=_UPLOAD)
async def add_dataset(
    request: Request, response: Response, service: TheService, filename: Filename = None
) -> DatasetRecord:
    """Send the file itself or a multipart form, or `{"path": ...}` to import from the server's import directory in
    the background. Column options, `name` and `tags` go in the query, the form or that JSON."""
    query = request.query_params.multi_items()
    naming, pairs = split_naming(query)
    given = option_values(pairs)
    parse(ColumnOptions, given)  # refuse a bad option before a long upload
    if media_type(request) == "application/json":
        body = parse_json(await request.body())
        if not isinstance(body, dict) or not isinstance(path := body.pop("path", None), str):
            raise InvalidInput('a JSON body is {"path": "FILE"}; send a data file with another Content-Type')
        naming = parse(Naming, naming.given_names() | {key: body.pop(key) for key in NAMING_SCHEMAS if key in body})
        record = await run_in_threadpool(service.datasets.add_import, path, parse(ColumnOptions, given | body), naming)
    else:
        allow_upload(request, service.settings)
        async with received_file(request, service.store, filename) as upload:
            naming, pairs = split_naming(query + upload.fields)
            options, stop = parse(ColumnOptions, option_values(pairs)), threading.Event()
            reading = service.datasets.add_upload(upload.path, upload.filename, options, naming, stop)
            record = await stored_unless_abandoned(
                request, asyncio.wrap_future(reading), service.datasets.delete, stop.set
            )
    response.headers["Location"] = f"/v1/datasets/{record.id}"
    return record


@router.get("", response_model=Page[DatasetRecord])
def list_datasets(
    service: TheService,
    listing: Listing,
    state: Literal["importing", "ready", "failed"] | None = None,
    sort: Annotated[str, sort_parameter("datasets")] = NEWEST_FIRST,
) -> object:
    return listing.page(service.datasets.page, sort, state)


@router.patch("/{dataset_id}")
def rename_dataset(dataset_id: str, body: Naming, service: TheService) -> DatasetRecord:
    """What is left out stays as it is."""
    return service.change_dataset(dataset_id, body.given_names())


@router.get("/{dataset_id}")
def get_dataset(dataset_id: str, service: TheService) -> DatasetRecord:
    return service.datasets.get(dataset_id)


@router.get("/{dataset_id}/sample")
def sample_dataset(
    dataset_id: str, service: TheService, rows: Annotated[int, Query(ge=1, le=MAX_PREVIEW_ROWS)] = MAX_PREVIEW_ROWS
) -> Preview:
    """Rows from all over the data set, with their labels; the same ones every time."""
    with service.datasets.using(dataset_id) as dataset:
        return preview_rows(dataset, rows)


@router.delete("/{dataset_id}", status_code=204)
def delete_dataset(dataset_id: str, service: TheService) -> None:
    """Refused while a job uses it. Stops an import."""
    service.datasets.delete(dataset_id)
