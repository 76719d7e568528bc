"""Routes for models and their aliases."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict
from starlette.concurrency import run_in_threadpool

from kmdr_service.api.bodies import FILE_CONTENT, JsonRoute, allow_upload, json_response, received_file
from kmdr_service.api.downloads import file_response
from kmdr_service.api.routes.common import PAGE_SIZE, Cursor, Filename, Limit, Page, TheService, page_of
from kmdr_service.service.models import ALIAS_PATTERN, FileFormat
from kmdr_service.service.records import Alias, ModelRecord
from kmdr_service.service.serving.evaluation import evaluate_on

router = APIRouter(prefix="/v1/models", tags=["Models"], route_class=JsonRoute)
alias_router = APIRouter(prefix="/v1/aliases", tags=["Aliases"], route_class=JsonRoute)

_SUFFIXES = {"kmdr": "kmdr", "libsvm": "model", "onnx": "onnx"}


class EvaluationRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    dataset_id: str


class AliasRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model_id: str


@router.post("", status_code=201, openapi_extra={"requestBody": {"required": True, "content": FILE_CONTENT}})
async def import_model(
    request: Request, response: Response, service: TheService, filename: Filename = None
) -> ModelRecord:
    """Send a `.kmdr` file or a LIBSVM model file."""
    allow_upload(request, service.settings)
    async with received_file(request, service.store, filename) as upload:
        record = await run_in_threadpool(service.models.add_file, upload.path, upload.filename)
    response.headers["Location"] = f"/v1/models/{record.id}"
    return record


@router.get("", response_model=Page[ModelRecord])
def list_models(request: Request, service: TheService, limit: Limit = PAGE_SIZE, cursor: Cursor = None) -> object:
    """Newest first."""
    return page_of(request, *service.models.page(limit, cursor))


@router.get("/{model_id}")
def get_model(model_id: str, service: TheService) -> ModelRecord:
    return service.models.get(model_id)


@router.get("/{model_id}/file", response_class=StreamingResponse)
def download_model(
    model_id: str, service: TheService, file_format: Annotated[FileFormat, Query(alias="format")] = "kmdr"
) -> Response:
    """What a format cannot hold is refused, never dropped."""
    record = service.models.get(model_id)
    return file_response(service.models.open_as(record.id, file_format), f"{record.id}.{_SUFFIXES[file_format]}")


@router.post("/{model_id}/evaluate", response_model=dict[str, Any])
def evaluate_model(model_id: str, body: EvaluationRequest, service: TheService) -> Response:
    """Accuracy, AUC, precision, recall, F1 and the confusion matrix, or regression errors, on a stored data set.
    The label is the column that is named like the model's."""
    resident = service.models.load(model_id)
    is_label_given = "label" in service.datasets.get(body.dataset_id).options
    with service.datasets.using(body.dataset_id) as dataset:
        return json_response(evaluate_on(dataset, resident, is_label_given) | {"device": resident.device})


@router.delete("/{model_id}", status_code=204)
def delete_model(model_id: str, service: TheService) -> None:
    """Refused while an alias names it, or a job uses it."""
    service.models.delete(model_id)


@alias_router.put("/{name}")
def set_alias(name: Annotated[str, Path(pattern=ALIAS_PATTERN)], body: AliasRequest, service: TheService) -> Alias:
    """An atomic switch. The name then works wherever a model's id does."""
    return service.models.set_alias(name, body.model_id)


@alias_router.get("")
def list_aliases(service: TheService) -> Page[Alias]:
    """All of them, by name."""
    return Page[Alias](items=service.models.aliases())


@alias_router.get("/{name}")
def get_alias(name: str, service: TheService) -> Alias:
    return service.models.get_alias(name)


@alias_router.delete("/{name}", status_code=204)
def delete_alias(name: str, service: TheService) -> None:
    service.models.delete_alias(name)
