"""Tensors of the Open Inference Protocol, as JSON and in its binary extension."""

import math
import struct
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from fastapi import Request, Response
from pydantic import BaseModel, Field, StrictInt

from kmdr_service.api.bodies import declared_length, parse_json, to_json
from kmdr_service.arrays import Array
from kmdr_service.errors import InvalidInput
from kmdr_service.model.inputs import Inputs
from kmdr_service.training.params import parse

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
_ALIGNMENT = 16
_DTYPES = {"BOOL": np.dtype("?")} | {
    f"{name}{8 * size}": np.dtype(f"<{kind}{size}")
    for name, kind, sizes in (("UINT", "u", (1, 2, 4, 8)), ("INT", "i", (1, 2, 4, 8)), ("FP", "f", (2, 4, 8)))
    for size in sizes
}
_DATATYPES = {dtype: name for name, dtype in _DTYPES.items()}

Parameters = dict[str, bool | int | float | str]


class Body(NamedTuple):
    json: memoryview
    tensor: memoryview


class InputTensor(BaseModel):
    name: str
    shape: list[Annotated[StrictInt, Field(ge=0)]] = Field(max_length=8)
    datatype: str
    parameters: Parameters | None = None
    data: Any = Field(default=None, description="Row-major, flat or nested.")


class RequestedOutput(BaseModel):
    name: Literal["predictions", "scores", "probabilities"]
    parameters: Parameters | None = None


class InferenceRequest(BaseModel):
    id: str | None = None
    parameters: Parameters | None = None
    inputs: list[InputTensor] = Field(min_length=1, max_length=1)
    outputs: list[RequestedOutput] | None = Field(default=None, max_length=3)


def datatype_of(dtype: np.dtype[Any]) -> str:
    return _DATATYPES.get(dtype, "BYTES")


async def receive_body(request: Request) -> Body:
    """Read the JSON and the binary tensor after it into one buffer, padded so that the tensor is aligned."""
    given = request.headers.get(JSON_LENGTH_HEADER)
    total = declared_length(request.scope) or len(await request.body())
    if given is not None and not (given.isdecimal() and len(given) < 20 and int(given) <= total):
        raise InvalidInput(f"{JSON_LENGTH_HEADER} must be the length of the JSON in the body, which has {total} bytes")
    json_length = total if given is None else int(given)
    pieces = request.stream()
    first = await anext(pieces)  # refuses a body past the limit before any memory is taken for it
    padding = -json_length % _ALIGNMENT
    buffer = np.empty(padding + total, np.uint8)[padding:].data
    filled = len(first)
    buffer[:filled] = first
    async for piece in pieces:
        buffer[filled : filled + len(piece)] = piece
        filled += len(piece)
    return Body(buffer[:json_length], buffer[json_length:filled])


def decode(body: Body, inputs: Inputs) -> tuple[InferenceRequest, Array]:
    """The request and its rows."""
    raw = body.tensor
    fields = parse_json(bytes(body.json))
    if not isinstance(fields, dict):
        raise InvalidInput("the request must be a JSON object with inputs")
    request = parse(InferenceRequest, fields)
    [tensor] = request.inputs
    dtype = _DTYPES.get(tensor.datatype)
    if dtype is None:
        raise InvalidInput(f"the input's datatype must be one of {', '.join(_DTYPES)}")
    count = math.prod(tensor.shape)
    n_features = inputs.width_for(tensor.shape[-1] if tensor.shape else 0)
    if len(tensor.shape) not in (1, 2) or tensor.shape[-1] != n_features or count == 0:
        raise InvalidInput(f"the input's shape is {tensor.shape}; the model takes [rows, {n_features}]")
    size = (tensor.parameters or {}).get("binary_data_size")
    if size is None and not raw:
        values = _json_values(tensor.data, count)
    elif size == len(raw) == count * dtype.itemsize:
        values = np.frombuffer(raw, dtype)
    else:
        raise InvalidInput(
            f"{tensor.shape} of {tensor.datatype} is {count * dtype.itemsize} bytes, but binary_data_size is {size} "
            f"and {len(raw)} bytes follow the JSON"
        )
    X = values if values.dtype in (np.float32, np.float64) else values.astype(np.float64)
    return request, X.reshape(-1, n_features)


def encode(head: dict[str, object], request: InferenceRequest, outputs: dict[str, Array]) -> Response:
    binary_by_default = (request.parameters or {}).get("binary_data_output", False)
    wanted: dict[str, Parameters] = {output.name: output.parameters or {} for output in request.outputs or []}
    tensors: list[dict[str, object]] = []
    blocks: list[bytes | memoryview] = []
    for name in wanted or outputs:
        if name not in outputs:
            raise InvalidInput(f"this model has no output {name}; it has {', '.join(outputs)}")
        values = outputs[name]
        tensors.append({"name": name, "datatype": datatype_of(values.dtype), "shape": values.shape})
        if wanted.get(name, {}).get("binary_data", binary_by_default):
            blocks.append(_to_bytes(values))
            tensors[-1]["parameters"] = {"binary_data_size": len(blocks[-1])}
        else:
            tensors[-1]["data"] = values.ravel().tolist()
    header = to_json(head | {"outputs": tensors})
    if not blocks:
        return Response(header, media_type="application/json")
    return Response(
        b"".join([header, *blocks]), 200, {JSON_LENGTH_HEADER: str(len(header))}, "application/octet-stream"
    )


def _json_values(data: object, count: int) -> Array:
    # A text among the values would make NumPy widen every one of them to its length.
    rows = data if isinstance(data, list) and data and isinstance(data[0], list) else [data]
    if all(isinstance(row, list) and set(map(type, row)) <= {float, int, bool} for row in rows):
        try:
            values = np.array(rows, np.float64)
        except (ValueError, OverflowError):
            raise InvalidInput("the input's rows differ in length, or hold a number that is too large") from None
        if values.size == count:
            return values
        raise InvalidInput(f"the input's shape asks for {count} values, but its data holds {values.size}")
    raise InvalidInput("the input's data must be a list of numbers, or a list of such rows")


def _to_bytes(values: Array) -> bytes | memoryview:
    if values.dtype in _DATATYPES:
        return np.ascontiguousarray(values).data.cast("B")
    labels = values.tolist()
    texts = {label: label.encode() for label in set(labels)}
    framed = {label: struct.pack("<I", len(text)) + text for label, text in texts.items()}
    return b"".join(map(framed.__getitem__, labels))
