"""Routes for data sets."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from kmdr_service.api.bodies import FILE_CONTENT, allow_upload, media_type, parse_json, received_file
from kmdr_service.api.routes.column_options import OPTION_SCHEMAS, option_parameters, option_values
from kmdr_service.api.routes.common import PAGE_SIZE, Cursor, Filename, Limit, Page, TheService, page_of
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.service.preview import MAX_PREVIEW_ROWS, Preview, preview_rows
from kmdr_service.service.records import DatasetRecord
from kmdr_service.training.params import parse

router = APIRouter(prefix="/v1/datasets", tags=["Data sets"])

_IMPORT = {"type": "object", "required": ["path"], "properties": {"path": {"type": "string"}, **OPTION_SCHEMAS}}
_UPLOAD = {
    "parameters": option_parameters(),
    "requestBody": {"required": True, "content": FILE_CONTENT | {"application/json": {"schema": _IMPORT}}},
}


@router.post("", status_code=201, openapi_extra=_UPLOAD)
async def add_dataset(
    request: Request, response: Response, service: TheService, filename: Filename = None
) -> DatasetRecord:
    """Send the file itself or a multipart form, or `{"path": ...}` to import from the server's import directory in
    the background. Column options go in the query, the form or that JSON."""
    query = request.query_params.multi_items()
    given = option_values(query)
    parse(ColumnOptions, given)  # refuse a bad option before a long upload
    if media_type(request) == "application/json":
        body = parse_json(await request.body())
        if not isinstance(body, dict) or not isinstance(path := body.pop("path", None), str):
            raise InvalidInput('a JSON body is {"path": "FILE"}; send a data file with another Content-Type')
        record = await run_in_threadpool(service.datasets.add_import, path, parse(ColumnOptions, given | body))
    else:
        allow_upload(request, service.settings)
        async with received_file(request, service.store, filename) as upload:
            options = parse(ColumnOptions, option_values(query + upload.fields))
            record = await asyncio.wrap_future(service.datasets.add_upload(upload.path, upload.filename, options))
    response.headers["Location"] = f"/v1/datasets/{record.id}"
    return record


@router.get("", response_model=Page[DatasetRecord])
def list_datasets(request: Request, service: TheService, limit: Limit = PAGE_SIZE, cursor: Cursor = None) -> object:
    """Newest first."""
    return page_of(request, *service.datasets.page(limit, cursor))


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
