"""The Open Inference Protocol, version 2, over HTTP."""

import secrets
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Depends, HTTPException, Request, Response

from kmdr_service.api.bodies import allow_rows
from kmdr_service.api.middleware.admission import AdmittedRoute
from kmdr_service.api.oip.rows import coded_rows, describe_inputs
from kmdr_service.api.oip.tensors import datatype_of, decode, encode, receive_body
from kmdr_service.api.routes.common import TheService, service_of
from kmdr_service.api.routes.predictions import Writer, resident_model, respond
from kmdr_service.api.routes.status import check_readiness
from kmdr_service.arrays import Array
from kmdr_service.service.errors import NotFound
from kmdr_service.service.serving.resident import ResidentModel
from kmdr_service.version import VERSION

MODEL_VERSION = "1"  # models never change; an alias does the work of versions

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])
infer_router = APIRouter(prefix=router.prefix, tags=router.tags, route_class=AdmittedRoute)

_TENSOR = {
    "type": "object",
    "required": ["name", "shape", "datatype", "data"],
    "properties": {
        "name": {"type": "string"},
        "shape": {"type": "array", "items": {"type": "integer"}},
        "datatype": {"type": "string", "examples": ["FP64", "FP32", "BYTES"]},
        "data": {"type": "array"},
    },
}
_REQUEST = {"type": "object", "required": ["inputs"], "properties": {"inputs": {"type": "array", "items": _TENSOR}}}
_OPENAPI = {"requestBody": {"required": True, "content": {"application/json": {"schema": _REQUEST}}}}


async def _find_model(name: str, request: Request) -> ResidentModel:
    if request.path_params.get("version", MODEL_VERSION) != MODEL_VERSION:
        raise NotFound(f"every model has the one version {MODEL_VERSION}")
    return await resident_model(await service_of(request), name)


TheModel = Annotated[ResidentModel, Depends(_find_model)]


@infer_router.post("/models/{name}/versions/{version}/infer", include_in_schema=False)
@infer_router.post("/models/{name}/infer", openapi_extra=_OPENAPI)
async def infer(name: str, request: Request) -> Response:
    """An input for each column; or one of shape [rows, columns] in BYTES; or one of shape [rows, features] in numbers,
    with categories one-hot. Each is JSON or a binary tensor."""
    service, resident = await service_of(request), await _find_model(name, request)
    if request.headers.get("content-encoding", "identity") != "identity":
        raise HTTPException(415, "compressed requests are not supported; send the tensor as it is")
    allow_rows(request, service.settings)
    body = await receive_body(request)

    def read() -> tuple[Array, Writer]:
        asked, tensors = decode(body)
        X = coded_rows([tensor.name for tensor in asked.inputs], tensors, resident.inputs, resident.public_width)
        notes = {"warning": " ".join(warnings)} if (warnings := resident.warnings(X)) else {}
        head: dict[str, object] = {
            "model_name": name,
            "model_version": MODEL_VERSION,
            "id": secrets.token_hex(8) if asked.id is None else asked.id,
            "parameters": {"device": resident.device, "model_id": resident.id, **notes},
        }
        return X, lambda answer: encode(head, asked, answer.by_name())

    return await respond(service, resident, len(body.json) + len(body.tensor), read)


@router.get("/models/{name}/versions/{version}", include_in_schema=False)
@router.get("/models/{name}")
async def describe_model(name: str, resident: TheModel) -> dict[str, Any]:
    model = resident.model
    n_classes = len(resident.classes or [])
    label_type = (
        np.dtype(float if model.task == "regression" else int) if model.classes is None else model.classes.dtype
    )
    outputs = [
        {"name": "predictions", "datatype": datatype_of(label_type), "shape": [-1]},
        {"name": "scores", "datatype": "FP64", "shape": [-1, n_classes] if n_classes > 2 else [-1]},
    ]
    if model.sigmoids is not None:
        outputs.append({"name": "probabilities", "datatype": "FP64", "shape": [-1, n_classes]})
    inputs = describe_inputs(resident.inputs)
    return {"name": name, "versions": [MODEL_VERSION], "platform": "kmdr_svm", "inputs": inputs, "outputs": outputs}


@router.get("/models/{name}/versions/{version}/ready", include_in_schema=False)
@router.get("/models/{name}/ready")
async def is_model_ready(name: str, _: TheModel) -> dict[str, Any]:
    return {"name": name, "ready": True}


@router.get("/", include_in_schema=False)
@router.get("")
async def describe_server() -> dict[str, Any]:
    return {"name": "kmdr-service", "version": VERSION, "extensions": ["binary_tensor_data"]}


@router.head("/health/live", include_in_schema=False)
@router.get("/health/live")
async def is_live() -> dict[str, bool]:
    return {"live": True}


@router.head("/health/ready", include_in_schema=False)
@router.get("/health/ready")
def is_ready(service: TheService) -> dict[str, bool]:
    check_readiness(service)
    return {"live": True, "ready": True}
