"""Routes for models and their aliases."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool

from kmdr_service.api.bodies import (
    FILE_CONTENT,
    JsonRoute,
    allow_upload,
    json_response,
    received_file,
    stored_unless_abandoned,
)
from kmdr_service.api.downloads import file_response
from kmdr_service.api.routes.common import (
    NAMING_PARAMETERS,
    Filename,
    Listing,
    Page,
    TheService,
    sort_parameter,
    split_naming,
)
from kmdr_service.service.aliases import ALIAS_PATTERN
from kmdr_service.service.listing import NEWEST_FIRST
from kmdr_service.service.models import FileFormat
from kmdr_service.service.naming import MAX_NAME_LENGTH, Naming
from kmdr_service.service.records import Alias, AliasHistory, ModelRecord
from kmdr_service.service.serving.evaluation import evaluate_on
from kmdr_service.training.params import Probability

router = APIRouter(prefix="/v1/models", tags=["Models"], route_class=JsonRoute)
alias_router = APIRouter(prefix="/v1/aliases", tags=["Aliases"], route_class=JsonRoute)

_SUFFIXES = {"kmdr": "kmdr", "libsvm": "model", "onnx": "onnx"}
_ALIAS_WORDS = "Words that must all occur, in any case, in the alias or in its model's name or id."
_IMPORT = {"parameters": NAMING_PARAMETERS, "requestBody": {"required": True, "content": FILE_CONTENT}}


class EvaluationRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    dataset_id: str


class CopyRequest(Naming):
    threshold: Probability = Field(description="The probability from which the positive class is predicted.")


class AliasRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model_id: str


@router.post("", status_code=201, openapi_extra=_IMPORT)
async def import_model(
    request: Request, response: Response, service: TheService, filename: Filename = None
) -> ModelRecord:
    """Send a `.kmdr` file or a LIBSVM model file."""
    allow_upload(request, service.settings)
    async with received_file(request, service.store, filename) as upload:
        naming, _ = split_naming(request.query_params.multi_items() + upload.fields)
        reading = run_in_threadpool(service.models.add_file, upload.path, upload.filename, naming)
        record = await stored_unless_abandoned(request, reading, service.models.delete)
    response.headers["Location"] = f"/v1/models/{record.id}"
    return record


@router.get("", response_model=Page[ModelRecord])
def list_models(
    service: TheService, listing: Listing, sort: Annotated[str, sort_parameter("models")] = NEWEST_FIRST
) -> object:
    return listing.page(service.models.page, sort)


@router.get("/{model_id}")
def get_model(model_id: str, service: TheService) -> ModelRecord:
    return service.models.get(model_id)


@router.patch("/{model_id}")
def rename_model(model_id: str, body: Naming, service: TheService) -> ModelRecord:
    """What is left out stays as it is."""
    return service.models.change(model_id, body.given_names())


@router.post("/{model_id}/copy", status_code=201)
def copy_model(model_id: str, body: CopyRequest, response: Response, service: TheService) -> ModelRecord:
    """A new model that differs only in its threshold. Nothing is trained."""
    record = service.models.add_copy(model_id, body.threshold, body)
    response.headers["Location"] = f"/v1/models/{record.id}"
    return record


@router.get("/{model_id}/formats")
def list_formats(model_id: str, service: TheService) -> dict[FileFormat, str | None]:
    """For each format of file, why it cannot hold this model, or null if it can."""
    return service.models.formats(model_id)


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


@alias_router.post("/{name}/rollback")
def roll_back_alias(name: str, service: TheService) -> Alias:
    """Switch back to the model that it named before. Repeating it goes further back."""
    return service.models.roll_back_alias(name)


@alias_router.get("", response_model=Page[AliasHistory | Alias])
def list_aliases(
    service: TheService,
    history: Annotated[bool, Query(description="Add the name of each one's model, and its earlier models.")] = False,
    q: Annotated[str, Query(max_length=MAX_NAME_LENGTH, description=_ALIAS_WORDS)] = "",
) -> object:
    """On one page, by name."""
    found = service.models.aliases.matching(q)
    return {"items": found if history else [Alias(name=it.name, model_id=it.model_id) for it in found]}


@alias_router.get("/{name}")
def get_alias(name: str, service: TheService) -> Alias:
    return service.models.aliases.get(name)


@alias_router.delete("/{name}", status_code=204)
def delete_alias(name: str, service: TheService) -> None:
    service.models.delete_alias(name)
